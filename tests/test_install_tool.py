"""`make install`'s choice of packages. The driver and pip are scripts that record or answer."""

import pytest

from tools.install import install


@pytest.fixture
def venv(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    program(tmp_path, "python", f'echo "$@" >> "{tmp_path}/calls"')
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
    program(venv, "nvidia-smi", "echo 550.54.15")
    install(venv, None, [])
    torch, rest, own = calls(venv)
    assert "cu126 torch>=" in torch
    assert ("nvidia-dali-cuda120" in rest, "kvikio-cu12" in rest, "--no-deps" in own) == (True, True, True)
    assert not any(name in rest + (venv / "constraints-cuda12.txt").read_text() for name in ("cu13", "cuda13"))


def test_a_login_nodes_choice_is_remembered_and_never_mixed(venv):
    install(venv, 12, [])
    install(venv, None, [])
    assert len(calls(venv)) == 3
    install(venv, None, ["jax"])
    assert "cuda120" in calls(venv)[-2]
    with pytest.raises(SystemExit, match="holds the packages for CUDA 12"):
        install(venv, 13, [])
