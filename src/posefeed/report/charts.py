"""Line charts as the numbers that a template draws as SVG. One is a few kilobytes, however long its video is."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator

WIDTH, HEIGHT = 500, 110


@dataclass(frozen=True)
class Chart:
    """Lines in a box of `WIDTH` by `HEIGHT`, whose y runs down.

    Attributes:
        title: What the lines show.
        paths: SVG's path for each line, by its name.
        x_ticks: The place and the text of each tick on the axis of frames.
        y_ticks: Likewise, on the other axis.
    """

    title: str
    paths: dict[str, str]
    x_ticks: list[tuple[int, str]]
    y_ticks: list[tuple[int, str]]


def line_chart(title: str, frames: np.ndarray, lines: Mapping[str, np.ndarray], span: tuple[float, ...] = ()) -> Chart:
    """Lay out a chart.

    Args:
        title: What it shows.
        frames: (N,) frame numbers, rising.
        lines: (N,) values by name. NaN breaks a line.
        span: Values that the axis reaches in any case.
    """
    values = np.concatenate([*lines.values(), span])
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    locator = MaxNLocator(4, steps=[1, 2, 2.5, 5, 10])
    levels = np.array(locator.tick_values(values.min(), max(values.max(), values.min() + 1)))
    first, last = frames[0], max(frames[-1], frames[0] + 1)
    marks = [mark for mark in MaxNLocator(6, integer=True).tick_values(first, last) if first <= mark <= last]

    def across(frames: object) -> list[int]:
        return np.interp(np.asarray(frames), [first, last], [0, WIDTH]).round().astype(int).tolist()

    def down(values: np.ndarray) -> list[int]:
        return np.interp(np.nan_to_num(values), levels[[0, -1]], [HEIGHT, 0]).round().astype(int).tolist()

    def path(values: np.ndarray) -> str:
        is_known = np.isfinite(values)
        points = zip(across(frames), down(values), is_known, [False, *is_known], strict=False)
        return "".join(f" {x} {y}" if joins else f"M{x} {y} {x} {y}" for x, y, known, joins in points if known)

    return Chart(
        title,
        {name: path(own) for name, own in lines.items()},
        [(x, f"{mark:,.0f}") for x, mark in zip(across(marks), marks, strict=True)],
        [(y, f"{level:g}") for y, level in zip(down(levels), levels, strict=True)],
    )
