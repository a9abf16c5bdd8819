"""Tracks as NWB files, for an archive such as DANDI."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from posefeed.errors import InputError
from posefeed.formats.nwb import Body, SessionDetails, SubjectDetails, import_nwb, write_nwb
from posefeed.formats.tracks_3d import Tracks3D
from posefeed.tracks import UNIQUE, PoseTracks


@dataclass
class NwbWriter:
    """A `Writer` of `<video>.nwb`, and a `Writer3D` of `<session>_3d.nwb`.

    Attributes:
        session: What the user says of the recording.
        subject: What the user says of the animal.
        unit_3d: The unit of the calibration's board, such as "millimeters".
    """

    session: SessionDetails = field(default_factory=SessionDetails)
    subject: SubjectDetails = field(default_factory=SubjectDetails)
    unit_3d: str | None = None
    suffix = ".nwb"

    def __post_init__(self) -> None:
        import_nwb()

    def write(self, tracks: PoseTracks, path: Path) -> None:
        """Write `tracks` to `path`, with a `PoseEstimation` for each animal."""
        names = tracks.individuals if len(tracks.individuals) > 1 else [""]
        animals = zip(names, tracks.table().swapaxes(0, 1), strict=True)
        bodies = [Body(name, tracks.keypoint_names, tracks.skeleton, values) for name, values in animals]
        if tracks.unique_points is not None:
            bodies.append(Body(UNIQUE, tracks.unique_parts, [], tracks.unique_points))
        origin = "(0, 0) is the centre of the video's top left pixel. x runs to the right, and y down."
        self._write(path, bodies, tracks.time, [tracks], "pixels", origin)

    def write_3d(
        self, animals: Mapping[str, Tracks3D], times: np.ndarray | None, views: Sequence[PoseTracks], path: Path
    ) -> None:
        """Write the `animals`, by name, at (T,) `times` in seconds to `path`. `views` are their 2D tracks, if known."""
        skeleton = views[0].skeleton if views else []
        bodies = [Body(name, each.keypoint_names, skeleton, each.values) for name, each in animals.items()]
        origin = "The origin and the axes are those of the cameras' calibration file."
        self._write(path, bodies, times, views, self.unit_3d or "the calibration board's unit", origin)

    def _write(
        self,
        path: Path,
        bodies: list[Body],
        times: np.ndarray | None,
        views: Sequence[PoseTracks],
        unit: str,
        origin: str,
    ) -> None:
        if times is None:
            raise InputError(
                f"{path.name} needs each frame's time, which is unknown. Use `posefeed convert` with video=FILE or "
                "frames_per_second=N."
            )
        sources = {
            "videos": [str(view.video) for view in views if view.video],
            "model": views[0].model if views else None,
        }
        provenance = f"Poses that were estimated from video. What is known of their source: {json.dumps(sources)}"
        write_nwb(
            path,
            bodies,
            times,
            session=self.session,
            subject=self.subject,
            unit=unit,
            reference_frame=origin,
            provenance=provenance,
        )
