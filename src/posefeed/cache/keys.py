"""The key of an entry: the item, the files that it names, the cached transforms and the format version."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import torch
import xxhash

from posefeed.cache.entry import VERSION
from posefeed.cache.hashing import Digest, UnhashableError, pickle_hashing
from posefeed.cache.optional import loaded
from posefeed.cache.stamps import Stamp, Stamper, may_be_path
from posefeed.cache.watch import Watch

HashFunction = Callable[..., bytes]

_MAX_ROOT_CANDIDATES = 1000
# For transforms that have changed their own state by running: the digest before, by the latest digest after.
_ORIGINS: dict[str, str] = {}


class Key(NamedTuple):
    name: str
    stamps: list[Stamp]


class Settings:
    """The hash of the cached transforms. It follows the user's edits, but not what transforms do to themselves."""

    __slots__ = ("_chain", "_hash", "_hash_transform", "_latest", "_origin", "_running", "_watch", "roots")

    def __init__(self, chain: Any, hash_transform: HashFunction | None, origins: dict[str, str] | None = None) -> None:
        _ORIGINS.update(origins or {})
        self._chain, self._hash_transform = chain, hash_transform
        self._running: set[int] = set()
        self._watch = Watch()
        self._latest = self._origin = ""
        self._hash: object = None
        self.roots: list[str] = []  # Folders named in the settings, which an item's file names may be relative to.
        if hash_transform is not None:
            self._follow_edit()

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned worker hashes for itself, since the code that it imports may have been edited meanwhile.
        return Settings, (self._chain, self._hash_transform, {self._latest: self._origin})

    def hash(self) -> object:
        if not self._running and self._watch.changed():
            self._follow_edit()
        if isinstance(self._hash, UnhashableError):
            raise UnhashableError(*self._hash.args)
        return self._hash

    @contextmanager
    def running(self) -> Iterator[None]:
        """Whatever changes during this block is the transforms' own doing: a counter, a buffer, a lazy handle."""
        if not self._running and self._watch.changed():
            self._follow_edit()
        self._running.add(threading.get_ident())
        try:
            yield
        finally:
            if self._watch.changed():
                self._excuse_change()
            self._running.discard(threading.get_ident())

    def _measure(self) -> Digest:
        watch = Watch()
        try:
            return Digest(self._chain, watch=watch)
        finally:
            watch.settle()
            self._watch = watch

    def _follow_edit(self) -> None:
        try:
            digest = self._measure()
        except UnhashableError as error:
            self._latest = self._origin = ""
            self._hash = self._custom_hash() or error
            return
        self._latest = digest.hex()
        origin = _ORIGINS.get(self._latest, self._latest)
        if origin != self._origin:
            self._origin = origin
            self._hash = self._custom_hash() or origin
            candidates = islice(filter(may_be_path, dict.fromkeys(digest.texts)), _MAX_ROOT_CANDIDATES)
            self.roots = list(filter(os.path.isdir, map(os.path.expanduser, candidates)))

    def _excuse_change(self) -> None:
        try:
            latest = self._measure().hex()
        except UnhashableError:
            return
        if self._origin:
            _ORIGINS.pop(self._latest, None)
            _ORIGINS[latest], self._latest = self._origin, latest

    def _custom_hash(self) -> bytes | None:
        if self._hash_transform in (None, pickle_hashing):
            return None
        try:
            return self._hash_transform(list(self._chain.transforms))  # type: ignore[misc]
        except TypeError as error:
            if "not JSON serializable" in str(error):  # MONAI's json_hashing, which MONAI accepts here.
                return None
            raise


def make_key(item: object, hash_func: HashFunction, settings: Settings, stamper: Stamper, reset_ops_id: bool) -> Key:
    # The default is `pickle_hashing` but for the order of dicts, which a transform can see.
    is_default = hash_func is pickle_hashing
    digest = Digest(item, texts_only=not is_default)
    item_hash = digest.hex() if is_default else hash_func(item)
    settings_hash = settings.hash()
    stamps = stamper.stamps(digest.texts, settings.roots)
    tracks_meta = loaded("monai.data.meta_obj", "get_track_meta")
    switches = (reset_ops_id, torch.get_default_dtype(), tracks_meta is None or tracks_meta())
    return Key(xxhash.xxh3_128_hexdigest(ascii((VERSION, item_hash, stamps, settings_hash, switches)).encode()), stamps)
