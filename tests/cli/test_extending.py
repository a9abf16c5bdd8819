"""docs/extending.md, followed to the letter in a copy of the repository's top level."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from tests import projects

REPOSITORY = Path(__file__).parents[2]


def script(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def test_a_model_a_loss_and_a_dataset_are_two_new_files_each(tmp_path, project):
    shutil.copytree(REPOSITORY / "conf", "conf")
    for name in ("train.py", "predict.py"):
        shutil.copy(REPOSITORY / name, name)
    files = re.findall(
        r"```\w+\n# (\S+\.(?:py|yaml))\n(.*?)```", (REPOSITORY / "docs/extending.md").read_text(), re.DOTALL
    )
    assert len(files) == 6
    for name, content in files:
        assert not Path(name).exists()
        Path(name).write_text(content)
    images = projects.write_images(tmp_path / "my data")
    np.savez("my data/points.npz", names=projects.NAMES, images=[path.name for path in images], points=projects.POINTS)

    ours = ["train.py", "model=tiny", "losses=huber", "dataset=npz", "dataset.path=my data/points.npz", "run_dir=run"]
    refused = script(*ours, "model.width=wide")
    assert (refused.returncode, refused.stderr) == (1, "Error: model.width is 'wide', but should be a valid integer.\n")
    trained = script(
        *ours, "model.width=12", "losses.huber.delta=2", "dataset.val_fraction=0.25", "trainer.max_steps=20"
    )
    assert trained.returncode == 0, trained.stderr
    assert json.loads(Path("run/metrics.json").read_text())["val"]["instances"] == 2
    losses = pd.read_csv("run/logs/version_0/metrics.csv")["train/huber"].dropna()
    assert losses.gt(0).all()

    predicted = script("predict.py", "checkpoint=run", f"input={project / 'videos'}", "output_dir=out")
    assert predicted.returncode == 0, predicted.stderr
    assert pd.read_csv("out/clip.csv", header=[0, 1, 2], index_col=0).dropna().shape == (40, 9)
