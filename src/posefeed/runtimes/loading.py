"""Choosing what runs a model, and holding each compiled form to eager torch before it is used."""

import logging
from dataclasses import dataclass, replace
from typing import Literal, get_args

import torch
from torch import nn

from posefeed.core.choice import Choice
from posefeed.core.devices import default_precision
from posefeed.errors import InputError, PosefeedError, UnavailableError, check_choice
from posefeed.models.confidence import calibrated
from posefeed.models.forward import staged
from posefeed.models.protocols import StagedModel
from posefeed.runs.ensembles import EnsembleFiles
from posefeed.runs.model_file import ModelFile
from posefeed.runs.samples import FILE_NAME as SAMPLES
from posefeed.runtimes import compiled
from posefeed.runtimes.agreement import (
    check_close,
    check_features,
    check_half_precision,
    check_identical,
    predict_samples,
    sample_frames,
)
from posefeed.runtimes.conversion import convert
from posefeed.runtimes.ensemble import Ensemble
from posefeed.runtimes.torch_compiled import TorchCompiled

log = logging.getLogger(__name__)

RuntimeName = Literal["auto", "torch", "compile", "openvino", "int8"]


@dataclass(frozen=True)
class Runtime:
    """A model that is ready to run.

    Attributes:
        stages: Its `encode` and `decode`.
        choice: What runs it, and why.
        batch_size: The number of frames that suits it.
    """

    stages: StagedModel
    choice: Choice
    batch_size: int


def eager(model: nn.Module, device: torch.device, reason: str = "asked for") -> Runtime:
    """Run `model` in plain torch on `device`, for this `reason`. A CPU gets small batches, which fit its caches."""
    return Runtime(staged(model.to(device).eval()), Choice("torch", reason), 64 if device.type == "cuda" else 4)


def load_runtime(
    name: RuntimeName, file: ModelFile | EnsembleFiles, device: torch.device, batch_size: int | None = None
) -> Runtime:
    """Make a saved model ready to run, with its confidence calibrated.

    Args:
        name: `"auto"` is OpenVINO on a CPU, in int8 if the model prefers that, and falls back with a warning. Any other
            fails instead.
        file: The model, or the members of an ensemble.
        device: Where it is to run.
        batch_size: The frames in each call, for a runtime that is compiled for one number. None suits the device.
            With 1, all the CPU's cores work on each frame.
    """
    check_choice("runtime", name, get_args(RuntimeName))
    if isinstance(file, EnsembleFiles):
        return _ensemble(file, [load_runtime(name, member, device, batch_size) for member in file.members])
    runtime = _uncalibrated(name, file, device, batch_size)
    return replace(runtime, stages=calibrated(runtime.stages, file.card.confidence))


def _ensemble(files: EnsembleFiles, members: list[Runtime]) -> Runtime:
    first = members[0]
    for file, member in zip(files.members, members, strict=True):
        if (member.stages.margin, member.stages.num_views) != (first.stages.margin, first.stages.num_views):
            raise InputError(
                f"{files.members[0].path} and {file.path} cannot be one ensemble: only one of them sees neighbouring "
                "frames, or other views."
            )
    log.info("The ensemble has %d members.", len(members))
    return replace(first, stages=Ensemble([member.stages for member in members]))


def _uncalibrated(name: RuntimeName, file: ModelFile, device: torch.device, batch_size: int | None) -> Runtime:
    if name == "torch" or (name == "auto" and device.type != "cpu"):
        return eager(file.network(), device, "asked for" if name == "torch" else f"on {device}")
    if name in ("openvino", "int8") and device.type != "cpu":
        raise UnavailableError(f"runtime={name} runs on a CPU. Add device=cpu, or use runtime=auto.")
    if name == "auto" and file.card.prefers_int8:
        try:
            return _uncalibrated("int8", file, device, batch_size)
        except UnavailableError as error:
            log.warning("This model is meant to run in int8, and runs more slowly in float32: %s", error)
    try:
        return (
            _torch_compiled(file, device, batch_size)
            if name == "compile"
            else _openvino(file, int8=name == "int8", single=batch_size == 1)
        )
    except Exception as error:  # A compiler has many errors, with no base in common.
        if isinstance(error, PosefeedError) and not (name == "auto" and isinstance(error, UnavailableError)):
            raise
        reason = " ".join(str(error).split())[:300]
        if name != "auto":
            raise UnavailableError(f"runtime={name} cannot run {file.path}: {reason}. Use runtime=torch.") from error
        log.warning("OpenVINO is not used, so predicting is slower: %s", reason)
        return eager(file.network(), device, f"OpenVINO failed: {reason}")


def _openvino(file: ModelFile, *, int8: bool, single: bool) -> Runtime:
    """A stored graph has already passed its check. It loads without timm, which is slow to import."""
    if int8 and file.samples is None:
        raise UnavailableError(
            f"runtime=int8 is calibrated on the training frames in {file.path.with_name(SAMPLES)}, which is missing "
            "or damaged. Copy it from the run folder."
        )
    in_key, modules = [file.samples] if int8 and file.samples is not None else [], []
    if not str(file.card.architecture.get("_target_")).startswith("posefeed."):
        # We cannot find all the source of a user's model, so its output on sample frames goes into the cache key.
        model = file.network()
        in_key.append(predict_samples(staged(model), sample_frames(file.samples, file.card.image_size)).keypoints)
        modules.append(type(model).__module__)
    has_own_graph = single and not int8  # An int8 graph takes one frame at a time in any case.
    stored = compiled.cache_path(f"{file.digest} {has_own_graph}", modules, in_key)
    if graphs := compiled.Graphs.load(stored):
        stages = compiled.CompiledModel(graphs, single=single)
    else:
        log.info("Compiling the model for this CPU%s, once.", " in int8" if int8 else "")
        model, frames = file.network(), sample_frames(file.samples, file.card.image_size)
        graphs = convert(model, frames, int8=int8, single=single, round_first=file.card.prefers_int8)
        stages = compiled.CompiledModel(graphs, single=single)
        check = check_close if int8 else check_identical
        check(predict_samples(stages, frames), predict_samples(staged(model), frames))
        graphs.save(stored)
    reason = "OpenVINO, calibrated on training frames" if int8 else "float32, agreed with torch"
    # Cores fall idle at the end of each batch, so a student, whose batches are soon over, gets longer ones.
    batch_size = max(96 if file.card.prefers_int8 else 32, 8 * stages.streams)
    return Runtime(stages, Choice("int8" if int8 else "openvino", reason), batch_size)


def _torch_compiled(file: ModelFile, device: torch.device, batch_size: int | None) -> Runtime:
    """Torch caches the kernels itself. The check has the precision and the batch size that predicting will have."""
    log.info("Compiling the model with torch.compile, which can take minutes the first time.")
    plain = eager(file.network(), device)
    batch_size = batch_size or plain.batch_size
    stages = TorchCompiled(plain.stages, device, batch_size)
    frames = sample_frames(file.samples, file.card.image_size).to(device)
    check = check_identical if device.type == "cpu" else check_half_precision
    with default_precision(device):
        # A CUDA graph is recorded on the second call and replayed from the third, so other frames are given to each.
        for shift in range(3):
            rolled = frames.roll(shift, 0)
            check(*(predict_samples(each, rolled) for each in (stages, plain.stages)))
            with torch.inference_mode():
                check_features(stages.encode(rolled[:8]), plain.stages.encode(rolled[:8]))
    return Runtime(stages, Choice("compile", "agreed with eager torch"), batch_size)
