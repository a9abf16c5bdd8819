"""The `trainer` config group."""

from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from pydantic import PositiveFloat, PositiveInt

from posefeed.core.devices import mixed_precision_dtype, resolve_device
from posefeed.errors import InputError, UnavailableError
from posefeed.training.ranks import Ranks
from posefeed.training.schedules import default_steps

_VALIDATIONS = 10


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """`lightning` holds any further arguments of Lightning's `Trainer`."""

    accelerator: Literal["auto", "cpu", "gpu"] = "auto"
    devices: PositiveInt | Literal["auto"] = 1
    num_nodes: PositiveInt | Literal["auto"] = 1
    precision: Literal["auto", "32-true", "16-mixed", "bf16-mixed"] = "auto"
    max_steps: PositiveInt | None = None
    steps_scale: PositiveFloat = 80
    max_minutes: PositiveFloat | None = None
    val_check_interval: PositiveInt | None = None
    checkpoint_minutes: PositiveFloat = 5
    lightning: dict[str, Any] = field(default_factory=dict)

    def steps_for(self, labelled_frames: int) -> int:
        return self.max_steps or default_steps(labelled_frames, self.steps_scale)

    def interval_for(self, steps: int) -> int:
        return self.val_check_interval or -(-steps // _VALIDATIONS)

    def precision_on(self, device: torch.device) -> Any:
        names = {torch.float32: "32-true", torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed"}
        return names[mixed_precision_dtype(device)] if self.precision == "auto" else self.precision

    def ranks(self) -> Ranks:
        """Those that torchrun or srun has started, if these settings are for more than one."""
        ranks = Ranks() if self.devices == self.num_nodes == 1 else Ranks.announced()
        if ranks.count == 1 and self.num_nodes not in (1, "auto"):
            raise InputError(
                f"trainer.num_nodes is {self.num_nodes}, but this is the only process. Start one for each GPU of each "
                "node, with srun or torchrun."
            )
        return ranks

    def local_processes(self) -> int:
        """How many to start on this machine, where nothing else has started any."""
        if resolve_device(self.accelerator).type == "cpu":
            return 1 if self.devices == "auto" else self.devices
        gpus = torch.cuda.device_count()
        if self.devices != "auto" and self.devices > gpus:
            raise UnavailableError(f"trainer.devices is {self.devices}, but torch finds {gpus} GPUs.")
        return gpus if self.devices == "auto" else self.devices
