"""The `postprocess` config group: what makes better tracks from a model's raw ones."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from posefeed.tracks import PoseTracks

if TYPE_CHECKING:  # Smoothing in 2D starts faster without OpenCV.
    from posefeed.geometry.cameras import Camera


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


@runtime_checkable
class Postprocess3D(Protocol):
    """A `Postprocess` that also makes 3D tracks. For any other, predict.py triangulates the 2D tracks that it made."""

    @property
    def folder(self) -> str:
        """The name of the folder that its tracks go to."""

    def in_3d(
        self, seen: PoseTracks, cameras: Sequence["Camera"], limbs: Sequence[tuple[str, str]] | None
    ) -> Iterator[PoseTracks]:
        """Yield consecutive blocks of the 3D tracks of one animal.

        Args:
            seen: Its 2D tracks, with one of the `cameras` in place of each animal. Or its 3D tracks, with no cameras.
            cameras: The calibrated cameras.
            limbs: The pairs of keypoints that the user has named as rigid, if any.
        """
