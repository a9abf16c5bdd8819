"""Whether the tracks of a video can be trusted, in one word and one sentence."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from posefeed.formats.baseline import Baseline
from posefeed.formats.records import Record
from posefeed.report.quality import Quality
from posefeed.tracks import PoseTracks

Word = Literal["good", "doubtful", "bad"]

_BAD = 2.5  # A score from 1 is doubtful, and from this bad.
_OFF = 0.01  # Body sizes, in the mean of all the points.
_NO_ANIMAL = 0.95  # Of the frames.


class Check(NamedTuple):
    """One thing that a video is judged by.

    Attributes:
        title: What it is called.
        limit: The figure at which it makes a video doubtful by itself. For a sign in single points, it is a limit
            on how far that puts them off, and not on how often.
        reason: The sentence that says so, with a place for the figure.
        needs: What it cannot be checked without.
    """

    title: str
    limit: float
    reason: str
    needs: str


_OF_A_MODEL, _MOVEMENT = (
    "an animal found by a model of posefeed 0.2 or later",
    "an animal in frames that follow each other",
)
CHECKS = {
    "absent": Check("Frames without the animal", 0.5, "An animal is missing in {:.0%} of the frames.", ""),
    "unsure": Check("Unsure points", 0.6, "{:.0%} of the points are unsure.", "an animal, and its points' confidences"),
    "lost_confidence": Check(
        "Confidence below the model's usual",
        0.35,
        "The model is {:.0%} less confident than on its validation frames.",
        _OF_A_MODEL,
    ),
    "proportions": Check(
        "Poses out of proportion",
        _OFF,
        "In {:.1%} of the poses, a point lies where the body's proportions do not allow it.",
        "an animal with three keypoints or more",
    ),
    "reversals": Check(
        "Poses that turn back to front", _OFF, "The animal turns back to front in {:.1%} of its steps.", _MOVEMENT
    ),
    "jumps": Check("Poses with a jump", _OFF, "In {:.1%} of the poses, a point has jumped.", _MOVEMENT),
    "sides": Check(
        "Left and right changed",
        _OFF,
        "Left and right have changed sides in {:.1%} of the poses.",
        "keypoints that are named left and right",
    ),
    "doubled": Check(
        "Poses on another track's animal", _OFF, "{:.1%} of the poses lie on another track's animal.", "several animals"
    ),
    "novelty": Check(
        "Unlike the labelled frames", 0.8, "The frames look unlike those that the model learnt from.", _OF_A_MODEL
    ),
    "model_error": Check(
        "The model's error over the animal's size",
        0.06,
        "The model is off by {:.0%} of the animal's size even on its own validation frames.",
        _OF_A_MODEL,
    ),
}


@dataclass(frozen=True)
class Verdict:
    """The judgement of one video.

    Attributes:
        quality: What was measured in its tracks.
        figures: The figure of each of the `CHECKS`, or None if it could not be checked.
    """

    quality: Quality
    figures: dict[str, float | None]

    @classmethod
    def of(cls, tracks: PoseTracks, record: Record, min_confidence: float = 0.3, max_jump: float | None = None) -> Self:
        """Judge some `tracks`, whose `record` may be empty. The settings are those of `Signs.fit`."""
        baseline = _baseline_of(record, tracks)
        quality = Quality(tracks, baseline, min_confidence, max_jump)
        figures: dict[str, float | None] = dict.fromkeys(CHECKS) | quality.shares
        figures |= {"absent": quality.absent, "lost_confidence": quality.lost_confidence, "novelty": record.novelty}
        if quality.has_confidence and quality.animals:
            figures["unsure"] = float(quality.unsure.mean())
        if baseline and baseline.error is not None and baseline.proportions.size:
            figures["model_error"] = baseline.error / baseline.proportions.size
        return cls(quality, figures)

    @property
    def score(self) -> float:
        """The root of the sum of the squared figures, each over its limit. It grows with the error to be expected."""
        return math.hypot(*self._ratios.values())

    @property
    def word(self) -> Word:
        """The verdict itself."""
        return word_for(self.score)

    @property
    def reason(self) -> str:
        """One sentence, which names the figure that counts most."""
        if self.word == "good":
            return f"No sign of trouble in the {len(self._ratios)} of {len(CHECKS)} checks that could be made."
        if self.quality.absent >= _NO_ANIMAL:
            return (
                "No animal was found." if self.quality.absent == 1 else "Hardly any frame has an animal that was found."
            )
        worst = max(self._ratios, key=self._ratios.__getitem__)
        return CHECKS[worst].reason.format(self.figures[worst])

    @property
    def _ratios(self) -> dict[str, float]:
        figures = self.figures | self.quality.offsets
        if figures["lost_confidence"] is not None:  # That knows how often each keypoint is hidden.
            figures["unsure"] = 0
        ratios = {name: figure / CHECKS[name].limit for name, figure in figures.items() if figure is not None}
        return ratios | ({"absent": 4 * _BAD} if self.quality.absent >= _NO_ANIMAL else {})


def word_for(score: float) -> Word:
    """Return the verdict for a `score`, which is a figure over its limit."""
    return "good" if score < 1 else "doubtful" if score < _BAD else "bad"


def _baseline_of(record: Record, tracks: PoseTracks) -> Baseline | None:
    """A person may have deleted some keypoints' columns since."""
    return record.baseline if record.baseline and len(record.baseline.hidden) == len(tracks.keypoint_names) else None
