"""The `trainer` config group."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from posefeed.core.devices import mixed_precision_dtype, resolve_device
from posefeed.errors import InputError, UnavailableError
from posefeed.training.ranks import Ranks
from posefeed.training.schedules import default_steps

_VALIDATIONS = 10


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """Where and for how long to train. A step is one update of the weights.

    Attributes:
        accelerator: The kind of device. `"auto"` is a GPU if there is one.
        devices: How many ranks to start on this machine. `"auto"` is one for each GPU.
        num_nodes: `"auto"` takes the processes that srun or torchrun has started as the ranks.
        precision: `"auto"` is mixed on an NVIDIA GPU, and float32 elsewhere.
        max_steps: None is `steps_scale` times the square root of the number of training frames.
        steps_scale: See `max_steps`.
        learn_all: The share of the steps, at the end, that also learn from the validation frames. The validation error
            and the confidence are measured before those.
        max_minutes: Stop after this long, and finish the run so that it can be continued.
        val_check_interval: The steps between validations. None validates ten times.
        keep: Which weights become the model: those of the `"last"` step, or those with the `"best"` mean validation
            error. A run that stops early, or ends with over twice its lowest error, keeps the best either way.
        checkpoint_minutes: The longest time between two checkpoints.
        accumulate_grad_batches: How many batches make one step.
        overfit_batches: If above 0, train and validate on only this many batches' worth of the training frames.
        lightning: Any further arguments of Lightning's `Trainer`.
    """

    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto"
    devices: PositiveInt | Literal["auto"] = 1
    num_nodes: PositiveInt | Literal["auto"] = 1
    precision: Literal["auto", "32-true", "16-mixed", "bf16-mixed"] = "auto"
    max_steps: PositiveInt | None = None
    steps_scale: PositiveFloat = 80
    learn_all: Annotated[float, Field(ge=0, le=0.5)] = 0
    max_minutes: PositiveFloat | None = None
    val_check_interval: PositiveInt | None = None
    keep: Literal["last", "best"] = "last"
    checkpoint_minutes: PositiveFloat = 5
    accumulate_grad_batches: PositiveInt = 1
    overfit_batches: NonNegativeInt = 0
    lightning: dict[str, Any] = field(default_factory=dict)

    def steps_for(self, labelled_frames: int) -> int:
        """Return the length of a run in steps, for this number of `labelled_frames` to train on."""
        return self.max_steps or default_steps(labelled_frames, self.steps_scale)

    def interval_for(self, steps: int) -> int:
        """Return the steps between validations, in a run of this many `steps`."""
        return self.val_check_interval or -(-steps // _VALIDATIONS)

    def last_validation(self, steps: int) -> int | None:
        """Return the step after which a run of so many `steps` learns from all the labels, or None if it never does."""
        interval = self.interval_for(steps)
        step = round((1 - self.learn_all) * steps / interval) * interval
        return step if self.learn_all and 0 < step < steps else None

    def precision_on(self, device: torch.device) -> Any:
        """Return Lightning's name for the precision to use on `device`."""
        names = {torch.float32: "32-true", torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed"}
        return names[mixed_precision_dtype(device)] if self.precision == "auto" else self.precision

    def ranks(self) -> Ranks:
        """Return the ranks that torchrun or srun has started, if these settings are for more than one."""
        ranks = Ranks() if self.devices == self.num_nodes == 1 else Ranks.announced()
        if ranks.count == 1 and self.num_nodes not in (1, "auto"):
            raise InputError(
                f"trainer.num_nodes is {self.num_nodes}, but this is the only process. Start one for each GPU of each "
                "node, with srun or torchrun."
            )
        return ranks

    def local_processes(self) -> int:
        """Return how many ranks to start on this machine, if nothing else has started any."""
        if resolve_device(self.accelerator).type != "cuda":
            return 1 if self.devices == "auto" else self.devices
        gpus = torch.cuda.device_count()
        if self.devices != "auto" and self.devices > gpus:
            raise UnavailableError(f"trainer.devices is {self.devices}, but torch finds {gpus} GPUs.")
        return gpus if self.devices == "auto" else self.devices
