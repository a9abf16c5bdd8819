"""Running any model on a batch, whether it sees one frame, its neighbours in time, or other views."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from posefeed.data.loader import LabelledBatch
from posefeed.data.unlabelled import VideoSample
from posefeed.geometry.heatmaps import highest_peaks, mean_positions
from posefeed.geometry.spaces import apply_affine, inside, source_affines
from posefeed.models.protocols import Lesson, PoseModel, Prediction, StagedModel, Track
from posefeed.pipelines.wrapper import VideoBatch
from posefeed.tracks import CANDIDATES


class _OneStage:
    """Gives a model that sees one frame at a time the methods of a `StagedModel`."""

    margin, num_views = 0, 1

    def __init__(self, model: PoseModel) -> None:
        self._model = model

    def encode(self, frames: Tensor) -> Tensor:
        return frames

    def decode(self, features: Tensor, to_source: Tensor | None) -> Prediction:
        found = self._model(features.flatten(0, 1))
        heatmaps = None if found.heatmaps is None else found.heatmaps.float()  # Losses work outside autocast.
        return replace(found, keypoints=found.keypoints.float(), confidence=found.confidence.float(), heatmaps=heatmaps)


def staged(model: nn.Module) -> StagedModel:
    """Return the `model` as a `StagedModel`, wrapping it if it sees only one frame at a time."""
    return model if isinstance(model, StagedModel) else _OneStage(model)


def predict_labelled(model: StagedModel, batch: LabelledBatch) -> Prediction:
    """Run the `model` on a labelled `batch`.

    The gradient passes through the labelled frames and not their neighbours, which halves the cost of context.
    """
    features = model.encode(batch["frames"])[None]
    if model.margin:
        with torch.no_grad():
            around = encode_window(model, batch["context"])
        features = torch.cat([around[: model.margin], features, around[model.margin :]])
    return model.decode(features, labelled_affines(batch))


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Put the `model` in evaluation mode for the block, and then give each layer its mode back.

    Video windows need this. Their frames are nearly alike, so their batch statistics would distort the output and spoil
    the running statistics.
    """
    modes = {layer: layer.training for layer in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


def predict_window(model: StagedModel, sample: VideoSample, views: Sequence[str]) -> Track:
    """Predict a window of unlabelled video, for the losses.

    Args:
        model: The model in training.
        sample: The window. If it also has the frames without augmentation, the track gets a `lesson`.
        views: The names of the window's cameras.

    Returns:
        The track of the frames that are not only context. Points are NaN in frames that are padding.
    """
    prediction, affines = _predict_rows(model, sample.window)
    track = to_track(prediction, affines, views)
    invalid = ~sample.window["valid"][model.margin :][: len(track.points), None, None, None]
    track = replace(track, points=track.points.masked_fill(invalid, torch.nan), session=sample.session)
    if sample.plain is None:
        return track
    with torch.no_grad():
        teacher, _ = _predict_rows(model, sample.plain)
    with torch.autocast(affines.device.type, enabled=False):
        targets = apply_affine(sample.window["transforms"], teacher.keypoints.float().view_as(track.points))
    height, width = sample.window["frames"].shape[-2:]
    targets = targets.masked_fill(invalid | ~inside(targets, (height, width))[..., None], torch.nan)
    return replace(track, lesson=Lesson(prediction, targets.flatten(0, 1), teacher.confidence))


def _predict_rows(model: StagedModel, window: VideoBatch) -> tuple[Prediction, Tensor]:
    """Return the prediction for the frames that are not only context, and their affines to source pixels."""
    frames, regions = by_view(window)
    regions = regions[model.margin : len(regions) - model.margin]
    affines = _source_affines(regions, window["transforms"], frames).flatten(0, 1)
    return model.decode(encode_window(model, frames), affines), affines


def to_track(prediction: Prediction, to_source: Tensor, views: Sequence[str]) -> Track:
    """Map a prediction to source pixels, for the losses.

    Each point is the mean of its whole heatmap, because a gradient through the peak could never reach a second peak.

    Args:
        prediction: For T * V frames, with the views of each moment in consecutive rows.
        to_source: (T * V, 2, 3) affines from each frame's pixels to source pixels; NaN for a blank box.
        views: The V names of the cameras.
    """
    points = prediction.keypoints.float()
    with torch.autocast(points.device.type, enabled=False):
        if prediction.heatmaps is not None:
            points = mean_positions(prediction.heatmaps, stride=prediction.stride)
        blank = to_source.isnan().any(dim=(1, 2), keepdim=True)
        points = apply_affine(to_source.nan_to_num(), points).masked_fill(blank, torch.nan)
    shape = (-1, len(views))
    return Track(points.unflatten(0, shape), prediction.confidence.detach().float().unflatten(0, shape), tuple(views))


def encode_window(model: StagedModel, frames: Tensor) -> Tensor:
    """Return the `model`'s (L, N, ...) features of (L, N, 3, H, W) `frames`."""
    return model.encode(frames.flatten(0, 1)).unflatten(0, frames.shape[:2])


def by_view(window: VideoBatch) -> tuple[Tensor, Tensor]:
    """Return a `window`'s frames (L, V, 3, H, W) and regions (L, V, 4), with an axis of views even for one view."""
    frames = window["frames"] if window["is_multiview"] else window["frames"][:, None]
    return frames, window["bbox"].unflatten(1, (-1, 4))


def labelled_affines(batch: LabelledBatch) -> Tensor:
    """Return the (B, 2, 3) affines from the pixels of a `batch`'s frames to source pixels."""
    return _source_affines(batch["bbox"], batch["transforms"], batch["frames"])


def _source_affines(regions: Tensor, affines: Tensor, frames: Tensor) -> Tensor:
    with torch.autocast(frames.device.type, enabled=False):  # Half precision cannot hold a source pixel's place.
        return source_affines(regions, affines, (frames.shape[-2], frames.shape[-1]))


def candidates_of(prediction: Prediction) -> Tensor:
    """Return the (B, K, 5, 4) candidates of a `prediction`: x, y, confidence and spread, in the frames' pixels.

    The first is the model's own point, and the others are its heatmap's next highest peaks. One model has no spread.
    Without heatmaps, the others have no confidence.
    """
    if prediction.candidates is not None:
        return prediction.candidates
    own = torch.cat([prediction.keypoints.float(), prediction.confidence.float()[..., None]], dim=-1)[..., None, :]
    if prediction.heatmaps is None:
        return pad(own, (0, 1, 0, CANDIDATES - 1))
    others = highest_peaks(prediction.heatmaps, CANDIDATES, stride=prediction.stride)[..., 1:, :]
    if prediction.offset is not None:
        others = others + pad(prediction.offset, (0, 1))[..., None, :]
    return pad(torch.cat([own, others], dim=-2), (0, 1))


def prediction_of(candidates: Tensor) -> Prediction:
    """Return the prediction whose points are the first of these (B, K, C, 4) `candidates`."""
    return Prediction(candidates[..., 0, :2], candidates[..., 0, 2], candidates=candidates)
