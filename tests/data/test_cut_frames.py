"""Labelled images that show only a part of their video's frames."""

import pytest

from posefeed.data import project as datasets
from posefeed.data.check import check_project
from posefeed.formats.labels import read_labels
from posefeed.formats.labels.model import Cut
from tests import projects
from tests.marked_videos import H264, write_frames
from tests.projects import HEIGHT, POINTS, WIDTH, render

FRAME, CORNER = (128, 160), (40, 24)
REGION = (*CORNER, HEIGHT, WIDTH)
STATED, WHOLE = f"40, {40 + WIDTH}, 24, {24 + HEIGHT}", f"0, {WIDTH}, 0, {HEIGHT}"


def write_project(root, crop=STATED, size=FRAME, points=POINTS + CORNER):
    projects.write_per_video(root)
    (root / "config.yaml").write_text(f"video_sets:\n  C:\\lab\\videos\\007.mp4:\n    crop: {crop}\n")
    if size:
        (root / "videos").mkdir()
        write_frames(root / "videos/007.mp4", [render(pose, size) for pose in points], **H264)
    return datasets.project(root)


@pytest.mark.parametrize(
    ("crop", "size", "points", "expected"),
    [
        (STATED, FRAME, POINTS + CORNER, Cut(REGION, FRAME)),
        (STATED, None, None, Cut(REGION, None)),
        (WHOLE, FRAME, POINTS, Cut((0, 0, HEIGHT, WIDTH), FRAME)),
        ("0, 160, 0, 128", FRAME, POINTS + CORNER, Cut(REGION, FRAME)),
        (WHOLE, (HEIGHT, WIDTH), POINTS, None),
        (WHOLE, None, None, None),
        ("10, 50, 10, 50", (HEIGHT, WIDTH), POINTS, None),
    ],
    ids=["stated", "video_elsewhere", "at_the_corner", "not_stated", "whole", "whole_elsewhere", "crop_not_applied"],
)
def test_the_region_that_frames_were_cut_from_is_known(tmp_path, crop, size, points, expected):
    project, _ = check_project(write_project(tmp_path, crop, size, points))
    assert project.crops == ({"007": expected} if expected else {})
    assert not project.problems.warnings
    assert {each.cut for each in read_labels(next(tmp_path.rglob("CollectedData*"))).instances} == {expected}


def test_resized_frames_are_not_taken_for_cut_ones(tmp_path):
    project, _ = check_project(write_project(tmp_path, "0, 192, 0, 128", (128, 192), 2 * POINTS))
    assert not project.crops
    assert "taken for whole frames that were resized" in project.problems.warnings[0]
