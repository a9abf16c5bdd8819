import numpy as np
import pytest
import torch

from posefeed.geometry.boxes import boxes_around, whole_pixels
from posefeed.geometry.spaces import (
    affine_about_centre,
    apply_affine,
    inside,
    invert_affine,
    region_affines,
    to_model,
    to_source,
)


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_the_corners_of_a_region_become_the_corners_of_the_model_image(array):
    region = array([10.0, 20.0, 40.0, 100.0])
    corners = array([[9.5, 19.5], [109.5, 59.5]])
    resized = to_model(corners, region, (8, 10))
    np.testing.assert_allclose(resized, [[-0.5, -0.5], [9.5, 7.5]])
    np.testing.assert_allclose(to_source(resized, region, (8, 10)), corners)
    np.testing.assert_array_equal(region, [10, 20, 40, 100])


def test_the_affine_of_a_region_maps_points_to_the_source():
    regions = np.array([[[10, -20, 90, 40], [0, 0, 30, 200]]], np.float32)
    points = np.array([[0, 0], [7.5, 3], [-2, 31]], np.float32)
    affines = region_affines(regions, (32, 64))
    assert affines.dtype == np.float32
    np.testing.assert_allclose(apply_affine(affines, points), to_source(points, regions, (32, 64)), atol=1e-5)


def test_an_affine_turns_about_the_centre_and_can_be_undone():
    affine = affine_about_centre((5, 9), np.array([np.pi / 2]), np.array([[2.0, 1.0]]), np.array([[10.0, 0.0]]))
    points = np.array([[[4.0, 2.0], [5.0, 2.0]]])
    moved = apply_affine(affine, points)
    np.testing.assert_allclose(moved, [[[14, 2], [14, 4]]])
    np.testing.assert_allclose(apply_affine(invert_affine(affine), moved), points)


def test_inside_reaches_half_a_pixel_beyond_the_outer_centres():
    points = np.array([[-0.5, -0.5], [9.5, 4.5], [9.6, 0], [0, 4.6], [np.nan, np.nan]])
    assert inside(points, (5, 10)).tolist() == [True, True, False, False, False]


def test_a_box_around_points_is_a_square_centred_on_them():
    points = np.array([[[10, 20], [50, 30], [np.nan, np.nan]], [[np.nan, np.nan]] * 3])
    boxes = boxes_around(points, margin=0.5)
    assert boxes[0, 2:].tolist() == [60, 60]
    np.testing.assert_allclose(to_model(np.array([[30, 25]]), boxes[0], (11, 11)), [[5, 5]])
    assert np.isnan(boxes[1]).all()


def test_regions_are_whole_pixels_and_never_empty():
    assert whole_pixels(np.array([-1.6, 2.5, 0.2, 7.4])).tolist() == [-2, 3, 1, 7]
