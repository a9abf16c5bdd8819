"""Animated PNG, WebP, GIF and AVIF files, whose frames may each be drawn over the one before."""

from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from posefeed.errors import InputError
from posefeed.video.stacks import Contents, reading

_FORMATS = ("PNG", "WEBP", "GIF", "AVIF", "JPEG")  # A still image may have the wrong suffix.


class Animation:
    """A `Stack` whose frames are the pictures that a viewer shows of the file at `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = self._open()
        self.codec = str(self._file.format).lower()

    @staticmethod
    def holds_video(path: Path) -> bool:
        """Return whether the file at `path` has several frames."""
        with suppress(InputError), closing(Animation(path)) as stack, reading(path, "an animation"):
            return stack.codec != "mpo" and getattr(stack._file, "is_animated", False)  # An MPO is a photograph.
        return False

    def contents(self) -> Contents:
        """Decode the whole file, since Pillow finds each frame's duration only in that way."""
        with reading(self._path, "an animation"), self._open() as file:
            has_cover, durations = bool(file.info.get("default_image")), []  # A PNG's cover is not a part of the film.
            for frame in ImageSequence.Iterator(file):
                frame.load()
                durations.append(frame.info.get("duration", 0) / 1000)
        is_frame, shown = np.arange(len(durations)) >= has_cover, np.array(durations[has_cover:])
        if len(shown) < 2 or not shown[:-1].all():
            return Contents(is_frame)
        return Contents(is_frame, float(shown[:-1].mean()), times=shown.cumsum() - shown)

    def read(self, page: int) -> np.ndarray:
        """Return the numbered `page` as (height, width, 1) grey or (height, width, 3) RGB, with all its bits."""
        if page < self._file.tell():  # A frame is built up from the start of the file.
            self._file.close()
            self._file = self._open()
        with reading(self._path, "an animation"):
            self._file.seek(page)
            if self._file.mode.startswith("I"):
                return np.array(self._file, np.uint16)[..., None]
            return np.array(self._file.convert("RGBA"))[..., :3]

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def _open(self) -> Image.Image:
        Image.init()
        with reading(self._path, "an animation"):
            return Image.open(self._path, formats=[name for name in _FORMATS if name in Image.OPEN])
