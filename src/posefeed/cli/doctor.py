"""`posefeed doctor`: try each fast path against the portable one, and say how to mend those that fail."""

import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from posefeed import __version__
from posefeed.builders.schema import DoctorConfig
from posefeed.cache.readers import try_kvikio
from posefeed.core.devices import default_precision, mixed_precision_dtype, resolve_device, tuned_convolutions
from posefeed.core.extras import install_command
from posefeed.core.files import existing_file
from posefeed.core.process import available_cpus
from posefeed.core.self_checks import check_in_subprocess
from posefeed.core.shell import installer
from posefeed.data.caches import DiskCache
from posefeed.errors import UnavailableError
from posefeed.models.heatmap import HeatmapModel
from posefeed.pipelines.decoders import try_native_reader
from posefeed.pipelines.graphs import try_dali_graph
from posefeed.runtimes.agreement import check_identical, predict_samples, sample_frames
from posefeed.runtimes.openvino import CompiledModel, convert
from posefeed.video.writer import write_video

_RIGHT_CUDA = f"Install with `{installer(cuda=13)}`, or with 12 for a driver before 580 or a GPU before the T4."


class Finding(NamedTuple):
    """One line of the report.

    Its `status` is "ok", "absent" if the machine lacks the path, "off" if a slower one is taken, or "FAILED". The
    remedy is printed unless it is "ok".
    """

    name: str
    status: str
    detail: str
    remedy: str = ""


def doctor(config: DoctorConfig) -> None:
    """Print a line for each fast path on the device that `config` names, and raise if any of them failed."""
    video, failed = config.video and existing_file(config.video, "video"), []
    print(f"posefeed {__version__}, Python {platform.python_version()}, {available_cpus()} CPUs")
    for finding in _findings(config.device, DiskCache(dir=config.cache_dir).folder, video):
        print(f"{finding.name:14}{finding.status:8}{finding.detail}", flush=True)
        if finding.status != "ok" and finding.remedy:
            print(" " * 22 + finding.remedy)
        if finding.status == "FAILED":
            failed.append(finding.name)
    if failed:
        raise UnavailableError(
            f"{', '.join(failed)} failed. By default, posefeed does without any of these but the model."
        )


def _findings(wanted: str | int, cache: Path, video: Path | None) -> Iterator[Finding]:
    driver = _driver()
    yield Finding(
        "Driver",
        "ok" if driver else "absent",
        driver or "nvidia-smi finds no GPU",
        "On a cluster, run this inside a job that has a GPU.",
    )
    build = f"{torch.__version__} for CUDA {torch.version.cuda}, with {torch.cuda.device_count()} GPUs"
    yield Finding("torch", "FAILED" if driver and not torch.cuda.is_available() else "ok", build, _RIGHT_CUDA)
    device = resolve_device(wanted)  # Only now, so that the lines above explain a GPU that is missing.
    on_gpu = device.type == "cuda"
    (failure,) = check_in_subprocess(try_model, [{"device": str(device)}])
    yield _tried("Model", failure, f"runs on {device} in {mixed_precision_dtype(device)}", _RIGHT_CUDA)

    if dali := _installed("nvidia-dali-cuda130", "nvidia-dali-cuda120"):
        (failure,) = check_in_subprocess(try_dali_graph, [{"device": str(device)}])
        yield _tried("DALI", failure, f"{dali} on {device} agrees with the portable pipeline", _RIGHT_CUDA)
        yield from _readers(device, video)
    else:
        yield Finding(
            "DALI", "absent", "not installed", "It exists for Linux only. The portable pipeline gives the same batches."
        )
        yield Finding("NVDEC", "absent", "it is reached through DALI")

    if kvikio := _installed("kvikio-cu13", "kvikio-cu12"):
        cache.mkdir(parents=True, exist_ok=True)
        not_direct, not_compatible = try_kvikio(device, cache)
        found = _tried("KvikIO", not_compatible, f"{kvikio} reads into {device} what a plain read does", _RIGHT_CUDA)
        yield found if on_gpu or not not_compatible else Finding("KvikIO", "absent", f"{kvikio} needs an NVIDIA driver")
    else:
        not_direct = "it is reached through KvikIO"
        can_add = on_gpu and sys.platform == "linux"
        yield Finding(
            "KvikIO", "off" if can_add else "absent", "not installed", install_command("gpu") if can_add else ""
        )
    remedy = (
        "It needs the nvidia-fs kernel module, and cache.dir on a file system that cuFile supports; see `gdscheck -p`."
    )
    if on_gpu and sys.platform == "linux":
        yield Finding(
            "GPUDirect", "off" if not_direct else "ok", not_direct or f"reads from {cache} bypass the host", remedy
        )
    else:
        yield Finding("GPUDirect", "absent", "it needs Linux" if on_gpu else "it needs a GPU")

    if openvino := _installed("openvino"):
        (failure,) = check_in_subprocess(try_openvino, [{}])
        remedy = f"Run `{installer()}` again, or use runtime=torch."
        yield _tried("OpenVINO", failure, f"{openvino} agrees with torch", remedy)
    else:
        yield Finding(
            "OpenVINO", "absent", "not installed", f"It speeds up predicting on a CPU. `{installer()}` adds it."
        )


