"""A sample as a tree of JSON and blocks of bytes, and back, with every type kept and without pickle.

In the tree, null, booleans, numbers and strings stand for themselves. Everything else is a list that starts with a tag.
"""

import math
import struct
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.format import dtype_to_descr

from posefeed.cache.arrays import Raw, is_dense, tensor_bytes
from posefeed.cache.optional import is_a, loaded, module_name
from posefeed.cache.unpacking import (
    HOST_BLOCK,
    MAPPINGS,
    SEQUENCES,
    SPANS,
    TEXTS,
    DamagedError,
    MissingClassError,
    Unpacker,
    find_class,
)
from posefeed.errors import PosefeedError

_TAGS = {kind: tag for table in (SEQUENCES, MAPPINGS, TEXTS, SPANS) for tag, kind in table.items()}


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
        tree: The sample's structure and small values, as JSON data that refers to blocks by name. A tree that was read
            from an entry may also hold the nodes that a `Template` makes.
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
    return Unpacker(packed.blocks, packed.leftovers, device).build(packed.tree)


def unpack_stored(packed: Packed, device: str | None = None) -> Any:
    """Do as `unpack` does, for a tree that came from a file and so may hold anything.

    Raises:
        DamagedError: The tree does not describe a sample that can be built here.
        MissingClassError: It names a class that is not loaded.
    """
    try:
        return unpack(packed, device)
    except (PosefeedError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # NumPy, torch and Pillow refuse wrong arguments with errors of many kinds.
        raise DamagedError(f"its sample cannot be built ({type(error).__name__}: {error})") from error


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
        return [_TAGS[kind], str(value)] if _TAGS.get(kind) in TEXTS else None

    def _container(self, value: Any) -> list[Any] | None:
        tag = _TAGS.get(type(value))
        if tag in SEQUENCES:
            return [tag, [self.node(part) for part in value]]
        if tag in MAPPINGS:
            return [tag, [[self.node(key), self.node(part)] for key, part in value.items()]]
        if tag in SPANS:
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
        return name if find_class(name, object) is kind else None
    except MissingClassError:
        return None
