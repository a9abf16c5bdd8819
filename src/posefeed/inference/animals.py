"""The two stages of a model with a detector: finding the animals in each frame, and posing a crop around each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from math import prod
from typing import Any

import numpy as np
import torch

from posefeed.geometry.detection import Detection
from posefeed.geometry.spaces import Size, to_source
from posefeed.inference.one_pose import FAINT, followed_poses, surest_poses
from posefeed.inference.poses import Poses
from posefeed.inference.runner import ModelRunner
from posefeed.models.protocols import StagedModel
from posefeed.pipelines.clips import Frame, cut_from
from posefeed.pipelines.wrapper import CLIP_LENGTHS
from posefeed.runs.ensembles import EnsembleFiles
from posefeed.runtimes.loading import Auto, OpenVino, load_model
from posefeed.tracking.arranging import rearranged
from posefeed.tracking.motion import pose_distance
from posefeed.tracking.thumbnails import thumbnail
from posefeed.tracks import CANDIDATES, THUMBNAIL, Columns, PoseTracks

_SAME_POSE = 0.06  # Of a crop's side. Two poses that are closer than this are one animal.

Mend = Callable[[np.ndarray, np.ndarray], np.ndarray]  # As `OneAnimal` is.


@dataclass
class AnimalFinder:
    """Finds and poses the animals in whole frames.

    Attributes:
        detection: What the model's card says of its detector.
        min_detection: The score from which the detector has found an animal. A model of one animal gives a pose
            anyway, whose confidence falls in proportion to a lower score.
        expected: How many animals there may be, if that is more than in any labelled frame.
    """

    detection: Detection
    min_detection: float
    expected: int | None

    def __post_init__(self) -> None:
        # A table begins with places for this many animals. If the labels have two at most, that is 2 * 2 + 4.
        usual, expected = 2 * self.detection.most_animals + 4, self.expected or 0
        self.capacity = usual if expected < usual else 2 * expected
        self._detectors: dict[Size, StagedModel] = {}

    def columns(self, keypoint_names: Sequence[str], animals: int = 0) -> Columns:
        """Return a table's columns. Its places are doubled until they hold so many `animals`."""
        if self.detection.one_animal:
            return Columns(keypoint_names)
        places = self.capacity
        while places < animals:
            places *= 2
        return Columns(keypoint_names, [f"pose{n}" for n in range(1, places + 1)], self.detection.unique_parts)

    def detector(self, model: ModelRunner, size: Size) -> StagedModel:
        """Return the `model`'s detector for inputs of this height and width, since a compiled graph takes one size."""
        if size not in self._detectors:
            file, runtime = model.model_file, model.loaded.runtime
            file = (file.members[0] if isinstance(file, EnsembleFiles) else file).detector(size)
            if isinstance(runtime, OpenVino):  # It is too light to gain by int8.
                file, runtime = replace(file, card=replace(file.card, prefers_bfloat16=runtime.bfloat16)), Auto()
            self._detectors[size] = load_model(
                runtime, file, model.device, min(model.batch_size, CLIP_LENGTHS[0])
            ).stages
        return self._detectors[size]

    def all_animals(
        self, model: ModelRunner, frames: Sequence[Frame], normalise: Any, numbers: Sequence[int]
    ) -> PoseTracks:
        """Return the poses of all the animals in T (H, W, 3) uint8 `frames` of one size, which have these `numbers`."""
        peaks = self._peaks(model, frames, normalise, self.detection, self.min_detection)
        scores = peaks[:, 0, :, 2]
        rows, places = np.nonzero((scores >= self.min_detection) & (scores > 0))
        crops = self.detection.crops(peaks[rows, 0, places, :2], _size_of(frames[0]))
        pictures = np.zeros((len(rows), *THUMBNAIL), np.uint8)
        poses = _posed(model, frames, normalise, rows, crops, pictures)[:, :, 0, :3]

        apart = _SAME_POSE * self.detection.crop_side
        by_frame = [np.flatnonzero(rows == row) for row in range(len(frames))]
        by_frame = [own[~_are_repeats(poses[own], apart)] for own in by_frame]
        columns = self.columns(model.card.keypoint_names, max(map(len, by_frame)))
        animals = np.full((len(frames), len(columns.individuals), *poses.shape[1:]), np.nan, np.float32)
        thumbnails = np.zeros((*animals.shape[:2], *THUMBNAIL), np.uint8)
        for row, own in enumerate(by_frame):
            animals[row, : len(own)], thumbnails[row, : len(own)] = poses[own], pictures[own]
        points = np.concatenate([animals.reshape(len(frames), -1, 3), peaks[:, 1:, 0]], axis=1)
        return PoseTracks.of_points(points, columns, numbers, thumbnails=thumbnails)

    def one_animal(
        self,
        model: ModelRunner,
        frames: Sequence[Frame],
        normalise: Any,
        regions: np.ndarray,
        mend: Mend,
        *,
        follows: bool = False,
    ) -> np.ndarray:
        """Return the (T, K, C, 4) candidates, in source pixels, of the animal in T (H, W, 3) uint8 `frames`.

        Args:
            model: Poses the crops.
            frames: Their sizes may differ.
            normalise: The pipeline's graph.
            regions: (T, 4) whole x, y, h, w, or NaN for a frame that gets no pose. A region whose size is nearer to the
                crop's than to the labelled images' is the animal's box, and replaces the detector. Any other stands for
                a labelled image, and is searched.
            mend: Keeps a pose that was searched for on one body.
            follows: Whether the frames are consecutive ones of a video, in which the animal may be followed.
        """
        card = model.card
        found = np.full((len(frames), len(card.keypoint_names), CANDIDATES, 4), np.nan, np.float32)
        ends = np.array([_size_of(frame)[::-1] for frame in frames])
        is_in_sight = ((regions[:, :2] < ends) & (regions[:, :2] + regions[:, :1:-1] > 0)).all(axis=1)
        regions = np.nan_to_num(regions).astype(int)

        def kind(row: int) -> tuple[bool, Size]:
            frame_size, size = _size_of(frames[row]), (int(regions[row, 2]), int(regions[row, 3]))
            whole = card.source_sizes[0] if card.cuts else frame_size
            crop = self.detection.for_frames(whole, card.source_sizes).crop_size
            is_box = size not in (frame_size, *card.source_sizes) and prod(size) ** 2 < prod(crop) * prod(whole)
            return is_box, whole if is_box else size

        for (is_box, size), group in groupby(np.flatnonzero(is_in_sight).tolist(), kind):
            rows, detection = list(group), self.detection.for_frames(size, card.source_sizes)
            if is_box:
                middles = (regions[rows, :2] + (regions[rows, :1:-1] - 1) / 2).clip(0, ends[rows] - 1)
                crops = detection.crops(middles, ends[rows, ::-1])
                found[rows] = _posed(model, frames, normalise, np.array(rows), crops)
            else:
                parts = [_part_of(frames[row], regions[row].tolist()) for row in rows]
                found[rows] = mend(self._search(model, parts, normalise, detection, follows), regions[rows])
                found[rows, :, :, :2] += regions[rows, None, None, :2]
        return found

    def _search(
        self, model: ModelRunner, frames: Sequence[Frame], normalise: Any, detection: Detection, follows: bool
    ) -> np.ndarray:
        def detect(rows: np.ndarray) -> np.ndarray:
            return self._peaks(model, [frames[row] for row in rows], normalise, detection, FAINT)[:, 0]

        anchor = model.card.keypoint_names.index(detection.anchor) if detection.anchor else None
        rest = partial(_posed, model, frames, normalise), detection, _size_of(frames[0]), anchor, self.min_detection
        if follows:
            return followed_poses(len(frames), detect, *rest)
        return surest_poses(detect(np.arange(len(frames))), *rest)

    def _peaks(
        self, model: ModelRunner, frames: Sequence[Frame], normalise: Any, detection: Detection, least: float
    ) -> np.ndarray:
        """Return (T, 1 + unique parts, P, 3) x, y and score, best first. P is enough for the anchors from `least`."""
        height, width = _size_of(frames[0])
        size = detection.input_size((height, width))
        small = torch.stack([cut_from(frame, size) for frame in frames])
        detector = self.detector(model, size)
        found = model.in_batches(len(small), lambda rows: model.predict_resized(detector, small[rows], None, normalise))
        peaks = torch.cat(found)[..., :3].numpy(force=True)
        peaks = peaks[:, :, : (peaks[:, 0, :, 2] >= least).sum(axis=1).max(initial=1)].copy()
        peaks[..., :2] = to_source(peaks[..., :2], np.array([0, 0, height, width], np.float32), size)
        peaks[:, 0, :, :2] = peaks[:, 0, :, :2].clip(0, [width - 1, height - 1])
        return peaks


