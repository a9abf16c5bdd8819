"""Finding the frames that a recording dropped, from the times of those that it kept."""

import numpy as np

from posefeed.errors import some_of

_ROUNDED_TO_MILLISECONDS = frozenset({"matroska,webm", "flv", "asf"})


def describe_gaps(times: np.ndarray, container: str) -> str | None:
    """Return a clause that names each gap in a video, or None if its frames are evenly spaced.

    Args:
        times: (frames,) when each frame is shown, in seconds.
        container: FFmpeg's name for the file's format, which decides how finely times are stored.
    """
    steps = np.diff(times)
    # The lower quartile is the camera's own step even if most steps are gaps.
    if len(steps) < 2 or (usual := float(np.quantile(steps, 0.25, method="lower"))) <= 0:
        return None
    rounding = 0.0011 if container in _ROUNDED_TO_MILLISECONDS else 0
    gaps = np.flatnonzero(steps > max(1.55 * usual, usual + rounding))
    if not len(gaps):
        return None
    missing = np.round(steps[gaps] / np.delete(steps, gaps).mean()).astype(int) - 1
    places = some_of(f"{count:,} after frame {frame:,}" for frame, count in zip(gaps, missing, strict=True))
    return f"{missing.sum():,} missing ({places})"
