"""The model card: everything besides the weights that predicting needs."""

import logging
from dataclasses import dataclass, field
from typing import Any

import xxhash

from posefeed.formats.labels import Labels
from posefeed.geometry.boxes import BoxRule
from posefeed.geometry.spaces import Size
from posefeed.models.confidence import ConfidenceCurve
from posefeed.models.detector import Detection
from posefeed.models.priors import Priors
from posefeed.video.index import VideoIndex

log = logging.getLogger(__name__)


def frame_hashes(labels: Labels) -> set[str]:
    """Return a short hash of the name of each frame in `labels`. It stays the same when the project is moved."""
    names = ((each.image.recording, each.image.path.name, each.image.frame) for each in labels.instances)
    return {xxhash.xxh3_64_hexdigest(ascii(name).encode()) for name in names}


@dataclass(frozen=True)
class ModelCard:
    """What a model is, and what it was trained on. Model files store these fields by name.

    Attributes:
        architecture: The `model` config: `_target_` and its arguments.
        keypoint_names: The K keypoints, in the order of the model's output.
        image_size: The height and width in pixels of the frames that the model takes.
        skeleton: Pairs of keypoint names that are joined by a line.
        box_rule: How to make the boxes that it was trained on, or None for a model of whole frames.
        individuals: The names of the animals in its labels.
        views: The names of the project's cameras, if there are several.
        priors: What the labels say of how the animal looks and moves.
        source_sizes: The commonest heights and widths of the labelled images.
        pipeline: The class and settings of the user's own pipeline, if it was trained through one.
        boxes_from: Where its training boxes came from: `"keypoints"`, `"labels"`, or the path of a folder of box files.
        trained_on: A short hash of the name of each frame that it, or the model that it started from, learnt from.
        confidence: What calibrates its confidence, or None if that is used as the network gives it.
        detection: How it finds several animals in a frame, or None for a model of one animal.
        prefers_int8: Whether `runtime=auto` runs it in int8 on a CPU.
    """

    architecture: dict[str, Any]
    keypoint_names: list[str]
    image_size: Size
    skeleton: list[tuple[str, str]] = field(default_factory=list)
    box_rule: BoxRule | None = None
    individuals: list[str] = field(default_factory=list)
    views: list[str] = field(default_factory=list)
    priors: Priors | None = None
    source_sizes: list[Size] = field(default_factory=list)
    pipeline: dict[str, Any] | None = None
    boxes_from: str | None = None
    trained_on: list[str] = field(default_factory=list)
    confidence: ConfidenceCurve | None = None
    detection: Detection | None = None
    prefers_int8: bool = False

    def count_trained_on(self, labels: Labels) -> int:
        """Return how many of the frames in `labels` have the name of one that the model learnt from."""
        return len(frame_hashes(labels).intersection(self.trained_on))

    def warn_if_trained_on(self, labels: Labels, source: object) -> None:
        """Warn if the model learnt from some of the `labels`, which were read from `source`."""
        if count := self.count_trained_on(labels):
            log.warning("The model was trained on %d of the frames in %s, so their error is too low.", count, source)


def warn_if_resized(video: VideoIndex, source_sizes: list[Size]) -> None:
    """Warn if `video` has none of the `source_sizes` (height, width). Priors, view votes and boxes are in pixels."""
    if source_sizes and (video.height, video.width) not in source_sizes:
        log.warning(
            "%s is %dx%d, as no labelled image was. What was fitted in pixels (diagnostics, losses on video, "
            "votes between views) may be wrong for it.",
            *(video.path, video.width, video.height),
        )
