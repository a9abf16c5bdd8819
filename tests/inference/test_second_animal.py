"""A model of one animal, in pictures of two darts."""

from dataclasses import replace

import cv2
import numpy as np

from posefeed import Predictor
from posefeed.geometry.detection import Detection
from posefeed.geometry.spans import spans_of
from posefeed.inference.second_animal import OneAnimal
from posefeed.models.card import ModelCard
from posefeed.runs.model_file import ModelFile
from tests import projects
from tests.cli.commands import train
from tests.darts import NAMES, SIZE, dart, labelled_poses
from tests.inference.dots import Dots
from tests.marked_videos import write_frames

CARD = ModelCard({}, NAMES, SIZE, source_sizes=[SIZE], spans=spans_of(labelled_poses()[:, 0]))
PAIRS = np.array([[dart((14 + t, 20), 0), dart((98 - t, 60), np.pi)] for t in range(20)])


def render(poses, brightness):
    image = np.zeros((*SIZE, 3), np.uint8)
    for pose, levels in zip(poses, brightness, strict=True):
        for point, colour in zip(pose, np.diag(levels).tolist(), strict=True):
            cv2.circle(image, (16 * point).round().astype(int).tolist(), 48, colour, -1, cv2.LINE_AA, 4)
    return image


def all_ways(predictor, frames, video):
    write_frames(video, frames, codec="libx264", options={"crf": "0"}, pix_fmt="yuv444p")
    live = [np.column_stack([pose.keypoints, pose.confidence]) for pose in predictor.stream(frames)]
    return {"video": predictor.predict_video(video).table(), "live": np.array(live)} | {
        "images": predictor.predict(frames).table()
    }


def animals_under(points):
    distances = np.linalg.norm(points[:, None, :, :2] - PAIRS, axis=-1)
    assert distances.min(axis=1).max() < 2
    return distances.argmin(axis=1)


def test_each_pose_lies_on_one_animal_and_a_video_keeps_to_one(tmp_path, caplog):
    """One dart has the plainer head and the other the plainer tail, and their middles take turns."""
    middles = [(255, 245), (245, 255)] * 10
    frames = [render(pair, [(255, a, 245), (245, b, 255)]) for pair, (a, b) in zip(PAIRS, middles, strict=True)]
    unaware = Predictor(Dots(), replace(CARD, spans=None), device="cpu").predict(frames).table()
    assert np.ptp(animals_under(unaware), axis=1).all()
    for way, points in all_ways(Predictor(Dots(), CARD, device="cpu"), frames, tmp_path / "pair.mp4").items():
        assert not np.ptp(animals_under(points), axis=1 if way == "images" else None).any()
        assert (points[..., 2] > 0.1).all()
    assert caplog.text.count("pair.mp4 shows a second animal") == 1


def test_one_animal_with_a_stray_point_is_left_as_it_is(tmp_path, caplog):
    frames = [render(pair, [(255, 255, 245), (0, 0, 255)]) for pair in PAIRS]
    found, unaware = (
        all_ways(Predictor(Dots(), card, device="cpu"), frames, tmp_path / "one.mp4")
        for card in (CARD, replace(CARD, spans=None))
    )
    np.testing.assert_equal(found, unaware)
    assert "second animal" not in caplog.text


def test_training_measures_the_animal(tmp_path):
    projects.write_csv(tmp_path / "data")
    train(tmp_path / "data", tmp_path / "run", "report=false", steps=1)
    least, most = np.array(ModelFile.open(tmp_path / "run").card.spans)[:, 0, 1]
    distances = np.linalg.norm(projects.POINTS[:, 0] - projects.POINTS[:, 1], axis=-1)
    assert np.nanmin(distances) - 0.1 <= least <= most <= np.nanmax(distances) + 0.1


def test_one_animal_that_two_crops_show_is_no_second_animal(caplog):
    detection = Detection(anchor=None, crop_side=41, scale=1, channels=8, most_animals=1, one_animal=True)
    (first, second), candidates = PAIRS[0], np.zeros((1, len(NAMES), 5, 4))
    for rival, is_other in ((first + 1, False), (first[::-1], False), (second, True)):
        candidates[0, :, 0, :2], candidates[0, :, -1, :2], candidates[0, :, [0, -1], 2] = first, rival, 0.9
        OneAnimal(replace(CARD, detection=detection), "clip.mp4")(candidates, np.array([[0, 0, *SIZE]]))
        assert ("second animal" in caplog.text) == is_other
