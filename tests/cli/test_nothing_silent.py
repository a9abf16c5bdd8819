"""Mistakes and changes that would otherwise give a wrong model or a wrong error without a word."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Callback
from PIL import Image
from torch import nn

from posefeed import Predictor
from posefeed.api.overrides import quote_overrides
from posefeed.errors import InputError
from tests import projects
from tests.cli.commands import command, last_weights, like, predict, read, signalled_at, train
from tests.cli.test_predict import write_boxes


class NanAtValidation(Callback):
    def __init__(self, until_step: int):
        self.until_step = until_step

    def on_validation_start(self, trainer, module):
        self.bias = module.model.head.bias.data.clone()
        if trainer.global_step <= self.until_step:
            module.model.head.bias.data.fill_(torch.nan)

    def on_validation_end(self, trainer, module):
        module.model.head.bias.data.copy_(self.bias)


def test_the_best_finite_validation_wins(project):
    options = f"+callbacks.nan._target_={__name__}.NanAtValidation", "trainer.val_check_interval=1"
    train(project, "run", *options, "+callbacks.nan.until_step=1", steps=3)
    errors = pd.read_csv("run/logs/version_0/metrics.csv")["val/pixel_error_mean"]
    assert read("run/metrics.json")["val"]["pixel_error_mean"] == pytest.approx(errors.min(), abs=1e-3)
    assert "no validation error was finite" in train(
        project, "never", *options, "+callbacks.nan.until_step=9", status=1
    )


def test_an_error_on_frames_that_were_trained_on_comes_with_a_warning(project, trained):
    assert "was trained on" not in train(project, "same", *like(trained), "dataset.labels=heldout.csv")
    log = train(project, "run", *like(trained), "dataset.val_fraction=0.5")
    overlap = set(read("run/split.json")["val"]) & set(read(trained / "split.json")["train"])
    assert f"was trained on {len(overlap)} of the validation frames" in log
    assert "was trained on" not in predict(trained, project / "heldout.csv")
    count = len({*read(trained / "split.json")["train"], *read("same/split.json")["train"]})
    assert f"was trained on {count} of the frames" in predict("same", project / "CollectedData.csv")


def test_resuming_names_what_has_changed(project):
    shutil.copytree(project, "data")
    write_boxes("data/bboxes/007_bbox.csv", [[10, 5, 50, 70]] * 40)
    options = "dataset.crop=boxes", "resume=true"
    with signalled_at(0):
        train("data", "run", *options, status=130)
    assert "optimizer.eps was 1e-08, and is now 0.1" in train("data", "run", *options, "+optimizer.eps=0.1", status=1)
    write_boxes("data/bboxes/007_bbox.csv", [[12, 5, 50, 70]] * 40)
    assert "boxes has changed" in train("data", "run", *options, status=1)
    write_boxes("data/bboxes/007_bbox.csv", [[10, 5, 50, 70]] * 40)
    image = Path(read("run/split.json")["train"][0])
    original = image.read_bytes()
    Image.open(image).rotate(180).save(image)
    assert "training images has changed" in train("data", "run", *options, status=1)
    image.write_bytes(original)
    assert "Resuming from" in train("data", "run", *options, "+optimizer.eps=1e-8")


def test_changed_test_labels_are_measured_again(project):
    shutil.copytree(project, "data")
    options = "dataset.test_labels=heldout.csv", "resume=true"
    train("data", "run", *options)
    before, model = read("run/metrics.json"), Path("run/model.safetensors").read_bytes()
    table = pd.read_csv("data/heldout.csv", header=[0, 1, 2], index_col=0)
    (table + 7).to_csv("data/heldout.csv")
    train("data", "run", *options)
    after = read("run/metrics.json")
    assert after["test"]["pixel_error_mean"] != before["test"]["pixel_error_mean"]
    assert (after["val"], after["steps"]) == (before["val"], 2)
    assert Path("run/model.safetensors").read_bytes() == model


@pytest.mark.parametrize("model", ["heatmap", "context"])
@pytest.mark.parametrize("order", [[2, 0, 1], [1, 0]])
def test_init_from_follows_the_keypoints_names(project, model, order):
    train(project, "old", f"model={model}")
    names = ",".join(f"'{projects.NAMES[k]}'" for k in order)
    train(project, "run", f"model={model}", "init_from=old", f"dataset.keypoints=[{names}]", "optimizer.lr=0")
    old, new = (Predictor.load(run, runtime="torch").model_file.weights for run in ("old", "run"))
    per_keypoint = [key for key in old if old[key].shape[:1] == (3,) and "backbone" not in key]
    assert len(per_keypoint) >= 2
    for key in per_keypoint:
        torch.testing.assert_close(new[key], old[key][order], rtol=0, atol=0)


@pytest.mark.parametrize("freezes", [True, False])
def test_init_from_freezes_the_early_layers(project, trained, freezes):
    train(project, "run", *like(trained), f"freeze_after_init={freezes}")
    old, key = Predictor.load(trained, runtime="torch").model_file.weights, "backbone.network.conv1.0.weight"
    assert torch.equal(last_weights("run")[f"model.{key}"], old[key]) == freezes


def test_a_crop_model_gets_the_boxes_of_its_training_or_none_at_all(project):
    shutil.copytree(project, "data")
    write_boxes("data/my boxes/007_bbox.csv", [[10 + n % 3, 5, 50, 70] for n in range(40)])
    train("data", "run", "dataset.bbox=my boxes")
    Path("data").rename("moved")
    predict("run", "moved/CollectedData.csv")
    again, in_training = (
        pd.read_csv(path, header=[0, 1, 2], index_col=0).rename(index=lambda name: Path(name).name)
        for path in ("out/CollectedData_predictions.csv", "run/predictions_val.csv")
    )
    pd.testing.assert_frame_equal(again.loc[in_training.index], in_training, atol=0.01)
    with pytest.raises(InputError, match="needs boxes"):
        Predictor.load("run", runtime="torch").predict_video(project / "videos/clip.MP4")


def test_a_detector_with_a_model_of_two_animals_names_them(project, trained):
    projects.write_two_animals(Path("data"))
    train("data", "run", "dataset.crop=keypoints")
    assert "knows ann, bob, but a detector finds one" in predict("run", project / "videos", f"detector={trained}")


class StillLoss(nn.Module):
    def on_video(self, track):
        return 1 + 0 * track.points.sum()


class StillAndLabelledLoss(StillLoss):
    def forward(self, prediction, batch):
        return 2 + 0 * prediction.keypoints.sum()


@pytest.mark.parametrize(("loss", "value"), [("StillLoss", 1), ("StillAndLabelledLoss", 3)])
def test_a_video_loss_may_be_a_module(project, loss, value):
    train(project, "run", f"+losses.still._target_={__name__}.{loss}")
    assert pd.read_csv("run/logs/version_0/metrics.csv")["train/still"].dropna().tolist() == [value]


def test_valid_overrides_reach_hydra_unchanged():
    single = ["+model.drop_path=0.1", "+model.use_labels=false", "+model.my-key=1", "+a.file=null", "~model.my-key"]
    assert quote_overrides(["--cfg", "job", *single]) == [*single, "--cfg", "job"]
    swept = ["+model.drop_path=interval(0,0.3)", "+model.output=1,2", "checkpoint=choice(a,b)", "-m"]
    assert quote_overrides(swept) == swept


@pytest.mark.parametrize(
    "override",
    ["model._target_=null", "optimizer._target_=3", "optimizer.lr=nan", "augment.rotation=inf", "augment.rotation=nan"]
    + [f"{key}={10**24}" for key in ("dataset.repeat", "loader.batch_size", "trainer.max_steps", "model.channels")],
)
def test_an_odd_value_in_training_is_refused_by_its_key(project, override):
    assert override.partition("=")[0] in train(project, "run", override, status=1)


@pytest.mark.parametrize("key", ["stride", "batch_size", "start", "stop", "frames_to_label"])
def test_a_huge_number_in_predicting_is_refused_by_its_key(key):
    assert re.match(f"Error: {key} is", command("predict", "checkpoint=a", "input=b", f"{key}={10**24}", status=1))


def test_a_dollar_in_a_new_path_is_explained_and_can_be_escaped(project, trained):
    assert "write \\${" in predict(trained, project / "videos", "output_dir=out${x}", status=1)
    predict(trained, project / "videos", "output_dir=out\\${x}")
    assert np.isfinite(pd.read_csv("out${x}/clip.csv", skiprows=2)["x"]).all()
