"""The processes that train one model together, and the little that they say to each other besides gradients."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment

T = TypeVar("T")

_PATIENCE = timedelta(hours=2)  # The others wait while the first checks and caches the dataset.


@dataclass(frozen=True)
class Ranks:
    """This process's place among `count`. Alone, each method does the obvious thing without torch.distributed."""

    rank: int = 0
    count: int = 1
    local: int = 0  # Its place on this machine.

    @classmethod
    def announced(cls) -> Self:
        """As torchrun or srun has told this process. A batch script has SLURM_NTASKS too, but is one process."""
        for names in (("RANK", "WORLD_SIZE", "LOCAL_RANK"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")):
            if all(name in os.environ for name in names):
                return cls(*(int(os.environ[name]) for name in names))
        return cls()

    @property
    def is_first(self) -> bool:
        """The first alone writes files and logs."""
        return self.rank == 0

    def own(self, device: torch.device) -> torch.device:
        """This rank's GPU, whether it sees all of the machine's or only its own."""
        if device.type != "cuda" or self.count == 1:
            return device
        return torch.device("cuda", self.local % torch.cuda.device_count())

    @contextmanager
    def joined(self, device: torch.device) -> Iterator[None]:
        """What lies on the host goes through Gloo, so that agreeing on it never waits for a GPU."""
        if self.count == 1:
            yield
            return
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if "SLURM_NODELIST" in os.environ:
            slurm = SLURMEnvironment(auto_requeue=False)
            os.environ.update(MASTER_ADDR=slurm.main_address, MASTER_PORT=str(slurm.main_port))
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, rank=self.rank, world_size=self.count, timeout=_PATIENCE)
        yield
        dist.destroy_process_group()  # Not after an error, when it could wait for a rank that is gone.

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value)
        return values

    def highest(self, *numbers: int) -> list[int]:
        tensor = torch.tensor(numbers, dtype=torch.int64)
        if self.count > 1:
            dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    @contextmanager
    def first_goes_first(self) -> Iterator[None]:
        """For work that fills a cache, so that it is done once."""
        if not self.is_first:
            self.gather(None)
        yield
        if self.is_first:
            self.gather(None)


class JoinedEnvironment(LightningEnvironment):
    """Shows Lightning each rank as a node with one device, so that it neither starts processes nor picks GPUs."""

    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self._ranks = ranks

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self._ranks.rank
