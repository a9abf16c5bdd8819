"""Writing keypoints in DeepLabCut's CSV layout, a few rows at a time."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from posefeed.files import atomic_path
from posefeed.formats.table import as_text_cell

PREDICTION_COORDS = ("x", "y", "likelihood")


@contextmanager
def keypoint_csv(
    path: Path, keypoint_names: Sequence[str], *, coords: Sequence[str] = PREDICTION_COORDS, scorer: str = "posefeed"
) -> Iterator[Callable[[Iterable[int | str], np.ndarray], None]]:
    """Yield `write(index, values)`, where `values` is (rows, keypoints, coords). NaN is written as an empty cell.

    The file appears when the block ends without an error.
    """
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["scorer", *[scorer] * (len(keypoint_names) * len(coords))])
        writer.writerow(["bodyparts", *(as_text_cell(name) for name in keypoint_names for _ in coords)])
        writer.writerow(["coords", *list(coords) * len(keypoint_names)])

        def write(index: Iterable[int | str], values: np.ndarray) -> None:
            for key, row in zip(index, values.reshape(len(values), -1).tolist(), strict=True):
                writer.writerow([as_text_cell(str(key)), *(f"{value:.4f}" if value == value else "" for value in row)])

        yield write
