"""A table that pandas stored in HDF5, read with h5py: `pandas.read_hdf` would run whatever the file has pickled."""

import io
import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from posefeed.errors import InputError, PosefeedError
from posefeed.formats.text import MAX_FILE_BYTES, file_with_content, file_within_limit

Keys = list[tuple[str, ...]]
_Part = tuple[Keys, np.ndarray]  # pandas keeps the columns of each data type together: their keys and their values.

H5_SUFFIXES = (".h5", ".hdf5")
_MOST_COMPRESSION = 2000  # Twice what deflate can reach. A file that claims more rows than that does not hold them.


@contextmanager
def opened_hdf5(path: Path, what: str) -> Iterator[h5py.File]:
    """Open the file at `path` as HDF5. A failure in the block becomes the error of `reading_as`, with this `what`."""
    with reading_as(path, what), h5py.File(path, "r", locking=False) as file:
        yield file


@contextmanager
def reading_as(path: Path, what: str) -> Iterator[None]:
    """If the file at `path` is not as the block expects, raise an error that says that it cannot be read as `what`."""
    try:
        yield
    except PosefeedError:
        raise
    except Exception as error:  # Whatever h5py, pickle and JSON make of a damaged file.
        raise InputError(f"{path} cannot be read as {what}: {str(error) or 'it holds none'}.") from None


def check_unpacked_size(parts: Iterable[Any], path: Path) -> None:
    """Raise `ValueError` if one of the HDF5 `parts` claims more data than the file at `path` can hold."""
    limit = max(MAX_FILE_BYTES, _MOST_COMPRESSION * path.stat().st_size)
    if any(part.nbytes > limit for part in parts if isinstance(part, h5py.Dataset)):
        raise ValueError(f"it unpacks to more than {limit:,} bytes")


def texts_in(dataset: h5py.Dataset | None) -> list[str]:
    """Return all the texts in a `dataset` of any shape, which may be absent."""
    return [text for (text,) in _keys(np.ravel([] if dataset is None else dataset[()]))]


def keypoint_tables(path: Path) -> list[str]:
    """Return the names of the tables in the file at `path` whose columns have as many levels as DeepLabCut's."""

    def levels(group: h5py.Group) -> int:
        if "non_index_axes" in group.attrs:
            return len(_keys(_plain_data(group.attrs["non_index_axes"])[0][1])[0])
        return group.attrs.get("axis0_nlevels", 1)

    with suppress(InputError), opened_hdf5(path, "a table") as file:  # Reading it will say what is wrong.
        return [name for name, group in file.items() if "pandas_type" in group.attrs and levels(group) > 2]
    return []


def read_pandas_h5(path: Path) -> tuple[Keys, Keys, np.ndarray]:
    """Read the first table of the HDF5 file at `path`.

    Returns:
        The N row keys, the C column keys and the (N, C) values. A key has one entry for each level of its index.
        Columns that do not hold numbers are left out.
    """
    index, columns, values, _ = next(pandas_h5_blocks(file_within_limit(path, "label file"), "label file"))
    return index, columns, values


def pandas_h5_blocks(
    path: Path, what: str, rows: int | None = None, name: str = ""
) -> Iterator[tuple[Keys, Keys, np.ndarray, Keys]]:
    """Yield the table of this `name` in an HDF5 file, or else the first, so many `rows` at a time or whole.

    Even an empty one gives a block, which is what `read_pandas_h5` returns and the keys of the columns left out.
    """
    limit = max(MAX_FILE_BYTES, _MOST_COMPRESSION * file_with_content(path, what).stat().st_size if rows else 0)
    try:
        with h5py.File(path, "r", locking=False) as file:
            group = file[name] if name else next(group for group in file.values() if "pandas_type" in group.attrs)
            if any(part.nbytes > limit for part in group.values() if isinstance(part, h5py.Dataset)):
                raise ValueError(f"it unpacks to more than {limit:,} bytes")
            count = max(1, len(next(group[part] for part in ("table", "axis1", "axis1_label0") if part in group)))
            for start in range(0, count, rows or count):
                read = _read_table if "table" in group else _read_fixed
                index, columns, parts = read(group, slice(start, start + (rows or count)))
                by_key = {key: values[:, i] for keys, values in parts for i, key in enumerate(keys)}
                numeric = [key for key in columns if key in by_key]
                values = np.stack([by_key[key] for key in numeric], axis=1).astype(float)
                if len(values) != len(index):
                    raise ValueError("its index and its values differ in length")
                yield index, numeric, values, [key for key in columns if key not in by_key]
    except Exception as error:  # Whatever h5py and pickle make of a damaged file.
        raise InputError(
            f"{path} cannot be read as a table of numbers that pandas wrote ({str(error) or 'it holds none'}). "
            "Use the CSV beside it."
        ) from None


def _read_table(group: h5py.Group, rows: slice) -> tuple[Keys, Keys, list[_Part]]:
    table, records = group["table"], group["table"][rows]
    ((_, columns),) = _plain_data(group.attrs["non_index_axes"])
    parts = [
        (_keys(_plain_data(table.attrs[f"{name}_kind"])), records[name])
        for name in table.dtype.names
        if name != "index" and _holds_numbers(records[name])
    ]
    return _keys(records["index"]), _keys(columns), parts


def _read_fixed(group: h5py.Group, rows: slice) -> tuple[Keys, Keys, list[_Part]]:
    def values(name: str, part: slice = slice(None)) -> np.ndarray:
        node = group[name]
        if node.dtype.kind != "O":
            return node[part]
        raise ValueError(f"its {name} holds Python objects")

    def axis(name: str, part: slice = slice(None)) -> Keys:
        if group.attrs[f"{name}_variety"] != b"multi":
            return _keys(values(name, part))
        levels = range(group.attrs[f"{name}_nlevels"])
        entries = (values(f"{name}_level{i}")[values(f"{name}_label{i}", part)] for i in levels)
        return _keys(zip(*entries, strict=True))

    parts = [
        (axis(f"block{i}_items"), values(f"block{i}_values", rows))
        for i in range(group.attrs["nblocks"])
        if _holds_numbers(group[f"block{i}_values"])
    ]
    return axis("axis1", rows), axis("axis0"), parts


def _holds_numbers(array: np.ndarray | h5py.Dataset) -> bool:
    return array.dtype.kind in "biuf"


def _keys(entries: Any) -> Keys:
    def text(part: object) -> str:
        return part.decode() if isinstance(part, bytes) else str(part)

    return [tuple(map(text, entry if isinstance(entry, tuple) else (entry,))) for entry in entries]


def _plain_data(pickled: bytes) -> Any:
    """Unpickle lists, tuples, text and numbers, and nothing that could run code."""

    class DataOnly(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            raise pickle.UnpicklingError(f"it asks to load {module}.{name}")

    return DataOnly(io.BytesIO(pickled)).load()
