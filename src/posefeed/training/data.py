"""The Lightning data module: a loader for each split, augmented for training only."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from lightning import LightningDataModule

from posefeed.data.frames import FrameCache, LabelledFrames
from posefeed.data.loader import LabelledBatch, LabelledLoader, LoaderSettings
from posefeed.data.splits import Splits
from posefeed.formats.labels import Labels
from posefeed.geometry.spaces import Size
from posefeed.pipelines.augment import Augmentation
from posefeed.pipelines.graphs import PipelineName


class PoseData(LightningDataModule):
    """`loaders` has `"train"`, and `"val"` and `"test"` where those splits have a labelled point."""

    def __init__(
        self,
        splits: Splits,
        size: Size,
        *,
        crop: bool,
        cache: FrameCache,
        settings: LoaderSettings,
        augmentation: Augmentation,
        flip_pairs: Sequence[tuple[str, str]] | None,
        seed: int,
        device: torch.device,
        pipeline: PipelineName,
    ) -> None:
        super().__init__()
        self.splits, self.size, self.crop, self.device = splits, size, crop, device
        self._stream: Generator[LabelledBatch, None, None] | None = None

        def frames(labels: Labels) -> LabelledFrames:
            # Worker processes cannot read into GPU memory.
            return LabelledFrames(labels, size, crop=crop, cache=cache, device=None if settings.num_workers else device)

        self.loaders = {
            "train": LabelledLoader(
                frames(splits.train),
                settings,
                augmentation=augmentation,
                flip_pairs=flip_pairs,
                seed=seed,
                device=device,
                pipeline=pipeline,
            )
        }
        in_order = replace(settings, shuffle=False, drop_last=False, num_workers=0)
        for name, labels in (("val", splits.val), ("test", splits.test)):
            if np.isfinite(labels.keypoints).any():
                self.loaders[name] = LabelledLoader(frames(labels), in_order, device=device, pipeline=pipeline)

    def warm(self, workers: int, progress: Callable[[], None]) -> None:
        for loader in self.loaders.values():
            loader.frames.cached.warm(workers, progress)

    def train_dataloader(self) -> Iterator[LabelledBatch]:
        """One endless Lightning epoch that begins at the trainer's step, which is all that resuming takes."""
        assert self.trainer is not None
        self._stream = self.loaders["train"].endless(self.trainer.global_step)
        yield from self._stream

    def val_dataloader(self) -> LabelledLoader | list[LabelledLoader]:
        return self.loaders.get("val", [])

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
