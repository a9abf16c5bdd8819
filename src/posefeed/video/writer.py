"""Writing videos that any player opens."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Literal

import av
import numpy as np

from posefeed.core.cpus import available_cpus
from posefeed.core.files import atomic_path


def write_video(
    path: Path,
    frames: Iterable[np.ndarray],
    frames_per_second: float,
    codec: Literal["libx264", "libvpx-vp9"] = "libx264",
) -> None:
    """Encode (height, width, 3) uint8 RGB frames as MP4. An odd height or width gains one black line."""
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
