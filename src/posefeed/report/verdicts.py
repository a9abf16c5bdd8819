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
_NO_ANIMAL, _VISITOR = 0.95, 0.75  # Shares of the frames without the animal.
_WORTH_A_WORD = 0.4  # Of a limit.


class Check(NamedTuple):
    """One thing that a video is judged by.

    Attributes:
        title: What it is called.
        limit: The figure at which it makes a video doubtful by itself. For a sign in single points, it is a limit
            on how far that puts them off, and not on how often.
        reason: The sentence that says so, with a place for the figure.
    """

    title: str
    limit: float
    reason: str


CHECKS = {
    "absent": Check("Frames that lack an animal", 0.5, "An animal is missing in {:.0%} of the frames."),
    "unsure": Check("Unsure points", 0.6, "{:.0%} of the points are unsure."),
    "lost_confidence": Check(
        "Confidence below the model's usual", 0.35, "The model is {:.0%} less confident than on its validation frames."
    ),
    "proportions": Check(
        "Poses out of proportion",
        _OFF,
        "In {:.1%} of the poses, a point lies where the body's proportions do not allow it.",
    ),
    "reversals": Check("Poses that turn back to front", _OFF, "The animal turns back to front in {:.1%} of its steps."),
    "jumps": Check("Poses with a jump", _OFF, "In {:.1%} of the poses, a point has jumped."),
    "sides": Check("Left and right changed", _OFF, "Left and right have changed sides in {:.1%} of the poses."),
    "doubled": Check("Poses on another track's animal", _OFF, "{:.1%} of the poses lie on another track's animal."),
    "novelty": Check("Unlike the labelled frames", 0.8, "The frames look unlike those that the model learnt from."),
    "model_error": Check(
        "The model's error over the animal's size",
        0.06,
        "The model is off by {:.0%} of the animal's size even on its own validation frames.",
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
        # Animals may come and go, unless the user has said how many there are.
        expected = quality.absent[quality.absent < (math.inf if (record.made_from or {}).get("animals") else _VISITOR)]
        figures: dict[str, float | None] = dict.fromkeys(CHECKS) | quality.shares
        figures |= {
            "absent": max([quality.empty, *expected.tolist()]),
            "lost_confidence": quality.lost_confidence,
            "novelty": record.novelty,
        }
        if quality.has_confidence and quality.animals:
            figures["unsure"] = float(quality.unsure.mean())
        if baseline and baseline.error is not None and baseline.proportions.size:
            figures["model_error"] = baseline.error / baseline.proportions.size
        return cls(quality, figures)

    @property
    def score(self) -> float:
        """The root of the sum of the squared figures, each over its limit. It grows with the error to be expected."""
        return math.hypot(*self.ratios.values())

    @property
    def word(self) -> Word:
        """The verdict itself."""
        return word_for(self.score)

    @property
    def reason(self) -> str:
        """One sentence, which names the figure that counts most."""
        if self.quality.empty >= _NO_ANIMAL:
            return "No animal was found." if self.quality.empty == 1 else "An animal was found in hardly any frame."
        ratios = self.ratios
        worst = max(ratios, key=ratios.__getitem__)
        reason = CHECKS[worst].reason.format(self.figures[worst])
        if ratios[worst] < _WORTH_A_WORD:
            return f"Nothing stands out in the checks that could be made, which are {len(ratios)} of {len(CHECKS)}."
        return f"It is within the limits, though {reason[0].lower()}{reason[1:]}" if self.word == "good" else reason

    @property
    def ratios(self) -> dict[str, float]:
        """How much each check that could be made counts, where 1 is its limit."""
        figures = self.figures | self.quality.offsets
        if figures["lost_confidence"] is not None:  # That knows how often each keypoint is hidden.
            figures["unsure"] = 0
        ratios = {name: figure / CHECKS[name].limit for name, figure in figures.items() if figure is not None}
        return ratios | ({"absent": 4 * _BAD} if self.quality.empty >= _NO_ANIMAL else {})


def word_for(score: float) -> Word:
    """Return the verdict for a `score`, which is a figure over its limit."""
    return "good" if score < 1 else "doubtful" if score < _BAD else "bad"


def _baseline_of(record: Record, tracks: PoseTracks) -> Baseline | None:
    """A person may have deleted some keypoints' columns since."""
    return record.baseline if record.baseline and len(record.baseline.hidden) == len(tracks.keypoint_names) else None
