"""What the plan decides reaches the run, and the last steps learn from all the labels."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from posefeed import read_labels
from posefeed.runs.ensembles import open_models
from posefeed.runs.model_file import ModelFile
from posefeed.training.module import PoseModule
from tests import projects
from tests.cli.commands import (
    TINY,
    assert_same_weights,
    before_step,
    command,
    predict,
    read,
    signalled_at,
    train,
)
from tests.marked_videos import write_frames

ALL = "trainer.learn_all=0.5", "trainer.val_check_interval=6", "loader.batch_size=8", "resume=true"


def config_of(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


@pytest.fixture(scope="module")
def learnt_all(project, tmp_path_factory):
    """A run, and the rows of the labels that each of its steps has learnt from."""
    run_dir, rows, usual = tmp_path_factory.mktemp("all"), [], PoseModule.training_step

    def step(module, batch):
        rows.append(batch[0]["index"].tolist())
        return usual(module, batch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PoseModule, "training_step", step)
        train(project, run_dir, *ALL, steps=24)
    return run_dir, rows


def test_the_error_is_measured_before_the_validation_frames_are_learnt(project, learnt_all):
    run, rows = learnt_all
    split, metrics = read(run / "split.json"), read(run / "metrics.json")
    assert np.max(rows[:12]) == len(split["train"]) - 1
    assert np.max(rows[12:]) == 39
    history = torch.load(run / "checkpoints/last.ckpt")["callbacks"]["Recorder"]["validations"]
    assert [step for step, *_ in history] == [6, 12]
    assert (metrics["val_step"], metrics["best_step"]) == (12, 24)
    assert metrics["val"]["pixel_error_mean"] == pytest.approx(history[-1][1], rel=1e-3)

    final, measured = ModelFile.open(run), ModelFile.open(run / "checkpoints/validated.safetensors")
    labels = read_labels(project / "CollectedData.csv")
    assert [each.card.count_trained_on(labels) for each in (measured, final)] == [len(split["train"]), 40]
    assert final.card.confidence == measured.card.confidence is not None
    assert not torch.equal(final.weights["head.weight"], measured.weights["head.weight"])


@pytest.mark.parametrize("step", [11, 15])
def test_such_a_run_resumes_to_the_same_weights_and_figure(project, learnt_all, step):
    with signalled_at(step):
        train(project, "run", *ALL, steps=24, status=130)
    train(project, "run", *ALL, steps=24)
    assert_same_weights("run", learnt_all[0])
    assert read("run/metrics.json")["val"] == read(learnt_all[0] / "metrics.json")["val"]


def test_frames_that_were_learnt_never_validate_again(project):
    train(project, "run", *ALL, steps=12)
    before = read("run/metrics.json")["val"]
    assert "has learnt from its validation frames" in train(
        project, "run", *ALL, "trainer.learn_all=0", steps=36, status=1
    )
    train(project, "run", *ALL, steps=36)
    assert (read("run/metrics.json")["val_step"], read("run/metrics.json")["val"]) == (6, before)


def test_a_new_run_starts_from_the_weights_that_have_not_seen_its_validation_frames(project, learnt_all):
    assert "was trained on" not in train(project, "first", f"init_from={learnt_all[0]}")
    assert "was trained on" in train(project, "second", f"init_from={learnt_all[0] / 'model.safetensors'}")


def test_a_sweep_teaches_with_the_weights_that_have_not_seen_their_validation_frames(learnt_all):
    shutil.copytree(learnt_all[0], "sweep/0")
    assert open_models("sweep", validated=True).path.name == "validated.safetensors"
    assert open_models("sweep").path.name == "model.safetensors"


def test_a_backbone_learns_at_its_share_of_the_rate_and_keeps_its_depthwise_weights(project):
    def look(module):
        groups = module.trainer.optimizers[0].param_groups
        trained = {weights for group in groups for weights in group["params"]}
        seen.extend(
            [
                [group["initial_lr"] for group in groups],
                [name for name, p in module.named_parameters() if p not in trained],
            ]
        )

    seen, network = [], ("model.backbone=test_convnext", "model.frozen_stride=0")
    train(project, "first", *network)
    with before_step(0, look):
        train(project, "run", *network, "init_from=first", "model.freeze_depthwise=true", "model.backbone_lr=0.25")
    assert seen[0] == [4e-3, 1e-3]
    assert seen[1]
    assert all("conv_dw" in name for name in seen[1])


def test_a_bad_value_is_named_before_the_plan_computes_with_it(project):
    log = command("check", "dataset=project", f"dataset.root={project}", "trainer.max_steps=many", status=1)
    assert "trainer.max_steps is 'many'" in log


def test_the_plain_command_zooms_in_on_a_small_animal_and_writes_one_animals_table():
    root, size = Path("rig"), (300, 400)
    points = projects.make_points(12) + np.random.default_rng(0).uniform(0, 220, (12, 1, 2))
    table = projects.label_table(root, points=points)
    frames = [projects.render(pose, size) for pose in points]
    for path, frame in zip(table.index, frames, strict=True):
        projects.Image.fromarray(frame).save(root / path)
    table.to_csv(root / "CollectedData.csv")
    write_frames(Path("clip.mp4"), frames, codec="libx264", options={"crf": "4"}, pix_fmt="yuv444p")

    assert "detection.animals=one: The animal fits in" in command("check", "dataset=project", "dataset.root=rig", *TINY)
    assert "show the rig without the animal" in train(root, "run")
    config = config_of("run")
    assert (config["detection"]["animals"], config["augment"]["any_angle"], config["augment"]["flip"]) == (
        "one",
        1,
        0.5,
    )
    assert config["detection"]["crop_side"] == ModelFile.open("run").card.detection.crop_side
    predict("run", "clip.mp4")
    rows = [line.partition(",")[0] for line in Path("out/clip.csv").read_text().splitlines()]
    assert rows == ["scorer", "bodyparts", "coords", *map(str, range(12))]
