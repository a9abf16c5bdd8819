"""The Lightning data module: a loader for each split, augmented for training only."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, repeat

import numpy as np
import torch
from lightning import LightningDataModule

from posefeed.core.console import ProgressBar
from posefeed.core.timing import timed
from posefeed.data.caches import Cache
from posefeed.data.frames import LabelledFrames
from posefeed.data.loader import LabelledBatch, LabelledLoader, LoaderSettings
from posefeed.data.splits import Splits
from posefeed.data.unlabelled import UnlabelledVideo, VideoSample
from posefeed.formats.images import videos_kept_open
from posefeed.formats.labels import Labels
from posefeed.geometry.spaces import Size
from posefeed.pipelines.augment import Augmentation
from posefeed.pipelines.graphs import Pipeline, PipelineName, as_pipeline
from posefeed.training.ranks import Ranks

Step = tuple[LabelledBatch, VideoSample | None]
TILES = "tiles"


class PoseData(LightningDataModule):
    """Holds a loader for each split, and the unlabelled video.

    Args:
        splits: The labels. With several `views`, each moment's views are in consecutive rows.
        size: The height and width of the model's frames.
        crop: Show each instance's box instead of its whole image.
        jitter: How far a training box may move and scale, as a share of its size.
        views: How many rows make one moment, which batches keep together.
        unlabelled: The video that some losses need, or None.
        first_video_step: The step from which windows of it are read.
        cache: Where resized frames are kept.
        settings: The batch size, shuffling and workers.
        augmentation: What is done to training frames.
        flip_pairs: The keypoints that a flip swaps. None infers them from their names.
        seed: Decides the order and the augmentation.
        device: Where batches are delivered.
        pipeline: What augments and normalises the frames.
        ranks: The processes that share the training frames.

    Attributes:
        loaders: Has `"train"`, and `"val"` and `"test"` where those splits have a labelled point.
    """

    def __init__(
        self,
        splits: Splits,
        size: Size,
        *,
        crop: bool,
        jitter: float,
        views: int,
        unlabelled: UnlabelledVideo | None,
        first_video_step: int,
        cache: Cache,
        settings: LoaderSettings,
        augmentation: Augmentation,
        flip_pairs: Sequence[tuple[str, str]] | None,
        seed: int,
        device: torch.device,
        pipeline: Pipeline | PipelineName,
        ranks: Ranks,
    ) -> None:
        super().__init__()
        self.splits, self.size, self.crop, self.device = splits, size, crop, device
        self.unlabelled, self._first_video_step = unlabelled, first_video_step
        self.pipeline, self._streams, self._ranks = as_pipeline(pipeline), ExitStack(), ranks

        def frames(labels: Labels, jitter: float = 0) -> LabelledFrames:
            target = None if settings.num_workers else device  # Worker processes cannot read into GPU memory.
            return LabelledFrames(labels, size, crop=crop, jitter=jitter, cache=cache, device=target)

        self.loaders = {
            "train": LabelledLoader(
                frames(splits.train, jitter),
                settings,
                augmentation=augmentation,
                flip_pairs=flip_pairs,
                views=views,
                seed=seed,
                device=device,
                pipeline=pipeline,
                rank=ranks.rank,
                world_size=ranks.count,
            )
        }
        in_order = replace(settings, shuffle=False, drop_last=False, num_workers=0)
        for name, labels in (("val", splits.val), ("test", splits.test)):
            if np.isfinite(labels.keypoints).any():
                self.loaders[name] = LabelledLoader(
                    frames(labels), in_order, views=views, device=device, pipeline=pipeline
                )

    def warm(self, workers: int | None = None, progress: Callable[[], None] | None = None) -> None:
        """Decode every labelled frame into the cache.

        Args:
            workers: The number of threads. None is torch's number.
            progress: Called after each frame. None shows a progress bar.
        """
        total = sum(len(loader.frames) for loader in self.loaders.values())
        with videos_kept_open(), ExitStack() as stack:
            progress = progress or stack.enter_context(ProgressBar("Caching frames", total, "frames")).advance
            for loader in self.loaders.values():
                loader.frames.warm(workers or torch.get_num_threads(), progress)

    def train_dataloader(self) -> Iterator[Step]:
        """Yield one endless epoch. It begins at the trainer's step, so resuming needs no state of the loader's."""
        assert self.trainer is not None
        step, batches_per_step = self.trainer.global_step, self.trainer.accumulate_grad_batches
        batches = self._streams.enter_context(closing(self.loaders["train"].endless(step * batches_per_step)))
        windows: Iterator[VideoSample | None] = repeat(None)
        if self.unlabelled:
            wait = (self._first_video_step - step) * batches_per_step
            windows = chain(
                repeat(None, wait), self._streams.enter_context(closing(self.unlabelled.endless(max(-wait, 0))))
            )
        yield from timed("waiting", zip(batches, windows, strict=True))

    def val_dataloader(self) -> LabelledLoader | list[LabelledLoader]:
        """Return this rank's share of the validation frames."""
        return self.loaders["val"].share(self._ranks.rank, self._ranks.count) if "val" in self.loaders else []

    def close(self) -> None:
        """End the threads that prepare training batches."""
        self._streams.close()


class AnimalData(PoseData):
    """A `PoseData` of crops, whose `loaders` also has one called `"tiles"`."""

    def train_dataloader(self) -> Iterator[Step]:
        """Yield the steps of `PoseData`, with a batch of tiles within each labelled batch."""
        assert self.trainer is not None
        taken = self.trainer.global_step * self.trainer.accumulate_grad_batches
        tiles = self._streams.enter_context(closing(self.loaders[TILES].endless(taken)))
        for batch, window in super().train_dataloader():
            batch["tiles"] = next(tiles)
            yield batch, window
