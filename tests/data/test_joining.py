import shutil

import numpy as np
import pytest
from PIL import Image

from posefeed.builders.projects import read_projects
from posefeed.data.blanks import ask_about_rare, with_blanks
from posefeed.data.context import ContextFinder
from posefeed.data.joining import join_projects
from posefeed.data.unlabelled import UnlabelledSettings
from posefeed.errors import InputError, MissingFileError, Problems
from tests import projects
from tests.marked_videos import write_frames
from tests.platforms import needs_symlinks


def joined(*roots, rename=None, **keys):
    node = {"_target_": "posefeed.data.project.project", "root": list(map(str, roots)), **keys}
    return join_projects(read_projects(node), rename or {})


def table(root, names=projects.NAMES, points=projects.POINTS, file="CollectedData.csv", session="007"):
    projects.label_table(root, session, points, names).to_csv(root / file)
    return root


def with_video(root, points=projects.POINTS):
    (root / "videos").mkdir()
    frames = [projects.render(pose) for pose in points]
    return write_frames(root / "videos/007.mp4", frames, codec="libx264", options={"crf": "1"}, pix_fmt="yuv444p")


@pytest.mark.parametrize("as_folders", [False, True])
def test_every_format_is_joined_and_keeps_the_meaning_of_its_blanks(tmp_path, as_folders):
    kinds = "csv", "sleap", "coco", "yolo"
    written = [getattr(projects, f"write_{kind}")(tmp_path / kind) for kind in kinds]
    labels = joined(*([tmp_path / kind for kind in kinds] if as_folders else written), rename={"nose": "snout"}).labels
    projects.assert_on_dots(labels, atol=0.5)
    assert (len(labels), labels.keypoint_names) == (32, ["snout", "left_ear", "right_ear"])
    assert np.argwhere(with_blanks(labels, "auto").hidden).tolist() == [[1, 0], [9, 0]]
    assert labels.flip_pairs in ([("left_ear", "right_ear")], [("right_ear", "left_ear")])
    assert ("snout", "left_ear") in labels.skeleton


@pytest.mark.parametrize("blank", ["auto", "hidden", {"tail": "hidden", "nose": "hidden"}])
def test_a_keypoint_that_a_project_lacks_is_never_hidden_there(tmp_path, blank):
    labels = joined(table(tmp_path / "a"), table(tmp_path / "b", ["tail", "right_ear", "left_ear"])).labels
    assert np.argwhere(with_blanks(labels, blank).hidden).tolist() == [[1, 0], [9, 3]]
    np.testing.assert_allclose(labels.keypoints[8:, [3, 2, 1]], projects.POINTS)


def test_a_rare_last_keypoint_is_judged_within_its_own_project(tmp_path):
    points, problems = projects.make_points(24), Problems()
    points[np.arange(24) % 6 != 3, 2] = np.nan
    labels = joined(
        table(tmp_path / "a", ["tail", "paw", "ear"]), table(tmp_path / "b", ["paw", "ear", "tail"], points)
    )
    ask_about_rare(with_blanks(labels.labels, "auto"), "auto", problems)
    assert "tail is labelled in 4 images, and empty in 20" in problems.errors[0]


def test_label_files_go_to_the_projects_that_have_them(tmp_path):
    a, b, c = (table(tmp_path / name) for name in "abc")
    for root in (a, b):
        table(root, points=projects.POINTS[:2], file="heldout.csv", session="later")
    table(a, points=projects.POINTS[:3], file="few.csv")
    project = joined(a, b, c, labels="few.csv", test_labels="heldout.csv")
    assert [(len(part.labels), len(part.test_labels)) for part in project.parts] == [(3, 2), (8, 2), (8, 0)]
    assert {path.parents[2] for path in joined(a, b, test_labels=str(b / "heldout.csv")).test_labels.image_paths} == {b}
    with pytest.raises(MissingFileError, match=r"dataset\.labels names fwe\.csv, which is in none of the projects"):
        joined(a, b, labels="fwe.csv")


def test_videos_of_one_name_stay_with_their_own_projects(tmp_path):
    a, b = table(tmp_path / "a"), table(tmp_path / "b")
    videos = with_video(a), with_video(b)
    project = joined(a, b)
    labels = ContextFinder("video", project.videos, [project.labels])(project.labels, "training")
    assert [labels.instances[row].context[0].path for row in (4, 12)] == list(videos)

    shutil.move(b / "CollectedData.csv", b / "heldout.csv")
    table(b, session="other")
    shutil.rmtree(b / "labeled-data/007")
    table(b, file="heldout.csv")
    assert list(UnlabelledSettings().find_sessions(joined(a, b, test_labels="heldout.csv")).values()) == [[videos[0]]]


def test_a_video_is_not_cut_like_its_namesake(tmp_path):
    a, b = table(tmp_path / "a"), table(tmp_path / "b")
    videos = with_video(a), with_video(b)
    for path in a.glob("labeled-data/007/*.png"):
        Image.open(path).crop((16, 8, 80, 56)).save(path)
    project = joined(a, b)
    assert (project.cut_of(videos[0]).region, project.cut_of(videos[1])) == ((16, 8, 48, 64), None)
    assert (list(project.crops), project.whole_sizes) == (["007 (project 1)"], {(64, 96)})


@needs_symlinks
def test_a_project_that_is_given_twice_is_refused(tmp_path):
    (tmp_path / "link").symlink_to(table(tmp_path / "a"))
    with pytest.raises(InputError, match="the same labelled frames twice"):
        joined(tmp_path / "a", tmp_path / "link/CollectedData.csv")


def test_views_must_agree_and_calibrations_stay_apart(tmp_path):
    a, b = (projects.write_views(tmp_path / name) for name in "ab")
    assert joined(a, b).views == ["cam1", "cam10"]
    with pytest.raises(InputError, match=r"has the views cam1, cam10, and .* has one view"):
        joined(a, table(tmp_path / "c"))
    assert len(joined(a / "CollectedData_cam1.csv", tmp_path / "c").labels) == 16
    (a / "calibration.toml").write_text("# One rig.")
    with pytest.raises(InputError, match="would get another project's calibration"):
        joined(a, b)
    shutil.copy(a / "calibration.toml", b)
    assert joined(a, b).calibrations


def test_names_that_are_alike_get_a_hint(tmp_path):
    roots = table(tmp_path / "a"), table(tmp_path / "b", ["Nose", "left_ear", "rigth_ear"])
    problems = joined(*roots).problems
    assert "'dataset.rename={Nose:nose}'" in problems.errors[0]
    assert "'dataset.rename={rigth_ear:right_ear}'" in problems.warnings[0]
    assert joined(*roots, rename={"Nose": "nose", "rigth_ear": "right_ear"}).problems == Problems()


def test_names_may_swap_but_not_merge(tmp_path):
    swapped = joined(table(tmp_path), rename={"left_ear": "right_ear", "right_ear": "left_ear"})
    assert swapped.labels.keypoint_names == ["nose", "right_ear", "left_ear"]
    with pytest.raises(InputError, match="has both nose and left_ear, and renaming would call both nose"):
        joined(tmp_path, rename={"left_ear": "nose"})