def _readers(device: torch.device, video: Path | None) -> Iterator[Finding]:
    """Check DALI's video reader. The generated video is VP9 on a CPU, where that reader has no H.264."""
    on_gpu = device.type == "cuda"
    with tempfile.TemporaryDirectory(prefix="posefeed-") as folder:
        path = video or Path(folder, "trial.mp4")
        if not video:
            ramp = np.add.outer(np.arange(192), np.arange(256))[..., None] // 3
            frames = ((ramp + 4 * number + np.array([0, 10, 20])).astype(np.uint8) for number in range(20))
            write_video(path, frames, 30, codec="libx264" if on_gpu else "libvpx-vp9")
        (failure,) = check_in_subprocess(try_native_reader, [{"path": str(path), "device": str(device)}])
    remedy = "PyAV decodes instead."
    if on_gpu:
        remedy += " In a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility,video."
    found = _tried(
        "NVDEC" if on_gpu else "DALI reader", failure, f"agrees with PyAV on {video or 'a generated video'}", remedy
    )
    yield found._replace(status="off") if failure and video else found
    if not on_gpu:
        yield Finding("NVDEC", "absent", "it needs a GPU")


def try_model(device: str) -> None:
    """Raise unless a small model on the named `device`, in its default precision, agrees with float32 on the CPU."""
    model = HeatmapModel(3, (64, 64), backbone="test_resnet", pretrained=False).eval()
    frames = sample_frames(None, (64, 64))
    with torch.no_grad():
        expected = model.encode(frames)
        with default_precision(torch.device(device)), tuned_convolutions(torch.device(device)):
            actual = model.to(device).encode(frames.to(device)).float().cpu()
    if not (error := float((actual - expected).norm() / expected.norm())) < 0.05:
        raise UnavailableError(f"its features differ from float32's on the CPU by {error:.0%}")


def try_openvino() -> None:
    """Raise unless a small model that OpenVINO has compiled gives the same points as in torch."""
    model = HeatmapModel(3, (64, 64), backbone="test_resnet", pretrained=False).eval()
    frames = sample_frames(None, (64, 64))
    compiled = CompiledModel(convert(model, frames, int8=False))
    check_identical(predict_samples(compiled, frames), predict_samples(model, frames))


def _tried(name: str, failure: str | None, success: str, remedy: str) -> Finding:
    return Finding(name, "FAILED" if failure else "ok", failure or success, remedy)


def _installed(*packages: str) -> str | None:
    for package in packages:
        with suppress(PackageNotFoundError):
            return f"{package} {version(package)}"
    return None


def _driver() -> str | None:
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version,name,memory.total", "--format=csv,noheader"]
    with suppress(subprocess.SubprocessError):
        return "; ".join(
            subprocess.run(query, capture_output=True, text=True, timeout=60, check=True).stdout.splitlines()
        )
    return None
