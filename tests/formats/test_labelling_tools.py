"""What CVAT, Label Studio, Roboflow, SLEAP and Ultralytics export."""

import json
from dataclasses import replace

import numpy as np
import pytest

from posefeed import read_labels
from posefeed.data.animals import tile_labels
from posefeed.data.selection import Selection
from posefeed.data.splits import Splitter
from posefeed.errors import Problems
from posefeed.formats.labels import Labels
from posefeed.geometry.detection import Detection
from tests import projects
from tests.projects import COUNT, HEIGHT, NAMES, POINTS, WIDTH


def write_coco(root, change):
    path = projects.write_coco(root)
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))
    return path


@pytest.mark.parametrize(
    "storage",
    ["../../label-studio/media/upload/1/", "/data/local-files/?d=images%2F", "C:\\lab\\", "s3://lab/images/"],
)
def test_images_that_are_named_by_their_place_in_a_tools_storage(tmp_path, storage):
    def change(content):
        for image in content["images"]:
            image["file_name"] = storage + image["file_name"]

    projects.assert_on_dots(read_labels(write_coco(tmp_path, change)))


def test_two_images_are_never_taken_for_one_file(tmp_path):
    def change(content):
        content["images"][0]["file_name"] = "day2/" + content["images"][1]["file_name"]

    with pytest.raises(ValueError, match=r"day2.img006.png and img006.png are two images"):
        read_labels(write_coco(tmp_path, change))


def tiles_of(labels, side):
    sizes = {each.image: (HEIGHT, WIDTH) for each in labels.instances}
    detection = Detection(anchor="left_ear", crop_side=side, scale=1, channels=8, most_animals=1)
    return tile_labels(labels, detection, sizes, (side, side))


@pytest.mark.parametrize("other", [{"keypoints": []}, {"keypoints": [0] * 9}, {"iscrowd": 1}])
def test_an_animal_without_points_is_not_learnt_as_background(tmp_path, other):
    def change(content):
        content["annotations"] += [
            {"id": 20 + n, "image_id": 50 - n, "category_id": 1, "bbox": [0, 0, 20, HEIGHT], **other} for n in range(3)
        ]

    labels = Selection().apply(read_labels(write_coco(tmp_path, change), problems=(problems := Problems())))
    np.testing.assert_array_equal(labels.keypoints, POINTS)
    if other.get("keypoints") == []:
        assert "annotation 22: the animal in img002.png has no keypoints" in problems.warnings[2]
    assert set(tiles_of(labels, WIDTH).image_paths) == set(labels.image_paths[3:])
    assert tiles_of(labels.take(range(3)), 32).boxes[:, 0].min() >= 20
    with pytest.raises(ValueError, match="Label all the animals in some of the images"):
        tiles_of(labels.take(range(3)), WIDTH)


@pytest.mark.parametrize(
    ("classes", "name"), [("nc: 2", "class_1"), ("nc: 2\nnames:", "class_1"), ("nc:\nnames: [0, 1]", "1")]
)
def test_yolo_classes_without_names(tmp_path, classes, name):
    (projects.write_yolo(tmp_path) / "data.yaml").write_text(f"kpt_shape: [3, 3]\n{classes}\n")
    table = tmp_path / "labels/train/img007.txt"
    table.write_text("1" + table.read_text()[1:])
    labels = read_labels(tmp_path)
    assert (len(labels), labels.classes[-1]) == (COUNT, name)


def roboflow_copies():
    names = [f"{part}/images/day-{n}_jpg.rf.{3 * n + c:032x}.jpg" for n in range(30) for c, part in enumerate("aab")]
    return Labels.from_arrays(NAMES, names, np.ones((len(names), 3, 2)))


def frames_of(labels):
    return {path.name.partition(".")[0] for path in labels.image_paths}


@pytest.mark.parametrize("method", ["name", "shuffle"])
@pytest.mark.parametrize("fold", [None, 0, 3])
def test_roboflows_copies_of_a_frame_fall_on_one_side(method, fold):
    labels, splitter = roboflow_copies(), Splitter(split_method=method, val_fraction=0.25, fold=fold)
    splits = splitter(labels.take(range(1, 90)), labels.take([0]))
    assert len(splits.train) + len(splits.val) == 87
    assert len(splits.val) == 3 * len(frames_of(splits.val)) > 0
    assert not frames_of(splits.train) & (frames_of(splits.val) | frames_of(splits.test))
    half = replace(splitter, fraction=0.5)(labels).train
    assert len(half) == 3 * len(frames_of(half))


def test_a_test_frame_in_another_sleap_package_is_not_trained_on(tmp_path):
    labels, packaged = (read_labels(projects.write_sleap(tmp_path / name, embed=True)) for name in "ab")
    test = packaged.take([2, 3])
    test.keypoints[0, 0] += 3
    test.keypoints[1] += 3  # Another video's frame of the same number.
    train = Splitter(val_fraction=0)(labels, test).train
    assert [each.image.frame for each in train.instances] == [0, 1, 3, 4, 5, 6, 7]
