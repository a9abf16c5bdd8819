"""`PoseTracks`: what predicting returns, and what every writer takes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from posefeed.core.extras import import_extra
from posefeed.errors import InputError

if TYPE_CHECKING:
    import xarray

Item = TypeVar("Item")

SCORER = "posefeed"
PREDICTION_COORDS = ("x", "y", "likelihood")
COORDS_3D = ("x", "y", "z", "likelihood")
STD_COORDS = ("x_std", "y_std")
ONLY_ANIMAL = "animal"  # The name of an individual whose file does not name it.
UNIQUE = "single"  # DeepLabCut puts unique body parts, such as a feeder, under an individual of this name.
BLOCK_FRAMES = 2048
CANDIDATES = 5  # For each point.
PER_FRAME = (
    *("keypoints", "confidence", "frame_index", "time"),
    *("std", "candidates", "thumbnails", "unique_points", "reprojection"),
)
THUMBNAIL = (6, 12, 3)  # Rows, columns along the body, and RGB.
RADIUS_95 = 2.4477  # In two dimensions, 95% of a normal distribution lies within this many standard deviations.


@dataclass(frozen=True)
class Columns:
    """The P points in a row of DeepLabCut's table: each animal's keypoints in turn, and then the unique body parts.

    Attributes:
        keypoint_names: An animal's keypoints.
        individuals: The animals' names. There are none in a table of one animal that does not name it.
        unique_parts: The names of the points that belong to no animal.
    """

    keypoint_names: Sequence[str]
    individuals: Sequence[str] = ()
    unique_parts: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.keypoint_names) * max(len(self.individuals), 1) + len(self.unique_parts)

    @property
    def levels(self) -> list[str]:
        """The titles of the header rows."""
        return ["scorer", *(["individuals"] if self.individuals else []), "bodyparts", "coords"]

    def labels(self, coords: Sequence[str] = PREDICTION_COORDS, scorer: str = SCORER) -> list[tuple[str, ...]]:
        """Return each column's header cells, if every point has these `coords` and the first row says `scorer`."""
        animals = [self.individuals] if self.individuals else []
        points = [*product(*animals, self.keypoint_names), *product([UNIQUE], self.unique_parts)]
        return [(scorer, *point, coord) for point in points for coord in coords]

    def split(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return (T, P, C) `points` as the animals' (T, A, K, C), and the unique parts' (T, U, C) or None."""
        animals, keypoints = max(len(self.individuals), 1), len(self.keypoint_names)
        own, unique = np.split(points, [animals * keypoints], axis=1)
        return own.reshape(len(points), animals, keypoints, points.shape[-1]), unique if unique.shape[1] else None


@dataclass(kw_only=True, eq=False, repr=False)
class PoseTracks:
    """The poses of A animals with K keypoints each, in T frames of one video, or of one session in 3D.

    Attributes:
        keypoints: (T, A, K, 2) x and y in the video's own pixels, or (T, A, K, 3) x, y and z in the calibration's unit.
            They are NaN where absent.
        dimensions: 2 or 3. It follows from the `keypoints`.
        confidence: (T, A, K), from 0 to 1, NaN where absent.
        frame_index: (T,) each frame's number in the video, counted from 0.
        omits_empty_frames: Whether a frame without a row is one in which nothing was found, and not one left out.
        time: (T,) seconds from the video's first frame, or None where that is unknown.
        keypoint_names: The K names.
        individuals: The A names.
        is_named: Whether their table names its animal even if there is only one.
        skeleton: Pairs of keypoint names that are joined by a line.
        video: The video's path, if it is known.
        std: (T, A, K, 2) standard deviations of x and y in pixels, if the tracks are smoothed.
        candidates: (T, A, K, C, 4) the places where each point may be, if they were kept: x, y, confidence, and the
            standard deviation in pixels among an ensemble's members. The first is the point itself.
        thumbnails: (T, A, 6, 12, 3) uint8 pictures of the animals, each turned along its body, while they are being
            tracked. One that is absent is all 0.
        model_error: The standard deviation in pixels of a fully confident point from its label, if it is known.
        unique_parts: The names of U points that belong to no animal, such as the corners of the arena.
        unique_points: (T, U, 3) their x, y and confidence, if there are any.
        model: The path and the hash of the model file that predicted them, or of each member's, if that is known.
        reprojection: In 3D, (T, A, K, 2) each point's mean error in pixels, and the number of cameras that it is over.
        axes: In 3D, the (3, 4) matrix that takes the calibration's points to these, or None if they are the same.
        cameras_videos: In 3D, the paths of the session's videos, if they are known.
    """

    keypoints: np.ndarray
    dimensions: int = 2
    confidence: np.ndarray
    frame_index: np.ndarray
    omits_empty_frames: bool = False
    time: np.ndarray | None = field(default_factory=lambda: None)  # A class attribute would hide a subclass's lazy one.
    keypoint_names: list[str]
    individuals: list[str] = field(default_factory=lambda: [ONLY_ANIMAL])
    is_named: bool = False
    skeleton: list[tuple[str, str]] = field(default_factory=list)
    video: Path | None = None
    std: np.ndarray | None = field(default_factory=lambda: None)
    candidates: np.ndarray | None = field(default_factory=lambda: None)
    thumbnails: np.ndarray | None = field(default_factory=lambda: None)
    model_error: float | None = None
    unique_parts: Sequence[str] = ()
    unique_points: np.ndarray | None = field(default_factory=lambda: None)
    model: dict[str, Any] | None = None
    reprojection: np.ndarray | None = field(default_factory=lambda: None)
    axes: np.ndarray | None = None
    cameras_videos: Sequence[Path] = ()

    def __post_init__(self) -> None:
        shape = len(self.frame_index), len(self.individuals), len(self.keypoint_names)
        self.dimensions = 3 if self.keypoints.shape[-1:] == (3,) else 2
        if (self.keypoints.shape, self.confidence.shape) != ((*shape, self.dimensions), shape):
            raise InputError(
                f"Tracks of {shape} frames, animals and keypoints cannot have keypoints of shape "
                f"{self.keypoints.shape} and confidence of shape {self.confidence.shape}."
            )

    @staticmethod
    def of_points(points: np.ndarray, columns: Columns, frames: Sequence[int], **more: Any) -> "PoseTracks":
        """Make tracks from a table's (T, P, 3) `points`, its `columns`, its T `frames`, and any `more` attributes."""
        values, unique = columns.split(points)
        return PoseTracks(
            keypoints=values[..., :2],
            confidence=values[..., 2],
            frame_index=np.array(frames),
            keypoint_names=list(columns.keypoint_names),
            individuals=list(columns.individuals) or [ONLY_ANIMAL],
            is_named=bool(columns.individuals),
            unique_parts=columns.unique_parts,
            unique_points=unique,
            **more,
        )

    def __len__(self) -> int:
        return len(self.frame_index)

    def __repr__(self) -> str:
        return f"PoseTracks({len(self.individuals)} animal(s), {len(self.keypoint_names)} keypoints, {self.video})"

    @property
    def stride(self) -> int:
        """The step from the first frame to the second, or 1 if there is only one."""
        numbers = next(self.blocks()).frame_index
        return int(numbers[1] - numbers[0]) if len(numbers) > 1 else 1

    def replace(self, **changes: Any) -> "PoseTracks":
        """Return tracks in memory that have these `changes` to their attributes, and share the others."""
        kept = {each.name: getattr(self, each.name) for each in fields(self) if each.name not in changes}
        return PoseTracks(**kept, **changes)

    def with_values(self, values: np.ndarray, frames: np.ndarray, **more: Any) -> "PoseTracks":
        """Return a block with `values` as `table` gives them, in (T,) `frames`, and no other arrays but `more`."""
        arrays = {"keypoints": values[..., :-1], "confidence": values[..., -1], "frame_index": frames}
        return self.replace(**dict.fromkeys(PER_FRAME) | arrays | more)

    def blocks(self) -> Iterator["PoseTracks"]:
        """Yield the frames in order, a few thousand at a time. Tracks in a file are then never held whole."""
        for start in range(0, len(self), BLOCK_FRAMES):
            yield self.rows(slice(start, start + BLOCK_FRAMES))

    def rows(self, rows: slice) -> "PoseTracks":
        """Return tracks in memory that have only these `rows`."""
        arrays = {name: getattr(self, name) for name in PER_FRAME}
        return self.replace(**{name: array[rows] for name, array in arrays.items() if array is not None})

    def in_axes(self, axes: np.ndarray | None) -> "PoseTracks":
        """Return 3D tracks, in memory, in other (3, 4) `axes`. None stands for those of the calibration."""
        if axes is self.axes:
            return self
        old, new = (np.vstack([np.eye(3, 4) if each is None else each, [0, 0, 0, 1]]) for each in (self.axes, axes))
        change = new @ np.linalg.inv(old)
        return self.replace(keypoints=self.keypoints @ change[:3, :3].T + change[:3, 3], axes=axes)

    def table(self, keypoint_names: Sequence[str] | None = None) -> np.ndarray:
        """Return (T, A, K, 3) x, y and confidence, of all the keypoints or of these `keypoint_names` in their order.

        In 3D, z comes before the confidence.
        """
        values = np.concatenate([self.keypoints, self.confidence[..., None]], axis=-1)
        return values if keypoint_names is None else values[:, :, list(map(self.keypoint_names.index, keypoint_names))]

    @property
    def columns(self) -> Columns:
        """The layout of their table. A tracker's result names its animals even if it has only one."""
        are_several = len(self.individuals) > 1 or self.unique_parts
        are_named = are_several or self.is_named or self.individuals == animal_names(1)
        return Columns(self.keypoint_names, self.individuals if are_named else (), self.unique_parts)

    @property
    def coords(self) -> Sequence[str]:
        """The names of a point's columns in their table."""
        return COORDS_3D if self.dimensions == 3 else PREDICTION_COORDS

    def points(self) -> np.ndarray:
        """Return (T, P, 3) x, y and confidence, or (T, P, 4) with z, in the order of `columns`."""
        own = self.table().reshape(len(self), len(self.individuals) * len(self.keypoint_names), len(self.coords))
        return own if self.unique_points is None else np.concatenate([own, self.unique_points], axis=1)

    def to_dataframe(self) -> pd.DataFrame:
        """Return DeepLabCut's table, indexed by frame. Its columns have a level of individuals if those are named."""
        columns = pd.MultiIndex.from_tuples(self.columns.labels(self.coords), names=self.columns.levels)
        return pd.DataFrame(self.points().reshape(len(self), len(columns)), index=self.frame_index, columns=columns)

    def to_xarray(self, frames_per_second: float | None = None) -> "xarray.Dataset":
        """Return the `movement` package's dataset of these poses, without their unique body parts.

        Its time is in seconds, by `frames_per_second` or else by the tracks' own times. Without either, it counts
        frames.
        """
        load = import_extra("movement.io.load_poses", "movement", "to_xarray")
        seconds = self.frame_index / frames_per_second if frames_per_second else self.time
        rate = (len(self) - 1) / np.ptp(seconds) if seconds is not None and np.ptp(seconds) else frames_per_second
        points, confidence = self.keypoints.transpose(0, 3, 2, 1).copy(), self.confidence.transpose(0, 2, 1).copy()
        poses = load.from_numpy(points, confidence, self.individuals, self.keypoint_names, rate, SCORER)
        return poses.assign_coords(time=self.frame_index if seconds is None else seconds)


class LazyTracks(PoseTracks):
    """The arrays are loaded when one is first used, and `blocks` never loads them. A subclass gives `read_blocks`."""

    def describe_like(self, tracks: PoseTracks) -> None:
        """Take the names, the video and all else of these `tracks` that is not given frame by frame."""
        vars(self).update(
            {each.name: getattr(tracks, each.name) for each in fields(tracks) if each.name not in PER_FRAME}
        )

    def __len__(self) -> int:
        return sum(map(len, self.read_blocks()))

    def __getattr__(self, name: str) -> Any:
        if name not in PER_FRAME:
            raise AttributeError(name)
        return getattr(self._loaded, name)

    def blocks(self) -> Iterator[PoseTracks]:
        """Yield the frames in order, a few thousand at a time."""
        is_in_memory = vars(self).keys() & {"_loaded", *PER_FRAME}  # The caller may then have changed the arrays.
        return super().blocks() if is_in_memory else self.read_blocks()

    def read_blocks(self) -> Iterator[PoseTracks]:
        """Yield the frames as the files have them."""
        raise NotImplementedError

    @cached_property
    def _loaded(self) -> PoseTracks:
        return joined(list(self.read_blocks()))


class MadeTracks(LazyTracks):
    """The blocks that each call of `make` yields. They are described `like` other tracks, but for these `changes`."""

    def __init__(self, like: PoseTracks, make: Callable[[], Iterator[PoseTracks]], **changes: Any) -> None:
        self.describe_like(like)
        vars(self).update(changes)
        self._make = make

    def read_blocks(self) -> Iterator[PoseTracks]:
        """Make the blocks again."""
        return self._make()


def animal_names(count: int) -> list[str]:
    """Return names for this many tracked animals."""
    return [f"{ONLY_ANIMAL}{number}" for number in range(1, count + 1)]


def joined(blocks: Sequence[PoseTracks]) -> PoseTracks:
    """Return consecutive `blocks` of frames as one `PoseTracks`."""
    names = (name for name in PER_FRAME if getattr(blocks[0], name) is not None)
    return blocks[0].replace(**{name: np.concatenate([getattr(each, name) for each in blocks]) for name in names})


def evenly_sampled(items: Iterable[Item], most: int) -> list[Item]:
    """Return every first, second, fourth or further of the `items`: as many as possible, but no more than `most`."""
    kept, every = [], 1
    for number, item in enumerate(items):
        if number % every == 0:
            kept.append(item)
        if len(kept) > most:
            kept, every = kept[::2], 2 * every
    return kept


def in_groups(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yield lists of `size` consecutive `items`. The last may be shorter."""
    remaining = iter(items)
    while group := list(islice(remaining, size)):
        yield group
