"""`posefeed.train`, `predict` and `read_tracks`, called as a notebook calls them."""

import logging
import os
import shutil
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hydra
import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import posefeed
from posefeed.errors import InputError, InterruptedJobError, MissingFileError, UnfinishedError
from tests import projects
from tests.cli.commands import REPOSITORY, TINY, assert_same_weights, read, signalled_at
from tests.marked_videos import H264, marked_frame, write_frames, write_marked


def train(root, *overrides, steps=2, **keys):
    return posefeed.train(
        "dataset=project", f"dataset.root={root}", f"trainer.max_steps={steps}", *TINY, *overrides, **keys
    )


def predict(checkpoint, source, *overrides, **keys):
    return posefeed.predict(
        *overrides, checkpoint=checkpoint, input=source, **{"output_dir": "out", "runtime": "torch"} | keys
    )


def process_state():
    loggers = map(logging.getLogger, ("", "posefeed", "lightning.pytorch", "lightning.fabric"))
    return {
        "folder": Path.cwd(),
        "argv": list(sys.argv),
        "path": list(sys.path),
        "logging": [(each.level, each.propagate, list(each.handlers)) for each in loggers],
        "signals": [signal.getsignal(number) for number in sorted(signal.valid_signals())],
        "warnings": list(warnings.filters),
        "random": torch.get_rng_state().tolist(),
        "threads": (torch.get_num_threads(), os.environ.get("OMP_NUM_THREADS")),
        "hydra": os.environ.get("HYDRA_FULL_ERROR"),
    }


@pytest.mark.slow
def test_training_and_predicting_twice_leave_the_process_as_it_was(project):
    before, folder = process_state(), Path("run ${x}, é's 1.10")
    for seed in (0, 1):
        run = train(project, run_dir=folder / str(seed), seed=seed, optimizer={"lr": 1e-3})
        assert (run.dir, run.metrics) == (folder / str(seed), read(run.dir / "metrics.json"))
        config = yaml.safe_load((run.dir / "config.yaml").read_text())
        assert (config["seed"], config["optimizer"]["lr"]) == (seed, 1e-3)
        [tracks] = predict(run.dir, project / "videos/clip.MP4", output_dir=run.dir / "out")
        assert tracks.keypoints.shape == (40, 1, 3, 2)
        assert process_state() == before
    with pytest.raises(MissingFileError):
        train("nowhere")
    assert process_state() == before


def test_tracks_hold_the_points_their_names_and_their_times(project, trained):
    video = project / "videos/clip.MP4"
    [tracks] = predict(trained, video, start=2, stride=2, writers=["csv", "h5"])
    assert "_loaded" not in vars(tracks)
    for each in (tracks, posefeed.read_tracks("out/clip.csv")):
        assert np.linalg.norm(each.keypoints[:, 0] - projects.make_points(40)[2::2], axis=-1).mean() < 1
        assert (each.keypoint_names, len(each.individuals), each.video) == (projects.NAMES, 1, video)
        assert each.frame_index.tolist() == list(range(2, 40, 2))
        np.testing.assert_allclose(each.time, each.frame_index / 30)
    pd.testing.assert_frame_equal(tracks.to_dataframe(), pd.read_csv("out/clip.csv", header=[0, 1, 2], index_col=0))
    np.testing.assert_array_equal(posefeed.read_tracks("out/clip.h5").keypoints, tracks.keypoints)
    [again] = predict(trained, video, start=2, stride=2)
    np.testing.assert_array_equal(again.keypoints, tracks.keypoints)


def test_the_times_of_unevenly_spaced_frames_are_the_videos_own(trained):
    ticks = [0, 1, 2, 7, 8, 9]
    write_frames("a.mp4", [marked_frame(n) for n in range(6)], times=ticks, **H264)
    [tracks] = predict(trained, "a.mp4")
    np.testing.assert_allclose(tracks.time, np.array(ticks) / 30, atol=1e-3)


def test_mistakes_are_exceptions(project, trained):
    for arguments, keys, message in (
        (["trainer.max_step=3"], {}, "Did you mean trainer.max_steps"),
        ([], {"sead": 1}, "Did you mean seed"),
        (["model=resnet"], {}, "not an option"),
        (["--multirun"], {}, "not an override"),
        (["seed=0,1"], {}, "Ambiguous"),
        ([], {"seed": object()}, "seed is a object"),
    ):
        with pytest.raises(InputError, match=message):
            train(project, *arguments, **keys)
    with pytest.raises(UnfinishedError, match=r"absent\.mp4 does not exist") as raised:
        predict(trained, [project / "videos/clip.MP4", "absent.mp4"])
    assert [len(tracks) for tracks in raised.value.tracks] == [40]


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, InterruptedJobError)]
)
def test_a_signal_raises_after_saving(project, number, error):
    before = process_state()
    with signalled_at(1, number), pytest.raises(error):
        train(project, run_dir="run", steps=4)
    assert process_state() == before
    assert torch.load("run/checkpoints/last.ckpt")["global_step"] == 2


@pytest.mark.slow
def test_in_a_slurm_job_each_call_trains(project, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "78")
    first, other_seed, repeated = train(project), train(project, seed=1), train(project)
    assert len({first.dir, other_seed.dir, repeated.dir}) == 3
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert train(project) == first


def test_it_works_in_a_thread_and_inside_a_hydra_app(trained):
    write_marked("a.mp4", 5)
    with hydra.initialize_config_dir(str(REPOSITORY / "conf"), version_base="1.3"), ThreadPoolExecutor() as pool:
        assert len(pool.submit(predict, trained, "a.mp4").result()[0]) == 5
        assert hydra.compose("export", ["checkpoint=a"]).checkpoint == "a"


def test_an_edit_to_a_script_takes_effect(project):
    script = Path(shutil.copy(REPOSITORY / "train.py", "train.py"))
    train(project, run_dir="usual", script=script, seed=5)
    script.write_text(
        script.read_text().replace("torch.manual_seed(config.seed)", "torch.manual_seed(config.seed + 1)")
    )
    train(project, run_dir="edited", script=script, seed=5)
    with pytest.raises(AssertionError, match=r"not close|not equal"):
        assert_same_weights("edited", "usual")


@pytest.mark.slow
@pytest.mark.cpu_only
def test_a_plain_script_can_start_ranks_and_gets_the_log(project):
    overrides = ["dataset=project", f"dataset.root={project}", "trainer.max_steps=2", "trainer.devices=2", *TINY]
    Path("mine.py").write_text(f"import posefeed\nprint(posefeed.train(*{overrides!r}).metrics['paths']['ranks'])")
    done = subprocess.run([sys.executable, "mine.py"], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["2"], done.stderr
    assert done.stderr.count("Validation error") == 1


def test_a_model_that_its_config_cannot_rebuild_is_refused_before_training(project):
    edit = "model = make.model(card)", "model = make.model(card); model.extra = torch.nn.Linear(1, 1)"
    Path("train.py").write_text((REPOSITORY / "train.py").read_text().replace(*edit))
    with pytest.raises(InputError, match="not the one that its config describes"):
        train(project, run_dir="run", script="train.py")
    assert not Path("run").exists()
