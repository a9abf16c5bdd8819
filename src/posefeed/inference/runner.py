"""Running a loaded model on its device: frames in, and poses in source pixels out."""

import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from copy import copy
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from posefeed.core.devices import default_precision, mixed_precision_dtype, resolve_device, tuned_convolutions
from posefeed.core.self_checks import Choice
from posefeed.core.timing import spent_on, timed
from posefeed.data.loader import LabelledBatch
from posefeed.formats.baseline import Glimpses
from posefeed.geometry.spaces import region_affines
from posefeed.inference.poses import Poses, as_rgb_images
from posefeed.inference.second_animal import OneAnimal, on_one_animal
from posefeed.models.card import ModelCard, names_for_paths
from posefeed.models.confidence import calibrated
from posefeed.models.forward import by_view, candidates_of, encode_window, predict_labelled
from posefeed.models.protocols import StagedModel
from posefeed.pipelines.graphs import AutoPipeline, Pipeline, PortablePipeline, describe_own_pipeline
from posefeed.pipelines.portable_graph import to_images
from posefeed.pipelines.resample import resample
from posefeed.pipelines.streams import upload
from posefeed.pipelines.wrapper import LitDaliWrapper
from posefeed.runs.ensembles import Models
from posefeed.runtimes.loading import Torch, load_model
from posefeed.runtimes.padding import padded
from posefeed.runtimes.protocols import LoadedModel

log = logging.getLogger(__name__)

T = TypeVar("T")

_SHORTEST_WINDOW = 16


