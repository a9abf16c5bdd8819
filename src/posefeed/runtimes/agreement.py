"""Whether another form of a model predicts what eager torch does. Distances are in the model's pixels."""

import logging

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from posefeed.errors import UnavailableError
from posefeed.geometry.spaces import Size
from posefeed.models.forward import encode_window
from posefeed.models.protocols import Prediction, StagedModel
from posefeed.pipelines.portable_graph import PortableGraph

log = logging.getLogger(__name__)

_MOMENTS = 8
_FEWEST = 3
_IDENTICAL, _CLOSE = 0.01, 1.0
_SAME_IN_HALF_PRECISION = 0.05


def sample_images(samples: Tensor | None, size: Size) -> Tensor:
    """Return the (N, H, W, 3) uint8 `samples`, or if there are none, blurred noise of this `size` (H, W)."""
    if samples is not None:
        return samples
    noise = torch.rand(8, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    return (255 * interpolate(noise, size, mode="bilinear")).byte().permute(0, 2, 3, 1)


def sample_frames(samples: Tensor | None, size: Size) -> Tensor:
    """Return `sample_images(samples, size)` as (N, 3, H, W) normalised floats."""
    return PortableGraph(torch.device("cpu"))(sample_images(samples, size), {})


def as_window(model: StagedModel, frames: Tensor, moments: int = _MOMENTS) -> tuple[Tensor, Tensor]:
    """Repeat some frames to make a window that `model` can take.

    Args:
        model: Decides the margin and the number of views V.
        frames: (N, ...) frames.
        moments: How many moments are to be predicted.

    Returns:
        (moments + 2 margin, V, ...) frames, and (moments * V, 2, 3) identities to give as `to_source`.
    """
    rows = torch.arange((moments + 2 * model.margin) * model.num_views) % len(frames)
    identities = torch.eye(2, 3, device=frames.device).repeat(moments * model.num_views, 1, 1)
    return frames[rows].unflatten(0, (-1, model.num_views)), identities


def predict_samples(model: StagedModel, frames: Tensor, moments: int = _MOMENTS) -> Prediction:
    """Return what `model` predicts for this many `moments` made of the (N, 3, H, W) normalised `frames`."""
    window, affines = as_window(model, frames, moments)
    with torch.inference_mode():
        return model.decode(encode_window(model, window), affines)


def check_identical(actual: Prediction, expected: Prediction) -> float:
    """Raise unless `actual` equals `expected` but for rounding, and return the worst keypoint's distance in pixels.

    Each keypoint is judged by its median over the frames, because rounding may pick either of two equal peaks.
    """
    distances, doubts = (actual.keypoints - expected.keypoints).norm(dim=-1), actual.confidence - expected.confidence
    distance, doubt = (float(each.flatten(0, -2).abs().median(dim=0).values.max()) for each in (distances, doubts))
    if not (distance <= _IDENTICAL and doubt <= _IDENTICAL):
        raise UnavailableError(
            f"In this runtime, the model's points are {distance:.3g} px from torch's, and its confidences {doubt:.3g}."
        )
    return distance


def check_close(actual: Prediction, expected: Prediction) -> bool:
    """Raise unless `actual`, which has less precision, lies within a pixel of `expected`.

    Only the points that `expected` is sure of are compared. Elsewhere, less precision may well move the peak. Return
    whether there were enough of them.
    """
    distances, sure = (actual.keypoints - expected.keypoints).norm(dim=-1), expected.confidence > 0.5
    judged = [each[kept].median() for each, kept in zip(distances.T, sure.T, strict=True) if kept.sum() >= _FEWEST]
    distance = float(torch.stack([0 * (distances + actual.confidence).sum(), *judged]).max())  # Any NaN comes through.
    if not distance <= _CLOSE:
        raise UnavailableError(
            f"In this runtime, the model's points are {distance:.3g} px from torch's. Use runtime=auto."
        )
    return bool(judged)


def check_int8(actual: Prediction, expected: Prediction) -> None:
    """Raise as `check_close` does, and warn if that could compare nothing."""
    if not check_close(actual, expected):
        log.warning("The model is sure of too few points for this runtime to be checked against torch.")


def check_half_precision(actual: Prediction, expected: Prediction) -> None:
    """Raise unless the `actual` points are close to the `expected` ones, and their confidences are too."""
    check_close(actual, expected)
    if not (doubt := float((actual.confidence - expected.confidence).abs().mean())) <= _SAME_IN_HALF_PRECISION:
        raise UnavailableError(f"In this runtime, the model's confidences are {doubt:.3g} from torch's.")


def check_features(actual: Tensor, expected: Tensor) -> None:
    """Raise unless the `actual` features are the `expected` ones. This works even if the model is sure of nothing."""
    if not (error := float((actual.float() - expected).norm() / expected.float().norm())) <= _SAME_IN_HALF_PRECISION:
        raise UnavailableError(f"In this runtime, the model's features differ from torch's by {error:.0%}.")
