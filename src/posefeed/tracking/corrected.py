"""Tracks in which a person has mended swaps."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from posefeed.errors import InputError, some_of
from posefeed.formats.corrections import Correction
from posefeed.tracking.arranging import rearranged
from posefeed.tracks import LazyTracks, PoseTracks


class CorrectedTracks(LazyTracks):
    """The `tracks` after the `corrections`, which are in the order of their frames.

    Each correction names the tracks as the ones before it have left them, which is how the person saw them.
    """

    def __init__(self, tracks: PoseTracks, corrections: Sequence[Correction]) -> None:
        self.describe_like(tracks)
        self._tracks, self._frames = tracks, [each.frame for each in corrections]
        # Row N says which of the uncorrected tracks each track holds after N corrections.
        self._orders = np.tile(np.arange(len(self.individuals)), (len(corrections) + 1, 1))
        for done, correction in enumerate(corrections, 1):
            pair = [self._place_of(name, correction.frame) for name in (correction.animal, correction.other)]
            self._orders[done:, pair] = self._orders[done - 1, pair[::-1]]

    def read_blocks(self) -> Iterator[PoseTracks]:
        """Yield the frames in order."""
        for block in self._tracks.blocks():
            yield rearranged(block, self._order_in(block.frame_index), self.individuals)

    def renamed(self, swaps: pd.DataFrame) -> pd.DataFrame:
        """Return the tracker's table of likely `swaps`, with the names that its animals now have in those frames."""
        orders = self._order_in(swaps["frame"].to_numpy(int))
        new_names = [dict(zip(np.take(self.individuals, order), self.individuals, strict=True)) for order in orders]
        columns = {
            column: [names.get(name, name) for names, name in zip(new_names, swaps[column], strict=True)]
            for column in ("individual", "other")
        }
        return swaps.assign(**columns)

    def _order_in(self, frames: np.ndarray) -> np.ndarray:
        return self._orders[np.searchsorted(self._frames, frames, side="right")]

    def _place_of(self, name: str, frame: int) -> int:
        for place, own in enumerate(self.individuals):
            if own.lower() == name.lower():
                return place
        raise InputError(f"the row of frame {frame} names {name!r}, but the tracks are {some_of(self.individuals)}.")
