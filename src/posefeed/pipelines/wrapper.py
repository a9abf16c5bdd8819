"""The iterators that carry a plan out: windows whose batches say where they came from, and whole frames."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Self, TypedDict
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from posefeed.core.files import StrPath
from posefeed.core.prefetch import prefetch
from posefeed.core.process import available_cpus
from posefeed.core.self_checks import Choice
from posefeed.core.timing import spent_on, timed
from posefeed.geometry.spaces import Size
from posefeed.pipelines.augment import Augmentation, affines_of
from posefeed.pipelines.clips import Clip, Frame, Source, read_stored
from posefeed.pipelines.decoders import DecoderName, choose_decoders, read_clips
from posefeed.pipelines.graphs import AutoPipeline, Pipeline
from posefeed.pipelines.streams import run_ahead, upload
from posefeed.video.index import VideoIndex
from posefeed.video.plan import Purpose, Window, predict_plan, random_for, train_plan, unread_spans

Video = StrPath | VideoIndex
Stage = Literal["train", "predict"]
CLIP_LENGTHS = (16, 8, 4, 2, 1)  # Each divides the first, so that clips begin at the same frames after a restart.
_PIXELS_PER_CLIP = 1 << 25


class VideoBatch(TypedDict):
    """One window of L frames. Where two shapes are given, the first is for one view and the second for V views.

    Attributes:
        frames: (L, 3, H, W) or (L, V, 3, H, W) float32 RGB, ImageNet-normalised.
        bbox: (L, 4) or (L, 4V), the region shown as x, y, h, w in source pixels. It is NaN for a frame without a box.
        transforms: (2, 3) or (V, 2, 3), the affine from resized to augmented pixels.
        frame_index: (L,) the frame that each row shows.
        video_index: (L,) the video that it comes from, or the session if there are several views.
        valid: (L,) false for padding, and for rows that are only context.
        is_multiview: Whether there are several views.
    """

    frames: Tensor
    bbox: Tensor
    transforms: Tensor
    frame_index: Tensor
    video_index: Tensor
    valid: Tensor
    is_multiview: bool


@dataclass(frozen=True)
class WindowPlan:
    """Everything that decides what the batches of one stage and model type hold.

    Attributes:
        stage: `"train"` or `"predict"`.
        sources: The videos and their boxes, as `[view][session]`.
        multiview: Whether batches have an axis for the views.
        size: The height and width of the frames in a batch.
        margin: Rows at each end of a window that are only context.
        length: Rows in a window, margins included.
        augmentation: What is drawn for each window and view.
        seed: The seed of the windows' order and of their augmentation.
        rank: This process's number, from 0.
        world_size: How many processes share the training windows.
        frames: Which frames of each video are predicted.
    """

    stage: Stage
    sources: Sequence[Sequence[Source]]
    multiview: bool
    size: Size
    margin: int
    length: int
    augmentation: Augmentation
    seed: int
    rank: int
    world_size: int
    frames: slice

    def windows(self, epoch: int) -> list[Window]:
        """Return this rank's windows for the numbered `epoch`, in the order in which they are read."""
        if self.stage == "predict":
            return list(self._predict_plan)
        counts = [source.video.frame_count for source in self.sources[0]]
        return train_plan(
            counts, self.length, self.margin, seed=self.seed, epoch=epoch, rank=self.rank, world_size=self.world_size
        )

    def regions(self, window: Window) -> np.ndarray:
        """Return the (L, V, 4) regions that the rows of `window` show in each view, as x, y, h, w in source pixels."""
        return np.stack([view[window.video].shown(window.frames) for view in self.sources], axis=1)

    @cached_property
    def num_iters(self) -> int:
        """The number of windows in every epoch."""
        return len(self.windows(0))

    @cached_property
    def _predict_plan(self) -> list[Window]:
        counts = [source.video.frame_count for source in self.sources[0]]
        return predict_plan(counts, self.length, self.margin, self.frames)


@dataclass(frozen=True)
class Route:
    """Everything that decides how batches are made.

    Attributes:
        device: Where they are put.
        graph: The path that `pipeline` chose, and why.
        decoders: The decoder of each video and the reason for it, by the video's absolute path.
        threads: Threads for DALI's CPU operators.
        pipeline: What builds the graph.
    """

    device: torch.device
    graph: Choice
    decoders: Mapping[Path, Choice]
    threads: int
    pipeline: Pipeline = field(default_factory=AutoPipeline)


