"""A table that pandas stored in HDF5, read with h5py: `pandas.read_hdf` would run whatever the file has pickled."""

import io
import pickle
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from posefeed.errors import InputError
from posefeed.formats.limits import MAX_FILE_BYTES, file_within_limit

Keys = list[tuple[str, ...]]


def read_pandas_h5(path: Path) -> tuple[Keys, Keys, np.ndarray]:
    """Read the first table of the HDF5 file at `path`.

    Returns:
        The N row keys, the C column keys and the (N, C) values. A key has one entry for each level of its index.
    """
    file_within_limit(path, "label file")
    try:
        with h5py.File(path, "r", locking=False) as file:
            group = next(group for group in file.values() if "pandas_type" in group.attrs)
            if any(part.nbytes > MAX_FILE_BYTES for part in group.values() if isinstance(part, h5py.Dataset)):
                raise ValueError(f"it unpacks to more than {MAX_FILE_BYTES:,} bytes")
            index, columns, blocks = _read_table(group) if "table" in group else _read_fixed(group)
        by_key = {key: values[:, i] for keys, values in blocks for i, key in enumerate(keys)}
        return index, columns, np.stack([by_key[key] for key in columns], axis=1)
    except Exception as error:  # Whatever h5py and pickle make of a damaged file.
        raise InputError(
            f"{path} cannot be read as a table of numbers that pandas wrote ({str(error) or 'it holds none'}). "
            "Use the CSV beside it."
        ) from None


def _read_table(group: h5py.Group) -> tuple[Keys, Keys, list[tuple[Keys, np.ndarray]]]:
    table = group["table"]
    ((_, columns),) = _plain_data(group.attrs["non_index_axes"])
    blocks = [
        (_keys(_plain_data(table.attrs[f"{name}_kind"])), table[name].astype(float))
        for name in table.dtype.names
        if name != "index"
    ]
    return _keys(table["index"]), _keys(columns), blocks


def _read_fixed(group: h5py.Group) -> tuple[Keys, Keys, list[tuple[Keys, np.ndarray]]]:
    def values(name: str) -> np.ndarray:
        node = group[name]
        if node.dtype.kind != "O":
            return node[()]
        raise ValueError(f"its {name} holds Python objects")

    def axis(name: str) -> Keys:
        if group.attrs[f"{name}_variety"] != b"multi":
            return _keys(values(name))
        levels = range(group.attrs[f"{name}_nlevels"])
        return _keys(zip(*(values(f"{name}_level{i}")[values(f"{name}_label{i}")] for i in levels), strict=True))

    blocks = [
        (axis(f"block{i}_items"), values(f"block{i}_values").astype(float)) for i in range(group.attrs["nblocks"])
    ]
    return axis("axis1"), axis("axis0"), blocks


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
