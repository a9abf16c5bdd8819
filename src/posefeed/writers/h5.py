"""Tracks as the pandas table that DeepLabCut writes."""

from pathlib import Path

import pandas as pd

from posefeed.core.extras import import_extra
from posefeed.errors import InputError
from posefeed.tracks import PoseTracks

_KEY = "df_with_missing"


class H5Writer:
    """A `Writer` of `<video>.h5`."""

    suffix = ".h5"

    def __init__(self) -> None:
        import_extra("tables", "h5", "Writing H5")

    def write(self, tracks: PoseTracks, path: Path) -> None:
        """Write `tracks` to `path`, and read them back, because PyTables ignores some writes that fail."""
        try:
            with pd.HDFStore(path, "w") as store:
                for block in tracks.blocks():
                    store.append(_KEY, block.to_dataframe(), index=False)
            with pd.HDFStore(path, "r") as store:
                start = 0
                for block in tracks.blocks():
                    if not block.to_dataframe().equals(store.select(_KEY, start=start, stop=start + len(block))):
                        raise RuntimeError("It does not read back as it was written.")
                    start += len(block)
        except (RuntimeError, KeyError) as error:  # HDF5's own errors do not say whether the disk is full.
            cause = str(error).strip().splitlines()[-1]
            raise InputError(f"{path} cannot be written. Is the disk full? {cause}") from error
