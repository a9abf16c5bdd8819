"""The runtimes that come with posefeed, each of which holds its compiled form to eager torch before it is used."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from posefeed.core.components import build
from posefeed.core.devices import cpu_has_bfloat16, default_precision
from posefeed.errors import InputError, PosefeedError, UnavailableError, check_choice
from posefeed.models.card import ModelCard
from posefeed.models.confidence import calibrated
from posefeed.models.forward import staged
from posefeed.runs.ensembles import EnsembleFiles, Models
from posefeed.runs.model_file import SAMPLES, ModelFile
from posefeed.runtimes.agreement import (
    check_features,
    check_half_precision,
    check_identical,
    check_int8,
    predict_samples,
    sample_frames,
)
from posefeed.runtimes.ensemble import ensemble_of
from posefeed.runtimes.openvino import CompiledModel, Graphs, cache_path, convert, rounds_first
from posefeed.runtimes.protocols import LoadedModel, Runtime
from posefeed.runtimes.torch_compiled import TorchCompiled

log = logging.getLogger(__name__)

_SMALL_FRAME = 160 * 160  # Pixels.
AnyRuntime = Runtime | str | Mapping[str, Any]  # A runtime, the name of one of `RUNTIMES`, or a config node.


class Torch:
    """Plain PyTorch, in mixed precision on a GPU."""

    name, is_exact = "torch", True

    def load(self, file: ModelFile, device: torch.device, batch_size: int | None) -> LoadedModel:
        """Build the network in `file` on `device`."""
        return self.around(file.network(), device)

    def around(self, model: nn.Module, device: torch.device) -> LoadedModel:
        """Move a `model` that is already built to `device`. A CPU gets small batches, which fit its caches."""
        return LoadedModel(staged(model.to(device).eval()), self, 64 if device.type == "cuda" else 4)


class Compile:
    """`torch.compile`, which caches its kernels itself."""

    name, is_exact = "compile", True

    def load(self, file: ModelFile, device: torch.device, batch_size: int | None) -> LoadedModel:
        """Compile the model in `file`, and check it with the precision and the `batch_size` that it will have."""
        log.info("Compiling the model with torch.compile, which can take minutes the first time.")
        plain = Torch().load(file, device, batch_size)
        batch_size = batch_size or plain.batch_size
        frames = sample_frames(file.samples, file.card.image_size).to(device)
        check = check_identical if device.type == "cpu" else check_half_precision
        with _compiling(self, file), default_precision(device):
            stages = TorchCompiled(plain.stages, device, batch_size)
            # A CUDA graph is recorded on the second call and replayed from the third, so each gets other frames.
            for shift in range(3):
                rolled = frames.roll(shift, 0)
                check(*(predict_samples(each, rolled) for each in (stages, plain.stages)))
                with torch.inference_mode():
                    check_features(stages.encode(rolled[:8]), plain.stages.encode(rolled[:8]))
        return LoadedModel(stages, self, batch_size, "agreed with eager torch")


@dataclass(frozen=True)
class OpenVino:
    """OpenVINO on a CPU, in float32, or in `bfloat16` if the CPU has instructions for that."""

    bfloat16: bool = False
    name = "openvino"

    @property
    def is_exact(self) -> bool:
        """Whether all of it is in float32."""
        return not (self.bfloat16 or isinstance(self, Int8))

    @property
    def precision(self) -> str:
        """The kinds of number that it computes with, as in `"int8 and bfloat16"`."""
        if isinstance(self, Int8):
            return "int8 and bfloat16" if self.bfloat16 else "int8"
        return "bfloat16" if self.bfloat16 else "float32"

    def load(self, file: ModelFile, device: torch.device, batch_size: int | None) -> LoadedModel:
        """Compile the model in `file`, or read it from the cache, which needs neither timm nor another check."""
        if device.type != "cpu":
            raise UnavailableError(f"runtime={self.name} runs on a CPU. Add device=cpu, or use runtime=auto.")
        if self.bfloat16 and not cpu_has_bfloat16():
            raise UnavailableError("This CPU has no instructions for bfloat16. Leave out runtime.bfloat16.")
        single, int8 = batch_size == 1, isinstance(self, Int8)
        if int8 and file.samples is None:
            raise UnavailableError(
                f"runtime=int8 is calibrated on the training frames in {file.folder / SAMPLES}, which is "
                "missing or damaged. Keep it beside the model, as training wrote it."
            )
        with _compiling(self, file):
            stored = cache_path(file, int8=int8, bfloat16=self.bfloat16, single=single)
            if graphs := Graphs.load(stored):
                stages = CompiledModel(graphs, single=single, bfloat16=self.bfloat16)
            else:
                log.info("Compiling the model for this CPU in %s, once.", self.precision)
                model, frames = file.network(), sample_frames(file.samples, file.card.image_size)
                graphs = convert(model, frames, int8=int8, single=single, round_first=rounds_first(file.card))
                stages = CompiledModel(graphs, single=single, bfloat16=self.bfloat16)
                check = check_int8 if int8 else check_half_precision if self.bfloat16 else check_identical
                check(predict_samples(stages, frames), predict_samples(staged(model), frames))
                graphs.save(stored)
        # Cores fall idle at the end of each batch, so small frames, whose batches are soon over, get longer ones.
        frames_per_batch = 96 if math.prod(file.card.image_size) <= _SMALL_FRAME else 32
        return LoadedModel(
            stages, self, max(frames_per_batch, 8 * stages.streams), f"{self.precision}, agreed with torch"
        )


class Int8(OpenVino):
    """OpenVINO with 8-bit convolutions, calibrated on the training frames that lie beside the model."""

    name = "int8"


def preferred_by(card: ModelCard) -> OpenVino:
    """Return the runtime that the model with this `card` prefers, as far as this CPU can run it."""
    return (Int8 if card.prefers_int8 else OpenVino)(card.prefers_bfloat16 and cpu_has_bfloat16())


class Auto:
    """OpenVINO on a CPU, in the precision that the model prefers, and torch elsewhere. It falls back with a warning."""

    name, is_exact = "auto", True

    def load(self, file: ModelFile, device: torch.device, batch_size: int | None) -> LoadedModel:
        """Load the model in `file` in the first runtime that works on `device`, which the result names."""
        preferred, reason = preferred_by(file.card), f"on {device}"
        on_a_cpu = dict.fromkeys([preferred, OpenVino(preferred.bfloat16), OpenVino()])
        for runtime in on_a_cpu if device.type == "cpu" else ():
            try:
                return replace(runtime.load(file, device, batch_size), is_automatic=True)
            except UnavailableError as error:
                reason = f"OpenVINO failed: {error}"
                log.warning("OpenVINO is not used in %s, so predicting is slower: %s", runtime.precision, error)
        return replace(Torch().load(file, device, batch_size), reason=reason, is_automatic=True)


RUNTIMES: dict[str, Runtime] = {each.name: each for each in (Auto(), Torch(), Compile(), OpenVino(), Int8())}


def load_model(runtime: AnyRuntime, file: Models, device: torch.device, batch_size: int | None = None) -> LoadedModel:
    """Make a saved model or an ensemble ready to run in `runtime`, with its confidence calibrated."""
    if isinstance(file, EnsembleFiles):
        return ensemble_of(file, [load_model(runtime, member, device, batch_size) for member in file.members])
    if isinstance(runtime, str):
        check_choice("runtime", runtime, RUNTIMES)
        runtime = RUNTIMES[runtime]
    loaded = build(Runtime, "runtime", runtime).load(file, device, batch_size)
    if not (isinstance(loaded, LoadedModel) and loaded.batch_size):
        raise InputError(f"runtime: load must return a LoadedModel with a batch_size, and not {loaded!r:.80}.")
    return replace(loaded, stages=calibrated(loaded.stages, file.card.confidence))


@contextmanager
def _compiling(runtime: Runtime, file: ModelFile) -> Iterator[None]:
    try:
        yield
    except PosefeedError:
        raise
    except Exception as error:  # A compiler has many errors, with no base in common.
        cause = " ".join(str(error).split())[:300]
        raise UnavailableError(f"runtime={runtime.name} cannot run {file.path}: {cause}. Use runtime=torch.") from error
