"""The key of an entry: the item, the files that it names, the cached transforms and the format version."""

import functools
import marshal
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
import xxhash

from posefeed.cache.change_detector import ChangeDetector
from posefeed.cache.entry import VERSION
from posefeed.cache.file_stats import FileStats, Stamp, may_be_path
from posefeed.cache.hashing import Digest, UnhashableError, pickle_hashing
from posefeed.cache.optional import loaded
from posefeed.cache.warn_once import log

HashFunction = Callable[..., bytes]

_PLAIN = frozenset({str, int, float, bool, type(None)})
_MAX_ROOT_CANDIDATES = 1000
# For transforms that have changed their own state by running: the digest before, by the latest digest after.
_ORIGINS: dict[str, str] = {}


@dataclass(slots=True)
class Key:
    name: str
    stamps: list[Stamp]


class TransformHash:
    """The hash of the cached transforms. It follows the user's edits, but not what transforms do to themselves."""

    __slots__ = ("_chain", "_hash", "_hash_transform", "_latest", "_origin", "_running", "_watch", "roots")

    def __init__(self, chain: Any, hash_transform: HashFunction | None, origins: dict[str, str] | None = None) -> None:
        _ORIGINS.update(origins or {})
        self._chain, self._hash_transform = chain, hash_transform
        self._running: set[int] = set()
        self._watch = ChangeDetector()
        self._latest = self._origin = ""
        self._hash: object = None
        self.roots: list[str] = []  # Folders named in the settings, which an item's file names may be relative to.
        if hash_transform is not None:
            self._follow_edit()

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned worker hashes for itself, since the code that it imports may have been edited meanwhile.
        return TransformHash, (self._chain, self._hash_transform, {self._latest: self._origin})

    def __str__(self) -> str:
        return str(self._hash)

    def hash(self) -> Any:
        watch = self._watch
        # Another thread may start running, and change something, during the look.
        if not self._running and (watch.quick.changed() or watch.slow_changed_if_due()) and not self._running:
            self._follow_edit()
        if isinstance(self._hash, UnhashableError):
            raise UnhashableError(*self._hash.args)
        return self._hash

    @contextmanager
    def running(self, *, storing: bool) -> Iterator[None]:
        """Whatever changes during this block is the transforms' own doing: a counter, a buffer, a lazy handle.

        A result that will be stored is worth the slow probes, since under the wrong key it would outlive the dataset.
        """
        watch = self._watch
        if not self._running and (watch.quick.changed() or (storing and watch.slow.changed())) and not self._running:
            self._follow_edit()
        self._running.add(threading.get_ident())
        try:
            yield
        finally:
            if self._watch.quick.changed():
                if storing or not self._watch.slow.changed():  # Or an edit from before the block would be excused.
                    self._excuse_change()
            elif storing:
                self._watch.slow.report_and_raise()
            self._running.discard(threading.get_ident())

    def _measure(self) -> Digest:
        watch = ChangeDetector()
        try:
            return Digest(self._chain, watch=watch)
        finally:
            watch.quick.report_and_raise()
            watch.slow.report_and_raise()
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
            if self._origin:
                log.info("The cached transforms, or a variable that they use, changed. Their entries have new keys.")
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
            return self._hash_transform(list(self._chain.transforms))
        except TypeError as error:
            if "not JSON serializable" in str(error):  # MONAI's json_hashing, which MONAI accepts here.
                return None
            raise


def make_key(
    item: object, hash_func: HashFunction, settings: TransformHash, stamper: FileStats, reset_ops_id: bool
) -> Key:
    identity, texts = _identify(item, hash_func)
    settings_hash = settings.hash()
    stamps = stamper.stamps(texts, settings.roots)
    tracks_meta = loaded("monai.data.meta_obj", "get_track_meta")
    switches = _switches(reset_ops_id, torch.get_default_dtype(), tracks_meta is None or tracks_meta())
    # Version 2 of marshal's format is fixed, and unlike later ones does not depend on which objects are shared.
    return Key(xxhash.xxh3_128_hexdigest(marshal.dumps((identity, stamps, settings_hash, switches), 2)), stamps)


def _identify(item: Any, hash_func: HashFunction) -> tuple[Any, list[str]]:
    """What stands for the item, and the strings in it. Unlike `pickle_hashing`, the default minds a dict's order."""
    if hash_func is not pickle_hashing:
        return hash_func(item), Digest(item, texts_only=True).texts
    if type(item) is dict and _PLAIN.issuperset(map(type, (*item, *item.values()))):
        return item, [value for value in item.values() if type(value) is str]  # The usual item, which needs no walk.
    digest = Digest(item)
    return digest.hex(), digest.texts


@functools.cache
def _switches(reset_ops_id: bool, default_dtype: torch.dtype, tracks_meta: bool) -> str:
    return f"v{VERSION} {reset_ops_id} {default_dtype} {tracks_meta}"
