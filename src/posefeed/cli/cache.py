"""`posefeed cache`."""

import logging

from rich.filesize import decimal

from posefeed.api.training import prepare_only
from posefeed.builders.schema import CacheConfig
from posefeed.cache import prune, summarise, verify
from posefeed.core.components import Component
from posefeed.errors import InputError, some_of

log = logging.getLogger(__name__)


def cache(config: CacheConfig) -> None:
    """Carry out the `action` in `config` on its cache, and say how large the cache is."""
    store = Component("cache", config.cache)()
    if not (hasattr(store, "folder") and hasattr(store, "max_bytes")):
        raise InputError(f"{type(store).__name__} keeps no entries of posefeed's on disk. Use cache=gds or cache=disk.")
    match config.action:
        case "warm":
            prepare_only(config).data.warm(config.workers)
        case "verify":
            if damaged := verify(store.folder).damaged:
                raise InputError(
                    f"{len(damaged)} entries are damaged: {some_of(damaged)}.\n"
                    "Each is rebuilt when it is next read; action=prune removes them now."
                )
            log.info("Every entry is intact.")
        case "prune":
            pruned = prune(store.folder, max_bytes=store.max_bytes, older_than_days=config.older_than_days)
            log.info("Removed %d files, %s.", pruned.removed, decimal(pruned.freed_bytes))
    summary = summarise(store.folder)
    log.info(
        "%s: %d %s, %s",
        store.folder,
        summary.entries,
        "entry" if summary.entries == 1 else "entries",
        decimal(summary.bytes),
    )
