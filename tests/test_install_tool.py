"""The installer's choice of packages. The driver and pip are stood in for by a function that answers or records."""

import re
import subprocess
from types import SimpleNamespace

import pytest

from tools import install as tool
from tools.install import cuda_of_driver, install


@pytest.fixture
def machine(monkeypatch):
    """A Linux machine without a driver, until a test says otherwise. `calls` has pip's command lines."""

    def run(command, **_):
        if command[0] != "nvidia-smi":
            machine.calls.append(" ".join(map(str, command)))
            return subprocess.CompletedProcess(command, 0)
        if (answer := getattr(machine, command[1].removeprefix("--query-gpu="))) is None:
            raise subprocess.CalledProcessError(9, command)
        return subprocess.CompletedProcess(command, 0, answer)

    machine = SimpleNamespace(platform="linux", driver_version=None, compute_cap=None, calls=[], exit=tool.sys.exit)
    monkeypatch.setattr(tool, "sys", machine)
    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.delenv("TORCH_INDEX", raising=False)
    return machine


@pytest.mark.parametrize(("driver", "gpu"), [("580.65.06\n580.65.06", True), (None, False)])
def test_kvikio_comes_with_a_driver(machine, tmp_path, driver, gpu):
    machine.driver_version = driver
    install(tmp_path, None, [])
    (call,) = machine.calls
    assert ("[gpu," in call) == gpu


def test_an_older_driver_gets_cuda_12_throughout(machine, tmp_path):
    machine.driver_version, machine.compute_cap = "550.54.15", "8.0"
    install(tmp_path, None, [])
    torch, rest, own = machine.calls
    assert "cu126 torch>=" in torch
    assert ("nvidia-dali-cuda120" in rest, "kvikio-cu12" in rest, "--no-deps" in own) == (True, True, True)
    assert not any(name in rest + (tmp_path / "constraints.txt").read_text() for name in ("cu13", "cuda13"))


@pytest.mark.parametrize(
    ("driver", "first_call"),
    [
        ("581.15", r"whl/cu130 torch==\S+\+cu130 torchvision==\S+\+cu130$"),
        ("560.94", "whl/cu126 torch>="),
        (None, "--editable"),
    ],
)
def test_windows_gets_a_torch_for_its_gpu(machine, tmp_path, driver, first_call):
    machine.platform, machine.driver_version, machine.compute_cap = "win32", driver, "8.6"
    install(tmp_path, None, [])
    assert machine.calls[0].startswith(str(tmp_path / "Scripts/python.exe"))
    assert re.search(first_call, machine.calls[0])


def test_the_packages_for_a_gpu_can_be_left_out_for_good(machine, tmp_path):
    machine.driver_version = "580.65.06"
    install(tmp_path, "none", [])
    install(tmp_path, None, ["gpu", "jax"])
    assert [bool(re.search(r"whl/cpu torch==\S+\+cpu ", call)) for call in machine.calls] == [True, False, False] * 2
    assert not re.search(r" (nvidia|kvikio|jax\[)", " ".join(machine.calls))
    with pytest.raises(SystemExit, match="holds the packages for the CPU alone"):
        install(tmp_path, 13, [])


def test_a_gpu_that_is_too_new_for_cuda_12_needs_the_newer_driver(machine, tmp_path):
    machine.driver_version, machine.compute_cap = "570.86.10", "12.0"
    with pytest.raises(SystemExit, match="driver 580"):
        install(tmp_path, None, [])


def test_a_login_nodes_choice_is_remembered_and_never_mixed(machine, tmp_path):
    install(tmp_path, 12, [])
    install(tmp_path, None, [])
    assert len(machine.calls) == 3
    install(tmp_path, None, ["jax"])
    assert "cuda120" in machine.calls[-2]
    with pytest.raises(SystemExit, match="holds the packages for CUDA 12"):
        install(tmp_path, 13, [])


@pytest.mark.parametrize(
    ("driver", "capabilities", "cuda"),
    [
        ("580.65.06", "9.0", 13),
        ("580.65.06", "7.5\n12.0", 13),
        ("580.65.06", "7.0", 12),
        ("581.15", "8.6\n6.1", 12),
        ("580.65.06", "[N/A]", 13),
        ("550.54.15", "9.0", 12),
        ("470.57.02", None, 12),
    ],
)
def test_cuda_13_needs_a_new_driver_and_no_old_gpu(machine, driver, capabilities, cuda):
    machine.driver_version, machine.compute_cap = driver, capabilities
    assert cuda_of_driver() == cuda


@pytest.mark.parametrize(
    ("cuda", "extras", "plugins"),
    [(13, ["jax"], ["jax[cuda13]"]), (12, ["jax"], ["jax[cuda12]"]), (None, ["jax"], []), (13, [], [])],
)
def test_jax_gets_the_plugin_for_the_chosen_cuda(machine, tmp_path, cuda, extras, plugins):
    install(tmp_path, cuda, extras)
    assert re.findall(r"jax\[\w+]", " ".join(machine.calls)) == plugins


def test_the_clones_venv_is_used_though_another_is_active(machine, tmp_path, monkeypatch):
    monkeypatch.setattr(tool, "REPOSITORY", tmp_path)
    monkeypatch.setattr(tool, "create", lambda venv, **_: venv.mkdir())
    monkeypatch.setattr("sys.argv", ["install.py"])
    machine.prefix, machine.base_prefix = "deeplabcut", "python"
    assert tool.install_as_asked("") == tmp_path / ".venv/bin/python"
    assert machine.calls[0].startswith(str(tmp_path / ".venv"))
