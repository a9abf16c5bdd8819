"""The tables and the plot that end a sweep."""

from pathlib import Path
from typing import Any

import pandas as pd

from posefeed.core.files import atomic_path, read_record
from posefeed.formats.text import as_text_cell
from posefeed.viz.plots import plot_sweep

_REPEATS = ("seed", "dataset.fold", "dataset.split_seed")
_ERRORS = {
    f"{split}_{kind}": (split, f"pixel_error_{kind}") for split in ("val", "test") for kind in ("mean", "median")
}


def write_summary(folder: Path, jobs: list[dict[str, Any]]) -> str:
    """Write `jobs.csv`, `summary.csv` and `summary.png` of these `jobs` in `folder`, and return the summary as text."""
    overrides = pd.DataFrame([dict(map(_key_and_value, job["overrides"])) for job in jobs]).fillna("")
    varied = [str(key) for key in overrides if overrides[key].nunique() > 1]
    results = pd.DataFrame(map(_results, jobs), columns=[*_ERRORS, "train_seconds"], dtype=float)
    table = pd.concat([overrides[varied], results], axis=1)
    _write(
        folder / "jobs.csv",
        pd.concat([pd.DataFrame(jobs)["job"], table, pd.DataFrame(jobs)[["folder", "error"]]], axis=1),
    )

    settings = [key for key in varied if key not in _REPEATS]
    table["settings"] = [" ".join(f"{key}={row[key]}" for key in settings) or "all jobs" for _, row in table.iterrows()]
    measure = "val_mean" if table["val_mean"].notna().any() else "test_mean"
    groups = table.groupby(settings or "settings", sort=False)
    summary = groups[list(results)].mean()
    summary.insert(0, "finished", groups["train_seconds"].count())
    summary.insert(1, "failed", groups.size() - summary["finished"])
    summary.insert(3, "val_mean_std", groups["val_mean"].std())
    summary = summary.sort_values(measure, kind="stable").dropna(axis=1, how="all").reset_index()
    _write(folder / "summary.csv", summary)
    if errors := {name: list(group) for name, group in table.dropna(subset=measure).groupby("settings")[measure]}:
        plot_sweep(folder / "summary.png", errors, "Validation error" if measure == "val_mean" else "Test error")
    text = summary.to_string(index=False, float_format="{:.2f}".format, na_rep="-")
    return f"\nErrors in source pixels, averaged over seeds and folds:\n{text}\nThe tables and a plot are in {folder}"


def _key_and_value(override: str) -> tuple[str, str]:
    key, _, value = override.partition("=")
    return key.lstrip("+"), value.strip("'")


def _results(job: dict[str, Any]) -> dict[str, float | None]:
    metrics = {} if job["error"] else read_record(Path(job["folder"], "metrics.json"))
    errors = {name: (metrics.get(split) or {}).get(key) for name, (split, key) in _ERRORS.items()}
    return errors | {"train_seconds": metrics.get("train_seconds")}


def _write(path: Path, table: pd.DataFrame) -> None:
    def guarded(cell: Any) -> Any:
        return as_text_cell(cell) if isinstance(cell, str) and not cell[1:2].isdigit() else cell

    with atomic_path(path) as partial:
        table.map(guarded).to_csv(partial, index=False, float_format="%.4f")
