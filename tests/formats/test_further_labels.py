"""A project with a table at its top, and further tables in its folders of images."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from posefeed import read_labels
from posefeed.data import project as datasets
from posefeed.data.check import check_project
from posefeed.errors import Problems
from tests import projects
from tests.projects import COUNT, POINTS, label_table


def label_folder(root, name, change=lambda table: table):
    table = label_table(root, name)
    change(table).to_csv(root / f"labeled-data/{name}/CollectedData_me.csv")
    return table


def folders_of(labels):
    return [path.parent.name for path in labels.image_paths]


def test_new_frames_are_used_and_none_twice(tmp_path):
    label_folder(tmp_path, "day1")[:5].to_csv(tmp_path / "CollectedData.csv")
    os.utime(tmp_path / "CollectedData.csv", (1e9, 1e9))
    label_folder(tmp_path, "day2")
    project = datasets.project(tmp_path)
    np.testing.assert_array_equal(project.labels.keypoints, np.concatenate([POINTS, POINTS]))
    assert project.problems == Problems()


@pytest.mark.parametrize(("older", "shift"), [("CollectedData.csv", 4), ("labeled-data/007/CollectedData_me.csv", 0)])
def test_of_two_places_for_a_point_the_newer_is_used(tmp_path, older, shift):
    projects.write_csv(tmp_path)
    label_folder(tmp_path, "007", lambda table: table[-1:] + 4)
    os.utime(tmp_path / older, (1e9, 1e9))
    project = datasets.project(tmp_path)
    np.testing.assert_allclose(project.labels.keypoints, [*POINTS[:-1], POINTS[-1] + shift])
    assert "differ in img007.png" in project.problems.warnings[0]


@pytest.mark.parametrize("lead", [-1000, 0, 5])
def test_what_the_top_omits_or_blanks_stays_out_unless_the_folder_is_clearly_newer(tmp_path, lead):
    table = label_folder(tmp_path, "007")[:5].copy()
    table.iloc[1] = np.nan
    table.to_csv(tmp_path / "CollectedData.csv")
    os.utime(tmp_path / "CollectedData.csv", (1e9, 1e9))
    os.utime(tmp_path / "labeled-data/007/CollectedData_me.csv", (1e9, 1e9 + lead))
    project = datasets.project(tmp_path)
    np.testing.assert_array_equal(project.labels.keypoints.reshape(5, -1), table)
    assert "not clearly newer" in project.problems.warnings[0]


def test_a_table_that_shares_no_frame_with_the_top_is_added_whatever_its_age(tmp_path):
    label_folder(tmp_path, "007", lambda table: table[5:])[:5].to_csv(tmp_path / "CollectedData.csv")
    np.testing.assert_array_equal(read_labels(tmp_path).keypoints, POINTS)


def test_what_a_newer_folder_table_has_erased_is_gone(tmp_path):
    os.utime(projects.write_csv(tmp_path), (1e9, 1e9))
    table = label_table(tmp_path)[:-1].copy()
    table.iloc[0, :2] = table.iloc[1] = np.nan
    table.to_csv(tmp_path / "labeled-data/007/CollectedData_me.csv")
    labels = read_labels(tmp_path)
    np.testing.assert_array_equal(labels.keypoints[np.argsort(labels.image_paths)].reshape(COUNT - 1, -1), table)


@pytest.mark.parametrize("shift", [0, 3])
def test_of_two_tables_in_a_folder_the_newer_is_used(tmp_path, shift):
    os.utime(projects.write_csv(tmp_path), (1e9, 1e9))
    (label_table(tmp_path) + shift).to_csv(tmp_path / "labeled-data/007/CollectedData_anna.csv")
    label_folder(tmp_path, "007", lambda table: table + 1)
    os.utime(tmp_path / "labeled-data/007/CollectedData_me.csv", (1.2e9, 1.2e9))
    np.testing.assert_allclose(read_labels(tmp_path).keypoints, POINTS + shift)


@pytest.mark.parametrize("name", ["heldout.h5", "splits/heldout.csv"])
def test_a_session_that_an_h5_or_a_table_in_a_folder_lists_stays_out(tmp_path, name):
    projects.write_csv(tmp_path)
    (tmp_path / "splits").mkdir()
    table = label_folder(tmp_path, "day2")
    (table.to_csv if name.endswith(".csv") else partial(table.to_hdf, key="df_with_missing"))(tmp_path / name)
    assert folders_of(read_labels(tmp_path)) == ["007"] * COUNT


def test_a_split_of_the_folders_frames_has_to_be_named(tmp_path):
    table = label_folder(tmp_path, "007")
    table[:5].to_csv(tmp_path / "train.csv")
    table[5:].to_csv(tmp_path / "heldout.csv")
    assert "may be held out" in datasets.project(tmp_path).problems.errors[0]
    assert not datasets.project(tmp_path, test_labels=Path("heldout.csv")).problems.errors


def test_files_that_are_named_are_the_only_ones(tmp_path):
    projects.write_csv(tmp_path)
    label_folder(tmp_path, "day2")
    assert set(folders_of(datasets.project(tmp_path, labels=Path("CollectedData.csv")).labels)) == {"007"}


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("name", ["CollectedData_new.csv", "CollectedData_test.csv", "heldout.csv"])
def test_frames_that_another_table_at_the_top_lists_stay_out(tmp_path, name, is_named):
    projects.write_csv(tmp_path)
    label_folder(tmp_path, "day2")[2:].to_csv(tmp_path / name)
    project = datasets.project(tmp_path, test_labels=Path(name) if is_named else None)
    assert folders_of(project.labels) == ["007"] * COUNT + ["day2"] * 2
    assert bool(project.problems.warnings) == (not is_named and "new" not in name)


@pytest.mark.parametrize("table", ["CollectedData_me.csv", "labeled-data/day1/CollectedData_me.csv"])
def test_lightning_poses_held_out_table_is_never_trained_on(tmp_path, table):
    label_table(tmp_path, "day1").to_csv(tmp_path / table)
    label_folder(tmp_path, "day2").to_csv(tmp_path / "CollectedData_me_new.csv")
    assert folders_of(read_labels(tmp_path)) == ["day1"] * COUNT


def test_further_frames_get_their_views_and_a_moment_is_held_out_in_all(tmp_path):
    projects.write_views(tmp_path, ("top", "side"))
    label_folder(tmp_path, "day2_top")[:3].to_csv(tmp_path / "CollectedData_top_new.csv")
    label_folder(tmp_path, "day2_side", lambda table: table * np.nan)
    project, _ = check_project(datasets.project(tmp_path))
    assert [each.view for each in project.labels.instances[2 * COUNT :]] == ["side"] * 5 + ["top"] * 5
    assert project.problems == Problems()


@pytest.mark.parametrize("name", ["config.yaml", "labeled-data", "labeled-data/007/CollectedData_test.csv"])
def test_a_file_of_the_project_stands_for_it(tmp_path, name):
    (projects.write_per_video(tmp_path) / "config.yaml").write_text("skeleton: [[nose, left_ear]]")
    project = datasets.project(tmp_path / name)
    assert (project.root, project.labels.skeleton) == (tmp_path, [("nose", "left_ear")])
    projects.assert_on_dots(project.labels)


@pytest.mark.parametrize("kind", ["csv", "coco", "yolo", "sleap"])
def test_a_label_file_of_any_format_may_be_the_root(tmp_path, kind):
    path = projects.FORMATS[kind][0](tmp_path)
    labels = datasets.project(path / "data.yaml" if path.is_dir() else path).labels
    np.testing.assert_allclose(labels.keypoints, POINTS, atol=1e-6)


def test_a_further_frame_whose_image_was_deleted_is_left_out(tmp_path):
    projects.write_csv(tmp_path)
    label_folder(tmp_path, "day2")
    (tmp_path / "labeled-data/day2/img003.png").unlink()
    project = datasets.project(tmp_path)
    assert len(project.labels) == 2 * COUNT - 1
    assert "the image is gone" in project.problems.warnings[0]
