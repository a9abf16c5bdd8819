"""Store what a release writes, for the tests of every later one. A stored folder is never recorded again.

Run it from the repository's root, with that release's source first on the path:

    PYTHONPATH=CHECKOUT/src python -m tests.releases.record CHECKOUT tests/releases/COMMIT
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
from tests import darts, projects
from tests.cli.commands import command, predict, signalled_at, train
from tests.marked_videos import write_frames
from tests.releases import user_transforms

SMALL = "model.max_stride=4", "model.channels=4", "model.dilated_channels=0", "resume=true"
OPTIONS = *SMALL, "optimizer.lr=0.05", "augment=dlc", "trainer.val_check_interval=20"
STUDENT = (
    *("experiment=distil", "teacher=teacher.safetensors", "unlabelled.input=clip.mp4", "image_side=32", *SMALL),
    *("model.blocks=null", "model.width=1", "distillation.labeller.count=8", "trainer.val_check_interval=20"),
    *("distillation.labeller.min_confidence=0", "distillation.labeller.max_spread=1000"),
)
ANIMALS = (
    *(*darts.MULTI, "model.max_stride=4", "model.dilated_channels=0", "resume=true"),
    *("optimizer.lr=0.01", "detection.anchor=middle", "detection.scale=0.6"),
)
STEPS, INTERRUPTED_AT, ANIMAL_STEPS, PARTIAL_ROWS = 60, 53, 200, 17
VIDEO_TIME_NS = 1_700_000_000 * 10**9  # Predictions know their video by this too, and git does not keep it.
_LEFT_OUT = shutil.ignore_patterns("logs", "split.json", "*.png", "*.html", "locks", "run.lock", "predictions_*")


def write_dataset(root):
    projects.label_table(root, points=projects.make_points(20)).to_csv(root / "CollectedData.csv")
    return root


def losses_of(run_dir):
    return torch.load(Path(run_dir, "checkpoints/last.ckpt"), weights_only=True)["callbacks"]["Recorder"]["losses"]


def documented_names(checkout):
    """The dotted names in the manual, the examples, conf/ and the two scripts, and all that the API reference lists."""
    patterns = "README.md", "docs/*.md", "examples/**/*.*", "conf/**/*.yaml", "train.py", "predict.py"
    text = "\n".join(path.read_text() for each in patterns for path in checkout.glob(each) if path.suffix != ".pyc")
    names = set(re.findall(r"(?<![\w./])posefeed(?:\.[A-Za-z_]\w*)+", text))
    for module, members in re.findall(r"from (posefeed[\w.]*) import ([\w, ]+)", text):
        names |= {f"{module}.{member.split()[0]}" for member in members.split(",")}
    for name in re.findall(r"(?m)^::: (\S+)", text):
        names |= set(_members(name, _definition(checkout / "src", name)))
    return sorted(names)


def _definition(source, name):
    stem = source / name.replace(".", "/")
    for file in (stem.with_suffix(".py"), stem / "__init__.py"):
        if file.exists():
            return ast.parse(file.read_text())
    module, _, member = name.rpartition(".")
    return next(node for node in _definition(source, module).body if getattr(node, "name", "") == member)


def _members(name, node):
    for child in () if isinstance(node, ast.FunctionDef) else node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef) and not child.name.startswith("_"):
            yield f"{name}.{child.name}"
            yield from _members(f"{name}.{child.name}", child)


def record_programs(checkout, folder):
    shutil.copytree(checkout / "conf", folder / "clone/conf")
    for script in ("train.py", "predict.py"):
        shutil.copy(checkout / script, folder / "clone")
    (folder / "names.txt").write_text("\n".join(documented_names(checkout)) + "\n")


def record_interrupted(folder, name, options, losses):
    with signalled_at(INTERRUPTED_AT - 1, signal.SIGTERM):
        train("data", name, *options, steps=STEPS, status=143)
    shutil.copytree(name, folder / name, ignore=_LEFT_OUT)
    train("data", name, *options, steps=STEPS)
    (folder / losses).write_text(json.dumps(losses_of(name)))


def record_predictions(folder, name, run, video, *options):
    os.utime(video, ns=(VIDEO_TIME_NS, VIDEO_TIME_NS))
    shutil.copy(video, folder)
    predict(folder / run, video, f"output_dir={name}", *options)
    shutil.copytree(name, folder / name, ignore=_LEFT_OUT)


def record_partial(folder):
    (folder / "partial").mkdir()
    rows = Path("finished/clip.csv").read_text().splitlines(keepends=True)
    (folder / "partial/clip.partial.csv").write_text("".join(rows[: 3 + PARTIAL_ROWS]))
    finished = json.loads(Path("finished/clip.json").read_text())
    note = {key: finished[key] for key in ("format_version", "video", "identity")} | {"status": "partial"}
    (folder / "partial/clip.partial.json").write_text(json.dumps(note))


def record(checkout, folder):
    record_programs(checkout, folder)
    PersistentDataset(user_transforms.ITEMS, user_transforms.transforms(), folder / "cache").warm()
    frames = [projects.render(pose) for pose in projects.make_points(40)]
    write_frames("clip.mp4", frames, codec="libx264", options={"crf": "18"})
    write_dataset(Path("data"))

    record_interrupted(folder, "run", OPTIONS, "losses.json")
    (folder / "run/samples.safetensors").unlink()
    record_predictions(folder, "finished", "run", "clip.mp4", "overlay=true")
    record_partial(folder)

    for place in (Path(), folder):
        shutil.copy("run/model.safetensors", place / "teacher.safetensors")
    record_predictions(folder, "smoothed", "teacher.safetensors", "clip.mp4", "postprocess=smooth")
    command("report", "input=smoothed", f"output={folder / 'report.html'}")
    record_interrupted(folder, "student", STUDENT, "student_losses.json")
    record_predictions(folder, "by_student", "student", "clip.mp4")

    train(darts.write_darts(Path("darts")), "animals", *ANIMALS, steps=ANIMAL_STEPS)
    shutil.copytree("animals", folder / "animals", ignore=_LEFT_OUT)
    (folder / "animals/samples.safetensors").unlink()
    shutil.copy("darts/clip.mp4", "darts.mp4")
    record_predictions(folder, "tracked", "animals", "darts.mp4", "animals=2")

    for path in (*folder.rglob("*.json"), folder / "report.html"):
        path.write_text(path.read_text().replace(f"{folder}/", "").replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    checkout, folder = (Path(argument).absolute() for argument in sys.argv[1:])
    sys.path.insert(0, str(Path.cwd()))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["POSEFEED_CACHE_DIR"] = scratch
        record(checkout, folder)
