import numpy as np

from posefeed.data import animals
from posefeed.data.animals import tile_labels
from posefeed.formats.labels import Labels
from posefeed.geometry.detection import Detection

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
    detection = Detection(anchor="middle", crop_side=100, scale=1, channels=8, most_animals=3)
    tiles = tile_labels(group, detection, {group.instances[0].image: (2000, 3000)}, (400, 400))
    assert (~tiles.hidden).any(axis=0).all()
    assert tiles.hidden.all(axis=1).any()
    assert (tiles.boxes[:, :2] >= 0).all()
    assert (tiles.boxes[:, :2] + 400 <= (3000, 2000)).all()


def test_a_frame_without_its_animal_gives_a_tile_and_empty_crops_avoid_the_animal():
    places = np.linspace((200, 100), (1800, 100), 30)
    points = np.concatenate([places[:, None] + SHAPE, np.full((1, 3, 2), np.nan)])
    rig = Labels.from_arrays(["head", "middle", "tail"], [f"{row}.png" for row in range(31)], points)
    rig.hidden[-1] = True
    sizes = {each.image: (200, 2000) for each in rig.instances}
    detection = Detection(anchor=None, crop_side=150, scale=1, channels=8, most_animals=1, one_animal=True)

    tiles = tile_labels(rig, detection, sizes, (200, 400))
    assert tiles.instances[-1].image == rig.instances[-1].image
    assert np.isnan(tiles.keypoints[-1]).all()
    empty = animals.empty_crops(rig, (200, 250), sizes)
    assert sorted(empty.boxes[:, 0]) == list(range(0, 2000, 250))
    assert empty.hidden.all()
    for each in empty.instances:
        xs = points[int(each.image.path.stem), :, 0]
        assert not ((xs >= each.box[0]) & (xs <= each.box[0] + 250)).any()
