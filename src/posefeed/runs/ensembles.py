"""Several model files that predict together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import mean
from typing import Any

import xxhash

from posefeed.core.files import StrPath
from posefeed.errors import InputError
from posefeed.models.card import ModelCard
from posefeed.runs.folder import METRICS, before_validation
from posefeed.runs.model_file import FILE_NAME, ModelFile, find_model

_SHARED = {"keypoint_names": "keypoints", "image_size": "image size", "views": "views", "pipeline": "own pipeline"}


@dataclass(frozen=True, eq=False)
class EnsembleFiles:
    """Two or more `members`, which stand wherever predicting takes a `ModelFile`."""

    members: Sequence[ModelFile]

    def __post_init__(self) -> None:
        first, *others = self.members
        for other in others:
            for field, name in _SHARED.items():
                if (ours := getattr(first.card, field)) != (theirs := getattr(other.card, field)):
                    raise InputError(
                        f"The members of an ensemble must have the same {name}, but {first.path} has {ours} and "
                        f"{other.path} has {theirs}."
                    )
            if _kind(first.card) != _kind(other.card):
                raise InputError(
                    f"The members of an ensemble must be of one kind, but {first.path} is a model of "
                    f"{_kind(first.card)}, and {other.path} is a model of {_kind(other.card)}."
                )

    @cached_property
    def digest(self) -> str:
        """A hash of the members' bytes, by which predictions know their ensemble."""
        return xxhash.xxh3_128_hexdigest(" ".join(member.digest for member in self.members).encode())

    @cached_property
    def card(self) -> ModelCard:
        """The first member's card, with the frames that any was trained on, and the members' mean error."""
        cards = [member.card for member in self.members]
        curves = [card.confidence for card in cards if card.confidence]
        return replace(
            cards[0],
            trained_on=sorted({frame for card in cards for frame in card.trained_on}),
            confidence=replace(curves[0], error=mean(curve.error for curve in curves)) if curves else None,
        )

    @property
    def record(self) -> dict[str, Any]:
        """The digest and the members, as predictions record them."""
        return {"xxh3": self.digest, "members": [member.record for member in self.members]}


Models = ModelFile | EnsembleFiles


def _kind(card: ModelCard) -> str:
    if card.detection and card.detection.one_animal:
        return "two stages for one animal"
    return "crops" if card.box_rule else "whole frames"


def open_models(runs: StrPath | Sequence[StrPath], *, key: str = "checkpoint", validated: bool = False) -> Models:
    """Read one model, or the members of an ensemble.

    Args:
        runs: A run folder, a model file, the folder of a sweep, or a list of those. A model counts once.
        key: The setting that names them, for errors.
        validated: Take each run's weights from before it learnt from its validation frames.
    """
    paths = [Path(run) for run in runs] if isinstance(runs, Sequence) and not isinstance(runs, str) else [Path(runs)]
    found = [before_validation(run) if validated else run for path in paths for run in _runs_in(path, key)]
    files = {file.digest: file for file in (ModelFile.open(find_model(run, key)) for run in found)}
    if not files:
        raise InputError(f"{key} is an empty list.")
    members = [files[digest] for digest in sorted(files)]  # The order of the list then changes no prediction.
    return EnsembleFiles(members) if len(members) > 1 else members[0]


def _runs_in(path: Path, key: str) -> list[Path]:
    """Return the folders of a sweep's jobs, or else `path` itself."""
    if not path.is_dir() or (path / FILE_NAME).exists():
        return [path]
    jobs = sorted(job for job in path.iterdir() if job.name.isdecimal() and job.is_dir())
    for job in jobs:
        if not (job / METRICS).exists():
            raise InputError(f"The job {job} has not finished. Finish the sweep, or give {key}=[RUN,RUN,...].")
    return jobs or [path]
