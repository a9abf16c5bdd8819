"""What the report on predictions, and `quality.csv`, say of each video."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from posefeed.core import migrations
from posefeed.core.console import ProgressBar
from posefeed.core.sharing import message_without_folders
from posefeed.core.shell import command_line
from posefeed.errors import InputError, Problems
from posefeed.formats.in_step import last_frame_of
from posefeed.formats.recordings import VideoFinder
from posefeed.formats.records import Record
from posefeed.formats.sessions import video_name
from posefeed.formats.spool import ReadOnce
from posefeed.formats.text import as_text_cell, from_text_cell
from posefeed.formats.tracks import open_tracks, record_of
from posefeed.report.cameras import camera_errors
from posefeed.report.page import BYTES_OF_ALL_PICTURES, Chart, embedded, line_chart
from posefeed.report.pictures import checked_video, drawn, rows_at
from posefeed.report.quality import Moment, Quality
from posefeed.report.verdicts import CHECKS, Verdict
from posefeed.tracks import PoseTracks, joined
from posefeed.video.index import VideoIndex, frame_times
from posefeed.video.reader import VideoReader
from posefeed.viz.draw import web_colours

NOT_CHECKED = "not checked"
_AROUND_A_JUMP = 60  # Rows.
_MOMENTS, _SWAPS = 4, 10
_AROUND_A_SWAP = -10, 15  # Rows. A swap is listed where it begins.
_SIGNS = {
    "jumps": "has jumped",
    "reversals": "is on a body that has turned back to front",
    "sides": "has changed sides",
    "proportions": "is out of proportion",
    "doubled": "lies on another track's animal",
    "unsure": "is the least sure point",
}


@dataclass(frozen=True)
class PredictionsReport:
    """Call it with files of predictions, for the values of its template.

    Attributes:
        min_confidence: A point with less is unsure.
        max_jump: The step in pixels beyond which a point has jumped. None suits each video's animal.
        calibration: The cameras, for tables that were not predicted with a calibration.
        find_video: What finds each table's video.
    """

    min_confidence: float = 0.3
    max_jump: float | None = None
    calibration: Path | None = None
    find_video: VideoFinder = field(default_factory=VideoFinder)

    def __call__(self, tables: Sequence[Path]) -> dict[str, Any]:
        """Describe the `tables`, worst first. One that cannot be read is listed with its error."""
        problems, videos, unread = Problems(), list[dict[str, Any]](), []
        cameras = camera_errors(tables, self.calibration, self.min_confidence, problems)
        with ProgressBar("Reading tracks", len(tables), "videos") as progress:
            for table in tables:
                count = len(videos)
                with problems.caught():
                    described = self._describe(table, BYTES_OF_ALL_PICTURES // len(tables), problems)
                    videos.append(described | {"cameras": cameras.get(table, {})})
                if len(videos) == count:
                    unread.append({"name": table.stem, "reason": message_without_folders(problems.errors[-1], [table])})
                progress.advance()
        if not videos:
            problems.report_and_raise()
        Problems(warnings=problems.errors).report_and_raise()
        videos.sort(key=lambda video: -video["score"])
        files = [file for table in tables for file in self._files_of(table)]
        errors = [message_without_folders(error, files) for error in problems.errors]
        return {
            "videos": videos,
            "unread": unread,
            "problems": errors,
            "min_confidence": self.min_confidence,
            "checks": CHECKS,
        }

    def _files_of(self, table: Path) -> list[Path]:
        record = Record.of(table)
        named = [table, self.calibration, record.calibration, record.video and record.video.path]
        return [Path(file) for file in named if file]

    def _describe(self, table: Path, picture_bytes: int, problems: Problems) -> dict[str, Any]:
        stored = open_tracks(table, or_3d=True)
        record, tracks = record_of(stored), ReadOnce(stored)
        verdict = Verdict.of(tracks, record, self.min_confidence, self.max_jump if tracks.dimensions == 2 else None)
        quality, bins = verdict.quality, verdict.quality.bins
        versions: dict[str, tuple[Quality, PoseTracks]] = {"raw": (quality, tracks)}
        with problems.caught():
            if smoothed := _smoothed(table, tracks):
                versions["smoothed"] = Quality(smoothed, signs=quality.signs), smoothed
        with np.errstate(invalid="ignore"):
            confidence = {"mean": bins.confidence / bins.points, "lowest": bins.lowest}
        charts = [line_chart("Confidence of the points", bins.frames, confidence, (0, 1))] * quality.has_confidence
        if quality.jumps_per_1000 is not None:
            jumps = {name: each.bins.jumps for name, (each, _) in versions.items()}
            unit = " px" if tracks.dimensions == 2 else ""
            charts.append(line_chart(f"Jumps of over {quality.signs.max_jump:.3g}{unit}", bins.frames, jumps, (0, 3)))
        if quality.longest_jump:
            charts += _around(quality.longest_jump, {name: own for name, (_, own) in versions.items()})
        unsure = np.nan_to_num(quality.unsure)
        return {
            "name": table.stem,
            "word": verdict.word,
            "reason": verdict.reason,
            "score": verdict.score,
            "figures": verdict.figures,
            "unchecked": [CHECKS[name].title for name, figure in verdict.figures.items() if figure is None],
            "ratios": verdict.ratios,
            "frames": quality.rows,
            "animals": quality.animals,
            "least_sure": [(tracks.keypoint_names[k], unsure[k]) for k in np.argsort(-unsure)[:3] if unsure[k] >= 0.01],
            "jumps": {name: each.jumps_per_1000 for name, (each, _) in versions.items()},
            "charts": charts,
            "smooth_command": command_line("posefeed", "smooth", f"input=OUT/{table.name}", "output_dir=OUT"),
            **self._moments_and_swaps(table, tracks, record, quality, picture_bytes),
        }

    def _moments_and_swaps(
        self, table: Path, tracks: PoseTracks, record: Record, quality: Quality, most_bytes: int
    ) -> dict[str, Any]:
        """Each is described even if it gets no picture."""
        last, worst, listed = last_frame_of(tracks), quality.worst_moments(_MOMENTS), _swaps(table, tracks)
        video, lack = None, "the tracks are 3D"
        try:
            video = (
                checked_video(self.find_video(tracks, table) or Path(video_name(table)), record, last)
                if tracks.dimensions == 2
                else None
            )
        except InputError as error:
            lack = str(error)
        shots = _Shots(video, most_bytes // max(len(worst) + 2 * len(listed), 1))
        rows = rows_at(tracks, rows=[moment.row for moment in worst])
        words = _SIGNS | ({} if quality.has_confidence else {"unsure": "shows nothing unusual"})
        moments = [
            shots(rows[each.row], [each.animal], each.keypoint)
            | {"what": f"{_point_name(tracks, each)} {words[each.sign]}"}
            for each in worst
        ]
        around = {
            swap["frame"]: np.clip(swap["frame"] + tracks.stride * np.array(_AROUND_A_SWAP), 0, last).tolist()
            for swap in listed
        }
        frames = rows_at(tracks, frames=[frame for pair in around.values() for frame in pair] if video else [])
        for swap in listed:
            animals = [tracks.individuals.index(name) for name in swap["names"]]
            swap["shots"] = [shots(frames[frame], animals) for frame in around[swap["frame"]] if frame in frames]
        shots.close()
        corrected = [
            [frame, *map(as_text_cell, names)] for frame, *names in (record.made_from or {}).get("corrections", [])
        ]
        return {
            "video": video.path.name if video else table.stem,
            "no_pictures": None if video else lack,
            "moments": moments,
            "swaps": listed,
            "colours": dict(zip(tracks.individuals, web_colours(len(tracks.individuals)), strict=True)),
            "corrected": corrected,
        }


class _Shots:
    """Call it with the tracks of one row, for its frame, its time, and a picture of `most_bytes` from the `video`."""

    def __init__(self, video: VideoIndex | None, most_bytes: int) -> None:
        self._reader, self._most_bytes = video and VideoReader(video), most_bytes
        self._times = frame_times(video) if video else None

    def __call__(self, row: PoseTracks, animals: list[int], marked: int | None = None) -> dict[str, Any]:
        frame, picture = int(row.frame_index[0]), None
        seconds = row.time[0] if row.time is not None else None if self._times is None else self._times[frame]
        if self._reader:
            with suppress(InputError):  # The frame is damaged.
                picture = embedded(drawn(self._reader[frame], row, animals, marked), self._most_bytes)
        time = "" if seconds is None else f", at {round(seconds, 2) // 60:.0f}:{round(seconds, 2) % 60:05.2f}"
        return {"when": f"frame {frame:,}{time}", "picture": picture}

    def close(self) -> None:
        if self._reader:
            self._reader.close()


def quality_table(described: dict[str, Any]) -> pd.DataFrame:
    """Return `quality.csv` for what a `PredictionsReport` has `described`. A table that cannot be read is bad."""
    rows = [{"video": each["name"], "verdict": "bad", "reason": each["reason"]} for each in described["unread"]]
    for video in described["videos"]:
        own = {
            "video": video["name"],
            "verdict": video["word"],
            **{key: video[key] for key in ("reason", "score", "frames", "animals")},
        }
        rows.append(own | {"jumps_per_1000_frames": video["jumps"]["raw"]} | video["figures"])
    rounded = [{key: round(cell, 4) if isinstance(cell, float) else cell for key, cell in row.items()} for row in rows]
    table = pd.DataFrame(rounded, dtype=object)
    return table.assign(video=table["video"].map(as_text_cell), reason=table["reason"].map(as_text_cell))


def _point_name(tracks: PoseTracks, moment: Moment) -> str:
    owner = f" of {tracks.individuals[moment.animal]}" if len(tracks.individuals) > 1 else ""
    return tracks.keypoint_names[moment.keypoint] + owner


def _smoothed(table: Path, raw: PoseTracks) -> PoseTracks | None:
    path = table.parent / "smoothed" / f"{table.stem}.csv"
    if not path.is_file():
        return None
    if not Record.of(path).is_made_from(table):
        raise InputError(f"{path} was made from earlier predictions, and is not shown. Smooth {table} again.")
    smoothed = ReadOnce(open_tracks(path, or_3d=True))
    if len({(len(each), len(each.individuals), each.dimensions, *each.keypoint_names) for each in (smoothed, raw)}) > 1:
        raise InputError(f"{path} does not have the frames and the points of {table}. Smooth that again.")
    return smoothed


def _around(jump: Moment, versions: dict[str, PoseTracks]) -> list[Chart]:
    """Chart x and y of the point that makes this `jump`, in each of the `versions` of the tracks."""
    span = range(jump.row - _AROUND_A_JUMP, jump.row + _AROUND_A_JUMP)
    near = {name: joined(list(rows_at(tracks, rows=span).values())) for name, tracks in versions.items()}
    return [
        line_chart(
            f"{_point_name(near['raw'], jump)}: {letter} around the longest jump",
            near["raw"].frame_index,
            {name: each.keypoints[:, jump.animal, jump.keypoint, axis] for name, each in near.items()},
        )
        for axis, letter in enumerate("xy")
    ]


def _swaps(table: Path, tracks: PoseTracks) -> list[dict[str, Any]]:
    """Return the likeliest swaps of two of the `tracks`, in the order of their frames."""
    with suppress(OSError, ValueError, KeyError):
        path = migrations.stored_as(table.parent / "diagnostics" / f"{table.stem}_swaps.tsv")
        rows = pd.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",", dtype=str, keep_default_na=False)
        swaps: list[dict[str, Any]] = []
        for frame, one, other, cause in rows[["frame", "individual", "other", "cause"]].itertuples(index=False):
            if set(names := list(map(from_text_cell, (one, other)))) <= set(tracks.individuals):
                swaps.append(
                    {"frame": int(frame), "names": names, "cells": list(map(as_text_cell, names)), "cause": cause}
                )
        return sorted(swaps[:_SWAPS], key=lambda swap: swap["frame"])
    return []
