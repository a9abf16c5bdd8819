"""Tracks as a SLEAP file."""

import logging
from importlib import import_module
from pathlib import Path

import h5py
import numpy as np

from posefeed import __version__
from posefeed.core.guarded_file import guarded_file
from posefeed.core.sharing import without_folders
from posefeed.errors import some_of
from posefeed.formats.hdf5 import extend, sleap_bytes
from posefeed.formats.sleap_tracks import import_sleap_io, sleap_skeleton, sleap_video
from posefeed.tracks import PoseTracks

log = logging.getLogger(__name__)

_TABLES = "frames", "instances", "pred_points"
_PREDICTED = 1  # An instance that a person placed has the type 0.


class SlpWriter:
    """A `Writer` of `<video>.slp`.

    sleap-io can only save frames that are all in memory. So it writes a file without any, and they are added to that.
    """

    suffix = ".slp"

    def __init__(self) -> None:
        import_sleap_io()

    def write(self, tracks: PoseTracks, path: Path) -> None:
        """Write `tracks` to `path` a block at a time, pointing at their video."""
        if tracks.unique_parts:
            log.warning("SLEAP has no unique body parts, so %s lacks %s.", path.name, some_of(tracks.unique_parts))
        video = tracks.video or path.with_suffix(".mp4")
        if not (tracks.video and video.is_file()):
            log.warning("The video of %s was not found, so SLEAP will ask for it. video=FILE names it.", path.name)
            video = Path(without_folders(video))
        sleap = import_sleap_io()
        labels = sleap.Labels(
            videos=[sleap_video(video)],
            skeletons=[sleap_skeleton(tracks.keypoint_names, tracks.skeleton)],
            tracks=[sleap.Track(name) for name in tracks.individuals],
            provenance={"posefeed": __version__, "model": without_folders(tracks.model)},
        )
        with guarded_file(path) as file:
            file.write(sleap_bytes(labels))
            file.check()  # If h5py fails to open a file object, the process crashes as it exits.
            with h5py.File(file, "r+") as opened:
                for name in _TABLES:
                    opened.create_dataset(name, (0,), opened.pop(name).dtype, maxshape=(None,))
                for block in tracks.blocks():
                    _append(opened, block)
                    file.check()
                numbers = opened["frames"]["frame_idx"].astype(int)
            file.check()
            if even := _as_range(numbers):
                labels.provenance["frames"] = even  # SLEAP drops the empty frames when it saves.
                import_module("sleap_io.io.slp").write_metadata(file, labels)


def _append(file: h5py.File, block: PoseTracks) -> None:
    """Add a `block` of frames to the `_TABLES`, which point to each other's rows. An empty frame is listed too."""
    frames, instances, points = (file[name] for name in _TABLES)
    is_found = np.isfinite(block.keypoints[..., 0]).any(axis=2)
    (rows, animals), (x, y, confidence) = np.nonzero(is_found), np.moveaxis(block.table()[is_found], -1, 0)
    scores, first_frame, first_instance = np.nan_to_num(confidence), len(frames), len(instances)
    instance_ids = first_instance + np.arange(len(rows))
    _add_rows(
        frames,
        frame_id=first_frame + np.arange(len(block)),
        frame_idx=block.frame_index,
        instance_id_start=first_instance + np.searchsorted(rows, range(len(block))),
        instance_id_end=first_instance + np.searchsorted(rows, range(len(block)), side="right"),
    )
    _add_rows(
        instances,
        instance_id=instance_ids,
        instance_type=_PREDICTED,
        frame_id=first_frame + rows,
        track=animals,
        from_predicted=-1,
        score=scores.mean(axis=1),
        point_id_start=instance_ids * len(block.keypoint_names),
        point_id_end=(instance_ids + 1) * len(block.keypoint_names),
        tracking_score=np.nan,
    )
    _add_rows(points, x=x, y=y, visible=~np.isnan(x), score=scores)


def _add_rows(table: h5py.Dataset, **columns: np.ndarray | float) -> None:
    """Add rows with these `columns` to a `table`. Its other columns get 0."""
    rows = np.zeros(np.broadcast(*columns.values()).shape, table.dtype)
    for name, values in columns.items():
        rows[name] = values
    extend(table, rows.ravel())


def _as_range(numbers: np.ndarray) -> list[int] | None:
    """Return the start, the stop and the step of `numbers` that rise evenly, or else None."""
    step, *others = np.unique(np.diff(numbers)).tolist() or [1]
    return None if others or step < 1 else [int(numbers[0]), int(numbers[-1]) + 1, step]
