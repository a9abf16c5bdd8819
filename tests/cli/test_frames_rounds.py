"""What `posefeed frames` does with a project that was interrupted, saved empty, or has awkward names."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sleap_io
import yaml

from posefeed.formats.images import ImageRef, read_image
from posefeed.formats.labels.model import Cut
from posefeed.inference.predictor import Predictor
from posefeed.labelling.deeplabcut import DeepLabCutProject
from posefeed.labelling.protocols import Anatomy
from posefeed.labelling.rounds import Prefiller, choose_moments
from tests import projects
from tests.cli.commands import command
from tests.cli.test_faults import files_limited_to
from tests.cli.test_frames import KEYPOINTS, POINTS, film, frames, label, numbers
from tests.inference import test_cut_videos as cut
from tests.inference.dots import Dots
from tests.marked_videos import H264, write_frames
from tests.platforms import words_of


def two_cameras():
    for view, shift in (("top", 0), ("side", 4)):
        film(f"raw/day_{view}.mp4", POINTS + shift)
    return "raw", KEYPOINTS, "views=[top,side]", "skeleton=[[nose,left_ear]]"


def stopped_at(obstacle, *arguments):
    """Run `frames` with a file in the place of a folder that it needs, so that it stops midway."""
    Path(obstacle).parent.mkdir(parents=True)
    Path(obstacle).touch()
    frames(*arguments, status=1)
    Path(obstacle).unlink()


@pytest.mark.parametrize(("count", "expected"), [(4, 4), (6, 6), (2, 4)])
def test_an_interrupted_command_continues_and_completes_every_view(count, expected):
    arguments = two_cameras()
    stopped_at("lab/labeled-data/day_top", *arguments, "count=4")
    begun = numbers("day_side")
    assert len(begun) == 4
    assert "Warning" not in frames(*arguments, f"count={count}")
    assert numbers("day_top") == numbers("day_side")
    assert set(begun) <= set(numbers("day_top"))
    assert len(numbers("day_top")) == expected
    frames(*arguments, "count=1")
    assert len(numbers("day_top")) == expected + 1


def test_an_interrupted_command_suggests_no_frame_twice_in_sleap():
    film("clip.mp4", POINTS)
    arguments = "clip.mp4", KEYPOINTS, "count=4", "format=sleap", "individuals=[m7,m8]"
    stopped_at("lab/videos", *arguments)
    frames(*arguments)
    labels = sleap_io.load_slp("lab/labels.slp")
    assert len(labels.suggestions) == 4
    assert [track.name for track in labels.tracks] == ["m7", "m8"]


def test_a_full_disk_leaves_a_sleap_project_as_it_was():
    film("clip.mp4", POINTS)
    frames("clip.mp4", KEYPOINTS, "count=2", "format=sleap")
    before = Path("lab/labels.slp").read_bytes()
    for project in ("lab", "new"):
        with files_limited_to(len(before) // 2):
            log = frames("clip.mp4", KEYPOINTS, "count=2", "format=sleap", f"project={project}", status=1)
        assert log.count("cannot be written: File too large") == 1
    assert Path("lab/labels.slp").read_bytes() == before
    assert not Path("new/labels.slp").exists()
    frames("clip.mp4", "count=2", "format=sleap")
    assert len(sleap_io.load_slp("lab/labels.slp").suggestions) == 4


@pytest.mark.parametrize("individuals", [[], ["a", "b"]])
@pytest.mark.parametrize("suffix", [".csv", ".h5"])
def test_a_frame_that_was_saved_empty_gets_no_points_again(individuals, suffix):
    film("clip.mp4", POINTS)
    project, anatomy = DeepLabCutProject(Path("lab")), Anatomy(projects.NAMES, individuals)
    poses = {ImageRef(Path("clip.mp4"), number): np.ones((len(individuals) or 1, 3, 3)) for number in (3, 5)}
    project.add(anatomy, list(poses), poses)
    folder = Path("lab/labeled-data/clip")
    empty = pd.read_hdf(folder / "machinelabels-iter0.h5")[:1].drop(columns="likelihood", level="coords") * np.nan
    saved = folder / f"CollectedData_lab{suffix}"
    empty.to_csv(saved) if suffix == ".csv" else empty.to_hdf(saved, key="df_with_missing")

    assert [image.number for image in project.read().waiting] == [5]
    project.add(anatomy, list(poses), poses)
    assert [name for *_, name in pd.read_hdf(folder / "machinelabels-iter0.h5").index] == ["img05.png"]


def test_the_cameras_are_kept_in_order_where_deeplabcut_allows_keys_of_ours():
    frames(*two_cameras(), "count=1")
    config = yaml.safe_load(Path("lab/config.yaml").read_text())
    assert "view_names" not in config
    assert [each["view"] for each in config["video_sets"].values()] == ["top", "side"]
    assert DeepLabCutProject(Path("lab")).read().anatomy.views == ["top", "side"]


def test_names_that_look_like_numbers_are_text_in_the_project():
    film("clip.mp4", POINTS)
    frames("clip.mp4", "keypoints=[1.10,1e3,08]", "skeleton=[[1.10,1e3]]", "count=1")
    assert "bodyparts:\n- '1.10'\n- '1e3'\n- '08'\n" in Path("lab/config.yaml").read_text()


def test_settings_that_contradict_the_project_are_refused():
    film("clip.mp4", POINTS)
    frames("clip.mp4", KEYPOINTS, "count=1")
    assert "labels 1 animal" in frames("clip.mp4", "animals=2", status=1)
    assert "another skeleton" in frames("clip.mp4", "skeleton=[[nose,left_ear]]", status=1)


def test_the_printed_command_works_whatever_the_video_is_called():
    name = "it's day 1, [left] é"
    projects.write_csv(Path("lab"))
    film(f"{name}.mp4", POINTS)
    overrides = words_of(frames(f"{name}.mp4", "count=3").splitlines()[-1])[2:]
    label(numbers(name), name)
    assert f"{projects.COUNT + 3} instances" in command("check", *overrides)


def test_a_model_fills_in_the_region_that_each_video_was_cut_to():
    card = replace(cut.CARD, cuts={"other": Cut((0, 0, projects.HEIGHT, projects.WIDTH), cut.FRAME)} | cut.CARD.cuts)
    model = Prefiller(Predictor(Dots(), card, device="cpu"), Anatomy(projects.NAMES), 0)
    video = write_frames(Path("007.mp4"), cut.FRAMES, **H264)
    ((_, frame),) = choose_moments([[video]], [], 1, 4, model)
    np.testing.assert_allclose(model(ImageRef(video, frame))[0, :, :2], cut.POINTS[frame] + cut.CORNER, atol=1.5)


@pytest.mark.parametrize(("name", "file"), [("007", "img009.png"), ("new", "img09.png")])
def test_new_frames_are_cut_and_numbered_as_the_projects_are(name, file):
    cut.write_project(Path("lab"))
    with Path("lab/config.yaml").open("a") as config:
        config.write(f"bodyparts: {projects.NAMES}")
    frame = ImageRef(write_frames(Path(f"{name}.mp4").absolute(), cut.FRAMES[:1] * 12, **H264), 9)
    pose = np.c_[cut.POINTS[0] + cut.CORNER, [1, 1, 1]][None]
    pose[0, 2, :2] = 5  # Outside the region.
    DeepLabCutProject(Path("lab")).add(Anatomy(projects.NAMES), [frame], {frame: pose})
    folder = Path("lab/labeled-data", name)
    np.testing.assert_allclose(projects.find_points(read_image(ImageRef(folder / file))), cut.POINTS[0], atol=1)
    filled = pd.read_hdf(folder / "machinelabels-iter0.h5").to_numpy().reshape(3, 3)[:, :2]
    np.testing.assert_allclose(filled, [*cut.POINTS[0, :2], [np.nan] * 2], atol=1e-4)
