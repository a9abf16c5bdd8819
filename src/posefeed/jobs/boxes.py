"""From a first model's predictions to the boxes that a second one zooms in on."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from posefeed.errors import InputError
from posefeed.geometry.boxes import BoxRule


@dataclass(frozen=True)
class BoxMaker:
    rule: BoxRule
    smoothing: int = 2  # Frames to each side.
    min_confidence: float = 0.1

    def __call__(self, keypoints: np.ndarray, confidence: np.ndarray, source: object) -> np.ndarray:
        """A box for every frame, from (frames, K, 2) points. `source` is for errors."""
        return self.from_blocks([np.dstack([keypoints, confidence])], source)

    def from_blocks(self, blocks: Iterable[np.ndarray], source: object) -> np.ndarray:
        """Likewise, from blocks of (frames, K, 3) points and confidences."""
        confident = (np.where(block[..., 2:] >= self.min_confidence, block[..., :2], np.nan) for block in blocks)
        boxes = self.rule.follow_blocks(confident, self.smoothing)
        if np.isnan(boxes).all():
            raise InputError(
                f"{source}: no point has a confidence of {self.min_confidence:g}, so there is nothing to make boxes "
                "from. Train the first model for longer, or lower boxes.min_confidence."
            )
        return boxes
