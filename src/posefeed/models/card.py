"""The model card: everything besides the weights that predicting needs."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

import xxhash

from posefeed.formats.baseline import Baseline
from posefeed.formats.labels import Labels
from posefeed.formats.labels.cuts import region_for
from posefeed.formats.labels.model import Cut, Region
from posefeed.geometry.boxes import BoxRule
from posefeed.geometry.detection import Detection
from posefeed.geometry.spaces import Size
from posefeed.models.confidence import ConfidenceCurve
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
        known_animals: What each of those looks like, if they can be told apart, so that tracks get their names.
        views: The names of the project's cameras, if there are several.
        priors: What the labels say of how the animal looks and moves.
        source_sizes: The commonest heights and widths of the labelled images.
        pipeline: The class and settings of the user's own pipeline, if it was trained through one.
        boxes_from: Where its training boxes came from: `"keypoints"`, `"labels"`, or the name of a folder of box files.
        trained_on: A short hash of the name of each frame that it, or the model that it started from, learnt from.
        confidence: What calibrates its confidence, or None if that is used as the network gives it.
        detection: How it finds its animals in a frame, or None for a model of one stage.
        prefers_int8: Whether `runtime=auto` runs it in int8 on a CPU.
        prefers_bfloat16: Whether `runtime=auto` uses bfloat16 in place of float32, on a CPU that has it.
        cuts: For a model of whole images that were cut from their videos, each video's region, by its name.
        spans: For a model of one animal in whole images, (2, K, K) the least and the greatest distance in source pixels
            between each two keypoints in the labels. By these, it notices a second animal.
        baseline: What is usual for it, once it has been measured.
        glimpses: Some of its labelled images, as `glimpse` gives them, by which it notices an unfamiliar video.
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
    cuts: dict[str, Cut] = field(default_factory=dict)
    spans: list[list[list[float]]] | None = None
    prefers_bfloat16: bool = False
    known_animals: dict[str, list[float | None]] = field(default_factory=dict)
    baseline: Baseline | None = None
    glimpses: list[str] = field(default_factory=list)

    @property
    def finds_several(self) -> bool:
        """Whether it finds any number of animals in a frame. Every other model gives one pose for a frame or a box."""
        return self.detection is not None and not self.detection.one_animal

    @property
    def needs_boxes(self) -> bool:
        """Whether it sees only crops, and has no detector of its own to place them."""
        return self.box_rule is not None and self.detection is None

    def region_in(self, frame_size: Size, video: str = "") -> Region:
        """Return the x, y, h, w that the model looks at in frames of this height and width.

        `video` is the name of their video without its suffix, if they have one.
        """
        remedy = "Give its region with bbox=FILE." if video else "Cut it as the labelled images were."
        region = region_for(self.cuts, video or "an image", frame_size, self.source_sizes, remedy=remedy)
        return region or (0, 0, *frame_size)

    def without_folders(self) -> "ModelCard":
        """Return the card as its file holds it, with names in place of the paths that loading does not need."""
        return replace(
            self,
            architecture=names_for_paths(self.architecture, only="pretrained"),
            pipeline=names_for_paths(self.pipeline),
            # With its slash, a folder called `labels` is still a folder.
            boxes_from=self.boxes_from and re.sub(r".*[/\\](.+)", r"\1/", self.boxes_from),
        )

    def count_trained_on(self, labels: Labels) -> int:
        """Return how many of the frames in `labels` have the name of one that the model learnt from."""
        return len(frame_hashes(labels).intersection(self.trained_on))

    def warn_if_trained_on(self, labels: Labels, source: object) -> None:
        """Warn if the model learnt from some of the `labels`, which were read from `source`."""
        if count := self.count_trained_on(labels):
            log.warning("The model was trained on %d of the frames in %s, so their error is too low.", count, source)


def names_for_paths(node: Any, only: str | None = None) -> Any:
    """Return the JSON `node` with each absolute path cut to its name, or else each path of the key called `only`."""
    if isinstance(node, list):
        return [names_for_paths(item, only) for item in node]
    if isinstance(node, dict):
        return {
            key: PurePath(value).name if key == only and isinstance(value, str) else names_for_paths(value, only)
            for key, value in node.items()
        }
    return PurePath(node).name if not only and isinstance(node, str) and PurePath(node).is_absolute() else node


def warn_if_resized(video: VideoIndex, source_sizes: list[Size], cuts: Mapping[str, Cut] | None = None) -> None:
    """Warn if `video` has none of the `source_sizes` (height, width), and none of the `cuts` is of its frames.

    Priors, view votes and boxes are in pixels.
    """
    size = video.height, video.width
    if (
        source_sizes
        and size not in source_sizes
        and all(cut.frame_size not in (size, None) for cut in (cuts or {}).values())
    ):
        log.warning(
            "%s is %dx%d, as no labelled image was. What was fitted in pixels (diagnostics, losses on video, "
            "votes between views) may be wrong for it.",
            *(video.path, video.width, video.height),
        )