class LitDaliWrapper:
    """A loader of `VideoBatch`es, made by `PrepareDALI`. Each `for` loop over it is the next epoch.

    Args:
        plan: What the batches hold.
        route: How they are made.
    """

    def __init__(self, plan: WindowPlan, route: Route) -> None:
        self.route = route
        self.num_iters = plan.num_iters
        self.batch_size = plan.length
        self.eval_mode = plan.stage
        self.do_context = plan.margin > 0
        self._plan = plan
        self._position = [0, 0]  # The epoch and step at which the next pass begins.
        self._stepping: Generator[VideoBatch, None, None] | None = None
        self._passes: WeakSet[Generator[VideoBatch, None, None]] = WeakSet()

    def __len__(self) -> int:
        return self.num_iters

    def __iter__(self) -> Generator[VideoBatch, None, None]:
        self._passes.add(batches := _next_epoch(self._plan, self.route, self._position))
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
        """Yield the next pass's windows and their (L, V, 4) regions. Taking these from a batch would wait for a GPU."""
        epoch, step = self._position
        return ((window, self._plan.regions(window)) for window in self._plan.windows(epoch)[step:])

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        """Make the next pass begin at batch `step` of `epoch`, both counted from 0. Skipped batches are not decoded."""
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


def _next_epoch(plan: WindowPlan, route: Route, position: list[int]) -> Generator[VideoBatch, None, None]:
    """Yield the epoch at `position`, and move that on. An iterator that is never read therefore uses up no epoch."""
    epoch, step = position
    position[:] = epoch + 1, 0
    yield from run_ahead(_batches(plan, route, epoch, step), route.device, depth=1)


def _batches(plan: WindowPlan, route: Route, epoch: int, first_step: int) -> Generator[VideoBatch, None, None]:
    windows = plan.windows(epoch)[first_step:]
    graph = route.pipeline.graph(route.device, route.threads)
    views = len(plan.sources)

    def tensor(array: np.ndarray) -> Tensor:
        return upload(torch.from_numpy(array), route.device)

    with ExitStack() as stack:
        streams = [stack.enter_context(closing(_rows(windows, view, plan.size, route))) for view in plan.sources]
        for step, window in enumerate(windows, first_step):
            rows = [next(stream) for stream in streams]
            random = random_for(Purpose.WINDOW_AUGMENTATION, plan.seed, epoch, step, plan.rank)
            draws = plan.augmentation.draw(random, plan.size, views, repeat=window.length)
            with spent_on("decoding"):
                frames = graph(rows[0] if views == 1 else torch.stack(rows, dim=1).flatten(0, 1), draws)
            boxes = plan.regions(window).reshape(window.length, -1)
            affines = tensor(affines_of(draws, views))
            # A frame without a box still gets its row of predictions, but there is nothing in it to learn from.
            valid = window.valid & ~np.isnan(boxes).any(axis=1) if plan.stage == "train" else window.valid
            yield VideoBatch(
                frames=frames.unflatten(0, (-1, views)) if plan.multiview else frames,
                bbox=tensor(boxes),
                transforms=affines if plan.multiview else affines[0],
                frame_index=tensor(window.frames),
                video_index=tensor(np.full(window.length, window.video)),
                valid=tensor(valid),
                is_multiview=plan.multiview,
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
            yield _padded(frames, window) if len(frames) < window.length else frames


def _padded(frames: Tensor, window: Window) -> Tensor:
    """Return a row for each of the `window`'s, by repeating the first or last of the (N, H, W, 3) `frames`."""
    rows = (window.frames - window.span.start) // window.stride
    if frames.is_cpu:  # Torch would start a team of threads for this copy, and they would spin long after it.
        return torch.from_numpy(frames.numpy()[rows])
    return frames[upload(torch.from_numpy(rows), frames.device)]


class FullFrames:
    """Yields frame numbers, with those whole frames of each view. Large frames come in fewer.

    Its `route` has the decoders that were chosen for the synchronised `sources`, whose regions are left for the caller
    to cut. `decoder` is as in `PrepareDALI`.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        frames: slice,
        device: torch.device,
        pipeline: Pipeline,
        decoder: DecoderName,
    ) -> None:
        self.sources, videos = sources, [source.video for source in sources]
        graph, pixels = pipeline.choose(device), sum(video.height * video.width for video in videos)
        self.route = Route(device, graph, choose_decoders(videos, decoder, graph, device), available_cpus(), pipeline)
        length = next((each for each in CLIP_LENGTHS if each * pixels <= _PIXELS_PER_CLIP), 1)
        numbers = range(videos[0].frame_count)[frames]
        self._spans = [numbers[start : start + length] for start in range(0, len(numbers), length)]

    def __iter__(self) -> Generator[tuple[range, list[list[Frame]]], None, None]:
        with ExitStack() as stack:
            views = [stack.enter_context(closing(self._read(source.video))) for source in self.sources]
            for span, *clips_of_views in zip(self._spans, *views, strict=True):
                yield span, list(map(list, clips_of_views))

    def _read(self, video: VideoIndex) -> Generator[Iterable[Frame], None, None]:
        route, source = self.route, Source(video)
        if route.decoders[video.path].name == "pyav":
            return prefetch(timed("decoding", read_stored(video, self._spans)))
        clips = [Clip(source, span) for span in self._spans]
        return read_clips(clips, (video.height, video.width), route.decoders, route.device, route.threads)
