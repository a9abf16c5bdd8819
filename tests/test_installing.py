"""The package, installed into a new venv and used from another folder."""

import site
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from posefeed import read_tracks
from tests import projects
from tests.cli.commands import TINY
from tests.marked_videos import write_marked

REPOSITORY = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_trains_and_predicts(tmp_path, source):
    def call(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    if source == "wheel":
        call(sys.executable, "-m", "build", "--outdir", "dist", REPOSITORY)
        (requirement,) = tmp_path.glob("dist/*.whl")
    elif (REPOSITORY / ".git").exists():
        requirement = f"git+{REPOSITORY.as_uri()}"
    else:
        pytest.skip("this is not a git clone")
    call(sys.executable, "-m", "venv", "venv")
    programs = tmp_path / "venv/bin"
    call(programs / "pip", "install", "--no-deps", requirement)
    # The dependencies are gigabytes, so the new venv borrows this one's. The editable posefeed does not come along.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    assert call(programs / "python", "-c", "import posefeed; print(posefeed.__file__)").startswith(str(packages))

    projects.write_csv(tmp_path / "data")
    write_marked(tmp_path / "a.mp4", 5)
    call(
        programs / "posefeed",
        "train",
        "dataset=project",
        "dataset.root=data",
        "run_dir=run",
        "trainer.max_steps=2",
        *TINY,
    )
    call(programs / "posefeed", "predict", "checkpoint=run", "input=a.mp4", "output_dir=out")
    checkout = "dataset=project", "dataset.root=data", "run_dir=ours", "trainer.max_steps=2", *TINY
    call(sys.executable, REPOSITORY / "train.py", *checkout)
    call(sys.executable, REPOSITORY / "predict.py", "checkpoint=ours", "input=a.mp4", "output_dir=ours")
    installed, ours = (read_tracks(tmp_path / folder / "a.csv").keypoints for folder in ("out", "ours"))
    np.testing.assert_allclose(installed, ours, atol=0.01, equal_nan=False)
