"""Some training frames, kept beside a model. Compiled models are checked on them, and int8 ones calibrated."""

from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from posefeed.core.files import atomic_path
from posefeed.data.frames import LabelledFrames
from posefeed.geometry.spaces import Size

FILE_NAME = "samples.safetensors"
FORMAT_VERSION = 1
_COUNT = 48


def save_samples(run_dir: Path, frames: LabelledFrames) -> None:
    """Save up to 48 of the training `frames` in `run_dir`."""
    rows = np.random.default_rng(0).permutation(len(frames))[:_COUNT].tolist()
    images = torch.stack([frames[row]["frame"].cpu() for row in rows])
    with atomic_path(run_dir / FILE_NAME) as partial:
        partial.write_bytes(safetensors.torch.save({"frames": images}, {"format_version": str(FORMAT_VERSION)}))


def load_samples(model_file: Path, size: Size) -> Tensor | None:
    """Return the (N, H, W, 3) uint8 frames beside `model_file`, or None if there are none of this `size` (H, W)."""
    try:
        frames = safetensors.torch.load_file(model_file.with_name(FILE_NAME))["frames"]
    except (OSError, KeyError, safetensors.SafetensorError):
        return None
    return frames if frames.shape[1:] == (*size, 3) and len(frames) else None
