"""`posefeed cache`."""

import logging

import torch
from rich.filesize import decimal

from posefeed.builders.schema import CacheConfig
from posefeed.cache import prune, summarise, verify
from posefeed.cli.assembly import Assembly
from posefeed.cli.train import warm
from posefeed.data.caches import DiskCache
from posefeed.errors import InputError, some_of

log = logging.getLogger(__name__)


def cache(config: CacheConfig) -> None:
    assembly = Assembly(config)
    store = assembly.cache
    if not isinstance(store, DiskCache):
        raise InputError(f"{type(store).__name__} keeps nothing on disk. Use cache=gds or cache=disk.")
    match config.action:
        case "warm":
            data = assembly.build(torch.device("cpu"), download=False).data
            warm(data, config.workers or torch.get_num_threads())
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
