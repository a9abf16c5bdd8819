"""`Predictor.stream` on frames. The crops and the several views are in test_methods, and animals in test_animals."""

import subprocess
import sys

import numpy as np
import pytest

from posefeed import Predictor
from posefeed.errors import InputError
from posefeed.video.reader import VideoReader
from tests.cli.commands import ACCELERATOR, REPOSITORY, like, train


@pytest.fixture(scope="module")
def frames(project):
    with VideoReader(project / "videos/clip.MP4") as video:
        return [video[number] for number in range(len(video))]


@pytest.mark.parametrize("runtime", ["torch", "openvino", pytest.param("int8", marks=pytest.mark.slow)])
def test_unfiltered_it_equals_offline_prediction(trained, project, frames, runtime):
    predictor = Predictor.load(trained, runtime=runtime, device=ACCELERATOR if runtime == "torch" else "cpu")
    pixels = 0.01 if predictor.device.type == "cpu" else 0.25  # Half precision rounds each batch differently.
    poses, offline = list(predictor.stream(iter(frames))), predictor.predict_video(project / "videos/clip.MP4")
    assert [(pose.frame_index, pose.dropped) for pose in poses] == [(number, 0) for number in range(40)]
    np.testing.assert_allclose([pose.keypoints for pose in poses], offline.keypoints, atol=pixels)
    np.testing.assert_allclose([pose.confidence for pose in poses], offline.confidence, atol=pixels / 10)


@pytest.mark.slow
def test_a_context_model_answers_two_frames_later_as_it_does_offline(trained, project, frames):
    train(project, "run", "model=context", *like(trained), "optimizer.lr=0.02", steps=20)
    predictor = Predictor.load("run", runtime="torch")
    offline = predictor.predict_video(project / "videos/clip.MP4")
    np.testing.assert_allclose([pose.keypoints for pose in predictor.stream(frames)], offline.keypoints, atol=0.01)
    assert [len(list(predictor.stream(frames[:count]))) for count in (0, 1, 2)] == [0, 1, 2]


def test_mono_frames_a_filter_and_dropping(trained, frames):
    predictor, grey = Predictor.load(trained, runtime="torch"), [frame.max(axis=-1) for frame in frames]
    raw = np.array([pose.keypoints for pose in predictor.stream(grey)])
    np.testing.assert_allclose(raw, predictor.predict([np.dstack([each] * 3) for each in grey]).keypoints, atol=0.01)

    plain, steady = (np.array([pose.keypoints for pose in predictor.stream(frames, smooth=on)]) for on in (False, True))
    assert np.abs(np.diff(steady, axis=0)).mean() < 0.7 * np.abs(np.diff(plain, axis=0)).mean()

    poses = list(predictor.stream(frames * 5, newest=True))
    assert (poses[-1].frame_index, poses[-1].dropped) == (199, 200 - len(poses))
    np.testing.assert_allclose(poses[-1].keypoints, plain[-1], atol=0.01)


def test_mistakes(trained, frames):
    predictor = Predictor.load(trained, runtime="torch")
    for source, options, message in (
        ("clip.mp4", {}, "predict_video takes a path"),
        (frames, {"latest": True}, "no option latest"),
        (frames[0], {}, "this is one image"),
        ([(True, frames[0])], {}, "must be uint8"),
        (frames, {"smooth": 0.5}, "OneEuroFilter"),
        (frames, {"animals": 2}, "multi_animal"),
        (frames, {"bbox": (0, 0, 9, 9)}, "trained on crops"),
        ([frames[0] / 255], {}, "must be uint8"),
    ):
        with pytest.raises(InputError, match=message):
            list(predictor.stream(source, **options))


@pytest.mark.slow
def test_the_example_plays_a_video(trained, project):
    line = [sys.executable, REPOSITORY / "examples/live.py", trained, project / "videos/clip.MP4", "--smooth"]
    assert "frame 39: nose at (" in subprocess.run(line, capture_output=True, text=True, check=True).stdout
