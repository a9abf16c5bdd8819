import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from posefeed import Predictor, read_labels
from posefeed.distillation.rival import Rival
from posefeed.distillation.teacher import Teacher
from posefeed.runs.model_file import ModelFile
from posefeed.runtimes.ensemble import Augmented
from posefeed.video.reader import VideoReader
from tests import projects
from tests.cli.commands import assert_same_weights, command, like, read, signalled_at, train
from tests.marked_videos import write_frames

POINTS = projects.make_points(120)
STUDENT = (
    "experiment=distil",
    "model.blocks=null",
    "model.width=1",
    "model.dilated_channels=96",
    "distillation.labeller.passes=2",
)


@pytest.fixture(scope="module")
def filmed(project, tmp_path_factory):
    """The labels are the first forty frames of a video of their folder's name, and another video moves smoothly."""
    root = shutil.copytree(project, tmp_path_factory.mktemp("filmed") / "lab", ignore=shutil.ignore_patterns("*.MP4"))
    for name, points in (("007", POINTS[:60]), ("walk", walk())):
        frames = list(map(projects.render, points))
        write_frames(root / f"videos/{name}.mp4", frames, codec="libx264", options={"crf": "4"}, pix_fmt="yuv444p")
    return root


def walk():
    return np.array([[48, 24], [36, 40], [60, 40]]) + 5 * np.sin(
        np.arange(60)[:, None, None] / 9 + np.arange(6).reshape(3, 2)
    )


def distil(root, run_dir, teacher, *overrides, **options):
    split = "dataset.test_labels=heldout.csv", "dataset.split_method=shuffle"
    return train(root, run_dir, *STUDENT, *split, *([f"teacher={teacher}"] if teacher else []), *overrides, **options)


def test_a_student_gets_right_and_varied_labels_and_none_near_held_out_frames(filmed, trained):
    log = distil(filmed, "student", trained, "distillation.labeller.count=30", "distillation.labeller.near=3")
    poses, split = read("student/model_labels.json")["poses"], read("student/split.json")
    assert len(poses) == 30
    assert "teacher was trained on" not in log
    on_walk = [pose for pose in poses if pose["video"] == 1]
    found = np.array([[point or [np.nan] * 2 for point in pose["points"]] for pose in on_walk])
    assert np.nanmean(np.linalg.norm(found - walk()[[pose["frame"] for pose in on_walk]], axis=-1)) < 1.5
    assert np.ptp([pose["frame"] for pose in on_walk]) > 40
    assert min(pose["frame"] for pose in poses if pose["video"] == 0) > 39 + 3
    assert [len(split[name]) for name in ("train", "val", "test")] == [29, 3, 8]
    assert read("student/metrics.json")["val"]["instances"] == 3


def test_a_poor_student_gives_way_to_its_teacher_and_can_go_on_training(filmed, trained):
    few = "distillation.labeller.count=30", "resume=true", "image_size=[32,48]"
    assert "So the teacher is the run's model" in distil(filmed, "run", trained, *few)
    metrics = read("run/metrics.json")
    assert ModelFile.open("run").digest == ModelFile.open(trained).digest
    assert metrics["test"] == read(trained / "metrics.json")["test"]
    assert metrics["distillation"]["student"]["mean in video"] > 2 * metrics["distillation"]["teacher"]["mean in video"]
    assert len(read("run/model_labels.json")["unseen"]) == 5
    assert "checkpoint=RUN/student" in Path("run/report.html").read_text().replace(str(Path("run").resolve()), "RUN")
    student = ModelFile.open("run/student")
    assert student.samples is not None
    assert student.card.image_size != ModelFile.open("run").card.image_size

    assert metrics["distillation"]["student's test"]["pixel_error_mean"] > metrics["test"]["pixel_error_mean"]
    distil(filmed, "run", trained, *few, "distillation.max_error_rise=null")
    assert ModelFile.open("run").network_digest == student.network_digest
    assert "So the student is" in distil(filmed, "run", trained, *few, "distillation.max_error_rise=1000", steps=3)
    assert ModelFile.open("run").card.image_size == student.card.image_size
    assert not Path("run/student/model.safetensors").exists()


def test_a_teacher_that_is_one_file_of_any_name_can_take_over(trained):
    shutil.copytree(trained, "run")
    shutil.copy(trained / "model.safetensors", "mine.safetensors")
    Rival(ModelFile.open("mine.safetensors"), None, 0).take_over(Path("run"))
    assert ModelFile.open("run").samples is None
    assert ModelFile.open("run/student").samples is not None


def test_a_student_that_is_right_on_the_labels_and_wrong_in_the_video_is_not_kept(project, trained):
    model, labels = ModelFile.open(trained), read_labels(project / "heldout.csv")
    unseen, student = replace(labels, keypoints=labels.keypoints + 0.5), replace(model)

    def load(file, slip):
        predictor = Predictor.load(file, runtime="torch")
        poses = predictor.poses_in(labels)[0]
        predictor.poses_in = lambda given: (poses + slip * (file is student and given is unseen), None)
        return predictor

    verdicts = [Rival(model, unseen, 0.05).judge(student, labels, partial(load, slip=slip)) for slip in (0, -3)]
    assert [verdict["kept"] for verdict in verdicts] == ["student", "teacher"]


