"""Building a sample from its tree and its blocks, which may have come from a file and so are checked."""

import functools
import math
import operator
import struct
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from importlib import import_module
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import torch
from numpy.lib.format import descr_to_dtype

from posefeed.cache.arrays import Raw, as_tensor, to_device
from posefeed.errors import PosefeedError

HOST_BLOCK = "host."  # Starts the name of a block that must not be read to a GPU.

SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset, "size": torch.Size}
MAPPINGS: dict[str, Any] = {"dict": dict, "ordered": OrderedDict}
TEXTS: dict[str, Any] = {
    "path": type(Path()),
    "posix": PurePosixPath,
    "windows": PureWindowsPath,
    "device": torch.device,
}
SPANS: dict[str, Any] = {"slice": slice, "range": range}
_TORCH_DTYPES = {name: value for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
_MAX_AXES = 64
_MAX_EMPTY_ROWS = 1 << 16
_IMPORTABLE = ("monai.", "torchvision.")


class DamagedError(PosefeedError):
    """A file under an entry's name is not what was written there."""


class MissingClassError(PosefeedError, LookupError):
    """An entry names a class that this process has not loaded, and a file must not make us import it."""


def find_class(name: str, base: type) -> Any:
    """Return the subclass of `base` that `name` gives as "module:class", or raise `MissingClassError`."""
    module, _, path = name.partition(":")
    try:
        found = sys.modules.get(module) or (import_module(module) if module.startswith(_IMPORTABLE) else None)
        found = functools.reduce(getattr, path.split("."), found)
    except (AttributeError, ImportError) as error:
        raise MissingClassError(name) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise MissingClassError(name)
    return found


class Unpacker:
    """Builds the values that the nodes of one tree stand for.

    Args:
        blocks: The elements of each tensor and array, which are taken over without copying.
        leftovers: The values that were not taken apart.
        device: Where the tensors go. None puts each on the device that it came from.
    """

    __slots__ = ("_blocks", "_device", "_gaps", "_leftovers")

    def __init__(self, blocks: Mapping[str, Raw], leftovers: Sequence[Any], device: str | None) -> None:
        self._blocks: Mapping[str, Any] = blocks
        self._leftovers, self._device = leftovers, device
        self._gaps: Iterator[Any] = iter(())

    def build(self, node: Any) -> Any:
        """Return the value that `node` stands for."""
        if type(node) is not list:
            return node
        tag = node[0]
        if tag == "prepared":
            return self._prepared(node[1])
        if tag == "tensor":
            return self._tensor(node)
        if tag in MAPPINGS:
            mapping = MAPPINGS[tag]()
            for key, part in node[1]:
                mapping[key if type(key) is str else self.build(key)] = self.build(part)
            return mapping
        if tag in SEQUENCES:
            return SEQUENCES[tag]([self.build(part) for part in node[1]])
        if tag == "array":
            _, block, description, shape = node
            dtype = _plain_dtype(self.build(description))
            return np.ndarray(shape, dtype, self._block(block, shape, dtype.itemsize))
        if tag == "filled":  # A template's tree, and the nodes for its gaps in order.
            self._gaps = iter(node[2])
            return self.build(node[1])
        if tag == "gap":
            return self.build(next(self._gaps))
        if tag == "leftover":
            leftover = self._leftovers[node[1]]
            return to_device(leftover, torch.device(self._device)) if self._device else leftover
        return _BUILDERS[tag](*[self.build(part) for part in node[1:]])

    def _prepared(self, prepared: "_PreparedDict") -> dict[Any, Any]:
        mapping = prepared.constants.copy()
        if prepared.arrays:
            keys, names, shapes, dtypes, sizes = prepared.arrays
            blocks = list(map(self._blocks.__getitem__, names))
            if tuple(map(len, blocks)) != sizes:
                raise DamagedError("a block does not have the size of its array")
            mapping.update(zip(keys, map(np.ndarray, shapes, dtypes, blocks), strict=True))  # type: ignore[arg-type]
        for key, node in prepared.others:
            mapping[key] = self.build(node)
        return mapping

    def _block(self, name: str, shape: list[int], itemsize: int) -> Any:
        block = self._blocks[name]
        if _size(shape, itemsize) != len(block):
            raise DamagedError(f"the block {name} does not have the size that its shape needs")
        return block

    def _tensor(self, node: list[Any]) -> torch.Tensor:
        _, block, dtype_name, shape, place = node
        dtype = _TORCH_DTYPES[dtype_name]
        raw = self._block(block, shape, dtype.itemsize)
        if self._device and not block.startswith(HOST_BLOCK):
            place = self._device
        tensor = as_tensor(raw, dtype, shape)
        return tensor if place == "cpu" else tensor.to(place)


class _PreparedDict:
    """A dict's node, sorted into what is the same in every sample, its arrays, and the other values."""

    __slots__ = ("arrays", "constants", "others")

    def __init__(self, pairs: list[tuple[Any, Any]]) -> None:
        self.constants = dict(pairs)  # It has every key, so that a copy has them in the right order.
        self.others, arrays = [], []
        for key, node in pairs:
            match node:
                case ["array", block, str(description), shape]:
                    dtype = _plain_dtype(description)
                    arrays.append((key, block, tuple(shape), dtype, _size(shape, dtype.itemsize)))
                case list():
                    self.others.append((key, node))
        self.arrays = tuple(zip(*arrays, strict=True))  # Columns, so that `map` can make them all in one call.


def prepare(node: Any) -> Any:
    """Return a node that builds the same value as `node` does, but faster. It pays if it is built many times."""
    match node:
        case ["enum", str(name), str(value)] if name.startswith(_IMPORTABLE):  # A user's class may be defined again.
            with suppress(MissingClassError):
                return _enum(name, value)
        case ["dict", parts]:
            pairs = [(prepare(key), prepare(part)) for key, part in parts]
            if not any(type(key) is list for key, _ in pairs):
                return ["prepared", _PreparedDict(pairs)]
        case ["list" | "tuple" as tag, parts]:
            return [tag, [prepare(part) for part in parts]]
        case ["subtensor", name, tensor, state]:
            return ["subtensor", name, tensor, prepare(state)]
    return node


def _size(shape: list[int], itemsize: int) -> int:
    if len(shape) > _MAX_AXES:
        raise DamagedError("a shape has too many axes")
    return math.prod(map(operator.index, shape)) * itemsize


def _plain_dtype(description: Any) -> np.dtype:
    dtype = descr_to_dtype(description)
    if dtype.hasobject:  # NumPy would take a block's bytes for the addresses of objects.
        raise DamagedError("an array is said to hold Python objects")
    return dtype


def _enum(name: str, value: object) -> Enum:
    try:
        return find_class(name, Enum)(value)
    except ValueError as error:
        raise MissingClassError(name) from error


def _subtensor(name: str, tensor: torch.Tensor, attributes: dict[str, Any]) -> torch.Tensor:
    tensor = tensor.as_subclass(find_class(name, torch.Tensor))
    vars(tensor).update(attributes)
    return tensor


def _checked(value: Any, kind: type) -> Any:
    """Return `value` if it is of this kind. A range or a number in its place could ask for any amount of memory."""
    if type(value) is not kind:
        raise DamagedError(f"a {type(value).__name__} stands in the place of a {kind.__name__}")
    return value


def _image(parts: tuple[Any, ...]) -> Any:
    mode, (width, height), pixels, palette, info = parts
    # Pillow allocates the image before it reads the pixels, of which one byte holds at most eight.
    if max(1, width) * _checked(height, int) > 8 * len(_checked(pixels, bytes)) + _MAX_EMPTY_ROWS:
        raise DamagedError("an image is larger than its pixels")
    image = import_module("PIL.Image").frombytes(mode, (width, height), pixels)
    if palette:
        colours, palette_mode = palette
        image.putpalette(_checked(colours, list), _checked(palette_mode, str))
    image.info = info
    return image


_BUILDERS: Mapping[str, Callable[..., Any]] = {
    **TEXTS,
    "str": lambda digits: bytes.fromhex(digits).decode(errors="surrogatepass"),
    "int": lambda digits: int(digits, 16),
    "float": lambda digits: struct.unpack("<d", bytes.fromhex(digits))[0],
    "complex": complex,
    "bytes": lambda array: array.tobytes(),
    "slice": lambda parts: slice(*_checked(parts, tuple)),
    "range": lambda parts: range(*_checked(parts, tuple)),
    "dtype": _TORCH_DTYPES.__getitem__,
    "numpy dtype": descr_to_dtype,
    "numpy text": lambda text: np.str_(text) if isinstance(text, str) else np.bytes_(_checked(text, bytes)),
    "numpy scalar": lambda array: array[()],
    "image": _image,
    "subtensor": _subtensor,
    "enum": _enum,
    "namedtuple": lambda name, parts: find_class(name, tuple)._make(_checked(parts, tuple)),
    "class": lambda name: find_class(name, object),
}
