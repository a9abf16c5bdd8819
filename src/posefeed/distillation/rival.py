"""Whether a student is as good as its teacher, which otherwise takes its place as the run's model."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from posefeed.core.files import atomic_path, write_json
from posefeed.evaluation.comparison import Comparison
from posefeed.formats.images import videos_kept_open
from posefeed.formats.labels import Labels
from posefeed.inference.predictor import Predictor
from posefeed.runs.folder import METRICS, MODEL, STUDENT, VALIDATED
from posefeed.runs.model_file import SAMPLES, ModelFile

log = logging.getLogger(__name__)

_MODEL_FILES = (Path(SAMPLES), VALIDATED, MODEL)
_MARKER = STUDENT / "gave_way.json"  # It tells that folder from a run of the same name.


@dataclass(frozen=True, eq=False)
class Rival:
    """A teacher that could stand in for its student.

    Attributes:
        teacher: Its model from before it learnt from the validation frames.
        unseen: Its model labels on frames of video that the student does not learn from.
        max_error_rise: The share by which the student's error may exceed the teacher's.
    """

    teacher: ModelFile
    unseen: Labels
    max_error_rise: float

    def judge(self, student: ModelFile, val: Labels, load: Callable[[ModelFile], Predictor]) -> dict[str, Any]:
        """Return which model is to be `kept`, and the errors in source pixels that decide it.

        A few `val` frames can hide a student that fails in the video. So each model's mean distance from the model
        labels there counts too, as an error that is independent of the teacher's on people's labels.
        """
        pupil, teacher = map(load, (student, self.teacher))
        ours, theirs = _errors(pupil, val), _errors(teacher, val)
        apart = [_errors(each, self.unseen).mean() if len(self.unseen) else 0 for each in (pupil, teacher)]
        pairs = {
            "mean on labels": (ours.mean(), theirs.mean()),
            "median on labels": (np.median(ours), np.median(theirs)),
            "mean in video": tuple(np.hypot(theirs.mean(), apart)),
        }
        is_as_good = all(own <= (1 + self.max_error_rise) * other for own, other in pairs.values())
        kept = "student" if is_as_good else "teacher"
        figures = ", ".join(f"{name} {own:.2f} and {other:.2f} px" for name, (own, other) in pairs.items())
        log.info("Errors of the student and its teacher: %s. So the %s is the run's model.", figures, kept)
        return {"kept": kept} | {
            model: {name: float(pair[side]) for name, pair in pairs.items()}
            for side, model in enumerate(("student", "teacher"))
        }

    def take_over(self, run_dir: Path) -> None:
        """Make the teacher the model in `run_dir`, and keep the student in a folder of its own there."""
        sources, path = _files_in(self.teacher.folder), self.teacher.path
        if path != sources.get(VALIDATED) or MODEL not in sources:  # It was given as a file, with any name.
            sources = {name: source for name, source in sources.items() if name == Path(SAMPLES)} | {MODEL: path}
        _copy_model(_files_in(run_dir), run_dir / STUDENT)
        write_json(run_dir / _MARKER, {"format_version": 1, "teacher": self.teacher.digest})
        _copy_model(sources, run_dir)
        log.info("The faster student is in %s.", run_dir / STUDENT)


def has_given_way(run_dir: Path) -> bool:
    """Return whether the model in `run_dir` is a teacher that has taken its student's place."""
    return (run_dir / _MARKER).exists() and (run_dir / STUDENT / MODEL).exists()


def restore_student(run_dir: Path) -> None:
    """Undo `Rival.take_over`, so that the student in `run_dir` can go on training."""
    (run_dir / METRICS).unlink(missing_ok=True)
    _copy_model(_files_in(run_dir / STUDENT), run_dir)
    (run_dir / _MARKER).unlink()
    _copy_model({}, run_dir / STUDENT)


def _errors(predictor: Predictor, labels: Labels) -> np.ndarray:
    """Return each labelled point's error. One that is not predicted counts as far off as its animal is long."""
    with videos_kept_open():
        found = Comparison.by_points(labels, *predictor.poses_in(labels))
    errors = np.where(np.isnan(found.errors), found.sizes.max(axis=1, keepdims=True), found.errors)
    return errors[np.isfinite(labels.keypoints[..., 0])]


def _files_in(run_dir: Path) -> dict[Path, Path]:
    return {name: run_dir / name for name in _MODEL_FILES if (run_dir / name).exists()}


def _copy_model(sources: dict[Path, Path], run_dir: Path) -> None:
    """Copy the `sources` to their names in `run_dir`, and remove the other files of the model that was there."""
    for name in _MODEL_FILES:
        if name in sources:
            with atomic_path(run_dir / name) as partial:
                shutil.copyfile(sources[name], partial)
        else:
            (run_dir / name).unlink(missing_ok=True)
