"""A trained model, ready to predict in source pixels."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from posefeed.data.loader import LabelledBatch
from posefeed.errors import InputError
from posefeed.files import StrPath
from posefeed.geometry.spaces import Size, source_affines, to_source
from posefeed.models.calling import by_view, encode_window, predict_labelled, staged
from posefeed.models.protocols import Prediction
from posefeed.models.saved import ModelCard, find_model, load_model
from posefeed.pipelines.decoders import DecoderName
from posefeed.pipelines.graphs import PipelineName, mixed_precision_dtype, resolve_device
from posefeed.pipelines.portable_graph import PortableGraph
from posefeed.pipelines.prepare import ModelType, PrepareDALI
from posefeed.pipelines.resample import resample
from posefeed.pipelines.sources import Boxes
from posefeed.pipelines.wrapper import LitDaliWrapper


@dataclass(frozen=True)
class Poses:
    keypoints: np.ndarray  # (N, K, 2) in source pixels; NaN for a frame with a blank box
    confidence: np.ndarray  # (N, K) from 0 to 1

    def table(self) -> np.ndarray:
        """(N, K, 3): x, y and likelihood, as prediction files hold them."""
        return np.concatenate([self.keypoints, self.confidence[..., None]], axis=-1)

    def view(self, number: int) -> Self:
        """One view of poses that have a second axis of views."""
        return type(self)(self.keypoints[:, number], self.confidence[:, number])

    @classmethod
    def of(cls, prediction: Prediction, regions: Tensor, size: Size) -> Self:
        """From a prediction for unaugmented frames that show these (..., 4) regions, with their leading shape."""
        shape = regions.shape[:-1] or (-1,)
        points = to_source(prediction.keypoints.float().unflatten(0, shape), regions, size)
        confidence = prediction.confidence.float().unflatten(0, shape).masked_fill(points[..., 0].isnan(), torch.nan)
        return cls(points.numpy(force=True), confidence.numpy(force=True))

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        keypoints, confidence = zip(*((part.keypoints, part.confidence) for part in parts), strict=True)
        return cls(np.concatenate(keypoints), np.concatenate(confidence))


class Predictor:
    def __init__(
        self, model: nn.Module, card: ModelCard, *, device: str | torch.device = "auto", batch_size: int | None = None
    ) -> None:
        self.card, self.device = card, resolve_device(device)
        self.dtype = mixed_precision_dtype(self.device)
        self.model = model.to(self.device).eval()
        self.stages = staged(self.model)
        # A CPU is fastest while a batch's feature maps fit its caches.
        self.batch_size = batch_size or (64 if self.device.type == "cuda" else 4)

    @classmethod
    def load(cls, run: StrPath, *, device: str | torch.device = "auto", batch_size: int | None = None) -> Self:
        """From a run folder or its `model.safetensors`."""
        return cls(*load_model(find_model(Path(run))), device=device, batch_size=batch_size)

    @property
    def keypoint_names(self) -> list[str]:
        return self.card.keypoint_names

    def predict(self, images: np.ndarray) -> Poses:
        """Poses for (N, height, width, 3) uint8 RGB images, each by itself: without context or other views."""
        images = np.asarray(images)
        if images.dtype != np.uint8 or images.ndim != 4 or images.shape[-1] != 3 or not images.size:
            raise InputError(f"images is {images.dtype} {images.shape}, but must be uint8 (N, height, width, 3).")
        normalise, size = PortableGraph(self.device), self.card.image_size
        region = torch.tensor([0.0, 0.0, *images.shape[1:3]], device=self.device)
        parts = []
        for start in range(0, len(images), self.batch_size):
            resized = np.stack([resample(image, size) for image in images[start : start + self.batch_size]])
            with self._computing():
                features = self.stages.encode(normalise(torch.from_numpy(resized), {}))
                prediction = self.stages.decode(features.expand(2 * self.stages.margin + 1, *features.shape), None)
            parts.append(Poses.of(prediction, region, size))
        return Poses.concatenate(parts)

    def predict_video(self, video: StrPath, bbox: Boxes = None) -> Poses:
        """Poses for every frame of a video. `bbox` is a box file or table to crop each frame by."""
        return self.predict_views([video], [bbox])[0]

    def predict_views(self, videos: Sequence[StrPath], bboxes: Sequence[Boxes] | None = None) -> list[Poses]:
        """Poses for each of a session's synchronised videos, which a multiview model needs in `card.views`' order."""
        poses = Poses.concatenate(poses for _, poses in self.stream(self.open_views(videos, bboxes)))
        return [poses.view(view) for view in range(len(videos))]

    def predict_labelled(self, batch: LabelledBatch) -> Poses:
        with self._computing():
            prediction = predict_labelled(self.stages, batch)
        return Poses.of(prediction, batch["bbox"], self.card.image_size)

    def open_views(
        self,
        videos: Sequence[StrPath],
        bboxes: Sequence[Boxes] | None = None,
        *,
        pipeline: PipelineName = "auto",
        decoder: DecoderName = "auto",
    ) -> LitDaliWrapper:
        if self.stages.num_views not in (1, len(videos)):
            raise InputError(f"This model needs one video for each of {', '.join(self.card.views)}: use predict_views.")
        kind: ModelType = "context" if self.stages.margin else "base"
        lengths = {kind: {"predict": {"sequence_length": max(self.batch_size, 16) + 2 * self.stages.margin}}}
        return PrepareDALI(
            "predict",
            kind,
            [[video] for video in videos],
            self.card.image_size,
            lengths,  # type: ignore[arg-type]
            bbox_df=bboxes and [[boxes] for boxes in bboxes],
            device=self.device,
            pipeline=pipeline,
            decoder=decoder,
        )()

    def stream(self, loader: LitDaliWrapper) -> Iterator[tuple[list[int], Poses]]:
        """Frame numbers and their (T, V, K, ...) poses, a window at a time, from a loader of `open_views`.

        The features of the frames that two windows share are carried over, so each frame is encoded once.
        """
        margin, size, carried = self.stages.margin, self.card.image_size, None
        for window in loader:
            frames, regions = by_view(window)
            count, step, parts = int(window["valid"].sum()), max(1, self.batch_size // frames.shape[1]), []
            for start in range(0, count, step):
                stop = min(start + step, count)
                shown = regions[start + margin : stop + margin]
                affines = source_affines(shown, window["transforms"], size).flatten(0, 1)
                with self._computing():
                    first = start if carried is None else start + 2 * margin
                    features = encode_window(self.stages, frames[first : stop + 2 * margin])
                    features = features if carried is None else torch.cat([carried, features])
                    carried = features[-2 * margin :] if margin else None
                    prediction = self.stages.decode(features, affines)
                parts.append(Poses.of(prediction, shown, size))
            yield window["frame_index"][window["valid"]].tolist(), Poses.concatenate(parts)

    @contextmanager
    def _computing(self) -> Iterator[None]:
        with torch.inference_mode(), torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            yield
