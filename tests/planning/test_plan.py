from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from posefeed.api.overrides import compose, default_conf
from posefeed.builders.schema import TrainConfig
from posefeed.core.components import flattened
from posefeed.data.absence import with_absences
from posefeed.formats.labels import Labels
from posefeed.planning.budgets import BUDGETS
from posefeed.planning.plan import Plan
from posefeed.planning.rules import RESNET, follow_rules
from posefeed.planning.survey import Survey

NAMES = ["nose", "ear_left", "ear_right", "tail"]
BODY = np.array([[-40, 0], [-25, 10], [-25, -10], [40, 0]])  # It always faces left.
ROAMING = Survey(frame=(480, 640), crop=(160, 160), travel=(4, 3), has_sides=True)


def labels_at(folder, places, size=(480, 640), names=NAMES, sessions=1):
    paths = [folder / f"day{row % sessions}" / f"img{row}.png" for row in range(len(places))]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        Image.new("1", size[::-1]).save(path)
    return Labels.from_arrays(names, paths, BODY + np.array(places)[:, None])


def plan_for(survey, *overrides, begun=None, earlier=None, has_gpu=False):
    plan = Plan(TrainConfig.read(compose(default_conf(), "train", ["run_id=1", *overrides])).model_dump(), begun or {})
    follow_rules(plan, survey, earlier_backbone=earlier, has_gpu=has_gpu, has_bfloat16=not has_gpu)
    return plan


def chosen(plan):
    return plan["detection.animals"], plan["augment.any_angle"], plan["augment.flip"]


@pytest.mark.parametrize(
    ("size", "reach", "expected"),
    [
        ((480, 640), (250, 180), ("one", 1, 0.5)),  # An open field, in which every labelled mouse faces left.
        ((480, 640), (250, 5), ("one", 0.2, 0.5)),  # A ladder.
        ((60, 1600), (700, 5), ("one", 0, 0.5)),  # A runway that is narrower than the animal is long.
        ((480, 640), (10, 10), ("one", 0, 0)),  # A small eye.
        ((120, 120), (10, 10), ("none", 0, 0)),  # A fixed animal that fills the frame.
    ],
)
def test_the_plan_follows_the_animals_size_and_where_it_walks(tmp_path, size, reach, expected):
    places = np.divide(size[::-1], 2) + np.random.default_rng(0).uniform(-1, 1, (30, 2)) * reach
    assert chosen(plan_for(Survey.of(labels_at(tmp_path, places, size)))) == expected


def test_a_camera_that_was_moved_between_sessions_is_no_walk(tmp_path):
    labels = labels_at(tmp_path, [(100, 100), (500, 120), (300, 400)] * 4, sessions=3)
    assert chosen(plan_for(Survey.of(labels))) == ("one", 0, 0)


def test_labels_far_outside_the_image_are_left_to_the_check(tmp_path):
    assert Survey.of(labels_at(tmp_path, [(1e30, 100)] * 3)) == Survey()


def test_frames_are_not_mirrored_unless_the_sides_are_known(tmp_path):
    places = np.random.default_rng(0).uniform(100, 400, (20, 2))
    survey = Survey.of(labels_at(tmp_path, places, names=["nose", "ear1", "ear2", "tail"]))
    assert plan_for(survey)["augment.flip"] == 0
    assert plan_for(survey, "dataset.flip_pairs=[[ear1,ear2]]")["augment.flip"] == 0.5


def test_a_given_key_overrules_the_plan_and_later_rules_follow_it():
    plan = plan_for(ROAMING, "detection.animals=none", "augment.any_angle=0", "model.backbone=resnet34")
    assert chosen(plan) == ("none", 0, 0.5)
    assert (plan["image_side"], plan["model.frozen_stride"], plan["trainer.precision"]) == (256, 4, "auto")
    assert not plan["model.label_offset"]
    assert not any("detection.animals" in line for line in plan.lines)
    assert plan_for(ROAMING, "augment=mild")["augment.any_angle"] == 0


