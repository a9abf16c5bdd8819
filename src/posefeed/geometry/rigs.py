"""Whether calibrated cameras fit the points that were found in their pictures, and how they are made to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from posefeed.geometry.cameras import Camera
from posefeed.geometry.triangulation import good_error, triangulate

_USUAL_SCALES = 1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 4, 4 / 3, 3 / 2, 2, 3, 4
_BETTER, _FAR_BETTER = 2, 4  # Ratios of two errors.
_EXACT = 0.1  # Pixels. Smaller errors count as equal.
_MOST_OUTSIDE = 0.02  # The share of a view's points that may lie outside its picture.

_Size = tuple[int, int]
_Points = Sequence[np.ndarray]  # Each view's (N, A, K, 2) pixels. A may differ, and the animals' order means nothing.


@dataclass(frozen=True)
class RigFit:
    """A calibration, as it applies to one session.

    Attributes:
        cameras: The V cameras, in the pixels of the session's pictures.
        culprit: The name of a camera that disagrees with the others, and is not to be used.
        problem: Why the calibration cannot be used at all, and the remedy.
    """

    cameras: list[Camera]
    culprit: str | None = None
    problem: str | None = None

    @property
    def usable(self) -> np.ndarray:
        """Whether each of the (V,) cameras may be used."""
        return np.array([not self.problem and camera.name != self.culprit for camera in self.cameras])

    def at_sizes(self, sizes: Sequence[_Size]) -> Self:
        """Return the fit for the same pictures, scaled to these widths and heights."""
        pairs = list(zip(self.cameras, sizes, strict=True))
        if not _keep_their_shapes(pairs):
            return replace(self, problem="the pictures have another shape than the calibrated ones.")
        return replace(self, cameras=[camera.resized(size) for camera, size in pairs])


def fit_rig(cameras: Sequence[Camera], sizes: Sequence[_Size | None], points: _Points, tolerance: float = 0) -> RigFit:
    """Adapt the cameras to pictures that were resized or cropped since the calibration, and judge them by the points.

    Args:
        cameras: The V cameras, as they were calibrated.
        sizes: The width and height of each view's pictures, where that is known.
        points: Each view's (N, A, K, 2) pixels at the same N moments, NaN where absent. A may differ between views.
        tolerance: A median reprojection error in pixels that is accepted, even if it is over twice a good rig's.
    """
    if (sized := _at_sizes(cameras, sizes, points)) is None:
        camera, size = next((c, size) for c, size in zip(cameras, sizes, strict=True) if size and size != c.size)
        return RigFit(
            list(cameras),
            problem=f"{camera.name} was calibrated at {_text(camera.size)}, but its pictures are {_text(size)}, and "
            "the points do not show how they were cut or scaled. Calibrate with the cameras set as for the recording.",
        )
    if scaled := _at_usual_scale(sized, [size is None for size in sizes], points):
        if len(cameras) == 2:  # Their rays may meet by chance.
            return RigFit(
                sized,
                problem=f"the points fit videos of {_text(scaled[0].size)} far better than the calibrated "
                f"{_text(sized[0].size)}. Put the videos beside the tracks, so that their size can be read.",
            )
        sized = scaled
    error, limit = misfit(sized, points), max(2 * good_error(sized), tolerance)
    if culprit := _culprit(sized, points, error):
        return RigFit(sized, culprit)
    if error > limit:
        cause = f"a median of {error:.1f} px apart" if np.isfinite(error) else "behind the cameras"
        return RigFit(
            sized,
            problem=f"the views' points meet {cause}. Check that the cameras have the right names and have not moved, "
            "and that the videos are in step and have the calibrated size.",
        )
    return RigFit(sized)


def misfit(cameras: Sequence[Camera], points: _Points) -> float:
    """Return the median reprojection error in pixels of each view's (N, A, K, 2) `points`, or NaN if none has two.

    No view is dropped, and a point behind a camera counts as infinitely wrong.
    """
    found = triangulate(cameras, _paired(cameras, points))
    errors = np.where(found.is_behind[:, None], np.inf, found.view_errors)[np.isfinite(found.view_errors)]
    return max(float(np.median(errors)), _EXACT) if len(errors) else np.nan


def _paired(cameras: Sequence[Camera], points: _Points) -> np.ndarray:
    """Return (M, V, K, 2): each animal of the view that sees the fewest, with its best match in each other view."""
    if all(view.shape[1] == 1 for view in points):
        return np.hstack(points)
    counts = [np.isfinite(view).any(axis=(2, 3)).sum() or np.inf for view in points]
    first = int(np.argmin(counts))
    own, matched = points[first], []
    for camera, view in zip(cameras, points, strict=True):
        if camera is not cameras[first]:
            pairs = np.stack(np.broadcast_arrays(own[:, :, None], view[:, None]), axis=3)
            errors = triangulate([cameras[first], camera], pairs.reshape(-1, *pairs.shape[3:])).errors
            costs = np.ma.masked_invalid(errors).mean(axis=1).filled(np.inf).reshape(pairs.shape[:3])
            view = np.take_along_axis(view, costs.argmin(axis=2)[..., None, None], axis=1)
        matched.append(view.reshape(-1, *view.shape[2:]))
    return np.stack(matched, axis=1)


def _at_sizes(cameras: Sequence[Camera], sizes: Sequence[_Size | None], points: _Points) -> list[Camera] | None:
    """Return the cameras scaled to these sizes, or cut at the corner or about the middle. None if in doubt."""
    pairs = [(camera, size or camera.size) for camera, size in zip(cameras, sizes, strict=True)]
    options = [
        [camera.resized(size) for camera, size in pairs],
        [camera.cropped((0, 0), size) for camera, size in pairs],
        [camera.cropped(tuple(np.subtract(camera.size, size) / 2), size) for camera, size in pairs],
    ]
    scales = np.array([np.divide(size, camera.size) for camera, size in pairs])
    if (scales == 1).all():
        return list(cameras)
    errors = np.array([misfit(option, points) for option in options])
    best, second = np.sort(errors)[:2]
    if np.isnan(best) or np.allclose(scales, 1, atol=0.01):
        return options[errors.argmin()]
    if _keep_their_shapes(pairs) and errors[0] <= _BETTER * best:
        return options[0]
    chosen = options[errors.argmin()]
    return chosen if _BETTER * best < second and best < good_error(chosen) else None


def _keep_their_shapes(pairs: Sequence[tuple[Camera, _Size]]) -> bool:
    return all(np.isclose(size[0] / size[1], camera.size[0] / camera.size[1], rtol=0.01) for camera, size in pairs)


def _at_usual_scale(cameras: list[Camera], is_unknown: Sequence[bool], points: _Points) -> list[Camera] | None:
    """Return the cameras with those of unknown size at a scale at which the points fit far better, if there is one."""
    if not any(is_unknown) or not (error := misfit(cameras, points)) > _FAR_BETTER * _EXACT:
        return None
    options = [
        [
            camera.resized((round(scale * camera.size[0]), round(scale * camera.size[1]))) if unknown else camera
            for camera, unknown in zip(cameras, is_unknown, strict=True)
        ]
        for scale in _USUAL_SCALES
    ]
    fitting = ((misfit(option, points), option) for option in options if all(map(_holds, option, points)))
    least, best = min(fitting, key=lambda pair: pair[0], default=(np.inf, cameras))
    return best if _FAR_BETTER * least < error and least < good_error(best) else None


def _holds(camera: Camera, points: np.ndarray) -> bool:
    return (points > camera.size).any(axis=-1).sum() <= _MOST_OUTSIDE * np.isfinite(points[..., 0]).sum()


def _culprit(cameras: list[Camera], points: _Points, error: float) -> str | None:
    """Return the camera without which the rest agree well, and far better than without any other."""
    if len(cameras) < 3 or not error > good_error(cameras):
        return None
    errors = np.array(
        [misfit([*cameras[:v], *cameras[v + 1 :]], [*points[:v], *points[v + 1 :]]) for v in range(len(cameras))]
    )
    best, second = np.sort(errors)[:2]
    is_clear = best < min(good_error(cameras), error / _FAR_BETTER) and _BETTER * best < second
    return cameras[int(np.nanargmin(errors))].name if is_clear else None


def _text(size: _Size) -> str:
    return f"{size[0]}x{size[1]}"
