"""Finding the labels that a model and the other labels most disagree with."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from posefeed.core.files import atomic_path
from posefeed.data.views import moment_of
from posefeed.evaluation.comparison import Comparison
from posefeed.formats.labels import Labels
from posefeed.formats.text import as_text_cell
from posefeed.geometry.proportions import extents, median_of
from posefeed.inference.predictor import Predictor
from posefeed.viz.plots import plot_suspects

_MOST_CHECKED = 5000  # Instances.
_LIKELY_WRONG = 12  # A score.
_LISTED, _FEWEST_LISTED = 0.15, 20  # A share of the labelled points, and a number of them.
_LEAST_ERROR, _LABEL_NOISE, _NOT_TRUSTED = 0.005, 0.015, 100  # Of the animal's size.
_ROUNDS, _OUTLIER, _FEWEST_POSES = 6, 3, 10


def suspect_labels(comparison: Comparison) -> pd.DataFrame:
    """Return the most suspect points of a `comparison`'s labels, worst first, indexed by their instances' rows.

    A point's `score` adds its distance from the model's point to that from where the other labels put it, each in what
    is usual for its keypoint. Both are needed, because a model can learn a wrong label by heart.
    """
    labels, errors, predicted = comparison.labels, comparison.errors, comparison.predicted
    size = median_of(extents(labels.keypoints)) or 1
    by_model, by_others = np.nan_to_num(_in_usual_units(errors, size)), _against_the_others(labels.keypoints, size)
    scores = by_model + by_others
    count = min(
        max(round(_LISTED * np.isfinite(labels.keypoints[..., 0]).sum()), _FEWEST_LISTED), np.count_nonzero(scores)
    )
    rows, keypoints = np.unravel_index(np.argsort(-scores, axis=None, kind="stable")[:count], scores.shape)

    def cause(row: int, keypoint: int) -> str:
        distances = np.linalg.norm(predicted[row, :, None, :2] - labels.keypoints[row], axis=-1)
        crossed = np.nan_to_num(distances[keypoint] + distances[:, keypoint], nan=np.inf)
        if crossed.min() < errors[row, keypoint] / 2:
            return f"swapped with {labels.keypoint_names[crossed.argmin()]}"
        return (
            "far from the model's point"
            if by_model[row, keypoint] >= by_others[row, keypoint]
            else "unlike the other poses"
        )

    instances = [labels.instances[row] for row in rows]
    columns = {
        "image": ["/".join(Path(str(each.image)).parts[-2:]) for each in instances],
        "individual": [each.individual for each in instances],
        "keypoint": [labels.keypoint_names[keypoint] for keypoint in keypoints],
        "score": scores[rows, keypoints],
        "cause": list(map(cause, rows, keypoints)),
    }
    places = np.hstack([labels.keypoints[rows, keypoints], predicted[rows, keypoints]])
    return pd.DataFrame(
        columns | dict(zip(("x", "y", "model_x", "model_y", "confidence"), places.T, strict=True)), rows
    )


def _in_usual_units(distances: np.ndarray, size: float) -> np.ndarray:
    usual = (np.array(list(map(median_of, distances.T))) + median_of(distances)) / 2
    return distances / (usual + _LEAST_ERROR * size)


def _against_the_others(poses: np.ndarray, size: float) -> np.ndarray:
    """Return (N, K) how far each of the (N, K, 2) `poses`' points is from its place, in what is usual for its keypoint.

    That place is what a normal distribution of the other poses expects, given the pose's other points. After each
    round, a pose's worst outlier is no longer trusted, and it and the missing points are put in their places.
    """
    count, keypoints, _ = poses.shape
    if count < _FEWEST_POSES or keypoints < 3:
        return np.zeros((count, keypoints))
    is_trusted, own, known = np.isfinite(poses[..., 0]), np.arange(keypoints), np.ma.masked_invalid(poses)
    shape = np.ma.median(known - known.mean(axis=1, keepdims=True), axis=0)
    expected = (shape + np.ma.median(known - shape, axis=1, keepdims=True)).filled(0)
    for _ in range(_ROUNDS):
        filled = np.where(is_trusted[..., None], poses, expected)
        offsets = (filled - filled.mean(axis=0)).reshape(count, -1)
        scatter, noise = offsets.T @ offsets, np.where(is_trusted, _LABEL_NOISE, _NOT_TRUSTED).repeat(2, axis=1) * size
        for row, offset in enumerate(offsets):
            precision = np.linalg.inv((scatter - np.outer(offset, offset)) / count + np.diag(noise[row] ** 2))
            blocks = precision.reshape(keypoints, 2, keypoints, 2)[own, :, own]
            expected[row] = filled[row] - np.linalg.solve(blocks, (precision @ offset).reshape(-1, 2, 1))[..., 0]
        scores = _in_usual_units(np.linalg.norm(poses - expected, axis=-1), size)
        worst = np.where(is_trusted, scores, 0).max(axis=1, keepdims=True)
        is_trusted = (scores <= _OUTLIER) | (scores < worst)
    return np.nan_to_num(scores)


def check_labels(predictor: Predictor, labels: Labels, folder: Path) -> dict[str, Any]:
    """List and draw the suspect ones of the `labels` that `predictor` has learnt, in the run's `folder`.

    Returns:
        The entries `animal_size` and `learnt` of the run's metrics.
    """
    checked = spread_of(labels, _MOST_CHECKED)
    found = Comparison.by_points(checked, *predictor.poses_in(checked))
    suspects = suspect_labels(found)
    guarded = {column: suspects[column].map(as_text_cell) for column in ("image", "individual", "keypoint")}
    with atomic_path(folder / "suspect_labels.csv") as partial:
        suspects.assign(**guarded).to_csv(partial, index=False, float_format="%.2f", errors="replace")
    if len(suspects):
        plot_suspects(folder / "suspect_labels.png", checked, found.predicted[..., :2], suspects)
    errors = found.errors[np.isfinite(found.errors)]
    learnt = {
        "pixel_error_mean": float(errors.mean()) if len(errors) else None,
        "pixel_error_median": median_of(errors),
        "sessions": len({moment_of(each)[0] for each in labels.instances}),
        "likely_wrong": int((suspects["score"] >= _LIKELY_WRONG).sum()),
    }
    return {"animal_size": median_of(extents(labels.keypoints)), "learnt": learnt}


def of_people(labels: Labels) -> Labels:
    """Return each of the `labels` once, even if training repeats it, and none that a model has made."""
    keys = ((each.image, points.tobytes()) for each, points in zip(labels.instances, labels.keypoints, strict=True))
    return labels.take({key: row for row, key in enumerate(keys) if not labels.instances[row].by_model}.values())


def spread_of(labels: Labels, most: int) -> Labels:
    """Return about the `most` instances of the `labels`, evenly spread, and each with the rest of its moment."""
    moments, _ = pd.factorize(pd.Series(list(map(moment_of, labels.instances))))
    return labels.take(np.flatnonzero(moments % math.ceil(len(labels) / most) == 0))
