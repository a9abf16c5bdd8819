"""Batches of labelled frames: planned, read from the cache, and augmented by the same graph as video windows."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import count, islice, tee
from typing import Any, NotRequired, Self, TypedDict

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from posefeed.core.devices import resolve_device
from posefeed.core.signals import leave_signals_to_parent
from posefeed.core.timing import timed
from posefeed.data.flips import flip_order, flip_pairs_for
from posefeed.data.frames import LabelledFrames
from posefeed.errors import InputError
from posefeed.geometry.spaces import apply_affine, inside, to_model
from posefeed.pipelines.augment import Augmentation, affines_of
from posefeed.pipelines.graphs import Pipeline, PipelineName, as_pipeline
from posefeed.pipelines.streams import run_ahead, upload
from posefeed.video.plan import Purpose, random_for, sample_plan

_Step = tuple[int, int, list[int]]  # The epoch, the step in it, and the rows of the labels.


class LabelledBatch(TypedDict):
    """B labelled frames of H by W pixels, with K keypoints each.

    Attributes:
        frames: (B, 3, H, W) float32 RGB, ImageNet-normalised.
        context: (4, B, 3, H, W), the two frames before and the two after; (0, B, 3, H, W) without context.
        keypoints: (B, K, 2) in the pixels of `frames`; NaN if not labelled or out of the picture.
        hidden: (B, K), true where a point is labelled as out of sight.
        bbox: (B, 4), the region of the source image that is shown, as x, y, h, w.
        transforms: (B, 2, 3), the affines from resized to augmented pixels.
        index: (B,), each frame's row in the labels.
        tiles: For a multi-animal model in training, a batch of the detector's tiles.
    """

    frames: Tensor
    context: Tensor
    keypoints: Tensor
    hidden: Tensor
    bbox: Tensor
    transforms: Tensor
    index: Tensor
    tiles: NotRequired["LabelledBatch"]


@dataclass(frozen=True, kw_only=True)
class LoaderSettings:
    """The `loader` config node.

    Attributes:
        batch_size: The number of frames in each rank's batch.
        shuffle: Draw a new order for each epoch.
        drop_last: Leave out an epoch's last batch if it is short. A set smaller than one batch still gives that batch.
        num_workers: The number of processes that read frames. With 0, this process reads them.
        pin_memory: Copy frames to a GPU through page-locked memory.
        prefetch: How many batches are made ahead of the model.
    """

    batch_size: int = 4
    shuffle: bool = True
    drop_last: bool = False
    num_workers: int = 0
    pin_memory: bool = False
    prefetch: int = 2

    def __post_init__(self) -> None:
        for key, least in (("batch_size", 1), ("num_workers", 0), ("prefetch", 0)):
            if getattr(self, key) < least:
                raise InputError(f"loader.{key} is {getattr(self, key)}, but must be at least {least}.")


class LabelledLoader:
    """Yields `LabelledBatch`es, and each `for` loop over it is the next epoch.

    A batch depends on the seed, epoch, step and rank, and on nothing else.

    Args:
        frames: The resized frames and their labels.
        settings: The batch size and how batches are read. None uses the defaults.
        augmentation: The random changes made to each frame. None makes none.
        flip_pairs: The names of keypoints that swap in a mirrored image. None takes them from the labels or the names.
        views: The number of consecutive rows that show one moment. They stay together and in order, and the batch size
            is rounded up to whole moments.
        seed: Decides the order of the frames and their augmentation.
        device: Where the batches are put.
        pipeline: What augments and normalises the frames, or the name of a built-in pipeline.
        rank: This process's number among those that train together.
        world_size: The number of those processes. Each gets its own share of every epoch.
    """

    def __init__(
        self,
        frames: LabelledFrames,
        settings: LoaderSettings | None = None,
        *,
        augmentation: Augmentation | None = None,
        flip_pairs: Sequence[tuple[str, str]] | None = None,
        views: int = 1,
        seed: int = 0,
        device: str | torch.device = "cpu",
        pipeline: Pipeline | PipelineName = "auto",
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.frames, self.settings = frames, settings or LoaderSettings()
        self.device = resolve_device(device)
        self._pipeline = as_pipeline(pipeline)
        self.graph = self._pipeline.choose(self.device)
        self._augmentation = augmentation or Augmentation()
        self._seed, self._rank, self._world_size = seed, rank, world_size
        self._views, self._position = views, (0, 0)
        self.batch_size = -(-self.settings.batch_size // views) * views
        self.flip_pairs = flip_pairs_for(frames.labels, flip_pairs, flips=self._augmentation.flip > 0)
        self._flip_order = flip_order(frames.labels.keypoint_names, self.flip_pairs)

    def __len__(self) -> int:
        return len(self._plan(0))

    def __iter__(self) -> Generator[LabelledBatch, None, None]:
        epoch, step = self._position
        self._position = (epoch + 1, 0)
        return self._read(self._plan(epoch)[step:])

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        """Make the next loop begin at batch number `step` of this `epoch`. Both count from 0."""
        self._position = (epoch, step)

    def share(self, rank: int, world_size: int) -> Self:
        """Return a loader of the same frames that yields only the share of `rank`, out of `world_size` processes."""
        other = copy(self)
        other._rank, other._world_size = rank, world_size
        return other

    def endless(self, first_step: int = 0) -> Generator[LabelledBatch, None, None]:
        """Yield the batches of epoch after epoch, as if `first_step` batches had already been taken."""
        first_epoch, skipped = divmod(first_step, len(self))
        return self._read(islice((step for epoch in count(first_epoch) for step in self._plan(epoch)), skipped, None))

    def _plan(self, epoch: int) -> list[_Step]:
        settings, views = self.settings, self._views
        batches = sample_plan(
            len(self.frames) // views,
            self.batch_size // views,
            shuffle=settings.shuffle,
            drop_last=settings.drop_last,
            seed=self._seed,
            epoch=epoch,
            rank=self._rank,
            world_size=self._world_size,
        )
        return [
            (epoch, step, [moment * views + view for moment in moments for view in range(views)])
            for step, moments in enumerate(batches)
        ]

    def _random(self, purpose: Purpose, epoch: int, step: int) -> np.random.Generator:
        return random_for(purpose, self._seed, epoch, step, self._rank)

    def _read(self, plan: Iterable[_Step]) -> Generator[LabelledBatch, None, None]:
        steps, to_read = tee(plan)
        keys: Any = (self.frames.draw_keys(rows, self._random(Purpose.BOX_JITTER, *at)) for *at, rows in to_read)
        reader = DataLoader(
            self.frames,
            batch_sampler=keys,
            num_workers=self.settings.num_workers,
            worker_init_fn=leave_signals_to_parent,
            generator=torch.Generator(),  # Drawing from the global generator would change the model's dropout.
        )
        # Workers are started here, so that they are not forked from the prefetching thread.
        samples = timed("storage", iter(reader))
        batches = timed("decoding", self._augment(zip(steps, samples, strict=True)))
        return run_ahead(batches, self.device, self.settings.prefetch)

    def _augment(self, steps: Iterator[tuple[_Step, dict[str, Any]]]) -> Generator[LabelledBatch, None, None]:
        graph = self._pipeline.graph(self.device, 1)
        labels, size = self.frames.labels, self.frames.size

        def tensor(array: np.ndarray) -> Tensor:
            return upload(torch.from_numpy(array), self.device)

        for (epoch, step, rows), samples in steps:
            context = samples["context"].transpose(0, 1)
            random = self._random(Purpose.SAMPLE_AUGMENTATION, epoch, step)
            draws = self._augmentation.draw(random, size, len(rows), repeat=1 + len(context))
            affines, regions = affines_of(draws, len(rows)), samples["bbox"].numpy()
            resized, hidden = to_model(labels.keypoints[rows], regions, size), labels.hidden[rows]
            points = apply_affine(affines, resized)
            points[~(inside(resized, size) & inside(points, size))] = np.nan
            flipped = np.linalg.det(affines[..., :2]) < 0
            for values in (points, hidden):
                values[flipped] = values[flipped][:, self._flip_order]
            frames = torch.cat([samples["frame"][None], context]).flatten(0, 1)
            if self.settings.pin_memory and self.device.type == "cuda" and frames.is_cpu:
                frames = frames.pin_memory()
            augmented = graph(frames, draws).unflatten(0, (-1, len(rows)))
            yield LabelledBatch(
                frames=augmented[0],
                context=augmented[1:],
                keypoints=tensor(points.astype(np.float32)),
                hidden=tensor(hidden),
                bbox=tensor(regions),
                transforms=tensor(affines),
                index=tensor(np.array(rows)),
            )
