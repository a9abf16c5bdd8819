"""Writing videos that any player opens."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import count, pairwise
from pathlib import Path
from typing import Literal

import av
import numpy as np

from posefeed.core.guarded_file import guarded_file
from posefeed.core.process import available_cpus

_TICK = Fraction(1, 90_000)  # Seconds. It divides the steps of all the usual rates.


def write_video(
    path: Path,
    frames: Iterable[np.ndarray],
    timing: float | np.ndarray,
    codec: Literal["libx264", "libvpx-vp9"] = "libx264",
    *,
    pixel_aspect: Fraction | None = None,
) -> None:
    """Encode frames as an MP4 file, which appears only once it is whole.

    Args:
        path: The file to write.
        frames: T (height, width, 3) uint8 RGB images of one size. An odd height or width gains one black line.
        timing: The frames per second. Or (T + 1,) seconds: when each frame is shown, and when the last one ends.
        codec: FFmpeg's name for the encoder.
        pixel_aspect: A pixel's width over its height, if it is not square.
    """
    rate, tick, stamps = _clock(timing)
    with guarded_file(path) as file, av.open(file, "w", format="mp4") as container:
        # Frames that are reordered would leave a player unsure of how long the last uneven ones last.
        options = {"crf": "20", "preset": "veryfast"} | ({"bf": "0"} if tick == _TICK else {})
        stream = container.add_stream(codec, rate, options=options)
        encoder = stream.codec_context
        encoder.pix_fmt, encoder.thread_count, encoder.time_base = "yuv420p", available_cpus(), tick
        if pixel_aspect:
            stream.codec_context.sample_aspect_ratio = pixel_aspect
        durations: dict[int | None, int] = {}

        def encode(picture: av.VideoFrame | None) -> None:
            for packet in stream.encode(picture):
                packet.duration = durations.pop(packet.pts)
                container.mux(packet)
            file.check()

        for frame, (start, end) in zip(frames, pairwise(stamps), strict=False):
            even = np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)])
            if start == 0:
                encoder.height, encoder.width = even.shape[:2]
            picture = av.VideoFrame.from_ndarray(even, format="rgb24")
            picture.pts, picture.time_base, durations[start] = start, tick, end - start
            encode(picture)
        encode(None)


def _clock(timing: float | np.ndarray) -> tuple[Fraction, Fraction, Iterable[int]]:
    """Return the mean frames per second, the seconds in a tick, and the tick of each frame. Those rise from 0."""
    if not isinstance(timing, np.ndarray):
        rate = Fraction(timing).limit_denominator(1001) or Fraction(1, round(1 / timing))
        return rate, 1 / rate, count()
    steps = np.diff(timing)
    if np.ptp(steps) < _TICK / 10:
        return _clock(1 / steps.mean())
    numbers = np.arange(len(timing))
    ticks = np.round((timing - timing[0]) / float(_TICK)).astype(int)
    apart = np.maximum.accumulate(ticks - numbers) + numbers  # Some cameras give two frames one time.
    return _clock(1 / steps.mean())[0], _TICK, apart.tolist()