@pytest.mark.parametrize("override", ["model=context", "losses=semi_supervised", "dataset.crop=keypoints"])
def test_what_cannot_use_a_detector_gets_none(override):
    assert plan_for(ROAMING)["detection.animals"] == "one"
    assert plan_for(ROAMING, override)["detection.animals"] == "none"


def test_the_backbone_fits_the_weights_that_it_starts_from():
    assert plan_for(ROAMING)["model.backbone"] == BUDGETS["cpu"].backbone
    assert plan_for(ROAMING, earlier="resnet34")["model.backbone"] == "resnet34"
    for override in ("model.pretrained=resnet18.safetensors", "model.blocks=1", "experiment=distil"):
        assert plan_for(ROAMING, override)["model.backbone"] == RESNET


@pytest.mark.parametrize("model", ["heatmap", "context", "multiview", "multiview_context", "multi_animal"])
def test_a_gpu_gets_a_larger_recipe_and_every_model_keeps_the_rest_of_its_own(model):
    survey = replace(ROAMING, crop=(100, 100))
    small, large = (flattened(plan_for(survey, f"model={model}", has_gpu=has_gpu).config) for has_gpu in (False, True))
    sizes = {"image_side", "loader.batch_size", "trainer.steps_scale"}
    assert all(large[key] > small[key] for key in sizes)
    others = {key for key in small if small[key] != large[key]} - sizes
    assert others == {"sized_for", "model.backbone", "trainer.precision"}
    assert flattened(plan_for(survey, f"model={model}", "experiment=gpu", has_gpu=True).config) == large
    asked = plan_for(survey, f"model={model}", "experiment=gpu")
    assert all(asked[key] == large[key] for key in (*sizes, "model.backbone"))


def test_a_student_is_as_small_on_a_gpu_and_a_resumed_run_keeps_its_size():
    small, large = (plan_for(ROAMING, "experiment=distil", has_gpu=has_gpu) for has_gpu in (False, True))
    assert (large.config["model"], large["image_side"]) == (small.config["model"], small["image_side"])
    assert plan_for(ROAMING, has_gpu=True, begun={"sized_for": "cpu"})["model.backbone"] == BUDGETS["cpu"].backbone


def test_a_resumed_runs_values_come_before_the_rules_and_after_given_keys():
    begun = {"model.backbone": RESNET, "augment.flip": 0, "augment.scale": 0.12}
    plan = plan_for(ROAMING, "augment.scale=0.3", begun=begun)
    assert [plan[key] for key in begun] == [RESNET, 0, 0.3]


@pytest.mark.parametrize(
    "override",
    [
        "trainer.keep=best",
        "callbacks=early_stopping",
        "dataset.fold=0",
        "trainer.max_steps=100",
        "losses.heatmap._target_=mine.Loss",
    ],
)
def test_validation_frames_are_not_learnt_where_they_are_still_needed(override):
    assert plan_for(ROAMING)["trainer.learn_all"] > 0
    assert plan_for(ROAMING, override)["trainer.learn_all"] == 0


@pytest.mark.parametrize("moves", [True, False])
def test_an_empty_frame_teaches_absence_only_if_its_picture_shows_no_animal(tmp_path, moves):
    random = np.random.default_rng(0)
    floor, paths = random.uniform(80, 120, (160, 160)), [tmp_path / f"img{row}.png" for row in range(16)]
    points = random.integers(20, 140, (16, 1, 2)) if moves else random.integers(76, 84, (16, 1, 2))
    for row, (path, [(x, y)]) in enumerate(zip(paths, points, strict=True)):
        image = floor + random.normal(0, 3, floor.shape)
        image[y - 8 : y + 8, x - 8 : x + 8] += 100 * (row < 12)  # The last four have no animal.
        Image.fromarray(image.astype(np.uint8)).save(path)
    labels = Labels.from_arrays(["nose"], paths, np.where(np.arange(16)[:, None, None] < 10, points, np.nan))

    def absent(meaning):
        return np.flatnonzero(with_absences(labels, meaning).hidden).tolist()

    assert absent("auto") == [12, 13, 14, 15]
    assert absent("absent") == [10, 11, 12, 13, 14, 15]
    assert absent("unlabelled") == []
