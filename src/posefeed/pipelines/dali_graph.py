"""The DALI graph that augments and normalises frames. The device is a parameter: the CPU runs the same graph."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from nvidia.dali import Pipeline, fn, math, types

from posefeed.geometry.spaces import to_corner_origin
from posefeed.pipelines.augment import BLUR_WINDOW, CONTRAST_CENTRE, MEAN, NOISE_UNIT, STD, Draws


def new_pipeline(batch_size: int, device: torch.device, threads: int) -> Any:
    """Return an empty DALI pipeline that makes one batch for each `run`.

    It never reuses an output's memory, so torch can own the outputs without a copy. `threads` are for its CPU
    operators.
    """
    device_id = device.index if device.type == "cuda" else None
    return Pipeline(batch_size, threads, device_id, prefetch_queue_depth=1, exec_dynamic=True)


def run_on(device: torch.device, pipeline: Any, **inputs: Any) -> Any:
    """Run a DALI pipeline once, and return its outputs.

    Args:
        device: The pipeline's device. It is made current, because DALI orders its work after the current GPU's.
        pipeline: The pipeline.
        inputs: A batch for each of its external sources, by name.
    """
    with torch.cuda.device(device if device.type == "cuda" else -1):
        return pipeline.run(**inputs)


def backend_of(device: torch.device) -> str:
    """Return DALI's name for the kind of `device`: `"gpu"` or `"cpu"`."""
    return "gpu" if device.type == "cuda" else "cpu"


def define_graph(
    inputs: Collection[str], backend: str, add_operators: Callable[[Any], Any] = lambda frames: frames
) -> Any:
    """Define the graph inside the current pipeline, and return its node of normalised (3, H, W) float32 frames.

    The graph is fed (H, W, 3) uint8 frames as `frames`, and each of the `Draws` under its own name.

    Args:
        inputs: The names of the `Draws` that will be fed. Operations whose inputs are absent are left out.
        backend: `"gpu"` or `"cpu"`.
        add_operators: Takes and returns a node of (H, W, 3) frames, after augmentation and before normalising.
    """

    def drawn(name: str, device: str = "cpu") -> Any:
        return fn.external_source(name=name, device=device)

    frames = fn.external_source(name="frames", device=backend, layout="HWC", no_copy=backend == "cpu")
    if "affine" in inputs:
        frames = fn.warp_affine(frames, matrix=drawn("affine"), inverse_map=False, fill_value=0)
    if "gamma" in inputs:
        toned = math.pow(frames / 255.0, drawn("gamma", backend)) * drawn("colour", backend)
        frames = fn.cast(255 * toned, dtype=types.UINT8)
    if "brightness" in inputs:
        frames = fn.brightness_contrast(
            frames, brightness=drawn("brightness"), contrast=drawn("contrast"), contrast_center=CONTRAST_CENTRE
        )
    if "blur" in inputs:
        frames = fn.gaussian_blur(frames, sigma=drawn("blur"), window_size=BLUR_WINDOW)
    if "patch_corner" in inputs:
        frames = fn.erase(frames, anchor=drawn("patch_corner"), shape=drawn("patch_size"), axis_names="HW")
    if "noise" in inputs:
        deviation = math.sqrt(frames * drawn("shot", backend) + drawn("read_noise", backend))
        frames = fn.cast(frames + drawn("noise", backend) * deviation / NOISE_UNIT, dtype=types.UINT8)
    return fn.crop_mirror_normalize(add_operators(frames), mean=MEAN, std=STD, dtype=types.FLOAT, output_layout="CHW")


class DaliGraph:
    """A `Graph` that runs `define_graph`. It is built on first use, and again for a larger batch or new operations."""

    def __init__(
        self, device: torch.device, threads: int, add_operators: Callable[[Any], Any] = lambda frames: frames
    ) -> None:
        self._device, self._threads, self._add_operators = device, threads, add_operators
        self._pipeline: Any = None
        self._inputs: set[str] = set()

    def __call__(self, frames: torch.Tensor, draws: Draws) -> torch.Tensor:
        """Turn (N, H, W, 3) uint8 `frames` into normalised (N, 3, H, W) float32 ones, augmented as `draws` says."""
        if self._pipeline is None or self._inputs != set(draws) or len(frames) > self._pipeline.max_batch_size:
            self._inputs = set(draws)
            self._pipeline = new_pipeline(len(frames), self._device, self._threads)
            with self._pipeline:
                self._pipeline.set_outputs(define_graph(draws, backend_of(self._device), self._add_operators))
        if "affine" in draws:
            draws = draws | {"affine": to_corner_origin(draws["affine"])}
        frames = frames.to(self._device).contiguous()
        # Given any torch tensor, DALI asks for torch's CUDA stream, which fails without a GPU.
        (output,) = run_on(self._device, self._pipeline, frames=frames.numpy() if frames.is_cpu else frames, **draws)
        return torch.from_dlpack(output.as_tensor())
