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
    """This process's place among those that train together. A single process does not use torch.distributed.

    Attributes:
        rank: Its number, from 0.
        count: How many there are.
        local: Its number among those on this machine.
    """

    rank: int = 0
    count: int = 1
    local: int = 0

    @classmethod
    def announced(cls) -> Self:
        """Return what torchrun or srun has told this process. A batch script counts as one process."""
        for names in (("RANK", "WORLD_SIZE", "LOCAL_RANK"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")):
            if all(name in os.environ for name in names):
                return cls(*(int(os.environ[name]) for name in names))
        return cls()

    @property
    def is_first(self) -> bool:
        """Whether this is the rank that writes the files and the log."""
        return self.rank == 0

    def own(self, device: torch.device) -> torch.device:
        """Return this rank's GPU in place of `device`, whether it sees all of the machine's or only its own."""
        if device.type != "cuda" or self.count == 1:
            return device
        return torch.device("cuda", self.local % torch.cuda.device_count())

    @contextmanager
    def joined(self, device: torch.device) -> Iterator[None]:
        """Connect the ranks for the block. Values on the host go through Gloo, so they never wait for `device`."""
        if self.count == 1:
            yield
            return
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if "SLURM_STEP_NODELIST" in os.environ:
            _meet_on_first_node_of_step()
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
        dist.init_process_group(backend, rank=self.rank, world_size=self.count, timeout=_PATIENCE)
        yield
        dist.destroy_process_group()  # Not after an error, when it could wait for a rank that is gone.

    def gather(self, value: T) -> list[T]:
        """Return every rank's `value`, in order. All ranks must call it."""
        values: list[Any] = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value)
        return values

    def highest(self, *numbers: int) -> list[int]:
        """Return the highest that any rank gives for each of the `numbers`. All ranks must call it."""
        tensor = torch.tensor(numbers, dtype=torch.int64)
        if self.count > 1:
            dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    @contextmanager
    def first_goes_first(self) -> Iterator[None]:
        """Make the other ranks wait until the first has run the block, so that a cache is filled once."""
        if not self.is_first:
            self.gather(None)
        yield
        if self.is_first:
            self.gather(None)


def _meet_on_first_node_of_step() -> None:
    """Say where the ranks of this srun find each other, unless torchrun or the user has.

    A job may run several sruns at once, and on only some of its nodes, so both address and port follow the step.
    """
    job, step = int(os.environ["SLURM_JOB_ID"]), int(os.environ["SLURM_STEP_ID"])
    os.environ.setdefault("MASTER_ADDR", SLURMEnvironment.resolve_root_node_address(os.environ["SLURM_STEP_NODELIST"]))
    os.environ.setdefault("MASTER_PORT", str(15000 + (101 * job + step) % 10000))  # Consecutive jobs stay apart too.


class JoinedEnvironment(LightningEnvironment):
    """Shows Lightning each of the `ranks` as a node with one device, so that it starts no process and picks no GPU."""

    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self._ranks = ranks

    @property
    def creates_processes_externally(self) -> bool:
        """True, because the ranks are already running."""
        return True

    def local_rank(self) -> int:
        """Return 0, because each rank is alone on its node as Lightning sees it."""
        return 0

    def node_rank(self) -> int:
        """Return this process's rank."""
        return self._ranks.rank
