import json
import os
import pickle
import sys

import h5py
import numpy as np
import pytest

from posefeed import read_labels
from posefeed.errors import Problems, UnavailableError
from posefeed.formats.images import read_image
from posefeed.formats.text import MAX_FILE_BYTES
from tests import projects
from tests.projects import FORMATS, NAMES, POINTS, label_table


@pytest.mark.parametrize("kind", FORMATS)
def test_the_same_labels_load_equal_from_every_format_and_lie_on_their_images(tmp_path, kind):
    labels = read_labels(FORMATS[kind][0](tmp_path))
    assert labels.keypoint_names == NAMES
    assert labels.individuals == ["individual_0"] * len(POINTS)
    np.testing.assert_allclose(labels.keypoints, POINTS, atol=1e-6)
    projects.assert_on_dots(labels, atol=0.1)


@pytest.mark.parametrize("kind", ["coco", "yolo"])
def test_boxes_and_classes(tmp_path, kind):
    labels = read_labels(FORMATS[kind][0](tmp_path))
    assert (labels.boxes[0].tolist(), labels.classes[0]) == ([24, 16, 32, 48], "mouse")


@pytest.mark.parametrize("kind", ["sleap", "yolo"])
def test_flip_pairs_come_from_the_file(tmp_path, kind):
    assert read_labels(FORMATS[kind][0](tmp_path)).flip_pairs == [("left_ear", "right_ear")]


class TestProjectFolders:
    def test_keypoints_are_matched_by_name_and_ordered_by_the_config(self, tmp_path):
        label_table(tmp_path, "a").to_csv(tmp_path / "labeled-data/a/CollectedData_x.csv")
        label_table(tmp_path, "b", POINTS[:, ::-1], NAMES[::-1]).to_csv(tmp_path / "labeled-data/b/CollectedData_x.csv")
        (tmp_path / "config.yaml").write_text(
            "bodyparts: [left_ear, nose, right_ear]\nskeleton: [[nose, left_ear], [a, b]]"
        )
        labels = read_labels(tmp_path)
        np.testing.assert_array_equal(labels.keypoints, np.concatenate([POINTS, POINTS])[:, [1, 0, 2]])
        assert labels.skeleton == [("nose", "left_ear")]

    def test_a_misspelt_name_is_an_error(self, tmp_path):
        label_table(tmp_path, "a").to_csv(tmp_path / "labeled-data/a/CollectedData_x.csv")
        label_table(tmp_path, "b", names=["Nose", *NAMES[1:]]).to_csv(tmp_path / "labeled-data/b/CollectedData_x.csv")
        with pytest.raises(
            ValueError, match=r"b.CollectedData_x.csv: keypoint names differ .* has Nose and lacks nose"
        ):
            read_labels(tmp_path)

    def test_views_are_told_by_their_folders(self, tmp_path):
        labels = read_labels(projects.write_views(tmp_path))
        assert [instance.view for instance in labels.instances] == ["cam1"] * 8 + ["cam10"] * 8

    def test_files_that_are_not_views_are_not_merged(self, tmp_path):
        for scorer in ("first", "second"):
            label_table(tmp_path).to_csv(tmp_path / f"CollectedData_{scorer}.csv")
        with pytest.raises(ValueError, match=r"several label files .* Choose with dataset\.labels"):
            read_labels(tmp_path)

    def test_several_animals(self, tmp_path):
        labels = read_labels(projects.write_two_animals(tmp_path))
        assert labels.individuals[:4] == ["ann", "bob", "ann", "bob"]
        np.testing.assert_allclose(labels.keypoints[1::2], POINTS + 9)


class TestUnpaired:
    def test_yolo(self, tmp_path):
        projects.write_yolo(tmp_path)
        (tmp_path / "images/train/img002.png").unlink()
        (tmp_path / "labels/train/img003.txt").unlink()
        (tmp_path / "labels/train/img004.txt").write_text("")
        labels = read_labels(tmp_path, problems=(problems := Problems()))
        np.testing.assert_allclose(labels.keypoints, POINTS[[0, 1, 5, 6, 7]])
        assert [line.rpartition(os.sep)[2] for line in problems.unpaired] == [
            "img003.png: no label file has its name.",
            "img002.txt: no image has its name.",
        ]

    def test_coco(self, tmp_path):
        path = projects.write_coco(tmp_path)
        path.write_text(path.read_text().replace('"image_id": 48', '"image_id": 99'))
        assert len(read_labels(path, problems=(problems := Problems()))) == 7
        assert "annotation 2: no image has the id 99" in problems.unpaired[0]
        assert "img002.png has no annotation" in problems.unpaired[1]


