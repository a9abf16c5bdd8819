"""Finding every problem of a project before it costs a training run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from posefeed.data.alike import DECODE_ALL_UP_TO, size_and_digest
from posefeed.data.project import Project
from posefeed.data.views import moment_of
from posefeed.errors import MissingFileError, PosefeedError, Problems, some_of
from posefeed.formats.calibration import cameras_for
from posefeed.formats.images import ImageRef, image_size, is_turned
from posefeed.formats.labels import Instance, Labels
from posefeed.formats.labels.cuts import is_whole_frame
from posefeed.formats.labels.model import compare_names
from posefeed.formats.sessions import files_by_session
from posefeed.formats.text import MAX_REACH
from posefeed.geometry.spaces import Size, inside
from posefeed.video.index import describe_gaps, frame_times, index_video


def check_project(project: Project, *, thorough: bool = False) -> tuple[Project, dict[ImageRef, Size]]:
    """Check a project's images, labels, views and calibrations, and add what is wrong to `project.problems`.

    Args:
        project: The project as it was read.
        thorough: Also index the videos, and decode every image however many there are. Otherwise a large project's
            images are only opened, and damage inside one is found when it is first loaded.

    Returns:
        The project without its unusable rows, and the height and width of each image.
    """
    problems, test = project.problems, project.test_labels
    instances = [*project.labels.instances, *(test.instances if test else [])]
    sizes = _check_images(instances, problems, thorough=thorough)
    problems.warnings += turned_images([instance for instance in instances if instance.image in sizes])
    problems.warnings += frames_after_gaps(sizes)
    problems.warnings += [line for part in project.parts for line in unplaced_frames(part, sizes)]
    labels = _check_rows(project.labels, sizes, problems)
    if test is not None:
        compare_names({"the training labels": labels.keypoint_names, "the test labels": test.keypoint_names}, problems)
        test = _check_rows(test, sizes, problems).with_keypoints(labels.keypoint_names)
    _check_views(project, problems)
    _check_calibrations(project, problems)
    for part in project.parts if thorough else ():
        _check_videos(part, problems)
    return replace(project, labels=labels, test_labels=test), sizes


def summarise(project: Project, sizes: dict[ImageRef, Size]) -> list[str]:
    """Return lines that describe a checked `project` to the user. `sizes` has each image's height and width."""
    labels = project.labels
    images = {instance.image for instance in labels.instances}
    sessions = len({moment_of(instance)[0] for instance in labels.instances})
    shapes = Counter(sizes[image] for image in images)
    labelled = np.isfinite(labels.keypoints[..., 0])
    found = {
        "Labels": f"{len(labels):,} instances in {len(images):,} images of {sessions} session(s); "
        f"{labelled.sum():,} of {labelled.size:,} points are labelled",
        "Test labels": project.test_labels and f"{len(project.test_labels):,} instances",
        f"Keypoints ({len(labels.keypoint_names)})": some_of(labels.keypoint_names, 40),
        "Image sizes": some_of(f"{width}x{height}" for (height, width), _ in shapes.most_common()),
        "Individuals": len(set(labels.individuals)) > 1 and some_of(dict.fromkeys(labels.individuals), 10),
        "Classes": len(set(labels.classes)) > 1 and some_of(dict.fromkeys(labels.classes), 10),
        "Views": some_of(project.views, 20),
        "Videos": some_of(video.name for video in project.videos),
        "Calibration": some_of(path.name for path in project.calibrations),
    }
    return [f"{title}: {text}" for title, text in found.items() if text]


def _check_images(instances: list[Instance], problems: Problems, *, thorough: bool) -> dict[ImageRef, Size]:
    origins = {instance.image: instance.origin for instance in reversed(instances)}
    images = list(dict.fromkeys(instance.image for instance in instances))
    decode = thorough or len(images) <= DECODE_ALL_UP_TO

    def measure(image: ImageRef) -> Size | PosefeedError:
        try:
            return size_and_digest(image)[0] if decode and (thorough or image.frame is None) else image_size(image)
        except PosefeedError as error:
            return error

    sizes = {}
    with ThreadPoolExecutor(4) as pool:
        for image, result in zip(images, pool.map(measure, images), strict=True):
            if isinstance(result, PosefeedError):
                kind = problems.unpaired if isinstance(result, MissingFileError) else problems.errors
                kind.append(f"{origins[image]}: {result}")
            else:
                sizes[image] = result
    return sizes


def _check_rows(labels: Labels, sizes: dict[ImageRef, Size], problems: Problems) -> Labels:
    kept: dict[tuple[ImageRef, str], int] = {}
    for row, instance in enumerate(labels.instances):
        if instance.image not in sizes:
            continue
        points = labels.keypoints[row]
        first = kept.setdefault((instance.image, instance.individual), row)
        if first != row:
            duplicate = f"{instance.origin}: duplicate of {labels.instances[first].origin} ({instance.image.path.name})"
            if np.array_equal(points, labels.keypoints[first], equal_nan=True):
                problems.warnings.append(f"{duplicate}; it is used once.")
            else:
                problems.errors.append(f"{duplicate}, with other points. Delete one of the two.")
        _check_fit(instance, points, labels.keypoint_names, sizes[instance.image], problems)
    return labels.take(kept.values())


