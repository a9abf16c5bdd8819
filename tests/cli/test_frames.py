import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sleap_io
import yaml
from PIL import Image

from posefeed import read_labels
from posefeed.core.shell import command_line
from posefeed.labelling.rounds import Moment, choose_unsure
from posefeed.video.reader import VideoReader
from tests import projects
from tests.cli.commands import command, read, train
from tests.marked_videos import write_frames
from tests.platforms import needs_symlinks, words_of

KEYPOINTS = f"keypoints=[{','.join(projects.NAMES)}]"
POINTS = projects.make_points(40)


def frames(source, *overrides, **options):
    return command("frames", f"input={source}", "project=lab", "runtime=torch", *overrides, **options)


def film(path, points):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_frames(
        Path(path), list(map(projects.render, points)), codec="libx264", options={"crf": "4"}, pix_fmt="yuv444p"
    )


def numbers(video):
    return sorted(int(path.stem[3:]) for path in Path("lab/labeled-data", video).glob("*.png"))


def label(chosen, video="clip"):
    """Save the true points of these frames, as napari-deeplabcut does."""
    index = pd.MultiIndex.from_tuples([("labeled-data", video, f"img{number:02}.png") for number in chosen])
    columns = pd.MultiIndex.from_product([["lab"], projects.NAMES, ["x", "y"]], names=["scorer", "bodyparts", "coords"])
    path = Path("lab/labeled-data", video, "CollectedData_lab.csv")
    pd.DataFrame(POINTS[chosen].reshape(len(chosen), -1), index, columns).to_csv(path)
    return path


def test_a_new_project_has_the_rare_poses_of_every_video():
    resting = np.repeat(POINTS[:1], 90, axis=0)
    resting[40:48], resting[70:78] = POINTS[2] + [20, 0], POINTS[3] - [20, 0]
    film("raw/a.mp4", resting)
    film("raw/b é.mp4", POINTS)
    log = frames("raw", KEYPOINTS, "count=6", "skeleton=[[nose,left_ear]]")
    assert {1, 3} <= set(np.digitize(numbers("a"), [40, 48, 70, 78]))
    assert len(numbers("b é")) == 3
    with VideoReader("lab/videos/b é.mp4") as video:
        number = numbers("b é")[1]
        np.testing.assert_array_equal(Image.open(f"lab/labeled-data/b é/img{number:02}.png"), video[number])
    config = yaml.safe_load(Path("lab/config.yaml").read_text())
    assert (config["bodyparts"], config["skeleton"]) == (projects.NAMES, [["nose", "left_ear"]])
    assert command_line("napari", Path.cwd() / "lab/labeled-data/b é") in log


def test_a_model_adds_frames_whose_points_are_no_labels_until_they_are_saved(project, trained):
    frames(project / "videos", KEYPOINTS, "count=6")
    first = numbers("clip")
    saved = label(first).read_bytes()
    frames(project / "videos", f"checkpoint={trained}", "count=4")
    second, table = sorted(set(numbers("clip")) - set(first)), "lab/labeled-data/clip/machinelabels-iter0.h5"
    filled = pd.read_hdf(table)
    assert [name for *_, name in filled.index] == [f"img{number:02}.png" for number in second]
    assert np.nanmean(np.abs(filled.to_numpy().reshape(4, 3, 3)[..., :2] - POINTS[second])) < 1.5
    assert Path("lab/labeled-data/clip/CollectedData_lab.csv").read_bytes() == saved
    train("lab", "run")
    assert sum(len(read("run/split.json")[part]) for part in ("train", "val")) == 6

    label(first + second[:3])
    frames(project / "videos", f"checkpoint={trained}", "count=2")
    waiting = [int(name[3:5]) for *_, name in pd.read_hdf(table).index]
    assert waiting == sorted(set(numbers("clip")) - {*first, *second[:3]})
    assert len(waiting) == 3

    before = pd.read_hdf(table)
    label(first + second[:3] + waiting[:1])
    frames(project / "videos", "count=1")
    pd.testing.assert_frame_equal(pd.read_hdf(table), before[1:])


def test_unsure_frames_are_chosen_but_not_their_twins_nor_those_of_labelled_ones():
    def moment(pose, confidence):
        return Moment(np.zeros(1), np.c_[POINTS[pose], [confidence] * 3][None, None])

    moments = [
        *(moment(pose, 0.9) for pose in range(10, 30)),
        moment(2, 0.2),
        moment(2, 0.2),
        moment(3, 0.3),
        moment(4, 0.1),
    ]
    assert sorted(choose_unsure(moments, [moment(4, 0.9)], 2)) in ([20, 22], [21, 22])


