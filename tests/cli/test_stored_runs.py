"""Runs that earlier releases stored. A folder here is never regenerated: a new format version adds another."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from posefeed import Predictor
from tests import projects
from tests.cli.commands import train
from tests.releases.record import losses_of

STORED = sorted(Path(__file__).parent.glob("stored/version-*"))
SMALLEST = (
    "model=multiview_context model.max_stride=4 model.channels=4 model.dilated_channels=0 model.recurrent_channels=2 "
    "optimizer.lr=0.05"
)


@pytest.mark.parametrize("run", STORED, ids=lambda run: run.name)
def test_its_model_predicts_what_it_did(run):
    predictor = Predictor.load(run, device="cpu")
    poses = predictor.predict(np.stack([projects.render(pose) for pose in projects.POINTS[2:4]]))
    np.testing.assert_allclose(poses.table(), json.loads((run / "expected.json").read_text()), atol=0.01)
    assert predictor.card.priors.across_views.tolerance >= 1


@pytest.mark.parametrize("run", STORED, ids=lambda run: run.name)
def test_its_checkpoint_resumes(run, tmp_path):
    shutil.copytree(run, "run")
    assert "Resuming from" in train(
        projects.write_views(tmp_path / "data"), "run", *SMALLEST.split(), "resume=true", steps=32
    )
    assert json.loads(Path("run/metrics.json").read_text())["steps"] == 32
    np.testing.assert_allclose(losses_of("run"), json.loads((run / "continued_losses.json").read_text()), rtol=1e-3)
