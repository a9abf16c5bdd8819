import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from posefeed import read_labels
from posefeed.data.crops import Cropper, crop_for
from posefeed.data.selection import Selection
from posefeed.data.splits import HeldOut, Splits, Splitter
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels
from tests import projects

LABELS = Labels.from_arrays(["a"], [f"/data/{n % 5}/{n}.png" for n in range(50)], np.ones((50, 1, 2)))


def images(labels):
    return set(labels.image_paths)


def frames_at(paths):
    return Labels.from_arrays(["a"], paths, np.ones((len(paths), 1, 2)))


@pytest.mark.parametrize("method", ["name", "shuffle"])
def test_a_split_follows_its_seed_and_not_the_order_of_rows(method):
    splits = Splitter(split_method=method)(LABELS)
    assert len(splits.train) + len(splits.val) == 50
    assert images(splits.train) | images(splits.val) == images(LABELS)
    assert images(Splitter(split_method=method)(LABELS.take(reversed(range(50)))).val) == images(splits.val)
    assert images(Splitter(split_method=method, split_seed=1)(LABELS).val) != images(splits.val)


@pytest.mark.parametrize("options", [{}, {"val_fraction": 0.3}, {"split": "session"}, {"fold": 1, "folds": 3}])
@pytest.mark.parametrize("seed", range(3))
def test_more_labels_move_no_frame_from_training_into_validation(options, seed):
    labels, trained = frames_at([f"/data/day{n // 4}/img{n % 4}.png" for n in range(200)]), set()
    for count in range(24, 201, 8):
        splits = Splitter(split_seed=seed, **{"split": "frame", "careful_split": False} | options)(
            labels.take(range(count))
        )
        assert images(splits.val)
        assert not images(splits.val) & trained
        trained |= images(splits.train)


def test_a_split_by_name_sets_aside_the_share_asked_for():
    labels = frames_at([f"/data/day{n // 50}/img{n % 50}.png" for n in range(4000)])
    assert len(Splitter(split="frame", val_fraction=0.2)(labels).val) == pytest.approx(800, abs=80)
    assert not Splitter(val_fraction=0)(labels).val


@pytest.mark.parametrize("folder", ["", "labeled-data/day1"])
def test_a_copy_of_a_dataset_is_split_in_the_same_way(folder):
    def validation(root):
        labels = frames_at([root / folder / f"img{n}.png" for n in range(60)])
        return {path.name for path in images(Splitter()(labels, root=root).val)}

    assert validation(Path("/lab/mice").absolute()) == validation(Path("/scratch/copy").absolute())


@pytest.mark.parametrize(
    ("options", "numbers", "digest"),
    [
        ({}, [1, 4, 6, 23, 41], "9b48c2e5f511ab42"),
        ({"split_seed": 3, "fraction": 0.5, "repeat": 2}, [10, 17, 21, 35, 43], "1ecc2955b7c64f49"),
        ({"fold": 2}, [5, 12, 13, 17, 20, 24, 26, 31, 41, 44], "0fa3c0090289cc08"),
        ({"split": "session"}, [1, 6, 11, 16, 21, 26, 31, 36, 41, 46], "c193a847f33a2086"),
    ],
)
def test_shuffling_gives_the_split_of_release_0_1_0(options, numbers, digest):
    splits = Splitter(split_method="shuffle", careful_split=False, **options)(LABELS)
    assert ([int(path.stem) for path in splits.val.image_paths], splits.digest()) == (numbers, digest)


@pytest.mark.parametrize("method", ["name", "shuffle"])
@pytest.mark.parametrize("split", ["frame", "session"])
def test_folds_validate_on_every_frame_once(split, method):
    folds = [Splitter(split=split, split_method=method, fold=fold)(LABELS) for fold in range(5)]
    assert sorted(path for fold in folds for path in fold.val.image_paths) == sorted(LABELS.image_paths)
    assert all(not images(fold.train) & images(fold.val) for fold in folds)


def test_a_session_stays_whole():
    splits = Splitter(split="session")(LABELS)
    sessions = {path.parent for path in splits.val.image_paths}
    assert sessions
    assert not sessions & {path.parent for path in splits.train.image_paths}


def test_the_views_of_a_moment_stay_together(tmp_path):
    splits = Splitter(val_fraction=0.5)(read_labels(projects.write_views(tmp_path)))
    assert len(splits.val) == 2 * len({path.name for path in images(splits.val)}) > 0
    assert not {path.name for path in images(splits.train)} & {path.name for path in images(splits.val)}


def test_test_images_are_never_trained_or_validated_on():
    splits = Splitter()(LABELS, LABELS.take(range(20)))
    assert images(splits.train) | images(splits.val) == images(LABELS.take(range(20, 50)))


def test_a_test_image_is_recognised_however_its_format_turns_it():
    test = LABELS.take([7])
    test = replace(test, instances=[replace(i, image=i.image._replace(upright=True)) for i in test.instances])
    splits = Splitter()(LABELS, test)
    assert images(LABELS) - images(splits.train) - images(splits.val) == images(test)


