"""A model as OpenVINO graphs: keeping them in the user's cache, and running them on every CPU at once."""

import json
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy
import torch
import xxhash
from torch import Tensor

from posefeed import __version__
from posefeed.core.cpus import available_cpus
from posefeed.core.extras import import_quietly
from posefeed.core.files import atomic_path, user_cache_dir
from posefeed.models.candidates import prediction_of
from posefeed.models.protocols import Prediction
from posefeed.runtimes.padding import padded

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_KEPT = 64  # Compiled models in the cache.
_OWN_CODE = (
    *(f"posefeed.models.{name}" for name in ("backbone", "candidates", "detector", "forward", "fusion")),
    *(
        "posefeed.models.heatmap",
        "posefeed.models.label_offset",
        "posefeed.models.recurrent",
        "posefeed.models.shrinking",
    ),
    *("posefeed.geometry.heatmaps", "posefeed.geometry.spaces"),
    *("posefeed.runtimes.conversion", "posefeed.runtimes.winograd"),
)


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


def cache_path(digest: str, modules: Iterable[str], tensors: Iterable[Tensor]) -> Path:
    """Return where a compiled model is kept. The name changes with posefeed's code and the libraries' versions.

    Args:
        digest: The model file's digest.
        modules: The names of further modules whose source decides the graph.
        tensors: Any further values that decide it.
    """
    sources = []
    for name in (*_OWN_CODE, *modules):
        spec = None if name == "__main__" else find_spec(name)
        assert spec or name not in _OWN_CODE, f"{name} has moved, so a stale graph could go unnoticed."
        sources += [Path(spec.origin).read_bytes()] if spec and spec.origin else []
    versions = f"{digest} {__version__} {version('openvino')} {version('timm')}".encode()
    key = _digest([versions, *(each.numpy().tobytes() for each in tensors), *sources])
    return user_cache_dir() / "compiled" / f"{key}.v{FORMAT_VERSION}.safetensors"


def _digest(parts: Iterable[bytes]) -> str:
    return xxhash.xxh3_128_hexdigest(b"".join(map(xxhash.xxh3_128_digest, parts)))


@cache
def _core() -> Any:
    """Return the one OpenVINO core. Each installs a signal stack, and with several, Ctrl-C can crash the process."""
    return import_quietly("openvino").Core()


class _Pool:
    """One graph, whose `streams` share the CPUs. One for each CPU does most work, and one alone answers soonest."""

    def __init__(self, xml: bytes, weights: bytes, streams: int) -> None:
        openvino = import_quietly("openvino")
        core = _core()
        # Left to itself it would use bfloat16 where the CPU has it, and pin its threads to cores that other jobs use.
        options = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False, "ENABLE_HYPER_THREADING": True}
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
            self._queue.start_async(inputs, result, share_inputs=False)
        self._queue.wait_all()
        return [torch.cat(outputs) for outputs in zip(*results, strict=True)]


def _keep_outputs(request: Any, result: list[Tensor]) -> None:
    result += [torch.from_numpy(output.data.copy()) for output in request.output_tensors]


class CompiledModel:
    """A `StagedModel` that runs `graphs`. Their shapes are fixed, so a call is cut into requests, and padded.

    With `single`, all the CPUs work on each request.
    """

    def __init__(self, graphs: Graphs, *, single: bool = False) -> None:
        self.margin, self.num_views, self._moments = graphs.margin, graphs.num_views, graphs.moments
        self.streams = 1 if single else available_cpus()
        self._pools = {name: _Pool(*files, self.streams) for name, files in graphs.files.items()}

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
        views, moments, around = self.num_views, self._moments, 2 * self.margin
        count, images = len(features) - around, features.shape[1]
        affines = torch.full((count * images, 2, 3), torch.nan) if to_source is None else to_source.float()
        affines = padded(padded(affines.unflatten(0, (count, images)), views, 1), moments)
        features = padded(padded(features, views, 1), len(affines) + around)
        (candidates,) = self._pools["decode"].map(
            [
                [
                    features[t : t + moments + around, v : v + views].flatten(0, 1),
                    affines[t : t + moments, v : v + views].flatten(0, 1),
                ]
                for v in range(0, images, views)
                for t in range(0, count, moments)
            ]
        )
        by_time = candidates.unflatten(0, (-1, len(affines), views)).transpose(0, 1).flatten(1, 2)
        return prediction_of(by_time[:count, :images].flatten(0, 1))
