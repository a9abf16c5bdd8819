"""The settings by which a session's 3D points are found and expressed."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from posefeed.errors import InputError, some_of
from posefeed.formats.anipose import AniposeProject
from posefeed.geometry.angles import keypoints_in
from posefeed.geometry.axes import Axis

_LEAST_CONFIDENCE = 0.1


@dataclass(frozen=True, kw_only=True)
class Triangulator:
    """What a `Reconstruction` follows.

    Attributes:
        min_confidence: 2D points below it are not used. None is 0.1, and leaves a postprocess its own choice.
        max_error: The distance in pixels from its reprojection beyond which a view is dropped, if two others remain.
            A point whose last two views are that far off is blank. A third of it is accepted as a session's median.
        limbs: The pairs of keypoints that a postprocess holds at a steady distance.
        axes: As in `axes_from`.
        reference_point: The keypoint that becomes the origin.
        angles: The joint angles to write, as `joint_angles` takes them.
        refuse: Raise `InputError` if a calibration does not fit a session. Otherwise its points are left blank.
    """

    min_confidence: float | None = None
    max_error: float = 15
    limbs: Sequence[tuple[str, str]] | None = None
    axes: Sequence[Axis] | None = None
    reference_point: str | None = None
    angles: Mapping[str, Sequence[str]] | None = None
    refuse: bool = False

    @property
    def least_confidence(self) -> float:
        """The confidence that a 2D point needs for the raw 3D file."""
        return _LEAST_CONFIDENCE if self.min_confidence is None else self.min_confidence

    def following(self, project: AniposeProject) -> Self:
        """Return it with the limbs, the axes and the angles of an Anipose `project`, unless it has its own."""
        theirs: dict[str, Any] = project.triangulation.model_dump(include={"axes", "reference_point"})
        theirs |= {"limbs": project.triangulation.constraints, "angles": project.angles}
        return replace(self, **{key: value for key, value in theirs.items() if value and getattr(self, key) is None})

    def body_settings(self) -> dict[str, Any]:
        """Return those of the limbs, the axes and the angles that are given, as JSON values."""
        own = {key: asdict(self)[key] for key in ("limbs", "axes", "reference_point", "angles")}
        return json.loads(json.dumps({key: value for key, value in own.items() if value is not None}))

    def check(self, keypoints: Collection[str]) -> None:
        """Raise `InputError` unless the limbs, the axes and the angles can be made from these `keypoints`."""
        check_limbs(self.limbs, keypoints)
        _check_names("triangulation.axes", [name for _, *ends in self.axes or [] for name in ends], keypoints)
        _check_names("triangulation.reference_point", list(filter(None, [self.reference_point])), keypoints)
        for name, angle in (self.angles or {}).items():
            _check_names(f"The angle {name}", keypoints_in(name, angle), keypoints)
        if len({axis for axis, _, _ in self.axes or []}) == 1:
            raise InputError("triangulation.axes needs two of x, y and z, as in [[x,tail,nose],[z,paw,back]].")


def check_limbs(limbs: Sequence[tuple[str, str]] | None, keypoints: Collection[str]) -> None:
    """Raise `InputError` unless each of the `limbs` joins two of these `keypoints`."""
    _check_names("limbs", [name for limb in limbs or [] for name in limb], keypoints)
    if loops := [first for first, second in limbs or [] if first == second]:
        raise InputError(f"limbs joins {loops[0]} to itself.")


def _check_names(what: str, names: list[str], keypoints: Collection[str]) -> None:
    if unknown := [name for name in names if name not in keypoints]:
        raise InputError(f"{what} names {unknown[0]!r}, but the keypoints are {some_of(keypoints, 40)}.")
