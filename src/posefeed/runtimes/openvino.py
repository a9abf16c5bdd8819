"""A model as OpenVINO's graphs, in any precision: making them, caching them, and running them on every CPU."""

import inspect
import json
import logging
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import version
from io import StringIO
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy
import torch
import xxhash
from torch import Tensor, nn

import posefeed
from posefeed.core.components import targets_in
from posefeed.core.files import atomic_path, user_cache_dir
from posefeed.core.process import available_cpus
from posefeed.models.card import ModelCard
from posefeed.models.forward import candidates_of, encode_window, staged
from posefeed.models.protocols import Prediction, StagedModel
from posefeed.runs.model_file import ModelFile
from posefeed.runtimes.agreement import as_window, predict_samples, sample_frames
from posefeed.runtimes.padding import decode_in_pieces, padded

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_KEPT = 64  # Compiled models in the cache.
_GRAPH_PACKAGES = ("models", "geometry", "runtimes")
_OWN_NETWORKS = ("posefeed.models.heatmap.", "posefeed.models.detector.")  # All their code is in those packages.
# Between a ConvNeXt's convolutions, a few channels are far larger than the rest, and 8 bits would lose the others.
_OF_CONVNEXT = ["Add", "Divide", "GroupConvolution", "Multiply", "Power", "ReduceMean", "ReduceSum", "Sqrt", "Subtract"]
_OF_DECODING = ["Divide", "Multiply", "ReduceMean", "ReduceSum", "Softmax"]  # Kept in float in a model of one stage.
# Several small frames go into one request, so that the weights are read once for all of them. A context model always
# takes several, because each request repeats some work at both ends.
_PIXELS_PER_REQUEST, _MOST_MOMENTS = 256 * 256, 4


@dataclass(frozen=True)
class Graphs:
    """A model's OpenVINO graphs, serialised.

    Attributes:
        files: The XML and the weights of `"decode"`, and of `"encode"` unless that is part of the other.
        margin: The frames of context on each side of a predicted one.
        num_views: The images that belong to one moment.
        moments: How many moments one request to `"decode"` predicts.
    """

    files: dict[str, tuple[bytes, bytes]]
    margin: int
    num_views: int
    moments: int

    def save(self, path: Path) -> None:
        """Store the graphs at `path` if that is possible, and remove the oldest ones beside it."""
        arrays = {
            f"{name}.{i}": np.frombuffer(part, np.uint8)
            for name in self.files
            for i, part in enumerate(self.files[name])
        }
        shape = json.dumps([self.margin, self.num_views, self.moments])
        try:
            with atomic_path(path, durable=False) as partial:
                partial.write_bytes(safetensors.numpy.save(arrays, {"shape": shape, "xxh3": self._digest()}))
            for old in sorted(path.parent.glob("*.safetensors"), key=lambda file: file.stat().st_mtime)[:-_KEPT]:
                old.unlink()
        except OSError as error:
            log.debug("The compiled model is not cached: %s", error)

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """Read the graphs at `path`, or return None if the file is missing or damaged."""
        with (
            suppress(OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError),
            safetensors.safe_open(path, "np") as file,
        ):
            parts = {name: file.get_tensor(name).tobytes() for name in file.keys()}  # noqa: SIM118 (it is not iterable)
            files = {name: (parts[f"{name}.0"], parts[f"{name}.1"]) for name in {key[:-2] for key in parts}}
            graphs = cls(files, *json.loads(file.metadata()["shape"]))
            if graphs._digest() == file.metadata()["xxh3"]:
                with suppress(OSError):
                    path.touch()
                return graphs
        return None

    def _digest(self) -> str:
        parts = (part for name in sorted(self.files) for part in self.files[name])
        return _digest([bytes([self.margin, self.num_views, self.moments]), *parts])


def cache_path(file: ModelFile, *, int8: bool, bfloat16: bool, single: bool) -> Path:
    """Return where the model in `file` is kept once it has been compiled and checked with these options.

    The name changes with the weights, the libraries' versions, the code and the CPU's instructions. A user's network
    may have code anywhere, so its output on sample frames counts too.
    """
    package, targets = Path(posefeed.__file__).parent, targets_in(file.card.architecture)
    sources = [path for name in _GRAPH_PACKAGES for path in sorted((package / name).rglob("[!.]*.py"))]
    tensors = [file.samples] if int8 and file.samples is not None else []
    if not all(str(target).startswith(_OWN_NETWORKS) for target in targets):
        model = file.network()
        tensors.append(candidates_of(predict_samples(staged(model), sample_frames(file.samples, file.card.image_size))))
        own_file = getattr(inspect.getmodule(model), "__file__", None)
        sources += [Path(own_file)] if own_file and type(model).__module__ != "__main__" else []
    has_own_graph = single and not int8  # An int8 graph takes one frame at a time in any case.
    options = file.network_digest, int8 and rounds_first(file.card), bfloat16, has_own_graph
    instructions = sorted(name for name, has in torch.cpu.get_capabilities().items() if has is True)
    setup = repr((options, instructions, posefeed.__version__, version("openvino"), version("timm")))
    key = _digest([setup.encode(), *(each.numpy().tobytes() for each in tensors), *map(Path.read_bytes, sources)])
    return user_cache_dir() / "compiled" / f"{key}.v{FORMAT_VERSION}.safetensors"


def rounds_first(card: ModelCard) -> bool:
    """Return whether int8 also rounds the first convolution of the model with this `card`, which is faster.

    That suits a ResNet that has trained the layer. Rounding ImageNet's own first filters can move points by pixels.
    """
    is_resnet = str(card.architecture.get("backbone")).startswith("resnet")
    return card.prefers_int8 and is_resnet and card.architecture.get("frozen_stride") == 0