class ModelRunner:
    """The part of a `Predictor` that computes, and that reads no video. `Predictor` describes its arguments."""

    model_file: Models  # Set by `Predictor.load`.

    def __init__(
        self,
        model: nn.Module | LoadedModel,
        card: ModelCard,
        *,
        device: str | torch.device = "auto",
        batch_size: int | None = None,
        pipeline: Pipeline | None = None,
    ) -> None:
        self.card, self.device = card, resolve_device(device)
        self.dtype = mixed_precision_dtype(self.device)
        self.loaded = loaded = model if isinstance(model, LoadedModel) else Torch().around(model, self.device)
        self.stages = loaded.stages if loaded is model else calibrated(loaded.stages, card.confidence)
        self.runtime, self.batch_size = Choice(loaded.runtime.name, loaded.reason), batch_size or loaded.batch_size
        self.window_length = max(self.batch_size, _SHORTEST_WINDOW)  # In predicted frames.
        self.pipeline, self._array_pipeline = pipeline or AutoPipeline(), pipeline or PortablePipeline()
        self._one_animal = OneAnimal(card, "An image", in_order=False)
        pipelines = card.pipeline, describe_own_pipeline(self.pipeline)
        trained, given = (names_for_paths(each) or "a built-in pipeline" for each in pipelines)
        if trained != given:
            log.warning("The model was trained through %s, and predicts through %s.", trained, given)

    def predict(self, images: np.ndarray | Sequence[np.ndarray], *, video: str = "") -> Poses:
        """Predict each image by itself, without context or other views.

        Args:
            images: N uint8 images, RGB (height, width, 3) or grey (height, width). Their sizes may differ.
            video: The name of the video that they are frames of, without its suffix. It matters only if the labelled
                images were cut from each video in another place.

        Returns:
            Keypoints (N, K, 2) in each image's own pixels, and confidence (N, K).
        """
        images = as_rgb_images(images)
        return self.predict_regions(images, self.regions_in(images, video))

    def regions_in(self, images: Sequence[np.ndarray], video: str = "") -> np.ndarray:
        """Return the (N, 4) x, y, h and w that are predicted in N `images`: all of each, unless the labels were cut."""
        return np.array([self.card.region_in((image.shape[0], image.shape[1]), video) for image in images])

    def predict_regions(self, images: Sequence[np.ndarray], regions: np.ndarray) -> Poses:
        """Return the (N, K, 2) poses within (N, 4) `regions` of N RGB `images`: x, y, h and w in whole pixels."""

        def predict(rows: slice) -> Poses:
            features = self.encode(images[rows], regions[rows])
            poses = self.decode(features.expand(2 * self.stages.margin + 1, *features.shape), regions[rows])
            return on_one_animal(poses, regions[rows], self._one_animal)

        return Poses.concatenate(self.in_batches(len(images), predict))

    def in_batches(self, count: int, work: Callable[[slice], T], frames_per_row: int = 1) -> list[T]:
        """Return what `work` gives for each batch of `count` rows. `batch_size` is halved until it fits the memory."""
        results, done = [], 0
        while done < count:
            rows = slice(done, min(count, done + max(1, self.batch_size // frames_per_row)))
            try:
                results.append(work(rows))
                done = rows.stop
            except torch.OutOfMemoryError:
                if rows.stop == done + 1:
                    raise
                self.batch_size = (rows.stop - done) * frames_per_row // 2
                log.warning("The GPU is short of memory, so batch_size is now %d.", self.batch_size)
        return results

    def encode(self, images: Sequence[np.ndarray], regions: np.ndarray) -> Tensor:
        """Return the model's (N, ...) features of these (N, 4) `regions` of N RGB `images`."""
        cuts = zip(images, regions.astype(int).tolist(), strict=True)
        resized = torch.from_numpy(np.stack([resample(image, self.card.image_size, cut) for image, cut in cuts]))
        with self._computing():
            return self.stages.encode(self._normalise(resized, {}))

    def decode(self, features: Tensor, regions: np.ndarray, *, are_views: bool = False) -> Poses:
        """Return N poses in source pixels, with their candidates if the model can notice a second animal.

        Args:
            features: (2 * margin + 1, N, ...) from `encode`: the frames, with those before and after them.
            regions: (N, 4), what the frames show.
            are_views: Whether the N frames show one moment, in the order of the model's cameras.
        """
        shown = torch.tensor(regions, dtype=torch.float32)
        affines = self._affines(shown) if are_views or self.stages.num_views == 1 else None
        with self._computing():
            found = self.stages.decode(features, affines)
            if self.card.spans:
                return Poses.of_candidates(candidates_of(found), shown, self.card.image_size)
            return Poses.of(found, shown, self.card.image_size)

    @cached_property
    def _normalise(self) -> Any:
        return self._array_pipeline.graph(self.device, 1)

    def for_single_frames(self) -> Self:
        """Return a copy that answers one frame as soon as it can, and has already done so once."""
        quick = copy(self)
        if not isinstance(self.loaded.runtime, Torch) and hasattr(self, "model_file"):
            quick.stages, quick.batch_size = load_model(self.loaded.runtime, self.model_file, self.device, 1).stages, 1
        black = np.zeros((*(self.card.source_sizes or [self.card.image_size])[0], 3), np.uint8)
        quick.predict([black] * self.stages.num_views)
        return quick

    def predict_labelled(self, batch: LabelledBatch) -> Poses:
        """Return the (B, K, 2) poses, in source pixels, for a `batch` of labelled frames that is not augmented."""
        with self._computing():
            prediction = predict_labelled(self.stages, batch)
        return Poses.of(prediction, batch["bbox"], self.card.image_size)

    def predict_resized(self, model: StagedModel, images: Tensor, regions: Tensor | None, normalise: Any) -> Tensor:
        """Return the (N, K, C, 4) candidates that any `model` finds in one batch, in the images' pixels.

        Args:
            model: The network, or its detector.
            images: (N, H, W, 3) uint8, on the device.
            regions: (N, 4) x, y, h and w that they show of their source, or None if the model does not need them.
            normalise: The pipeline's graph.
        """
        count = self.padded_count(len(images))
        inputs = padded(normalise(images, {}), count)
        affines = None if regions is None else self._affines(padded(regions, count))
        with self._computing():
            return candidates_of(model.decode(model.encode(inputs)[:, None], affines))[: len(images)]

    def padded_count(self, count: int) -> int:
        """Return how long a batch of `count` crops is made. cuDNN tunes for each length, so a GPU gets powers of 2."""
        return min(1 << (count - 1).bit_length(), max(count, self.batch_size)) if self.device.type == "cuda" else count

    def _run(
        self, loader: LitDaliWrapper, glimpses: Glimpses | None
    ) -> Generator[tuple[list[int], Tensor, Callable[[], Tensor]], None, None]:
        """The features of the frames that two windows share are carried over, so each frame is encoded once."""
        margin, carried, carried_end = self.stages.margin, torch.empty(0), 0
        with closing(iter(loader)) as batches:
            for (window, regions), batch in zip(loader.planned(), timed("waiting", batches), strict=True):
                frames, numbers = by_view(batch)[0], window.frames[window.valid].tolist()
                if glimpses:
                    for view, frame in enumerate(frames[margin]):
                        glimpses.offer(view, numbers[0], partial(to_images, frame))
                shown = torch.from_numpy(regions[window.valid])
                affines = self._affines(shown)
                with self._computing():
                    carried = carried[max(0, len(carried) - (carried_end - window.start)) :]
                    if len(carried) < 2 * margin:
                        lead = encode_window(self.stages, frames[len(carried) : 2 * margin])
                        carried = torch.cat([carried, lead]) if len(carried) else lead
                    parts, carried = self._predict_rows(frames[2 * margin :][: len(numbers)], affines, carried)
                    carried_end = window.start + len(numbers) + 2 * margin
                    fetch = _download(parts)
                yield numbers, shown, fetch

    def _predict_rows(self, frames: Tensor, affines: Tensor, carried: Tensor) -> tuple[list[Tensor], Tensor]:
        """`carried` holds the features that precede `frames`. Those that precede the next window are returned."""
        margin = self.stages.margin

        def predict(rows: slice) -> Tensor:
            nonlocal carried
            features = encode_window(self.stages, frames[rows])
            features = torch.cat([carried, features]) if margin else features
            found = candidates_of(self.stages.decode(features, affines[rows].flatten(0, 1)))
            carried = features[-2 * margin :] if margin else carried
            return found

        return self.in_batches(len(frames), predict, frames.shape[1]), carried

    def _affines(self, regions: Tensor) -> Tensor:
        """Return (..., 2, 3) affines on the device, for (..., 4) `regions` on the host."""
        if self.card.cuts:  # The views' votes were learnt in the pixels of the labelled images.
            regions = regions * torch.tensor([0, 0, 1, 1])
        return upload(torch.from_numpy(region_affines(regions.numpy(), self.card.image_size)), self.device)

    @contextmanager
    def _computing(self) -> Iterator[None]:
        with torch.inference_mode(), default_precision(self.device), tuned_convolutions(self.device):
            yield


def _download(parts: list[Tensor]) -> Callable[[], Tensor]:
    """Queue the copy to the host. The function returned waits for it."""
    table = torch.cat(parts)
    on_host = table.to("cpu", non_blocking=table.is_cuda)  # Only CUDA has an event to wait for.
    copied = torch.cuda.current_stream(table.device).record_event() if table.is_cuda else None

    def fetch() -> Tensor:
        if copied:
            with spent_on("model"):
                copied.synchronize()
        return on_host

    return fetch
