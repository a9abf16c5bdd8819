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


def sample_images(samples: Tensor | None, size: Size) -> Tensor:
    """(N, H, W, 3) uint8: the training frames, or else blurred noise."""
    if samples is not None:
        return samples
    noise = torch.rand(8, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    return (255 * interpolate(noise, size, mode="bilinear")).byte().permute(0, 2, 3, 1)


def sample_frames(samples: Tensor | None, size: Size) -> Tensor:
    return PortableGraph(torch.device("cpu"))(sample_images(samples, size), {})


def as_window(model: StagedModel, frames: Tensor, moments: int = _MOMENTS) -> tuple[Tensor, Tensor]:
    """The frames, repeated as need be to (moments + 2 margin, V, ...), and identities for `to_source`."""
    rows = torch.arange((moments + 2 * model.margin) * model.num_views) % len(frames)
    identities = torch.eye(2, 3, device=frames.device).repeat(moments * model.num_views, 1, 1)
    return frames[rows].unflatten(0, (-1, model.num_views)), identities


def predict_samples(model: StagedModel, frames: Tensor, moments: int = _MOMENTS) -> Prediction:
    window, affines = as_window(model, frames, moments)
    with torch.inference_mode():
        return model.decode(encode_window(model, window), affines)


def check_identical(actual: Prediction, expected: Prediction) -> float:
    """Returns the worst keypoint's median distance. Between two equal peaks, rounding may pick either."""
    distances, doubts = (actual.keypoints - expected.keypoints).norm(dim=-1), actual.confidence - expected.confidence
    distance, doubt = (float(each.flatten(0, -2).abs().median(dim=0).values.max()) for each in (distances, doubts))
    if not (distance <= _IDENTICAL and doubt <= _IDENTICAL):
        raise UnavailableError(
            f"The compiled model's points are {distance:.3g} px from torch's, and its confidences {doubt:.3g}."
        )
    return distance


def check_close(actual: Prediction, expected: Prediction) -> None:
    """Compares each keypoint where torch is sure of it. Elsewhere, less precision may well move the peak."""
    distances, sure = (actual.keypoints - expected.keypoints).norm(dim=-1), expected.confidence > 0.5
    judged = [each[kept].median() for each, kept in zip(distances.T, sure.T, strict=True) if kept.sum() >= _FEWEST]
    distance = float(torch.stack([0 * (distances + actual.confidence).sum(), *judged]).max())  # Any NaN comes through.
    if not distance <= _CLOSE:
        raise UnavailableError(f"The compiled model's points are {distance:.3g} px from torch's. Use runtime=auto.")
    if not judged:
        log.warning("The model is sure of too few points for its compiled form to be checked against torch.")
