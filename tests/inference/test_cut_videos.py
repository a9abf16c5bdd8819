"""A model whose labelled images were cut from their videos looks at the same region, and gives the video's pixels."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from posefeed import Predictor
from posefeed.data import project as datasets
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels
from posefeed.formats.labels.model import Cut
from posefeed.models.card import ModelCard
from posefeed.runs.model_file import ModelFile
from tests import projects
from tests.cli.commands import train
from tests.data.test_cut_frames import CORNER, FRAME, REGION, write_project
from tests.inference.dots import Dots
from tests.marked_videos import H264, write_frames
from tests.projects import HEIGHT, NAMES, WIDTH, render

POINTS = projects.POINTS[np.isfinite(projects.POINTS).all(axis=(1, 2))]
CARD = ModelCard({}, NAMES, (HEIGHT, WIDTH), source_sizes=[(HEIGHT, WIDTH)], cuts={"007": Cut(REGION, FRAME)})


def whole_frame(pose):
    """What lies outside the region would mislead the model."""
    frame = render(pose + CORNER, FRAME)
    frame[:20] = np.repeat(255 * np.eye(3), 54, axis=0)[: FRAME[1]]
    return frame


FRAMES = list(map(whole_frame, POINTS))


def test_training_stores_the_region_and_a_whole_frame_among_the_cut_ones_does_not_undo_it(tmp_path):
    project = write_project(tmp_path / "data")
    Image.fromarray(FRAMES[0]).save(project.labels.image_paths[0])
    train(tmp_path / "data", tmp_path / "run", "report=false", steps=1)
    card = ModelFile.open(tmp_path / "run").card
    assert card.cuts == CARD.cuts
    assert card.region_in(FRAME, "new") == REGION
    assert datasets.project(tmp_path / "data").cut_of(project.videos[0].rename(tmp_path / "new.mp4")).region == REGION


def test_videos_images_live_frames_and_labels_of_the_whole_size_are_cut(tmp_path):
    predictor, video = Predictor(Dots(), CARD, device="cpu"), tmp_path / "new.mp4"
    write_frames(video, FRAMES, **H264)
    instances = [Instance(ImageRef(video, number), "") for number in range(len(POINTS))]
    labels = Labels(NAMES, instances, POINTS + CORNER, np.zeros(POINTS.shape[:2], bool))
    for found in (
        predictor.predict_video(video).keypoints,
        predictor.predict(FRAMES).keypoints,
        [pose.keypoints for pose in predictor.stream(FRAMES)],
        predictor.poses_in(labels)[0][..., :2],
    ):
        np.testing.assert_allclose(found, POINTS + CORNER, atol=1.5)
    np.testing.assert_allclose(predictor.predict(list(map(render, POINTS))).keypoints, POINTS, atol=1.5)


def test_where_videos_were_cut_differently_each_gets_its_own_region_and_a_new_one_is_refused(tmp_path):
    card = replace(CARD, cuts={"other": Cut((0, 0, HEIGHT, WIDTH), FRAME)} | CARD.cuts)
    predictor = Predictor(Dots(), card, device="cpu")
    write_frames(tmp_path / "007.mp4", FRAMES, **H264)
    np.testing.assert_allclose(predictor.predict_video(tmp_path / "007.mp4").keypoints, POINTS + CORNER, atol=1.5)
    np.testing.assert_allclose(predictor.predict(FRAMES, video="007").keypoints, POINTS + CORNER, atol=1.5)
    with pytest.raises(ValueError, match="which region of new"):
        predictor.predict_video((tmp_path / "007.mp4").rename(tmp_path / "new.mp4"))
