"""`posefeed frames`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from posefeed.builders.schema import FramesConfig
from posefeed.core.components import build
from posefeed.core.files import HIDDEN_FOLDER, file_lock
from posefeed.errors import InputError, Problems, some_of
from posefeed.formats.calibration import calibrations_in, read_calibration
from posefeed.formats.images import ImageRef, videos_kept_open
from posefeed.formats.sessions import group_by_name, view_of
from posefeed.inference.predictor import Predictor
from posefeed.jobs.inputs import find_videos
from posefeed.labelling.protocols import Anatomy, LabellingProject
from posefeed.labelling.rounds import Prefiller, check_names, choose_moments, link_videos
from posefeed.labelling.unfinished import noted, picks_to_continue
from posefeed.models.card import ModelCard
from posefeed.tracks import animal_names

log = logging.getLogger(__name__)


def frames(config: FramesConfig) -> None:
    """Add frames to label to the project that `config` names, and start that if it is new."""
    if config.project.is_file():
        raise InputError(f"project {config.project} is a file, but must be a folder.")
    project = build(LabellingProject, "format", config.format, folder=config.project)
    videos, contents, predictor = find_videos(config.input), project.read(), None
    check_names(videos, contents, config.project / "videos")
    if config.checkpoint:
        predictor = Predictor.load(config.checkpoint, device=config.device, runtime=config.runtime)
    anatomy = _anatomy(config, contents.anatomy, predictor.card if predictor else None)
    anatomy = replace(anatomy, views=config.views or anatomy.views or _calibrated_views(videos, config.project))
    sessions = _sessions(videos, anatomy.views)

    model = Prefiller(predictor, anatomy, config.min_confidence) if predictor else None
    with file_lock(config.project / HIDDEN_FOLDER / "frames.lock", config.project), videos_kept_open():
        contents = project.read()  # Another command may have added frames while the model was loading.
        picks = picks_to_continue(config.project, sessions, contents.images, config.count)
        if (lacking := config.count - len(picks)) > 0:
            picks += choose_moments(sessions, contents.images, lacking, config.candidates, model)
        if not picks:
            raise InputError("Every frame of these videos is in the project already. Give other videos as input.")
        chosen = sorted(ImageRef(video.absolute(), frame) for session, frame in picks for video in sessions[session])
        waiting = [image for image in contents.waiting if image.path.is_file()]
        poses = {image: model(image) for image in chosen + waiting} if model else {}
        with noted(config.project, sessions, picks):
            next_step = project.add(anatomy, chosen, poses)
            link_videos(sorted({video for session in sessions for video in session}), config.project / "videos")
    filled = " Their points are model-labelled, and are not trained on until a person has saved them." if model else ""
    log.info("Added %d frames to %s.%s\n%s", len(chosen), config.project, filled, next_step)


def _anatomy(config: FramesConfig, stored: Anatomy | None, card: ModelCard | None) -> Anatomy:
    """A project that exists decides. A new one takes the keys, and then whatever the model knows."""
    if card and card.needs_boxes:
        raise InputError("checkpoint was trained on crops. Give a model of whole frames, or of several animals.")
    several = config.animals or (card.detection.most_animals if card and card.detection else 1)
    individuals = config.individuals or (animal_names(several) if several > 1 else [])
    names = config.keypoints or (card.keypoint_names if card else [])
    if stored:
        if config.keypoints and set(names) != set(stored.keypoint_names):
            raise InputError(f"{config.project} labels {some_of(stored.keypoint_names, 40)}. Leave out keypoints.")
        if (config.animals or config.individuals) and max(len(individuals), 1) != (
            count := len(stored.individuals) or 1
        ):
            raise InputError(
                f"{config.project} labels {count} animal(s). Leave out animals and individuals, or change the project."
            )
        if not {*map(frozenset, config.skeleton)} <= {*map(frozenset, stored.skeleton)}:
            raise InputError(f"{config.project} has another skeleton. Leave out skeleton, or change the project.")
    elif not names:
        raise InputError("A new project needs the names of its keypoints. Add 'keypoints=[nose,tail]' to the command.")
    elif len(set(names)) < len(names) or len(set(individuals)) < len(individuals) or not all(names):
        raise InputError("Each of the keypoints, and each of the individuals, needs a name of its own.")
    elif unknown := {name for pair in config.skeleton for name in pair} - set(names):
        raise InputError(f"skeleton joins {some_of(sorted(unknown))}, which keypoints does not have.")
    skeleton = config.skeleton or [pair for pair in (card.skeleton if card else []) if set(pair) <= set(names)]
    anatomy = stored or Anatomy(names, individuals, skeleton, card.views if card else [])
    if card and set(card.keypoint_names).isdisjoint(anatomy.keypoint_names):
        raise InputError(
            f"checkpoint knows none of the project's keypoints. It has {some_of(card.keypoint_names, 40)}."
        )
    return anatomy


def _sessions(videos: Sequence[Path], views: Sequence[str]) -> list[list[Path]]:
    if not views:
        return [[video] for video in videos]
    if strays := [video for video in videos if not view_of(video.stem, views)]:
        raise InputError(f"{some_of(strays)} must be named <session>_<view>, for one of {', '.join(views)}.")
    sessions = group_by_name(videos, views, problems := Problems())
    problems.report_and_raise()
    return list(sessions.values())


def _calibrated_views(videos: Sequence[Path], project: Path) -> list[str]:
    """Return the cameras of a calibration that lies near, if every video is named after one of them."""
    folder = videos[0].absolute().parent
    for path in (path for place in (project, folder, folder.parent) for path in calibrations_in(place)):
        views = list(read_calibration(path))
        if None not in (used := {view_of(video.stem, views) for video in videos}) and len(used) > 1:
            return [view for view in views if view in used]
    return []