def test_fractions_nest_and_leave_validation_alone():
    whole, half, fifth = (Splitter(fraction=fraction, repeat=2)(LABELS) for fraction in (1, 0.6, 0.2))
    assert images(fifth.train) < images(half.train) < images(whole.train)
    assert (len(fifth.train), images(fifth.val)) == (2 * round(len(images(whole.train)) / 5), images(whole.val))


def test_impossible_splits():
    with pytest.raises(ValueError, match=r"dataset\.fold is 5, but must be from 0 to 4"):
        Splitter(fold=5)
    with pytest.raises(ValueError, match="needs 2 labelled sessions, and there are 1"):
        Splitter(split="session")(LABELS.take([0, 5]))
    with pytest.raises(ValueError, match="No labelled point is left"):
        Splitter()(LABELS, LABELS)
    with pytest.raises(ValueError, match=r"dataset\.repeat is 10{24}, but must be at most"):
        Splitter(repeat=10**24)(LABELS)
    with pytest.raises(ValueError, match=r"dataset\.split_method.*'random'"):
        Splitter(split_method="random")


def test_choosing_among_several_animals(tmp_path):
    labels = read_labels(projects.write_two_animals(tmp_path))
    with pytest.raises(ValueError, match=r"(?s)individuals are ann, bob.*dataset\.individuals=\[ann\]"):
        crop_for(labels, "auto")
    with pytest.raises(ValueError, match="some of: ann, bob"):
        Selection(individuals=["cat"]).check_names(labels)

    selection = Selection(individuals=["bob"], keypoints=["nose"])
    chosen = selection.apply(labels)
    np.testing.assert_allclose(chosen.keypoints, np.delete(projects.POINTS, 1, axis=0)[:, :1] + 9)
    assert crop_for(chosen, "auto") == "none"

    boxes = Cropper("keypoints")(labels).boxes
    np.testing.assert_allclose(boxes[1::2] - boxes[::2], [[9, 9, 0, 0]] * 8, atol=1e-9)
    assert crop_for(Cropper("keypoints")(labels), "auto") == "boxes"
    assert not Selection(classes=["rat"]).apply(labels)


def test_the_other_views_of_a_test_image_are_not_trained_on(tmp_path):
    labels = read_labels(projects.write_views(tmp_path))
    splits = Splitter()(labels, read_labels(tmp_path / "CollectedData_cam1.csv").take([3]))
    names = [path.name for part in (splits.train, splits.val) for path in part.image_paths]
    assert len(names) == 14
    assert "img003.png" not in names


class TestContents:
    @staticmethod
    def splits_of(root):
        labels = read_labels(root / "annotations/keypoints.json")
        return Splits(labels.take(range(4)), labels.take([4, 5]), labels.take([6, 7]))

    def changed_by(self, root, change):
        projects.write_coco(root)
        before = self.splits_of(root).contents()
        change()
        return {name for name, digest in self.splits_of(root).contents().items() if digest != before[name]}

    @pytest.mark.parametrize(("number", "name"), [(0, "training images"), (5, "validation images"), (7, "test images")])
    def test_another_image_is_named(self, tmp_path, number, name):
        path = tmp_path / f"images/img{number:03}.png"
        assert self.changed_by(tmp_path, lambda: Image.new("RGB", (96, 64)).save(path)) == {name}

    @pytest.mark.parametrize(
        ("row", "key", "name"),
        [
            (0, "keypoints", "training labels"),
            (4, "keypoints", "validation labels"),
            (6, "keypoints", "test labels"),
            (0, "bbox", "boxes"),
            (6, "bbox", "test boxes"),
        ],
    )
    def test_an_edited_label_is_named(self, tmp_path, row, key, name):
        def edit():
            content = json.loads((path := tmp_path / "annotations/keypoints.json").read_text())
            content["annotations"][row][key][0] += 1
            path.write_text(json.dumps(content))

        assert self.changed_by(tmp_path, edit) == {name}

    def test_a_copy_has_the_same_contents(self, tmp_path):
        projects.write_coco(tmp_path / "a")
        shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copyfile)
        assert self.splits_of(tmp_path / "a").contents() == self.splits_of(tmp_path / "b").contents()


def test_held_out_moments_are_known_in_every_view_and_a_packages_in_every_video():
    still, packaged = ImageRef(Path("labeled-data/day_top/img007.png")), ImageRef(Path("a.pkg.slp"), 3, "video0/video")
    held_out = HeldOut([Instance(still), Instance(packaged)], ["top", "side"])
    assert [held_out.frames_of(Path(f"{name}.mp4")) for name in ("day_top", "day_side", "night_top")] == [
        [3, 7],
        [3, 7],
        [3],
    ]
    assert [held_out.has_session_of(Path(f"{name}.mp4")) for name in ("day_side", "night_top")] == [True, False]
    assert [ImageRef(Path("day_side.mp4"), frame) in held_out for frame in (7, 8)] == [True, False]
