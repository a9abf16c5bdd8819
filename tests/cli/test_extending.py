"""docs/extending.md, followed to the letter in a copy of the repository's top level."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import posefeed
from posefeed import read_tracks
from tests import projects

REPOSITORY = Path(__file__).parents[2]


def script(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.slow
def test_each_component_is_two_new_files(tmp_path, project):
    shutil.copytree(REPOSITORY / "conf", "conf")
    for name in ("train.py", "predict.py"):
        shutil.copy(REPOSITORY / name, name)
    files = re.findall(
        r"```\w+\n# (\S+\.(?:py|yaml))\n(.*?)```", (REPOSITORY / "docs/extending.md").read_text(), re.DOTALL
    )
    assert len(files) == 12
    for name, content in files:
        assert not Path(name).exists()
        Path(name).write_text(content)
    images = projects.write_images(tmp_path / "my data")
    np.savez("my data/points.npz", names=projects.NAMES, images=[path.name for path in images], points=projects.POINTS)

    ours = ["train.py", "model=tiny", "losses=huber", "dataset=npz", "dataset.path=my data/points.npz", "run_dir=run"]
    ours += ["precompile=false"]
    refused = script(*ours, "model.width=wide")
    assert (refused.returncode, refused.stderr) == (1, "Error: model.width is 'wide', but should be a valid integer.\n")
    trained = script(
        *ours,
        "model.width=12",
        "cache=dict",
        "losses.huber.delta=2",
        "dataset.val_fraction=0.25",
        "trainer.max_steps=20",
    )
    assert trained.returncode == 0, trained.stderr
    assert json.loads(Path("run/metrics.json").read_text())["paths"]["cache"]["name"] == "DictCache"
    losses = pd.read_csv("run/logs/version_0/metrics.csv")["train/huber"].dropna()
    assert losses.gt(0).all()

    measured = posefeed.evaluate("dataset=npz", "dataset.path=my data/points.npz", config_dir="conf", checkpoint="run")
    assert (measured["frames"], measured["missing"]) == (len(images), 0)

    own = "writers=[csv,speed]", "writers.speed.keypoint=2", "postprocess=confident", "runtime=torch"
    predicted = script("predict.py", "checkpoint=run", f"input={project / 'videos'}", "output_dir=out", *own)
    assert predicted.returncode == 0, predicted.stderr
    assert pd.read_csv("out/clip.csv", header=[0, 1, 2], index_col=0).dropna().shape == (40, 9)
    raw, confident = read_tracks("out/clip.csv"), read_tracks("out/confident/clip.csv")
    np.testing.assert_allclose(np.loadtxt("out/clip_speed.txt"), np.hypot(*np.diff(raw.keypoints[:, 0, 2], axis=0).T))
    assert (np.isnan(confident.keypoints[..., 0]) == (raw.confidence < 0.5)).all()
