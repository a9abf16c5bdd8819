"""From a torch model to OpenVINO's graphs, in float32 or int8, with the decoding of keypoints inside."""

import logging
import tempfile
import warnings
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from posefeed.core.extras import import_extra, import_quietly
from posefeed.models.candidates import candidates_of
from posefeed.models.forward import encode_window, staged
from posefeed.models.protocols import StagedModel
from posefeed.runtimes.agreement import as_window
from posefeed.runtimes.compiled import Graphs
from posefeed.runtimes.winograd import with_winograd

_OF_DECODING = ["Divide", "Multiply", "ReduceMean", "ReduceSum", "Softmax"]  # Kept in float in a model of one stage.
# Several small frames go into one request, so that the weights are read once for all of them. A context model always
# takes several, because each request repeats some work at both ends.
_PIXELS_PER_REQUEST, _MOST_MOMENTS = 256 * 256, 4


class _Encoder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, frames: Tensor) -> Tensor:
        return staged(self.model).encode(frames)


class _Decoder(_Encoder):
    def forward(self, features: Tensor, to_source: Tensor) -> Tensor:  # type: ignore[override]
        stages = staged(self.model)
        return candidates_of(stages.decode(features.unflatten(0, (-1, stages.num_views)), to_source))


def convert(model: nn.Module, frames: Tensor, *, int8: bool, single: bool = False, round_first: bool = False) -> Graphs:
    """Trace a model into OpenVINO's graphs.

    Args:
        model: The network, on the CPU.
        frames: (N, 3, H, W) normalised samples, on which it is traced and calibrated.
        int8: Quantise the encoder. The heads and the sub-pixel sums need their precision, and stay in float32.
        single: Predict one moment in each request. In int8 that is always so, since its weights are small, and the same
            graph then serves both videos and live frames.
        round_first: Quantise the first convolution too, which is faster. That suits a student, which trains that layer.
            Rounding ImageNet's own first filters can move points by pixels.
    """
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF imports it, and it looks for CUDA.
    nncf = import_extra("nncf", "int8", "runtime=int8") if int8 else None
    stages = staged(model)
    pixels = stages.num_views * frames.shape[-2] * frames.shape[-1]
    moments = _MOST_MOMENTS if stages.margin else min(max(_PIXELS_PER_REQUEST // pixels, 1), _MOST_MOMENTS)
    moments = 1 if (single or int8) and not stages.margin else moments
    together = 1 if stages.margin else moments  # Encoded by one request.
    window, affines = as_window(stages, frames, moments)
    with torch.no_grad():
        features = encode_window(stages, window).flatten(0, 1).contiguous()
    graphs = {"decode": _trace(_Decoder(model), features, affines)}
    if isinstance(model, StagedModel):
        batch = window[:together].flatten(0, 1)
        graphs["encode"] = _trace(_Encoder(model if int8 else with_winograd(model, batch)), batch)
    if nncf:
        name = "encode" if "encode" in graphs else "decode"
        requests = max(1, len(frames) // stages.num_views // together)
        samples = as_window(stages, frames, requests * together)[0].flatten(0, 1).split(together * stages.num_views)
        inputs = [[sample.numpy(), affines.numpy()] for sample in samples]
        inputs = [each[: len(graphs[name].inputs)] for each in inputs]
        layers = [op.friendly_name for op in graphs[name].get_ordered_ops() if op.get_type_name() == "Convolution"]
        spared = {"names": [] if round_first else layers[:1], "types": _OF_DECODING if name == "decode" else []}
        graphs[name] = _quantise(nncf, graphs[name], inputs, spared)
    if "encode" in graphs and not stages.margin:
        graphs = {"decode": _joined(graphs["encode"], graphs["decode"])}
    return Graphs(
        {name: _serialised(graph) for name, graph in graphs.items()}, stages.margin, stages.num_views, moments
    )


def _trace(module: nn.Module, *inputs: Tensor) -> Any:
    """Shapes are fixed, which is why the tracer's warnings of Python values do not matter."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        return import_quietly("openvino").convert_model(
            module.eval(), example_input=inputs, input=[each.shape for each in inputs]
        )


def _quantise(nncf: Any, graph: Any, inputs: list[Any], spared: dict[str, list[str]]) -> Any:
    """Operations with the `spared` names and types stay in float32. NNCF's progress bars are hidden."""
    nncf.set_log_level(logging.ERROR)
    options = {
        "preset": nncf.QuantizationPreset.MIXED,
        "ignored_scope": nncf.IgnoredScope(**spared, validate=False),
    }
    with warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        return nncf.quantize(graph, nncf.Dataset(inputs), subset_size=len(inputs), **options)


def _joined(encoder: Any, decoder: Any) -> Any:
    """Join the two graphs into one, so that the features never leave the runtime. A context model cannot do this."""
    features, *others = decoder.get_parameters()
    for consumer in features.output(0).get_target_inputs():
        consumer.replace_source_output(encoder.get_result().input_value(0))
    return import_quietly("openvino").Model(decoder.get_results(), [*encoder.get_parameters(), *others])


def _serialised(graph: Any) -> tuple[bytes, bytes]:
    with tempfile.TemporaryDirectory(prefix="posefeed-") as folder:
        import_quietly("openvino").save_model(graph, Path(folder, "graph.xml"), compress_to_fp16=False)
        return Path(folder, "graph.xml").read_bytes(), Path(folder, "graph.bin").read_bytes()
