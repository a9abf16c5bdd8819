"""Hashing Python values so that equal ones agree in every process.

Pickle's bytes will not do. They change with the order of sets, with which equal objects happen to be the same object,
and with a tensor's address, and they do not change when a function's body does.
"""

import copy
import copyreg
import hashlib
import json
import os
import threading
from collections.abc import Iterable, Mapping
from enum import Enum
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
import xxhash

from posefeed.cache import code_hashing
from posefeed.cache.arrays import is_dense, tensor_bytes
from posefeed.cache.call_counters import COUNTER_TYPES, counter_attributes, is_read, names_read
from posefeed.cache.change_detector import ChangeDetector
from posefeed.cache.optional import is_a
from posefeed.errors import InputError

_LITERALS = frozenset({type(None), bool, float, complex, type(...), torch.dtype, torch.device})
_BYTES_PER_COST = 64  # Comparing so much of an array takes about as long as one element of a list.
_THREAD_TOOLS = (type(threading.Lock()), type(threading.RLock()), threading.local)
# These attributes of MONAI's objects do not affect their results. Each is given as module, class and attribute.
_IGNORED_ATTRIBUTES = (("monai.transforms", "Compose", "R"), ("monai.data", "ImageReader", "filenames"))


class UnhashableError(InputError):
    """A value, such as an open file, has no state that could stand for it in a key."""


def pickle_hashing(item: object) -> bytes:
    """Return a hash of `item` that is the same in every process. It may hold what pickles, lambdas and closures."""
    return Digest(item, ordered=False).hex().encode()


def json_hashing(item: object) -> bytes:
    """A hash of the item's JSON, in which a tuple is a list. What JSON cannot hold goes through `pickle_hashing`."""
    text = json.dumps(item, sort_keys=True, default=lambda value: {"hash": pickle_hashing(value).decode()})
    return hashlib.sha256(text.encode()).hexdigest().encode()


