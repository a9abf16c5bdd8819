"""Comparing the frames of DALI's reader with PyAV's, so that it cannot show a wrong picture under the right number."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from posefeed.errors import UnavailableError
from posefeed.geometry.spaces import Size
from posefeed.pipelines.clips import Clip
from posefeed.pipelines.resample import resample
from posefeed.video.reader import VideoReader

DECODER_TOLERANCE = 3.0  # The mean difference allowed between the decoders, in levels of 255.

_PATCH_TOLERANCE = 8.0  # Likewise, for the mean colour of any patch.
_PATCHES_PER_SIDE = 16
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_VISIBLE_CHANGE = 3.0  # In levels of brightness. Rounding alone makes decoders differ by less.
_FEWEST_CHANGED = 12  # Pixels that must change visibly before two frames can be told apart.
_SHORTEST_PAUSE = 2.0  # Seconds between two samples of a run.
_PAUSE_PER_SECOND = 30  # The pause also grows with the last sample's cost, which is high where keyframes are rare.


def frames_around(reader: VideoReader, clip: Clip, size: Size) -> dict[int, np.ndarray]:
    """Return PyAV's (H, W, 3) uint8 pictures of some frames, and of the one before and the one after, by number.

    Args:
        reader: The open video.
        clip: Consecutive frames. All the pictures are cut to the region of its first.
        size: The height H and width W to which the region is resized.
    """
    cut = clip.source.cuts(clip.frames)[0].tolist()
    numbers = range(max(clip.frames.start - 1, 0), min(clip.frames.stop + 1, len(reader)))
    return {number: resample(reader[number], size, cut) for number in numbers}


def wrong_picture(actual: np.ndarray, number: int, expected: dict[int, np.ndarray]) -> str | None:
    """Return a clause that says how a decoder's frame is not the one that it should be, or None if it is.

    Neighbouring frames of a nearly still video differ less than two decoders do. So the frame is compared with each
    neighbour only at the pixels that change between the two. Only brightness counts, as decoders smooth colour unalike.

    Args:
        actual: The decoder's (H, W, 3) uint8 picture.
        number: The frame that it should show.
        expected: What `frames_around` gives for that frame.
    """
    right = expected[number] @ _LUMA
    error = actual @ _LUMA - right
    overall = np.abs(error).mean()
    error -= np.median(error)  # FFmpeg's quick conversion is a level or two darker than an exact one.
    for other in expected.keys() & {number - 1, number + 1}:
        change = expected[other] @ _LUMA - right
        changed = np.abs(change) >= _VISIBLE_CHANGE
        from_right, from_other = np.abs(error[changed]).sum(), np.abs((error - change)[changed]).sum()
        if changed.sum() >= _FEWEST_CHANGED and 2 * from_other < from_right:
            return f"DALI's reader shows frame {other} in place of frame {number}"
    if overall > DECODER_TOLERANCE:
        return f"DALI's pixels differ from PyAV's by {overall:.1f} levels of brightness in frame {number}"
    return None


def wrong_colours(actual: np.ndarray, expected: np.ndarray) -> str | None:
    """Return a clause that says how far the `actual` picture is from the `expected` one, or None if they agree.

    Both are (H, W, 3) uint8. A wrong colour matrix shows only where there is colour, which may be one small marker.
    """
    errors = torch.from_numpy(actual.astype(np.float32) - expected).permute(2, 0, 1)
    patch = [min(side, max(8, side // _PATCHES_PER_SIDE)) for side in errors.shape[1:]]
    overall, worst = errors.abs().mean(), avg_pool2d(errors, patch, ceil_mode=True).abs().max()
    if overall > DECODER_TOLERANCE or worst > _PATCH_TOLERANCE:
        return f"DALI's pixels differ from PyAV's by {overall:.1f} levels, and in places by {worst:.1f}"
    return None


def sampled(clips: Sequence[Clip], decoded: Generator[torch.Tensor, None, None]) -> Generator[torch.Tensor, None, None]:
    """Pass on the tensors of DALI's reader, and now and then raise unless a frame is the one that PyAV finds.

    Args:
        clips: What the reader was asked for.
        decoded: Its (frames, H, W, 3) uint8 tensor for each clip.
    """
    due = None
    with closing(decoded):
        for clip, frames in zip(clips, decoded, strict=True):
            started = time.monotonic()
            due = due or started + _SHORTEST_PAUSE
            if started >= due:
                actual, number = frames[-1].cpu().numpy(), clip.frames[-1]
                with VideoReader(clip.source.video) as reader:
                    expected = frames_around(reader, Clip(clip.source, range(number, number + 1)), actual.shape[:2])
                if fault := wrong_picture(actual, number, expected):
                    raise UnavailableError(
                        f"{fault} of {clip.source.video.path}. Frames before it may be wrong too, so "
                        "start again from the beginning, with decoder=pyav."
                    )
                due = time.monotonic() + max(_SHORTEST_PAUSE, _PAUSE_PER_SECOND * (time.monotonic() - started))
            yield frames
