"""A project's calibration, applied to labels and videos of other sizes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from posefeed.data.views import Rig
from posefeed.formats.calibration import write_calibration
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels
from posefeed.formats.labels.model import Cut
from posefeed.losses.consistency import ReprojectionLoss
from posefeed.models.protocols import NotApplicable, Track
from tests.formats.test_rigs import CAMERAS, NAMES, WORLD, halved
from tests.marked_videos import write_frames

VIEWS = "A", "B", "C"
PIXELS = np.stack([camera.project(WORLD[::10]) for camera in CAMERAS], axis=1)


def labelled(folder, points, size, cut=None):
    instances = []
    for moment, view in np.ndindex(points.shape[:2]):
        (path := folder / f"day_{VIEWS[view]}/{moment}.png").parent.mkdir(exist_ok=True)
        Image.new("L", size).save(path)
        instances.append(Instance(ImageRef(path), view=VIEWS[view], cut=cut))
    points = points.reshape(-1, len(NAMES), 2)
    return Labels(NAMES, instances, points, np.zeros(points.shape[:2], bool))


def rig_in(folder, cameras=CAMERAS, videos=()):
    write_calibration(folder / "calibration.toml", cameras)
    return Rig(VIEWS, [folder / "calibration.toml"], videos)


def penalty(loss, points):
    return loss.on_video(Track(torch.tensor(points), torch.ones(points.shape[:3]), VIEWS, "day"))


@pytest.mark.parametrize(
    ("points", "size", "cut"),
    [(halved(PIXELS), (320, 240), None), (PIXELS - [30, 70], (500, 400), Cut((30, 70, 400, 500), (480, 640)))],
    ids=["scaled", "cut"],
)
def test_labels_on_images_of_another_size_agree(tmp_path, points, size, cut):
    labels = labelled(tmp_path, points, size, cut)
    found = rig_in(tmp_path).agreement(labels, labels.keypoints)
    assert found.errors.max() < 0.01
    assert not found.faults


def test_right_points_cost_nothing_in_videos_of_another_size(tmp_path):
    frames = np.zeros((1, 240, 320, 3), np.uint8)
    videos = [write_frames(tmp_path / f"day_{view}.mp4", frames, codec="libx264", options={}) for view in VIEWS]
    loss = ReprojectionLoss(labelled(tmp_path, PIXELS, (640, 480)), rig_in(tmp_path, videos=videos))
    assert penalty(loss, halved(PIXELS)) == 0 < penalty(loss, PIXELS)


def test_cameras_that_do_not_fit_the_labels_teach_nothing(tmp_path):
    labels = labelled(tmp_path, PIXELS, (640, 480))
    moved = [replace(c, translation=np.array([25, 40 * v - 31, 400.0])) for v, c in enumerate(CAMERAS)]
    assert penalty(ReprojectionLoss(labels, rig_in(tmp_path, [*CAMERAS[:2], moved[2]]), tolerance=1), PIXELS) == 0
    with pytest.raises(NotApplicable, match="no calibration fits the labels"):
        ReprojectionLoss(labels, rig_in(tmp_path, moved))
