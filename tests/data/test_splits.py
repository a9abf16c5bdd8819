import numpy as np
import pytest

from posefeed import read_labels
from posefeed.data.crops import Cropper, crop_for
from posefeed.data.selection import Selection
from posefeed.data.splits import Splitter
from posefeed.formats.labels import Labels
from tests import projects

LABELS = Labels.from_arrays(["a"], [f"/data/{n % 5}/{n}.png" for n in range(50)], np.ones((50, 1, 2)))


def images(labels):
    return set(labels.image_paths)


def test_a_split_follows_its_seed_and_not_the_order_of_rows():
    splits = Splitter()(LABELS)
    assert (len(splits.train), len(splits.val)) == (45, 5)
    assert images(splits.train) | images(splits.val) == images(LABELS)
    assert images(Splitter()(LABELS.take(reversed(range(50)))).val) == images(splits.val)
    assert images(Splitter(split_seed=1)(LABELS).val) != images(splits.val)


@pytest.mark.parametrize("split", ["frame", "session"])
def test_folds_validate_on_every_frame_once(split):
    folds = [Splitter(split=split, fold=fold)(LABELS) for fold in range(5)]
    assert sorted(path for fold in folds for path in fold.val.image_paths) == sorted(LABELS.image_paths)
    assert all(not images(fold.train) & images(fold.val) for fold in folds)


def test_a_session_stays_whole():
    splits = Splitter(split="session")(LABELS)
    (session,) = {path.parent for path in splits.val.image_paths}
    assert session not in {path.parent for path in splits.train.image_paths}


def test_the_views_of_a_moment_stay_together(tmp_path):
    splits = Splitter(val_fraction=0.5)(read_labels(projects.write_views(tmp_path)))
    assert len(splits.val) == 8
    assert not {path.name for path in images(splits.train)} & {path.name for path in images(splits.val)}


def test_test_images_are_never_trained_or_validated_on():
    splits = Splitter()(LABELS, LABELS.take(range(20)))
    assert images(splits.train) | images(splits.val) == images(LABELS.take(range(20, 50)))


def test_fractions_nest_and_leave_validation_alone():
    whole, half, fifth = (Splitter(fraction=fraction, repeat=2)(LABELS) for fraction in (1, 0.6, 0.2))
    assert images(fifth.train) < images(half.train) < images(whole.train)
    assert (len(fifth.train), images(fifth.val)) == (2 * 9, images(whole.val))


def test_impossible_splits():
    with pytest.raises(ValueError, match=r"dataset\.fold is 5, but must be from 0 to 4"):
        Splitter(fold=5)
    with pytest.raises(ValueError, match="needs 2 labelled sessions, and there are 1"):
        Splitter(split="session")(LABELS.take([0, 5]))
    with pytest.raises(ValueError, match="No labelled point is left"):
        Splitter()(LABELS, LABELS)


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