class Digest:
    """Writes a value out in one canonical way for hashing, and collects the strings and paths in it.

    Args:
        value: Anything that can be pickled, or a lambda or closure.
        ordered: Whether the order of a dict counts.
        texts_only: Skip the work that only the hash needs, and collect just the strings.
        detector: Receives a probe for each mutable part. It is given for transforms, whose call counters are left out.

    Attributes:
        texts: The strings and paths in the value, except for the keys of dicts.

    Raises:
        UnhashableError: Part of the value cannot be pickled.
    """

    def __init__(
        self, value: object, *, ordered: bool = True, texts_only: bool = False, detector: ChangeDetector | None = None
    ) -> None:
        self.texts: list[str] = []
        self._ordered, self._texts_only, self._detector = ordered, texts_only, detector
        self._words: list[str] = []
        self._open: dict[int, int] = {}  # The depth of each container that the walk is inside, by id.
        self._described: dict[int, tuple[int, object]] = {}  # Functions and classes are written out only once.
        self._counters: list[tuple[str, object]] = []  # These are hashed only if some code turns out to read them.
        self._reads: set[str] = set()
        self._add(value)
        while read := [counter for counter in self._counters if is_read(counter[0], self._reads)]:
            self._counters = [counter for counter in self._counters if not is_read(counter[0], self._reads)]
            self._add_all("read", read)

    def hex(self) -> str:
        """Return the hash as 32 hexadecimal digits."""
        return xxhash.xxh3_128_hexdigest(" ".join(self._words).encode())

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind is str:
            self.texts.append(value)
            self._words.append(ascii(value))
        elif kind is int:
            self._words.append(hex(value))
        elif kind in _LITERALS:
            self._words.append(f"{kind.__name__}:{value!r}")
        elif kind is bytes:
            self._words.append("bytes:" + xxhash.xxh3_128_hexdigest(value))
        elif id(value) in self._open:
            self._words.append(f"cycle:{self._open[id(value)]}")
        else:
            self._open[id(value)] = len(self._open)
            self._words.append("(")
            self._add_compound(value, kind)
            self._words.append(")")
            del self._open[id(value)]

    def _add_all(self, label: str, values: Iterable[object]) -> None:
        self._words.append(label)
        for value in values:
            self._add(value)

    def _add_compound(self, value: Any, kind: type) -> None:
        if kind is dict or kind is MappingProxyType:
            self._add_dict(value)
        elif kind is tuple:
            self._add_all("tuple", value)
        elif kind is list:
            self._probe_container(value)
            self._add_all("list", value)
        elif isinstance(value, set | frozenset):
            self._probe_container(value)
            self._add_all("set", [kind, *sorted(value, key=self._sort_key)])
        elif isinstance(value, os.PathLike) and kind.__module__.startswith("pathlib"):
            self._add_all(kind.__name__, [str(value)])
        elif isinstance(value, np.ndarray) and kind in (np.ndarray, np.memmap):
            self._add_array(value)
        elif isinstance(value, torch.Tensor):
            self._add_tensor(value)
        elif isinstance(value, FunctionType | type):
            self._add_code(value)
        elif isinstance(value, MethodType):
            self._add_all("method", [value.__func__, value.__self__])
        elif isinstance(value, ModuleType):
            self._add_all("module", [code_hashing.describe_module(value)])
        elif isinstance(value, Enum):
            self._add_all(
                "enum", [code_hashing.describe_name(kind.__module__, kind.__qualname__), value.name, value.value]
            )
        elif not isinstance(value, _THREAD_TOOLS):
            self._add_object(value, kind)

    def _add_dict(self, value: dict[Any, Any]) -> None:
        self._probe_container(value.values())
        self._words.append("dict")
        for key in list(value) if self._ordered else sorted(value, key=self._sort_key):
            if type(key) is str:  # A key such as "image" names a field, even if there is a folder of that name.
                self._words.append(ascii(key))
            else:
                self._add(key)
            self._add(value.get(key))

    def _add_array(self, array: np.ndarray) -> None:
        self._words.append(f"array:{array.dtype.descr}:{array.shape}")
        if array.dtype.hasobject or array.dtype.kind == "U":
            self._add_all("of", array.ravel().tolist())
        elif not self._texts_only:
            self._words.append(xxhash.xxh3_128_hexdigest(array.tobytes()))
        if self._detector and array.dtype.kind != "T":
            self._detector.value(array.tobytes, cost=array.nbytes // _BYTES_PER_COST)

    def _add_tensor(self, tensor: torch.Tensor) -> None:
        self._add_all(f"tensor:{tensor.layout}:{tensor.requires_grad}", [type(tensor), vars(tensor)])
        if self._texts_only:
            return
        dense = tensor.dequantize() if tensor.is_quantized else tensor.to_dense() if tensor.is_sparse else tensor
        if not is_dense(dense):
            raise UnhashableError(f"a {tensor.layout} tensor on {tensor.device} cannot be hashed")
        self._words.append(f"{tensor.dtype}:{tuple(tensor.shape)}:{tensor.device.type}")
        self._words.append(xxhash.xxh3_128_hexdigest(tensor_bytes(dense).data))
        if self._detector and not tensor.is_inference():
            self._detector.value(lambda: tensor._version)

    def _add_code(self, value: FunctionType | type) -> None:
        if id(value) in self._described:
            self._words.append(f"again:{self._described[id(value)][0]}")
            return
        self._described[id(value)] = len(self._described), value
        detector = self._detector or ChangeDetector()
        if isinstance(value, type):
            self._add_all("class", code_hashing.describe_class(value, detector, self._without_counters))
        else:
            if self._detector and code_hashing.is_own(value):
                self._reads |= names_read(value.__code__)
            self._add_all("function", code_hashing.describe_function(value, detector, self._without_counters))

    def _without_counters(self, owner: FunctionType | type, attributes: Mapping[str, Any]) -> Mapping[str, Any]:
        """Leave out a transform's call counters. An item keeps its own, since code that we do not see may read them."""
        if not (self._detector and code_hashing.is_own(owner) and (names := counter_attributes(owner))):
            return attributes
        self._probe_container(attributes.values())
        aside = {name: held for name, held in attributes.items() if name in names and type(held) in COUNTER_TYPES}
        self._counters += aside.items()
        return {name: held for name, held in attributes.items() if name not in aside}

    def _add_object(self, value: Any, kind: type) -> None:
        """Write out what pickle would rebuild the object from, so that its `__getstate__` chooses what counts."""
        try:
            reducer = copyreg.dispatch_table.get(kind)
            recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception as error:
            if self._texts_only:
                return
            raise UnhashableError(f"a {kind.__module__}.{kind.__qualname__} cannot be hashed ({error})") from error
        if isinstance(recipe, str):
            name = code_hashing.describe_name(getattr(value, "__module__", None), recipe)
            self._add_all("global", [name, getattr(value, "__wrapped__", None)])
            return
        if isinstance(value, str):
            self.texts.append(str(value))
        self._probe_object(value)
        maker, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
        for module, owner, attribute in _IGNORED_ATTRIBUTES:
            if isinstance(state, dict) and is_a(value, module, owner):
                state = {name: held for name, held in state.items() if name != attribute}
        if type(state) is dict:
            state = self._without_counters(kind, state)
        self._add_all("object", [maker, arguments, state or None, tuple(items or ()), tuple(pairs or ())])

    def _sort_key(self, value: object) -> str:
        """Return text to sort the value by, which does not depend on the values that were looked at before."""
        aside = copy.copy(self)
        aside.texts, aside._words, aside._described, aside._detector = [], [], dict(self._described), None
        aside._add(value)
        return " ".join(aside._words)

    def _probe_container(self, container: Any) -> None:
        if self._detector:
            self._detector.objects(container.__iter__, cost=len(container))

    def _probe_object(self, value: object) -> None:
        if self._detector:
            self._probe_container(getattr(value, "__dict__", {}).values())
            if isinstance(value, dict | list):
                self._probe_container(value.values() if isinstance(value, dict) else value)
            if slots := [name for name in getattr(type(value), "__slots__", ()) if not name.startswith("__")]:
                self._detector.objects(lambda: [getattr(value, name, None) for name in slots])
