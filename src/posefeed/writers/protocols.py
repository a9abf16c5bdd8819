"""The `writers` config group: what makes further files from finished tracks.

A writer's files are written again when its config changes, when the tracks change, or when a file is missing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from posefeed.tracks import PoseTracks

if TYPE_CHECKING:  # The priors need torch, which writers do without.
    from posefeed.models.priors import Priors


class Writer(Protocol):
    """Writes one file for each video. One that has a true `takes_3d` also gets each calibrated session's 3D tracks.

    Attributes:
        suffix: What follows the video's name in the file's, such as `".h5"` or `"_overlay.mp4"`.
    """

    suffix: str

    def write(self, tracks: PoseTracks, path: Path) -> None:
        """Write `tracks` to `path`, which is temporary. The file is moved into place if this returns."""


def takes_3d(writer: object) -> bool:
    """Return whether a `writer` can store 3D tracks."""
    return getattr(writer, "takes_3d", False)


@dataclass(frozen=True, kw_only=True)
class Session:
    """What a `SessionWriter` knows besides the tracks. A single video is a session with one view.

    Attributes:
        name: The stem of files that belong to the whole session.
        stems: The stem of each view's files.
        cameras: The name of each view's camera, or "" where it is unknown.
        calibration: The cameras' calibration file, if there is one.
        priors: What the model's labels say of how the animal looks and moves.
        several_animals: Whether the tracks are of several animals, which each camera names in its own way.
        raw_views: If a postprocess has made the tracks, those that it was given.
    """

    name: str
    stems: list[str]
    cameras: list[str]
    calibration: Path | None = None
    priors: "Priors | None" = None
    several_animals: bool = False
    raw_views: Sequence[PoseTracks] = ()


@runtime_checkable
class SessionWriter(Protocol):
    """Writes files that need all the views of a session."""

    def paths(self, session: Session) -> list[Path]:
        """Return the files that it writes for `session`, relative to the folder. With none, it is not called."""

    def settings(self, session: Session) -> dict[str, Any]:
        """Return whatever besides the tracks of `session` decides those files, as JSON values."""

    def write_session(self, views: Sequence[PoseTracks], session: Session, folder: Path) -> None:
        """Write the files for the `views` of `session` into `folder`, which is temporary."""
