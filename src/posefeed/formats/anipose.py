"""What the `config.toml` of an Anipose project says about its files and its 3D points."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from posefeed.errors import InputError
from posefeed.formats.text import read_text

_MOST_NESTING = 5
_OWN_WORDS = re.compile(
    rb"cam_regex|\[(cameras\.|pipeline\]|filter\]|triangulation\]|angles\])"
)  # Other programs use the file's name too.


class _Folders(BaseModel):
    videos_raw: str = "videos-raw"
    pose_2d: str = "pose-2d"
    pose_2d_filter: str = "pose-2d-filtered"
    calibration_results: str = "calibration"


class _Filter(BaseModel):
    enabled: bool = False


class _Camera(BaseModel):
    offset: Annotated[list[FiniteFloat], Field(min_length=2)] = [0, 0]  # A width and a height may follow.


class _Triangulation(BaseModel):
    cam_regex: re.Pattern[str] | None = None
    score_threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    optim: bool = False
    constraints: list[tuple[str, str]] = []
    axes: list[tuple[Literal["x", "y", "z"], str, str]] = []
    reference_point: str | None = None


class AniposeProject(BaseModel):
    """The tables that posefeed follows. `root` is the folder of `config.toml`, or None outside a project."""

    root: Path | None = None
    pipeline: _Folders = _Folders()
    filter: _Filter = _Filter()
    cameras: dict[str, _Camera] = {}
    triangulation: _Triangulation = _Triangulation()
    angles: dict[str, list[str]] = {}


def project_near(files: Iterable[Path]) -> AniposeProject:
    """Return the first project that one of the `files` lies in, or else Anipose's defaults."""
    return next((project for file in files if (project := _project_of(file.parent)).root), AniposeProject())


def camera_pattern(folder: Path) -> re.Pattern[str] | None:
    """Return the `cam_regex` of the Anipose project that `folder` lies in, or None. Its first group is the camera."""
    project = _project_of(folder)
    if (pattern := project.triangulation.cam_regex) and not pattern.groups:
        raise InputError(
            f"The cam_regex in {project.root}/config.toml needs brackets around the camera's name: '-cam([A-Z])'."
        )
    return pattern


def camera_offsets(folder: Path) -> dict[str, tuple[float, float]]:
    """Return, by camera, where the videos of the project that `folder` lies in begin in the calibrated picture."""
    offsets = {name: (camera.offset[0], camera.offset[1]) for name, camera in _project_of(folder).cameras.items()}
    return {name: offset for name, offset in offsets.items() if any(offset)}


def pose_folders(session: Path) -> list[Path]:
    """Return the folders in which a `session` may have 2D tracks. The filtered ones come first, if they are in use."""
    project = _project_of(session)
    filtered = [session / project.pipeline.pose_2d_filter] if project.filter.enabled else []
    return [*filtered, session / project.pipeline.pose_2d]


def video_folder(session: Path) -> Path:
    """Return the folder in which a `session` may have its videos."""
    return session / _project_of(session).pipeline.videos_raw


def calibration_files(session: Path) -> list[Path]:
    """Return the calibration of a `session`, or none. Sessions may share one that lies higher up in their project."""
    project = _project_of(session)
    above = [each for each in session.resolve().parents if project.root and each.is_relative_to(project.root)]
    files = (place / project.pipeline.calibration_results / "calibration.toml" for place in [session, *above])
    return [file for file in files if file.is_file()][:1]


def _project_of(folder: Path) -> AniposeProject:
    """Outside a project, everything is as Anipose has it by default."""
    for place in [folder.absolute(), *folder.absolute().parents[:_MOST_NESTING]]:
        path = place / "config.toml"
        if path.is_file() and _OWN_WORDS.search(path.read_bytes().replace(b"\0", b"")):
            try:
                settings = tomllib.loads(read_text(path, "Anipose configuration"))
                return AniposeProject.model_validate(settings | {"root": place.resolve()})
            except tomllib.TOMLDecodeError as error:
                raise InputError(f"The Anipose configuration {path} is not valid TOML: {error}.") from None
            except ValidationError as error:
                first = error.errors()[0]
                key = ".".join(map(str, first["loc"]))
                raise InputError(f"The {key} in {path} cannot be used: {first['msg'].lower()}.") from None
    return AniposeProject()
