"""The runtimes that come with posefeed, each of which holds its compiled form to eager torch before it is used."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from posefeed.core.components import build
from posefeed.core.devices import default_precision
from posefeed.errors import InputError, PosefeedError, UnavailableError, check_choice
from posefeed.models.confidence import calibrated
from posefeed.models.forward import staged
from posefeed.runs.ensembles import EnsembleFiles, Models
from posefeed.runs.model_file import SAMPLES, ModelFile
from posefeed.runtimes.agreement import (
    check_close,
    check_features,
    check_half_precision,
    check_identical,
    predict_samples,
    sample_frames,
)
from posefeed.runtimes.ensemble import ensemble_of
from posefeed.runtimes.openvino import CompiledModel, Graphs, cache_path, convert
from posefeed.runtimes.protocols import LoadedModel, Runtime
from posefeed.runtimes.torch_compiled import TorchCompiled

log = logging.getLogger(__name__)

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


class OpenVino:
    """OpenVINO on a CPU, in float32."""

    name, is_exact = "openvino", True

    def load(self, file: ModelFile, device: torch.device, batch_size: int | None) -> LoadedModel:
        """Compile the model in `file`, or read it from the cache, which needs neither timm nor another check."""
        if device.type != "cpu":
            raise UnavailableError(f"runtime={self.name} runs on a CPU. Add device=cpu, or use runtime=auto.")
        single, int8 = batch_size == 1, not self.is_exact
        if int8 and file.samples is None:
            raise UnavailableError(
                f"runtime=int8 is calibrated on the training frames in {file.path.with_name(SAMPLES)}, which is "
                "missing or damaged. Copy it from the run folder."
            )
        with _compiling(self, file):
            stored = cache_path(file, int8=int8, single=single)
            if graphs := Graphs.load(stored):
                stages = CompiledModel(graphs, single=single)
            else:
                log.info("Compiling the model for this CPU%s, once.", " in int8" if int8 else "")
                model, frames = file.network(), sample_frames(file.samples, file.card.image_size)
                graphs = convert(model, frames, int8=int8, single=single, round_first=file.card.prefers_int8)
                stages, check = CompiledModel(graphs, single=single), check_close if int8 else check_identical
                check(predict_samples(stages, frames), predict_samples(staged(model), frames))
                graphs.save(stored)
        reason = "OpenVINO, calibrated on training frames" if int8 else "float32, agreed with torch"
        # Cores fall idle at the end of each batch, so a student, whose batches are soon over, gets longer ones.
        return LoadedModel(stages, self, max(96 if file.card.prefers_int8 else 32, 8 * stages.streams), reason)


class Int8(OpenVino):
    """OpenVINO with 8-bit numbers, calibrated on the training frames that lie beside the model."""

    name, is_exact = "int8", False


class Auto:
    """OpenVINO on a CPU, in int8 if the model prefers that, and torch elsewhere. It falls back with a warning."""

    name, is_exact = "auto", True

    def load(self, file: ModelFile, device: torch.device, batch_size: int | None) -> LoadedModel:
        """Load the model in `file` in the first runtime that works on `device`, which the result names."""
        on_a_cpu, reason = [Int8(), OpenVino()] if file.card.prefers_int8 else [OpenVino()], f"on {device}"
        for runtime in on_a_cpu if device.type == "cpu" else ():
            try:
                return runtime.load(file, device, batch_size)
            except UnavailableError as error:
                reason = f"OpenVINO failed: {error}"
                log.warning("runtime=%s is not used, so predicting is slower: %s", runtime.name, error)
        return replace(Torch().load(file, device, batch_size), reason=reason)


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
