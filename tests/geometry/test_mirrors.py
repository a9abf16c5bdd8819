import numpy as np
import pytest

from posefeed.formats.labels import Labels
from posefeed.models.priors import Priors, PriorSettings

NAMES = ["pupil_top", "pupil_bottom", "lid_top", "lid_bottom"]


def mirrored(points, **settings):
    points = points + np.random.default_rng(1).normal(0, 0.5, points.shape)
    labels = Labels.from_arrays(NAMES, [f"{n}.png" for n in range(len(points))], points)
    return Priors.fit(labels, [], PriorSettings(**settings)).mirrored


@pytest.mark.parametrize("movement", [0, 3, 15, 60])
def test_the_top_and_bottom_of_a_pupil_are_no_mirrored_views(movement):
    random = np.random.default_rng(0)
    heights = random.uniform(0.7, 1.3, (100, 2)).repeat(2, axis=1) * [-8, 8, -40, 40]
    points = 300 + random.normal(0, movement, (100, 1, 2)) + heights[..., None] * [0, 1]
    assert mirrored(points) == []
    assert mirrored(points, mirrored_views=["top", "bottom"]) == [[0, 1], [2, 3]]


@pytest.mark.parametrize("axes", [[0, 1], [1, 0]], ids=["below", "beside"])
def test_a_mirror_is_confirmed_despite_some_wrong_points(axes):
    random = np.random.default_rng(0)
    x, y, z = random.uniform(0, 100, (3, 100, 2))
    points = np.stack([np.dstack([3 * x, z]), np.dstack([3 * x, 130 + y])], axis=2).reshape(100, 4, 2)
    points[:8, 0] = random.uniform(0, 300, (8, 2))
    assert mirrored(points[..., axes]) == [[0, 1], [2, 3]]
