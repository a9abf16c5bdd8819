"""`posefeed frames`."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from posefeed.builders.schema import FramesConfig
from posefeed.core.components import Component, checked_against
from posefeed.core.files import HIDDEN_FOLDER, describe_file, file_lock
from posefeed.errors import InputError, some_of
from posefeed.formats.calibration import calibrations_in, read_calibration
from posefeed.formats.images import videos_kept_open
from posefeed.formats.problems import Problems
from posefeed.formats.sessions import group_by_name, view_of
from posefeed.inference.predictor import Predictor
from posefeed.jobs.inputs import find_videos
from posefeed.labelling.protocols import Anatomy, LabellingProject
from posefeed.labelling.rounds import Prefiller, choose_frames
from posefeed.models.card import ModelCard
from posefeed.tracks import animal_names
from posefeed.video.container import videos_in

log = logging.getLogger(__name__)


def frames(config: FramesConfig) -> None:
    """Add frames to label to the project that `config` names, and start that if it is new."""
    if config.project.is_file():
        raise InputError(f"project {config.project} is a file, but must be a folder.")
    make = Component("format", config.format, offered=("folder",))
    project, videos = (
        checked_against(LabellingProject, "format", make(folder=config.project)),
        find_videos(config.input),
    )
    _check_names(videos, config.project / "videos")
    predictor = (
        Predictor.load(config.checkpoint, device=config.device, runtime=config.runtime) if config.checkpoint else None
    )
    contents = project.read()
    anatomy = _anatomy(config, contents.anatomy, predictor.card if predictor else None)
    anatomy = replace(anatomy, views=config.views or anatomy.views or _calibrated_views(videos, config.project))
    problems = Problems()
    sessions = (
        list(group_by_name(videos, anatomy.views, problems).values()) if anatomy.views else [[each] for each in videos]
    )
    problems.report_and_raise()

    model = Prefiller(predictor, anatomy, config.min_confidence) if predictor else None
    with file_lock(config.project / HIDDEN_FOLDER / "frames.lock", config.project), videos_kept_open():
        chosen = choose_frames(sessions, contents.images, config.count, config.candidates, model)
        waiting = [image for image in contents.waiting if image.path.is_file()]
        next_step = project.add(anatomy, chosen, {image: model(image) for image in chosen + waiting} if model else {})
        _link(sorted({video for session in sessions for video in session}), config.project / "videos")
    filled = " Their points are model-labelled, and are not trained on until a person has saved them." if model else ""
    log.info("Added %d frames to %s.%s\n%s", len(chosen), config.project, filled, next_step)


def _anatomy(config: FramesConfig, stored: Anatomy | None, card: ModelCard | None) -> Anatomy:
    """A project that exists decides. A new one takes the keys, and then whatever the model knows."""
    if card and card.box_rule and not card.detection:
        raise InputError("checkpoint was trained on crops. Give a model of whole frames, or of several animals.")
    several = config.animals or (card.detection.most_animals if card and card.detection else 1)
    individuals = config.individuals or (animal_names(several) if several > 1 else [])
    names = config.keypoints or (card.keypoint_names if card else [])
    if stored:
        if config.keypoints and set(names) != set(stored.keypoint_names):
            raise InputError(f"{config.project} labels {some_of(stored.keypoint_names, 40)}. Leave out keypoints.")
        if config.skeleton or ((config.animals or config.individuals) and len(individuals) != len(stored.individuals)):
            log.warning("skeleton, animals and individuals only start a project. Change those in the project itself.")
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


def _calibrated_views(videos: Sequence[Path], project: Path) -> list[str]:
    """Return the cameras of a calibration that lies near, if every video is named after one of them."""
    folder = videos[0].absolute().parent
    for path in (path for place in (project, folder, folder.parent) for path in calibrations_in(place)):
        views = list(read_calibration(path))
        if None not in (used := {view_of(video.stem, views) for video in videos}) and len(used) > 1:
            return [view for view in views if view in used]
    return []


def _check_names(videos: Sequence[Path], folder: Path) -> None:
    """Frames are filed under their video's name, so two videos with one name would get each other's labels."""
    every = [*videos, *(videos_in(folder) if folder.is_dir() else [])]
    for stem in (stem for stem, uses in Counter(video.stem.lower() for video in every).items() if uses > 1):
        twins = [video for video in every if video.stem.lower() == stem and video.is_file()]
        if len({describe_file(video)["sampled_xxh3"] for video in twins}) > 1 or len(set(twins) & set(videos)) > 1:
            raise InputError(
                f"{some_of(twins)} have the same name, and a project tells videos by their names. Rename one."
            )


def _link(videos: Sequence[Path], folder: Path) -> None:
    """Link the videos into the project, where distilling and context models look for them."""
    folder.mkdir(exist_ok=True)
    present = {video.stem for video in videos_in(folder)}
    for video in (video for video in videos if video.stem not in present):
        try:
            (folder / video.name).symlink_to(video.resolve())
        except OSError as error:
            log.warning(
                "%s cannot be linked into %s (%s). Copy it there to train on video.", video, folder, error.strerror
            )
