"""Release 0.1.0's steps of predicting, in terms of today's. predict.py shows how to do the same now."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from posefeed.core.files import atomic_path
from posefeed.core.ownership import OutputFolder
from posefeed.formats.tracks import open_tracks
from posefeed.inference.predictor import Predictor
from posefeed.jobs.boxes import BoxMaker
from posefeed.jobs.session_prediction import Reading, SessionPrediction, identity_of
from posefeed.jobs.stills import ImageTask, LabelTask
from posefeed.jobs.tasks import CameraVideo, Task
from posefeed.jobs.videos import VideoTask, session_of
from posefeed.jobs.writing import Writers, check_outputs, write_outputs
from posefeed.models.card import ModelCard
from posefeed.models.priors import Priors
from posefeed.runs.model_file import ModelFile
from posefeed.video.index import VideoIndex
from posefeed.writers.diagnostics import DiagnosticsWriter
from posefeed.writers.h5 import H5Writer
from posefeed.writers.overlay import OverlayWriter
from posefeed.writers.three_d import ThreeDWriter, Triangulator

Work = tuple[str, Callable[[], str | None]]


@dataclass(frozen=True)
class Stage:
    """See `Predictor.model_file`."""

    predictor: Predictor
    file: Path

    def __post_init__(self) -> None:
        if not hasattr(self.predictor, "model_file"):
            self.predictor.model_file = ModelFile.open(self.file)

    @property
    def record(self) -> dict[str, str]:
        """See `ModelFile.record`."""
        return self.predictor.model_file.record

    @property
    def identity(self) -> dict[str, Any]:
        """See `identity_of`."""
        return identity_of(self.predictor)


class Tracking(SessionPrediction):
    """See `SessionPrediction`."""

    def __init__(
        self, stage: Stage, shots: Sequence[CameraVideo], folder: Path, reading: Reading, cropping: Any = None
    ) -> None:
        super().__init__(stage.predictor, shots, folder, reading, cropping)
        self.journals = self.csvs


@dataclass(frozen=True, kw_only=True)
class Companions:
    """See `posefeed.writers`."""

    h5: bool
    overlay: bool
    min_confidence: float
    frames_to_label: int
    triangulator: Triangulator

    @property
    def writers(self) -> Writers:
        """The writers that these settings stand for."""
        always = [DiagnosticsWriter(self.frames_to_label), ThreeDWriter(self.triangulator, self.overlay)]
        return [*always, *([H5Writer()] if self.h5 else []), *([OverlayWriter(self.min_confidence)] * self.overlay)]  # type: ignore[list-item]

    def __call__(self, task: Task, tracking: SessionPrediction, card: ModelCard) -> None:
        """See `write_outputs`."""
        session, folder = session_of(task, card.priors), OutputFolder(tracking.csvs[0].table.parent)
        check_outputs(session, self.writers, folder)
        write_outputs([open_tracks(csv.table) for csv in tracking.csvs], session, self.writers, folder)


@dataclass(frozen=True, kw_only=True)
class VideoJob:
    """See `VideoTask`."""

    model: Stage
    detector: Stage | None
    make_boxes: BoxMaker
    companions: Companions
    reading: Reading
    output_dir: Path
    overwrite: bool

    def __call__(self, task: Task) -> str | None:
        """See `predict` in predict.py."""
        work = VideoTask(task, OutputFolder(self.output_dir, self.overwrite), self.reading, self.make_boxes)
        with work.open(
            self.model.predictor, self.detector.predictor if self.detector else None, self.companions.writers
        ):
            work.write(work.predict(), self.companions.writers)
        return work.summary


def predict_images(stage: Stage, images: list[Path], table: Path) -> str:
    """See `ImageTask`."""
    (task := ImageTask(table.stem, images, OutputFolder(table.parent))).predict(stage.predictor)
    return str(task.summary)


def predict_labels(stage: Stage, files: list[Path], table: Path) -> str:
    """See `LabelTask`."""
    (task := LabelTask(table.stem, files, OutputFolder(table.parent))).predict(stage.predictor)
    return str(task.summary)


def write_h5(path: Path, table: Path, names: Sequence[str]) -> None:
    """See `H5Writer`."""
    tracks = open_tracks(table)
    tracks.keypoint_names = list(names)
    with atomic_path(path) as partial:
        H5Writer().write(tracks, partial)


def write_overlay(
    path: Path,
    video: VideoIndex,
    predictions: Path,
    frames: range,
    names: Sequence[str],
    skeleton: Sequence[tuple[str, str]],
    min_confidence: float,
) -> None:
    """See `OverlayWriter`."""
    tracks = open_tracks(predictions)
    tracks.video, tracks.keypoint_names, tracks.skeleton = video.path, list(names), list(skeleton)
    OverlayWriter(min_confidence).write(tracks, path)


def diagnostic_paths(folder: Path, shot: CameraVideo) -> tuple[Path, Path]:
    """See `DiagnosticsWriter.paths`."""
    return folder / f"{shot.name}_errors.csv", folder / f"{shot.name}_to_label.csv"


def write_diagnostics(
    folder: Path,
    tables: Mapping[CameraVideo, Path],
    names: Sequence[str],
    priors: Priors,
    frames: range,
    frames_to_label: int,
) -> None:
    """See `DiagnosticsWriter`."""
    views, session = [open_tracks(table) for table in tables.values()], session_of(Task("", list(tables)), priors)
    DiagnosticsWriter(frames_to_label, subfolder="").write_session(views, session, folder)
