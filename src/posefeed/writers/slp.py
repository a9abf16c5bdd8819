"""Tracks as a SLEAP file."""

import logging
from pathlib import Path

from posefeed.errors import some_of
from posefeed.formats.sleap_tracks import import_sleap_io, write_sleap_tracks
from posefeed.tracks import PoseTracks

log = logging.getLogger(__name__)


class SlpWriter:
    """A `Writer` of `<video>.slp`."""

    suffix = ".slp"

    def __init__(self) -> None:
        import_sleap_io()

    def write(self, tracks: PoseTracks, path: Path) -> None:
        """Write `tracks` to `path`, pointing at their video."""
        if tracks.unique_parts:
            log.warning("SLEAP has no unique body parts, so %s lacks %s.", path.name, some_of(tracks.unique_parts))
        if not tracks.video:
            log.warning("The video of %s is unknown, so SLEAP will ask for it. video=FILE names it.", path.name)
        write_sleap_tracks(tracks, tracks.video or Path(path.with_suffix(".mp4").name), path)
