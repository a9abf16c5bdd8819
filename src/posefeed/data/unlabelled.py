"""Windows of a project's videos, for the losses that need no labels."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import pandas as pd
import torch
from pydantic import Field

from posefeed.data.project import Project
from posefeed.data.splits import HeldOut
from posefeed.errors import InputError, Problems, some_of
from posefeed.formats.boxes import BOX_SUFFIX, COLUMNS
from posefeed.formats.sessions import Sessions, group_by_name, read_sessions, recordings_in
from posefeed.geometry.spaces import Size
from posefeed.pipelines.augment import Augmentation
from posefeed.pipelines.graphs import Pipeline, PipelineName
from posefeed.pipelines.prepare import ModelType, PrepareDALI
from posefeed.pipelines.wrapper import VideoBatch
from posefeed.video.index import index_video


@dataclass(frozen=True, kw_only=True)
class UnlabelledSettings:
    """The `unlabelled` config node.

    Attributes:
        input: Videos, or folders of videos. None takes the project's own.
        sessions: A CSV that lists each session's video for each view, where the videos' names do not say so.
        frames: The number of frames that are predicted in each window and view.
        augment: The random changes made to each window.
    """

    input: Path | list[Path] | None = None
    sessions: Path | None = None
    frames: Annotated[int, Field(ge=2)] = 4
    augment: Augmentation = field(default_factory=Augmentation)

    def __post_init__(self) -> None:
        if self.augment.flip:
            raise InputError("unlabelled.augment.flip must be 0: a mirrored window's keypoints would trade places.")

    def find_sessions(self, project: Project) -> Sessions:
        """Return the videos to train on. Of the `project`'s own, those that have only test labels are left out."""
        problems = Problems()
        if self.input is None:
            videos = [video for part in project.parts for video in _untested_videos(part)]
        else:
            given = self.input if isinstance(self.input, list) else [self.input]
            videos = [video for path in given for video in (recordings_in(path) if path.is_dir() else [path])]
        if self.sessions and len(project.views) < 2:
            raise InputError("unlabelled.sessions is for a project with several views. Use unlabelled.input.")
        if self.sessions:
            sessions = read_sessions(self.sessions, project.views, problems)
        elif len(project.views) > 1:
            sessions = group_by_name(videos, project.views, problems)
        else:
            sessions = {str(video): [video] for video in videos}
        problems.report_and_raise()
        if not sessions:
            raise InputError("The project has no unlabelled video in videos/. Name some with unlabelled.input.")
        return sessions


def _untested_videos(project: Project) -> list[Path]:
    tested = HeldOut(project.test_labels.instances if project.test_labels else [], project.views)
    trained = HeldOut(project.labels.instances, project.views)
    return [each for each in project.videos if trained.has_session_of(each) or not tested.has_session_of(each)]


class VideoSample(NamedTuple):
    """One window of unlabelled video.

    Attributes:
        window: The augmented frames.
        session: The name of the session that they come from.
        plain: The same frames without augmentation, if a loss needs them.
    """

    window: VideoBatch
    session: str = ""
    plain: VideoBatch | None = None


class UnlabelledVideo:
    """The source of training windows from unlabelled video, whose frames are resized to `size` (height, width).

    The model sees `margin` frames on each side of one that it predicts. If `cropped`, each frame is cut to its box in
    the project's box files, and otherwise as the labelled images were. `with_plain` also gives each window without
    augmentation.
    """

    def __init__(
        self,
        project: Project,
        settings: UnlabelledSettings,
        size: Size,
        *,
        margin: int,
        cropped: bool,
        seed: int,
        device: torch.device,
        pipeline: Pipeline | PipelineName,
        with_plain: bool = False,
    ) -> None:
        sessions = settings.find_sessions(project)
        self.session_names = list(sessions)
        videos = list(zip(*sessions.values(), strict=True))
        length = settings.frames + 2 * margin
        kind: ModelType = "context" if margin else "base"
        lengths = {
            "train": {"batch_size" if margin else "sequence_length": length},
            "predict": {"sequence_length": length},
        }
        prepare = partial(
            PrepareDALI,
            "train",
            kind,
            videos,
            size,
            {kind: lengths, "general": {"seed": seed}},
            bbox_df=_box_files(videos, project.box_dir) if cropped else _labelled_regions(videos, project),
            device=device,
            pipeline=pipeline,
        )
        self.prepared = prepare(imgaug=settings.augment)
        self._plain = prepare(imgaug=None) if with_plain else None  # The same seed gives the same windows.

    def endless(self, first_step: int = 0) -> Generator[VideoSample, None, None]:
        """Yield the windows of epoch after epoch, as if `first_step` windows had already been taken."""
        with (
            closing(_endless(self.prepared, first_step)) as windows,
            closing(_endless(self._plain, first_step)) as plain,
        ):
            for window in windows:
                yield VideoSample(window, self.session_names[int(window["video_index"][0])], next(plain, None))


def _endless(prepared: PrepareDALI | None, first_step: int) -> Generator[VideoBatch, None, None]:
    if prepared is not None:
        loader = prepared()
        loader.set_epoch(*divmod(first_step, len(loader)))
        while True:
            yield from loader


def _labelled_regions(videos: Sequence[Sequence[Path]], project: Project) -> list[list[pd.DataFrame | None]] | None:
    def boxes(video: Path) -> pd.DataFrame | None:
        cut = project.cut_of(video)
        return cut and pd.DataFrame([cut.region] * index_video(video).frame_count, columns=list(COLUMNS))

    return [list(map(boxes, view)) for view in videos] if project.crops else None


def _box_files(videos: Sequence[Sequence[Path]], folder: Path | None) -> list[list[Path]]:
    if folder is None:
        raise InputError(
            f"A model that sees crops needs boxes for its unlabelled videos too ({some_of(videos[0], 2)}). Make them "
            "with `posefeed boxes`, and name their folder with dataset.bbox."
        )
    return [[folder / f"{video.stem}{BOX_SUFFIX}" for video in view] for view in videos]
