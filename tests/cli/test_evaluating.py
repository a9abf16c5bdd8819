from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import posefeed
from posefeed.errors import InputError
from posefeed.runs.model_file import ModelFile, save_model
from tests import projects
from tests.cli.commands import before_step, command, like, predict, read, train
from tests.generated_tracks import seen


def test_a_model_and_its_files_get_the_error_that_training_measured(project, trained):
    labels, expected = project / "heldout.csv", read(trained / "metrics.json")["test"]["pixel_error_mean"]
    log = command("evaluate", f"checkpoint={trained}", f"labels={labels}", "output_dir=report")
    assert "was trained on" not in log
    metrics = read("report/metrics.json")
    assert metrics["pixel_error_mean"] == pytest.approx(expected, abs=1e-3)
    assert Path("report/reliability.png").exists()
    assert posefeed.evaluate(checkpoint=trained, labels=labels) == metrics
    assert not Path("outputs").exists()
    from_file = posefeed.evaluate(predictions=trained / "predictions_test.csv", labels=labels)
    assert all(
        from_file[key] == pytest.approx(metrics[key], abs=1e-3) for key in ("pixel_error_mean", "pck", "oks_map")
    )


def test_frames_that_were_trained_on_are_counted_for_a_model_and_for_its_videos(project, trained):
    predict(trained, project / "videos")
    count = len(read(trained / "split.json")["train"])
    for source in (f"checkpoint={trained}", "predictions=out/clip.csv"):
        log = command("evaluate", source, f"labels={project}/CollectedData.csv", "output_dir=report", "resamples=0")
        assert f"was trained on {count} of the frames" in log
        assert read("report/metrics.json")["frames_trained_on"] == count
        assert read("report/metrics.json")["pixel_error_median"] < 2


def test_a_runs_own_metrics_are_not_replaced(project, trained):
    arguments = f"checkpoint={trained}", f"labels={project}/heldout.csv", f"output_dir={trained}"
    assert "is a run folder" in command("evaluate", *arguments, status=1)
    assert "train_seconds" in read(trained / "metrics.json")


def test_rows_find_their_images_by_name_or_by_recording_and_number(tmp_path):
    points = projects.POINTS
    pd.concat([projects.label_table(tmp_path, name, points + 10 * n) for n, name in enumerate(("one", "two"))]).to_csv(
        "labels.csv"
    )
    table = seen(points + np.array([13, 14]), noise=0, names=projects.NAMES).to_dataframe()
    table.to_csv("twoDLC_resnet50_xshuffle1_5.csv")
    table.to_csv("other.csv")
    table.set_axis([f"C:\\moved\\two\\img{n:03}.png" for n in range(8)]).iloc[::-1, 3:].to_csv("named.csv")
    for file in ("twoDLC_resnet50_xshuffle1_5.csv", "named.csv"):
        metrics = posefeed.evaluate(predictions=file, labels="labels.csv", resamples=0)
        assert (metrics["pixel_error_mean"], list(metrics["sessions"])) == (pytest.approx(5), ["two"])
    table.set_axis([f"img{n:03}.png" for n in range(8)]).to_csv("bare.csv")
    for files, message in (
        ("other.csv", "must be named after its recording: one, two"),
        ("bare.csv", "could be any of the labelled images"),
        (["named.csv", "twoDLC_resnet50_xshuffle1_5.csv"], "Evaluate them apart"),
        (None, "either checkpoint=RUN or predictions=FILE"),
    ):
        with pytest.raises(InputError, match=message):
            posefeed.evaluate(predictions=files, labels="labels.csv")


def test_sleaps_own_predictions_of_two_flies(real_data):
    (predictions,) = (real_data / "fly-pair/reference").glob("*.slp")
    metrics = posefeed.evaluate(predictions=predictions, labels=real_data / "fly-pair/heldout.slp", resamples=0)
    assert (metrics["frames"], metrics["pixel_error_median"]) == (14, pytest.approx(1.2, abs=0.1))


def test_every_runtime_gives_the_calibrated_confidence(trained):
    file, images = ModelFile.open(trained), np.stack([projects.render(pose) for pose in projects.POINTS[2:6]])
    own = (
        posefeed.Predictor(file.network(), replace(file.card, confidence=None), device="cpu").predict(images).confidence
    )
    expected = 1 / (1 + np.exp(2) * ((1 - own) / own) ** 0.5)
    curve = replace(file.card.confidence, slope=0.5, intercept=-2)
    save_model(Path("model.safetensors"), file.network(), replace(file.card, confidence=curve))
    for runtime in ("torch", "openvino"):
        found = posefeed.Predictor.load("model.safetensors", runtime=runtime, device="cpu").predict(images)
        np.testing.assert_allclose(found.confidence, expected, atol=2e-3)
    assert (trained / "reliability.png").exists()


def test_the_last_step_is_kept_although_an_earlier_one_was_a_little_better(project, trained):
    options = *like(trained), "trainer.val_check_interval=1", "optimizer.lr=1e-6", "dataset.val_fraction=0.3"
    for keep in ("last", "best"):
        with before_step(2, lambda module: module.model.head.weight.data.mul_(1.3)):
            train(project, keep, *options, f"trainer.keep={keep}", "calibrate_confidence=false", steps=3)
    assert read("best/metrics.json")["best_step"] < read("last/metrics.json")["best_step"] == 3
    assert ModelFile.open("last").card.confidence is None


def test_blanks_are_counted_and_may_not_change_when_a_run_is_resumed(project):
    for blank, count in (("auto", 1), ("unknown", 0)):
        log = train(project, blank, f"dataset.blank={blank}")
        assert ("taken for hidden points: 1 " in log) == bool(count)
    assert "its meaning of an empty label was auto" in train(
        project, "auto", "dataset.blank=unknown", "resume=true", status=1
    )
