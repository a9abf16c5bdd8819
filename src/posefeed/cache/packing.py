"""A sample as a tree of JSON and blocks of bytes, and back, with every type kept and without pickle.

In the tree, null, booleans, numbers and strings stand for themselves. Everything else is a list that starts with a tag.
"""

import functools
import math
import struct
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from importlib import import_module
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from posefeed.cache.arrays import Raw, as_tensor, is_dense, tensor_bytes, to_device
from posefeed.cache.optional import is_a, loaded, module_name

HOST_BLOCK = "host."  # Starts the name of a block that must not be read to a GPU.

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset, "size": torch.Size}
_MAPPINGS: dict[str, Any] = {"dict": dict, "ordered": OrderedDict}
_TEXTS: dict[str, Any] = {
    "path": type(Path()),
    "posix": PurePosixPath,
    "windows": PureWindowsPath,
    "device": torch.device,
}
_SPANS: dict[str, Any] = {"slice": slice, "range": range}
_TAGS = {kind: tag for table in (_SEQUENCES, _MAPPINGS, _TEXTS, _SPANS) for tag, kind in table.items()}
_IMPORTABLE = ("monai.", "torchvision.")


class MissingClassError(LookupError):
    """An entry names a class that this process has not loaded, and a file must not make us import it."""


class Layout(NamedTuple):
    """How other readers of safetensors should see a block.

    Attributes:
        dtype: The name of the elements' type in torch or NumPy, or empty if their byte order is not native.
        shape: The shape of the tensor or array.
        itemsize: The size of an element in bytes.
    """

    dtype: str
    shape: tuple[int, ...]
    itemsize: int


@dataclass(slots=True)
class Packed:
    """A sample that has been taken apart for storing.

    Attributes:
        tree: The sample's structure and small values, as JSON data that refers to blocks by name.
        blocks: The elements of each tensor and array, as flat uint8.
        layouts: Each block's dtype and shape. Only writing needs them.
        leftovers: The values that only pickle could store. A sample that has any is not written to disk.
    """

    tree: Any = None
    blocks: dict[str, Raw] = field(default_factory=dict)
    layouts: dict[str, Layout] = field(default_factory=dict)
    leftovers: list[Any] = field(default_factory=list)


def pack(sample: object) -> Packed:
    """Take `sample` apart. The blocks are copies, so they share no memory with the sample or with each other."""
    packed = Packed()
    packed.tree = _Packer(packed, "tensor.").node(sample)
    return packed


def unpack(packed: Packed, device: str | None = None) -> Any:
    """Rebuild the sample from `packed`, whose blocks it takes over without copying.

    Args:
        packed: The result of `pack`, or an entry's contents.
        device: Where the tensors go. None puts each on the device that it came from.
    """
    return _build(packed.tree, packed, device)


@dataclass
class _Packer:
    packed: Packed
    tensor_prefix: str

    def node(self, value: Any) -> Any:
        node = self._scalar(value) or self._container(value) or self._array(value) or self._named(value)
        if node is None:
            self.packed.leftovers.append(value)
            return ["leftover", len(self.packed.leftovers) - 1]
        return node[1] if node[0] == "json" else node

    def _scalar(self, value: Any) -> list[Any] | None:
        kind = type(value)
        if value is None or kind is bool:
            return ["json", value]
        if kind is str:  # JSON would join two lone surrogates into one character.
            is_text = value.isascii() or not any("\ud800" <= character <= "\udfff" for character in value)
            return ["json", value] if is_text else ["str", value.encode(errors="surrogatepass").hex()]
        if kind is int:
            return ["json", value] if value.bit_length() <= 64 else ["int", hex(value)]
        if kind is float:
            return ["json", value] if math.isfinite(value) else ["float", struct.pack("<d", value).hex()]
        if kind is complex:
            return ["complex", self.node(value.real), self.node(value.imag)]
        if kind is bytes:
            return ["bytes", self.node(np.frombuffer(value, np.uint8))]
        if kind is torch.dtype:
            return ["dtype", str(value).removeprefix("torch.")]
        return [_TAGS[kind], str(value)] if _TAGS.get(kind) in _TEXTS else None

    def _container(self, value: Any) -> list[Any] | None:
        tag = _TAGS.get(type(value))
        if tag in _SEQUENCES:
            return [tag, [self.node(part) for part in value]]
        if tag in _MAPPINGS:
            return [tag, [[self.node(key), self.node(part)] for key, part in value.items()]]
        if tag in _SPANS:
            return [tag, self.node((value.start, value.stop, value.step))]
        return None

    def _array(self, value: Any) -> list[Any] | None:
        kind = type(value)
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, np.dtype) and not value.hasobject and value.metadata is None:
            return ["numpy dtype", self.node(dtype_to_descr(value))]
        if kind in (np.str_, np.bytes_):  # An array would drop their trailing zeros.
            return ["numpy text", self.node(str.__str__(value) if kind is np.str_ else bytes(memoryview(value)))]
        if isinstance(value, np.generic) and not value.dtype.hasobject:
            return ["numpy scalar", self.node(np.asarray(value))]
        if kind is np.ndarray and not value.dtype.hasobject and value.dtype.metadata is None:
            raw = np.zeros(value.nbytes, np.uint8)
            np.ndarray(value.shape, value.dtype, raw)[...] = value
            layout = Layout(value.dtype.name if value.dtype.isnative else "", value.shape, value.itemsize)
            return ["array", self._block(HOST_BLOCK, raw, layout), self.node(dtype_to_descr(value.dtype)), value.shape]
        if kind is loaded("PIL.Image", "Image"):
            palette = value.palette and (value.getpalette(value.palette.mode), value.palette.mode)
            return ["image", self.node((value.mode, value.size, value.tobytes(), palette, value.info))]
        return None

    def _tensor(self, tensor: torch.Tensor) -> list[Any] | None:
        is_plain, name = type(tensor) is torch.Tensor, _name_of(type(tensor))
        is_known = is_a(tensor, "monai.data", "MetaTensor") or is_a(tensor, "torchvision.tv_tensors", "TVTensor")
        if not (is_plain or (is_known and name)) or not is_dense(tensor) or tensor.requires_grad:
            return None
        dtype, shape = str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)
        block = self._block(self.tensor_prefix, tensor_bytes(tensor), Layout(dtype, shape, tensor.element_size()))
        node = ["tensor", block, dtype, shape, str(tensor.device)]
        if is_plain and not vars(tensor):
            return node
        return ["subtensor", name, node, _Packer(self.packed, HOST_BLOCK).node(vars(tensor))]

    def _named(self, value: Any) -> list[Any] | None:
        if isinstance(value, Enum) and (name := _name_of(type(value))):
            return ["enum", name, self.node(value.value)]
        if isinstance(value, tuple) and hasattr(value, "_make") and (name := _name_of(type(value))):
            return ["namedtuple", name, self.node(tuple(value))]
        if isinstance(value, type) and (name := _name_of(value)):
            return ["class", name]
        return None

    def _block(self, prefix: str, raw: np.ndarray, layout: Layout) -> str:
        name = f"{prefix}{len(self.packed.blocks)}"
        self.packed.blocks[name], self.packed.layouts[name] = raw, layout
        return name


