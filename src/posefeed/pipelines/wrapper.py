"""The iterator that carries a plan out: decoders feed the graph, and every batch says where it came from."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Self, TypedDict
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from posefeed.core.choice import Choice
from posefeed.core.prefetch import prefetch
from posefeed.core.timing import spent_on
from posefeed.geometry.spaces import Size
from posefeed.pipelines.augment import Augmentation, affines_of
from posefeed.pipelines.clips import Clip, Source
from posefeed.pipelines.decoders import read_clips
from posefeed.pipelines.graphs import AutoPipeline, Pipeline
from posefeed.pipelines.streams import on_own_stream, upload
from posefeed.video.plan import Purpose, Window, predict_plan, random_for, train_plan, unread_spans

Stage = Literal["train", "predict"]


class VideoBatch(TypedDict):
    """L is the window's length and V the number of views. Shapes are for one view, then for several."""

    frames: Tensor  # (L, 3, H, W) or (L, V, 3, H, W): float32 RGB, ImageNet-normalised
    bbox: Tensor  # (L, 4) or (L, 4V): the source region shown, as x, y, h, w; NaN for a blank box
    transforms: Tensor  # (2, 3) or (V, 2, 3): from resized to augmented pixels
    frame_index: Tensor  # (L,)
    video_index: Tensor  # (L,): the session, for several views
    valid: Tensor  # (L,): false for padding and for rows that are only context
    is_multiview: bool


@dataclass(frozen=True)
class Job:
    """Everything that decides the batches of one stage and model type."""

    stage: Stage
    sources: Sequence[Sequence[Source]]  # [view][session]
    multiview: bool
    size: Size
    margin: int
    length: int
    augmentation: Augmentation
    seed: int
    rank: int
    world_size: int
    frames: slice  # Of each video, when predicting.

    def plan(self, epoch: int) -> list[Window]:
        """An epoch's windows for this rank."""
        counts = [source.video.frame_count for source in self.sources[0]]
        if self.stage == "predict":
            return predict_plan(counts, self.length, self.margin, self.frames)
        return train_plan(
            counts, self.length, self.margin, seed=self.seed, epoch=epoch, rank=self.rank, world_size=self.world_size
        )

    def regions(self, window: Window) -> np.ndarray:
        """(L, V, 4): what each row shows."""
        return np.stack([view[window.video].shown(window.frames) for view in self.sources], axis=1)

    @cached_property
    def num_iters(self) -> int:
        return len(self.plan(0))


@dataclass(frozen=True)
class Route:
    """Everything that decides how they are made."""

    device: torch.device
    graph: Choice
    decoders: Mapping[Path, Choice]
    threads: int
    pipeline: Pipeline = field(default_factory=AutoPipeline)


class LitDaliWrapper:
    """Batches of video windows, made by `PrepareDALI`. Each `for` loop over it is the next epoch."""

    def __init__(self, job: Job, route: Route) -> None:
        self.route = route
        self.num_iters = job.num_iters
        self.batch_size = job.length
        self.eval_mode = job.stage
        self.do_context = job.margin > 0
        self._job = job
        self._position = [0, 0]  # The epoch and step at which the next pass begins.
        self._stepping: Generator[VideoBatch, None, None] | None = None
        self._passes: WeakSet[Generator[VideoBatch, None, None]] = WeakSet()

    def __len__(self) -> int:
        return self.num_iters

    def __iter__(self) -> Generator[VideoBatch, None, None]:
        self._passes.add(batches := _next_epoch(self._job, self.route, self._position))
        return batches

    def __next__(self) -> VideoBatch:
        """Step through an epoch without `iter`, as DALI's iterators allow. After its end the next one begins."""
        self._stepping = self._stepping or iter(self)
        try:
            return next(self._stepping)
        except BaseException:
            self.reset()
            raise

    def planned(self) -> Iterator[tuple[Window, np.ndarray]]:
        """The next pass's windows and their (L, V, 4) regions: what its batches say, without asking the device."""
        epoch, step = self._position
        return ((window, self._job.regions(window)) for window in self._job.plan(epoch)[step:])

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        """Make the next pass begin at this batch of this epoch. Skipped batches are not decoded."""
        self.reset()
        self._position[:] = epoch, step

    def reset(self) -> None:
        """End the pass that `next` was stepping through, and release its threads and files."""
        if self._stepping is not None:
            self._stepping.close()
            self._stepping = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reset()
        for batches in list(self._passes):
            batches.close()


def _next_epoch(job: Job, route: Route, position: list[int]) -> Generator[VideoBatch, None, None]:
    """The position moves at the first batch, so an iterator that is made and never read uses up no epoch."""
    epoch, step = position
    position[:] = epoch + 1, 0
    yield from prefetch(on_own_stream(_batches(job, route, epoch, step), route.device), depth=1)


def _batches(job: Job, route: Route, epoch: int, first_step: int) -> Generator[VideoBatch, None, None]:
    windows = job.plan(epoch)[first_step:]
    graph = route.pipeline.graph(route.device, route.threads)
    views = len(job.sources)

    def tensor(array: np.ndarray) -> Tensor:
        return upload(torch.from_numpy(array), route.device)

    with ExitStack() as stack:
        streams = [stack.enter_context(closing(_rows(windows, view, job.size, route))) for view in job.sources]
        for step, window in enumerate(windows, first_step):
            rows = [next(stream) for stream in streams]
            random = random_for(Purpose.WINDOW_AUGMENTATION, job.seed, epoch, step, job.rank)
            draws = job.augmentation.draw(random, job.size, views, repeat=window.length)
            with spent_on("decoding"):
                frames = graph(rows[0] if views == 1 else torch.stack(rows, dim=1).flatten(0, 1), draws)
            boxes = job.regions(window).reshape(window.length, -1)
            affines = tensor(affines_of(draws, views))
            # A frame without a box still gets its row of predictions, but there is nothing in it to learn from.
            valid = window.valid & ~np.isnan(boxes).any(axis=1) if job.stage == "train" else window.valid
            yield VideoBatch(
                frames=frames.unflatten(0, (-1, views)) if job.multiview else frames,
                bbox=tensor(boxes),
                transforms=affines if job.multiview else affines[0],
                frame_index=tensor(window.frames),
                video_index=tensor(np.full(window.length, window.video)),
                valid=tensor(valid),
                is_multiview=job.multiview,
            )


def _rows(windows: Sequence[Window], view: Sequence[Source], size: Size, route: Route) -> Generator[Tensor, None, None]:
    """One view's (L, H, W, 3) uint8 rows for each window. A frame that rows or windows share is decoded once."""
    spans = unread_spans(windows)
    clips = [Clip(view[window.video], span) for window, span in zip(windows, spans, strict=True) if span]
    with closing(read_clips(clips, size, route.decoders, route.device, route.threads)) as decoded:
        frames = torch.empty(0)
        for window, span in zip(windows, spans, strict=True):
            shared = len(window.span) - len(span)
            parts = ([frames[-shared:]] if shared else []) + ([next(decoded)] if span else [])
            frames = parts[0] if len(parts) == 1 else torch.cat(parts)
            rows = torch.from_numpy((window.frames - window.span.start) // window.stride)
            yield frames[upload(rows, route.device)] if len(frames) < window.length else frames
