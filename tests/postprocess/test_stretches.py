import numpy as np
import pytest

from posefeed.postprocess.stretches import Stretches


@pytest.mark.parametrize("rows", [1, 414, 415, 798, 799, 2000])
def test_each_row_comes_back_from_a_stretch_that_has_the_rows_around_it(rows):
    values, stretches = np.arange(rows * 6).reshape(rows, 2, 3), Stretches(rows, before=20, after=10)
    cut = stretches.cut(values)
    np.testing.assert_array_equal(stretches.joined(cut), values)
    first, last = (stretches.joined(np.broadcast_to(end, cut.shape)) for end in (cut[0], cut[-1]))
    assert (first <= values[np.maximum(np.arange(rows) - 20, 0)]).all()
    assert (last >= values[np.minimum(np.arange(rows) + 10, rows - 1)]).all()
