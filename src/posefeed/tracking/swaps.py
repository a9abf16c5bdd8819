"""The moments at which two animals are most likely to have been mixed up."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd
from scipy.special import expit

_MOST_KEPT = 10_000


class Doubt(NamedTuple):
    """A moment at which two tracklets could have been exchanged.

    Attributes:
        margin: The log odds that they were not.
        frame: Its frame.
        first: The number of one tracklet.
        second: That of the other.
        cause: The reason, in a few words.
    """

    margin: float
    frame: int
    first: int
    second: int
    cause: str


class Doubts:
    """Keeps the worst moment of each encounter, in bounded memory.

    Args:
        encounter: Moments of the same two animals that are at most this many frames apart are one encounter.
    """

    SURE = 12  # A margin above this is not worth noting.

    def __init__(self, encounter: float) -> None:
        self._encounter = encounter
        self._worst: dict[tuple[int, frozenset[int]], Doubt] = {}

    def add(self, doubt: Doubt) -> None:
        """Note a `doubt`."""
        key = int(doubt.frame // self._encounter), frozenset((doubt.first, doubt.second))
        self._worst[key] = min(doubt, self._worst.get(key, doubt))
        if len(self._worst) > 2 * _MOST_KEPT:
            self._worst = dict(sorted(self._worst.items(), key=lambda item: item[1])[:_MOST_KEPT])

    def table(self, names: Mapping[int, str], count: int) -> pd.DataFrame:
        """Return the `count` worst encounters, worst first. `names` has the animal of each tracklet that was kept."""
        rows: list[tuple[int, str, str, float, str]] = []
        for doubt in sorted(self._worst.values()):
            pair = sorted({names[number] for number in (doubt.first, doubt.second) if number in names})
            is_listed = any(list(row[1:3]) == pair and abs(row[0] - doubt.frame) <= self._encounter for row in rows)
            if len(pair) == 2 and not is_listed and len(rows) < count:
                rows.append((doubt.frame, pair[0], pair[1], float(expit(-doubt.margin)), doubt.cause))
        return pd.DataFrame(rows, columns=["frame", "individual", "other", "risk", "cause"])
