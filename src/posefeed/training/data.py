"""The Lightning data module: batches from any step on, and this rank's share of the validation."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from itertools import chain, islice, repeat

import torch
from lightning import LightningDataModule

from posefeed.core.console import ProgressBar
from posefeed.core.timing import timed
from posefeed.data.frames import warm_together
from posefeed.data.loader import LabelledBatch, LabelledLoader
from posefeed.data.splits import Splits
from posefeed.data.unlabelled import UnlabelledVideo, VideoSample
from posefeed.pipelines.graphs import Pipeline
from posefeed.training.ranks import Ranks

Step = tuple[LabelledBatch, VideoSample | None]


class PoseData(LightningDataModule):
    """Holds a loader for each split, and the unlabelled video.

    Args:
        splits: The labels. With several views, each moment's views are in consecutive rows.
        loaders: Has `"train"`, and `"val"` and `"test"` where those splits have a labelled point. For a model of two
            stages it also has `"tiles"`, a batch of which travels within each training batch. `"all train"` and
            `"all tiles"` also hold the validation frames, if the run is to learn from those.
        pipeline: What the loaders augment and normalise with.
        unlabelled: The video that some losses need, or None.
        first_video_step: The step from which windows of it are read.
        ranks: The processes that share the training frames.

    Attributes:
        last_validation: The step from which the validation frames are trained on, or None if they never are.
    """

    def __init__(
        self,
        splits: Splits,
        loaders: dict[str, LabelledLoader],
        pipeline: Pipeline,
        unlabelled: UnlabelledVideo | None,
        first_video_step: int,
        ranks: Ranks,
    ) -> None:
        super().__init__()
        self.splits, self.loaders, self.pipeline, self.device = splits, loaders, pipeline, loaders["train"].device
        self.unlabelled, self._first_video_step = unlabelled, first_video_step
        self._streams, self._ranks = ExitStack(), ranks
        self.last_validation: int | None = None

    def warm(self, workers: int | None = None, progress: Callable[[], None] | None = None) -> None:
        """Decode every labelled frame into the cache.

        Args:
            workers: The number of threads. None is torch's number.
            progress: Called after each frame. None shows a progress bar.
        """
        total = sum(len(loader.frames) for loader in self.loaders.values())
        with ExitStack() as stack:
            progress = progress or stack.enter_context(ProgressBar("Caching frames", total, "frames")).advance
            warm_together([each.frames for each in self.loaders.values()], workers or torch.get_num_threads(), progress)

    def train_dataloader(self) -> Iterator[Step]:
        """Yield one endless epoch. It begins at the trainer's step, so resuming needs no state of the loader's."""
        assert self.trainer is not None
        step, batches_per_step = self.trainer.global_step, self.trainer.accumulate_grad_batches

        def batches_of(name: str) -> Generator[LabelledBatch, None, None]:
            first, switch = step * batches_per_step, (self.last_validation or 0) * batches_per_step
            if not switch or first < switch:
                with closing(self.loaders[name].endless(first)) as stream:
                    yield from islice(stream, switch - first if switch else None)
            yield from self.loaders[f"all {name}"].endless(max(first, switch))

        def opened(name: str) -> Iterator[LabelledBatch]:
            return self._streams.enter_context(closing(batches_of(name)))

        batches = opened("train")
        if "tiles" in self.loaders:
            batches = (batch | {"tiles": tiles} for batch, tiles in zip(batches, opened("tiles"), strict=True))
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
