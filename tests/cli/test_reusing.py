import numpy as np
import pytest
import torch

import posefeed
from posefeed.runs.model_file import ModelFile
from tests import projects
from tests.cli.commands import TINY, command, read, train, training

RENAME = "dataset.rename={Nose:nose}"


@pytest.fixture
def roots(tmp_path):
    """Two projects whose images have the same names and other pictures. The second has Nose, and a tail."""
    first, second = tmp_path / "été 1", tmp_path / "b(2)"
    projects.write_csv(first)
    table = projects.label_table(second, points=projects.POINTS + 5, names=["Nose", "left_ear", "tail"])
    table.to_csv(second / "CollectedData.csv")
    table[-2:].to_csv(second / "heldout.csv")
    return first, second


def test_projects_are_joined_trained_on_and_evaluated(roots):
    both = f"[{roots[0]},{roots[1]}]"
    assert RENAME in command("check", *training(both, "run"), status=1)
    train(both, "run", RENAME, "dataset.test_labels=heldout.csv")
    assert ModelFile.open("run").card.keypoint_names == [*projects.NAMES, "tail"]
    assert read("run/metrics.json")["test"]["points"] == 6
    assert "had already finished" in train(both, "run", RENAME, "dataset.test_labels=heldout.csv", "resume=true")
    labels = roots[1] / "heldout.csv"
    assert posefeed.evaluate(checkpoint="run", labels=labels, rename={"Nose": "nose"})["points"] == 6
    dataset = "dataset=project", f"dataset.root={both}", "dataset.test_labels=heldout.csv"
    assert posefeed.evaluate(*dataset, "rename={Nose:nose}", checkpoint="run", output_dir=None)["points"] == 6


def test_a_sweep_and_python_take_lists_and_new_names(roots):
    sweep = f"{roots[1]},[{roots[0]},{roots[1]}]"
    train(sweep, "sweep", "--multirun", "dataset.rename={Nose:nose,tail:tip}", "report=false")
    assert [len(ModelFile.open(f"sweep/{job}").card.keypoint_names) for job in (0, 1)] == [3, 4]
    dataset = {"root": list(roots), "rename": {"Nose": "the snout", "nose": "the snout"}}
    run = posefeed.train("dataset=project", *TINY, "trainer.max_steps=1", dataset=dataset, run_dir="run", report=False)
    assert ModelFile.open(run.dir).card.keypoint_names[0] == "the snout"


def test_the_first_weights_follow_the_new_names(roots):
    train(roots[1], "old", "report=false")
    log = train(roots[0], "new", "init_from=old", "dataset.rename={Nose:right_ear,tail:nose}", "optimizer.lr=1e-12")
    assert "new to the model" not in log
    old, new = (ModelFile.open(run).weights for run in ("old", "new"))
    heads = [key for key in old if old[key].ndim == 4 and len(old[key]) == 3]
    assert heads
    for key in heads:
        torch.testing.assert_close(new[key], old[key].flip(0))
    assert "dataset.rename has Nos, but no keypoint" in train(roots[0], "bad", "dataset.rename={Nos:a}", status=1)


def test_a_keypoint_that_the_earlier_model_of_these_frames_lacks_is_asked_about(tmp_path):
    points = projects.make_points(20)
    points[np.arange(20) % 5 > 1, 1] = np.nan
    projects.label_table(tmp_path / "a", points=points).to_csv(tmp_path / "a/CollectedData.csv")
    train("a", "old", "dataset.keypoints=[nose,right_ear]", "report=false")
    assert "'dataset.blank={left_ear:unknown}'" in command("check", *training("a", "new", "init_from=old"), status=1)
    command("check", *training("a", "new", "init_from=old", "dataset.blank={left_ear:unknown}"))
