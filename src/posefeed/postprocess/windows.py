"""Taking long tracks a window at a time, and bridging the gaps in a window."""

from collections.abc import Iterator, Sequence

import numpy as np

from posefeed.formats.in_step import in_step
from posefeed.tracks import PoseTracks, evenly_sampled, in_groups, joined

FILLED_CONFIDENCE = 0.5  # Of that of the sightings around the gap.
_STRETCH, _MOST_STRETCHES = 256, 32
_OVERLAP = 256


def time_since(is_seen: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (T, N) time since the last sighting and until the next, by (T, N) `is_seen` and (T,) `times`."""
    last = np.maximum.accumulate(np.where(is_seen, times[:, None], -np.inf))
    following = np.minimum.accumulate(np.where(is_seen, times[:, None], np.inf)[::-1])[::-1]
    return times[:, None] - last, following - times[:, None]


def interpolated(values: np.ndarray, is_seen: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return (T, N) `values` at (T,) `times`, with straight lines between the rows where `is_seen` is true."""
    tracks = zip(values.T, is_seen.T, strict=True)
    return np.stack(
        [np.interp(times, times[seen], each[seen]) if seen.any() else each for each, seen in tracks], axis=1
    )


def sample_of(views: Sequence[PoseTracks]) -> list[list[PoseTracks]]:
    """Return stretches of a few hundred frames of the `views`, evenly spread. Short tracks are returned whole."""
    stretches = (  # Joining copies the rows, which lets go of their block.
        [joined([block.rows(slice(start, start + _STRETCH))]) for block in blocks]
        for blocks in in_step(views)
        for start in range(0, len(blocks[0]), _STRETCH)
    )
    return evenly_sampled(stretches, _MOST_STRETCHES)


def windows_of(views: Sequence[PoseTracks], together: int) -> Iterator[tuple[list[PoseTracks], slice]]:
    """Yield so many blocks of the `views` `together`, with some frames before and after, and the blocks' own rows."""
    blocks = ([joined(parts) for parts in zip(*group, strict=True)] for group in in_groups(in_step(views), together))
    before: list[PoseTracks] = []
    current = next(blocks, None)
    while current:
        after = next(blocks, None)
        lead = [[view.rows(slice(-_OVERLAP, None)) for view in before]] if before else []
        tail = [[view.rows(slice(_OVERLAP)) for view in after]] if after else []
        start = len(lead[0][0]) if lead else 0
        yield (
            [joined(parts) for parts in zip(*lead, current, *tail, strict=True)],
            slice(start, start + len(current[0])),
        )
        before, current = current, after
