"""What the report on predictions says of each video."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from posefeed.core import migrations
from posefeed.core.console import ProgressBar
from posefeed.core.sharing import message_without_folders
from posefeed.core.shell import command_line
from posefeed.errors import InputError, PosefeedError, Problems
from posefeed.formats.calibration import read_calibration
from posefeed.formats.in_step import in_step, side_by_side
from posefeed.formats.records import Record
from posefeed.formats.rigs import rig_of
from posefeed.formats.sessions import session_of, video_name, view_of
from posefeed.formats.tracks import open_tracks
from posefeed.geometry.boxes import boxes_around
from posefeed.geometry.cameras import Camera
from posefeed.geometry.triangulation import good_error, median_error, triangulate
from posefeed.report.page import Chart, embedded, line_chart
from posefeed.report.quality import Poses, Quality
from posefeed.tracking.views import MatchedViews
from posefeed.tracks import PoseTracks
from posefeed.video.reader import VideoReader
from posefeed.viz.draw import draw_pose, keypoint_colours

_BINS, _AROUND_A_JUMP = 250, 60
_PICTURES, _PICTURE_SIDE = 4, 320
_BYTES_OF_ALL_PICTURES = 7_000_000
_EVERY = 10  # Of the frames after the first block, every so many are used.


@dataclass(frozen=True)
class PredictionsReport:
    """Call it with files of predictions, for the values of its template.

    Attributes:
        min_confidence: A point with less is unsure.
        max_jump: The step in pixels beyond which a point has jumped. None suits each video's animal.
        calibration: The cameras, for tables that were not predicted with a calibration.
    """

    min_confidence: float = 0.3
    max_jump: float | None = None
    calibration: Path | None = None

    def __call__(self, tables: Sequence[Path]) -> dict[str, Any]:
        """Describe the `tables`, worst first. One that cannot be read is listed with its error."""
        problems, videos = Problems(), list[dict[str, Any]]()
        cameras = camera_errors(tables, self.calibration, self.min_confidence, problems)
        with ProgressBar("Reading tracks", len(tables), "videos") as progress:
            for table in tables:
                with problems.caught():
                    described = self._describe(table, _BYTES_OF_ALL_PICTURES // (_PICTURES * len(tables)), problems)
                    videos.append(described | {"cameras": cameras.get(table, {})})
                progress.advance()
        if not videos:
            problems.report_and_raise()
        Problems(warnings=problems.errors).report_and_raise()
        videos.sort(key=lambda video: -video["trouble"])
        files = [file for table in tables for file in self._files_of(table)]
        errors = [message_without_folders(error, files) for error in problems.errors]
        return {"videos": videos, "problems": errors, "min_confidence": self.min_confidence}

    def _files_of(self, table: Path) -> list[Path]:
        record = Record.of(table)
        named = [table, self.calibration, record.calibration, record.video and record.video.path]
        return [Path(file) for file in named if file]

    def _describe(self, table: Path, picture_bytes: int, problems: Problems) -> dict[str, Any]:
        tracks = open_tracks(table)
        poses = Poses.of(tracks)
        quality, length = Quality.of(poses, self.min_confidence, self.max_jump), len(poses.frames)
        versions = {"raw": quality}
        with problems.caught():
            if smoothed := _smoothed(table, poses):
                versions["smoothed"] = Quality.of(smoothed, self.min_confidence, quality.max_jump)
        starts = np.unique(np.linspace(0, length, _BINS, endpoint=False).astype(int))
        confidence = {
            "mean": np.add.reduceat(quality.confidence, starts) / np.diff(starts, append=length),
            "lowest": np.minimum.reduceat(quality.confidence, starts),
        }
        jumps = {name: np.add.reduceat(each.jumps, starts) for name, each in versions.items()}
        unsure = quality.unsure
        has_confidence = (poses.confidence[np.isfinite(poses.points[..., 0])] < 1).any()  # Without any, all are 1.
        return {
            "name": table.stem,
            "video": tracks.video and tracks.video.name,
            "frames": length,
            "animals": len(tracks.individuals),
            "trouble": quality.trouble,
            "confidence": float(quality.confidence.mean()) if has_confidence else None,
            "unsure": float(unsure.mean()) if has_confidence else None,
            "least_sure": [(tracks.keypoint_names[k], unsure[k]) for k in np.argsort(-unsure)[:3] if unsure[k] >= 0.01],
            "jumps": {name: 1000 * each.sum() / length for name, each in jumps.items()},
            "charts": [
                line_chart("Confidence of a frame's points", poses.frames[starts], confidence, (0, 1)),
                line_chart(f"Jumps of over {quality.max_jump:.0f} px", poses.frames[starts], jumps, (0, 3)),
                *_around_worst_jump(versions),
            ],
            "pictures": _pictures(quality, picture_bytes),
            "swaps": _swaps(table),
            "smooth_command": command_line("posefeed", "smooth", f"input=OUT/{table.name}", "output_dir=OUT"),
        }


def _smoothed(table: Path, raw: Poses) -> Poses | None:
    def layout(poses: Poses) -> tuple[int, int, list[int]]:
        return len(poses.tracks.individuals), len(poses.tracks.keypoint_names), poses.frames.tolist()

    path = table.parent / "smoothed" / f"{table.stem}.csv"
    if not path.is_file():
        return None
    if not Record.of(path).is_made_from(table):
        raise InputError(f"{path} was made from earlier predictions, and is not shown. Smooth {table} again.")
    if layout(smoothed := Poses.of(open_tracks(path))) != layout(raw):
        raise InputError(f"{path} does not have the frames and the points of {table}. Smooth that again.")
    return smoothed


def _around_worst_jump(versions: dict[str, Quality]) -> list[Chart]:
    """Chart x and y of the raw point that jumps most often, around its longest step."""
    poses, (animal, keypoint, row) = versions["raw"].poses, versions["raw"].worst_step()
    rows, individuals = slice(max(0, row - _AROUND_A_JUMP), row + _AROUND_A_JUMP), poses.tracks.individuals
    name = poses.tracks.keypoint_names[keypoint] + (f" of {individuals[animal]}" if len(individuals) > 1 else "")
    return [
        line_chart(
            f"{name}: {letter} in pixels, around its longest step",
            poses.frames[rows],
            {kind: each.poses.course(animal, keypoint)[rows, axis] for kind, each in versions.items()},
        )
        for axis, letter in enumerate("xy")
    ]


def _pictures(quality: Quality, most_bytes: int) -> list[tuple[int, str]]:
    """Return the worst moments that can be read from the video, with the points that are sure or have jumped."""
    poses, pictures = quality.poses, list[tuple[int, str]]()
    if not poses.tracks.video:
        return pictures
    with suppress(PosefeedError, OSError, IndexError), VideoReader(poses.tracks.video) as video:
        for row in sorted(quality.worst_rows(_PICTURES)):
            own, frame = poses.rows == row, int(poses.frames[row])
            points = np.full((len(poses.tracks.individuals), *poses.points.shape[1:]), np.nan)
            is_drawn = quality.is_sure[own] | quality.is_jump[own]
            points[poses.animals[own]] = np.where(is_drawn[..., None], poses.points[own], np.nan)
            pictures.append((frame, embedded(Image.fromarray(_drawn(video[frame], points, poses.tracks)), most_bytes)))
    return pictures


def _drawn(image: np.ndarray, poses: np.ndarray, tracks: PoseTracks) -> np.ndarray:
    """Return the part of the `image` around the (A, K, 2) `poses`, with those drawn on it."""
    whole = np.array(image.shape[1::-1])
    x, y, side, _ = boxes_around(poses.reshape(-1, 2), margin=0.6, minimum=whole.max() / 3)
    size = np.minimum(np.nan_to_num(side, nan=np.inf), whole).astype(int)
    corner = np.clip(np.nan_to_num([x, y]), 0, whole - size).astype(int)
    shown = np.maximum(size * _PICTURE_SIDE // size.max(), 1)
    part = Image.fromarray(image).crop((*corner, *(corner + size)))
    picture = np.array(part.resize(shown.tolist(), Image.Resampling.BILINEAR))
    colours: Any = keypoint_colours(len(poses)) if len(poses) > 1 else [None]
    for pose, colour in zip((poses - corner + 0.5) * shown / size - 0.5, colours, strict=True):
        picture = draw_pose(picture, pose, tracks.keypoint_names, tracks.skeleton, colour)
    return picture


def _swaps(table: Path) -> list[dict[Any, Any]]:
    """Return the rows of the tracker's list of likely swaps, if there is one."""
    with suppress(OSError, ValueError):
        columns = ["frame", "individual", "other", "risk", "cause"]
        path = migrations.stored_as(table.parent / "diagnostics" / f"{table.stem}_swaps.tsv")
        rows = pd.read_csv(path, sep=None, engine="python", usecols=columns, dtype=str, keep_default_na=False)
        return rows.to_dict("records")
    return []


