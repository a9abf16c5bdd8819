"""Saving SLEAP's files and pandas' tables, which are both HDF5. A full disk raises `OSError`, and leaves no file."""

import pickle
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any, cast

import h5py
import numpy as np
import pandas as pd

from posefeed.core.extras import import_extra
from posefeed.core.files import atomic_path
from posefeed.core.guarded_file import guarded_file

_KEY = "df_with_missing"  # As DeepLabCut calls its table.
_PANDAS_VERSION = "0.15.2"  # The version of the layout. pandas 3.1 leaves it out, and every earlier one needs it.
_MOST_ATTRIBUTE_BYTES = 60_000  # HDF5 allows 64 KiB.


class _MemoryFile(BytesIO):
    def __fspath__(self) -> str:
        """Name a file that does not exist, because sleap-io begins by removing what is at its path."""
        return uuid.uuid4().hex


@contextmanager
def built_in_memory(path: Path) -> Iterator[BytesIO]:
    """Yield a file in memory for h5py, which crashes on a full disk. It is saved to `path` if the block succeeds."""
    yield (file := _MemoryFile())
    with atomic_path(path) as partial:
        partial.write_bytes(file.getbuffer())


def save_sleap(labels: Any, path: Path) -> None:
    """Write sleap-io's `labels` to `path`. What their own file held that sleap-io does not know is kept."""
    with atomic_path(path) as partial:
        partial.write_bytes(sleap_bytes(labels))


def sleap_bytes(labels: Any) -> bytes:
    """Return the contents of the file that holds sleap-io's `labels`."""
    sleap, file = import_extra("sleap_io", "sleap", "Writing a SLEAP file"), _MemoryFile()
    sleap.save_slp(labels, file, verbose=False, preserve_unknown=True)
    return file.getvalue()


def save_table(table: pd.DataFrame, path: Path, further_rows: Iterable[pd.DataFrame] = ()) -> None:
    """Write a `table` of floats to `path`, so that `read_hdf` of any pandas reads it.

    `further_rows` are blocks with the same columns and an index of integers, which are never held all at once.
    """
    with guarded_file(path) as file:
        file.write(_first_rows(table))
        file.check()  # If h5py fails to open a file object, the process crashes as it exits.
        with h5py.File(file, "r+") as opened:
            for block in further_rows:
                _append(opened[_KEY], block)
                file.check()


def _first_rows(table: pd.DataFrame) -> bytes:
    """Return the file for `table`, in a layout that can grow.

    DeepLabCut's tracks have the layout "table". That keeps the columns' names in one attribute, so wide tables have
    the layout "fixed" instead, as DeepLabCut's labels do.
    """
    import_extra("tables", "h5", "Writing H5")
    is_narrow = len(pickle.dumps(list(table.columns), protocol=0)) < _MOST_ATTRIBUTE_BYTES
    with pd.HDFStore(uuid.uuid4().hex, "w", driver="H5FD_CORE", driver_core_backing_store=0) as store:
        if is_narrow and table.index.nlevels == 1:
            store.append(_KEY, table, index=False)
        else:
            store.put(_KEY, table, format="fixed", track_times=False)
        group = cast(Any, store).get_node(_KEY)
        group._v_attrs.pandas_version = _PANDAS_VERSION
        for name in ("axis1", "block0_values") if "axis1" in group else ():
            growing = group._v_file.create_earray(group, "growing", obj=group[name].read())
            group[name].attrs._f_copy(growing)
            growing.move(group, name, overwrite=True)
        group._v_file.flush()
        return group._v_file.get_file_image()


def _append(group: h5py.Group, block: pd.DataFrame) -> None:
    if "table" in group:
        rows = np.rec.fromarrays([block.index, block], group["table"].dtype)
        extend(group["table"], rows)
        group["table"].attrs.modify("NROWS", len(group["table"]))
    else:
        extend(group["axis1"], block.index.to_numpy())
        extend(group["block0_values"], block.to_numpy())


def extend(dataset: h5py.Dataset, rows: np.ndarray) -> None:
    """Add `rows` to the end of a `dataset` that can grow."""
    dataset.resize(len(dataset) + len(rows), axis=0)
    dataset[len(dataset) - len(rows) :] = rows
