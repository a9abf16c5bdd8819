import numpy as np
import pytest

from posefeed.errors import InputError
from posefeed.geometry.angles import joint_angles
from posefeed.geometry.axes import axes_from

POINTS = {"a": [1, 0, 2], "b": [0, 0, 0], "c": [0, 3, -3], "d": [4, 3, -2], "gone": [np.nan] * 3}


@pytest.mark.parametrize(
    ("angle", "expected"),
    [
        (["a", "b", "c"], {"own": 129.23}),
        (["flex", "b", "c", "d"], {"own": 80.13}),
        (["a", "b", "gone"], {"own": np.nan}),
        (["axis", "a", "b", "c"], {"own": -114.09}),
        (["cross-axis", "b", "c", "d"], {"own": -41.04}),
        (
            ["chain", "a", "b/", "c", "d"],
            {"a_flex": -26.57, "a_rot": 114.09, "a_abduct": -180, "b_flex": -129.23, "b_rot": 44.71, "c_flex": 80.13},
        ),
    ],
)
def test_angles_are_those_that_anipose_writes(angle, expected):
    found = joint_angles({name: np.array([place], float) for name, place in POINTS.items()}, {"own": angle})
    assert {name: each[0] for name, each in found.items()} == pytest.approx(expected, abs=0.01, nan_ok=True)


@pytest.mark.parametrize("letters", ["xy", "yx", "xz", "zx", "yz", "zy"])
def test_the_first_axis_is_exact_and_the_axes_are_right_handed(letters):
    places = dict(zip("abc", np.random.default_rng(0).normal(size=(3, 3)), strict=True))
    axes = axes_from(places, [(letters[0], "a", "b"), (letters[1], "a", "c")], "a")
    a, b, c = (axes @ [*place, 1] for place in places.values())
    first, second = map("xyz".index, letters)
    np.testing.assert_allclose(
        [a, b], [[0, 0, 0], np.eye(3)[first] * np.linalg.norm(places["b"] - places["a"])], atol=1e-9
    )
    assert (np.sign(c[second]), c[3 - first - second], np.linalg.det(axes[:, :3])) == pytest.approx((1, 0, 1))


def test_parallel_axes_are_refused():
    with pytest.raises(InputError, match="x and y are parallel"):
        axes_from({"a": np.zeros(3), "b": np.ones(3)}, [("x", "a", "b"), ("y", "b", "a")], None)
