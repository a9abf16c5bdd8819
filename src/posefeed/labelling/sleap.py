"""A SLEAP project, with the frames to label as its suggestions."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from posefeed.core.files import HIDDEN_FOLDER, atomic_path, visible
from posefeed.core.shell import command_line
from posefeed.errors import InputError, some_of
from posefeed.formats.hdf5 import save_sleap
from posefeed.formats.images import ImageRef
from posefeed.formats.labels.sleap import find_moved
from posefeed.formats.sleap_tracks import import_sleap_io, predicted_instance, sleap_skeleton, sleap_video
from posefeed.labelling.protocols import Anatomy, Contents
from posefeed.tracks import animal_names


class SleapProject:
    """A `LabellingProject` in one `.slp` file, which points at the videos.

    Args:
        folder: The project's folder.
        file: The file's name. None takes the folder's only one, or makes `labels.slp`.
    """

    def __init__(self, folder: Path, file: str | None = None) -> None:
        found = [folder / file] if file else visible(folder, "*.slp") or [folder / "labels.slp"]
        if (folder / "labeled-data").is_dir() and not found[0].exists():
            raise InputError(f"{folder} is a DeepLabCut project. Leave out format=sleap, or choose another project.")
        if len(found) > 1:
            raise InputError(f"{folder} has {some_of(each.name for each in found)}. Choose with format.file=NAME.")
        self._path, self._sleap = found[0].absolute(), import_sleap_io()

    def read(self) -> Contents:
        """Return what the project has now."""
        labels = self._load()
        if not labels.skeletons:
            return Contents()
        skeleton = labels.skeletons[0]
        most = max([1, labels.provenance.get("animals", 1), *(len(frame.user_instances) for frame in labels)])
        anatomy = Anatomy(
            skeleton.node_names,
            animal_names(most) if most > 1 else [],
            [tuple(edge) for edge in skeleton.edge_names],
            labels.provenance.get("views", []),
        )
        labelled = set(map(self._image_of, labels.user_labeled_frames))
        suggested = set(map(self._image_of, labels.suggestions))
        predicted = {self._image_of(frame) for frame in labels if frame.predicted_instances}
        videos = list(map(self._video_path, labels.videos))
        return Contents(anatomy, sorted(labelled | suggested), sorted(predicted & suggested - labelled), videos)

    def add(self, anatomy: Anatomy, frames: Sequence[ImageRef], poses: Mapping[ImageRef, np.ndarray]) -> str:
        """Suggest the `frames`, with the `poses` of this `anatomy` as predicted instances. Say what to do next."""
        labels, sleap = self._load(), self._sleap  # Somebody may have saved it since it was read.
        if not labels.skeletons:
            labels.skeletons.append(sleap_skeleton(anatomy.keypoint_names, anatomy.skeleton))
            labels.provenance |= {"animals": len(anatomy.individuals) or 1, "views": anatomy.views}
            if anatomy.individuals != animal_names(len(anatomy.individuals)):
                labels.tracks += map(sleap.Track, anatomy.individuals)
        # A video is known by its name, since the project may have been labelled on another computer.
        videos = {self._video_path(video).stem: video for video in labels.videos}
        suggested = {(self._video_path(each.video).stem, each.frame_idx) for each in labels.suggestions}
        for frame in (frame for frame in frames if (frame.recording, frame.frame) not in suggested):
            if frame.recording not in videos:
                labels.videos.append(videos.setdefault(frame.recording, sleap_video(frame.path)))
            labels.suggestions.append(sleap.SuggestionFrame(videos[frame.recording], frame.frame))
        for image, animals in poses.items():
            video = next(
                (each for each in labels.videos if self._video_path(each) == image.path), videos[image.recording]
            )
            found = [predicted_instance(each, labels.skeletons[0]) for each in animals if np.isfinite(each).any()]
            if not (existing := labels.find(video, image.frame)):
                labels.append(sleap.LabeledFrame(video, image.frame, found))
            elif not existing[0].is_user_labeled:
                existing[0].instances = found
        if self._path.exists():
            with atomic_path(self._path.parent / HIDDEN_FOLDER / f"{self._path.name}.before") as partial:
                shutil.copyfile(self._path, partial)
        save_sleap(labels, self._path)
        work = "Double-click each prediction and correct it" if poses else "Label each frame"
        train = command_line("dataset=sleap", f"dataset.root={self._path}")
        return (
            f"{work} under Labeling Suggestions, and save:\n  sleap-label {command_line(self._path)}\n"
            f"Then train:\n  posefeed train {train}"
        )

    def _load(self) -> Any:
        if not self._path.exists():
            return self._sleap.Labels()
        try:
            labels = self._sleap.load_slp(str(self._path), open_videos=False)
        except Exception as error:  # Whatever h5py, JSON or sleap-io make of a file that is not theirs.
            raise InputError(f"{self._path} cannot be read as a SLEAP file: {error}") from None
        if any(isinstance(each.filename, list) or each.filename.endswith(".slp") for each in labels.videos):
            raise InputError(f"{self._path} holds images, and frames can only be added to a project of videos.")
        return labels

    def _video_path(self, video: Any) -> Path:
        return find_moved(video.filename, [self._path.parent, self._path.parent.parent])

    def _image_of(self, frame: Any) -> ImageRef:
        return ImageRef(self._video_path(frame.video), int(frame.frame_idx))