def test_a_run_in_a_folder_called_student_is_left_alone(filmed, trained):
    train(filmed, "run")
    before = ModelFile.open(shutil.copytree(trained, "run/student")).digest
    train(filmed, "run", "resume=true", steps=3)
    shutil.copytree(trained, "other/student")
    assert "is another run" in distil(filmed, "other", trained, "distillation.labeller.count=5", status=1)
    assert ModelFile.open("run/student").digest == ModelFile.open("other/student").digest == before


def test_without_validation_frames_the_student_is_kept(filmed, trained):
    log = distil(filmed, "run", trained, "distillation.labeller.count=5", "dataset.val_fraction=0")
    assert "There are no validation frames" in log


def test_a_teacher_follows_the_new_names(filmed, trained):
    distil(filmed, "student", trained, "distillation.labeller.count=5", "dataset.rename={nose:snout}")
    labelled = read("student/model_labels.json")
    assert labelled["keypoint_names"][0] == "snout"
    assert any(pose["points"][0] for pose in labelled["poses"])


@pytest.mark.slow
def test_a_killed_student_resumes_to_the_same_weights_without_its_teachers_help(filmed, trained, monkeypatch):
    distil(filmed, "whole", trained, steps=6)
    with signalled_at(3):
        distil(filmed, "broken", trained, steps=6, status=130)
    monkeypatch.setattr(Teacher, "__call__", None)
    file, whole = Path("broken/model_labels.json"), Path("broken/model_labels.json").read_text()
    file.write_text(whole.replace('"points": [', '"points": [null, ', 1))
    assert "is damaged" in distil(filmed, "broken", trained, "resume=true", status=1)
    file.write_text(whole)
    assert "cannot be resumed" in distil(
        filmed, "broken", trained, "resume=true", "distillation.labeller.count=5", status=1
    )
    distil(filmed, "broken", trained, "resume=true", steps=6)
    assert_same_weights("broken", "whole")


@pytest.mark.slow
def test_without_a_teacher_one_is_trained_first(filmed, trained):
    own = "+distillation.own_teacher.init_from=" + json.dumps(str(trained), ensure_ascii=False)
    settings = [own, "distillation.own_teacher.model.channels=16", "distillation.own_teacher.image_size=[56,72]"]
    settings += [*like(trained), "resume=true", "dataset.crop=keypoints", "prefer_int8=true"]
    assert "Stopped at step" in distil(filmed, "student", None, *settings, "trainer.max_minutes=1e-6", steps=20)
    assert not Path("student/model_labels.json").exists()
    distil(filmed, "student", None, *settings, steps=20)
    assert read("student/teacher/metrics.json")["steps"] == 20
    assert "had already finished" in distil(filmed, "student", None, *settings, steps=20)
    assert Predictor.load("student", device="cpu").runtime.name == "int8"
    Path("student/samples.safetensors").unlink()
    assert Predictor.load("student", device="cpu").runtime.name == "openvino"


def test_an_augmented_model_answers_in_the_frames_own_pixels(project, trained):
    predictor, labels = Predictor.load(trained, runtime="torch"), read_labels(project / "heldout.csv")
    images = list(map(projects.render, labels.keypoints))
    predictor.stages = Augmented(predictor.stages, np.array([[1.05, 0.1, -8], [-0.1, 1.05, 5]], np.float32))
    with torch.no_grad():
        assert np.linalg.norm(predictor.predict(images).keypoints - labels.keypoints, axis=-1).mean() < 1.5


@pytest.mark.slow
def test_the_cache_reads_a_videos_frames_in_one_pass(filmed, trained, monkeypatch):
    distil(filmed, "first", trained)
    opened, usual = [], VideoReader.__init__
    monkeypatch.setattr(VideoReader, "__init__", lambda *arguments: opened.append(1) or usual(*arguments))
    distil(filmed, "second", trained, "image_size=[32,48]", "cache.dir=cache", "distillation.max_error_rise=null")
    assert 2 <= len(opened) <= 2 * torch.get_num_threads() + 2 < len(read("second/model_labels.json")["poses"])


@pytest.mark.slow
def test_mistakes(filmed, trained, project):
    Path("bare").mkdir()
    projects.write_csv(Path("bare"))
    assert "no unlabelled video" in train("bare", "run", *STUDENT, status=1)
    assert not Path("run").exists()
    assert "sure of no pose" in distil(filmed, "run", trained, "distillation.labeller.min_confidence=1", status=1)
    assert "resnet50 is neither" in train(filmed, "run", "experiment=distil", "model.backbone=resnet50", status=1)
    assert not Path("run/teacher").exists()
    shutil.copy(filmed / "videos/007.mp4", "renamed.mp4")
    assert "If they come from renamed.mp4" in distil(filmed, "unplaced", trained, "unlabelled.input=renamed.mp4")
    assert "teacher is ignored" in train(project, "plain", f"teacher={trained}")
    assert "teacher was trained on" in train(
        filmed, "leaky", *STUDENT, f"teacher={trained}", "dataset.val_fraction=0.5"
    )
    projects.label_table(Path("bare"), names=["a", "b", "c"]).to_csv("bare/CollectedData.csv")
    assert "does not know the keypoints a, b" in train("bare", "run", *STUDENT, f"teacher={trained}", status=1)
    command("check", "dataset=project", f"dataset.root={filmed}", "experiment=distil", "run_dir=checked")
    assert not Path("checked").exists()
