"""Joint angles in 3D, with the meanings and the names that Anipose gives them."""

from collections.abc import Mapping, Sequence

import numpy as np

from posefeed.errors import InputError

_KINDS = "flex", "axis", "cross-axis"
_X = np.array([1.0, 0, 0])


def keypoints_in(name: str, angle: Sequence[str]) -> list[str]:
    """Return the keypoints of the `angle` with this `name`, or raise `InputError` if it has no known form."""
    if angle[:1] == ["chain"] and len(angle) > 3:
        return [keypoint.removesuffix("/") for keypoint in angle[1:]]
    if len(angle) == 3 or (len(angle) == 4 and angle[0] in _KINDS):
        return list(angle[-3:])
    raise InputError(
        f"The angle {name} is {list(angle)}, but must be three keypoints, which may follow {', '.join(_KINDS)}, or "
        "else chain and three keypoints or more."
    )


def joint_angles(points: Mapping[str, np.ndarray], angles: Mapping[str, Sequence[str]]) -> dict[str, np.ndarray]:
    """Return the (T,) degrees of the `angles` by name, from each keypoint's (T, 3) `points`. NaN stays NaN."""
    found: dict[str, np.ndarray] = {}
    with np.errstate(invalid="ignore"):  # Two points may coincide.
        for name, angle in angles.items():
            names, kind = keypoints_in(name, angle), angle[0] if len(angle) > 3 else "flex"
            segments = _unit(steps := np.diff([points[keypoint] for keypoint in names], axis=0))
            if kind == "chain":
                found |= _along_chain(names, segments, [-1 if each.endswith("/") else 1 for each in angle[1:]])
            elif kind == "flex":
                found[name] = _between(-segments[0], segments[1])
            elif kind == "axis":
                found[name] = _around(-segments[0], _X, -segments[1])
            else:
                found[name] = _around(_unit(np.cross(*segments)), _X, steps.sum(axis=0))
    return {name: np.degrees(radians) for name, radians in found.items()}


def _along_chain(names: list[str], segments: np.ndarray, signs: list[int]) -> dict[str, np.ndarray]:
    """Each segment has axes of its own: z along it, and y at right angles to it and the next. `signs` turn y over."""
    normals = _unit(np.cross(segments[:-1], segments[1:])) * np.array(signs[1:-1])[:, None, None]
    y, z = normals[0], segments[0]
    found = {
        f"{names[0]}_flex": np.arcsin(z[:, 0].clip(-1, 1)),
        f"{names[0]}_rot": np.arctan2(-y[:, 0], np.cross(y, z)[:, 0]),
        f"{names[0]}_abduct": np.arctan2(-z[:, 1], z[:, 2]),
    }
    for joint in range(1, len(segments)):
        found[f"{names[joint]}_flex"] = signs[joint] * _between(-segments[joint - 1], segments[joint])
        if joint < len(normals):
            found[f"{names[joint]}_rot"] = _around(segments[joint], normals[joint - 1], -normals[joint])
    return found


def _between(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.arccos(np.vecdot(one, other).clip(-1, 1))


def _around(axis: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return the (T,) radians by which `start` turns about the unit `axis` to reach `end`, seen along that axis."""
    along = np.vecdot(start, axis) * np.vecdot(end, axis)
    return np.arctan2(np.vecdot(np.cross(start, end), axis), np.vecdot(start, end) - along)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
