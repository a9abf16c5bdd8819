"""The precision that training chooses for predicting on a CPU."""

from pathlib import Path

import numpy as np
import pytest

from posefeed import Predictor, evaluate, read_labels
from posefeed.evaluation.comparison import Comparison
from posefeed.pipelines.graphs import PortablePipeline
from posefeed.runs.model_file import ModelFile
from posefeed.training import precision
from tests.cli.commands import like, read, train


@pytest.mark.slow
def test_training_measures_the_model_in_the_fast_precision_that_predicting_then_uses(project, trained, monkeypatch):
    monkeypatch.setattr(precision, "_HARMLESS_RISE", 1)
    settings = "dataset.test_labels=heldout.csv", "optimizer.lr=1e-5", "precompile=true", "trainer.learn_all=0.5"
    log = train(project, "run", *like(trained), *settings, "trainer.accelerator=cpu", steps=4)
    assert "OpenVINO is not used" not in log
    assert Path("run/checkpoints/validated.safetensors").exists()
    metrics = read("run/metrics.json")
    assert metrics["runtime"]["name"] == Predictor.load("run", device="cpu").runtime.name == "int8"
    fast, exact = (
        evaluate(*runtime, checkpoint="run", labels=project / "heldout.csv", device="cpu")["pixel_error_mean"]
        for runtime in ([], ["runtime=torch"])
    )
    assert metrics["test"]["pixel_error_mean"] == pytest.approx(fast, abs=1e-4)
    assert 1e-4 < abs(fast - exact) < 0.3


@pytest.mark.slow
def test_a_model_that_every_rounding_harms_keeps_float32(project, trained, monkeypatch):
    monkeypatch.setattr(precision, "harm", lambda *_: (0.1, 0))
    labels = read_labels(project / "heldout.csv")
    card = precision.with_fastest_precision(ModelFile.open(trained), labels, PortablePipeline())
    assert (card.prefers_int8, card.prefers_bfloat16) == (False, False)


def test_harm_is_a_general_rise_of_the_error_and_not_one_jump(project):
    labels = read_labels(project / "CollectedData.csv")
    exact = np.dstack([labels.keypoints + np.array([1, 0]), np.full(labels.hidden.shape, 0.9)])
    jumped, shifted = exact.copy(), exact + np.array([0.2, 0, -0.1])
    jumped[0, 0, 0] += 500

    def harm(poses):
        return precision.harm(Comparison.row_by_row(labels, poses), Comparison.row_by_row(labels, exact))

    assert harm(shifted) == pytest.approx((0.2, 0.1))
    assert 0 < harm(jumped)[0] < 0.05
