"""What is made from finished CSVs: H5, diagnostics, overlays and 3D. Each is made only if it is not there yet."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from posefeed.core.files import digest_of, read_record, remove_partials, write_json
from posefeed.formats.keypoint_csv import read_blocks
from posefeed.formats.predictions import write_h5
from posefeed.jobs.inputs import DRAWING_SUFFIX, OVERLAY_SUFFIX
from posefeed.jobs.session_prediction import SessionPrediction
from posefeed.jobs.tasks import Task
from posefeed.runs.model_file import ModelCard
from posefeed.viz.overlay import write_overlay
from posefeed.writers.diagnostics import diagnostic_paths, write_diagnostics
from posefeed.writers.three_d import SUFFIX, Triangulator

log = logging.getLogger(__name__)


class _Companion(NamedTuple):
    paths: list[Path]
    settings: Any  # What decides it besides the CSVs, as JSON; a false value if it is not asked for.
    make: Callable[[], object]


@dataclass(frozen=True, kw_only=True)
class Companions:
    h5: bool
    overlay: bool
    min_confidence: float  # Of the points that the overlay draws.
    frames_to_label: int  # 0 writes no diagnostics.
    triangulator: Triangulator

    def __call__(self, task: Task, tracking: SessionPrediction, card: ModelCard) -> None:
        """The records list what has been made from their CSVs, and with which settings."""
        records = {journal.record_path: read_record(journal.record_path) for journal in tracking.journals}
        for paths, settings, make in self._each(task, tracking, card):
            made = [record.setdefault("companions", {}).get(paths[0].name) for record in records.values()]
            if not settings:
                if None in made and paths[0].exists():
                    log.warning("%s is left from earlier predictions.", paths[0])
            elif any(each != settings for each in made) or not all(path.exists() for path in paths):
                for path in paths:
                    remove_partials(path)
                make()
                for path, record in records.items():
                    record["companions"][paths[0].name] = settings
                    write_json(path, record)

    def _each(self, task: Task, tracking: SessionPrediction, card: ModelCard) -> Iterator[_Companion]:
        tables = {shot: journal.table for shot, journal in zip(task.shots, tracking.journals, strict=True)}
        folder, names, frames = tracking.journals[0].table.parent, card.keypoint_names, tracking.frames
        for table in tables.values():
            yield _Companion(
                [table.with_suffix(".h5")], self.h5, partial(write_h5, table.with_suffix(".h5"), table, names)
            )
        if card.priors:
            inner = folder / "diagnostics"
            yield _Companion(
                [path for shot in tables for path in diagnostic_paths(inner, shot)],
                self.frames_to_label and {"frames_to_label": self.frames_to_label, "views": len(tables)},
                partial(write_diagnostics, inner, tables, names, card.priors, frames, self.frames_to_label),
            )
        if task.calibration:
            remove_partials(folder / f"{task.name}{DRAWING_SUFFIX}")
            views = [shot.view for shot in tables]
            rate = max(1, tracking.videos[0].frames_per_second / frames.step) if self.overlay else None
            write = partial(self.triangulator.write, read_blocks(list(tables.values())), views, names, task.calibration)
            yield _Companion(
                [folder / f"{task.name}{SUFFIX}"],
                {
                    "calibration": digest_of(task.calibration),
                    "views": views,
                    "drawn": self.overlay,
                    **asdict(self.triangulator),
                },
                lambda: log.info("%s", write(folder / task.name, draw_at=rate, skeleton=card.skeleton)),
            )
        for (shot, table), video in zip(tables.items(), tracking.videos, strict=True):
            path = folder / f"{shot.name}{OVERLAY_SUFFIX}"
            draw = partial(write_overlay, path, video, table, frames, names, card.skeleton, self.min_confidence)
            yield _Companion([path], self.overlay and {"min_confidence": self.min_confidence}, draw)
