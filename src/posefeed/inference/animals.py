"""The two stages of a multi-animal model: finding the animals in each frame, and posing a crop around each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from posefeed.geometry.detection import Detection
from posefeed.geometry.spaces import Size, to_source
from posefeed.inference.poses import Poses
from posefeed.inference.runner import ModelRunner
from posefeed.models.protocols import StagedModel
from posefeed.pipelines.resample import resample_on_device
from posefeed.pipelines.wrapper import CLIP_LENGTHS
from posefeed.runs.ensembles import EnsembleFiles
from posefeed.runtimes.loading import Auto, OpenVino, load_model
from posefeed.tracking.motion import pose_distance
from posefeed.tracks import Columns, PoseTracks

_SAME_POSE = 0.06  # Of a crop's side. Two poses that are closer than this are one animal.


@dataclass
class AnimalFinder:
    """Finds and poses the animals in whole frames.

    Attributes:
        detection: What the model's card says of its detector.
        min_detection: The score from which the detector has found an animal.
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
        places = self.capacity
        while places < animals:
            places *= 2
        return Columns(keypoint_names, [f"pose{n}" for n in range(1, places + 1)], self.detection.unique_parts)

    def detector(self, model: ModelRunner, frame_size: Size) -> StagedModel:
        """Return the `model`'s detector for frames of this height and width, since a compiled graph takes one size."""
        if (size := self.detection.input_size(frame_size)) not in self._detectors:
            file, runtime = model.model_file, model.loaded.runtime
            file = (file.members[0] if isinstance(file, EnsembleFiles) else file).detector(size)
            runtime = Auto() if isinstance(runtime, OpenVino) else runtime  # It is too light to gain by int8.
            self._detectors[size] = load_model(
                runtime, file, model.device, min(model.batch_size, CLIP_LENGTHS[0])
            ).stages
        return self._detectors[size]

    def __call__(self, model: ModelRunner, frames: Tensor, normalise: Any, numbers: Sequence[int]) -> PoseTracks:
        """Return the poses of all the animals in (T, H, W, 3) uint8 `frames`, which have these `numbers`."""
        (_, height, width, _), side, card = frames.shape, self.detection.crop_side, model.card
        size = self.detection.input_size((height, width))
        small = torch.stack([resample_on_device(frame, size) for frame in frames])
        found = model.predict_resized(self.detector(model, (height, width)), small, None, normalise).candidates
        assert found is not None
        peaks = found[..., :3].numpy(force=True)
        needed = (peaks[:, 0, :, 2] >= self.min_detection).sum(axis=1).max(initial=1)  # The best peaks come first.
        peaks = peaks[:, :, :needed].copy()
        peaks[..., :2] = to_source(peaks[..., :2], np.array([0, 0, height, width], np.float32), size)

        scores = peaks[:, 0, :, 2]
        rows, places = np.nonzero((scores >= self.min_detection) & (scores > 0))
        centres = peaks[rows, 0, places, :2].clip(0, [width - 1, height - 1])
        regions = np.pad(np.round(centres - (side - 1) / 2).astype(int), [(0, 0), (0, 2)], constant_values=side)
        poses = np.empty((len(rows), len(card.keypoint_names), 3), np.float32)
        for start in range(0, len(rows), model.batch_size):
            part = slice(start, start + model.batch_size)
            cuts = zip(rows[part], regions[part].tolist(), strict=True)
            crops = torch.stack([resample_on_device(frames[row], card.image_size, cut) for row, cut in cuts])
            shown = torch.tensor(regions[part], dtype=torch.float32)
            prediction = model.predict_resized(model.stages, crops, shown, normalise)
            poses[part] = Poses.of(prediction, shown, card.image_size).table()

        by_frame = [_without_repeats(poses[rows == row], _SAME_POSE * side) for row in range(len(frames))]
        columns = self.columns(card.keypoint_names, max(map(len, by_frame)))
        animals = np.full((len(frames), len(columns.individuals), *poses.shape[1:]), np.nan, np.float32)
        for places_of_frame, own in zip(animals, by_frame, strict=True):
            places_of_frame[: len(own)] = own
        points = np.concatenate([animals.reshape(len(frames), -1, 3), peaks[:, 1:, 0]], axis=1)
        return PoseTracks.of_points(points, columns, numbers)


def equally_wide(blocks: Sequence[PoseTracks]) -> list[PoseTracks]:
    """Return a predictor's `blocks`, each with as many places for animals as the widest has."""
    places = max((block.individuals for block in blocks), key=len)
    return [widened(block, places) for block in blocks]


def widened(block: PoseTracks, places: Sequence[str]) -> PoseTracks:
    """Return a predictor's `block` with empty places after its own, so that it has these `places`."""
    if len(places) <= len(block.individuals):
        return block
    keypoints, confidence = (_padded(each, len(places)) for each in (block.keypoints, block.confidence))
    return block.replace(keypoints=keypoints, confidence=confidence, individuals=list(places))


def _padded(values: np.ndarray, places: int) -> np.ndarray:
    widths = [(0, 0), (0, places - values.shape[1]), *[(0, 0)] * (values.ndim - 2)]
    return np.pad(values, widths, constant_values=np.nan)


def _without_repeats(poses: np.ndarray, distance: float) -> np.ndarray:
    """Of (D, K, 3) `poses` that are closer than `distance`, keep the first."""
    if len(poses) < 2:
        return poses
    are_close = pose_distance(poses[:, None, :, :2], poses[None, :, :, :2], distance / 4) < distance
    return poses[~np.tril(are_close, -1).any(axis=1)]
