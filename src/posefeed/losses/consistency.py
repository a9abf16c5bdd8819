"""Losses that need no labels. Those on a distance are the mean of log(distance / tolerance), where it is positive."""

from functools import cache, partial
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from posefeed.data.loader import LabelledBatch
from posefeed.data.views import Rig, corners_of, session_name
from posefeed.formats.labels import Labels
from posefeed.geometry.rigs import RigFit
from posefeed.geometry.triangulation import triangulate
from posefeed.losses.labelled import heatmap_entropy
from posefeed.models.forward import labelled_affines, to_track
from posefeed.models.priors import Priors
from posefeed.models.protocols import NotApplicable, Prediction, Track


class SelfTrainingLoss:
    """Trains on augmented video frames, with the model's own points in the unaugmented frames as labels.

    Args:
        min_confidence: A point with less confidence than this is not used as a label.
        sigma: The standard deviation of a target's Gaussian, in cells of the heatmap.
    """

    needs_lesson = True

    def __init__(self, min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.6, sigma: PositiveFloat = 0.75) -> None:
        self._min_confidence, self._sigma = min_confidence, sigma

    def on_video(self, track: Track) -> Tensor:
        """Return the heatmaps' cross-entropy against the `track`'s lesson, averaged over all of its points."""
        assert track.lesson is not None
        unsure = track.lesson.confidence < self._min_confidence
        targets = track.lesson.targets.masked_fill(unsure[..., None], torch.nan)
        total, _ = heatmap_entropy(track.lesson.student, targets, torch.zeros_like(unsure), self._sigma)
        return total / unsure.numel()


class TemporalLoss:
    """Penalises a point that jumps between consecutive frames.

    Args:
        priors: Their `max_jump` is the distance that is not penalised.
        min_confidence: A jump counts only if the point has this confidence in both frames.
    """

    def __init__(self, priors: Priors, min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.1) -> None:
        self._priors, self._min_confidence = priors, min_confidence

    def on_video(self, track: Track) -> Tensor:
        """Return the mean penalty of the jumps in the `track`."""
        confident = track.confidence >= self._min_confidence
        jumps = self._priors.jumps(track).masked_fill(~(confident[1:] & confident[:-1]), torch.nan)
        return _mean_excess(jumps, self._priors.max_jump)


class PosePcaLoss:
    """Penalises a pose for its distance from the subspace of labelled poses that the `priors` hold."""

    def __init__(self, priors: Priors) -> None:
        if not priors.poses:
            raise NotApplicable("it needs three keypoints, and ten different poses with half of them labelled")
        self._priors = priors

    def on_video(self, track: Track) -> Tensor:
        """Return the mean penalty of the `track`'s points, weighted by their confidence."""
        return _mean_excess(self._priors.pose_distances(track), self._priors.pose_tolerances(track), track.confidence)


class MultiviewPcaLoss:
    """Penalises a keypoint whose places in the views or mirrors cannot be those of one point in space.

    Args:
        priors: They hold the three-dimensional subspace that the labelled keypoints' places lie in.
    """

    def __init__(self, priors: Priors) -> None:
        if priors.across_views is None:
            raise NotApplicable("the project has neither several views nor mirrored keypoints (priors.mirrored_views)")
        self._priors, self._tolerance = priors, priors.across_views.tolerance

    def on_video(self, track: Track) -> Tensor:
        """Return the mean penalty of the `track`'s points, weighted by their confidence."""
        return _mean_excess(self._priors.view_distances(track), self._tolerance, track.confidence)


class ReprojectionLoss:
    """Penalises each point's distance from the reprojection of its triangulation, on labelled moments and on video.

    The 3D point is treated as a constant, so the cameras need not be differentiable. At a least-squares triangulation
    that does not change the gradient.

    Args:
        labels: The training labels.
        rig: The views and their calibrations.
        tolerance: The distance in source pixels that is not penalised. None is the distance that 95% of the labels stay
            within, and at least 2.
    """

    needs_views = True
    needs_video = False  # It uses video only if another loss asks for some.

    def __init__(self, labels: Labels, rig: Rig, tolerance: PositiveFloat | None = None) -> None:
        if not rig.calibrations:
            raise NotApplicable("the project has no calibration of several views")
        self._fits = rig.fits(labels)
        self._video_fit = cache(partial(rig.video_fit, fits=self._fits))
        if self._fits and all(fit.problem for fit in self._fits.values()):
            raise NotApplicable("no calibration fits the labels")
        errors = rig.agreement(labels, labels.keypoints).errors
        self._tolerance = tolerance or max(2.0, float(np.quantile(errors, 0.95)) if len(errors) else 0)
        self._views, self._sessions = rig.views, [session_name(instance) for instance in labels.instances]
        self._corners = corners_of(labels)

    def __call__(self, prediction: Prediction, batch: LabelledBatch) -> Tensor:
        """Return the mean penalty of the `prediction` for a `batch` of whole moments."""
        track = to_track(prediction, labelled_affines(batch), self._views)
        # A point that augmentation moved out of the picture has no right answer.
        shown = track.points.masked_fill(batch["keypoints"].isnan().view_as(track.points), torch.nan)
        rows = batch["index"].tolist()
        shown = shown + shown.new_tensor(self._corners[rows]).unflatten(0, shown.shape[:2])
        fits = [self._fits.get(self._sessions[row]) for row in rows[:: len(track.views)]]
        distances = list(map(self._distances, shown.split(1), track.confidence.split(1), fits))
        return _mean_excess(torch.cat(distances), self._tolerance)

    def on_video(self, track: Track) -> Tensor:
        """Return the mean penalty of the `track`'s points. It is 0 for a session without a calibration that fits."""
        fit = self._video_fit(track.session)
        return _mean_excess(self._distances(track.points, track.confidence, fit), self._tolerance)

    def _distances(self, points: Tensor, confidence: Tensor, fit: RigFit | None) -> Tensor:
        targets = torch.full_like(points, torch.nan)
        if fit:
            weights = confidence.numpy(force=True) * fit.usable[:, None]
            reprojected = triangulate(fit.cameras, points.numpy(force=True), weights).reprojected
            targets = points.new_tensor(np.where(fit.usable[:, None, None], reprojected, np.nan))
        known = (points - targets).isfinite().all(dim=-1)
        return (points.nan_to_num() - targets.nan_to_num()).norm(dim=-1).masked_fill(~known, torch.nan)


def _mean_excess(distances: Tensor, tolerance: float | Tensor, weights: float | Tensor = 1) -> Tensor:
    """Return the mean of log(distance / tolerance), or 0 within the tolerance. One wild point then counts little.

    Weighting by confidence spares a keypoint that is out of the picture, which no place would suit.
    """
    excess = (distances.nan_to_num() / tolerance - 1).relu().log1p()
    return (weights * excess).sum() / distances.isfinite().sum().clamp(min=1)
