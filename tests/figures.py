"""Looking into the figures that a command saves."""

from contextlib import contextmanager

import numpy as np
import pytest
from matplotlib.figure import Figure


@contextmanager
def saved_figures():
    figures, save = [], Figure.savefig
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", lambda figure, *a, **k: figures.append(figure) or save(figure, *a, **k))
        yield figures


def is_drawn(values, figure, axis=1):
    """Whether each of the values is a coordinate of some point of a line or a scatter."""
    lines = [line.get_xydata()[:, axis] for axes in figure.axes for line in axes.lines]
    scatters = [np.asarray(each.get_offsets())[:, axis] for axes in figure.axes for each in axes.collections]
    drawn = np.concatenate(lines + scatters)
    return len(values) > 0 and all(np.isclose(drawn, value, atol=1e-3).any() for value in values)
