"""The automatic split, and the frames that stay together."""

import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from posefeed.data import alike
from posefeed.data.splits import Splits, Splitter
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels

METHODS = pytest.mark.parametrize("method", ["name", "shuffle"])


def at(paths, points=None):
    """Labels of an animal that walks steadily from each image to the next."""
    points = np.arange(2.0 * len(paths)).reshape(-1, 1, 2) if points is None else points
    return Labels.from_arrays(["a"], paths, points)


def recording(numbers, name="day"):
    return [f"/lab/labeled-data/{name}/img{number:05}.png" for number in numbers]


def sessions(*sizes):
    return at([path for day, size in enumerate(sizes) for path in recording(range(0, 97 * size, 97), f"day{day}")])


def numbers(labels):
    return np.array([each.image.number for each in labels.instances])


def distance(splits):
    return np.abs(numbers(splits.train)[:, None] - numbers(splits.val)).min()


def noise(folder, count):
    folder.mkdir()
    paths = [folder / f"img{100 * number}.png" for number in range(count)]
    for number, path in enumerate(paths):
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8)).save(path)
    return paths


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        (sessions(20, 20, 20), "session"),
        (sessions(40, 40), "stretch"),
        (sessions(100, 2, 3), "stretch"),
        (at([f"/lab/images/{part}/{n:012}.jpg" for part in ("train", "val", "test") for n in range(20)]), "frame"),
        (at([f"/lab/images/{('train', 'val', 'test')[n % 3]}/frame_{9 * n}.jpg" for n in range(60)]), "stretch"),
        (at([f"/lab/mice/{a}{b}.png" for a, b in product("abcde", repeat=2)]), "frame"),
    ],
)
def test_auto_is_the_first_kind_that_the_labels_allow_and_can_be_named(labels, kind):
    splits = Splitter()(labels)
    assert splits.kind == kind
    assert Splitter(split=kind)(labels).digest() == splits.digest()


@METHODS
@pytest.mark.parametrize("sizes", [(20, 20, 20), (100, 30, 2, 2, 20), (40, 39, 40, 20, 20), (33, *[4] * 27), (80,)])
def test_the_held_out_share_is_neither_tiny_nor_most(sizes, method):
    splits = [Splitter(split_seed=seed, split_method=method)(sessions(*sizes)) for seed in range(12)]
    assert all(0.1 <= len(each.val) / sum(sizes) <= 0.4 for each in splits)
    assert len({each.digest() for each in splits}) > 1


@METHODS
@pytest.mark.parametrize("seed", range(4))
def test_short_runs_of_neighbours_stay_whole_and_no_label_is_lost(seed, method):
    labels = at(recording(start + step for start in range(0, 600, 23) for step in (0, 1, 4, 9)))
    splits = Splitter(split_seed=seed, split_method=method)(labels)
    assert distance(splits) > 5
    assert len(splits.train) + len(splits.val) == len(labels)


@pytest.mark.parametrize("seed", range(4))
def test_a_long_run_is_cut_with_a_gap_unless_its_numbers_only_count_the_images(seed):
    splits = Splitter(split_seed=seed)(at(recording(range(200))))
    assert (distance(splits), len(splits.train) + len(splits.val) + len(splits.gap)) == (6, 200)
    chosen = Splitter(split_seed=seed)(at(recording(range(200)), np.random.default_rng(0).random((200, 1, 2))))
    assert len(chosen.train) + len(chosen.val) == 200


def test_more_labels_move_no_frame_of_a_long_recording_into_validation():
    paths, trained = recording(np.random.default_rng(0).permutation(range(0, 30_000, 10))[:400]), set()
    for count in range(100, 401, 50):
        splits = Splitter()(at(paths[:count]))
        assert not trained & set(splits.val.image_paths)
        trained |= set(splits.train.image_paths)


@METHODS
@pytest.mark.parametrize("labels", [sessions(60), sessions(9, 9, 9), sessions(*[9] * 7), at(recording(range(60)))])
def test_folds_validate_on_every_frame_once(labels, method):
    folds = [Splitter(fold=fold, split_method=method)(labels) for fold in range(5)]
    assert sorted(path for fold in folds for path in fold.val.image_paths) == sorted(labels.image_paths)


@pytest.mark.parametrize(("first", "step"), [(0, 1), (0, 4), (0, 300), (900_000, 1), (900_000, 7)])
def test_a_tiny_project_trains_on_a_fair_share_and_validates(first, step):
    for count, seed in product(range(2, 21), range(3)):
        splits = Splitter(split_seed=seed)(at(recording(range(first, first + step * count, step))))
        assert len(splits.val) >= 1
        assert len(splits.train) >= 0.4 * count


@pytest.mark.parametrize("split", ["auto", "frame"])
def test_both_sides_have_a_point_however_many_frames_are_empty(split):
    labels = sessions(10, 10, 10, 10)
    labels.keypoints[2:] = np.nan
    for seed in range(8):
        splits = Splitter(split=split, split_seed=seed)(labels)
        assert np.isfinite(splits.val.keypoints).any()
        assert np.isfinite(splits.train.keypoints).any()


@pytest.mark.parametrize("split", ["auto", "frame", "stretch"])
def test_equal_images_stay_on_one_side(tmp_path, split):
    paths = noise(tmp_path / "day", 20)
    copies = [tmp_path / f"other{7 * number}.bmp" for number in range(20)]
    for path, copy in zip(paths, copies, strict=True):
        Image.open(path).save(copy)
    held = set(Splitter(split=split)(at(paths + copies)).val.image_paths)
    assert held
    assert [path in held for path in paths] == [copy in held for copy in copies]


@pytest.mark.parametrize("most_decoded", [2000, 0])
def test_a_copy_of_a_test_image_is_left_out_in_a_small_project_and_in_a_large_one(tmp_path, monkeypatch, most_decoded):
    monkeypatch.setattr(alike, "DECODE_ALL_UP_TO", most_decoded)
    labels, folder = at(paths := noise(tmp_path / "day", 10)), tmp_path / "night"
    folder.mkdir()
    shutil.copy(paths[3], folder / "a.png")
    Image.open(paths[5]).save(folder / "b.tif")
    test = at([folder / "a.png", folder / "b.tif"], [[[99, 99]], labels.keypoints[5]])
    splits = Splitter()(labels, test)
    assert set(paths) - {*splits.train.image_paths, *splits.val.image_paths} == {paths[3], paths[5]}
    assert splits.measured_on["test"] == "other frames of sessions that were trained on"
    by_names = Splitter(careful_split=False)(labels, test)
    assert (by_names.kind, len(by_names.train) + len(by_names.val)) == ("frame", 10)


@pytest.mark.parametrize(("day", "words"), [("day1", "that were trained on"), ("night", "that were not trained on")])
def test_the_test_figure_says_whether_its_sessions_are_new(day, words):
    splits = Splitter()(sessions(9, 9, 9), at(recording([1, 98], day)))
    assert splits.measured_on["test"].endswith(words)
    assert len(splits.train) + len(splits.val) == 27


def test_a_session_that_a_student_has_model_labels_of_is_not_called_new():
    taught = Labels(["a"], [Instance(ImageRef(Path("day.mp4"), 50), by_model=True)], np.ones((1, 1, 2)), np.zeros(1))
    splits = Splits(taught, at(recording([1])), at([]), "session")
    assert splits.measured_on == {"val": "other frames of sessions that were trained on"}
