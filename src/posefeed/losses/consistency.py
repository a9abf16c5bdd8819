"""Losses that need no labels. Those on a distance are the mean of log(distance / tolerance), where it is positive."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from posefeed.data.loader import LabelledBatch
from posefeed.data.views import Rig, session_name
from posefeed.formats.labels import Labels
from posefeed.geometry.triangulation import triangulate
from posefeed.losses.labelled import heatmap_entropy
from posefeed.models.forward import labelled_affines, to_track
from posefeed.models.priors import Priors
from posefeed.models.protocols import NotApplicable, Prediction, Track


class SelfTrainingLoss:
    """The model's confident points in plain frames are its labels for the same frames augmented."""

    needs_lesson = True

    def __init__(self, min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.6, sigma: PositiveFloat = 0.75) -> None:
        self._min_confidence, self._sigma = min_confidence, sigma

    def on_video(self, track: Track) -> Tensor:
        assert track.lesson is not None
        unsure = track.lesson.confidence < self._min_confidence
        targets = track.lesson.targets.masked_fill(unsure[..., None], torch.nan)
        total, _ = heatmap_entropy(track.lesson.student, targets, torch.zeros_like(unsure), self._sigma)
        return total / unsure.numel()


class TemporalLoss:
    """Jumps between consecutive frames, where the point is confident in both."""

    def __init__(self, priors: Priors, min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.1) -> None:
        self._priors, self._min_confidence = priors, min_confidence

    def on_video(self, track: Track) -> Tensor:
        confident = track.confidence >= self._min_confidence
        jumps = self._priors.jumps(track).masked_fill(~(confident[1:] & confident[:-1]), torch.nan)
        return _mean_excess(jumps, self._priors.max_jump)


class PosePcaLoss:
    """Distance from the subspace of the labelled poses."""

    def __init__(self, priors: Priors) -> None:
        if not priors.poses:
            raise NotApplicable("it needs three keypoints, and ten different poses with half of them labelled")
        self._priors = priors

    def on_video(self, track: Track) -> Tensor:
        return _mean_excess(self._priors.pose_distances(track), self._priors.pose_tolerances(track), track.confidence)


class MultiviewPcaLoss:
    """Distance of a keypoint's places in all views from the three dimensions that one point in space can have."""

    def __init__(self, priors: Priors) -> None:
        if priors.across_views is None:
            raise NotApplicable("the project has neither several views nor mirrored keypoints (priors.mirrored_views)")
        self._priors, self._tolerance = priors, priors.across_views.tolerance

    def on_video(self, track: Track) -> Tensor:
        return _mean_excess(self._priors.view_distances(track), self._tolerance, track.confidence)


class ReprojectionLoss:
    """Distance of each point from the reprojection of its triangulation, on labelled moments and on video.

    At a least-squares triangulation, the error's gradient is the same whether or not the 3D point is held still. So it
    is, and the cameras need not be differentiable. The default `tolerance` is what the labels themselves keep to.
    """

    needs_views = True

    def __init__(self, labels: Labels, rig: Rig, tolerance: PositiveFloat | None = None) -> None:
        if not rig.calibrations:
            raise NotApplicable("the project has no calibration of several views")
        errors = rig.agreement(labels, labels.keypoints).errors
        self._tolerance = tolerance or max(2.0, float(np.quantile(errors, 0.95)) if len(errors) else 0)
        self._rig, self._sessions = rig, [session_name(instance) for instance in labels.instances]

    def __call__(self, prediction: Prediction, batch: LabelledBatch) -> Tensor:
        track = to_track(prediction, labelled_affines(batch), self._rig.views)
        # A point that augmentation moved out of the picture has no right answer.
        shown = track.points.masked_fill(batch["keypoints"].isnan().view_as(track.points), torch.nan)
        rows = batch["index"][:: len(track.views)].tolist()
        moments = zip(shown.split(1), track.confidence.split(1), rows, strict=True)
        distances = [self._distances(points, confidence, self._sessions[row]) for points, confidence, row in moments]
        return _mean_excess(torch.cat(distances), self._tolerance)

    def on_video(self, track: Track) -> Tensor:
        return _mean_excess(self._distances(track.points, track.confidence, track.session), self._tolerance)

    def _distances(self, points: Tensor, confidence: Tensor, session: str) -> Tensor:
        cameras, targets = self._rig.cameras(session), torch.full_like(points, torch.nan)
        if cameras:
            targets = points.new_tensor(
                triangulate(cameras, points.numpy(force=True), confidence.numpy(force=True)).reprojected
            )
        known = (points - targets).isfinite().all(dim=-1)
        return (points.nan_to_num() - targets.nan_to_num()).norm(dim=-1).masked_fill(~known, torch.nan)


def _mean_excess(distances: Tensor, tolerance: float | Tensor, weights: float | Tensor = 1) -> Tensor:
    """Far beyond the tolerance it grows as a logarithm, so that one wild point cannot upset training.

    Weighting by confidence spares a keypoint that is out of the picture, which no place would suit.
    """
    excess = (distances.nan_to_num() / tolerance - 1).relu().log1p()
    return (weights * excess).sum() / distances.isfinite().sum().clamp(min=1)
