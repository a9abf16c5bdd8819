"""The Lightning data module: a loader for each split, augmented for training only."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, repeat

import numpy as np
import torch
from lightning import LightningDataModule

from posefeed.core.timing import timed
from posefeed.data.caches import Cache
from posefeed.data.frames import LabelledFrames
from posefeed.data.loader import LabelledBatch, LabelledLoader, LoaderSettings
from posefeed.data.splits import Splits
from posefeed.data.unlabelled import UnlabelledVideo, VideoSample
from posefeed.formats.labels import Labels
from posefeed.geometry.spaces import Size
from posefeed.pipelines.augment import Augmentation
from posefeed.pipelines.graphs import Pipeline, PipelineName
from posefeed.training.ranks import Ranks

Step = tuple[LabelledBatch, VideoSample | None]


class PoseData(LightningDataModule):
    """`loaders` has `"train"`, and `"val"` and `"test"` where those splits have a labelled point.

    With `views` above 1, the splits hold each moment's views in consecutive rows, and batches keep them together.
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
        self._streams, self._ranks = ExitStack(), ranks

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

    def warm(self, workers: int, progress: Callable[[], None]) -> None:
        for loader in self.loaders.values():
            loader.frames.cached.warm(workers, progress)

    def train_dataloader(self) -> Iterator[Step]:
        """One endless Lightning epoch that begins at the trainer's step, which is all that resuming takes."""
        assert self.trainer is not None
        step = self.trainer.global_step
        batches = self._streams.enter_context(closing(self.loaders["train"].endless(step)))
        windows: Iterator[VideoSample | None] = repeat(None)
        if self.unlabelled:
            wait = self._first_video_step - step
            windows = chain(
                repeat(None, wait), self._streams.enter_context(closing(self.unlabelled.endless(max(-wait, 0))))
            )
        yield from timed("waiting", zip(batches, windows, strict=True))

    def val_dataloader(self) -> LabelledLoader | list[LabelledLoader]:
        return self.loaders["val"].share(self._ranks.rank, self._ranks.count) if "val" in self.loaders else []

    def close(self) -> None:
        self._streams.close()
