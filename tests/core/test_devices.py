"""Choosing a device, and counting this job's CPUs."""

import os

import pytest
import torch

from posefeed.core import devices, process
from posefeed.core.devices import default_precision, resolve_device, try_torch
from posefeed.errors import UnavailableError

without_mps = pytest.mark.skipif(torch.backends.mps.is_available(), reason="this machine has an Apple GPU")


@pytest.fixture
def claims_mps(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_checked_mps", devices._checked_mps.__wrapped__)


@without_mps
def test_mps_is_refused_where_there_is_none():
    with pytest.raises(UnavailableError, match="no Apple GPU"):
        resolve_device("mps")


@without_mps
def test_an_mps_that_fails_its_self_check_gives_way_to_the_cpu(claims_mps, caplog):
    assert resolve_device("mps") == torch.device("cpu")
    assert "mps failed its self-check" in caplog.text


def test_an_mps_that_passes_is_used_in_float32(claims_mps, monkeypatch):
    monkeypatch.setattr(devices, "check_once", lambda *_: [None])
    assert resolve_device(resolve_device("mps")) == torch.device("mps", 0)
    with default_precision(resolve_device("mps")):
        assert not torch.is_autocast_enabled("mps")


@pytest.mark.parametrize("operation", ["grid_sample", "conv2d", "pixel_shuffle"])
def test_the_self_check_of_torch_notices_one_wrong_operation(monkeypatch, operation):
    try_torch("cpu")
    right = getattr(devices.functional, operation)
    shifts = [0, 1]  # The device's turn comes first.
    monkeypatch.setattr(devices.functional, operation, lambda *a, **k: right(*a, **k).roll(shifts.pop(), -1))
    with pytest.raises(UnavailableError, match="differ from the CPU's"):
        try_torch("cpu")


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, 16),
        ({"OMP_NUM_THREADS": "1", "LOCAL_WORLD_SIZE": "4"}, 1),
        ({"OMP_NUM_THREADS": "1", "LOCAL_WORLD_SIZE": "4", "TORCHELASTIC_RUN_ID": "none"}, 4),
        ({"OMP_NUM_THREADS": "6", "LOCAL_WORLD_SIZE": "4", "TORCHELASTIC_RUN_ID": "none"}, 6),
        ({"OMP_NUM_THREADS": "1", "LOCAL_WORLD_SIZE": "4", "TORCHELASTIC_RUN_ID": "a", "SLURM_CPUS_PER_TASK": "8"}, 2),
    ],
)
def test_ranks_under_torchrun_share_the_cpus(monkeypatch, tmp_path, environment, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(process, "_CGROUP_QUOTA", tmp_path / "absent")
    monkeypatch.setattr(os, "environ", environment)
    assert process.available_cpus() == expected