def test_every_camera_gets_the_same_instants_and_trains_as_a_view():
    for view, shift in (("top", 0), ("side", 4)):
        film(f"raw/day_{view}.mp4", POINTS + shift)
    frames("raw", KEYPOINTS, "count=8", "views=[top,side]")
    frames("raw", "count=2")
    assert numbers("day_top") == numbers("day_side")
    assert len(numbers("day_top")) == 10
    for view in ("top", "side"):
        label(numbers("day_top"), f"day_{view}")
    train("lab", "run", "model=multiview")
    assert set(read("run/metrics.json")["val"]["views"]) == {"top", "side"}


def test_the_loop_in_a_sleap_project(project, trained):
    frames(project / "videos", KEYPOINTS, "count=5", "format=sleap")
    labels = sleap_io.load_slp("lab/labels.slp")
    first = [each.frame_idx for each in labels.suggestions]
    for number in first:
        placed = sleap_io.Instance.from_numpy(POINTS[number], labels.skeleton)
        labels.append(sleap_io.LabeledFrame(labels.video, number, [placed]))
    labels.save("lab/labels.slp")
    frames(project / "videos", f"checkpoint={trained}", "count=3", "format=sleap")

    labels = sleap_io.load_slp("lab/labels.slp")
    assert len({each.frame_idx for each in labels.suggestions}) == 8
    predicted = {frame.frame_idx: frame.predicted_instances[0].numpy() for frame in labels if frame.predicted_instances}
    assert predicted.keys() == {each.frame_idx for each in labels.suggestions} - set(first)
    assert np.nanmean(np.abs(np.array(list(predicted.values())) - POINTS[list(predicted)])) < 1.5
    np.testing.assert_array_equal(read_labels("lab/labels.slp").keypoints, POINTS[first])
    train("lab", "run", dataset="sleap")
    Path("lab/videos/clip.MP4").unlink()
    film("other/clip.mp4", POINTS[::-1])
    assert "have the same name" in frames("other", "format=sleap", status=1)
    assert "Add format=sleap" in frames(project / "videos", status=1)


def test_mistakes(project):
    assert "keypoints=[nose,tail]" in frames(project / "videos", status=1)
    assert "a name of its own" in frames(project / "videos", "keypoints=[a,a]", status=1)
    assert "skeleton joins c" in frames(project / "videos", "keypoints=[a,b]", "skeleton=[[a,c]]", status=1)
    assert not Path("lab").exists()
    frames(project / "videos", KEYPOINTS, "count=40")
    assert "in the project already" in frames(project / "videos", status=1)
    assert "Leave out keypoints" in frames(project / "videos", "keypoints=[a,b]", status=1)
    film("other/clip.mp4", POINTS[::-1])
    assert "have the same name" in frames("other", status=1)


@pytest.mark.slow
@pytest.mark.napari
@pytest.mark.parametrize("animals", [1, 2])
def test_the_round_trip_through_napari_deeplabcuts_own_reader_and_writer(project, trained, animals):
    if not os.environ.get("POSEFEED_NAPARI"):
        pytest.skip("POSEFEED_NAPARI does not name a Python that has napari-deeplabcut")

    def in_napari(*arguments):
        line = [os.environ["POSEFEED_NAPARI"], Path(__file__).parents[1] / "napari_user.py", *arguments]
        subprocess.run(line, check=True, env=os.environ | {"HOME": str(Path.cwd()), "QT_QPA_PLATFORM": "offscreen"})

    shutil.copy(project / "videos/clip.MP4", "clip.mp4")
    frames("clip.mp4", KEYPOINTS, "count=4", f"animals={animals}")
    first = numbers("clip")
    in_napari("lab/labeled-data/clip", json.dumps(np.nan_to_num(POINTS[first], nan=9).tolist()))
    frames("clip.mp4", f"checkpoint={trained}", "count=3")
    assert len(read_labels("lab")) == 4 * animals
    in_napari("lab/labeled-data/clip")

    labels = read_labels("lab")
    assert len(labels) == 4 * animals + 3
    errors = np.abs(labels.keypoints - POINTS[[each.image.number for each in labels.instances]])
    assert np.nanmax(errors[[each.image.number in first for each in labels.instances]]) < 1e-6
    assert np.nanmean(errors) < 1
    train("lab", "run", *(["model=multi_animal", "image_side=32"] if animals > 1 else []))


@needs_symlinks
def test_a_video_that_has_moved_is_linked_again_and_another_of_its_name_is_refused():
    film("first/clip.mp4", POINTS)
    film("other/clip.mp4", POINTS + 20)
    frames("first", KEYPOINTS, "count=2")
    Path("first").rename("moved")
    assert "is not the video that" in frames("other", status=1)
    frames("moved", "count=2")
    assert Path("lab/videos/clip.mp4").resolve() == Path("moved/clip.mp4").resolve()


def test_the_printed_command_trains_on_a_table_at_the_top_and_on_the_new_labels():
    projects.write_csv(Path("lab"))
    film("clip.mp4", POINTS)
    overrides = words_of(frames("clip.mp4", "count=3").splitlines()[-1])[2:]
    label(numbers("clip"))
    assert f"{projects.COUNT + 3} instances" in command("check", *overrides)
