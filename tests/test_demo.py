import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from posefeed import read_labels
from posefeed.data.check import check_project
from posefeed.data.project import demo
from posefeed.demo import project
from posefeed.demo.animal import KEYPOINTS
from posefeed.errors import Problems
from posefeed.formats.calibration import read_calibration
from posefeed.formats.images import read_image
from posefeed.video.reader import VideoReader

REPOSITORY = Path(__file__).parents[1]


def points_in(path):
    table = pd.read_csv(path, header=[0, 1, 2], index_col=0)
    return table.to_numpy().reshape(len(table), len(KEYPOINTS), -1)[..., :2]


@pytest.mark.slow
def test_labels_images_videos_and_cameras_tell_one_story(tmp_path):
    root = tmp_path / "demo"
    project, _ = check_project(demo(root, views=2), thorough=True)
    assert (project.views, project.problems) == (["left", "top"], Problems())

    world = pd.read_csv(root / "truth/unseen_3d.csv", index_col="fnum").to_numpy().reshape(-1, len(KEYPOINTS), 3)
    truth = read_calibration(root / "calibration.toml")["left"].project(world)
    np.testing.assert_allclose(points_in(root / "truth/unseen_left.csv"), truth, atol=1e-3)
    labels = read_labels(root / "heldout_left.csv")
    numbers = [int(path.stem.removeprefix("img")) for path in labels.image_paths]
    np.testing.assert_allclose(labels.keypoints, truth[numbers], atol=1e-3)

    images = [read_image(instance.image) for instance in labels.instances]
    noses = [image[round(y), round(x)].max() for image, (x, y) in zip(images, labels.keypoints[:, 0], strict=True)]
    assert np.median(noses) < 50
    with VideoReader(root / "videos/unseen_left.mp4") as video:
        assert np.abs(video[numbers[3]].astype(int) - images[3]).mean() < 3


def test_it_is_not_written_over_other_files(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(ValueError, match=r"is not this demo project.*dataset=project"):
        demo(tmp_path)


def test_an_empty_folder_is_filled_where_renaming_cannot_replace_it(tmp_path, monkeypatch):
    def replace_as_windows_does(source, target):
        if Path(target).is_dir():
            raise PermissionError("Access is denied")
        return source.rename(target)

    monkeypatch.setattr(Path, "replace", replace_as_windows_does)
    monkeypatch.setattr(project, "_write", lambda folder, *_: folder.mkdir())
    project.ensure_demo_project(tmp_path)
    assert (tmp_path / "config.yaml").is_file()


@pytest.mark.slow
def test_the_demo_tracks_a_video_that_it_was_not_trained_on(tmp_path):
    def script(name, *overrides):
        subprocess.run([sys.executable, REPOSITORY / name, *overrides], cwd=tmp_path, check=True)

    script("train.py", "experiment=demo", "run_dir=run")
    script("predict.py", "checkpoint=run", "input=outputs/demo_project/videos/unseen.mp4", "output_dir=run")
    errors = np.linalg.norm(
        points_in(tmp_path / "run/unseen.csv") - points_in(tmp_path / "outputs/demo_project/truth/unseen.csv"), axis=-1
    )
    assert errors.mean() < 3
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test"]["pixel_error_mean"] < 3
