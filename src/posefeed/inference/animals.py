"""A multi-animal model, ready to predict: it finds the animals in each frame, and poses a crop around each."""

import logging
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from posefeed.core.devices import prefetch_depth, select_device
from posefeed.core.files import StrPath
from posefeed.core.prefetch import prefetch
from posefeed.core.timing import timed
from posefeed.errors import InputError
from posefeed.geometry.spaces import Size, to_source
from posefeed.inference.poses import Poses, as_rgb_images
from posefeed.inference.predictor import Predictor
from posefeed.models.detector import Detection
from posefeed.models.protocols import Prediction, StagedModel
from posefeed.pipelines.decoders import DecoderName
from posefeed.pipelines.full_frames import CLIP_LENGTHS, FullFrames
from posefeed.pipelines.graphs import Pipeline, PipelineName, as_pipeline
from posefeed.pipelines.resample import resample_on_device
from posefeed.pipelines.sources import Boxes, Video
from posefeed.runs.ensembles import EnsembleFiles
from posefeed.runtimes.loading import load_runtime
from posefeed.tracking.motion import pose_distance
from posefeed.tracks import Columns
from posefeed.video.index import VideoIndex, index_video
from posefeed.video.plan import ALL

log = logging.getLogger(__name__)

_SAME_POSE = 0.06  # Of a crop's side. Two poses that are closer than this are one animal.


