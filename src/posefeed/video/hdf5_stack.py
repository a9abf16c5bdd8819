"""HDF5 files that hold one dataset of frames."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from posefeed.errors import InputError, some_of
from posefeed.video.stacks import Contents

log = logging.getLogger(__name__)

_CHANNELS = (1, 3, 4)
_SHORTEST_SIDE = 8  # An array with a shorter side is a table, such as coordinates.


class Hdf5Stack:
    """A `Stack` whose frames are in the only dataset of pictures in the HDF5 file at `path`.

    Its shape is (frames, height, width) or (frames, height, width, channels). With the channels first it is
    (frames, channels, width, height), as SLEAP and MATLAB store it.
    """

    codec = "hdf5"

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._reading():
            self._file = h5py.File(path, "r", locking=False)
            try:
                self._frames = self._only_video()
            except BaseException:
                self.close()
                raise
        self._channels_first = self._frames.ndim == 4 and self._frames.shape[-1] not in _CHANNELS

    @staticmethod
    def holds_video(path: Path) -> bool:
        """Return whether the file at `path` holds pictures of whole numbers, which files of poses or labels do not."""
        try:
            with h5py.File(path, "r", locking=False) as file:
                return any(dataset.dtype.kind in "iu" for dataset in _pictures_in(file))
        except (OSError, KeyError, RuntimeError):
            return False

    def contents(self) -> Contents:
        """Say how many frames there are. HDF5 has no standard place for their rate."""
        with self._reading():
            self._check_written()
        if self._channels_first:
            log.warning(
                "%s has its channels first, so its shape %s is read as SLEAP reads it: frames, channels, width, "
                "height. If the height comes before the width, save it as frames, height, width, channels.",
                *(self._path, self._frames.shape),
            )
        return Contents(np.ones(len(self._frames), bool))

    def read(self, page: int) -> np.ndarray:
        """Return the frame numbered `page` as (height, width, 1) grey or (height, width, 3) RGB, with all its bits."""
        with self._reading():
            pixels = np.atleast_3d(self._frames[page])
        return (pixels.T if self._channels_first else pixels)[..., :3]

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def _only_video(self) -> h5py.Dataset:
        pictures = _pictures_in(self._file)
        # Floating-point arrays beside the frames are usually confidence maps.
        videos = [dataset for dataset in pictures if dataset.dtype.kind in "iu"] or pictures
        if not videos:
            raise InputError(
                f"{self._path} is not a video: it has no dataset whose shape is frames, height, width, or frames, "
                "height, width, channels."
            )
        if len(videos) > 1:
            raise InputError(
                f"{self._path} holds several videos: {some_of(video.name for video in videos)}. Copy one to a file "
                f"of its own, as with `h5copy -i {self._path.name} -o OUT.h5 -s {videos[0].name} -d video`."
            )
        return videos[0]

    def _check_written(self) -> None:
        """Refuse or name the frames that were never stored, for which HDF5 makes up black ones."""
        frames = self._frames
        for source in frames.virtual_sources() if frames.is_virtual else ():
            if source.file_name != "." and not any(
                (self._path.parent / name).exists() for name in (source.file_name, Path(source.file_name).name)
            ):
                raise InputError(
                    f"{self._path} takes its frames from {source.file_name}, which is missing. Copy it too."
                )
        if frames.chunks:
            expected = math.prod(-(-length // chunk) for length, chunk in zip(frames.shape, frames.chunks, strict=True))
            if (stored := frames.id.get_num_chunks()) < expected:
                log.warning(
                    "%.0f%% of %s was never written, as when a recording stops early. Those frames are blank.",
                    *(100 * (1 - stored / expected), self._path),
                )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, RuntimeError) as error:
            raise InputError(
                f"{self._path} is damaged, or is not HDF5 that h5py can read ({error}). Copy it again, or save it "
                "with gzip or no compression."
            ) from error


def _pictures_in(file: h5py.File) -> list[h5py.Dataset]:
    """Return the numeric datasets that have the shape of a series of pictures."""
    found: list[h5py.Dataset] = []
    file.visititems(lambda _, item: found.append(item) if isinstance(item, h5py.Dataset) else None)
    return [dataset for dataset in found if dataset.dtype.kind in "iuf" and _is_pictures(dataset.shape or ())]


def _is_pictures(shape: tuple[int, ...]) -> bool:
    match shape:
        case (_, height, width):
            return min(height, width) >= _SHORTEST_SIDE
        case (_, height, width, 1 | 3 | 4) | (_, 1 | 3 | 4, width, height):
            return min(height, width) >= _SHORTEST_SIDE
    return False
