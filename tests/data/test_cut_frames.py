"""Labelled images that show only a part of their video's frames."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from posefeed.data import project as datasets
from posefeed.data.check import check_project
from posefeed.data.context import ContextFinder
from posefeed.data.crops import Cropper
from posefeed.data.frames import LabelledFrames
from posefeed.data.unlabelled import UnlabelledSettings, UnlabelledVideo
from posefeed.formats.boxes import write_boxes
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import read_labels
from posefeed.formats.labels.cuts import region_for
from posefeed.formats.labels.model import Cut
from tests import projects
from tests.marked_videos import H264, write_frames
from tests.projects import HEIGHT, POINTS, WIDTH, find_points, render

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


def test_another_video_is_cut_like_those_of_its_size():
    cuts = {"a": Cut(REGION, FRAME), "b": Cut((0, 0, 10, 10), (20, 20)), "c": Cut((5, 5, 10, 10), (20, 20))}
    assert region_for(cuts, "new", FRAME) == REGION
    assert region_for(cuts, "c", (20, 20)) == (5, 5, 10, 10)
    assert region_for(cuts, "a", (HEIGHT, WIDTH)) is None
    assert region_for(cuts, "new", FRAME, [FRAME]) is None
    with pytest.raises(ValueError, match="different regions of b, c"):
        region_for(cuts, "new", (20, 20))


def test_context_frames_are_cut_alike(tmp_path):
    project = write_project(tmp_path)
    labels = ContextFinder("video", project.videos, [project.labels])(project.labels, "training")
    shown = [find_points(frame) for frame in LabelledFrames(labels, (HEIGHT, WIDTH))[4]["context"].numpy()]
    np.testing.assert_allclose(shown, POINTS[[2, 3, 5, 6]], atol=1)


def test_a_frame_that_a_teacher_labelled_is_cut_alike(tmp_path):
    project = write_project(tmp_path)
    video, labels = project.videos[0], project.labels.take([0])
    instance = replace(labels.instances[0], image=ImageRef(video, 3), cut=project.cut_of(video))
    sample = LabelledFrames(replace(labels, instances=[instance]), (HEIGHT, WIDTH))[0]
    assert sample["bbox"].tolist() == list(REGION)
    np.testing.assert_allclose(find_points(sample["frame"].numpy()), POINTS[3], atol=1)


def test_unlabelled_windows_are_cut_alike(tmp_path):
    write_project(tmp_path)
    write_frames(tmp_path / "videos/small.mp4", [render(pose) for pose in POINTS], **H264)
    options = {"margin": 0, "cropped": False, "seed": 0, "device": torch.device("cpu"), "pipeline": "portable"}
    video = UnlabelledVideo(datasets.project(tmp_path), UnlabelledSettings(), (32, 48), **options)
    regions = {int(window["video_index"][0]): window["bbox"][0].tolist() for window in video.prepared()}
    assert regions == {0: list(REGION), 1: [0, 0, HEIGHT, WIDTH]}


def test_a_videos_boxes_are_moved_onto_the_cut_images(tmp_path):
    labels = write_project(tmp_path).labels
    write_boxes(tmp_path / "007_bbox.csv", np.array([[50, 30, 20, 20]] * len(labels)))
    assert Cropper("boxes", box_dir=tmp_path)(labels).boxes[0].tolist() == [10, 6, 20, 20]


def test_a_video_outside_the_project_shows_that_frames_were_cut_at_its_corner(tmp_path):
    write_project(tmp_path / "lab", WHOLE, points=POINTS)
    video = (tmp_path / "lab/videos/007.mp4").rename(tmp_path / "007.mp4")
    (tmp_path / "lab/config.yaml").write_text(f"video_sets:\n  {video}:\n    crop: {WHOLE}\n")
    assert datasets.project(tmp_path / "lab").crops == {"007": Cut((0, 0, HEIGHT, WIDTH), FRAME)}
