"""Far more animals than any labelled frame had. The stored model of darts was trained on two."""

from pathlib import Path

import numpy as np
import pytest

from posefeed import Predictor, read_tracks
from posefeed.formats.track_tables import header_text, rows_text
from posefeed.jobs.widening import fitted_to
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
    return Predictor.load(MODEL, device="cpu", runtime="torch")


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


def test_a_table_that_has_begun_is_widened_and_keeps_its_rows(predictor, tmp_path):
    table, blocks = tmp_path / "poses.csv", [predictor.predict_tracks([arenas(count)]) for count in (2, 18, 2)]
    table.write_text(header_text(blocks[0].columns))
    for frame, block in enumerate(blocks):
        row = rows_text([frame], fitted_to(table, block).points())
        table.write_text(table.read_text() + row)
    tracks = read_tracks(table)
    assert counted(tracks.keypoints) == [2, 18, 2]
    np.testing.assert_allclose(tracks.table()[0, :8], blocks[0].table()[0], atol=1e-3)
    np.testing.assert_allclose(tracks.unique_points[0], blocks[0].unique_points[0], atol=1e-3)


def test_live_frames_get_rows_for_animals_that_stay_and_the_first_ones_keep_theirs(predictor):
    counts = [2, 2, 18, 2, *[18] * 6]
    poses = [pose.keypoints for pose in predictor.stream(map(arenas, counts), smooth=True)]
    assert [len(each) for each in poses] == [2] * 8 + [18] * 2
    assert counted(poses[-1]) == 18
    np.testing.assert_allclose(poses[-1][:2], poses[0], atol=1)
