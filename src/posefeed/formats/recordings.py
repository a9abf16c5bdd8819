"""Finding the video that a file of tracks is of."""

from functools import cache
from pathlib import Path

from posefeed.core.files import existing_file
from posefeed.formats.anipose import video_folder
from posefeed.formats.sessions import video_name
from posefeed.tracks import PoseTracks
from posefeed.video.container import videos_in


class VideoFinder:
    """Looks in the `place` that the user gave, which is a video or a folder of them, or else where the tracks say."""

    def __init__(self, place: Path | None = None) -> None:
        self._place, self._videos_in = place, cache(videos_in)
        if place and not place.is_dir():
            existing_file(place, "video")

    def __call__(self, tracks: PoseTracks, file: Path) -> Path | None:
        """Return the video of the `tracks` in `file`. If none is found, it is the one that they name, if any."""
        if not self._place and tracks.video and tracks.video.is_file():
            return tracks.video
        return self.named({video_name(file), *([tracks.video.stem] if tracks.video else [])}, file) or tracks.video

    def named(self, names: set[str], file: Path) -> Path | None:
        """Return a video with one of these `names`. Without a place, it lies beside `file` or as Anipose keeps it."""
        if self._place and not self._place.is_dir():
            return self._place
        folders = [self._place] if self._place else filter(Path.is_dir, [file.parent, video_folder(file.parent.parent)])
        return next((video for folder in folders for video in self._videos_in(folder) if video.stem in names), None)
