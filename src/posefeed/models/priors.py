"""What the labels say of how an animal can look and move, and how far a track strays from that.

Training on unlabelled video penalises these distances, and predicting writes them. All are in source pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from posefeed.data.views import moment_rows
from posefeed.formats.labels import Labels
from posefeed.geometry.boxes import boxes_around
from posefeed.geometry.mirrors import mirrored_keypoints
from posefeed.geometry.subspaces import Subspace
from posefeed.models.protocols import Track

_JUMP_PER_EXTENT = 0.07
_MOST_POSE_COMPONENTS = 30


@dataclass(frozen=True, kw_only=True)
class PriorSettings:
    """The `priors` config node.

    Attributes:
        max_jump: How many source pixels a point may move from one frame to the next. None is 7% of the animal's extent.
        pose_variance: The share of the labelled poses' variance that the subspace of likely poses keeps.
        mirrored_views: The endings of keypoint names that say which mirror shows them. None guesses them.
    """

    max_jump: PositiveFloat | None = None
    pose_variance: Annotated[float, Field(gt=0, le=1)] = 0.99
    mirrored_views: list[str] | None = None


@dataclass(frozen=True)
class Priors:
    """What the training labels say about likely poses and movements.

    Attributes:
        max_jump: How many source pixels a point may move from one frame to the next.
        poses: The subspace of likely poses for each view. The only view of a project is called "".
        across_views: The subspace of one keypoint's places in all the views or mirrors, if there are several.
        views: The names of the cameras.
        mirrored: In a project with one camera and mirrors, each body part's keypoint number in each mirror.
    """

    max_jump: float
    poses: dict[str, Subspace]
    across_views: Subspace | None
    views: list[str]
    mirrored: list[list[int]]

    @classmethod
    def fit(cls, labels: Labels, views: Sequence[str], settings: PriorSettings) -> Self:
        """Learn the priors from the training labels. `views` names the cameras, and is empty if there is only one."""
        poses = {}
        for view in views or [""]:
            examples = labels.keypoints[[(instance.view or "") == view for instance in labels.instances]]
            if subspace := Subspace.fit(
                _distinct(examples), most=_MOST_POSE_COMPONENTS, variance=settings.pose_variance, movable=True
            ):
                poses[view] = subspace
        names, mirrors = labels.keypoint_names, settings.mirrored_views
        mirrored = (
            [] if len(views) > 1 else mirrored_keypoints(names, mirrors, "priors.mirrored_views", labels.keypoints)
        )
        across_views = None
        if mirrored or len(views) > 1:
            places = (
                labels.keypoints[:, mirrored]
                if mirrored
                else labels.keypoints[moment_rows(labels, views)].swapaxes(1, 2)
            )
            across_views = Subspace.fit(_distinct(places.reshape(-1, *places.shape[2:])), most=3)
        extent = np.nanmedian(boxes_around(labels.keypoints, margin=0)[:, 2])
        return cls(
            settings.max_jump or max(4.0, float(_JUMP_PER_EXTENT * extent)), poses, across_views, list(views), mirrored
        )

    def jumps(self, track: Track) -> Tensor:
        """Return (T - 1, V, K) distances: how far each point of the `track` moved from the frame before."""
        known = track.points.isfinite().all(dim=-1)
        return track.points.nan_to_num().diff(dim=0).norm(dim=-1).masked_fill(~(known[1:] & known[:-1]), torch.nan)

    def pose_distances(self, track: Track) -> Tensor:
        """Return (T, V, K) distances from each point of the `track` to the nearest likely pose, or NaN if unknown."""
        distances = torch.full_like(track.confidence, torch.nan)
        for v, view in enumerate(track.views):
            if view in self.poses:
                distances[:, v] = self.poses[view].distances(track.points[:, v], track.confidence[:, v])
        return distances

    def view_distances(self, track: Track) -> Tensor:
        """Return (T, V, K) distances of the `track`'s points from agreeing with their other views, or NaN for none."""
        distances = torch.full_like(track.confidence, torch.nan)
        if self.across_views and self.mirrored:
            columns = torch.tensor(self.mirrored, device=distances.device)
            distances[:, :, columns] = self.across_views.distances(
                track.points[:, :, columns], track.confidence[:, :, columns]
            )
        elif self.across_views and list(track.views) == self.views:
            distances = self.across_views.distances(track.points.transpose(1, 2), track.confidence.mT).mT
        return distances

    def pose_tolerances(self, track: Track) -> Tensor:
        """Return, as (V, 1), the largest of `pose_distances` that is normal in each view of the `track`."""
        return track.points.new_tensor(
            [[self.poses[view].tolerance if view in self.poses else 1] for view in track.views]
        )


def _distinct(examples: np.ndarray) -> np.ndarray:
    """Drop repeated examples, which would lie on both sides of the cross-validation that finds the tolerance."""
    return examples[np.sort(np.unique(np.nan_to_num(examples), axis=0, return_index=True)[1])]
