"""Camera calibration in Anipose's TOML, which Pose2Sim writes too."""

import json
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from posefeed.core.files import atomic_path, visible
from posefeed.errors import InputError, MissingFileError, some_of
from posefeed.formats.anipose import calibration_files
from posefeed.formats.text import read_text
from posefeed.geometry.cameras import Camera


def read_calibration(path: Path) -> dict[str, Camera]:
    """Return the cameras of the calibration file at `path`, by name."""
    try:
        tables = tomllib.loads(read_text(path, "calibration"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The calibration {path} is not valid TOML: {error}.") from None
    cameras = [_camera(table, key, path) for key, table in tables.items() if _is_camera(table)]
    names = [camera.name for camera in cameras]
    if not cameras:
        raise InputError(f"The calibration {path} has no camera: expected a table with a matrix for each, as [cam_0].")
    if len(set(names)) < len(names):
        raise InputError(f"The calibration {path} uses a camera's name twice: {', '.join(names)}.")
    return dict(zip(names, cameras, strict=True))


def cameras_for(path: Path, views: Sequence[str]) -> list[Camera]:
    """Return the cameras of the calibration file at `path` that have the names in `views`, in that order."""
    cameras = read_calibration(path)
    if lacking := [view for view in views if view not in cameras]:
        raise InputError(f"{path}: no camera is called {some_of(map(repr, lacking))}; it has {', '.join(cameras)}.")
    return [cameras[view] for view in views]


def calibrations_in(folder: Path) -> list[Path]:
    """Return the `calibrations/<session>.toml` and `calibration.toml` files of a project's `folder`."""
    return sorted([*folder.glob("calibrations/[!.]*.toml"), *folder.glob("calibration.toml")])


def calibration_of(session: str, paths: Sequence[Path]) -> Path | None:
    """Return which of the `paths` is named after the `session`, or else `calibration.toml`, or else None."""
    by_stem = {path.stem: path for path in paths}
    return by_stem.get(session) or by_stem.get("calibration")


def write_calibration(path: Path, cameras: Iterable[Camera]) -> None:
    """Write the `cameras` to `path` in Anipose's TOML."""
    lines = []
    for number, camera in enumerate(cameras):
        values = {key: np.asarray(value).tolist() for key, value in vars(camera).items()}
        lines += [
            f"[cam_{number}]",
            *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()),
            "",
        ]
    with atomic_path(path) as partial:
        partial.write_text("\n".join(lines), encoding="utf-8")


def _is_camera(table: Any) -> bool:
    """Anipose numbers the cameras' tables, and Pose2Sim names them. Both have other tables too."""
    return isinstance(table, dict) and not table.keys().isdisjoint(("matrix", "distortions"))


def _camera(table: dict[str, Any], title: str, path: Path) -> Camera:
    where = f"{path}, [{title}]"

    def numbers(key: str, *shapes: tuple[int, ...]) -> np.ndarray:
        try:
            values = np.array(table[key], dtype=float).squeeze()
        except (KeyError, TypeError, ValueError):
            values = np.array(np.nan)
        if values.shape not in shapes or not np.isfinite(values).all():
            raise InputError(f"{where}: {key} must be {' by '.join(map(str, shapes[0]))} finite numbers.")
        return values

    fisheye = bool(table.get("fisheye", False))
    size, matrix = numbers("size", (2,)), numbers("matrix", (3, 3))
    if (size < 1).any() or matrix[0, 0] == 0 or matrix[1, 1] == 0:
        raise InputError(f"{where}: the size must be positive, and the matrix's focal lengths cannot be zero.")
    return Camera(
        name=str(table.get("name", title)),
        size=(int(size[0]), int(size[1])),
        matrix=matrix,
        distortions=numbers("distortions", (4,)) if fisheye else numbers("distortions", (5,), (4,), (8,), (12,), (14,)),
        rotation=numbers("rotation", (3,)),
        translation=numbers("translation", (3,)),
        fisheye=fisheye,
    )


class Calibrations:
    """The calibrations that the user named.

    Args:
        place: One file for all sessions. Or a folder with `<session>.toml` files or a `calibration.toml`, in it, in its
            `calibrations/`, or where Anipose keeps that of a session.
    """

    def __init__(self, place: Path) -> None:
        self._place, self._files = place, [place]
        if place.is_dir():
            self._files = [*calibration_files(place), *calibrations_in(place), *visible(place, "*.toml")]
        if not self._files:
            raise MissingFileError(f"calibration {place} holds no .toml file.")

    def views(self) -> list[str]:
        """Return the names of the first calibration's cameras."""
        return list(read_calibration(self._files[0]))

    def of(self, session: str) -> Path:
        """Return the calibration file of the `session`."""
        path = calibration_of(session, self._files) if self._place.is_dir() else self._place
        if path is None:
            raise MissingFileError(f"calibration {self._place} has neither {session}.toml nor calibration.toml.")
        return path
