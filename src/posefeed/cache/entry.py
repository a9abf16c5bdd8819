"""One entry's file: safetensors, with its data on a 4 KiB boundary and a checksum each for header and data."""

import functools
import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash

from posefeed.cache.arrays import Raw
from posefeed.cache.packing import Layout, Packed
from posefeed.cache.second_thread import WORTHWHILE_BYTES, run_ahead
from posefeed.cache.templates import TreeParser
from posefeed.cache.unpacking import DamagedError
from posefeed.core.files import PARTIAL_SUFFIX, atomic_path

VERSION = 1
ALIGNMENT = 4096
ENTRY_NAME = re.compile(r"posefeed-v(?P<version>\d+)-(?P<key>[0-9a-f]{32})\.safetensors")
PARTIAL_NAME = re.compile(rf"\.posefeed-v\d+-[0-9a-f]{{32}}\..*{re.escape(PARTIAL_SUFFIX)}")

# The header opens with fields of fixed width. The first is a checksum of the rest, which is tested before parsing.
_OPENING = re.compile(
    rb'\{"__metadata__":\{"header_xxh3":"(.{16})","data_xxh3":"(.{16})",'
    rb'"format":"posefeed-cache","version":"%d","key":"(.{32})","sample":"' % VERSION
)
_SUM_START = 8 + len('{"__metadata__":{"header_xxh3":"')
_SUM_END = _SUM_START + 16
_MAX_HEADER_BYTES = 100_000_000  # What safetensors allows.
_MAX_BUFFERS = 1024 if hasattr(os, "preadv") else 0  # What one preadv takes.
_SMALL_BYTES = 256  # Up to this size, a bytearray is quicker to make and to read into than an array.
_BYTE = np.dtype(np.uint8)
_DTYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)  # A named pipe must not block.


class Header(NamedTuple):
    """What an entry's header says about its sample.

    Attributes:
        tree: The sample's structure, as in `Packed`.
        spans: Where each named block starts and ends, in bytes from `data_start`.
        data_start: The offset of the data in the file, in bytes.
        data_size: The length of the data in bytes.
        digest: A number that equal headers share, within one process.
    """

    tree: Any
    spans: dict[str, list[int]]
    data_start: int
    data_size: int
    digest: int


def file_name(key: str) -> str:
    """Return the name of the file that holds the entry for `key`, which is 32 hexadecimal digits."""
    return f"posefeed-v{VERSION}-{key}.safetensors"


def serialise(key: str, packed: Packed) -> list[Any]:
    """Return the file for the `packed` sample under `key`, as buffers to be written one after the other."""
    # The widest elements go first. That aligns every block without padding, which safetensors does not allow.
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
    """Write the buffers in `contents` to `path`. The file appears whole or not at all."""
    # The file is not flushed to the disk, because the checksum shows what a power cut damaged, and that is rebuilt.
    with atomic_path(path, durable=False) as partial:
        with partial.open("wb") as file:
            file.writelines(contents)
        # Take the time from the precise clock. The kernel's is coarse, so a quick edit could get the same one.
        with suppress(OSError):
            os.utime(partial, ns=(time.time_ns(),) * 2)


def checksum(buffers: Iterable[Any]) -> str:
    """Return the XXH3-64 hash of the `buffers` joined together, as 16 hexadecimal digits."""
    state = xxhash.xxh3_64()
    for buffer in buffers:
        state.update(buffer)
    return state.hexdigest()


def _alignment(layout: Layout) -> int:
    return min(layout.itemsize & -layout.itemsize, 16) or 16


@functools.lru_cache(maxsize=16)  # Samples of one shape often have the very same description.
def _parse(description: bytes, data_start: int) -> Header:
    """Parse the part of a header that follows the key."""
    # The sample's closing quote is followed by the first block's name, if there is one. Its other quotes are escaped.
    end = description.find(b'"},"')
    if end < 0:
        end = len(description) - len('"}}')
    try:
        parser, spans, size = _parse_table(description[end:])
        return Header(parser.parse(description[:end]), spans, data_start, size, hash(description))
    except (LookupError, RecursionError, SyntaxError, TypeError, ValueError) as error:
        raise DamagedError(f"its header cannot be parsed ({error})") from error


@functools.lru_cache(maxsize=16)
def _parse_table(text: bytes) -> tuple[TreeParser, dict[str, list[int]], int]:
    """Return a parser for the trees that go with this table of blocks, the blocks' spans and the data's size."""
    table = json.loads('{"__metadata__":{"sample":"' + text.decode())
    spans = {name: block["data_offsets"] for name, block in table.items() if name != "__metadata__"}
    size = 0
    for start, end in spans.values():
        if not (type(start) is type(end) is int and size == start <= end):
            raise DamagedError("its blocks do not follow one another")
        size = end
    return TreeParser(), spans, size