def camera_errors(
    tables: Sequence[Path], calibration: Path | None, min_confidence: float, problems: Problems
) -> dict[Path, dict[str, float | None]]:
    """Return, for each table that belongs to a calibrated session, the median reprojection error of every camera.

    Without a `calibration`, a table has the one that it was predicted with, if any.
    """
    sessions: dict[tuple[Path, str], dict[str, Path]] = defaultdict(dict)
    for table in tables:
        record, name = Record.of(table), video_name(table)
        if path := calibration or record.calibration:
            with problems.caught(str(table)):
                if view := record.view or view_of(name, read_calibration(Path(path))):
                    sessions[Path(path), session_of(name, view) or ""][view] = table
    found: dict[Path, dict[str, float | None]] = {}
    for (path, _), views in sessions.items():
        with problems.caught():
            if len(views) > 1:
                tracks = list(map(open_tracks, views.values()))
                errors = _errors(tracks, rig_of(tracks, path, list(views), min_confidence).cameras, min_confidence)
                found |= {table: dict(zip(views, errors, strict=True)) for table in views.values()}
    return found


def _errors(views: list[PoseTracks], cameras: list[Camera], min_confidence: float) -> list[float | None]:
    """No view is dropped as an outlier, so that a wrong camera shows. Several animals count in the first block."""
    if any(len(view.individuals) > 1 for view in views):
        matched = MatchedViews(next(in_step(views)), cameras, 3 * good_error(cameras), min_confidence)
        parts = [values for animal in range(matched.count) for _, values in matched.blocks_of(animal)]
    else:
        blocks = enumerate(side_by_side(views))
        parts = [np.hstack(tables)[:: _EVERY if number else 1] for number, (_, tables) in blocks]
    if not sum(part.size for part in parts):
        return [None] * len(views)
    values = np.concatenate(parts)
    errors = triangulate(cameras, np.where(values[..., 2:] >= min_confidence, values[..., :2], np.nan)).view_errors
    return [median_error(errors[:, view]) for view in range(len(views))]
