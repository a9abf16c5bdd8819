"""Pose estimation from video. Public names are imported on first use, so `import posefeed` is instant."""

from importlib import import_module
from typing import Any

from posefeed.core.extras import turn_off_telemetry

__version__ = "0.2.0"

turn_off_telemetry()  # This comes first, because libraries read their variables when they are imported.

_HOMES = {
    "GDSDataset": "posefeed.cache",
    "PersistentDataset": "posefeed.cache",
    "json_hashing": "posefeed.cache",
    "pickle_hashing": "posefeed.cache",
    "LitDaliWrapper": "posefeed.pipelines.wrapper",
    "PrepareDALI": "posefeed.pipelines.prepare",
    "Loaders": "posefeed.api.loaders",
    "Predictor": "posefeed.inference.predictor",
    "LivePose": "posefeed.inference.live.stream",
    "OneEuroFilter": "posefeed.inference.live.filters",
    "PoseTracks": "posefeed.tracks",
    "RunResult": "posefeed.runs.folder",
    "train": "posefeed.api.functions",
    "predict": "posefeed.api.functions",
    "evaluate": "posefeed.api.functions",
    "read_tracks": "posefeed.formats.tracks",
    "read_labels": "posefeed.formats.labels",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'posefeed' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
