"""Tracks as a SLEAP file."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from posefeed import __version__
from posefeed.core.sharing import without_folders
from posefeed.errors import some_of
from posefeed.formats.hdf5 import save_sleap
from posefeed.formats.sleap_tracks import import_sleap_io, predicted_instance, sleap_skeleton, sleap_video
from posefeed.tracks import PoseTracks

log = logging.getLogger(__name__)


class SlpWriter:
    """A `Writer` of `<video>.slp`."""

    suffix = ".slp"

    def __init__(self) -> None:
        import_sleap_io()

    def write(self, tracks: PoseTracks, path: Path) -> None:
        """Write `tracks` to `path`, pointing at their video."""
        if tracks.unique_parts:
            log.warning("SLEAP has no unique body parts, so %s lacks %s.", path.name, some_of(tracks.unique_parts))
        video = tracks.video or path.with_suffix(".mp4")
        if not (tracks.video and video.is_file()):
            log.warning("The video of %s was not found, so SLEAP will ask for it. video=FILE names it.", path.name)
            video = Path(without_folders(video))
        save_sleap(_labels(tracks, video), path)


def _labels(tracks: PoseTracks, video: Path) -> Any:
    """Return `tracks` as sleap-io's predicted instances on the frames of `video`. An empty frame is listed too."""
    sleap = import_sleap_io()
    skeleton, source = sleap_skeleton(tracks.keypoint_names, tracks.skeleton), sleap_video(video)
    identities, frames = [sleap.Track(name) for name in tracks.individuals], []
    for block in tracks.blocks():
        for number, poses in zip(block.frame_index.tolist(), block.table(), strict=True):
            found = np.flatnonzero(np.isfinite(poses[..., 0]).any(axis=1))
            instances = [predicted_instance(poses[animal], skeleton, identities[animal]) for animal in found]
            frames.append(sleap.LabeledFrame(source, number, instances))
    provenance: dict[str, Any] = {"posefeed": __version__, "model": without_folders(tracks.model)}
    numbers = [frame.frame_idx for frame in frames]
    if numbers == list(even := range(numbers[0], numbers[-1] + 1, max(tracks.stride, 1))):
        provenance["frames"] = [even.start, even.stop, even.step]  # SLEAP drops the empty frames when it saves.
    return sleap.Labels(frames, [source], [skeleton], identities, provenance=provenance)
