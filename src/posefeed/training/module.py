"""The Lightning module: one model, its weighted losses, and its validation error."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn

from posefeed.data.loader import LabelledBatch
from posefeed.errors import InputError
from posefeed.formats.labels import Labels
from posefeed.geometry.spaces import to_source
from posefeed.models.protocols import Loss

VAL_MEAN, VAL_MEDIAN = "val/pixel_error_mean", "val/pixel_error_median"


class PoseModule(LightningModule):
    """`make_optimizer(params=)` and `make_scheduler(optimizer=, total_steps=)` are called once the model is placed."""

    def __init__(
        self,
        model: nn.Module,
        losses: Mapping[str, tuple[float, Loss]],
        make_optimizer: Callable[..., torch.optim.Optimizer],
        make_scheduler: Callable[..., torch.optim.lr_scheduler.LRScheduler],
        *,
        val_labels: Labels,
        seed: int,
    ) -> None:
        super().__init__()
        self.model = model
        self.loss_modules = nn.ModuleList(loss for _, loss in losses.values() if isinstance(loss, nn.Module))
        self._losses, self._make_optimizer, self._make_scheduler = losses, make_optimizer, make_scheduler
        self._val_points, self._seed = val_labels.keypoints, seed
        self._val_errors: list[np.ndarray] = []

    def configure_optimizers(self) -> Any:
        optimizer = self._make_optimizer(params=[p for p in self.parameters() if p.requires_grad])
        if self.trainer.gradient_clip_val and self.trainer.precision != "32-true" and optimizer.defaults.get("fused"):
            raise InputError("In mixed precision, gradient clipping needs optimizer.fused=false.")
        scheduler = self._make_scheduler(optimizer=optimizer, total_steps=self.trainer.max_steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def training_step(self, batch: LabelledBatch) -> Tensor:
        # Dropout too depends on the position alone, so a resumed run needs no stored random state.
        torch.manual_seed(hash((self._seed, self.global_step, self.global_rank)) % 2**63)
        prediction = self.model(batch["frames"])
        terms = {name: weight * loss(prediction, batch) for name, (weight, loss) in self._losses.items()}
        total = torch.stack(list(terms.values())).sum()
        self.log_dict({"train/loss": total} | {f"train/{name}": term for name, term in terms.items()})
        return total

    def validation_step(self, batch: LabelledBatch) -> None:
        points = self.model(batch["frames"]).keypoints.float()
        predicted = to_source(points, batch["bbox"], batch["frames"].shape[-2:]).cpu().numpy()  # type: ignore[arg-type]
        truth = self._val_points[batch["index"].cpu().numpy()]
        self._val_errors.append(np.linalg.norm(predicted - truth, axis=-1)[np.isfinite(truth[..., 0])])

    def on_validation_epoch_end(self) -> None:
        errors = np.concatenate(self._val_errors)
        self._val_errors.clear()
        self.log_dict({VAL_MEAN: float(errors.mean()), VAL_MEDIAN: float(np.median(errors))})
