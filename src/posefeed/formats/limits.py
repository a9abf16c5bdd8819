"""Limits on what is read, far above real use. A file beyond them is refused before it fills memory."""

from pathlib import Path

from posefeed.core.files import StrPath, existing_file
from posefeed.errors import InputError

MAX_FILE_BYTES = 2**30
MAX_IMAGE_PIXELS = 80_000_000
MAX_KEYPOINTS = 1000
MAX_POINTS_IN_ROW = 50_000  # Individuals times keypoints.
MAX_LINE_LENGTH = 2**24
MAX_REACH = 8  # The largest coordinate of a point or a box, in multiples of its picture's longer side.


def file_with_content(path: StrPath, what: str) -> Path:
    """Return `path` if it is a file that is not empty. `what` names its kind in the error."""
    path = existing_file(path, what)
    if path.stat().st_size == 0:
        raise InputError(f"The {what} {path} is empty.")
    return path


def file_within_limit(path: StrPath, what: str) -> Path:
    """Return `path` if it is a file that is neither empty nor too large to read whole. `what` names its kind."""
    path = file_with_content(path, what)
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(f"The {what} {path} has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}. Split it.")
    return path


def check_keypoint_count(count: int, where: object) -> None:
    """Raise `InputError` if `count` is too many keypoints. `where` is the file that the error names."""
    if count > MAX_KEYPOINTS:
        raise InputError(f"{where} has {count:,} keypoints; the limit is {MAX_KEYPOINTS:,}.")
