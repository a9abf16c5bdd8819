"""Keypoints in DeepLabCut's CSV layout, written and read back a few rows at a time."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from posefeed.core.files import atomic_path
from posefeed.errors import InputError
from posefeed.formats.table import as_text_cell
from posefeed.tracks import BLOCK_FRAMES, PREDICTION_COORDS, SCORER


def header_text(keypoint_names: Sequence[str], coords: Sequence[str] = PREDICTION_COORDS, scorer: str = SCORER) -> str:
    return _text(
        [
            ["scorer", *[scorer] * (len(keypoint_names) * len(coords))],
            ["bodyparts", *(as_text_cell(name) for name in keypoint_names for _ in coords)],
            ["coords", *list(coords) * len(keypoint_names)],
        ]
    )


def rows_text(index: Iterable[int | str], values: np.ndarray) -> str:
    """`values` is (rows, keypoints, coords). NaN is written as an empty cell."""
    return _text(
        [as_text_cell(str(key)), *(f"{value:.4f}" if value == value else "" for value in row.ravel().tolist())]
        for key, row in zip(index, values, strict=True)
    )


def _text(rows: Iterable[list[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


@contextmanager
def keypoint_csv(
    path: Path, keypoint_names: Sequence[str], *, coords: Sequence[str] = PREDICTION_COORDS, scorer: str = SCORER
) -> Iterator[Callable[[Iterable[int | str], np.ndarray], object]]:
    """Yield `write(index, values)`. The file appears when the block ends without an error."""
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.write(header_text(keypoint_names, coords, scorer))
        yield lambda index, values: file.write(rows_text(index, values))


def read_blocks(paths: Sequence[Path]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Frame numbers and (rows, files, keypoints, 3) values, from video predictions just as posefeed wrote them."""

    def blocks(path: Path) -> Iterator[np.ndarray]:
        try:
            with pd.read_csv(path, skiprows=3, header=None, dtype=float, chunksize=BLOCK_FRAMES) as reader:
                yield from (block.to_numpy() for block in reader)
        except ValueError as error:
            raise InputError(f"{path} has been changed ({error}). overwrite=true predicts it again.") from None

    for views in zip(*map(blocks, paths), strict=True):
        yield (
            views[0][:, 0].astype(np.int64),
            np.stack([view[:, 1:].reshape(len(view), -1, 3) for view in views], axis=1),
        )
