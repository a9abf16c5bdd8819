"""The Lightning module: one model, its weighted losses, and its validation error."""

import math
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import numpy as np
import torch
from lightning import LightningModule, Trainer
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from posefeed.data.loader import LabelledBatch
from posefeed.data.views import Rig
from posefeed.evaluation.comparison import Comparison
from posefeed.evaluation.scores import pixel_errors
from posefeed.formats.labels import Labels
from posefeed.inference.poses import Poses
from posefeed.losses.weighted import WeightedLoss
from posefeed.models.backbone import Backbone
from posefeed.models.forward import eval_mode, predict_labelled, predict_window, staged
from posefeed.models.protocols import VideoLoss
from posefeed.runs.weights import check_finite
from posefeed.training.data import Step
from posefeed.training.ranks import Ranks

VAL_MEAN, VAL_MEDIAN = "val/pixel_error_mean", "val/pixel_error_median"


def batch_in_step(trainer: Trainer) -> int:
    """Return the current batch's place, from 0, among the batches whose gradients `trainer` adds up to one step."""
    return trainer.fit_loop.batch_idx % trainer.accumulate_grad_batches


def ends_step(trainer: Trainer) -> bool:
    """Return whether the current batch of `trainer` is the last one of its step."""
    return batch_in_step(trainer) == trainer.accumulate_grad_batches - 1


class PoseModule(LightningModule):
    """Trains one model on its weighted losses, and logs its validation error in source pixels.

    Args:
        model: A `PoseModel` or a `StagedModel`.
        terms: The losses, by the names under which they are logged.
        make_optimizer: Called with `params=` once the model is on its device.
        make_scheduler: Called with `optimizer=` and `total_steps=`. Its scheduler is stepped with the optimiser, except
            that a `ReduceLROnPlateau` is given each validation error.
        val_labels: The labels that validation batches index.
        rig: The project's cameras.
        seed: With the step and the rank, it decides the random numbers that the model draws.
        ranks: The processes that train together.
    """

    def __init__(
        self,
        model: nn.Module,
        terms: Mapping[str, WeightedLoss],
        make_optimizer: Callable[..., torch.optim.Optimizer],
        make_scheduler: Callable[..., torch.optim.lr_scheduler.LRScheduler],
        *,
        val_labels: Labels,
        rig: Rig,
        seed: int,
        ranks: Ranks,
    ) -> None:
        super().__init__()
        self.model = model
        self.loss_modules = nn.ModuleList(term.loss for term in terms.values() if isinstance(term.loss, nn.Module))
        self._terms, self._make_optimizer, self._make_scheduler = terms, make_optimizer, make_scheduler
        self._val_labels, self.rig, self._seed, self.ranks = val_labels, rig, seed, ranks
        self._validated: list[tuple[list[int], Poses]] = []  # Rows of the labels, and their poses.

    def configure_optimizers(self) -> Any:
        """Build the optimiser, for the weights that are not frozen, and its scheduler."""
        slower = [each for each in self.modules() if isinstance(each, Backbone) and each.lr_share != 1]
        apart = {weights for backbone in slower for weights in backbone.parameters()}
        optimizer = self._make_optimizer(params=[p for p in self.parameters() if p.requires_grad and p not in apart])
        for backbone in slower:
            trained = [weights for weights in backbone.parameters() if weights.requires_grad]
            optimizer.add_param_group({"params": trained, "lr": backbone.lr_share * optimizer.defaults["lr"]})
        if self.trainer.gradient_clip_val:  # A fused optimiser would unscale the gradients too late for clipping.
            optimizer._step_supports_amp_scaling = False  # type: ignore[attr-defined]
        scheduler = self._make_scheduler(optimizer=optimizer, total_steps=self.trainer.max_steps)
        schedule: dict[str, Any] = {"scheduler": scheduler, "interval": "step"}
        if isinstance(scheduler, ReduceLROnPlateau):  # The one epoch never ends, so Lightning only stores its state.
            schedule |= {"interval": "epoch", "monitor": VAL_MEAN, "strict": False}
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Refuse a `checkpoint` whose weights are not numbers."""
        check_finite(checkpoint["state_dict"], self.state_dict(), self.trainer.ckpt_path)

    def training_step(self, step: Step) -> Tensor:
        """Return the total loss of one `step`: a labelled batch, and a window of video or None."""
        # Seeding here makes dropout depend on the position alone, so a resumed run needs no stored random state.
        position, part = (self._seed, self.global_step, self.global_rank), batch_in_step(self.trainer)
        torch.manual_seed(hash((*position, part) if part else position) % 2**63)
        (batch, video), model = step, staged(self.model)
        prediction = predict_labelled(model, batch)
        with eval_mode(self.model):
            track = video and predict_window(model, video, self.rig.views or [""])
        values = {}
        with torch.autocast(self.device.type, enabled=False):
            for name, term in self._terms.items():
                parts = [term.loss(prediction, batch)] if term.uses_labels else []
                parts += [term.loss.on_video(track)] if track and isinstance(term.loss, VideoLoss) else []
                weight = term.weight_at(self.global_step, self.trainer.max_steps)
                values[f"train/{name}"] = weight * sum(parts, prediction.keypoints.new_zeros(()))
        total = torch.stack(list(values.values())).sum()
        self.log_dict({"train/loss": total} | values)
        return total

    def validation_step(self, batch: LabelledBatch) -> None:
        """Predict a `batch` of validation frames, and keep its poses."""
        height, width = batch["frames"].shape[-2:]
        poses = Poses.of(predict_labelled(staged(self.model), batch), batch["bbox"], (height, width))
        self._validated.append((batch["index"].tolist(), poses))

    def on_validation_epoch_end(self) -> None:
        """Log the errors. Ranks take equally many batches, so some rows come twice, and those are counted once."""
        rows, poses = zip(*chain(*self.ranks.gather(self._validated)), strict=True)
        _, firsts = np.unique(np.concatenate(rows), return_index=True)
        metrics = pixel_errors(
            Comparison.row_by_row(self._val_labels, Poses.concatenate(poses)[firsts].table()), self.rig
        )
        self._validated.clear()
        scalars = {
            f"val/{key}": metrics.get(key)
            for key in ("pixel_error_mean", "pixel_error_median", "reprojection_error_median")
        }
        scalars |= {
            f"{VAL_MEAN}/{view}": errors["pixel_error_mean"] for view, errors in metrics.get("views", {}).items()
        }
        if metrics["missing"]:  # The weights give points that are not numbers.
            scalars |= dict.fromkeys((VAL_MEAN, VAL_MEDIAN), math.nan)
        self.log_dict({key: value for key, value in scalars.items() if value is not None})
        if isinstance(scheduler := self.lr_schedulers(), ReduceLROnPlateau):
            scheduler.step(math.nan if metrics["missing"] else metrics["pixel_error_mean"])
