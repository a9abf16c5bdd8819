"""A table of true tracks, whose rows are frame numbers, as labels to measure against."""

from pathlib import Path

import numpy as np

from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels, read_labels
from posefeed.formats.pandas_h5 import H5_SUFFIXES
from posefeed.formats.problems import Problems
from posefeed.formats.sessions import video_name
from posefeed.formats.sheet import SheetFile
from posefeed.formats.tracks import read_tracks


def read_labels_or_tracks(path: Path) -> Labels:
    """Read the label file at `path`, or the tracks in it. Those belong to the video that the file is named after."""
    if not _has_frame_numbers(path):
        return read_labels(path)
    tracks = read_tracks(path)
    video, is_there = path.with_name(f"{video_name(path)}.mp4"), np.isfinite(tracks.keypoints).any(axis=(2, 3))
    instances = [
        Instance(ImageRef(video, frame), f"{path}, frame {frame}", tracks.individuals[animal])
        for row, animal in np.argwhere(is_there)
        for frame in [int(tracks.frame_index[row])]
    ]
    points = tracks.keypoints[is_there]
    return Labels(tracks.keypoint_names, instances, points, np.zeros(points.shape[:2], bool)).noting_blanks("hidden")


def _has_frame_numbers(path: Path) -> bool:
    if not (path.is_file() and path.suffix.lower() in (".csv", *H5_SUFFIXES)):
        return False
    return any(key.isdecimal() for key in next(SheetFile(path, "label file").blocks(Problems(), rows=1)).keys)
