"""The `format` config group: a labelling tool's project, to which frames are added."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from posefeed.formats.images import ImageRef


@dataclass(frozen=True)
class Anatomy:
    """What is labelled in each frame.

    Attributes:
        keypoint_names: An animal's K keypoints.
        individuals: The animals' names. There are none in a project of one animal.
        skeleton: Pairs of keypoint names that are joined by a line.
        views: The cameras' names, if there are several.
    """

    keypoint_names: list[str]
    individuals: list[str] = field(default_factory=list)
    skeleton: list[tuple[str, str]] = field(default_factory=list)
    views: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Contents:
    """What a project already has.

    Attributes:
        anatomy: What is labelled in it, or None if it is new.
        images: The frames that have been handed to the tool, whether or not anyone has labelled them.
        waiting: Those that hold a model's points, which nobody has checked yet.
        videos: The videos that its files point at.
    """

    anatomy: Anatomy | None = None
    images: list[ImageRef] = field(default_factory=list)
    waiting: list[ImageRef] = field(default_factory=list)
    videos: list[Path] = field(default_factory=list)


class LabellingProject(Protocol):
    """Its constructor is given the project's `folder`."""

    def read(self) -> Contents:
        """Return what the project has now."""

    def add(self, anatomy: Anatomy, frames: Sequence[ImageRef], poses: Mapping[ImageRef, np.ndarray]) -> str:
        """Add frames, change no label, and return some sentences on what the user does next.

        Args:
            anatomy: What is labelled. A new project is made with it.
            frames: The frames of videos. An interrupted command may have added some of them already.
            poses: A model's (A, K, 3) x, y and confidence for those, and for some that are `waiting`. NaN is absent.
        """
