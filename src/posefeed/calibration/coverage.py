"""The picture of where each camera saw the board."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from posefeed.calibration.fitting import Calibration
from posefeed.core.files import atomic_path

_COLUMNS = 3


def plot_coverage(path: Path, calibration: Calibration) -> None:
    """Draw the corners of a `calibration` in each camera's picture, coloured by their error, to the PNG file `path`."""
    count = len(calibration.cameras)
    rows = -(-count // _COLUMNS)
    columns = -(-count // rows)
    figure = Figure(figsize=(4 * columns + 1, 3.4 * rows), layout="constrained")
    for view, camera in enumerate(calibration.cameras):
        axes, errors = figure.add_subplot(rows, columns, view + 1), calibration.errors[:, view]
        x, y = calibration.corners[:, view].T
        dots = axes.scatter(x, y, c=errors.T, s=4, vmin=0, vmax=1, cmap="plasma")
        axes.set(xlim=(0, camera.size[0]), ylim=(camera.size[1], 0), aspect="equal", xticks=[], yticks=[])
        axes.set_title(f"{camera.name}: {np.nanmedian(errors):.2f} px", parse_math=False)
    figure.colorbar(dots, ax=figure.axes, label="reprojection error in pixels", shrink=0.6, extend="max")
    with atomic_path(path) as partial:
        figure.savefig(partial, format="png", dpi=90)
