"""The `postprocess` config group: what makes better tracks from a model's raw ones."""

from collections.abc import Iterator, Sequence
from typing import Protocol, runtime_checkable

from posefeed.tracks import PoseTracks


class Postprocess(Protocol):
    """Makes new tracks, which are saved beside the raw ones and get the same writers.

    They are made again when its config changes, or when the raw tracks do. If it has a true `needs_candidates`,
    the raw tracks come with their `candidates`. If its tracks have a `std`, that is saved too.

    Attributes:
        folder: The name of their folder inside `output_dir`, such as `"smoothed"`.
    """

    folder: str

    def __call__(self, views: Sequence[PoseTracks]) -> Iterator[list[PoseTracks]]:
        """Yield consecutive blocks of frames, each a list with one `PoseTracks` for each of the session's `views`."""


@runtime_checkable
class Resumable(Protocol):
    """A `Postprocess` that can carry on where a killed command stopped. Any other begins again."""

    def resume(self, views: Sequence[PoseTracks], done: int) -> Iterator[list[PoseTracks]]:
        """Yield the blocks that a call with these `views` would, after the first `done` of them."""
