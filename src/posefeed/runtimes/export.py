"""A model as one ONNX graph, from 8-bit frames to keypoints."""

import json
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from posefeed import __version__
from posefeed.core.extras import import_extra
from posefeed.core.files import atomic_path
from posefeed.errors import InputError, UnavailableError
from posefeed.geometry.detection import MIN_DETECTION, Detection
from posefeed.geometry.spaces import Size
from posefeed.models.card import ModelCard
from posefeed.models.confidence import ConfidenceCurve
from posefeed.models.detector import DETECTOR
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


class _FindThenZoom(nn.Module):
    """Poses the crop around the detector's best peak, in frames of the labelled size, and tries no other crop."""

    def __init__(self, of_crops: _Whole, card: ModelCard, detection: Detection) -> None:
        super().__init__()
        self.of_crops, self.detector = of_crops, _Whole(of_crops.model.get_submodule(DETECTOR), None)
        self._detection, self._frame_size, self._image_size = detection, card.source_sizes[0], card.image_size
        self.shrink = _Resize(self._frame_size, detection.input_size(self._frame_size))
        self.zoom = _Resize(detection.crop_size, card.image_size)
        corners = np.array([[0, 0], self._frame_size[::-1]]) - [[0], [1]]
        self._first, self._last = torch.tensor(detection.crops(corners, self._frame_size)[:, :2]).float()

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        small, crop = self._detection.input_size(self._frame_size), self._detection.crop_size
        peaks, scores = self.detector(self.shrink(frames))
        corners = _rescaled(peaks[:, 0], small, self._frame_size) - (torch.tensor(crop[::-1]) - 1) / 2
        corners = corners.round().maximum(self._first).minimum(self._last)
        for axis, side in enumerate(crop, start=1):
            places = corners[:, 2 - axis, None].long() + torch.arange(side)
            places = places[:, :, None, None] if axis == 1 else places[:, None, :, None]
            inside = places.clamp(0, frames.shape[axis] - 1)
            shape = [side if each == axis else length for each, length in enumerate(frames.shape)]
            frames = torch.where(places == inside, frames.gather(axis, inside.expand(shape)), 0)
        points, confidence = self.of_crops(self.zoom(frames))
        weights = (scores[:, :1] / MIN_DETECTION).clamp(max=1)
        return _rescaled(points, self._image_size, crop) + corners[:, None], weights * confidence


class _Resize(nn.Module):
    """Resizes (T, H, W, 3) frames with antialiasing. It uses matrices, which every runtime computes alike."""

    def __init__(self, size: Size, new_size: Size) -> None:
        super().__init__()
        self._down, self._across = (
            interpolate(torch.eye(old)[None, None], (old, new), mode="bilinear", antialias=True)[0, 0]
            for old, new in zip(size, new_size, strict=True)
        )

    def forward(self, frames: Tensor) -> Tensor:
        return (self._down.T @ frames.permute(0, 3, 1, 2).float() @ self._across).permute(0, 2, 3, 1)


def _rescaled(points: Tensor, size: Size, new_size: Size) -> Tensor:
    return (points + 0.5) * torch.tensor([new_size[1] / size[1], new_size[0] / size[0]]) - 0.5


def export_onnx(file: Path, output: Path) -> float:
    """Write the model in `file` to `output`, if ONNX Runtime agrees with torch on it.

    Returns:
        The distance between their points, in the model's pixels.
    """
    _, runtime = (import_extra(name, "onnx", "posefeed export") for name in ("onnxscript", "onnxruntime"))
    saved = ModelFile.open(file)
    model, card = saved.network(), saved.card
    if card.finds_several:
        raise InputError(f"{file} is a multi-animal model, whose two stages cannot be exported as one graph.")
    if card.pipeline:
        log.warning("The graph leaves out %s. Apply its operators to the frames first.", card.pipeline.get("class"))
    of_images, stages = _Whole(model, card.confidence).eval(), staged(model)
    whole = _FindThenZoom(of_images, card, card.detection).eval() if card.detection else of_images
    size, images = card.image_size, sample_images(saved.samples, card.image_size)
    if card.detection:
        size = card.source_sizes[0]
        images = _Resize(card.image_size, size)(images[:5]).byte().contiguous()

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
    facts = {name: getattr(card, name) for name in ("keypoint_names", "views", "skeleton")} | {"image_size": size}
    facts |= {"format_version": FORMAT_VERSION, "posefeed": __version__, "margin": stages.margin}
    facts["needs_crops"] = card.needs_boxes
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
