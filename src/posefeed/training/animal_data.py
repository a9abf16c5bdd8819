"""The data module of a multi-animal model, whose training batches also carry the detector's tiles."""

from collections.abc import Iterator
from contextlib import closing

from posefeed.training.data import PoseData, Step

TILES = "tiles"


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
