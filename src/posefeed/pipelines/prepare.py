"""`PrepareDALI`: checks and plans first, and builds a loader when it is called."""

import logging
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import torch

from posefeed.core.components import flattened
from posefeed.core.devices import parse_device, resolve_device
from posefeed.core.files import StrPath, existing_file
from posefeed.errors import InputError, check_choice, some_of
from posefeed.formats.boxes import boxes_from_dataframe, read_boxes
from posefeed.formats.text import MAX_REACH
from posefeed.geometry.boxes import whole_pixels
from posefeed.pipelines.augment import WINDOW_PRESETS, Augmentation
from posefeed.pipelines.clips import Source
from posefeed.pipelines.decoders import DecoderName, choose_decoders
from posefeed.pipelines.graphs import Pipeline, PipelineName, as_pipeline
from posefeed.pipelines.wrapper import LitDaliWrapper, Route, Stage, Video, WindowPlan
from posefeed.video.index import VideoIndex, index_video
from posefeed.video.plan import ALL, CONTEXT

log = logging.getLogger(__name__)

ModelType = Literal["base", "context"]

_LONGEST_SIDE = 1 << 15
_LONGEST_WINDOW = 1 << 20
_MOST_THREADS = 1 << 10
# Each key of `dali_config`, with its default, its least value and its largest.
_SETTINGS = {
    "base.train.sequence_length": (32, 1, _LONGEST_WINDOW),
    "base.predict.sequence_length": (96, 1, _LONGEST_WINDOW),
    "context.train.batch_size": (16, 2 * CONTEXT + 1, _LONGEST_WINDOW),
    "context.predict.sequence_length": (96, 2 * CONTEXT + 1, _LONGEST_WINDOW),
    "general.seed": (123456, 0, None),
}
Filenames = Sequence[Video] | Sequence[Sequence[Video]]
Boxes = pd.DataFrame | StrPath | None
NestedBoxes = Boxes | Sequence[Boxes] | Sequence[Sequence[Boxes]]


