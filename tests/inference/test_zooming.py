"""A model of two stages for one animal. It is the stored model of darts, with a card that says so."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from posefeed import Predictor
from posefeed.data.views import Rig
from posefeed.evaluation.comparison import Comparison
from posefeed.evaluation.scores import pixel_errors
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels
from posefeed.formats.labels.model import Cut
from posefeed.runs.model_file import ModelFile, save_model
from tests.darts import NAMES, SIZE, dart, render
from tests.marked_videos import write_frames

SEVERAL = Path(__file__).parents[1] / "releases/8915c18/animals"
POSES = np.array([dart((20 + 3 * t, 30 + t), t / 4) for t in range(20)])
FRAMES = [render([pose]) for pose in POSES]


def one_animal(folder, **facts):
    file = ModelFile.open(SEVERAL)
    card = replace(file.card, detection=replace(file.card.detection, one_animal=True, most_animals=1), **facts)
    folder.mkdir(exist_ok=True)
    save_model(folder / "model.safetensors", file.network(), card)
    return folder


def load(run):
    return Predictor.load(run, device="cpu", runtime="torch")


def film(path, frames):
    write_frames(path, frames, codec="libx264", options={"crf": "4"}, pix_fmt="yuv444p")
    return path


def labelled(folder, frames, poses):
    paths = [folder / f"img{number}.png" for number in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        Image.fromarray(frame).save(path)
    instances = [Instance(ImageRef(path), "labels", box=(0, 0, 32, 32)) for path in paths]
    return Labels(NAMES, instances, np.array(poses), np.zeros((len(poses), len(NAMES)), bool))


def assert_near(found, truth, pixels=2):
    assert found.shape == truth.shape
    assert np.linalg.norm(found - truth, axis=-1).mean() < pixels


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return one_animal(tmp_path_factory.mktemp("zoom"))


@pytest.fixture(scope="module")
def predictor(run):
    return load(run)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return film(tmp_path_factory.mktemp("videos") / "clip.mp4", FRAMES)


def test_images_and_videos_get_one_pose_each(predictor, video):
    assert_near(predictor.predict(FRAMES).keypoints, POSES)
    assert_near(predictor.predict_video(video).keypoints, POSES)
    assert next(predictor.windows(predictor.open_views([video])))[0].candidates.shape == (16, 1, 3, 5, 4)


def test_an_empty_frame_gets_an_unsure_pose(run, predictor):
    poses = predictor.predict([FRAMES[0], render([])])
    assert np.isfinite(poses.keypoints).all()
    assert poses.confidence[1].max() < 0.4 < poses.confidence[0].min()
    assert Predictor.load(run, runtime="torch", min_detection=0).predict([render([])]).confidence.max() > 0.4


def test_frames_of_another_resolution_are_zoomed_to_match(predictor):
    doubled = [frame.repeat(2, axis=0).repeat(2, axis=1) for frame in FRAMES[:3]]
    assert_near((predictor.predict(doubled).keypoints - 0.5) / 2, POSES[:3])


def test_a_video_is_cut_as_the_labelled_images_were(tmp_path):
    frames = [np.pad(frame, [(60, 20), (100, 12), (0, 0)]) for frame in FRAMES[:3]]
    predictor = load(one_animal(tmp_path, cuts={"day": Cut((100, 60, *SIZE), frames[0].shape[:2])}))
    assert_near(predictor.predict(frames).keypoints - (100, 60), POSES[:3])
    assert_near(predictor.predict_video(film(tmp_path / "day.mp4", frames)).keypoints - (100, 60), POSES[:3])


def test_every_labelled_row_is_measured_from_its_whole_frame(predictor, tmp_path):
    labels = labelled(tmp_path, [FRAMES[-1], render([]), FRAMES[-2]], [POSES[-1], POSES[0] * np.nan, POSES[-2]])
    errors = pixel_errors(Comparison.by_points(labels, *predictor.poses_in(labels)), Rig())
    assert (errors["points"], errors["missing"]) == (6, 0)
    assert errors["pixel_error_mean"] < 2


def test_the_points_of_a_missed_animal_are_counted_as_missing(tmp_path):
    labels = labelled(tmp_path, [FRAMES[0], render([]), render([])], [POSES[0], POSES[1], POSES[0] * np.nan])
    errors = pixel_errors(Comparison.by_points(labels, *load(SEVERAL).poses_in(labels)), Rig())
    assert (errors["points"], errors["missing"], errors["keypoints"]["head"]["missing"]) == (6, 3, 1)
    assert (errors["missed_animals"], errors["false_animals"]) == (1, 0)
