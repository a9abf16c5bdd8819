"""A small rig of three calibrated cameras, which film three coloured dots."""

import numpy as np

from posefeed.formats.boxes import write_boxes
from posefeed.formats.calibration import write_calibration
from posefeed.geometry.boxes import BoxRule
from posefeed.geometry.cameras import Camera
from tests import projects
from tests.marked_videos import write_frames

FRAMES = 30
MATRIX = np.array([[100.0, 0, 47.5], [0, 100, 31.5], [0, 0, 1]])
TURNS = {"cam1": [0.0, 0, 0], "cam10": [0, 0.9, 0.2], "side": [0.8, -0.4, 0]}
CAMERAS = {
    name: Camera(name, (96, 64), MATRIX, np.zeros(5), np.array(turn), np.array([0.0, 0, 100]))
    for name, turn in TURNS.items()
}
WORLD = np.array([[0, -9, 0], [-11, 6, 3], [11, 6, -3]]) + 7 * np.sin(
    np.arange(FRAMES)[:, None, None] / 4 * np.linspace(0.6, 1.5, 9).reshape(3, 3)
)
LEARN = "optimizer.lr=0.02", "model.dilated_channels=0", "augment.flip=0"  # The ears are told apart by colour.


def write_rig(root):
    (root / "videos").mkdir()
    write_calibration(root / "calibration.toml", CAMERAS.values())
    for view, camera in CAMERAS.items():
        points = camera.project(WORLD)
        projects.label_table(root, f"day_{view}", points).to_csv(root / f"CollectedData_{view}.csv")
        frames = [projects.render(pose) for pose in points]
        write_frames(root / f"videos/day_{view}.mp4", frames, codec="libx264", options={"crf": "4"}, pix_fmt="yuv444p")
        write_boxes(root / f"bboxes/day_{view}_bbox.csv", BoxRule(size=(48, 64)).around(points))
    return root
