"""An Anipose project: where it keeps 2D predictions, and how its `config.toml` finds a camera in a file's name."""

import re
import tomllib
from pathlib import Path

from posefeed.errors import InputError
from posefeed.formats.text import read_text

POSE_FOLDER = "pose-2d"
CALIBRATION = "calibration/calibration.toml"
_MOST_NESTING = 5


def camera_pattern(folder: Path) -> re.Pattern[str] | None:
    """Return the `cam_regex` of the Anipose project that `folder` lies in, or None. Its first group is the camera."""
    places = [folder.absolute(), *folder.absolute().parents[:_MOST_NESTING]]
    for path in (place / "config.toml" for place in places):
        if path.is_file() and b"cam_regex" in path.read_bytes().replace(b"\0", b""):  # Other programs use the name too.
            try:
                text = tomllib.loads(read_text(path, "Anipose configuration"))["triangulation"]["cam_regex"]
                pattern = re.compile(text)
            except KeyError:
                continue
            except (tomllib.TOMLDecodeError, re.error, TypeError) as error:
                raise InputError(f"The cam_regex in {path} cannot be used: {error}.") from None
            if not pattern.groups:
                raise InputError(f"The cam_regex in {path} needs brackets around the camera's name: '-cam([A-Z])'.")
            return pattern
    return None
