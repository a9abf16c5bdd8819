"""What augmentation draws, and the values that it refuses."""

from dataclasses import fields

import numpy as np
import pytest
import torch

from posefeed.errors import InputError
from posefeed.geometry.spaces import apply_affine, inside
from posefeed.pipelines.augment import Augmentation
from posefeed.pipelines.graphs import as_pipeline
from posefeed.pipelines.portable_graph import to_images
from tests.platforms import needs_dali


def share_lost(augmentation, size):
    random = np.random.default_rng(0)
    points = random.uniform(0, 1, (500, 20, 2)) * (np.array(size[::-1]) - 1)
    return 1 - inside(apply_affine(augmentation.draw(random, size, 500)["affine"], points), size).mean()


@pytest.mark.parametrize("size", [(256, 256), (128, 384), (320, 192)])
def test_a_wide_turn_keeps_every_point_in_view(size):
    assert share_lost(Augmentation(rotation=180, flip=0.5), size) == 0
    assert share_lost(Augmentation(rotation=20, keep_in_view=True), size) == 0
    assert share_lost(Augmentation(rotation=180, keep_in_view=False), size) > 0.1


def test_a_picture_is_shrunk_no_further_than_it_must_be():
    corners = np.array([[-0.5, -0.5], [95.5, -0.5], [-0.5, 63.5], [95.5, 63.5]])
    affines = Augmentation(rotation=180).draw(np.random.default_rng(0), (64, 96), 100)["affine"]
    reach = np.abs(apply_affine(affines, corners[None]) - [47.5, 31.5]) / [48, 32]
    np.testing.assert_allclose(reach.max(axis=(1, 2)), 1, atol=1e-4)


def test_a_slight_turn_keeps_the_scale():
    affines = Augmentation(rotation=25).draw(np.random.default_rng(0), (64, 64), 20)["affine"]
    np.testing.assert_allclose(np.linalg.det(affines[..., :2]), 1, atol=1e-5)


@pytest.mark.parametrize("name", [field.name for field in fields(Augmentation)])
def test_an_odd_value_is_refused_by_its_key(name):
    for value in (float("inf"), float("nan"), -1, 10**25, 1e300, "much", [1]):
        with pytest.raises(InputError, match=f"augment.{name} is "):
            Augmentation(**{name: value})


def test_patches_are_counted_in_whole_numbers():
    with pytest.raises(InputError, match=r"augment.patches is 2.5, but must be a whole number"):
        Augmentation(patches=2.5)


def test_only_the_given_share_of_frames_is_turned_to_any_angle():
    affines = Augmentation(rotation=10, any_angle=0.25).draw(np.random.default_rng(0), (64, 64), 2000)["affine"]
    degrees = abs(np.degrees(np.arctan2(affines[:, 1, 0], affines[:, 0, 0])))
    assert (degrees > 10.01).mean() == pytest.approx(0.25 * 170 / 180, abs=0.03)
    assert degrees.max() > 175


@pytest.mark.parametrize("pipeline", [pytest.param("dali", marks=needs_dali), "portable"])
def test_gamma_and_colour_change_each_channel_as_drawn(pipeline):
    frames = np.random.default_rng(0).integers(0, 256, (4, 16, 24, 3), np.uint8)
    draws = Augmentation(gamma=0.5, colour=0.3).draw(np.random.default_rng(0), (16, 24), 4)
    graph = as_pipeline(pipeline).graph(torch.device("cpu"), 1)
    expected = 255 * (frames / 255) ** draws["gamma"][:, None, None, None] * draws["colour"]
    assert abs(expected - frames).mean() > 10
    np.testing.assert_allclose(to_images(graph(torch.from_numpy(frames), draws)), expected.clip(0, 255), atol=1)
