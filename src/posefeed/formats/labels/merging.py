"""Making one set of labels of a project's tables, which overlap, and of which some are held out."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from posefeed.errors import InputError, PosefeedError, Problems, some_of
from posefeed.formats.images import ImageRef
from posefeed.formats.labels.model import Labels, compare_names, concatenate, rows_not_in
from posefeed.formats.sessions import session_of, view_of

log = logging.getLogger(__name__)

Reader = Callable[[Path, Problems], Labels]
_Name = tuple[str, str]  # An image's folder and file. They are the same in every table, wherever the project has been.


def read_newer_copy(read: Reader, path: Path, problems: Problems) -> Labels:
    """Read a table that DeepLabCut may keep twice. People correct the CSV, and some tools save only the H5."""
    labels, h5 = read(path, problems), path.with_suffix(".h5")
    if h5 == path or not h5.is_file():
        return labels
    try:
        copy = read(h5, of_copy := Problems())
    except InputError as error:
        problems.warnings.append(f"{h5} is not compared with {path.name}, which is used: {error}")
        return labels
    rows = [(a, row) for a, b in ((labels, copy), (copy, labels)) for row in rows_not_in(a, b)]
    if not rows:
        return labels
    is_newer = h5.stat().st_mtime > path.stat().st_mtime
    problems.warnings.append(
        f"{path} and {h5.name} differ in {some_of(sorted({a.instances[row].image.path.name for a, row in rows}))}. "
        f"The {'newer H5' if is_newer else 'CSV'} is used. Delete the one that is out of date."
    )
    problems.errors += of_copy.errors if is_newer else []
    return copy if is_newer else labels


def without_frames_of(tables: Iterable[Path], labels: Labels, read: Reader, views: Collection[str]) -> Labels:
    """Return the `labels` without the frames that the `tables` list in any of the `views`."""
    if not len(labels):
        return labels
    barred = set[_Name]()
    for table in tables:
        with suppress(PosefeedError):  # A file that is no label table holds nothing out.
            barred |= {_moment(each.image, views) for each in read(table, Problems()).instances}
    return labels.take(row for row, each in enumerate(labels.instances) if _moment(each.image, views) not in barred)


def with_further_labels(
    labels: Labels,
    source: Path,
    table: Path,
    read: Reader,
    problems: Problems,
    *,
    held_out: Sequence[Path],
    others: Sequence[Path],
) -> Labels:
    """Return the `labels` with what was added or corrected in the table of one folder of images.

    Args:
        labels: Those of the project's top.
        source: The file that they come from. Where the `table` differs from it, the newer of the two is right.
        table: A label file in `labeled-data/<video>/`.
        read: Reads a table.
        problems: Gets what is wrong with the `table`, if any of it is used.
        held_out: Tables whose frames are never added.
        others: Tables that may be held out too. Their frames are left out with a warning.
    """
    of_table = Problems()
    try:
        found = _news(read_newer_copy(read, table, of_table), labels, problems)
    except InputError as error:
        is_known = any(each.image.recording == table.parent.name for each in labels.instances)
        (problems.warnings if is_known else problems.errors).append(f"{error} It is not compared with {source.name}.")
        return labels
    found = without_frames_of(held_out, found, read, labels.views)
    has_points = np.isfinite(labels.keypoints).any(axis=(1, 2))
    labelled = {_name(each.image) for each in labels.take(np.flatnonzero(has_points)).instances}
    is_newer = _changed(table) > _changed(source)
    if differing := sorted({each.image.path.name for each in found.instances if _name(each.image) in labelled}):
        problems.warnings.append(
            f"{table} and {source} differ in {some_of(differing)}. {table if is_newer else source} is newer, and is "
            "used. Delete the rows that are out of date."
        )
    corrected = found.take(row for row, each in enumerate(found.instances) if _name(each.image) in labelled)
    new = found.take(row for row, each in enumerate(found.instances) if _name(each.image) not in labelled)
    free = without_frames_of(others, new, read, labels.views)
    if len(free) < len(new):
        problems.warnings.append(
            f"{table}: {len(new) - len(free)} instance(s) are left out, because a table at the project's top lists "
            f"them, and may hold them out ({some_of(each.name for each in others)}). "
            "To train on them, list the files to use with 'dataset.labels=[FILE,FILE]'."
        )
    added = concatenate([corrected, free]) if is_newer else free
    if not len(added):
        return labels
    log.info("%s adds or corrects %d instance(s).", table, len(added))
    problems.errors += of_table.errors
    problems.warnings += of_table.warnings
    compare_names({str(source): labels.keypoint_names, str(table): added.keypoint_names}, problems)
    replaced = {_name(each.image) for each in added.instances}
    kept = labels.take(row for row, each in enumerate(labels.instances) if _name(each.image) not in replaced)
    return concatenate([kept, added])


def _news(found: Labels, labels: Labels, problems: Problems) -> Labels:
    """Return what is `found` of each image that has a point which the `labels` lack, in the views that they have."""
    images = {found.instances[row].image for row in rows_not_in(found, labels)}
    if views := labels.views:
        listed = {_name(each.image) for each in labels.instances}
        found = replace(found, instances=[replace(i, view=view_of(i.image.recording, views)) for i in found.instances])
        images |= {each.image for each in found.instances if _name(each.image) not in listed}  # Empty in this view.
    found = found.take(row for row, each in enumerate(found.instances) if each.image in images)
    is_usable = np.array([each.image.path.is_file() and bool(each.view or not views) for each in found.instances], bool)
    if lost := [each.origin for each in compress(found.instances, ~is_usable)]:
        cause = f"is gone, or is of none of the views {some_of(views)}" if views else "is gone"
        problems.warnings.append(f"{some_of(lost, 2)}: left out, because the image {cause}.")
    return found.take(np.flatnonzero(is_usable))


def _changed(table: Path) -> float:
    return max(path.stat().st_mtime for path in (table, table.with_suffix(".h5")) if path.is_file())


def _name(image: ImageRef) -> _Name:
    return image.recording, image.path.name


def _moment(image: ImageRef, views: Collection[str]) -> _Name:
    view = view_of(image.recording, views)
    return (view and session_of(image.recording, view)) or image.recording, image.path.name
