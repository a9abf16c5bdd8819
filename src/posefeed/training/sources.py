"""The files besides the labels and their images that a run depends on."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from posefeed.core.files import describe_file, digest_of
from posefeed.data.views import Rig, session_name
from posefeed.formats.calibration import calibration_of
from posefeed.training.data import PoseData


def file_digests(data: PoseData, rig: Rig) -> dict[str, dict[str, str]]:
    """Return a hash of each calibration, unlabelled video and box file of such a video, by its kind and its name.

    Moving or copying the project changes none, and a calibration of a session that is not used has none.
    """
    sessions = [session_name(each) for each in chain(data.splits.train.instances, data.splits.val.instances)]
    videos, boxes = [], []
    if unlabelled := data.unlabelled:
        sessions += unlabelled.session_names
        videos = list(map(Path, chain(*unlabelled.prepared.filenames)))
        by_view: Any = unlabelled.prepared.bbox_df or []
        boxes = [each for each in chain(*by_view) if isinstance(each, Path)]
    calibrations = sorted(filter(None, {calibration_of(session, rig.calibrations) for session in set(sessions)}))
    return {
        "calibration": _by_name((path, digest_of(path)) for path in calibrations),
        "unlabelled video": _by_name((path, describe_file(path)["sampled_xxh3"]) for path in videos),
        "box file": _by_name((path, digest_of(path)) for path in boxes),
    }


def _by_name(digests: Iterable[tuple[Path, str]]) -> dict[str, str]:
    """Files of one name share an entry."""
    joined: dict[str, str] = {}
    for path, digest in digests:
        joined[path.name] = joined.get(path.name, "") + digest
    return joined
