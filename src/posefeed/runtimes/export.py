"""A model as one ONNX graph, from 8-bit frames to keypoints."""

import json
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from posefeed import __version__
from posefeed.core.extras import import_extra
from posefeed.core.files import atomic_path
from posefeed.errors import InputError, UnavailableError
from posefeed.models.confidence import ConfidenceCurve
from posefeed.models.forward import encode_window, staged
from posefeed.models.protocols import Prediction
from posefeed.pipelines.portable_graph import normalise
from posefeed.runs.model_file import ModelFile
from posefeed.runtimes.agreement import as_window, check_identical, sample_images

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class _Whole(nn.Module):
    """A model of one view has no axis of views, and takes no `to_source`."""

    def __init__(self, model: nn.Module, curve: ConfidenceCurve | None) -> None:
        super().__init__()
        self.model, self._calibrate = model, curve or nn.Identity()

    def forward(self, frames: Tensor, to_source: Tensor | None = None) -> tuple[Tensor, Tensor]:
        stages = staged(self.model)
        window = normalise((frames[:, None] if to_source is None else frames).permute(0, 1, 4, 2, 3).float())
        if to_source is None:
            found = stages.decode(encode_window(stages, window), None)
            return found.keypoints, self._calibrate(found.confidence)
        kept = to_source[stages.margin : to_source.shape[0] - stages.margin]
        found = stages.decode(encode_window(stages, window), kept.flatten(0, 1))
        confidence = self._calibrate(found.confidence)
        return found.keypoints.unflatten(0, kept.shape[:2]), confidence.unflatten(0, kept.shape[:2])


def export_onnx(file: Path, output: Path) -> float:
    """Write the model in `file` to `output`, if ONNX Runtime agrees with torch on it.

    Returns:
        The distance between their points, in the model's pixels.
    """
    _, runtime = (import_extra(name, "onnx", "posefeed export") for name in ("onnxscript", "onnxruntime"))
    saved = ModelFile.open(file)
    model, card = saved.network(), saved.card
    if card.detection:
        raise InputError(f"{file} is a multi-animal model, whose two stages cannot be exported as one graph.")
    if card.pipeline:
        log.warning("The graph leaves out %s. Apply its operators to the frames first.", card.pipeline.get("class"))
    whole, stages = _Whole(model, card.confidence).eval(), staged(model)
    images = sample_images(saved.samples, card.image_size)

    def inputs(moments: int) -> dict[str, Tensor]:
        frames = as_window(stages, images, moments)[0]
        affines = torch.eye(2, 3).repeat(*frames.shape[:2], 1, 1)
        return {"frames": frames, "to_source": affines} if stages.num_views > 1 else {"frames": frames[:, 0]}

    example = inputs(3)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                whole,
                tuple(example.values()),
                input_names=list(example),
                output_names=["keypoints", "confidence"],
                dynamic_shapes=tuple({0: "frames"} for _ in example),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = " ".join(str(error.__cause__ or error).split())[:300]
        raise UnavailableError(f"{file} cannot be exported: {cause}") from error
    assert program is not None
    facts = {name: getattr(card, name) for name in ("keypoint_names", "image_size", "views", "skeleton")}
    facts |= {"format_version": FORMAT_VERSION, "posefeed": __version__, "margin": stages.margin}
    facts["needs_crops"] = card.box_rule is not None
    facts["regions"] = {video: cut.region for video, cut in card.cuts.items()}
    program.model.metadata_props.update({name: json.dumps(value) for name, value in facts.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Torch notes each node's Python stack, which names the user's folders.
    graph = program.model_proto.SerializeToString()

    session, trial = runtime.InferenceSession(graph, providers=["CPUExecutionProvider"]), inputs(5)
    actual = session.run(None, {name: tensor.numpy() for name, tensor in trial.items()})
    with torch.no_grad():
        distance = check_identical(
            Prediction(torch.tensor(actual[0]), torch.tensor(actual[1])), Prediction(*whole(**trial))
        )
    with atomic_path(output) as partial:
        partial.write_bytes(graph)
    return distance
