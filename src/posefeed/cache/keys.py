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
from posefeed.cache.file_stats import FileStat, FileStats, may_be_path
from posefeed.cache.hashing import Digest, UnhashableError, pickle_hashing
from posefeed.cache.optional import loaded
from posefeed.cache.warn_once import log

HashFunction = Callable[..., bytes]

_PLAIN = frozenset({str, int, float, bool, type(None)})
_MAX_ROOT_CANDIDATES = 1000
# When transforms change their own state by running, this maps their latest digest to the one that they began with.
_ORIGINS: dict[str, str] = {}


@dataclass(slots=True)
class Key:
    """What identifies an entry.

    Attributes:
        name: The hash that names the entry, as 32 hexadecimal digits.
        file_stats: The sizes and times of the item's files that went into the hash.
    """

    name: str
    file_stats: list[FileStat]


class TransformHash:
    """The hash of the cached transforms. It follows the user's edits, but not what transforms do to themselves.

    Args:
        chain: A Compose of the cached transforms.
        hash_transform: Returns the bytes that stand for the list of transforms. With None, the hash is None.
        origins: For a spawned worker, maps the transforms' present digest to the one that they began with.

    Attributes:
        roots: The folders that the transforms name. An item's file names may be relative to them.
    """

    __slots__ = ("_chain", "_detector", "_hash", "_hash_transform", "_latest", "_origin", "_running", "roots")

    def __init__(self, chain: Any, hash_transform: HashFunction | None, origins: dict[str, str] | None = None) -> None:
        _ORIGINS.update(origins or {})
        self._chain, self._hash_transform = chain, hash_transform
        self._running: set[int] = set()
        self._detector = ChangeDetector()
        self._latest = self._origin = ""
        self._hash: object = None
        self.roots: list[str] = []
        if hash_transform is not None:
            self._rehash()

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned worker hashes for itself, since the code that it imports may have been edited meanwhile.
        return TransformHash, (self._chain, self._hash_transform, {self._latest: self._origin})

    def __str__(self) -> str:
        return str(self._hash)

    def hash(self) -> Any:
        """Return the hash, which is computed again if the transforms were edited. Raises `UnhashableError`."""
        detector = self._detector
        # `_running` is tested twice, because another thread may start the transforms while the probes run.
        if not self._running and (detector.quick.changed() or detector.slow_changed_if_due()) and not self._running:
            self._rehash()
        if isinstance(self._hash, UnhashableError):
            raise UnhashableError(*self._hash.args)
        return self._hash

    @contextmanager
    def running(self, *, storing: bool) -> Iterator[None]:
        """Keep the hash through a block that runs the transforms, even if they change a counter or buffer of theirs.

        Args:
            storing: Whether the result will be stored. If so, the slow probes first look for edits too, because an
                entry under the wrong key would outlive the dataset.
        """
        detector = self._detector
        if (
            not self._running
            and (detector.quick.changed() or (storing and detector.slow.changed()))
            and not self._running
        ):
            self._rehash()
        self._running.add(threading.get_ident())
        try:
            yield
        finally:
            if self._detector.quick.changed():
                # Without `storing`, the slow probes did not run above, so what they find may be the user's edit.
                if storing or not self._detector.slow.changed():
                    self._keep_hash_after_change()
            elif storing:
                self._detector.slow.remember()
            self._running.discard(threading.get_ident())

    def _digest_with_new_probes(self) -> Digest:
        detector = ChangeDetector()
        try:
            return Digest(self._chain, detector=detector)
        finally:
            detector.quick.remember()
            detector.slow.remember()
            self._detector = detector

    def _rehash(self) -> None:
        try:
            digest = self._digest_with_new_probes()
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

    def _keep_hash_after_change(self) -> None:
        try:
            latest = self._digest_with_new_probes().hex()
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
    item: object, hash_func: HashFunction, transform_hash: TransformHash, file_stats: FileStats, reset_ops_id: bool
) -> Key:
    """Return the key of an item's entry, or raise `UnhashableError`.

    Args:
        item: One of the dataset's items.
        hash_func: Returns the bytes that stand for the item.
        transform_hash: The hash of the cached transforms.
        file_stats: Finds the sizes and times of the files that the item names.
        reset_ops_id: The dataset's argument of this name, which changes what is stored.
    """
    return key_function(hash_func, transform_hash, file_stats, reset_ops_id)(item)


def key_function(
    hash_func: HashFunction, transform_hash: TransformHash, file_stats: FileStats, reset_ops_id: bool
) -> Callable[[object], Key]:
    """Return `make_key` for the items of one batch, which looks for edits to the transforms only once.

    The arguments are those of `make_key`. Both this and the function that it returns may raise `UnhashableError`.
    """
    transforms = transform_hash.hash()
    tracks_meta = loaded("monai.data.meta_obj", "get_track_meta")
    switches = _switches(reset_ops_id, torch.get_default_dtype(), tracks_meta is None or tracks_meta())

    def key_of(item: object) -> Key:
        identity, texts = _identify(item, hash_func)
        stats = file_stats.collect(texts, transform_hash.roots)
        # Version 2 of marshal's format is fixed, and unlike later ones does not depend on which objects are shared.
        return Key(xxhash.xxh3_128_hexdigest(marshal.dumps((identity, stats, transforms, switches), 2)), stats)

    return key_of


def _identify(item: Any, hash_func: HashFunction) -> tuple[Any, list[str]]:
    """Return what stands for the item, and its strings. A dict's order counts here, unlike in `pickle_hashing`."""
    if hash_func is not pickle_hashing:
        return hash_func(item), Digest(item, texts_only=True).texts
    if type(item) is dict and _PLAIN.issuperset(map(type, (*item, *item.values()))):
        return item, [value for value in item.values() if type(value) is str]  # The usual item, which needs no walk.
    digest = Digest(item)
    return digest.hex(), digest.texts


@functools.cache
def _switches(reset_ops_id: bool, default_dtype: torch.dtype, tracks_meta: bool) -> str:
    return f"v{VERSION} {reset_ops_id} {default_dtype} {tracks_meta}"