class AnimalPredictor(Predictor):
    """What `Predictor.load` returns for a multi-animal model.

    Its poses are (N, A, K, 2), for up to A animals. Within a frame they are in the order of the detector's score, and
    NaN after the last. `posefeed.predict` also gives them identities.

    Attributes:
        min_detection: The score from which the detector has found an animal.
        expected: How many animals there may be, if that is more than in any labelled frame.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        assert self.card.detection is not None
        self.detection: Detection = self.card.detection
        self.min_detection, self.expected, self.window_length = 0.3, 0, CLIP_LENGTHS[0]
        self._detectors: dict[tuple[Size, int], StagedModel] = {}
        self._has_warned = False

    @property
    def capacity(self) -> int:
        """A, the most animals that are posed in one frame."""
        usual = 2 * self.detection.most_animals + 4
        return usual if self.expected < usual else 2 * self.expected

    @property
    def columns(self) -> Columns:
        """The points that `stream` yields for each frame."""
        places = [f"pose{number}" for number in range(1, self.capacity + 1)]
        return Columns(self.keypoint_names, places, self.detection.unique_parts)

    @property
    def settings(self) -> dict[str, Any]:
        """What besides the model decides its poses."""
        return {"min_detection": self.min_detection, "capacity": self.capacity}

    def prepare(self) -> None:
        """Compile the detector for the commonest size of the labelled frames."""
        self._detector(self.detection.input_size(self.card.source_sizes[0]))

    def predict(self, images: np.ndarray | Sequence[np.ndarray]) -> Poses:
        """Return the (N, A, K, 2) poses of the animals in N `images`, which are as for `Predictor.predict`."""
        return self._of_animals(self.predict_points(images))

    def predict_points(self, images: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
        """Return (N, P, 3) x, y and confidence for N `images`, in the order of `columns`."""
        frames = (torch.from_numpy(np.array(image[None])).to(self.device) for image in as_rgb_images(images))
        return np.concatenate([self._find(frame, self._normalise) for frame in frames])

    def predict_views(
        self, videos: Sequence[StrPath], bboxes: Sequence[Boxes] | None = None, *, frames: slice = ALL
    ) -> list[Poses]:
        """Return the (T, A, K, 2) poses in these `frames` of each of the `videos`. There can be no `bboxes`."""
        return [self._of_animals(poses.table()) for poses in super().predict_views(videos, bboxes, frames=frames)]

    def open_views(  # type: ignore[override]
        self,
        videos: Sequence[Video],
        bboxes: Sequence[Boxes] | None = None,
        *,
        frames: slice = ALL,
        pipeline: Pipeline | PipelineName | None = None,
        decoder: DecoderName = "auto",
    ) -> FullFrames:
        """Return a loader for `stream`. The arguments are those of `Predictor.open_views`."""
        if any(boxes is not None for boxes in bboxes or []):
            raise InputError("A multi-animal model finds its own boxes. Leave out bbox.")
        indexes = [video if isinstance(video, VideoIndex) else index_video(video) for video in videos]
        if len({index.frame_count for index in indexes}) > 1:
            lengths = ", ".join(f"{index.path} has {index.frame_count}" for index in indexes)
            raise InputError(f"The views of a session must have the same number of frames, but {lengths}.")
        return FullFrames(indexes, frames, self.device, as_pipeline(pipeline or self.pipeline), decoder)

    def _stream_windows(self, loader: FullFrames) -> Generator[tuple[list[int], Poses], None, None]:
        """Yield frame numbers and their (T, V, P, 2) points, in the order of `columns`, from a `loader`."""

        def windows() -> Generator[tuple[list[int], Poses], None, None]:
            graph = loader.route.pipeline.graph(self.device, 1)
            with closing(iter(loader)) as clips:
                for numbers, views in timed("waiting", clips):
                    values = np.stack([self._find(frames, graph) for frames in views], axis=1)
                    yield list(numbers), Poses(values[..., :2], values[..., 2])

        start = partial(select_device, self.device)
        with closing(prefetch(timed("model", windows()), prefetch_depth(self.device), start)) as results:
            yield from results

    def _expect(self, animals: int | None) -> None:
        self.expected, self._detectors = animals or self.expected, {}

    def _of_animals(self, points: np.ndarray) -> Poses:
        animals, _ = self.columns.split(points)
        return Poses(animals[..., :2], animals[..., 2])

    def _find(self, frames: Tensor, normalise: Any) -> np.ndarray:
        """Return the (T, P, 3) points in (T, H, W, 3) uint8 `frames`."""
        (_, height, width, _), side = frames.shape, self.detection.crop_side
        size = self.detection.input_size((height, width))
        detector, small = self._detector(size), torch.stack([resample_on_device(frame, size) for frame in frames])
        found = self._apply(detector, normalise(small, {})).candidates
        assert found is not None
        peaks = found[..., :3].numpy(force=True).copy()
        peaks[..., :2] = to_source(peaks[..., :2], np.array([0, 0, height, width], np.float32), size)
        is_animal = peaks[:, 0, :, 2] >= self.min_detection
        if is_animal[:, self.capacity :].any() and not self._has_warned:
            log.warning(
                "Only %d animals of a frame are kept. Raise animals, or if the others are false, min_detection.",
                self.capacity,
            )
            self._has_warned = True

        rows, places = np.nonzero(is_animal[:, : self.capacity])
        centres = peaks[rows, 0, places, :2].clip(0, [width - 1, height - 1])
        regions = np.pad(np.round(centres - (side - 1) / 2).astype(int), [(0, 0), (0, 2)], constant_values=side)
        animals = np.full((len(frames), self.capacity, len(self.keypoint_names), 3), np.nan, np.float32)
        for start in range(0, len(rows), self.batch_size):
            part = slice(start, start + self.batch_size)
            cuts = zip(rows[part], regions[part].tolist(), strict=True)
            crops = torch.stack([resample_on_device(frames[row], self.card.image_size, cut) for row, cut in cuts])
            shown = torch.tensor(regions[part], dtype=torch.float32)
            prediction = self._apply(self.stages, normalise(crops, {}), self._affines(shown))
            animals[rows[part], places[part]] = Poses.of(prediction, shown, self.card.image_size).table()
        for poses, count in zip(animals, is_animal[:, : self.capacity].sum(axis=1), strict=True):
            _remove_repeats(poses[:count], _SAME_POSE * side)
        return np.concatenate([animals.reshape(len(frames), -1, 3), peaks[:, 1:, 0]], axis=1)

    def _apply(self, model: StagedModel, frames: Tensor, affines: Tensor | None = None) -> Prediction:
        with self._computing():
            return model.decode(model.encode(frames)[:, None], affines)

    def _detector(self, size: Size) -> StagedModel:
        """Compiled graphs have a fixed size. The detector is so light that int8 would gain nothing."""
        if (key := (size, self.capacity + 1)) not in self._detectors:
            file = self.model_file.members[0] if isinstance(self.model_file, EnsembleFiles) else self.model_file
            runtime: Any = {"int8": "auto", "openvino": "auto"}.get(self.runtime.name, self.runtime.name)
            self._detectors[key] = load_runtime(
                runtime, file.detector(*key), self.device, min(self.batch_size, CLIP_LENGTHS[0])
            ).stages
        return self._detectors[key]


def _remove_repeats(poses: np.ndarray, distance: float) -> None:
    """Of (D, K, 3) `poses` that are closer than `distance`, keep the first. Those that stay move up, in place."""
    if len(poses) > 1:
        are_close = pose_distance(poses[:, None, :, :2], poses[None, :, :, :2], distance / 4) < distance
        kept = poses[~np.tril(are_close, -1).any(axis=1)]
        poses[: len(kept)], poses[len(kept) :] = kept, np.nan
