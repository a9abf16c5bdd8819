"""What earlier releases stored, in today's terms. No other module knows of an earlier release.

Releases are named by their commits here, because ddaff43 and 8915c18 both have the version number 0.1.0.
"""

from pathlib import Path
from typing import Any

from posefeed.core.files import describe_file, digest_of, read_record

_LOSS_MODULES = {
    "posefeed.models.losses": "posefeed.losses.labelled",
    "posefeed.models.consistency": "posefeed.losses.consistency",
}
# Every run of ddaff43 had these settings, so its checkpoints do not store them.
_IMPLIED_SETTINGS = {
    "split method": "shuffle",
    "meaning of an empty label": "unknown",
    "freezing after init_from": False,
    "trainer.accumulate_grad_batches": 1,
    "trainer.overfit_batches": 0,
    "own pipeline": None,
    "search for added keypoints": False,  # Those of 8915c18 had the settings from here on.
    "careful split": False,
    "meaning of an empty frame": "unlabelled",
}
_IMPLIED_CONFIG = {  # Both releases trained so, unless a run's config.yaml says otherwise.
    **dict.fromkeys(("augment.any_angle", "augment.gamma", "augment.colour", "trainer.learn_all"), 0),
    **dict.fromkeys(("model.freeze_depthwise", "model.backbone_lr", "model.label_offset")),  # The class's defaults.
    "trainer.steps_scale": 80,
    "sized_for": "cpu",
}
_MARKS = {".html": b'<meta name="generator" content="posefeed', ".onnx": b"needs_crops"}


def recipe(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that a checkpoint has `stored`, with today's names of the losses and with none left out."""
    settings = _IMPLIED_SETTINGS | stored
    for key in (key for key in stored if key.endswith("._target_")):
        module, _, name = stored[key].rpartition(".")
        settings[key] = f"{_LOSS_MODULES.get(module, module)}.{name}"
    if "detection.anchor" in stored:  # These were stored only if they were given, and the boxes' digest covers them.
        derived = ("detection.anchor", "detection.crop_side", "detection.scale")
        return {"detection.animals": "several"} | {key: settings[key] for key in settings if key not in derived}
    return settings


def config(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a run's `stored` config, by dotted key, with the values that it had for the keys that came later."""
    implied = {} if "augment.any_angle" in stored else _IMPLIED_CONFIG
    return implied | {"detection.animals": "several" if "detection.channels" in stored else "none"} | stored


def model_arguments(target: Any, format_version: int) -> dict[str, Any]:
    """Return the arguments that a model of this `target` was built with, and that a file of this version leaves out."""
    return {"first_blocks": True} if (format_version, target) == (1, "posefeed.models.heatmap.HeatmapModel") else {}


def metrics(stored: dict[str, Any], test_digests: dict[str, str]) -> dict[str, Any]:
    """Return a run's `stored` metrics. ddaff43 did not note its test labels, so they count as those of today."""
    return {"test_digests": test_digests} | stored if stored.get("test") else stored


def stored_as(path: Path) -> Path:
    """Return `path`, or the CSV that stands for it, since both releases wrote CSV files in `diagnostics/`."""
    older = path.with_suffix(".csv")
    return older if path.parent.name == "diagnostics" and not path.exists() and older.exists() else path


def record(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a table's `stored` record with today's file names, and the writers' classes that ddaff43 left out."""
    companions = stored.get("companions")
    if not isinstance(companions, dict):
        return stored
    return stored | {"companions": dict(_companion(name, settings) for name, settings in companions.items())}


def unnoted_files(table: Path, stored: dict[str, Any]) -> list[Path]:
    """Return the files that the record `stored` of a `table` shows to be posefeed's. ddaff43 noted none of them."""
    folder, stem = table.parent, table.stem
    if "source" in stored and "posefeed" in stored:  # Predictions for images or for labelled frames.
        return [folder / f"{stem}{ending}" for ending in (".csv", ".json", "_errors.csv", ".png")]
    has_boxes = (folder / "boxes" / "detector" / f"{stem}.json").exists()
    return _companions(table, stored) + ([folder / "boxes" / f"{stem}_bbox.csv"] if has_boxes else [])


def files_made_from(table: Path, stored: dict[str, Any]) -> list[Path]:
    """Return the files that were made from a `table`, by its record `stored`. Neither release noted their sources."""
    smoothed = table.parent / "smoothed" / table.name
    files = [*_companions(table, stored), table.parent / "diagnostics" / f"{table.stem}_swaps.csv"]
    theirs = record(read_record(smoothed.with_suffix(".json")))
    if not stored.get("video") or theirs.get("video") != stored["video"]:
        return files
    return [*files, *_companions(smoothed, theirs), smoothed]


def noted_digest(path: Path, note: dict[str, Any]) -> str:
    """Return the hash of the file at `path` in the form that its `note` has. Those of 8915c18 hash only samples."""
    return (
        "{bytes} {sampled_xxh3}".format(**describe_file(path)) if note.get("format_version") == 1 else digest_of(path)
    )


def is_unnoted_output(path: Path) -> bool:
    """Return whether the file at `path` is a report, an export or the default preview from before those were noted."""
    mark = _MARKS.get(path.suffix.lower())
    return mark in path.read_bytes() if mark else path == Path("outputs/preview.png")


def _companions(table: Path, stored: dict[str, Any]) -> list[Path]:
    folder, names = table.parent, stored.get("companions", {})
    files = [folder / name for name in names if Path(name).name == name]
    files += [folder / name.replace("_3d.csv", "_3d.mp4") for name in names if name.endswith("_3d.csv")]
    if f"{table.stem}_errors.tsv" in names:
        files += [folder / "diagnostics" / f"{table.stem}_{kind}.csv" for kind in ("errors", "to_label")]
    return files


def _companion(name: str, settings: Any) -> tuple[str, Any]:
    if name.endswith("_errors.csv") and not (isinstance(settings, dict) and "class" in settings):  # Diagnostics.
        return name.removesuffix(".csv") + ".tsv", settings
    if settings is True:
        settings = {}
    for ending, writer in ((".h5", "h5.H5Writer"), ("_overlay.mp4", "overlay.OverlayWriter")):
        if name.endswith(ending) and isinstance(settings, dict):
            return name, {"class": f"posefeed.writers.{writer}"} | settings
    return name, settings