class TestBadFiles:
    @pytest.mark.parametrize(
        ("line", "message"),
        [
            ("0 .5 .5 .5 .5 .1 .1 2", "8 numbers, but .* make 14"),
            ("3 .5 .5 .5 .5" + " .1 .1 2" * 3, "class 3 is not among"),
            ("0 .5 .5 .5 .5" + " 40 30 2" * 3, "the coordinates look like pixels"),
            ("0 .5 .5 .5 wide", "could not convert .*'wide'"),
        ],
    )
    def test_yolo_lines(self, tmp_path, line, message):
        (projects.write_yolo(tmp_path) / "labels/train/img002.txt").write_text(f"\n{line}")
        with pytest.raises(ValueError, match=f"img002.txt, line 2: {message}"):
            read_labels(tmp_path)

    def test_coco_annotations(self, tmp_path):
        path = projects.write_coco(tmp_path)
        content = json.loads(path.read_text())
        content["annotations"][3]["keypoints"].pop()
        path.write_text(json.dumps(content))
        with pytest.raises(ValueError, match="annotation 3: 8 numbers"):
            read_labels(path)

    @pytest.mark.parametrize(
        ("name", "content", "message"),
        [
            ("a.json", '{"images": [', "not valid JSON"),
            ("a.json", '{"images": []}', "not a COCO file: annotations"),
            ("a.yaml", "names: [a]", "kpt_shape"),
            ("a.yaml", "kpt_shape: [5000, 2]", "5,000 keypoints; the limit is 1,000"),
            ("a.h5", "text", "cannot be read as a table"),
            ("a.slp", "text", "cannot be read as a SLEAP file"),
            ("a.csv", "", "is empty"),
            ("a.csv", "PK\3\4\0\0", "Save the workbook as CSV"),
            ("a.doc", "text", "not a label file"),
        ],
    )
    def test_whole_files(self, tmp_path, name, content, message):
        (tmp_path / name).write_text(content)
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            read_labels(tmp_path / name)

    def test_a_huge_file_is_refused_unread(self, tmp_path):
        os.truncate(path := projects.write_csv(tmp_path), MAX_FILE_BYTES + 1)
        with pytest.raises(ValueError, match="the limit is 1,073,741,824"):
            read_labels(path)

    def test_an_h5_file_cannot_run_code(self, tmp_path):
        class MakesAFolder:
            def __reduce__(self):
                return os.mkdir, (str(tmp_path / "made"),)

        with h5py.File(path := projects.write_h5(tmp_path), "r+") as file:
            file["df_with_missing"].attrs["non_index_axes"] = np.bytes_(pickle.dumps(MakesAFolder(), 0))
        with pytest.raises(ValueError, match=r"asks to load \w+\.mkdir"):
            read_labels(path)
        assert not (tmp_path / "made").exists()

    def test_a_missing_extra_names_its_install_command(self, tmp_path, monkeypatch):
        monkeypatch.setitem(sys.modules, "sleap_io.io.slp", None)
        (tmp_path / "a.slp").touch()
        with pytest.raises(UnavailableError, match=r"install.*sleap`, or"):
            read_labels(tmp_path / "a.slp")


class TestRealFiles:
    @pytest.mark.parametrize(("name", "count"), [("dlc", 4), ("madlc", 5), ("maudlc", 5)])
    def test_one_and_three_path_columns(self, real_data, name, count):
        one, three = (
            read_labels(real_data / f"labels/dlc/labeled-data/video/{name}_testdata{v}.csv") for v in ("", "_v2")
        )
        assert len(one) == count
        assert one.image_paths == three.image_paths
        assert all(path.is_file() for path in one.image_paths)
        np.testing.assert_array_equal(one.keypoints, three.keypoints)

    def test_csv_and_h5_from_windows(self, real_data):
        stem = real_data / "labels/dlc-windows/labeled-data/brief/CollectedData_Alex"
        csv, h5 = read_labels(f"{stem}.csv"), read_labels(f"{stem}.h5")
        assert csv.image_paths == h5.image_paths
        assert all(path.is_file() for path in h5.image_paths)
        np.testing.assert_allclose(csv.keypoints, h5.keypoints)

    @pytest.mark.parametrize(("name", "keypoints"), [("ap10k/test_ap10k.json", 17), ("fly/test_fly.json", 32)])
    def test_coco(self, real_data, name, keypoints):
        labels = read_labels(real_data / "labels/coco" / name)
        assert labels.keypoints.shape == (2, keypoints, 2)
        assert all(path.is_file() for path in labels.image_paths)

    def test_sleap_with_a_moved_video(self, real_data):
        sleap_io, path = pytest.importorskip("sleap_io"), real_data / "labels/sleap/slp/labels.v002.rel_paths.slp"
        labels, frames = read_labels(path), sleap_io.load_slp(str(path), open_videos=False)
        np.testing.assert_array_equal(
            labels.keypoints, [animal.numpy() for frame in frames for animal in frame.user_instances]
        )
        assert set(labels.image_paths) == {real_data / "labels/sleap/videos/centered_pair_low_quality.mp4"}

    def test_a_sleap_package_made_from_a_list_of_images(self, real_data):
        labels = read_labels(real_data / "labels/sleap/slp/spilled_source_video.pkg.slp")
        assert labels.keypoints.shape == (2, 2, 2)
        assert read_image(labels.instances[0].image).shape == (384, 384, 3)


def test_a_folder_that_holds_one_label_file(tmp_path):
    projects.write_coco(tmp_path / "coco")
    projects.write_per_video(tmp_path / "dlc")
    for folder in ("coco", "dlc/labeled-data/007"):
        paths = read_labels(tmp_path / folder).image_paths
        assert len(paths) == projects.COUNT
        assert all(path.is_file() for path in paths)


def test_a_path_that_looks_like_a_number_does_not_decide_the_decimal_mark(tmp_path):
    rows = ["scorer;;;a;a", "bodyparts;;;1.5;1.5", "coords;;;x;y", "labeled-data;2024.03;a.png;12,345;7,5"]
    (tmp_path / "a.csv").write_text("\n".join(rows))
    assert read_labels(tmp_path / "a.csv").keypoints.tolist() == [[[12.345, 7.5]]]


@pytest.mark.parametrize(("cells", "message"), [("12,345;7.5", "two readings"), ("1_0;7.5", "not a number")])
def test_numbers_that_could_be_misread(tmp_path, cells, message):
    (tmp_path / "a.csv").write_text(f"scorer;a;a\nbodyparts;n;n\ncoords;x;y\na.png;{cells}\n")
    with pytest.raises(ValueError, match=message):
        read_labels(tmp_path / "a.csv")
