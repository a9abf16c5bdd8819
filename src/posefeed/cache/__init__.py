"""Datasets that run their leading deterministic transforms once, and keep the results on disk or in memory."""

from posefeed.cache.datasets import GDSDataset, PersistentDataset, RamDataset
from posefeed.cache.folder import Pruning, Summary, Verification, prune, summarise, verify
from posefeed.cache.hashing import json_hashing, pickle_hashing
from posefeed.cache.transforms import Compose, deterministic
from posefeed.cache.warn_once import CacheWarning

__all__ = [
    "CacheWarning",
    "Compose",
    "GDSDataset",
    "PersistentDataset",
    "Pruning",
    "RamDataset",
    "Summary",
    "Verification",
    "deterministic",
    "json_hashing",
    "pickle_hashing",
    "prune",
    "summarise",
    "verify",
]
