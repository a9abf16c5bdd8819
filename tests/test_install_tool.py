"""`make install`'s choice of packages. The driver and pip are scripts that record or answer."""

import re
import sys

import pytest

from tools.install import cuda_of_driver, install


@pytest.fixture
def venv(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    # The Python is not bin/python, just as it is not on Windows.
    program(tmp_path, "python.exe", f'echo "$@" >> "{tmp_path}/calls"')
    monkeypatch.setattr(sys, "executable", str(tmp_path / "bin/python.exe"))
    return tmp_path


def program(venv, name, line):
    (venv / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
    (venv / "bin" / name).chmod(0o755)


def calls(venv):
    return (venv / "calls").read_text().splitlines()


@pytest.mark.parametrize(
    ("answer", "gpu"), [("echo 580.65.06; echo 580.65.06", True), ("echo no driver; exit 9", False)]
)
def test_kvikio_comes_with_a_driver(venv, answer, gpu):
    program(venv, "nvidia-smi", answer)
    install(venv, None, [])
    (call,) = calls(venv)
    assert ("[gpu," in call) == gpu


def test_an_older_driver_gets_cuda_12_throughout(venv):
    program(venv, "nvidia-smi", 'case "$1" in *compute_cap) echo 8.0;; *) echo 550.54.15;; esac')
    install(venv, None, [])
    torch, rest, own = calls(venv)
    assert "cu126 torch>=" in torch
    assert ("nvidia-dali-cuda120" in rest, "kvikio-cu12" in rest, "--no-deps" in own) == (True, True, True)
    assert not any(name in rest + (venv / "constraints-cuda12.txt").read_text() for name in ("cu13", "cuda13"))


def test_a_gpu_that_is_too_new_for_cuda_12_needs_the_newer_driver(venv):
    program(venv, "nvidia-smi", 'case "$1" in *compute_cap) echo 12.0;; *) echo 570.86.10;; esac')
    with pytest.raises(SystemExit, match="driver 580"):
        install(venv, None, [])


def test_a_login_nodes_choice_is_remembered_and_never_mixed(venv):
    install(venv, 12, [])
    install(venv, None, [])
    assert len(calls(venv)) == 3
    install(venv, None, ["jax"])
    assert "cuda120" in calls(venv)[-2]
    with pytest.raises(SystemExit, match="holds the packages for CUDA 12"):
        install(venv, 13, [])


@pytest.mark.parametrize(
    ("driver", "capabilities", "cuda"),
    [
        ("580.65.06", "echo 9.0", 13),
        ("580.65.06", "echo 7.5; echo 12.0", 13),
        ("580.65.06", "echo 7.0", 12),
        ("581.15", "echo 8.6; echo 6.1", 12),
        ("580.65.06", "echo '[N/A]'", 13),
        ("550.54.15", "echo 9.0", 12),
        ("470.57.02", "echo 'Field \"compute_cap\" is not a valid field to query.'; exit 2", 12),
    ],
)
def test_cuda_13_needs_a_new_driver_and_no_old_gpu(venv, driver, capabilities, cuda):
    program(venv, "nvidia-smi", f'case "$1" in *=driver_version) echo {driver};; *=compute_cap) {capabilities};; esac')
    assert cuda_of_driver() == cuda


@pytest.mark.parametrize(
    ("cuda", "extras", "plugins"),
    [(13, ["jax"], ["jax[cuda13]"]), (12, ["jax"], ["jax[cuda12]"]), (None, ["jax"], []), (13, [], [])],
)
def test_jax_gets_the_plugin_for_the_chosen_cuda(venv, cuda, extras, plugins):
    install(venv, cuda, extras)
    assert re.findall(r"jax\[\w+]", " ".join(calls(venv))) == plugins
