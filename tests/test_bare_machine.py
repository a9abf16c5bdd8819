"""`make test-gpu` in a Python that lacks DALI, OpenVINO and PyTables, and that can install nothing."""

import os
import re
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
import torch

REPOSITORY = Path(__file__).parents[1]
ABSENT = ("dali", "nvidia_dali", "openvino", "nncf", "tables", "_editable", "_posefeed")
TESTS = """
def test_that_runs():
    import torch

def test_that_needs_openvino():
    import openvino

def test_that_is_broken():
    import misspelt
"""

pytestmark = pytest.mark.slow


def link_packages(source, target):
    target.mkdir(exist_ok=True)
    for path in source.iterdir():
        if path.name == "nvidia":
            link_packages(path, target / path.name)
        elif not path.name.startswith(ABSENT):
            (target / path.name).symlink_to(path)


@pytest.fixture(scope="module")
def make_test_gpu(tmp_path_factory):
    """Return a function that runs the target with a Python whose packages are links to most of this one's."""
    python = tmp_path_factory.mktemp("bare")
    venv.create(python, symlinks=True)
    link_packages(Path(sysconfig.get_path("purelib")), *python.glob("lib/*/site-packages"))
    script = python / "bin/posefeed"
    script.write_text("#!/usr/bin/env python3\nfrom posefeed.cli.main import main\nmain()\n")
    script.chmod(0o755)
    paths = {"PATH": f"{python / 'bin'}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": str(REPOSITORY / "src")}

    def run(*variables):
        command = ["make", "test-gpu", f"VENV={python / 'none'}", "PYTHON=false", *variables]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(command, cwd=REPOSITORY, env=os.environ | paths, **options)

    return run


def test_it_runs_what_it_can_and_lists_the_rest(make_test_gpu, tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_dali.py").write_text("import nvidia.dali")
    shutil.copy(REPOSITORY / "tests/conftest.py", tmp_path)
    result = make_test_gpu("ACCELERATOR=cpu", f"GPU_TESTS={tmp_path}")
    statuses = dict(re.findall(r"(?m)^(Model|DALI|OpenVINO) +(\w+)", result.stdout))
    assert statuses == {"Model": "ok", "DALI": "absent", "OpenVINO": "absent"}, result.stdout
    assert re.search(r"SKIPPED .*test_dali.py.*nvidia.dali is not installed", result.stdout)
    assert re.search(r"SKIPPED .*test_some.py.*openvino is not installed", result.stdout)
    assert re.search(r"FAILED .*test_that_is_broken", result.stdout)
    assert "1 failed, 1 passed, 2 skipped" in result.stdout
    assert result.returncode


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_it_fails_without_a_gpu(make_test_gpu):
    result = make_test_gpu()
    assert "asked to use a GPU, but torch finds none" in result.stdout
    assert result.returncode
