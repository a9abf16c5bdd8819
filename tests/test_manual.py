"""The manual builds, and its commands and its notebook run. Only the models are made smaller, to save time."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from posefeed import read_labels, read_tracks
from posefeed.demo.project import ensure_demo_project
from tests.cli.commands import REPOSITORY, TINY

pytestmark = pytest.mark.slow
SMALL = [*TINY, "image_side=64", "trainer.max_steps=150", "optimizer.lr=0.02"]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """What `make demo` leaves, which test_demo runs."""
    for name in ("train.py", "predict.py", "conf", "examples"):
        (shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy)(REPOSITORY / name, tmp_path / name)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/activate").write_text(f'PATH="{Path(sys.executable).parent}:$PATH"')
    ensure_demo_project(tmp_path / "outputs/demo_project")
    monkeypatch.chdir(tmp_path)


def run_commands_of(page):
    script = "".join(re.findall(r"```bash\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL))
    script = re.sub(r"(?m)^python train.py .*", rf"\g<0> {' '.join(SMALL)}", script)
    script = re.sub(r"(?m)^(git clone|cd posefeed|make demo).*", "", script)
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_readmes_commands(clone):
    Path("MY_PROJECT").symlink_to("outputs/demo_project")
    run_commands_of("README.md")
    assert len(read_tracks("outputs/tracks/unseen.csv")) == 300


def test_the_tutorials_commands(clone):
    run_commands_of("docs/tutorial.md")
    assert len(read_labels("my_project")) == 45
    tracks, truth = (
        read_tracks("outputs/tracks/smoothed/unseen.csv"),
        read_tracks("outputs/demo_project/truth/unseen.csv"),
    )
    true_points = truth.keypoints[:, :, list(map(truth.keypoint_names.index, tracks.keypoint_names))]
    assert np.nanmedian(np.linalg.norm(tracks.keypoints - true_points, axis=-1)) < 10
    assert "After smoothing" in Path("outputs/tracks/report.html").read_text()


def test_the_notebook(clone, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = nbformat.read("examples/demo.ipynb", as_version=4)
    for cell in notebook.cells:
        cell.source = cell.source.replace('train("experiment=demo"', f'train("experiment=demo", *{SMALL}')
    NotebookClient(notebook, timeout=900).execute()
    assert "image/png" in notebook.cells[-1].outputs[-1].data


def test_the_manual_builds_with_no_broken_link(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path], cwd=REPOSITORY, check=True
    )
    assert "Load a trained model." in (tmp_path / "api.html").read_text()
    assert "split_seed" in (tmp_path / "configuration.html").read_text()
    for link in re.findall(r"]\((?!http)([^)#]+)", (REPOSITORY / "README.md").read_text()):
        assert (REPOSITORY / link).exists()
