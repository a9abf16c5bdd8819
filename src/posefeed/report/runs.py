"""What the reports on a run and on a sweep say."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from posefeed.core.components import flattened
from posefeed.core.files import read_record
from posefeed.core.sharing import without_folders
from posefeed.errors import InputError
from posefeed.report.page import embedded_file
from posefeed.runs.folder import METRICS, STUDENT, stored_config

_SPLITS = {"val": "Validation", "test": "Test"}
_FEW_FRAMES, _FEW_HELD_OUT = 100, 10
_POOR_KEYPOINT, _MANY_OUTLIERS = 3, 2  # Mean errors, as multiples of the median.
_BYTES_OF_ALL_PICTURES = 7_000_000
_DIFFER_ANYWAY = ("run_id", "run_dir")


def is_run(folder: Path) -> bool:
    """Return whether training has begun in `folder`."""
    return "run_id" in stored_config(folder)


def describe_run(folder: Path) -> dict[str, Any]:
    """Return the values for the template of the finished run in `folder`."""
    metrics = read_record(folder / METRICS)
    if not {"steps", "train_seconds"} <= metrics.keys():
        raise InputError(f"The run in {folder} has not finished, or its {METRICS} is damaged. resume=true finishes it.")
    splits = _measured(metrics)
    main: dict[str, Any] = next(iter(splits.values()), {"keypoints": {}})
    names = sorted(main["keypoints"], key=lambda name: -(main["keypoints"][name]["pixel_error_mean"] or 0))
    worst = (
        embedded_file(folder / f"worst_{split}.png") or embedded_file(folder / f"predictions_{split}.png")
        for split in _SPLITS
    )
    frames = len(read_record(folder / "split.json").get("train", []))
    return {
        "metrics": metrics,
        "splits": splits,
        "measured_on": {_SPLITS[split]: words for split, words in metrics.get("measured_on", {}).items()},
        "frames": frames,
        "keypoints": names,
        "longest_bar": max((each["pixel_error_mean"] or 0 for each in main["keypoints"].values()), default=0) or 1,
        "learning_curve": embedded_file(folder / "learning_curve.png"),
        "reliability": embedded_file(folder / "reliability.png"),
        "worst": list(filter(None, worst)),
        "advice": list(_advice(folder, metrics, main, frames)),
    }


def describe_sweep(jobs: Sequence[Path]) -> dict[str, Any]:
    """Return the values for the template of a sweep with these `jobs`' folders, best first."""
    configs = [flattened(stored_config(job)) for job in jobs]
    keys = dict.fromkeys(key for config in configs for key in config if key not in _DIFFER_ANYWAY)
    varied = [key for key in keys if len({repr(config.get(key)) for config in configs if config}) > 1]
    runs: list[dict[str, Any]] = []
    for job, config in zip(jobs, configs, strict=True):
        metrics = read_record(job / METRICS)
        splits = _measured(metrics)
        runs.append(
            {
                "name": job.name,
                "settings": [without_folders(config.get(key)) for key in varied],
                "splits": splits,
                "error": next((each["pixel_error_mean"] for each in splits.values()), None),
                "seconds": metrics.get("train_seconds"),
                "learning_curve": embedded_file(job / "learning_curve.png", _BYTES_OF_ALL_PICTURES // len(jobs)),
            }
        )
    runs.sort(key=lambda run: (run["error"] is None, run["error"]))
    titles = [title for title in _SPLITS.values() if any(title in run["splits"] for run in runs)]
    return {"runs": runs, "keys": varied, "titles": titles, "longest_bar": max(run["error"] or 1e-9 for run in runs)}


def _measured(metrics: dict[str, Any]) -> dict[str, Any]:
    return {title: metrics[split] for split, title in _SPLITS.items() if "keypoints" in (metrics.get(split) or {})}


def _advice(folder: Path, metrics: dict[str, Any], errors: dict[str, Any], frames: int) -> Iterator[tuple[str, str]]:
    """Yield what to do next, as sentences, each with a command or with none."""
    kind = str(stored_config(folder).get("dataset", {}).get("_target_")).rpartition(".")[2]
    frames_command = "posefeed frames input=VIDEOS project=PROJECT checkpoint=RUN"
    label_more = {"project": frames_command, "sleap": f"{frames_command} format=sleap"}.get(kind, "")
    mean, median = errors.get("pixel_error_mean"), errors.get("pixel_error_median")
    if metrics.get("stopped_by"):
        yield f"Training was stopped early by {metrics['stopped_by']}, so the model may not be at its best.", ""
    if errors.get("instances", 0) < _FEW_HELD_OUT:
        yield "Fewer than ten labelled animals were held out of training, so the errors are only a rough guide.", ""
    if errors.get("missed_animals") or errors.get("false_animals"):
        yield "Some animals were missed or falsely found. Check that every animal in a frame is labelled.", ""
    for camera in errors.get("disagreeing_cameras", {}).values():
        yield f"The labels of the camera {camera} disagree with the other views. Calibrate the cameras again.", ""
    if read_record(folder / METRICS).get("distillation", {}).get("kept") == "teacher":
        yield (
            "This model is the teacher, because its student was less accurate. If speed matters more, use the student.",
            f"posefeed predict checkpoint=RUN/{STUDENT} input=VIDEOS",
        )
    by_name = {name: each["pixel_error_mean"] or 0 for name, each in errors["keypoints"].items()}
    if poor := [name for name, error in by_name.items() if median and error > _POOR_KEYPOINT * median]:
        yield f"Look at the labels of {', '.join(poor[:6])} in the worst frames. A label may be the one at fault.", ""
    if mean and median and mean > _MANY_OUTLIERS * median:
        yield (
            "Most points are close, but some are far off. Label the frames that the model is least sure of.",
            label_more,
        )
    elif frames < _FEW_FRAMES:
        yield (
            f"The model has learnt from {frames} frames. More labels are the surest way to lower its error.",
            label_more,
        )
    yield (
        "When the errors are small enough for your question, predict your videos and check them.",
        "posefeed predict checkpoint=RUN input=VIDEOS output_dir=predictions postprocess=smooth\n"
        "posefeed report input=predictions",
    )
