import numpy as np

from posefeed.data import animals
from posefeed.data.animals import tile_labels
from posefeed.formats.labels import Labels

SHAPE = np.array([[0.0, -30], [0, 0], [0, 50]])


def labels(centres, shape=SHAPE, names=("head", "middle", "tail")):
    return Labels.from_arrays(names, ["frame.png"] * len(centres), np.array(centres, float)[:, None] + shape)


def test_the_anchor_and_the_crop_come_from_the_labels():
    pair = labels([(100, 100), (300, 100)])
    assert animals.central_keypoint(pair) == "middle"
    assert animals.animal_length(pair, 1000) == 80
    assert animals.crop_side(pair, "middle", 80) == 112
    pair.keypoints[0, 1] = np.nan
    assert animals.central_keypoint(pair) != "middle"
    np.testing.assert_array_equal(animals.anchors_of(pair, "middle"), [[100, 110], [300, 100]])


def test_animals_that_come_close_need_a_finer_detector():
    apart, close = (animals.detector_scale(labels([(100, 100), (x, 100)]), "middle", 80) for x in (300, 120))
    assert (apart, close) == (28 / 80, 10 / 20)


def test_animals_of_one_keypoint_take_their_size_from_the_frame():
    fish = labels([(100, 100), (900, 900)], np.zeros((1, 2)), ["centre"])
    assert animals.animal_length(fish, 3000) == 100
    assert animals.crop_side(fish, "centre", 100) == 100


def test_every_animal_is_in_a_tile_and_so_is_some_empty_arena():
    group = labels([(100, 100), (2900, 1900), (1500, 30)])
    tiles = tile_labels(
        group, "middle", group.take([]).with_keypoints([]), {group.instances[0].image: (2000, 3000)}, 400
    )
    assert (~tiles.hidden).any(axis=0).all()
    assert tiles.hidden.all(axis=1).any()
    assert (tiles.boxes[:, :2] >= 0).all()
    assert (tiles.boxes[:, :2] + 400 <= (3000, 2000)).all()
