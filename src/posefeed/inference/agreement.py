"""Whether another form of a model predicts what eager torch does. Distances are in the model's pixels."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from posefeed.errors import UnavailableError
from posefeed.geometry.spaces import Size
from posefeed.models.calling import encode_window
from posefeed.models.protocols import Prediction, StagedModel
from posefeed.pipelines.portable_graph import PortableGraph

_MOMENTS = 4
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


def predict_samples(model: StagedModel, frames: Tensor) -> Prediction:
    window, affines = as_window(model, frames)
    with torch.inference_mode():
        return model.decode(encode_window(model, window), affines)


def check_identical(actual: Prediction, expected: Prediction) -> float:
    """Returns the distance that nine points in ten keep to. Between two equal peaks, rounding may pick either."""
    distance = float((actual.keypoints - expected.keypoints).norm(dim=-1).quantile(0.9))
    doubt = float((actual.confidence - expected.confidence).abs().quantile(0.9))
    if not max(distance, doubt) <= _IDENTICAL:
        raise UnavailableError(
            f"The compiled model's points are {distance:.3g} px from torch's, and its confidences {doubt:.3g}."
        )
    return distance


def check_close(actual: Prediction, expected: Prediction) -> float:
    """Returns the median distance of the points that torch is sure of."""
    distances = (actual.keypoints - expected.keypoints).norm(dim=-1)
    sure = distances[(expected.confidence > 0.5) | distances.isnan()]
    distance = float(sure.median()) if len(sure) else 0.0
    if not distance <= _CLOSE:
        raise UnavailableError(f"The compiled model's points are {distance:.3g} px from torch's. Use runtime=auto.")
    return distance