class PrepareDALI:
    """Video loaders for training and predicting, for base and context models. See docs/video.md.

    The constructor checks every argument and file, and touches no GPU. Calling the instance returns the loader.

    Args:
        train_stage: `"train"` gives shuffled, augmented windows, and `"predict"` gives every frame in order.
        model_type: `"base"`, or `"context"` for a model that sees two frames on each side of the one that it predicts.
        filenames: A flat list of videos, or `filenames[view][session]`.
        resize_dims: The height and width of the frames in a batch, in pixels.
        dali_config: Window lengths and the seed, as any nested mapping. Keys that it lacks keep their defaults.
        imgaug: The augmentation of training windows, as a preset's name or an `Augmentation`.
        num_threads: Threads for DALI's CPU operators.
        bbox_df: For each video, a box file or a table with x, y, h and w in source pixels for every frame. It is
            nested as `filenames` is.
        device: Where the batches are put. `"auto"` is the current GPU if there is one.
        pipeline: What augments and normalises the frames: `"auto"`, `"dali"`, `"portable"` or a `Pipeline`.
        decoder: `"native"` is DALI's reader and `"pyav"` is PyAV. `"auto"` chooses for each file.
        rank: This process's number among those that share the training windows. The default is torch.distributed's.
        world_size: How many processes share them, with the same default.
        frames: Which frames of each video are predicted, as in `slice(100, 500, 2)`.
    """

    def __init__(
        self,
        train_stage: Stage,
        model_type: ModelType,
        filenames: Filenames,
        resize_dims: Sequence[int],
        dali_config: Mapping[str, Any] | None = None,
        imgaug: str | Augmentation | None = "default",
        num_threads: int = 1,
        bbox_df: NestedBoxes = None,
        *,
        device: str | int | torch.device = "auto",
        pipeline: Pipeline | PipelineName = "auto",
        decoder: DecoderName = "auto",
        rank: int | None = None,
        world_size: int | None = None,
        frames: slice = ALL,
    ) -> None:
        self._pipeline = as_pipeline(pipeline)
        check_choice("decoder", decoder, get_args(DecoderName))
        parse_device(device)
        if not isinstance(imgaug, Augmentation):
            check_choice("imgaug", imgaug, WINDOW_PRESETS)
            imgaug = WINDOW_PRESETS[imgaug]
        if not hasattr(resize_dims, "__len__") or len(resize_dims) != 2:
            raise InputError(f"resize_dims is {resize_dims!r}, but must be [height, width].")

        self.train_stage, self.model_type = train_stage, model_type
        self.resize_dims = [_whole_number("resize_dims", length, least=1, most=_LONGEST_SIDE) for length in resize_dims]
        self.num_threads = _whole_number("num_threads", num_threads, least=1, most=_MOST_THREADS)
        self.dali_config, self.bbox_df = dali_config, bbox_df
        self._device, self._decoder = device, decoder
        self._rank, self._world_size = _share(rank, world_size)
        self._frames, settings = _checked_slice(frames), _read_settings(dali_config)

        self._sources = gather_sources(filenames, bbox_df)
        self.multiview = len(self._sources) > 1
        self.filenames = [[str(source.video.path) for source in view] for view in self._sources]
        self.frame_counts = [source.video.frame_count for source in self._sources[0]]
        self.frame_count = sum(self.frame_counts)
        self._plans = {
            (stage, model): self._make_plan(stage, model, settings, imgaug)
            for stage in get_args(Stage)
            for model in get_args(ModelType)
        }
        self._plan(train_stage, model_type)
        self._route: Route | None = None

    @property
    def num_iters(self) -> int:
        """The number of batches in an epoch on this rank, for the constructor's stage and model type."""
        return self._plan(self.train_stage, self.model_type).num_iters

    def __call__(self, train_stage: Stage | None = None, model_type: ModelType | None = None) -> LitDaliWrapper:
        """Return a loader. A `train_stage` or `model_type` given here takes the place of the constructor's."""
        plan = self._plan(train_stage or self.train_stage, model_type or self.model_type)
        self._route = self._route or self._choose_route()
        return LitDaliWrapper(plan, self._route)

    def _plan(self, stage: Stage, model: ModelType) -> WindowPlan:
        check_choice("train_stage", stage, get_args(Stage))
        check_choice("model_type", model, get_args(ModelType))
        plan = self._plans[stage, model]
        if not plan.num_iters and stage == "predict":
            raise InputError(f"frames is {self._frames}, and the videos have none of those.")
        if not plan.num_iters:
            raise InputError(
                f"The videos' {self.frame_count} frames make fewer training windows than there are ranks "
                f"({self._world_size}). Add videos, or shorten the windows in dali_config."
            )
        return plan

    def _make_plan(
        self, stage: Stage, model: ModelType, settings: dict[str, int], augmentation: Augmentation
    ) -> WindowPlan:
        (length,) = (value for key, value in settings.items() if key.startswith(f"{model}.{stage}."))
        return WindowPlan(
            stage=stage,
            sources=self._sources,
            multiview=self.multiview,
            size=(self.resize_dims[0], self.resize_dims[1]),
            margin=CONTEXT if model == "context" else 0,
            length=length,
            augmentation=augmentation if stage == "train" else Augmentation(),
            seed=settings["general.seed"],
            rank=self._rank,
            world_size=self._world_size,
            frames=self._frames,
        )

    def _choose_route(self) -> Route:
        device = resolve_device(self._device)
        graph = self._pipeline.choose(device)
        videos = [source.video for view in self._sources for source in view]
        decoders = choose_decoders(videos, self._decoder, graph, device)
        for path, decoder in decoders.items():
            log.info("%s: pipeline %s, decoder %s", path.name, graph, decoder)
        return Route(device, graph, decoders, self.num_threads, self._pipeline)


