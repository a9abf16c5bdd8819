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
_CLEARLY = 60  # Seconds. A copy or a clone gives its files new times, which lie close together and in any order.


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
    top: Labels,
    source: Path,
    tables: Iterable[Path],
    read: Reader,
    problems: Problems,
    *,
    held_out: Sequence[Path],
    others: Sequence[Path],
) -> Labels:
    """Return the labels of a project's `top` with what was added, corrected or erased in its folders of images.

    A table that shares no frame with the `top` is new work. Any other counts only if it is clearly newer, because the
    `top` was made from it, and what that omits may have been left out on purpose.

    Args:
        top: The labels at the project's top.
        source: The file that they come from.
        tables: The label files in `labeled-data/<video>/`. The newest has the last word.
        read: Reads a table.
        problems: Gets what is wrong with a table, if any of it is used.
        held_out: Tables whose frames are never added.
        others: Tables that may be held out too. Their frames are left out with a warning.
    """
    labels, listed = top, _names(top)
    for table in sorted(tables, key=lambda path: (path.parent, _changed(path))):
        in_folder, of_table = {name for name in listed if name[0] == table.parent.name}, Problems()
        try:
            found = read_newer_copy(read, table, of_table)
        except InputError as error:
            (problems.warnings if in_folder else problems.errors).append(
                f"{error} It is not compared with {source.name}."
            )
            continue
        own = _names(found)
        is_copy = len(own & in_folder) > len(in_folder) / 2  # Then a row that it lacks has been deleted.
        changed = _differing(found, _only(labels, own | in_folder if is_copy else own))
        changed |= own - _names(labels) if top.views else set()  # A moment needs its row in each view, even if empty.
        new = without_frames_of(held_out, _only(found, changed - listed), read, top.views)
        free = without_frames_of(others, new, read, top.views)
        if len(free) < len(new):
            problems.warnings.append(
                f"{table}: {len(new) - len(free)} instance(s) are left out, because another table lists them, and may "
                f"hold them out ({some_of(each.name for each in others)}). "
                "To train on them, list the files to use with 'dataset.labels=[FILE,FILE]'."
            )
        changed = (changed & listed) | _names(free)
        if changed and own & listed and _changed(table) < _changed(source) + _CLEARLY:
            problems.warnings.append(
                f"{table} and {source} differ in {_files(changed)}. The first is not clearly newer, so it is not used. "
                "If it is right, save it again."
            )
            continue
        if replaced := changed & _names(labels):
            problems.warnings.append(
                f"{table} and older tables differ in {_files(replaced)}. It is newer, and is used. "
                "Delete the rows that are out of date."
            )
        labels = _only(labels, _names(labels) - changed)
        if len(added := _usable(_only(found, changed), top.views, problems)):
            log.info("%s adds or corrects %d instance(s).", table, len(added))
            problems.errors += of_table.errors
            problems.warnings += of_table.warnings
            compare_names({str(source): labels.keypoint_names, str(table): added.keypoint_names}, problems)
            labels = concatenate([labels, added])
    return labels


def _differing(found: Labels, known: Labels) -> set[_Name]:
    """Return the images in which one of the two has a point that the other lacks, of the keypoints that are `found`."""
    known = known.with_keypoints(found.keypoint_names)
    return _names(found.take(rows_not_in(found, known))) | _names(known.take(rows_not_in(known, found)))


def _usable(found: Labels, views: list[str], problems: Problems) -> Labels:
    """Return what is `found` of the images that exist, each marked with its own of the project's `views`."""
    if views:
        found = replace(found, instances=[replace(i, view=view_of(i.image.recording, views)) for i in found.instances])
    is_usable = np.array([each.image.path.is_file() and bool(each.view or not views) for each in found.instances], bool)
    if lost := [each.origin for each in compress(found.instances, ~is_usable)]:
        cause = f"is gone, or is of none of the views {some_of(views)}" if views else "is gone"
        problems.warnings.append(f"{some_of(lost, 2)}: left out, because the image {cause}.")
    return found.take(np.flatnonzero(is_usable))


def _changed(table: Path) -> float:
    return max(path.stat().st_mtime for path in (table, table.with_suffix(".h5")) if path.is_file())


def _name(image: ImageRef) -> _Name:
    return image.recording, image.path.name


def _names(labels: Labels) -> set[_Name]:
    return {_name(each.image) for each in labels.instances}


def _only(labels: Labels, names: set[_Name]) -> Labels:
    return labels.take(row for row, each in enumerate(labels.instances) if _name(each.image) in names)


def _files(names: set[_Name]) -> str:
    return some_of(sorted(file for _, file in names))


def _moment(image: ImageRef, views: Collection[str]) -> _Name:
    view = view_of(image.recording, views)
    return (view and session_of(image.recording, view)) or image.recording, image.path.name
