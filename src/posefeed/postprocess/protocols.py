"""The `postprocess` config group: what makes better tracks from a model's raw ones."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from posefeed.tracks import PoseTracks


class Postprocess(Protocol):
    """Makes new tracks, which are saved beside the raw ones and get the same writers.

    They are made again when its config changes, or when the raw tracks do.

    Attributes:
        folder: The name of their folder inside `output_dir`, such as `"smoothed"`.
    """

    folder: str

    def __call__(self, views: Sequence[PoseTracks]) -> Iterator[list[PoseTracks]]:
        """Yield consecutive blocks of frames, each a list with one `PoseTracks` for each of the session's `views`."""
