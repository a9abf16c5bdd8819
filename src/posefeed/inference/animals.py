"""The two stages of a multi-animal model: finding the animals in each frame, and posing a crop around each."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from posefeed.geometry.spaces import Size, to_source
from posefeed.inference.poses import Poses
from posefeed.inference.runner import ModelRunner
from posefeed.models.detector import Detection
from posefeed.models.protocols import StagedModel
from posefeed.pipelines.resample import resample_on_device
from posefeed.pipelines.wrapper import CLIP_LENGTHS
from posefeed.runs.ensembles import EnsembleFiles
from posefeed.runtimes.loading import Auto, OpenVino, load_model
from posefeed.tracking.motion import pose_distance

log = logging.getLogger(__name__)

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
        # The most animals that are posed in one frame. If the labels have two at most, that is 2 * 2 + 4.
        usual, expected = 2 * self.detection.most_animals + 4, self.expected or 0
        self.capacity = usual if expected < usual else 2 * expected
        self._detectors: dict[Size, StagedModel] = {}
        self._has_warned = False

    def detector(self, model: ModelRunner, frame_size: Size) -> StagedModel:
        """Return the `model`'s detector for frames of this height and width, since a compiled graph takes one size."""
        if (size := self.detection.input_size(frame_size)) not in self._detectors:
            file, runtime = model.model_file, model.loaded.runtime
            file = (file.members[0] if isinstance(file, EnsembleFiles) else file).detector(size, self.capacity + 1)
            runtime = Auto() if isinstance(runtime, OpenVino) else runtime  # It is too light to gain by int8.
            self._detectors[size] = load_model(
                runtime, file, model.device, min(model.batch_size, CLIP_LENGTHS[0])
            ).stages
        return self._detectors[size]

    def __call__(self, model: ModelRunner, frames: Tensor, normalise: Any) -> np.ndarray:
        """Return (T, P, 3) x, y and confidence in (T, H, W, 3) uint8 `frames`: the animals, then the unique parts."""
        (_, height, width, _), side, card = frames.shape, self.detection.crop_side, model.card
        size = self.detection.input_size((height, width))
        small = torch.stack([resample_on_device(frame, size) for frame in frames])
        found = model.predict_resized(self.detector(model, (height, width)), small, None, normalise).candidates
        assert found is not None
        peaks = found[..., :3].numpy(force=True).copy()
        peaks[..., :2] = to_source(peaks[..., :2], np.array([0, 0, height, width], np.float32), size)
        is_animal = peaks[:, 0, :, 2] >= self.min_detection
        if is_animal[:, self.capacity :].any() and not self._has_warned:
            log.warning(
                "Only %d animals of a frame are kept. Raise animals, or if the others are false, min_detection.",
                self.capacity,
            )
            self._has_warned = True

        rows, places = np.nonzero(is_animal[:, : self.capacity])
        centres = peaks[rows, 0, places, :2].clip(0, [width - 1, height - 1])
        regions = np.pad(np.round(centres - (side - 1) / 2).astype(int), [(0, 0), (0, 2)], constant_values=side)
        animals = np.full((len(frames), self.capacity, len(card.keypoint_names), 3), np.nan, np.float32)
        for start in range(0, len(rows), model.batch_size):
            part = slice(start, start + model.batch_size)
            cuts = zip(rows[part], regions[part].tolist(), strict=True)
            crops = torch.stack([resample_on_device(frames[row], card.image_size, cut) for row, cut in cuts])
            shown = torch.tensor(regions[part], dtype=torch.float32)
            prediction = model.predict_resized(model.stages, crops, shown, normalise)
            animals[rows[part], places[part]] = Poses.of(prediction, shown, card.image_size).table()
        for poses, count in zip(animals, is_animal[:, : self.capacity].sum(axis=1), strict=True):
            _remove_repeats(poses[:count], _SAME_POSE * side)
        return np.concatenate([animals.reshape(len(frames), -1, 3), peaks[:, 1:, 0]], axis=1)


def _remove_repeats(poses: np.ndarray, distance: float) -> None:
    """Of (D, K, 3) `poses` that are closer than `distance`, keep the first. Those that stay move up, in place."""
    if len(poses) > 1:
        are_close = pose_distance(poses[:, None, :, :2], poses[None, :, :, :2], distance / 4) < distance
        kept = poses[~np.tril(are_close, -1).any(axis=1)]
        poses[: len(kept)], poses[len(kept) :] = kept, np.nan
