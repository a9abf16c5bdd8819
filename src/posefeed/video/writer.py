"""Writing videos that any player opens."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Literal

import av
import numpy as np

from posefeed.core.files import atomic_path
from posefeed.core.process import available_cpus


def write_video(
    path: Path,
    frames: Iterable[np.ndarray],
    frames_per_second: float,
    codec: Literal["libx264", "libvpx-vp9"] = "libx264",
) -> None:
    """Encode frames as an MP4 file, which appears only once it is whole.

    Args:
        path: The file to write.
        frames: (height, width, 3) uint8 RGB images of one size. An odd height or width gains one black line.
        frames_per_second: The rate at which they are played.
        codec: FFmpeg's name for the encoder.
    """
    with atomic_path(path) as partial, partial.open("wb") as file, av.open(file, "w", format="mp4") as container:
        rate = Fraction(frames_per_second).limit_denominator(1001)
        stream = container.add_stream(codec, rate, options={"crf": "20", "preset": "veryfast"})
        stream.pix_fmt, stream.thread_count = "yuv420p", available_cpus()
        for number, frame in enumerate(frames):
            even = np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)])
            if number == 0:
                stream.height, stream.width = even.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="rgb24")))
        container.mux(stream.encode())
