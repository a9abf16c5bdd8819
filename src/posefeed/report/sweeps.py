"""A sweep's settings, ranked by their errors over the seeds: its tables, its plot, and the values for its page."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy

from posefeed.core.components import flattened
from posefeed.core.files import atomic_path, read_record
from posefeed.core.sharing import without_folders
from posefeed.formats.text import as_text_cell, from_text_cell
from posefeed.report.page import BYTES_OF_ALL_PICTURES, embedded_file
from posefeed.runs.folder import METRICS, stored_config

_REPEATS = ("seed", "dataset.fold", "dataset.split_seed")
_ERRORS = {
    f"{split}_{kind}": (split, f"pixel_error_{kind}") for split in ("val", "test") for kind in ("mean", "median")
}
_RESULTS = [*_ERRORS, "train_seconds"]


def write_summary(folder: Path, jobs: list[dict[str, Any]]) -> str:
    """Write `jobs.csv`, `summary.csv` and `summary.png` of these `jobs` in `folder`, and return the summary as text."""
    from posefeed.viz.plots import plot_sweep  # The page does without matplotlib.

    varied = _varied(pd.DataFrame([dict(map(_key_and_value, job["overrides"])) for job in jobs]))
    table = _with_results(varied, [None if job["error"] else Path(job["folder"]) for job in jobs])
    facts = pd.DataFrame(jobs)
    _write(
        folder / "jobs.csv",
        pd.concat([facts["job"], table.drop(columns="settings"), facts[["folder", "error"]]], axis=1),
    )

    measure = _measure_of(table)
    groups = table.groupby([key for key in varied if key not in _REPEATS] or "settings", sort=False)
    summary = groups[_RESULTS].mean()
    summary.insert(0, "finished", groups["train_seconds"].count())
    summary.insert(1, "failed", groups.size() - summary["finished"])
    summary.insert(3, "val_mean_std", groups["val_mean"].std())
    summary = summary.sort_values(measure, kind="stable").dropna(axis=1, how="all").reset_index()
    _write(folder / "summary.csv", summary)
    if errors := {name: list(group) for name, group in table.dropna(subset=measure).groupby("settings")[measure]}:
        plot_sweep(folder / "summary.png", errors, "Validation error" if measure == "val_mean" else "Test error")
    text = summary.to_string(index=False, float_format="{:.2f}".format, na_rep="-")
    return f"\nErrors in source pixels, averaged over seeds and folds:\n{text}\nThe tables and a plot are in {folder}"


def describe_sweep(jobs: Sequence[Path]) -> dict[str, Any]:
    """Return the values for the template of a sweep with these `jobs`' folders."""
    varied = _overrides_of(jobs).apply(_without_folders)
    table = _with_results(varied, jobs)
    measure = _measure_of(table)
    table["name"], table["error"], table["own"] = [job.name for job in jobs], table[measure], _named(varied)
    table["curve"] = [
        embedded_file(job / "learning_curve.png", BYTES_OF_ALL_PICTURES // len(jobs)) or "" for job in jobs
    ]
    groups = table.groupby("settings")
    ranked = groups["error"].agg(["mean", "std", "count"]).assign(seconds=groups["train_seconds"].mean())
    ranked = ranked.sort_values("mean", kind="stable").reset_index()
    ranked["against_best"] = _against_the_best(ranked)
    rows = {"settings": ranked, "runs": table.sort_values("error", kind="stable")}
    values: dict[str, Any] = {
        key: each.astype(object).where(each.notna(), None).to_dict("records") for key, each in rows.items()
    }
    return values | {
        "split": "validation" if measure == "val_mean" else "test",
    }


def _against_the_best(ranked: pd.DataFrame) -> list[str]:
    """Judge each mean by Student's t test at 5%, with the spread between seeds pooled over all the settings."""
    counts, means = ranked["count"].to_numpy(), ranked["mean"].to_numpy()
    freedom = (counts - 1).clip(0)
    words = np.full(len(ranked), "unknown, with one run each", object)
    if freedom.sum():
        pooled = np.nansum(freedom * ranked["std"] ** 2) / freedom.sum()
        noise = scipy.special.stdtrit(freedom.sum(), 0.975) * np.sqrt(pooled * (1 / counts.clip(1) + 1 / counts[0]))
        words[:] = np.where(means - means[0] > noise, "worse", "within the noise")
    words[0] = "the lowest"
    return np.where(counts > 0, words, "unfinished").tolist()


def _overrides_of(jobs: Sequence[Path]) -> pd.DataFrame:
    """Return the settings in which the `jobs` differ, as they were typed. Until a sweep ends, its configs tell."""
    with suppress(OSError, ValueError, KeyError):
        listed = pd.read_csv(jobs[0].parent / "jobs.csv", dtype=str, keep_default_na=False).set_index("job")
        return (
            listed.loc[[job.name for job in jobs]]
            .drop(columns=[*_RESULTS, "folder", "error"])
            .map(from_text_cell)
            .reset_index(drop=True)
        )
    configs = pd.DataFrame([{key: str(value) for key, value in flattened(stored_config(job)).items()} for job in jobs])
    return configs[list(_varied(configs.dropna(how="all").drop(columns=["run_id", "run_dir"])))].fillna("")


def _without_folders(values: pd.Series) -> pd.Series:
    """Paths that differ only in their folders are numbered, so that they stay apart."""
    names = values.map(lambda value: str(without_folders(value)))
    numbers = pd.Series(pd.factorize(values)[0] + 1).astype(str)
    return names if names.nunique() == values.nunique() else names + " (" + numbers + ")"


def _varied(settings: pd.DataFrame) -> pd.DataFrame:
    return settings.fillna("").loc[:, settings.nunique(dropna=False) > 1]


def _named(settings: pd.DataFrame) -> list[str]:
    return [" ".join(f"{key}={value}" for key, value in row.items()) for _, row in settings.iterrows()]


def _with_results(varied: pd.DataFrame, folders: Sequence[Path | None]) -> pd.DataFrame:
    """Add each job's errors, and the text of its `settings`, which those that differ only in their seeds share."""
    rows = []
    for metrics in (read_record(folder / METRICS) if folder else {} for folder in folders):
        rows.append(
            [*((metrics.get(split) or {}).get(key) for split, key in _ERRORS.values()), metrics.get("train_seconds")]
        )
    names = [name or "all jobs" for name in _named(varied.drop(columns=list(_REPEATS), errors="ignore"))]
    return pd.concat([varied, pd.DataFrame(rows, columns=_RESULTS, dtype=float)], axis=1).assign(settings=names)


def _measure_of(table: pd.DataFrame) -> str:
    return "val_mean" if table["val_mean"].notna().any() else "test_mean"


def _key_and_value(override: str) -> tuple[str, str]:
    key, _, value = override.partition("=")
    return key.lstrip("+"), value.strip("'")


def _write(path: Path, table: pd.DataFrame) -> None:
    def guarded(cell: Any) -> Any:
        return as_text_cell(cell) if isinstance(cell, str) and not cell[1:2].isdigit() else cell

    with atomic_path(path) as partial:
        table.map(guarded).to_csv(partial, index=False, float_format="%.4f")