def _check_fit(instance: Instance, points: np.ndarray, names: list[str], size: Size, problems: Problems) -> None:
    """Report an instance whose points or box do not fit an image of this height and width."""
    (height, width), reach = size, MAX_REACH * max(size)
    image = f"the {width}x{height} image {instance.image.path.name}"
    if instance.stated_size and instance.stated_size != size:
        problems.warnings.append(
            f"{instance.origin}: made for {instance.stated_size[1]}x{instance.stated_size[0]} pixels, not for {image}. "
            "Has it been resized or turned?"
        )
    # Labelling tools put the far edge at the width and height themselves, which is half a pixel out.
    outside = np.flatnonzero(~np.isnan(points[:, 0]) & ~inside(points, (height + 1, width + 1)))
    if len(outside):
        listed = some_of(f"{names[k]} ({points[k, 0]:g}, {points[k, 1]:g})" for k in outside)
        kind = problems.errors if np.abs(points[outside]).max() > reach else problems.warnings
        kind.append(f"{instance.origin}: outside {image}: {listed}.")
    if instance.box:
        x, y, h, w = instance.box
        if not (np.abs(instance.box) <= reach).all() or x >= width or y >= height or x + w <= 0 or y + h <= 0:
            problems.errors.append(
                f"{instance.origin}: the box x={x:g}, y={y:g}, h={h:g}, w={w:g} does not fit {image}."
            )


def _check_views(project: Project, problems: Problems) -> None:
    seen: dict[tuple[str, str], dict[str | None, Instance]] = defaultdict(dict)
    for instance in project.labels.instances:
        seen[moment_of(instance)][instance.view] = instance
    views = project.views
    # Among several animals an empty row gives no instance, so it cannot be told from a row that is missing.
    kind = problems.warnings if len(set(project.labels.individuals)) > 1 else problems.errors
    for by_view in seen.values():
        if lacking := [view for view in views if view not in by_view]:
            instance = next(iter(by_view.values()))
            kind.append(
                f"{instance.origin}: the views do not match: {instance.image.path.name} has no row in view "
                f"{', '.join(lacking)}. Give every view a row for it, empty if need be."
            )


def _check_calibrations(project: Project, problems: Problems) -> None:
    readable = []
    for path in project.calibrations:
        with problems.caught():
            cameras_for(path, project.views)
            readable.append(path)
    rig = replace(project, calibrations=readable).rig
    problems.warnings += rig.agreement(project.labels, project.labels.keypoints).faults


def _check_videos(project: Project, problems: Problems) -> None:
    counts: dict[Path, int] = {}
    for path in project.videos:
        with problems.caught():
            counts[path] = index_video(path).frame_count
    views = project.views
    for session, files in files_by_session(counts, views).items():
        by_view = {view: counts[paths[0]] for view, paths in files.items()}
        if len(by_view) < len(views) or len(set(by_view.values())) > 1:
            frames = ", ".join(f"{view} has {by_view.get(view, 'no video')}" for view in views)
            place = next(iter(files.values()))[0].parent / session
            problems.errors.append(f"{place}_<view>: the views' videos do not match in frames: {frames}.")


def turned_images(instances: Sequence[Instance]) -> list[str]:
    """Return a warning if some of the `instances` lie on images with an EXIF rotation that is not applied to them."""
    images = dict.fromkeys(
        i.image for i in instances if i.image.frame is None and not (i.image.upright or i.stated_size)
    )
    if turned := [image.path for image in images if is_turned(image.path)]:
        return [
            f"{some_of(turned, 2)}: the EXIF rotation is not applied, since the labels do not say whether it was when "
            "they were made. If `posefeed preview` shows them off the animal, save the images upright, as with "
            "`mogrify -auto-orient`."
        ]
    return []


def frames_after_gaps(images: Iterable[ImageRef]) -> list[str]:
    """Return a warning for each video that dropped frames before one of these readable, labelled `images`."""
    last: dict[Path, int] = {}
    for image in images:
        if image.frame is not None and image.dataset is None:
            last[image.path] = max(image.frame, last.get(image.path, 0))
    warnings = []
    for path, frame in last.items():
        times = frame_times(video := index_video(path))
        if times is not None and (gaps := describe_gaps(times[: frame + 1], video.container)):
            warnings.append(
                f"{path} has labels after a gap between its frames: {gaps}. SLEAP finds a frame by its time, so the "
                "labels may belong to other pictures. If `posefeed preview` shows them off the animal, replace the "
                "video with the result of `ffmpeg -i IN -fps_mode cfr OUT`, and look again."
            )
    return warnings


def unplaced_frames(project: Project, sizes: dict[ImageRef, Size]) -> list[str]:
    """Return a warning for each video whose labelled images are neither its whole frames nor a known part of them.

    `sizes` has the height and width of each labelled image.
    """
    videos, warnings = {video.stem: video for video in project.videos}, []
    uncut = (each.image for each in project.labels.instances if not each.cut and each.image.frame is None)
    for name, (height, width) in dict.fromkeys((image.recording, sizes[image]) for image in uncut if image in sizes):
        with suppress(KeyError, PosefeedError):
            if not is_whole_frame((height, width), videos[name]):
                warnings.append(
                    f"{videos[name]} is not of the size of its labelled frames, which are {width}x{height} and are not "
                    "found in it. They are taken for whole frames that were resized. If they were cut from it, give "
                    "the region in config.yaml, as `crop: left, right, top, bottom` under the video in `video_sets`."
                )
    return warnings
