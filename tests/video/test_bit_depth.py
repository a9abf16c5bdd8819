import numpy as np
import pytest

from posefeed.errors import InputError
from posefeed.video.bit_depth import BIT_DEPTHS, find_bit_depth, frames_to_sample, to_uint8


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "i4"])
@pytest.mark.parametrize("depth", BIT_DEPTHS)
def test_a_picture_comes_back_from_any_depth(depth, dtype):
    picture = np.array([[0, 40], [100, 230]], np.uint8)
    deep = (picture.astype(int) << (depth - 8)).astype(dtype)
    assert find_bit_depth([deep // 16, deep], "a.tif") == depth
    np.testing.assert_array_equal(to_uint8(deep, depth), picture, strict=True)


def test_values_beyond_the_depth_do_not_wrap_around():
    assert to_uint8(np.array([-5, 1023, 1024, 30000], np.int16), 10).tolist() == [0, 255, 255, 255]


@pytest.mark.parametrize(("dtype", "message"), [("f4", "32-bit floating-point pixels"), ("u4", "32-bit pixels")])
def test_pixels_of_unknown_range_are_refused(dtype, message):
    with pytest.raises(InputError, match=f"a.tif has {message}"):
        find_bit_depth([np.full((2, 2), 70000, dtype)], "a.tif")


def test_the_sampled_frames_span_the_recording():
    assert frames_to_sample(3) == [0, 1, 2]
    assert frames_to_sample(311) == list(range(0, 311, 10))
