"""A runtime of your own: the backbone in bfloat16. `runtime=bfloat16`, with conf/runtime/bfloat16.yaml."""

import torch
from torch import Tensor

from posefeed.models.forward import staged
from posefeed.models.protocols import Prediction, StagedModel
from posefeed.runs.model_file import ModelFile
from posefeed.runtimes.agreement import check_close, predict_samples, sample_frames
from posefeed.runtimes.protocols import LoadedModel


class Bfloat16:
    """Encodes `batch_size` frames at a time in bfloat16, which recent CPUs compute faster than float32."""

    name, is_exact = "bfloat16", False

    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size

    def load(self, file: ModelFile, device: torch.device, batch_size: int | None) -> LoadedModel:
        """Build the model in `file`, and refuse it if its points are far from those of float32."""
        exact = staged(file.network().to(device))
        rounded, frames = RoundedEncoder(exact), sample_frames(file.samples, file.card.image_size).to(device)
        check_close(predict_samples(rounded, frames), predict_samples(exact, frames))
        return LoadedModel(rounded, self, batch_size or self.batch_size, "agreed with float32")


class RoundedEncoder:
    """A `StagedModel` that runs the encoder of `model` in bfloat16. Points need float32, so its decoder keeps that."""

    def __init__(self, model: StagedModel) -> None:
        self.margin, self.num_views, self._model = model.margin, model.num_views, model

    def encode(self, frames: Tensor) -> Tensor:
        with torch.autocast(frames.device.type, torch.bfloat16):
            return self._model.encode(frames).float()

    def decode(self, features: Tensor, to_source: Tensor | None) -> Prediction:
        return self._model.decode(features, to_source)