class Entry:
    """An open entry whose header has been read and checked. Its data is read on request.

    Args:
        path: The entry's file.
        key: The key that the file must have been written for.
        recall: Returns the header if this very file has been verified before, which saves reading it.

    Attributes:
        status: The file's `os.stat_result` when it was opened.
        header: Its `Header`, whose first four fields are attributes of the entry too.
        is_recalled: Whether `recall` gave the header. If so, the data cannot be verified again.

    Raises:
        DamagedError: The header or the file's length is wrong.
    """

    def __init__(self, path: str, key: str, recall: Callable[["Entry"], Header | None] | None = None) -> None:
        self.path, self.key = path, key
        self._seeking = threading.Lock()
        self._file = os.open(path, _READ_FLAGS)
        try:
            self.status = os.fstat(self._file)
            recalled = recall(self) if recall else None
            self.header, self.is_recalled = recalled or self._read_header(), recalled is not None
            self.tree, self.spans, self.data_start, self.data_size, _ = self.header
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file. Blocks that have been read stay valid."""
        os.close(self._file)

    def _read_header(self) -> Header:
        text = os.read(self._file, ALIGNMENT)
        opening = _OPENING.match(text, 8)
        if opening is None:
            raise DamagedError("it does not start as a cache entry does")
        data_start = 8 + int.from_bytes(text[:8], "little")
        if data_start % ALIGNMENT or data_start > min(self.status.st_size, 8 + _MAX_HEADER_BYTES):
            raise DamagedError("its header has the wrong length")
        if data_start > len(text):
            text += self.read_span(len(text), data_start).tobytes()
        header_checksum, self._checksum, stored_key = opening.groups()
        if xxhash.xxh3_64_hexdigest(text[_SUM_END:]).encode() != header_checksum:
            raise DamagedError("its header does not match its checksum")
        if stored_key != self.key.encode():
            raise DamagedError("it is another entry under the wrong name")
        header = _parse(text[opening.end() : text.rfind(b"}") + 1], data_start)
        if self.status.st_size != data_start + header.data_size:
            raise DamagedError(f"it has {self.status.st_size} bytes and should have {data_start + header.data_size}")
        return header

    def read_blocks(self, verify: bool) -> dict[str, Raw]:
        """Return each block as flat uint8, and with `verify` compare the data with its checksum.

        Each block has memory of its own, so that keeping a small one does not keep a large one alive.
        """
        blocks: dict[str, Raw] = {
            name: np.empty(size, _BYTE) if (size := end - start) > _SMALL_BYTES else bytearray(size)
            for name, (start, end) in self.spans.items()
        }
        data: Iterable[Any] = blocks.values()
        if self.data_size < WORTHWHILE_BYTES:
            self._read_into(list(data), self.data_start, self.data_size)
        elif verify:
            data = self._read_in_parts(blocks, 4)  # This thread hashes one part while the other reads the next.
        else:
            data = list(self._read_in_parts(blocks, 2))
        if verify:
            self.check(data)
        return blocks

    def read_span(self, start: int, end: int) -> np.ndarray:
        """Return the file's bytes from offset `start` up to `end`, as flat uint8."""
        raw = np.empty(end - start, _BYTE)
        self._read_into([raw], start, end - start)
        return raw

    def check(self, data: Iterable[Any]) -> None:
        """Raise `DamagedError` unless the host buffers in `data`, joined together, match the data's checksum."""
        if checksum(data).encode() != self._checksum:
            raise DamagedError("its data does not match its checksum")

    def set_last_use(self, time_ns: int) -> None:
        """Set the file's access time to `time_ns`. Eviction goes by that time, and most mounts seldom update it."""
        with suppress(OSError):
            os.utime(self.path, ns=(time_ns, self.status.st_mtime_ns))

    def _read_in_parts(self, blocks: dict[str, Any], count: int) -> Iterator[memoryview]:
        """Fill the blocks, and yield their bytes in order. A large one is read in `count` parts, by two threads."""

        def read(part: memoryview, offset: int) -> memoryview:
            self._read_into([part], offset, len(part))
            return part

        for name, (start, end) in self.spans.items():
            view, offset, size = memoryview(blocks[name]), self.data_start + start, end - start
            edges = [size * number // count for number in range(count + 1)] if size >= WORTHWHILE_BYTES else [0, size]
            yield from run_ahead([functools.partial(read, view[a:b], offset + a) for a, b in pairwise(edges)])

    def _read_into(self, buffers: Sequence[Any], offset: int, size: int) -> None:
        if 0 < len(buffers) <= _MAX_BUFFERS and os.preadv(self._file, buffers, offset) == size:
            return
        # Windows has no preadv, and elsewhere it reads at most 2 GiB.
        with self._seeking, open(self._file, "rb", closefd=False) as file:
            file.seek(offset)
            if sum(map(file.readinto, buffers)) != size:
                raise DamagedError("it was cut short while being read")