def _size_of(frame: Frame) -> Size:
    return frame.shape[0], frame.shape[1]


def _part_of(frame: Frame, region: list[int]) -> Frame:
    is_whole = region == [0, 0, *_size_of(frame)]
    return frame if is_whole else cut_from(frame, (region[2], region[3]), region)


def _posed(
    model: ModelRunner,
    frames: Sequence[Frame],
    normalise: Any,
    rows: np.ndarray,
    crops: np.ndarray,
    thumbnails: np.ndarray | None = None,
) -> np.ndarray:
    """Return the (D, K, C, 4) candidates, in source pixels, in (D, 4) `crops` of these (D,) `rows` of the `frames`.

    If (D, 6, 12, 3) `thumbnails` are given, they are filled in from the crops.
    """
    size = model.card.image_size

    def pose(part: slice) -> np.ndarray:
        cuts = zip(rows[part], crops[part].tolist(), strict=True)
        images = torch.stack([cut_from(frames[row], size, cut) for row, cut in cuts])
        shown = torch.tensor(crops[part], dtype=torch.float32)
        found = model.predict_resized(model.stages, images, shown, normalise)
        if thumbnails is not None:
            thumbnails[part] = list(map(thumbnail, images.numpy(force=True), found[:, :, 0, :2].numpy(force=True)))
        candidates = Poses.of_candidates(found, shown, size).candidates
        assert candidates is not None
        return candidates

    nothing = np.empty((0, len(model.card.keypoint_names), CANDIDATES, 4), np.float32)
    return np.concatenate([nothing, *model.in_batches(len(rows), pose)])


def equally_wide(blocks: Sequence[PoseTracks]) -> list[PoseTracks]:
    """Return a predictor's `blocks`, each with as many places for animals as the widest has."""
    places = max((block.individuals for block in blocks), key=len)
    return [widened(block, places) for block in blocks]


def widened(block: PoseTracks, places: Sequence[str]) -> PoseTracks:
    """Return a predictor's `block` with empty places after its own, so that it has these `places`."""
    if len(places) <= len(block.individuals):
        return block
    own = np.arange(len(places))
    return rearranged(block, np.tile(np.where(own < len(block.individuals), own, -1), (len(block), 1)), list(places))


def _are_repeats(poses: np.ndarray, distance: float) -> np.ndarray:
    """Return (D,) whether each of the (D, K, 3) `poses` is closer than `distance` to an earlier one."""
    if len(poses) < 2:
        return np.zeros(len(poses), bool)
    are_close = pose_distance(poses[:, None, :, :2], poses[None, :, :, :2], distance / 4) < distance
    return np.tril(are_close, -1).sum(axis=1) > 0
