"""Whether a student is as good as its teacher, which otherwise takes its place as the run's model."""

import logging
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from posefeed.core.files import atomic_path
from posefeed.evaluation.comparison import Comparison
from posefeed.formats.images import videos_kept_open
from posefeed.formats.labels import Labels
from posefeed.inference.predictor import Predictor
from posefeed.pipelines.graphs import Pipeline
from posefeed.runs.folder import METRICS, MODEL, STUDENT, VALIDATED
from posefeed.runs.model_file import SAMPLES, ModelFile

log = logging.getLogger(__name__)

_MODEL_FILES = (Path(SAMPLES), VALIDATED, MODEL)


@dataclass(frozen=True, eq=False)
class Rival:
    """A teacher that could stand in for its student.

    Attributes:
        teacher: Its model from before it learnt from the validation frames.
        unseen: Its model labels on frames of video that the student does not learn from.
        max_error_rise: The share by which the student's mean error may exceed the teacher's.
    """

    teacher: ModelFile
    unseen: Labels
    max_error_rise: float

    def judge(self, student: ModelFile, val: Labels, device: torch.device, pipeline: Pipeline) -> dict[str, Any]:
        """Return which model is to be `kept`, and the mean errors in source pixels that decide it.

        A few `val` frames can hide a student that fails in the video. So its distance from the teacher's sure points
        there counts too, as an error that is independent of the teacher's own.
        """
        pupil, teacher = (Predictor.load(each, device=device, pipeline=pipeline) for each in (student, self.teacher))
        ours, theirs, apart = _mean_error(pupil, val), _mean_error(teacher, val), _mean_error(pupil, self.unseen)
        in_video = math.hypot(theirs, apart)
        kept = "student" if max(ours, in_video) <= (1 + self.max_error_rise) * theirs else "teacher"
        log.info(
            "The student's mean error is %.2f px on validation frames and about %.2f px in video that it has not seen, "
            "against its teacher's %.2f px. So the %s is the run's model.",
            *(ours, in_video, theirs, kept),
        )
        return {"kept": kept, "teacher_on_labels": theirs, "student_on_labels": ours, "student_in_video": in_video}

    def take_over(self, run_dir: Path) -> None:
        """Make the teacher the model in `run_dir`, and keep the student in a folder of its own there."""
        _copy_model(run_dir, run_dir / STUDENT)
        _copy_model(self.teacher.folder, run_dir)
        log.info("The faster student is in %s.", run_dir / STUDENT)


def has_given_way(run_dir: Path) -> bool:
    """Return whether the model in `run_dir` is a teacher that has taken its student's place."""
    return (run_dir / STUDENT / MODEL).exists()


def restore_student(run_dir: Path) -> None:
    """Undo `Rival.take_over`, so that the student in `run_dir` can go on training."""
    (run_dir / METRICS).unlink(missing_ok=True)
    _copy_model(run_dir / STUDENT, run_dir)
    (run_dir / STUDENT / MODEL).unlink()


def _mean_error(predictor: Predictor, labels: Labels) -> float:
    """A point that is not predicted counts as far off as its animal is long."""
    if not len(labels):
        return 0.0
    with videos_kept_open():
        found = Comparison.by_points(labels, *predictor.poses_in(labels))
    errors = np.where(np.isnan(found.errors), found.sizes.max(axis=1, keepdims=True), found.errors)
    return float(errors[np.isfinite(labels.keypoints[..., 0])].mean())


def _copy_model(source: Path, target: Path) -> None:
    for name in _MODEL_FILES:
        if (source / name).exists():
            with atomic_path(target / name) as partial:
                shutil.copyfile(source / name, partial)
        else:
            (target / name).unlink(missing_ok=True)
