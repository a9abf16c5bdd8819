"""`posefeed calibrate`."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from posefeed.builders.schema import CalibrateConfig
from posefeed.calibration.board import Board
from posefeed.calibration.detection import BoardSearch, better_description
from posefeed.calibration.fitting import Calibration, fit_cameras, plot_coverage
from posefeed.calibration.floor import on_the_floor
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError, some_of
from posefeed.formats.anipose import camera_pattern
from posefeed.formats.calibration import write_calibration
from posefeed.jobs.inputs import find_videos
from posefeed.video.index import VideoIndex, index_video

log = logging.getLogger(__name__)

_MOVED = 5  # Times max_error, for the board on the floor.
_FLOOR_FRAMES = 5
_WELL_SEEN = 0.6  # The share of the board's corners that some frame should show.


def calibrate(config: CalibrateConfig) -> None:
    """Calibrate the cameras whose videos `config` names, or draw its board."""
    board = Board.read(config.board)
    if not (config.input or config.draw):
        raise InputError("input is required. Add input=VIDEOS, or draw=board.pdf for a board to print.")
    if config.draw:
        _check_output(config.draw, (".pdf", ".png"), config.overwrite)
        size = "Print it at 100%, and its lengths are millimetres. " if board.draw(config.draw) else ""
        log.info("Wrote %s. %sMeasure a printed square, and correct %s if it differs.", config.draw, size, config.board)
    if not config.input:
        return
    picture = config.output.with_name(f"{config.output.stem}_coverage.png")
    _check_output(config.output, (".toml",), config.overwrite)
    folder = OutputFolder(config.output.parent, config.overwrite)
    folder.check_free([picture.name])
    videos = list(map(index_video, find_videos(config.input)))
    sizes = {name: (video.width, video.height) for name, video in zip(_camera_names(videos), videos, strict=True)}
    floor = list(map(index_video, find_videos(config.floor))) if isinstance(config.floor, list) else []
    if isinstance(config.floor, int) and not 0 <= config.floor < (count := min(each.frame_count for each in videos)):
        raise InputError(f"floor is {config.floor}, but the videos' frames go from 0 to {count - 1}.")
    frames, search = _frames_to_search(videos, config.frames), BoardSearch(videos, board)
    corners = search(np.transpose([frames] * len(videos)))
    if np.isfinite(corners[..., 0]).mean(axis=2).max() < _WELL_SEEN:
        _check_description(config.board, board, better_description(videos, frames, board), corners)
    found = fit_cameras(search, frames, sizes, board, **config.model_dump(include={"lens", "distortions", "max_error"}))
    cameras = found.cameras
    if config.floor is not None:
        lying = (
            search(np.full((1, len(videos)), config.floor))[0]
            if isinstance(config.floor, int)
            else _lying(floor, sizes, board)
        )
        cameras = on_the_floor(cameras, lying, board, _MOVED * config.max_error)
    with folder.lock(config.output.name), folder.staged(config.output.name) as staging:
        plot_coverage(staging / picture.name, found)
        write_calibration(staging / config.output.name, cameras)
    _log_result(found, board)
    log.info("Wrote %s. %s shows where each camera saw the board.", config.output, picture)


def _check_output(path: Path, suffixes: Sequence[str], overwrite: bool) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must be a file name that ends in {' or '.join(suffixes)}.")
    OutputFolder(path.parent, overwrite).check_free([path.name], keep_own=True)


def _camera_names(videos: Sequence[VideoIndex]) -> list[str]:
    """Return what Anipose's pattern finds in each name, or the part after the last underscore, or the whole stem."""
    stems, pattern = [video.path.stem for video in videos], camera_pattern(videos[0].path.parent)
    by_pattern = [match[1] if pattern and (match := pattern.search(stem)) else "" for stem in stems]
    ends = [stem.rpartition("_")[2] for stem in stems]
    for names in (by_pattern, ends, stems if len(set(ends)) == 1 else []):
        if all(names) and len(set(names)) == len(videos):
            return names
    raise InputError(
        f"input must be one video for each camera, named like board_<camera>.mp4, but is "
        f"{some_of(video.path for video in videos)}."
    )


def _lying(videos: Sequence[VideoIndex], sizes: dict[str, tuple[int, int]], board: Board) -> np.ndarray:
    """Return the (V, C, 2) corners of a `board` that lies still in the `videos` of some of the cameras in `sizes`."""
    corners = np.full((len(sizes), len(board.corners), 2), np.nan)
    for name, video in zip(_camera_names(videos), videos, strict=True):
        if sizes.get(name) != (video.width, video.height):
            raise InputError(
                f"{video.path} must be named after one of the cameras {some_of(sizes)}, and have its size."
            )
        found = BoardSearch([video], board)(np.transpose([_frames_to_search([video], _FLOOR_FRAMES)]))[:, 0]
        corners[list(sizes).index(name)] = max(found[::-1], key=lambda own: np.isfinite(own).sum())
    return corners


def _frames_to_search(videos: Sequence[VideoIndex], most: int) -> list[int]:
    count = min(video.frame_count for video in videos)
    return np.linspace(0, count - 1, min(most, count)).round().astype(int).tolist()


def _check_description(path: Path, board: Board, better: Board | None, corners: np.ndarray) -> None:
    if better:
        changes = [f"{key} = {str(value).lower()}" for key, value in better if value != getattr(board, key)]
        raise InputError(
            f"{path} is not the board in the videos, which fits {', '.join(changes) or 'a higher dict_size'}. "
            "board_x and board_y count squares, and not corners."
        )
    if np.isnan(corners).all():
        raise InputError(
            f"The board of {path} is in none of the frames that were searched. Compare it with the picture that "
            "draw=board.png makes. A board with markers needs marker_length, and a mirrored video hides them. If the "
            "board is seldom in sight, raise frames."
        )


def _log_result(found: Calibration, board: Board) -> None:
    for view, camera in enumerate(found.cameras):
        errors = found.errors[:, view]
        poses = np.isfinite(errors).any(axis=1).sum()
        log.info("%s: median reprojection error %.2f px, in %d poses.", camera.name, np.nanmedian(errors), poses)
    if found.square_length:
        log.info("A square measures %.4g after triangulating, and is %g.", found.square_length, board.square_length)
