"""Label files as DeepLabCut, Lightning Pose, CVAT and Ultralytics leave them after real use."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest

from posefeed import read_labels
from posefeed.data import project as datasets
from posefeed.data.check import check_project
from posefeed.errors import Problems
from tests import projects
from tests.marked_videos import H264, write_frames
from tests.projects import HEIGHT, NAMES, POINTS, WIDTH, label_table, render


def read_with_warnings(path):
    labels = read_labels(path, problems=(problems := Problems()))
    assert (problems.errors, problems.unpaired) == ([], [])
    return labels, "\n".join(problems.warnings)


class TestTwoCopiesOfATable:
    @staticmethod
    def write(root, csv, h5, newer):
        stem = root / "labeled-data/007/CollectedData_me"
        csv.to_csv(f"{stem}.csv")
        h5.to_hdf(f"{stem}.h5", key="df_with_missing")
        os.utime(f"{stem}.{'csv' if newer == 'h5' else 'h5'}", (1e9, 1e9))

    @pytest.mark.parametrize(("newer", "count"), [("h5", 8), ("csv", 6)])
    def test_the_newer_is_used_and_the_difference_is_named(self, tmp_path, newer, count):
        table = label_table(tmp_path)
        stale = table[:6].copy()
        stale.iloc[2, 0] += 5
        self.write(tmp_path, stale, table, newer)
        labels, warnings = read_with_warnings(tmp_path)
        assert len(labels) == count
        assert labels.keypoints[2, 0, 0] == POINTS[2, 0, 0] + 5 * (newer == "csv")
        assert "CollectedData_me.h5 differ in img002.png, img006.png, img007.png" in warnings

    def test_rounding_and_the_order_of_rows_and_columns_are_no_difference(self, tmp_path):
        table = label_table(tmp_path)
        self.write(tmp_path, table.round(1).iloc[::-1, [4, 5, 0, 1, 2, 3]], table, "h5")
        assert not read_with_warnings(tmp_path)[1]

    def test_a_damaged_h5_is_named_and_the_csv_is_used(self, tmp_path):
        projects.write_per_video(tmp_path)
        (tmp_path / "labeled-data/007/CollectedData_test.h5").write_text("text")
        labels, warnings = read_with_warnings(tmp_path)
        np.testing.assert_array_equal(labels.keypoints, POINTS)
        assert "CollectedData_test.h5 is not compared" in warnings


class TestFilesThatAreNotUsed:
    def test_one_at_the_top_with_further_labels_is_named(self, tmp_path):
        projects.write_csv(tmp_path)
        label_table(tmp_path, "day1")[:3].to_csv(tmp_path / "CollectedData_me.csv")
        assert "CollectedData_me.csv is not used, but labels 3 instance(s)" in read_with_warnings(tmp_path)[1]

    def test_merged_and_held_out_files_are_not(self, tmp_path):
        projects.write_csv(tmp_path)
        projects.write_per_video(tmp_path)
        label_table(tmp_path, "day2").to_csv(tmp_path / "CollectedData_new.csv")
        label_table(tmp_path, "day3").to_csv(tmp_path / "labeled-data/day3/CollectedData_me.csv")
        project = datasets.project(tmp_path, test_labels=[tmp_path / "labeled-data/day3/CollectedData_me.csv"])
        assert (len(project.labels), project.problems.warnings) == (8, [])


class TestRemarks:
    @pytest.mark.parametrize("heading_row", range(3))
    @pytest.mark.parametrize("place", [1, 3, 7], ids=["first", "between", "last"])
    def test_a_column_of_a_csv(self, tmp_path, place, heading_row):
        rows = [line.split(",") for line in projects.write_csv(tmp_path).read_text().splitlines()]
        for number, row in enumerate(rows):
            row.insert(place, {heading_row: "Notes", 3: '"blurred, redo"', 5: "2"}.get(number, ""))
        (tmp_path / "CollectedData.csv").write_text("".join(",".join(row) + "\n" for row in rows))
        labels, warnings = read_with_warnings(tmp_path)
        np.testing.assert_array_equal(labels.keypoints, POINTS)
        assert labels.keypoint_names == NAMES
        assert all(path.is_file() for path in labels.image_paths)
        assert "columns that hold no coordinates are left out: 'Notes'" in warnings

    @pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
    @pytest.mark.parametrize("layout", ["fixed", "table"])
    def test_a_column_of_an_h5_file(self, tmp_path, layout):
        table = label_table(tmp_path)
        table["test", "notes", "text"] = "blurred"
        table.to_hdf(tmp_path / "CollectedData.h5", key="table", format=layout)
        labels, warnings = read_with_warnings(tmp_path)
        np.testing.assert_array_equal(labels.keypoints, POINTS)
        assert "left out: 'test notes text'" in warnings

    def test_words_without_a_heading(self, tmp_path):
        path = projects.write_csv(tmp_path)
        path.write_text(path.read_text().rstrip() + ",ask Kim\n")
        labels, warnings = read_with_warnings(path)
        np.testing.assert_array_equal(labels.keypoints, POINTS)
        assert "line 11: the text after the last column" in warnings


class TestUniqueBodyParts:
    @staticmethod
    def write(root, parts):
        table = label_table(root).droplevel("scorer", axis=1)
        single = table[["nose"]].rename(columns={"nose": parts})
        animals = {("test", "mouse"): table, ("test", "single"): single}
        pd.concat(animals, axis=1, names=["scorer", "individuals"]).to_csv(root / "CollectedData.csv")

    def test_they_are_no_animal(self, tmp_path):
        self.write(tmp_path, "feeder")
        labels, warnings = read_with_warnings(tmp_path)
        assert (set(labels.individuals), labels.keypoint_names) == ({"mouse"}, NAMES)
        assert "left out: feeder" in warnings
        assert set(datasets.project(tmp_path, unique_parts=True).labels.individuals) == {"mouse", "single"}

    def test_an_animal_may_be_called_single(self, tmp_path):
        self.write(tmp_path, "nose")
        assert set(read_labels(tmp_path).individuals) == {"mouse", "single"}


@pytest.mark.parametrize("name", ["fly1_{}_turn-0.5_sec", "{}_fly1", "fly1-{}-b", "fly1_{}"])
def test_a_view_may_stand_anywhere_in_a_name(tmp_path, name):
    (tmp_path / "videos").mkdir()
    for view in ("Cam-A", "Cam-B"):
        label_table(tmp_path, name.format(view)).to_csv(tmp_path / f"CollectedData_{view}.csv")
        write_frames(tmp_path / f"videos/{name.format(view)}.mp4", [render(pose) for pose in POINTS], **H264)
    project, _ = check_project(datasets.project(tmp_path), thorough=True)
    assert project.problems == Problems()
    assert [instance.view for instance in project.labels.instances] == ["Cam-A"] * 8 + ["Cam-B"] * 8


@pytest.mark.parametrize("hidden", [".ipynb_checkpoints", "__MACOSX", "@eaDir"])
@pytest.mark.parametrize(
    ("write", "folders"),
    [
        (projects.write_yolo, ["images/train", "labels/train", "."]),
        (projects.write_per_video, ["labeled-data/007", "labeled-data"]),
    ],
    ids=["yolo", "deeplabcut"],
)
def test_hidden_folders_are_ignored(tmp_path, hidden, write, folders):
    write(tmp_path)
    for folder in folders:
        shutil.copytree(tmp_path / folders[0], tmp_path / folder / hidden, ignore=shutil.ignore_patterns(hidden))
    np.testing.assert_allclose(read_with_warnings(tmp_path)[0].keypoints, POINTS)


class TestUltralyticsPredictions:
    @pytest.mark.parametrize(
        ("ending", "name"),
        [("", "individual_0"), (" 0.93", "individual_0"), (" 7", "individual_7"), (" 0.93 7", "individual_7")],
        ids=["plain", "box_confidence", "track", "both"],
    )
    @pytest.mark.parametrize("missing", ["0 0 0.02", "0 0 0.6", "0.4 0.4 0.2"])
    def test_points_that_were_not_found_are_missing(self, tmp_path, ending, name, missing):
        projects.write_yolo(tmp_path)
        for number, pose in enumerate(POINTS / [WIDTH, HEIGHT]):
            points = " ".join(missing if np.isnan(x) else f"{x} {y} 0.9" for x, y in pose)
            (tmp_path / f"labels/train/img{number:03}.txt").write_text(f"0 .5 .5 .5 .5 {points}{ending}\n")
        labels, warnings = read_with_warnings(tmp_path)
        np.testing.assert_allclose(labels.keypoints, POINTS)
        assert set(labels.individuals) == {name}
        assert "a model's confidence" in warnings


@pytest.mark.parametrize(
    "identity",
    [
        lambda track: {"track_id": track},
        lambda track: {"attributes": {"occluded": False, "track_id": track}},
        lambda track: {"attributes": {"track_id": str(track)}},
        lambda track: {"attributes": {"track_id": float(track)}},
        lambda track: {"attributes": {"track_id": track} if track == 0 else {}},
    ],
    ids=["own_key", "cvat", "cvat_text", "cvat_float", "only_one_tracked"],
)
def test_a_coco_animal_keeps_its_name_while_another_is_absent(tmp_path, identity):
    content = json.loads((path := projects.write_coco(tmp_path)).read_text())
    tracks = [(annotation, track) for annotation in content["annotations"] for track in (0, 1)]
    tracks = [(annotation, track) for annotation, track in tracks if track or annotation["id"] not in (2, 3)]
    content["annotations"] = [annotation | identity(track) for annotation, track in tracks]
    path.write_text(json.dumps(content))
    assert read_labels(path).individuals == [f"individual_{track}" for _, track in tracks]
