"""The two stages of a multi-animal model: finding the animals in each frame, and posing a crop around each."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from posefeed.geometry.spaces import Size, to_source
from posefeed.inference.poses import Poses
from posefeed.models.detector import Detection
from posefeed.models.protocols import Prediction, StagedModel
from posefeed.pipelines.full_frames import CLIP_LENGTHS
from posefeed.pipelines.resample import resample_on_device
from posefeed.runs.ensembles import EnsembleFiles
from posefeed.runs.model_file import ModelFile
from posefeed.runtimes.loading import Auto, OpenVino, load_model
from posefeed.runtimes.protocols import Runtime
from posefeed.tracking.motion import pose_distance

log = logging.getLogger(__name__)

_SAME_POSE = 0.06  # Of a crop's side. Two poses that are closer than this are one animal.

# Runs a model on (N, H, W, 3) uint8 images, which show (N, 4) regions of their source if those are given.
Apply = Callable[[StagedModel, Tensor, Tensor | None], Prediction]


@dataclass
class AnimalFinder:
    """Finds and poses the animals in whole frames.

    Attributes:
        file: The model, or an ensemble, whose first member detects.
        runtime: What runs the model.
        min_detection: The score from which the detector has found an animal.
        expected: How many animals there may be, if that is more than in any labelled frame.
    """

    file: ModelFile | EnsembleFiles
    runtime: Runtime
    min_detection: float
    expected: int | None

    def __post_init__(self) -> None:
        assert self.file.card.detection is not None
        self.detection: Detection = self.file.card.detection
        # The most animals that are posed in one frame. If the labels have two at most, that is 2 * 2 + 4.
        usual, expected = 2 * self.detection.most_animals + 4, self.expected or 0
        self.capacity = usual if expected < usual else 2 * expected
        self._detectors: dict[Size, StagedModel] = {}
        self._has_warned = False

    def detector(self, frame_size: Size, device: torch.device, batch_size: int) -> StagedModel:
        """Return the detector for frames of this height and width, because a compiled graph takes only one size."""
        if (size := self.detection.input_size(frame_size)) not in self._detectors:
            file = self.file.members[0] if isinstance(self.file, EnsembleFiles) else self.file
            runtime = Auto() if isinstance(self.runtime, OpenVino) else self.runtime  # It is too light to gain by int8.
            loaded = load_model(
                runtime, file.detector(size, self.capacity + 1), device, min(batch_size, CLIP_LENGTHS[0])
            )
            self._detectors[size] = loaded.stages
        return self._detectors[size]

    def __call__(self, frames: Tensor, poser: StagedModel, apply: Apply, batch_size: int) -> np.ndarray:
        """Return (T, P, 3) x, y and confidence in source pixels: those of `capacity` animals, then the unique parts.

        Args:
            frames: (T, H, W, 3) uint8.
            poser: The model of crops.
            apply: What runs either stage.
            batch_size: The most crops in one call.
        """
        (_, height, width, _), side, card = frames.shape, self.detection.crop_side, self.file.card
        size = self.detection.input_size((height, width))
        small = torch.stack([resample_on_device(frame, size) for frame in frames])
        found = apply(self.detector((height, width), frames.device, batch_size), small, None).candidates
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
        for start in range(0, len(rows), batch_size):
            part = slice(start, start + batch_size)
            cuts = zip(rows[part], regions[part].tolist(), strict=True)
            crops = torch.stack([resample_on_device(frames[row], card.image_size, cut) for row, cut in cuts])
            shown = torch.tensor(regions[part], dtype=torch.float32)
            animals[rows[part], places[part]] = Poses.of(apply(poser, crops, shown), shown, card.image_size).table()
        for poses, count in zip(animals, is_animal[:, : self.capacity].sum(axis=1), strict=True):
            _remove_repeats(poses[:count], _SAME_POSE * side)
        return np.concatenate([animals.reshape(len(frames), -1, 3), peaks[:, 1:, 0]], axis=1)


def _remove_repeats(poses: np.ndarray, distance: float) -> None:
    """Of (D, K, 3) `poses` that are closer than `distance`, keep the first. Those that stay move up, in place."""
    if len(poses) > 1:
        are_close = pose_distance(poses[:, None, :, :2], poses[None, :, :, :2], distance / 4) < distance
        kept = poses[~np.tril(are_close, -1).any(axis=1)]
        poses[: len(kept)], poses[len(kept) :] = kept, np.nan
