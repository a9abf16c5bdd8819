"""The labels of a project with several cameras, as moments that each camera saw."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from posefeed.errors import InputError, some_of
from posefeed.formats.calibration import calibration_of, cameras_for
from posefeed.formats.labels import Instance, Labels
from posefeed.formats.sessions import session_of
from posefeed.geometry.cameras import Camera
from posefeed.geometry.triangulation import disagreeing_camera, median_error, triangulate

log = logging.getLogger(__name__)


def moment_of(instance: Instance) -> tuple[str, str]:
    """Return the session of an `instance` and its frame's name there. All views and animals of a moment share both."""
    image = instance.image
    session = image.session
    if instance.view:
        folders, slash, name = session.rpartition(os.sep)
        session = folders + slash + (session_of(name, instance.view) or name)
    return session, image.path.name if image.frame is None else str(image.frame)


def session_name(instance: Instance) -> str:
    """Return the name of an `instance`'s session without its folders, which is what a calibration is named after."""
    return Path(moment_of(instance)[0]).name


def moment_rows(labels: Labels, views: Sequence[str]) -> np.ndarray:
    """Return (moments, V) row numbers of the `labels`, for each animal and moment that has all of the V `views`."""
    found: dict[object, dict[str | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, instance in enumerate(labels.instances):
        found[moment_of(instance), instance.individual][instance.view].append(row)
    # A row is there several times if the set is repeated.
    whole = [rows for by_view in found.values() for rows in zip(*(by_view[view] for view in views), strict=False)]
    return np.array(whole, dtype=int).reshape(-1, len(views))


def by_moment(labels: Labels, views: Sequence[str]) -> Labels:
    """Return the `labels` with each moment's `views` in consecutive rows. Incomplete moments are left out."""
    rows = moment_rows(labels, views).ravel().tolist()
    if lonely := [labels.instances[row].origin for row in sorted(set(range(len(labels))) - set(rows))]:
        if not rows:
            raise InputError(f"No moment has labels in all of the views {', '.join(views)}: {some_of(lonely, 2)}.")
        log.warning("Left out, since some view of their moment has no instance: %s.", some_of(lonely, 3))
    return labels.take(rows)


@dataclass(frozen=True)
class Agreement:
    """How well 2D points agree with the calibrations.

    Attributes:
        errors: Reprojection errors in pixels, one for each view of each point that two views or more have.
        culprits: For each calibration file that has one, the name of the camera that disagrees with the others.
    """

    errors: np.ndarray
    culprits: dict[Path, str]

    @property
    def median(self) -> float | None:
        """The median reprojection error in pixels, or None if no point could be triangulated."""
        return median_error(self.errors)


class Rig:
    """A project's views, and the cameras of those sessions that have a calibration.

    The `calibrations` are Anipose TOML files, each named after its session or `calibration.toml`.
    """

    def __init__(self, views: Sequence[str] = (), calibrations: Sequence[Path] = ()) -> None:
        self.views = list(views)
        self.calibrations = list(calibrations) if len(views) > 1 else []
        self._read = cache(lambda path: cameras_for(path, views))

    def cameras(self, session: str) -> list[Camera] | None:
        """Return the cameras of the `session` with this name in the order of the views, or None if it has none."""
        path = calibration_of(session, self.calibrations)
        return self._read(path) if path else None

    def agreement(self, labels: Labels, points: np.ndarray) -> Agreement:
        """Triangulate points and measure their reprojection errors.

        Args:
            labels: Say which moment and view each of the N rows belongs to.
            points: (N, K, 2) in source pixels: the labels' own points, or predictions for them.
        """
        moments = defaultdict(list)
        for rows in moment_rows(labels, self.views) if self.calibrations else ():
            moments[calibration_of(session_name(labels.instances[rows[0]]), self.calibrations)].append(rows)
        seen = {path: points[np.array(rows)] for path, rows in moments.items() if path}
        errors = np.concatenate([[], *(triangulate(self._read(path), seen[path]).view_errors.ravel() for path in seen)])
        culprits = {path: disagreeing_camera(self._read(path), seen[path]) for path in seen}
        return Agreement(errors[np.isfinite(errors)], {path: name for path, name in culprits.items() if name})


def bad_camera_message(calibration: Path, camera: str) -> str:
    """Return the warning that the `camera` with this name disagrees with the others in the `calibration` file."""
    return (
        f"{calibration}: the camera {camera!r} disagrees with the others. Calibrate it again, or check that its "
        "frames are in step with theirs."
    )