def _whole_number(name: str, value: Any, *, least: int, most: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise InputError(f"{name} is {value!r}, but must be a whole number of at least {least}.")
    if most is not None and value > most:
        raise InputError(f"{name} is {value}, but must be at most {most:,}.")
    return operator.index(value)


def _checked_slice(frames: slice) -> slice:
    if not isinstance(frames, slice):
        raise InputError(f"frames is {frames!r}, but must be a slice.")
    for name, least in (("start", 0), ("stop", 0), ("step", 1)):
        if getattr(frames, name) is not None:
            _whole_number(f"The {name} of frames", getattr(frames, name), least=least)
    return frames


def _read_settings(dali_config: Mapping[str, Any] | None) -> dict[str, int]:
    if not isinstance(dali_config, Mapping | None):
        raise InputError(f"dali_config is {dali_config!r}, but must be a mapping or None.")
    given = {key: value for key, value in flattened(dali_config or {}).items() if value is not None}
    for key in sorted(given.keys() - _SETTINGS.keys()):
        log.warning("dali_config's %s is ignored. The keys are %s.", key, ", ".join(_SETTINGS))
    return {
        key: _whole_number(f"dali_config's {key}", given.get(key, default), least=least, most=most)
        for key, (default, least, most) in _SETTINGS.items()
    }


def _share(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The rank and the number of ranks: as given, or torch.distributed's, or those that torchrun announces."""
    if world_size == 1:
        found = 0, 1
    elif torch.distributed.is_available() and torch.distributed.is_initialized():
        found = torch.distributed.get_rank(), torch.distributed.get_world_size()
    else:
        found = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    rank = _whole_number("rank", found[0] if rank is None else rank, least=0)
    return rank, _whole_number("world_size", found[1] if world_size is None else world_size, least=rank + 1)


def gather_sources(filenames: Filenames, bbox_df: NestedBoxes) -> list[list[Source]]:
    """Index and check the videos, and return them with their boxes as `[view][session]`.

    Args:
        filenames: Paths or indexes of videos, as a flat list or as `filenames[view][session]`.
        bbox_df: A table, a box file or None for each video, nested in the same way.
    """
    entries: list[Any] = [filenames] if _is_single(filenames) else list(filenames)
    by_view = any(not _is_single(entry) for entry in entries)
    if by_view and any(map(_is_single, entries)):
        raise InputError("filenames mixes paths and lists. Give a flat list of videos, or filenames[view][session].")
    given = [list(view) for view in (entries if by_view else [entries])]
    views = [[_video_file(video) for video in view] for view in given]
    if len({len(view) for view in views}) > 1:
        counts = "; ".join(f"view {i} has {len(view)} ({some_of(view)})" for i, view in enumerate(views))
        raise InputError(f"Every view needs the same number of sessions, but {counts}.")
    if not views[0]:
        raise InputError("filenames holds no video.")

    videos = [[video if isinstance(video, VideoIndex) else index_video(video) for video in view] for view in given]
    for session, together in enumerate(zip(*videos, strict=True)):
        if len({video.frame_count for video in together}) > 1:
            counts = ", ".join(f"{video.path} has {video.frame_count}" for video in together)
            raise InputError(f"The views of session {session} differ in their number of frames: {counts}.")
    boxes = _nest(bbox_df, len(views), len(views[0]))
    return [list(map(_source, *pair)) for pair in zip(videos, boxes, strict=True)]


def _is_single(value: object) -> bool:
    return isinstance(value, str | bytes | pd.DataFrame | Mapping) or not isinstance(value, Iterable)


def _video_file(name: object) -> Path:
    if isinstance(name, VideoIndex):
        return name.path
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"filenames holds {name!r}, which is not a path.")
    return existing_file(name, "video")


def _nest(bbox_df: Any, views: int, sessions: int) -> list[list[Boxes]]:
    """`bbox_df` as `[view][session]`. A level of length one may be left out."""
    if bbox_df is None:
        return [[None] * sessions] * views
    entries = [bbox_df] if _is_single(bbox_df) else list(bbox_df)
    if views == 1 and all(map(_is_single, entries)):
        entries = [entries]
    nested = [[entry] if _is_single(entry) else list(entry) for entry in entries]
    if [len(view) for view in nested] != [sessions] * views:
        raise InputError(
            f"bbox_df must nest as filenames does, with one table per video: {views} view(s) of {sessions} video(s). "
            f"It has {len(nested)} view(s), of {some_of(map(len, nested))} table(s)."
        )
    return nested


def _source(video: VideoIndex, table: Boxes) -> Source:
    if table is None:
        return Source(video)
    if not isinstance(table, pd.DataFrame | str | os.PathLike):
        raise InputError(f"bbox_df for {video.path} is a {type(table).__name__}, but must be a DataFrame or a path.")
    name = f"bbox_df for {video.path}" if isinstance(table, pd.DataFrame) else str(table)
    boxes = boxes_from_dataframe(table, name) if isinstance(table, pd.DataFrame) else read_boxes(table)
    if len(boxes) != video.frame_count:
        raise InputError(
            f"{name} has {len(boxes)} rows, but {video.path.name} has {video.frame_count} frames. "
            "Give one row per frame, blank where there is no box."
        )
    too_large = np.flatnonzero((np.abs(boxes) > MAX_REACH * max(video.height, video.width)).any(axis=1))
    if len(too_large):
        raise InputError(
            f"{name}, row {some_of(too_large)}: the box reaches over {MAX_REACH} times as far as the "
            f"{video.width}x{video.height} frame. Boxes are in source pixels."
        )
    return Source(video, whole_pixels(boxes).astype(np.float32))
