"""Cutting long tracks into short ones that lie side by side.

A filter takes one frame after another, and a frame has too few points to be worth a call of NumPy. But a filter soon
forgets, so overlapping stretches of a track can be filtered as if each were a track of its own.
"""

import math

import numpy as np

_OWN_ROWS = 384


class Stretches:
    """S stretches of L rows that cover T `rows`. Each shares some rows with the ones `before` and `after` it."""

    def __init__(self, rows: int, before: int, after: int) -> None:
        count, length = max(math.ceil((rows - before - after) / _OWN_ROWS), 1), min(before + _OWN_ROWS + after, rows)
        starts = np.minimum(_OWN_ROWS * np.arange(count), rows - length)
        self._rows = np.arange(length)[:, None] + starts
        self._owners = ((np.arange(rows) - before) // _OWN_ROWS).clip(0, count - 1)
        self._own_rows = np.arange(rows) - starts[self._owners]

    def __len__(self) -> int:
        return self._rows.shape[1]

    def cut(self, values: np.ndarray) -> np.ndarray:
        """Return the (T, ..., N) `values` of N tracks as (L, ..., S * N)."""
        return np.moveaxis(values[self._rows], 1, -2).reshape(len(self._rows), *values.shape[1:-1], -1)

    def joined(self, values: np.ndarray) -> np.ndarray:
        """Return (L, ..., S * N) `values` as (T, ..., N), with each row from the stretch whose own it is."""
        return values.reshape(*values.shape[:-1], len(self), -1)[self._own_rows, ..., self._owners, :]
