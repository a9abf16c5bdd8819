"""The labels of a project with several cameras, as moments that each camera saw."""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from posefeed.errors import InputError, PosefeedError, some_of
from posefeed.formats.calibration import calibration_of
from posefeed.formats.images import image_size
from posefeed.formats.labels import Instance, Labels
from posefeed.formats.rigs import bad_camera_message, read_rig
from posefeed.formats.sessions import files_by_session, session_of
from posefeed.geometry.rigs import RigFit
from posefeed.geometry.triangulation import median_error, triangulate
from posefeed.video.index import index_video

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
        faults: A sentence on each calibration or camera that does not fit the labels, and is not used.
    """

    errors: np.ndarray
    culprits: dict[Path, str]
    faults: list[str]

    @property
    def median(self) -> float | None:
        """The median reprojection error in pixels, or None if no point could be triangulated."""
        return median_error(self.errors)


class Rig:
    """A project's views, and the cameras of those sessions that have a calibration.

    The `calibrations` are Anipose TOML files, each named after its session or `calibration.toml`. The `videos` say
    what size each session's unlabelled frames have.
    """

    def __init__(
        self, views: Sequence[str] = (), calibrations: Sequence[Path] = (), videos: Sequence[Path] = ()
    ) -> None:
        self.views = list(views)
        self.calibrations = list(calibrations) if len(views) > 1 else []
        self._videos = videos

    def fits(self, labels: Labels) -> dict[str, RigFit]:
        """Return the cameras of each calibrated session of the `labels`, adapted to its images and judged by them."""
        points, found = labels.keypoints + corners_of(labels), {}
        for session, (path, rows) in self._sessions(labels).items():
            sizes = [_frame_size(labels.instances[row]) for row in rows[0]]
            found[session] = read_rig(path, self.views, sizes, list(points[rows.T][:, :, None]))
        return found

    def video_fit(self, session: str, fits: Mapping[str, RigFit]) -> RigFit | None:
        """Return the cameras of a `session`'s videos, or None if it has none. `fits` are those of the labels."""
        if not (path := calibration_of(session, self.calibrations)):
            return None
        alike = (fit for other, fit in fits.items() if calibration_of(other, self.calibrations) == path)
        fit = fits.get(session) or next(alike, None) or read_rig(path, self.views, [None] * len(self.views))
        files = files_by_session(self._videos, self.views).get(session, {})
        videos = [index_video(files[view][0]) for view in self.views if view in files]
        return fit.at_sizes([(each.width, each.height) for each in videos]) if len(videos) == len(self.views) else fit

    def agreement(self, labels: Labels, points: np.ndarray) -> Agreement:
        """Triangulate points and measure their reprojection errors.

        Args:
            labels: Say which moment and view each of the N rows belongs to, and whether the cameras can be trusted.
            points: (N, K, 2) in source pixels: the labels' own points, or predictions for them.
        """
        fits, points = self.fits(labels), points + corners_of(labels)
        errors, culprits, faults = np.empty(0), {}, {}
        for session, (path, rows) in self._sessions(labels).items():
            fit = fits[session]
            if fit.problem:
                faults[path] = f"{path} does not fit the labels of {session}, and is not used for them: {fit.problem}"
            elif fit.culprit:
                culprits[path], faults[path] = fit.culprit, bad_camera_message(path, fit.culprit)
            errors = np.append(errors, triangulate(fit.cameras, points[rows], fit.usable[:, None]).view_errors)
        return Agreement(errors[np.isfinite(errors)], culprits, list(faults.values()))

    def _sessions(self, labels: Labels) -> dict[str, tuple[Path, np.ndarray]]:
        """Return each calibrated session's file, and its (moments, V) rows."""
        moments = defaultdict(list)
        for rows in moment_rows(labels, self.views) if self.calibrations else ():
            moments[session_name(labels.instances[rows[0]])].append(rows)
        paths = {session: calibration_of(session, self.calibrations) for session in moments}
        return {session: (path, np.array(moments[session])) for session, path in paths.items() if path}


def corners_of(labels: Labels) -> np.ndarray:
    """Return the (N, 1, 2) pixels at which the `labels`' images begin in their videos' frames."""
    return np.array([each.cut.region[:2] if each.cut else (0, 0) for each in labels.instances]).reshape(-1, 1, 2)


def _frame_size(instance: Instance) -> tuple[int, int] | None:
    """Return the width and height of the frame that an instance's image shows, or shows a part of."""
    try:
        size = instance.cut.frame_size if instance.cut else image_size(instance.image)
    except PosefeedError:  # An image that cannot be read is reported when the dataset is checked.
        return None
    return size[::-1] if size else None
