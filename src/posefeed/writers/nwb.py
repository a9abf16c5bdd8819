"""Tracks in Neurodata Without Borders, for an archive such as DANDI, through pynwb and its extension ndx-pose."""

import json
import logging
import re
import uuid
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from pydantic import ConfigDict

from posefeed import __version__
from posefeed.core.extras import import_extra
from posefeed.core.sharing import without_folders
from posefeed.errors import InputError, some_of
from posefeed.formats.hdf5 import built_in_memory
from posefeed.tracks import UNIQUE, PoseTracks

log = logging.getLogger(__name__)

_UNKNOWN_START = datetime(1970, 1, 1, tzinfo=UTC)  # NWB requires a time, and its checker knows this one for a blank.
_RESERVED = ("description", "scorer", "source_software", "dimensions", "device")
_EVEN = 1e-6  # Seconds.
_OF_ONE_RECORDING = ("subject_id", "session_id", "session_start_time")


@dataclass(frozen=True, kw_only=True)
class SessionDetails:
    """What only the experimenter knows of a recording. The names are those of pynwb's `NWBFile`.

    Attributes:
        session_start_time: The time of the video's first frame, with its time zone.
    """

    __pydantic_config__ = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    session_start_time: datetime | None = None
    session_description: str | None = None
    session_id: str | None = None
    experiment_description: str | None = None
    experimenter: list[str] | str | None = None
    institution: str | None = None
    lab: str | None = None
    keywords: list[str] | None = None

    def __post_init__(self) -> None:
        if (start := self.session_start_time) and (not start.tzinfo or start.year <= _UNKNOWN_START.year):
            raise InputError("session_start_time needs a date, a time and a timezone: 2026-03-01T14:30:00+01:00.")


@dataclass(frozen=True, kw_only=True)
class SubjectDetails:
    """What only the experimenter knows of the animal. The names are those of pynwb's `Subject`."""

    __pydantic_config__ = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    subject_id: str | None = None
    species: str | None = None
    sex: str | None = None
    age: str | None = None
    strain: str | None = None
    description: str | None = None

    def __post_init__(self) -> None:
        if self.sex not in (None, "F", "M", "O", "U", "XX", "XO"):
            raise InputError(f"sex is {self.sex!r}, but NWB has F, M, O for other and U for unknown.")
        if self.age and not self.age.lstrip("/").startswith("P"):
            raise InputError(f"age is {self.age!r}, but NWB writes 90 days as P90D, and 12 weeks as P12W.")


@dataclass(frozen=True)
class Body:
    """The K points of one animal, or those that belong to none, in T frames.

    Attributes:
        name: The animal's name, or "" for a file's only one.
        keypoint_names: The K names.
        skeleton: Pairs of them that are joined by a line.
        values: (T, K, 3) x, y and confidence, or (T, K, 4) with z.
    """

    name: str
    keypoint_names: Sequence[str]
    skeleton: Sequence[tuple[str, str]]
    values: np.ndarray


def import_nwb() -> tuple[Any, Any]:
    """Return pynwb and ndx-pose, or raise an error that says how to install them."""
    return import_extra("pynwb", "nwb", "Writing NWB"), import_extra("ndx_pose", "nwb", "Writing NWB")


