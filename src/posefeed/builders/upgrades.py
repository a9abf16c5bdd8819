"""Translating the configs and overrides of earlier releases, so that the rest of the code knows only today's."""

from typing import Any

from posefeed.errors import check_choice

_FRAME_CACHE = "posefeed.data.frames.FrameCache"
_CACHES = {
    "gds": "posefeed.data.caches.GdsCache",
    "disk": "posefeed.data.caches.DiskCache",
    "ram": "posefeed.data.caches.RamCache",
    "none": "posefeed.data.caches.NoCache",
}
_UNUSED_KEYS = {"gds": (), "disk": ("reader",), "ram": ("dir", "max_gb", "reader"), "none": ("dir", "max_gb", "reader")}
_PIPELINES = {
    "auto": "posefeed.pipelines.graphs.AutoPipeline",
    "dali": "posefeed.pipelines.graphs.DaliPipeline",
    "portable": "posefeed.pipelines.graphs.PortablePipeline",
}
# Whether these keys are in the config depends on the release that conf/ was copied from.
_SET_OR_ADDED = ("cache.kind", "pipeline.name", "trainer.accumulate_grad_batches", "trainer.overfit_batches")


def upgrade_overrides(overrides: list[str]) -> list[str]:
    """Return the `overrides`, with `++` before each key that a config may or may not have."""
    return [
        f"++{text.lstrip('+')}" if text.lstrip("+").partition("=")[0] in _SET_OR_ADDED else text for text in overrides
    ]


def upgrade_config(values: Any) -> Any:
    """Return a config's plain `values`, with `cache.kind` and `pipeline.name` turned into their classes."""
    upgrades = {"cache": _upgrade_cache, "pipeline": _upgrade_pipeline}
    return values | {
        key: upgrade(values[key]) for key, upgrade in upgrades.items() if isinstance(values.get(key), dict)
    }


def _upgrade_cache(node: dict[str, Any]) -> dict[str, Any]:
    kinds = {target: kind for kind, target in _CACHES.items()} | {_FRAME_CACHE: "gds"}
    if (target := str(node.get("_target_"))) not in kinds:
        return node
    check_choice("cache.kind", kind := node.get("kind", kinds[target]), _CACHES)
    kept = {key: value for key, value in node.items() if key not in ("kind", *_UNUSED_KEYS[kind])}
    return kept | {"_target_": _CACHES[kind]}


def _upgrade_pipeline(node: dict[str, Any]) -> dict[str, Any]:
    if "name" not in node or node.get("_target_") not in (None, *_PIPELINES.values()):
        return node
    check_choice("pipeline.name", node["name"], _PIPELINES)
    return {key: value for key, value in node.items() if key != "name"} | {"_target_": _PIPELINES[node["name"]]}
