"""The verdict on a training run, and the advice that follows from its figures."""

import math
from collections.abc import Iterator
from typing import Any

from posefeed.formats.baseline import NEW_SESSIONS
from posefeed.report.verdicts import CHECKS, Word, word_for
from posefeed.runs.folder import STUDENT

_FEW_HELD_OUT, _FEW_SESSIONS = 10, 5
_MANY_MISSING = 0.1  # Of the labelled points.
_WORSE = 1.5  # A ratio of two errors.


class RunVerdict:
    """Judges a run by its `metrics`, on new sessions if it was measured on any, and otherwise by its higher error.

    Attributes:
        word: The verdict, or None if no error was measured or the animal's size is unknown.
    """

    def __init__(self, metrics: dict[str, Any]) -> None:
        self._metrics, self._learnt, where = metrics, metrics.get("learnt", {}), metrics.get("measured_on", {})
        splits = [split for split in ("val", "test") if metrics.get(split)]
        split = max(
            splits,
            key=lambda each: (where.get(each) == NEW_SESSIONS, metrics[each].get("pixel_error_mean") or 0),
            default="",
        )
        self._errors, self._where = metrics.get(split) or {}, where.get(split)
        self._error, self._size = self._errors.get("pixel_error_mean"), metrics.get("animal_size")
        self._missing = self._errors.get("missing", 0) / (self._errors.get("points") or 1)
        self.word: Word | None = "bad" if self._missing == 1 else None
        if self._error is not None and self._size:
            self.word = word_for(
                max(self._error / self._size / CHECKS["model_error"].limit, self._missing / _MANY_MISSING)
            )

    def sentences(self) -> Iterator[str]:
        """Yield what the verdict rests on."""
        if self._error is None:
            yield (
                "The model found none of the held-out animals."
                if self._missing
                else "No frames were held out, so the error is unknown."
            )
            return
        share = f", which is {self._error / self._size:.1%} of the animal's size" if self._size else ""
        yield f"The mean error is {self._error:.1f} px{share}."
        if not self._size:
            yield "There is no verdict, because the animal's size is unknown."
        if self._missing >= _MANY_MISSING / 2:
            yield f"Besides, {self._missing:.0%} of the labelled points were not found at all."
        if self._where == NEW_SESSIONS:
            yield f"That is on {NEW_SESSIONS}, so it is what to expect of a new video."
        else:
            yield f"That is on {self._where or 'held-out frames'}, so a new video may be worse."
        by_name = {name: each["pixel_error_mean"] or 0 for name, each in self._errors.get("keypoints", {}).items()}
        if len(by_name) > 1:
            worst = sorted(by_name, key=by_name.__getitem__, reverse=True)[: min(3, len(by_name) // 2)]
            yield f"The largest errors are those of {', '.join(f'{name} ({by_name[name]:.1f} px)' for name in worst)}."

    def advice(self, label_more: str) -> Iterator[tuple[str, str]]:
        """Yield what to do next, most important first, each with a command or none. `label_more` chooses frames."""
        metrics, errors = self._metrics, self._errors
        yield from self._for_a_lower_error(label_more)
        if self._missing >= _MANY_MISSING:
            yield (
                "Many points were not found. Label more frames in which the animals are small, dim or close together.",
                label_more,
            )
        if errors.get("instances", 0) < _FEW_HELD_OUT:
            yield "Fewer than ten labelled animals were held out of training, so the errors are only a rough guide.", ""
        if errors.get("missed_animals") or errors.get("false_animals"):
            yield "Some animals were missed or falsely found. Check that every animal in a frame is labelled.", ""
        for camera in errors.get("disagreeing_cameras", {}).values():
            yield f"The labels of the camera {camera} disagree with the other views. Calibrate the cameras again.", ""
        if metrics.get("distillation", {}).get("kept") == "teacher":
            yield (
                "This model is the teacher, because its student was less accurate. If speed matters more, use that.",
                f"posefeed predict checkpoint=RUN/{STUDENT} input=VIDEOS",
            )
        if self.word != "bad":
            yield (
                "If the error is small enough for your question, predict your videos and check them.",
                "posefeed predict checkpoint=RUN input=VIDEOS output_dir=predictions postprocess=smooth\n"
                "posefeed report input=predictions",
            )

    def _for_a_lower_error(self, label_more: str) -> Iterator[tuple[str, str]]:
        """The error on the frames that the model has learnt tells a lack of training from a lack of labels."""
        learnt, wrong = self._learnt.get("pixel_error_mean"), self._learnt.get("likely_wrong")
        is_learnt_better = learnt is not None and self._error is not None and self._error > _WORSE * learnt
        limit = CHECKS["model_error"].limit / 2 * (self._size or math.inf)
        fits_poorly = bool(self._learnt) and (learnt is None or learnt > limit)
        if stopped := self._metrics.get("stopped_by"):
            yield f"Train longer: training was stopped early by {stopped}, so the model may not be at its best.", ""
        elif fits_poorly and self.word != "good":
            how = "finds no animal" if learnt is None else f"is off by {learnt:.1f} px"
            yield (
                f"Train longer: the model {how} even in the frames that it learnt from. Train again with this key:",
                f"trainer.max_steps={3 * self._metrics['steps']}",
            )
        if wrong and not (fits_poorly and self.word == "bad"):
            yield f"Mend labels: look at the first {wrong} in RUN/suspect_labels.csv, which may well be wrong.", ""
        sessions, gap = self._learnt.get("sessions"), f"from {learnt or 0:.1f} px in the frames that it learnt from"
        is_learnt_better &= (self._error or 0) > limit / 2  # An error that is this small leaves little to gain.
        if is_learnt_better and self._where == NEW_SESSIONS:
            yield (
                f"Label other sessions: the model's error rises {gap} to {self._error:.1f} px in new sessions.",
                label_more,
            )
        elif is_learnt_better:
            yield f"Label more frames: the model's error rises {gap} to {self._error:.1f} px in others.", label_more
        if self._where != NEW_SESSIONS and sessions and sessions < _FEW_SESSIONS:
            yield (
                f"Label other sessions: with labels of only {sessions}, nothing shows how a new one will fare.",
                label_more,
            )
