"""What the report on a run says."""

from pathlib import Path
from typing import Any

from posefeed.core.files import read_record
from posefeed.errors import InputError
from posefeed.report.advice import RunVerdict
from posefeed.report.page import embedded_file
from posefeed.runs.folder import METRICS, stored_config

_SPLITS = {"val": "Validation", "test": "Test"}
_FRAMES = "posefeed frames input=VIDEOS project=PROJECT checkpoint=RUN"
_LABEL_MORE = {"project": _FRAMES, "sleap": f"{_FRAMES} format=sleap"}


def is_run(folder: Path) -> bool:
    """Return whether training has begun in `folder`."""
    return "run_id" in stored_config(folder)


def describe_run(folder: Path) -> dict[str, Any]:
    """Return the values for the template of the finished run in `folder`."""
    metrics = read_record(folder / METRICS)
    if not {"steps", "train_seconds"} <= metrics.keys():
        raise InputError(f"The run in {folder} has not finished, or its {METRICS} is damaged. resume=true finishes it.")
    splits = {title: metrics[key] for key, title in _SPLITS.items() if "keypoints" in (metrics.get(key) or {})}
    main: dict[str, Any] = next(iter(splits.values()), {"keypoints": {}})
    names = sorted(main["keypoints"], key=lambda name: -(main["keypoints"][name]["pixel_error_mean"] or 0))
    worst = (
        embedded_file(folder / f"worst_{split}.png") or embedded_file(folder / f"predictions_{split}.png")
        for split in _SPLITS
    )
    frames = len(read_record(folder / "split.json").get("train", []))
    verdict, kind = (
        RunVerdict(metrics),
        str(stored_config(folder).get("dataset", {}).get("_target_")).rpartition(".")[2],
    )
    return {
        "word": verdict.word,
        "grounds": " ".join(verdict.sentences()),
        "suspects": embedded_file(folder / "suspect_labels.png"),
        "metrics": metrics,
        "splits": splits,
        "measured_on": {_SPLITS[split]: words for split, words in metrics.get("measured_on", {}).items()},
        "frames": frames,
        "keypoints": names,
        "longest_bar": max((each["pixel_error_mean"] or 0 for each in main["keypoints"].values()), default=0) or 1,
        "learning_curve": embedded_file(folder / "learning_curve.png"),
        "reliability": embedded_file(folder / "reliability.png"),
        "worst": list(filter(None, worst)),
        "advice": list(verdict.advice(_LABEL_MORE.get(kind, ""))),
    }