def _name_of(kind: type) -> str | None:
    """Return the name by which another process can find a class. One that was made inside a function has none."""
    name = f"{module_name(kind.__module__)}:{kind.__qualname__}"
    try:
        return name if _find_class(name, object) is kind else None
    except MissingClassError:
        return None


def _find_class(name: str, base: type) -> Any:
    module, _, path = name.partition(":")
    try:
        found = sys.modules.get(module) or (import_module(module) if module.startswith(_IMPORTABLE) else None)
        found = functools.reduce(getattr, path.split("."), found)
    except (AttributeError, ImportError) as error:
        raise MissingClassError(name) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise MissingClassError(name)
    return found


def _build(node: Any, packed: Packed, device: str | None) -> Any:
    if type(node) is not list:
        return node
    tag = node[0]
    if tag in _MAPPINGS:
        mapping = _MAPPINGS[tag]()
        for key, part in node[1]:
            mapping[_build(key, packed, device)] = _build(part, packed, device)
        return mapping
    if tag in _SEQUENCES:
        return _SEQUENCES[tag]([_build(part, packed, device) for part in node[1]])
    if tag == "tensor":
        _, block, dtype, shape, place = node
        if device and not block.startswith(HOST_BLOCK):
            place = device
        tensor = as_tensor(packed.blocks[block], getattr(torch, dtype), shape)
        return tensor if place == "cpu" else tensor.to(place)
    if tag == "array":
        _, block, description, shape = node
        return np.ndarray(shape, descr_to_dtype(_build(description, packed, device)), packed.blocks[block])  # type: ignore[arg-type]
    if tag == "leftover":
        leftover = packed.leftovers[node[1]]
        return to_device(leftover, torch.device(device)) if device else leftover
    return _BUILDERS[tag](*[_build(part, packed, device) for part in node[1:]])


def _subtensor(name: str, tensor: torch.Tensor, attributes: dict[str, Any]) -> torch.Tensor:
    tensor = tensor.as_subclass(_find_class(name, torch.Tensor))
    vars(tensor).update(attributes)
    return tensor


def _enum(name: str, value: object) -> Enum:
    try:
        return _find_class(name, Enum)(value)
    except ValueError as error:
        raise MissingClassError(name) from error


def _image(parts: tuple[Any, ...]) -> Any:
    mode, size, pixels, palette, info = parts
    image = import_module("PIL.Image").frombytes(mode, size, pixels)
    if palette:
        image.putpalette(*palette)
    image.info = info
    return image


_BUILDERS: Mapping[str, Callable[..., Any]] = {
    **_TEXTS,
    "str": lambda digits: bytes.fromhex(digits).decode(errors="surrogatepass"),
    "int": lambda digits: int(digits, 16),
    "float": lambda digits: struct.unpack("<d", bytes.fromhex(digits))[0],
    "complex": complex,
    "bytes": lambda array: array.tobytes(),
    "slice": lambda parts: slice(*parts),
    "range": lambda parts: range(*parts),
    "dtype": lambda name: getattr(torch, name),
    "numpy dtype": descr_to_dtype,
    "numpy text": lambda text: np.str_(text) if isinstance(text, str) else np.bytes_(text),
    "numpy scalar": lambda array: array[()],
    "image": _image,
    "subtensor": _subtensor,
    "enum": _enum,
    "namedtuple": lambda name, parts: _find_class(name, tuple)._make(parts),
    "class": lambda name: _find_class(name, object),
}