def _digest(parts: Iterable[bytes]) -> str:
    return xxhash.xxh3_128_hexdigest(b"".join(map(xxhash.xxh3_128_digest, parts)))


@cache
def _core() -> Any:
    """Return the one OpenVINO core. Each installs a signal stack, and with several, Ctrl-C can crash the process."""
    return import_module("openvino").Core()


class _Pool:
    """One graph, whose `streams` share the CPUs. One for each CPU does most work, and one alone answers soonest."""

    def __init__(self, xml: bytes, weights: bytes, streams: int, precision: str) -> None:
        openvino = import_module("openvino")
        core = _core()
        # Left to itself, it would pin its threads to cores that other jobs use.
        options = {"INFERENCE_PRECISION_HINT": precision, "ENABLE_CPU_PINNING": False, "ENABLE_HYPER_THREADING": True}
        options |= {"NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": available_cpus()}
        model = core.compile_model(core.read_model(xml, weights), "CPU", options)
        self._direct, self._queue = model.create_infer_request(), openvino.AsyncInferQueue(model, 2 * streams)
        self._queue.set_callback(_keep_outputs)
        self._lock = Lock()  # The direct request serves one caller at a time.

    def map(self, requests: Sequence[list[Tensor]]) -> list[Tensor]:
        """Each output, concatenated over the requests. A single one runs in this thread, and waits for no other."""
        arrays = [[each.contiguous().numpy() for each in inputs] for inputs in requests]
        if len(arrays) == 1:
            with self._lock:
                return [torch.from_numpy(output) for output in self._direct.infer(arrays[0]).to_tuple()]
        results: list[list[Tensor]] = [[] for _ in requests]
        for inputs, result in zip(arrays, results, strict=True):
            self._queue.start_async(inputs, result, share_inputs=True)
        self._queue.wait_all()
        return [torch.cat(outputs) for outputs in zip(*results, strict=True)]


def _keep_outputs(request: Any, result: list[Tensor]) -> None:
    result += [torch.from_numpy(output.data.copy()) for output in request.output_tensors]


class CompiledModel:
    """A `StagedModel` that runs `graphs`. Their shapes are fixed, so a call is cut into requests, and padded.

    With `single`, all the CPUs work on each request. With `bfloat16`, that replaces float32 up to the last convolution.
    """

    def __init__(self, graphs: Graphs, *, single: bool = False, bfloat16: bool = False) -> None:
        self.margin, self.num_views, self._moments = graphs.margin, graphs.num_views, graphs.moments
        self.streams = 1 if single else available_cpus()
        precision = "bf16" if bfloat16 else "f32"
        self._pools = {name: _Pool(*files, self.streams, precision) for name, files in graphs.files.items()}

    def encode(self, frames: Tensor) -> Tensor:
        """Return the (N, ...) features of (N, 3, H, W) normalised `frames`."""
        if "encode" not in self._pools:
            return frames
        (features,) = self._pools["encode"].map(
            [[part] for part in padded(frames, self.num_views).split(self.num_views)]
        )
        return features[: len(frames)]

    def decode(self, features: Tensor, to_source: Tensor | None) -> Prediction:
        """Predict from (T + 2 margin, N, ...) `features` and (T * N, 2, 3) `to_source`, as `StagedModel` says."""
        return decode_in_pieces(self, self._moments, features, to_source, self._decode_all)

    def _decode_all(self, pieces: list[tuple[Tensor, Tensor]]) -> Tensor:
        return self._pools["decode"].map([[features.flatten(0, 1), affines] for features, affines in pieces])[0]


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
        round_first: Quantise the first convolution too.
    """
    from posefeed.runtimes.layers import ChannelNorm, with_faster_layers  # It imports timm, which is slow to import.

    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF imports it, and it looks for CUDA.
    nncf = import_module("nncf") if int8 else None
    model = with_faster_layers(model)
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
        graphs["encode"] = _trace(_Encoder(model), batch)
    if nncf:
        name = "encode" if "encode" in graphs else "decode"
        requests = max(1, len(frames) // stages.num_views // together)
        samples = as_window(stages, frames, requests * together)[0].flatten(0, 1).split(together * stages.num_views)
        inputs = [[sample.numpy(), affines.numpy()] for sample in samples]
        inputs = [each[: len(graphs[name].inputs)] for each in inputs]
        layers = [op.friendly_name for op in graphs[name].get_ordered_ops() if op.get_type_name() == "Convolution"]
        types = _OF_CONVNEXT if any(isinstance(layer, ChannelNorm) for layer in model.modules()) else []
        spared = {"names": [] if round_first else layers[:1], "types": types + _OF_DECODING * (name == "decode")}
        graphs[name] = _quantise(nncf, graphs[name], inputs, spared)
    if "encode" in graphs and not stages.margin:
        graphs = {"decode": _joined(graphs["encode"], graphs["decode"])}
    return Graphs(
        {name: _serialised(graph) for name, graph in graphs.items()}, stages.margin, stages.num_views, moments
    )


def _trace(module: nn.Module, *inputs: Tensor) -> Any:
    """Shapes are fixed, which is why the tracer's warnings of Python values do not matter."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        return import_module("openvino").convert_model(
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
    return import_module("openvino").Model(decoder.get_results(), [*encoder.get_parameters(), *others])


def _serialised(graph: Any) -> tuple[bytes, bytes]:
    with tempfile.TemporaryDirectory(prefix="posefeed-") as folder:
        import_module("openvino").save_model(graph, Path(folder, "graph.xml"), compress_to_fp16=False)
        return Path(folder, "graph.xml").read_bytes(), Path(folder, "graph.bin").read_bytes()