@dataclass
class NwbWriter:
    """A `Writer` of `<video>.nwb` and `<session>_3d.nwb`.

    Attributes:
        session: What the user says of the recording.
        subject: What the user says of the animal.
        unit_3d: The unit of the calibration's board, such as "millimeters".
    """

    session: SessionDetails = field(default_factory=SessionDetails)
    subject: SubjectDetails = field(default_factory=SubjectDetails)
    unit_3d: str | None = None
    suffix, takes_3d = ".nwb", True

    def __post_init__(self) -> None:
        import_nwb()

    def write(self, tracks: PoseTracks, path: Path) -> None:
        """Write `tracks` to `path`, with a `PoseEstimation` for each animal."""
        names = tracks.individuals if len(tracks.individuals) > 1 else [""]
        animals = zip(names, tracks.table().swapaxes(0, 1), strict=True)
        bodies = [Body(name, tracks.keypoint_names, tracks.skeleton, values) for name, values in animals]
        if tracks.unique_points is not None:
            bodies.append(Body(UNIQUE, tracks.unique_parts, [], tracks.unique_points))
        unit, origin = "pixels", "(0, 0) is the centre of the video's top left pixel. x runs to the right, and y down."
        if tracks.dimensions == 3:
            is_calibrations = tracks.axes is None or np.array_equal(tracks.axes, np.eye(3, 4))
            axes = "the cameras' calibration file" if is_calibrations else "some of the keypoints' usual places"
            unit, origin = self.unit_3d or "the calibration board's unit", f"The origin and the axes are from {axes}."
        self._write(path, bodies, tracks, unit, origin)

    def _write(self, path: Path, bodies: list[Body], tracks: PoseTracks, unit: str, origin: str) -> None:
        times = tracks.time
        if times is None:
            raise InputError(
                f"{path.name} needs each frame's time, which is unknown. Use `posefeed convert` with video=FILE or "
                "frames_per_second=N."
            )
        videos = [tracks.video] if tracks.video else list(tracks.cameras_videos)
        sources = without_folders({"videos": videos, "model": tracks.model})
        if len(named := tracks.columns.individuals) == 1:
            sources["individual"] = named[0]
        provenance = f"Poses that were estimated from video. What is known of their source: {json.dumps(sources)}"
        pynwb, ndx = import_nwb()
        if not self.session.session_start_time:
            log.warning(
                "%s gives 1970 as its start, since writers.nwb.session.session_start_time is not set.", path.name
            )
        blanks = {"session_start_time": _UNKNOWN_START, "session_description": "Pose tracks of one recording."}
        file = pynwb.NWBFile(identifier=str(uuid.uuid4()), **blanks | _known(self.session))
        if _known(self.subject):
            file.subject = pynwb.file.Subject(**_known(self.subject))
        module, skeletons = file.create_processing_module("behavior", "Poses that were estimated from video."), []
        for body, suffix in zip(bodies, _nwb_names([body.name for body in bodies]), strict=True):
            names, suffix = _nwb_names(body.keypoint_names), suffix and f"_{suffix}"
            edges = np.array([list(map(body.keypoint_names.index, pair)) for pair in body.skeleton], np.uint32)
            owner = file.subject if body.name in ("", self.subject.subject_id) else None
            skeletons.append(
                ndx.Skeleton(name=f"Skeleton{suffix}", nodes=names, edges=edges if len(edges) else None, subject=owner)
            )
            series = [
                ndx.PoseEstimationSeries(
                    name=name,
                    description=f"The position of {body.keypoint_names[k]}, which is NaN where it was not found.",
                    data=pynwb.H5DataIO(body.values[:, k, :-1], compression="gzip"),
                    confidence=pynwb.H5DataIO(body.values[:, k, -1], compression="gzip"),
                    confidence_definition="The confidence of the model that placed the point.",
                    unit=unit,
                    reference_frame=origin,
                    **_timing(times),
                )
                for k, name in enumerate(names)
            ]
            module.add(
                ndx.PoseEstimation(
                    name=f"PoseEstimation{suffix}",
                    pose_estimation_series=series,
                    description=provenance,
                    source_software="posefeed",
                    source_software_version=__version__,
                    skeleton=skeletons[-1],
                )
            )
        module.add(ndx.Skeletons(skeletons=skeletons))
        module.add(
            pynwb.TimeSeries(
                name="frame_index",
                description="Each pose's frame in the video, counted from 0.",
                data=pynwb.H5DataIO(tracks.frame_index, compression="gzip"),
                unit="frames",
                **_timing(times),
            )
        )
        with (
            built_in_memory(path) as output,
            h5py.File(output, "w") as opened,
            pynwb.NWBHDF5IO(file=opened, mode="w") as io,
        ):
            io.write(file)


def check_one_recording(writers: Iterable[object], recordings: Collection[str]) -> None:
    """Raise `InputError` if one of the `writers` would give one recording's details to all these `recordings`."""
    for writer in writers:
        if isinstance(writer, NwbWriter) and len(recordings) > 1:
            given = _known(writer.subject) | _known(writer.session)
            if own := [name for name in _OF_ONE_RECORDING if name in given]:
                raise InputError(
                    f"writers.nwb has {' and '.join(own)} of one recording, but input has {len(recordings)}: "
                    f"{some_of(recordings)}. Give each its own, with `posefeed convert input=FILE to=nwb`."
                )


def _known(details: SessionDetails | SubjectDetails) -> dict[str, Any]:
    return {name: value for name, value in asdict(details).items() if value is not None}


def _timing(times: np.ndarray) -> dict[str, Any]:
    """NWB asks for a rate where the `times` are evenly spaced."""
    if len(times) > 1 and times[-1] > times[0] and np.ptp(np.diff(times)) < _EVEN:
        return {"starting_time": float(times[0]), "rate": float((len(times) - 1) / (times[-1] - times[0]))}
    return {"timestamps": times.astype(float)}


def _nwb_names(names: Sequence[str]) -> list[str]:
    """NWB allows no slash or colon in a name, and no name that one of its own fields has."""
    allowed = [re.sub(r"[/\\:]", "_", name) + "_" * (name in _RESERVED) for name in names]
    if len(set(allowed)) < len(allowed):
        raise InputError(f"NWB allows no slash or colon, and without them these names collide: {', '.join(names)}.")
    return allowed
