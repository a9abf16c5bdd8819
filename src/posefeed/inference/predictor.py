"""A trained model, ready to predict in source pixels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from posefeed.errors import InputError
from posefeed.files import StrPath
from posefeed.geometry.spaces import to_source
from posefeed.models.saved import ModelCard, find_model, load_model
from posefeed.pipelines.decoders import DecoderName
from posefeed.pipelines.graphs import PipelineName, mixed_precision_dtype, resolve_device
from posefeed.pipelines.portable_graph import PortableGraph
from posefeed.pipelines.prepare import PrepareDALI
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
        """Poses for (N, height, width, 3) uint8 RGB images."""
        images = np.asarray(images)
        if images.dtype != np.uint8 or images.ndim != 4 or images.shape[-1] != 3 or not images.size:
            raise InputError(f"images is {images.dtype} {images.shape}, but must be uint8 (N, height, width, 3).")
        normalise = PortableGraph(self.device)
        region = torch.tensor([0.0, 0.0, *images.shape[1:3]], device=self.device)
        chunks = (images[start : start + self.batch_size] for start in range(0, len(images), self.batch_size))
        resized = (np.stack([resample(image, self.card.image_size) for image in chunk]) for chunk in chunks)
        return Poses.concatenate(
            self.predict_batch(normalise(torch.from_numpy(chunk), {}), region) for chunk in resized
        )

    def predict_video(self, video: StrPath, bbox: Boxes = None) -> Poses:
        """Poses for every frame of a video. `bbox` is a box file or table to crop each frame by."""
        return Poses.concatenate(poses for _, poses in self.stream(self.open_video(video, bbox)))

    def open_video(
        self, video: StrPath, bbox: Boxes = None, *, pipeline: PipelineName = "auto", decoder: DecoderName = "auto"
    ) -> LitDaliWrapper:
        lengths = {"base": {"predict": {"sequence_length": max(self.batch_size, 16)}}}
        size, device = self.card.image_size, self.device
        return PrepareDALI(
            "predict", "base", [video], size, lengths, bbox_df=bbox, device=device, pipeline=pipeline, decoder=decoder
        )()

    def stream(self, loader: LitDaliWrapper) -> Iterator[tuple[list[int], Poses]]:
        """Frame numbers and their poses, a window at a time."""
        for batch in loader:
            valid = batch["valid"]
            yield batch["frame_index"][valid].tolist(), self.predict_batch(batch["frames"][valid], batch["bbox"][valid])

    @torch.inference_mode()
    def predict_batch(self, frames: Tensor, regions: Tensor) -> Poses:
        """Poses for normalised (N, 3, H, W) frames that show the given (N, 4) source regions."""
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            predictions = [self.model(chunk) for chunk in frames.split(self.batch_size)]
        points = to_source(torch.cat([p.keypoints for p in predictions]).float(), regions, self.card.image_size)
        confidence = (
            torch.cat([p.confidence for p in predictions]).float().masked_fill(points[..., 0].isnan(), torch.nan)
        )
        return Poses(points.cpu().numpy(), confidence.cpu().numpy())
