"""Far more animals than any labelled frame had. The stored model of darts was trained on two."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from posefeed import Predictor, read_tracks
from posefeed.formats.records import Record
from tests.cli.commands import ACCELERATOR, predict
from tests.darts import SIZE, dart, render
from tests.marked_videos import write_frames

MODEL = Path(__file__).parents[1] / "releases/8915c18/animals"
PAIR = np.array([dart((30, 32), 0), dart((70, 54), np.pi)])
COUNTS = [2] * 20 + [18] * 14 + [2] * 16  # The table has begun when the crowd comes.


def arenas(count):
    """Nine arenas in one frame, of which the last ones hold two darts each."""
    tiles = [render(PAIR if 2 * (8 - number) < count else []) for number in range(9)]
    return np.vstack([np.hstack(tiles[start : start + 3]) for start in (0, 3, 6)])


def counted(keypoints):
    return np.isfinite(keypoints).any(axis=(-2, -1)).sum(axis=-1).tolist()


@pytest.fixture(scope="module")
def predictor():
    return Predictor.load(MODEL, device=ACCELERATOR, runtime="torch")


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("crowd") / "crowd.mp4"
    write_frames(path, list(map(arenas, COUNTS)), codec="libx264", options={"crf": "4"}, pix_fmt="yuv444p")
    return path


def test_every_animal_of_an_image_is_posed(predictor):
    keypoints = predictor.predict([arenas(2), arenas(18)]).keypoints
    assert counted(keypoints) == [2, 18]
    corners = np.array([(column * SIZE[1], row * SIZE[0]) for row in range(3) for column in range(3)])
    truth = (corners[:, None, None] + PAIR).reshape(18, 3, 2)
    assert np.linalg.norm(truth[:, None] - keypoints[1, :18], axis=-1).mean(axis=-1).min(axis=1).max() < 4


def test_every_animal_of_a_video_is_posed(predictor, video):
    assert counted(predictor.predict_video(video).keypoints) == COUNTS


def test_a_table_that_has_begun_is_widened_and_a_continued_one_is_the_same(video, tmp_path):
    predict(MODEL, video, f"output_dir={tmp_path}")
    table = tmp_path / "detections/crowd.csv"
    poses, whole = read_tracks(table), table.read_text()
    assert counted(poses.keypoints) == counted(read_tracks(tmp_path / "crowd.csv").keypoints) == COUNTS
    assert np.isfinite(poses.unique_points).all()

    (partial := tmp_path / "again/detections/crowd.partial.csv").parent.mkdir(parents=True)
    partial.write_text("".join(whole.splitlines(keepends=True)[:-1]), newline="")
    Record.of(table).updated(status="partial").save(partial)
    assert "continuing after 49" in predict(MODEL, video, f"output_dir={tmp_path / 'again'}")
    assert partial.with_name("crowd.csv").read_text() == whole


def test_a_folder_of_images_keeps_every_animal(tmp_path):
    (tmp_path / "day").mkdir()
    for name, count in (("a", 2), ("b", 18)):
        Image.fromarray(arenas(count)).save(tmp_path / f"day/{name}.png")
    predict(MODEL, tmp_path / "day", f"output_dir={tmp_path / 'out'}", "batch_size=1")
    table = pd.read_csv(tmp_path / "out/day_images.csv", header=[0, 1, 2, 3], index_col=0)
    assert table.xs(("head", "x"), axis=1, level=(2, 3)).count(axis=1).tolist() == [2, 18]


def test_live_frames_get_rows_for_animals_that_stay_and_the_first_ones_keep_theirs(predictor):
    counts = [2, 2, 18, 2, *[18] * 6]
    poses = [pose.keypoints for pose in predictor.stream(map(arenas, counts), smooth=True)]
    assert [len(each) for each in poses] == [2] * 8 + [18] * 2
    assert counted(poses[-1]) == 18
    np.testing.assert_allclose(poses[-1][:2], poses[0], atol=1)
