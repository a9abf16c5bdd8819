"""One entry's file: safetensors, with its data on a 4 KiB boundary and a checksum each for header and data."""

import json
import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash

from posefeed.cache.packing import Layout, Packed
from posefeed.files import PARTIAL_SUFFIX, atomic_path

VERSION = 1
ALIGNMENT = 4096
ENTRY_NAME = re.compile(r"posefeed-v(?P<version>\d+)-(?P<key>[0-9a-f]{32})\.safetensors")
PARTIAL_NAME = re.compile(rf"\.posefeed-v\d+-[0-9a-f]{{32}}\..*{re.escape(PARTIAL_SUFFIX)}")

# The header's checksum is at a fixed place and covers all that follows it, so a damaged header is never parsed.
_OPENING = b'{"__metadata__":{"header_xxh3":"'
_SUM_START = 8 + len(_OPENING)
_SUM_END = _SUM_START + 16
_MAX_HEADER_BYTES = 100_000_000  # What safetensors allows.
_MAX_BUFFERS = 1024  # What one preadv takes.
_DTYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}
_parse = json.JSONDecoder().raw_decode  # Stops at the end of the value, and so skips the padding.


class DamagedError(Exception):
    """A file under an entry's name is not what was written there."""


def file_name(key: str) -> str:
    return f"posefeed-v{VERSION}-{key}.safetensors"


def serialise(key: str, packed: Packed) -> list[Any]:
    """The file's contents, as buffers to be written one after the other."""
    # Safetensors allows no gaps. With the widest elements first, every block is aligned without any.
    names = sorted(packed.blocks, key=lambda name: -_alignment(packed.layouts[name]))
    blocks = [packed.blocks[name] for name in names]
    metadata = {
        "header_xxh3": "0" * 16,
        "data_xxh3": checksum(blocks),
        "format": "posefeed-cache",
        "version": str(VERSION),
        "key": key,
        "sample": json.dumps(packed.tree, separators=(",", ":")),
    }
    table: dict[str, Any] = {"__metadata__": metadata}
    offset = 0
    for name, block in zip(names, blocks, strict=True):
        dtype, shape, _ = packed.layouts[name]
        seen_as = (
            {"dtype": _DTYPES[dtype], "shape": shape} if dtype in _DTYPES else {"dtype": "U8", "shape": [len(block)]}
        )
        table[name] = {**seen_as, "data_offsets": [offset, offset + len(block)]}
        offset += len(block)
    text = json.dumps(table, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % ALIGNMENT)
    if len(text) > _MAX_HEADER_BYTES:
        raise OSError("the sample's strings and numbers are too many for a safetensors header; put them in arrays")
    header = bytearray(len(text).to_bytes(8, "little") + text)
    header[_SUM_START:_SUM_END] = checksum([header[_SUM_END:]]).encode()
    return [header, *blocks]


def write(path: Path, contents: Iterable[Any]) -> None:
    # Not flushed to the disk: after a power cut the checksum tells, and the entry is rebuilt.
    with atomic_path(path, durable=False) as partial:
        with partial.open("wb") as file:
            file.writelines(contents)
        # The kernel's file times move in ticks. One from the precise clock differs from that of any later edit.
        with suppress(OSError):
            os.utime(partial, ns=(time.time_ns(),) * 2)


def checksum(buffers: Iterable[Any]) -> str:
    state = xxhash.xxh3_64()
    for buffer in buffers:
        state.update(buffer)
    return state.hexdigest()


def _alignment(layout: Layout) -> int:
    return min(layout.itemsize & -layout.itemsize, 16) or 16


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))  # A named pipe would otherwise block for ever.


class Entry:
    """An open entry whose header has been read and found sound. The data has not been looked at."""

    def __init__(self, path: str, key: str) -> None:
        self.path = path
        self._file = open(path, "rb", buffering=0, opener=_open_without_waiting)  # noqa: SIM115
        try:
            self.status = os.fstat(self._file.fileno())
            self._read_header(key)
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _read_header(self, key: str) -> None:
        header = self._file.read(ALIGNMENT) or b""
        if header[8:_SUM_START] != _OPENING:
            raise DamagedError("it does not start as a cache entry does")
        self.data_start = 8 + int.from_bytes(header[:8], "little")
        if self.data_start % ALIGNMENT or self.data_start > min(self.status.st_size, 8 + _MAX_HEADER_BYTES):
            raise DamagedError("its header has the wrong length")
        if self.data_start > len(header):
            header += self.read_span(len(header), self.data_start).tobytes()
        if xxhash.xxh3_64_hexdigest(header[_SUM_END:]).encode() != header[_SUM_START:_SUM_END]:
            raise DamagedError("its header does not match its checksum")
        table = _parse(header[8:].decode())[0]
        metadata = table.pop("__metadata__")
        if metadata["key"] != key or metadata["version"] != str(VERSION):
            raise DamagedError("it is another entry under the wrong name")
        self.tree = _parse(metadata["sample"])[0]
        self.spans: dict[str, list[int]] = {name: block["data_offsets"] for name, block in table.items()}
        self.data_size = self.status.st_size - self.data_start
        self._checksum = metadata["data_xxh3"]
        expected = next(reversed(self.spans.values()))[1] if self.spans else 0
        if self.data_size != expected:
            raise DamagedError(f"it has {self.data_size} bytes of data and should have {expected}")

    def read_blocks(self) -> dict[str, np.ndarray]:
        """One read, scattered so that each block owns its memory and a small one does not keep a large one alive."""
        blocks = {name: np.empty(end - start, np.uint8) for name, (start, end) in self.spans.items()}
        self._read_into(list(blocks.values()), self.data_start, self.data_size)
        return blocks

    def read_span(self, start: int, end: int) -> np.ndarray:
        raw = np.empty(end - start, np.uint8)
        self._read_into([raw], start, end - start)
        return raw

    def check(self, data: Iterable[np.ndarray]) -> None:
        if checksum(data) != self._checksum:
            raise DamagedError("its data does not match its checksum")

    def set_last_use(self, time_ns: int) -> None:
        """The access time orders entries for eviction. It is set by hand because most mounts hardly keep it."""
        with suppress(OSError):
            os.utime(self.path, ns=(time_ns, self.status.st_mtime_ns))

    def _read_into(self, buffers: Sequence[Any], offset: int, size: int) -> None:
        can_scatter = 0 < len(buffers) <= _MAX_BUFFERS and hasattr(os, "preadv")
        if can_scatter and os.preadv(self._file.fileno(), buffers, offset) == size:
            return
        self._file.seek(offset)  # One call reads at most 2 GiB, and less if a signal arrives.
        for buffer in buffers:
            rest = memoryview(buffer)
            while rest:
                if not (count := self._file.readinto(rest)):
                    raise DamagedError("it was cut short while being read")
                rest = rest[count:]
