"""Store what a release writes, for the tests of every later one. A stored folder is never recorded again.

Run it from the repository's root, with that release's source first on the path:

    PYTHONPATH=CHECKOUT/src python -m tests.releases.record CHECKOUT tests/releases/VERSION
"""

import ast
import json
import os
import re
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import torch

from posefeed import PersistentDataset
from posefeed.formats.predictions import read_predictions
from tests import projects
from tests.cli.commands import predict, signalled_at, train
from tests.marked_videos import write_frames
from tests.releases import user_transforms

OPTIONS = (
    "model.max_stride=4",
    "model.channels=4",
    "model.dilated_channels=0",
    "optimizer.lr=0.05",
    "augment=dlc",
    "trainer.val_check_interval=20",
    "resume=true",
)
STEPS, INTERRUPTED_AT, PARTIAL_ROWS = 60, 53, 17
VIDEO_TIME_NS = 1_700_000_000 * 10**9  # Predictions know their video by this too, and git does not keep it.


def write_dataset(root):
    projects.label_table(root, points=projects.make_points(20)).to_csv(root / "CollectedData.csv")
    return root


def losses_of(run_dir):
    return torch.load(Path(run_dir, "checkpoints/last.ckpt"), weights_only=True)["callbacks"]["Recorder"]["losses"]


def public_names(checkout):
    """Each module's public classes, functions and constants, and the deep imports of the docs."""
    names = []
    for path in sorted((checkout / "src").rglob("*.py")):
        module = ".".join(path.relative_to(checkout / "src").with_suffix("").parts).removesuffix(".__init__")
        for node in ast.parse(path.read_text()).body:
            targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", node)]
            defined = [
                getattr(each, "name", getattr(each, "id", "_")) for t in targets for each in getattr(t, "elts", [t])
            ]
            names += [f"{module}.{name}" for name in defined if name[0] != "_" and name not in ("log", "T")]
    for page in [*checkout.glob("docs/*.md"), *checkout.glob("examples/*.py")]:
        for module, members in re.findall(r"from (posefeed[\w.]*) import (.*)", page.read_text()):
            names += [f"{module}.{member}" for member in members.split(", ")]
    return sorted(set(names))


def record(checkout, folder):
    shutil.copytree(checkout / "conf", folder / "clone/conf")
    for script in ("train.py", "predict.py"):
        shutil.copy(checkout / script, folder / "clone")
    (folder / "names.txt").write_text("\n".join(public_names(checkout)) + "\n")
    PersistentDataset(user_transforms.ITEMS, user_transforms.transforms(), folder / "cache").warm()

    data = write_dataset(Path("data"))
    with signalled_at(INTERRUPTED_AT - 1, signal.SIGTERM):
        train(data, "run", *OPTIONS, steps=STEPS, status=143)
    shutil.copytree("run", folder / "run", ignore=shutil.ignore_patterns("logs", "samples.safetensors", "split.json"))
    train(data, "run", *OPTIONS, steps=STEPS)

    frames = [projects.render(pose) for pose in projects.make_points(40)]
    write_frames("clip.mp4", frames, codec="libx264", options={"crf": "18"})
    os.utime("clip.mp4", ns=(VIDEO_TIME_NS, VIDEO_TIME_NS))
    shutil.copy("clip.mp4", folder)
    predict(folder / "run", "clip.mp4", "overlay=true")
    shutil.copytree("out", folder / "finished")
    (folder / "partial").mkdir()
    rows = Path("out/clip.csv").read_text().splitlines(keepends=True)
    (folder / "partial/clip.partial.csv").write_text("".join(rows[: 3 + PARTIAL_ROWS]))
    finished = json.loads(Path("out/clip.json").read_text())
    note = {key: finished[key] for key in ("format_version", "video", "identity")} | {"status": "partial"}
    (folder / "partial/clip.partial.json").write_text(json.dumps(note))
    assert len(read_predictions(Path("out/clip.csv")).frames) == len(frames)
    (folder / "losses.json").write_text(json.dumps(losses_of("run")))
    for path in folder.rglob("*.json"):
        path.write_text(path.read_text().replace(f"{folder}/", "").replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    checkout, folder = (Path(argument).absolute() for argument in sys.argv[1:])
    sys.path.insert(0, str(Path.cwd()))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["POSEFEED_CACHE_DIR"] = scratch
        record(checkout, folder)
