"""Tracks in which a person has mended swaps."""

from collections.abc import Sequence

import numpy as np

from posefeed.errors import InputError, some_of
from posefeed.formats.corrections import Correction
from posefeed.formats.in_step import last_frame_of
from posefeed.tracking.arranging import TradedTracks
from posefeed.tracks import PoseTracks


def corrected(
    tracks: PoseTracks, corrections: Sequence[Correction], earlier: Sequence[Correction] = ()
) -> TradedTracks:
    """Return the `tracks`, which have had the `earlier` corrections, with these `corrections` in their place.

    Both are in the order of their frames. Each names the tracks as the ones before it have left them, which is how
    the person saw them.
    """
    if corrections and corrections[-1].frame > (last := last_frame_of(tracks)):
        raise InputError(f"a row is of frame {corrections[-1].frame}, but the last frame is {last}.")
    frames = np.unique([0, *(each.frame for each in (*corrections, *earlier))])
    old, new = (_orders(tracks.individuals, each, frames) for each in (earlier, corrections))
    return TradedTracks(tracks, frames, np.take_along_axis(old.argsort(axis=1), new, axis=1))


def _orders(names: list[str], corrections: Sequence[Correction], frames: np.ndarray) -> np.ndarray:
    """Return (N, A) which of the uncorrected tracks each one holds in each of N `frames`."""
    orders, places = np.tile(np.arange(len(names)), (len(frames), 1)), {name.lower(): n for n, name in enumerate(names)}
    for frame, *named in corrections:
        for name in (name for name in named if str(name).lower() not in places):
            raise InputError(f"the row of frame {frame} names {name!r}, but the tracks are {some_of(names)}.")
        pair, later = [places[str(name).lower()] for name in named], orders[np.searchsorted(frames, frame) :]
        later[:, pair] = later[:, pair[::-1]]
    return orders
