"""A trained model, ready to predict images, videos, labelled frames and live frames in source pixels."""

import logging
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, Self, Unpack, overload

import numpy as np
import pandas as pd
import torch

from posefeed.core.components import settings_of
from posefeed.core.devices import prefetch_depth, resolve_device, select_device
from posefeed.core.files import StrPath
from posefeed.core.prefetch import prefetch
from posefeed.core.timing import timed
from posefeed.data.frames import LabelledFrames
from posefeed.data.loader import LabelledLoader, LoaderSettings
from posefeed.errors import InputError
from posefeed.formats.baseline import Glimpses
from posefeed.formats.images import ImageRef, image_size, read_image
from posefeed.formats.labels import Labels
from posefeed.formats.labels.model import Region
from posefeed.geometry.detection import MIN_DETECTION
from posefeed.inference.animals import AnimalFinder, equally_wide
from posefeed.inference.live.stream import LiveOptions, LivePose, stream_frames
from posefeed.inference.poses import Poses, as_rgb_images
from posefeed.inference.runner import ModelRunner
from posefeed.inference.second_animal import OneAnimal
from posefeed.pipelines.clips import Frame, cut_from
from posefeed.pipelines.decoders import DecoderName
from posefeed.pipelines.graphs import Pipeline, PipelineName, as_pipeline, describe_own_pipeline
from posefeed.pipelines.prepare import Boxes, ModelType, PrepareDALI, Video, gather_sources
from posefeed.pipelines.wrapper import CLIP_LENGTHS, FullFrames, LitDaliWrapper
from posefeed.runs.ensembles import Models, open_models
from posefeed.runtimes.ensemble import in_passes
from posefeed.runtimes.loading import AnyRuntime, Int8, OpenVino, load_model
from posefeed.tracks import Columns, PoseTracks, joined
from posefeed.video.index import VideoIndex, index_video
from posefeed.video.plan import ALL

log = logging.getLogger(__name__)

Loader = LitDaliWrapper | FullFrames

_GLIMPSED = 96, 96


class Predictor(ModelRunner):
    """A trained model, ready to predict. `Predictor.load` makes one from a run.

    Args:
        model: The network, or what a runtime has made of it.
        card: Its keypoints, image size and views.
        device: `"cpu"`, `"cuda"`, `"cuda:N"`, or `"auto"` for a GPU if there is one.
        batch_size: Frames per call of the model. None suits the device and the runtime.
        pipeline: What normalises the frames. Give the one that the model was trained through, if that was your own.
    """

    @classmethod
    def load(
        cls,
        run: StrPath | Sequence[StrPath] | Models,
        *,
        device: str | torch.device = "auto",
        batch_size: int | None = None,
        runtime: AnyRuntime = "auto",
        pipeline: Pipeline | None = None,
        min_detection: float = MIN_DETECTION,
        animals: int | None = None,
        passes: int | None = None,
    ) -> "Predictor":
        """Load a trained model. `device`, `batch_size` and `pipeline` are the constructor's.

        Args:
            run: A run folder, its `model.safetensors`, or that file already opened. Several runs, or the
                folder of a sweep, make an ensemble.
            runtime: What runs the model, as a name, a config node or a `Runtime`. `"auto"` is OpenVINO on a CPU, and
                torch on a GPU.
            min_detection: For a model of two stages, the score from which its detector has found an animal.
            animals: How many animals a multi-animal model may meet, if that is more than in any labelled frame.
            passes: Predict each frame this many times, augmented slightly, and take the places that agree.
        """
        device = resolve_device(device)
        file = run if isinstance(run, Models) else open_models(run)
        loaded = load_model(runtime, file, device, batch_size)
        loaded = in_passes(loaded, passes, file.card.image_size) if passes else loaded
        make: Callable[..., Predictor] = cls
        if file.card.detection:
            make = partial(AnimalPredictor, AnimalFinder(file.card.detection, min_detection, animals))
        predictor = make(loaded, file.card, device=device, batch_size=batch_size, pipeline=pipeline)
        predictor.model_file = file
        return predictor

    @property
    def keypoint_names(self) -> list[str]:
        """The K keypoints, in the order of the predictions."""
        return self.card.keypoint_names

    @property
    def columns(self) -> Columns:
        """The points that are predicted in each frame. A crowded frame adds places for animals to these."""
        return Columns(self.keypoint_names)

    @property
    def settings(self) -> dict[str, Any]:
        """What besides the model decides its poses."""
        return {}

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides its poses, as records store it.

        Exact runtimes, devices and batch sizes only round apart. `runtime=auto` counts as one on every machine.
        """
        runtime = self.loaded.runtime
        if self.loaded.is_automatic:
            runtime = (Int8 if self.card.prefers_int8 else OpenVino)(self.card.prefers_bfloat16)
        identity = {"xxh3": self.model_file.digest, "int8": isinstance(runtime, Int8), **self.settings}
        if not (runtime.is_exact or runtime == Int8()):
            identity["runtime"] = settings_of(runtime)
        if own_pipeline := describe_own_pipeline(self.pipeline):
            identity["pipeline"] = own_pipeline
        return identity

    def prepare(self) -> None:
        """Compile whatever would otherwise wait for the first frame. A model of one stage has nothing left."""

    def predict_points(self, images: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
        """Return (N, P, 3) x, y and confidence for N `images`, in the order of a table's columns."""
        return self.predict_tracks(images).points()

    def predict_tracks(self, images: np.ndarray | Sequence[np.ndarray]) -> PoseTracks:
        """Return all the points in N `images`, as tracks with a row for each."""
        return PoseTracks.of_points(self.predict(images).table(), self.columns, range(len(images)))

    def predict_video(self, video: StrPath, bbox: Boxes = None, *, frames: slice = ALL) -> Poses:
        """Predict a video, and write nothing.

        Args:
            video: Its path.
            bbox: A box file, or a table with x, y, h and w for each frame, to crop the frames by.
            frames: Which frames to predict, as in `slice(100, 200)`.

        Returns:
            Keypoints (T, K, 2) in the video's pixels, and confidence (T, K).
        """
        return self.predict_views([video], [bbox], frames=frames)[0]

    def predict_views(
        self, videos: Sequence[StrPath], bboxes: Sequence[Boxes] | None = None, *, frames: slice = ALL
    ) -> list[Poses]:
        """Predict the synchronised videos of one session, and return each one's poses as `predict_video` does.

        Args:
            videos: A path for each camera. A multiview model needs them in the order of `card.views`.
            bboxes: A box file or table for each video.
            frames: Which frames to predict.
        """
        loader = self.open_views(videos, bboxes, frames=frames)
        windows = ([view.replace(candidates=None) for view in views] for views in self.windows(loader))
        return [self._poses_of(view) for view in whole_views(windows)]

    def _poses_of(self, tracks: PoseTracks) -> Poses:
        poses = Poses(tracks.keypoints, tracks.confidence)
        return poses if self.card.finds_several else poses[:, 0]

    def poses_in(
        self, labels: Labels, frames: LabelledFrames | None = None
    ) -> tuple[np.ndarray, list[ImageRef] | None]:
        """Predict labelled images.

        Args:
            labels: N instances, with the boxes, views and context that the model needs.
            frames: Their resized frames, if a cache already has those.

        Returns:
            (D, K, 3) x, y and confidence, and the image of each pose. A model of one animal gives one pose for each
            instance, and None for the images.
        """
        if self.card.cuts and not frames:
            labels = replace(
                labels, instances=[replace(each, box=self._region_of(each.image)) for each in labels.instances]
            )
        frames = frames or LabelledFrames(labels, self.card.image_size, crop=bool(self.card.box_rule or self.card.cuts))
        in_order = LoaderSettings(batch_size=self.batch_size, shuffle=False)
        loader = LabelledLoader(
            frames, in_order, views=self.stages.num_views, device=self.device, pipeline=self.pipeline
        )
        return Poses.concatenate(map(self.predict_labelled, loader)).table(), None

    def _region_of(self, image: ImageRef) -> Region:
        return self.card.region_in(image_size(image), image.recording)

    def open_views(
        self,
        videos: Sequence[Video],
        bboxes: Sequence[Boxes] | None = None,
        *,
        frames: slice = ALL,
        pipeline: Pipeline | PipelineName | None = None,
        decoder: DecoderName = "auto",
    ) -> Loader:
        """Return a loader for `windows` or `stream`. `videos`, `bboxes` and `frames` are as in `predict_views`.

        Args:
            pipeline: A pipeline to use instead of the predictor's.
            decoder: `"native"` is DALI's reader. `"auto"` uses that on a GPU, wherever it agrees with `"pyav"`.
        """
        if self.card.cuts:
            videos = [video if isinstance(video, VideoIndex) else index_video(video) for video in videos]
            given = zip(videos, bboxes or [None] * len(videos), strict=True)
            bboxes = [self._cut_boxes(video) if boxes is None else boxes for video, boxes in given]
        return self._loader(videos, bboxes, frames, as_pipeline(pipeline or self.pipeline), decoder)

    def _loader(
        self,
        videos: Sequence[Video],
        bboxes: Sequence[Boxes] | None,
        frames: slice,
        pipeline: Pipeline,
        decoder: DecoderName,
    ) -> Loader:
        if self.stages.num_views not in (1, len(videos)):
            raise InputError(f"This model needs one video for each of {', '.join(self.card.views)}: use predict_views.")
        if self.card.box_rule and (bboxes is None or any(boxes is None for boxes in bboxes)):
            raise InputError("This model was trained on a crop around the animal, so it needs boxes. Give a bbox.")
        kind: ModelType = "context" if self.stages.margin else "base"
        lengths = {kind: {"predict": {"sequence_length": self.window_length + 2 * self.stages.margin}}}
        return PrepareDALI(
            "predict",
            kind,
            [[video] for video in videos],
            self.card.image_size,
            lengths,  # type: ignore[arg-type]
            bbox_df=bboxes and [[boxes] for boxes in bboxes],
            device=self.device,
            pipeline=pipeline,
            decoder=decoder,
            rank=0,
            world_size=1,
            frames=frames,
        )()

    def _cut_boxes(self, video: VideoIndex) -> pd.DataFrame | None:
        region = self.card.region_in((video.height, video.width), video.path.stem)
        if region[2:] == (video.height, video.width):
            return None
        log.info("%s: predicting x=%d, y=%d, h=%d, w=%d, as the labelled frames were cut.", video.path.name, *region)
        return pd.DataFrame(np.tile(region, (video.frame_count, 1)), columns=list("xyhw"))

    @overload
    def stream(self, loader: Loader) -> Generator[tuple[list[int], Poses], None, None]: ...

    @overload
    def stream(self, loader: Iterable[Any], **options: Unpack[LiveOptions]) -> Generator[LivePose, None, None]: ...

    def stream(self, loader: Any, **options: Unpack[LiveOptions]) -> Generator[Any, None, None]:
        """Yield poses as their frames come.

        Args:
            loader: Any iterable of uint8 frames, RGB (height, width, 3) or grey (height, width), for which a `LivePose`
                is yielded for each. Or a loader from `open_views`, for which frame numbers and their (T, V, K, 2)
                `Poses` are yielded, a window at a time.
            options: For frames, those that `LiveOptions` describes.
        """
        if not isinstance(loader, Loader):
            return stream_frames(self, loader, options)
        if options:
            raise InputError(f"{min(options)} is an option for frames, and not for a loader.")
        return (_side_by_side(views) for views in self.windows(loader))

    def windows(self, loader: Any, glimpses: Glimpses | None = None) -> Generator[list[PoseTracks], None, None]:
        """Yield the tracks of each view, a window of frames at a time, from a `loader` that `open_views` has made.

        The decoders, the model and the caller each have a thread, so the three work at the same time. The `glimpses`
        are offered each window's first frame.
        """
        windows, depth = timed("model", self._run(loader, glimpses)), prefetch_depth(self.device)
        source = " or ".join(path.name for path in loader.route.decoders)
        menders: list[OneAnimal] = []
        with closing(prefetch(windows, depth, partial(select_device, self.device))) as results:
            for numbers, regions, fetch in results:
                views = Poses.of_candidates(fetch(), regions, self.card.image_size).candidates
                assert views is not None
                menders = menders or [OneAnimal(self.card, source) for _ in range(views.shape[1])]
                mended = (mend.in_window(views[:, v], regions[:, v].numpy()) for v, mend in enumerate(menders))
                yield [self._tracks_of(each, numbers) for each in mended]

    def _tracks_of(self, candidates: np.ndarray, numbers: Sequence[int]) -> PoseTracks:
        return PoseTracks.of_points(candidates[..., 0, :3], self.columns, numbers, candidates=candidates[:, None])


class AnimalPredictor(Predictor):
    """What `Predictor.load` returns for a model of two stages. It takes a `finder` before a `Predictor`'s arguments.

    A model of one animal answers as any other does. The poses of several are (N, A, K, 2), where A is enough for the
    most crowded frame. Within a frame they are in the order of the detector's score, and NaN after the last.
    `posefeed.predict` also gives them identities.
    """

    def __init__(self, finder: AnimalFinder, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._finder, self.window_length = finder, CLIP_LENGTHS[0]

    @property
    def columns(self) -> Columns:
        return self._finder.columns(self.keypoint_names)

    @property
    def settings(self) -> dict[str, Any]:
        return {"min_detection": self._finder.min_detection, "capacity": self._finder.capacity}

    def prepare(self) -> None:
        self._finder.detector(self, self._finder.detection.input_size(self.card.source_sizes[0]))

    def predict(self, images: np.ndarray | Sequence[np.ndarray], *, video: str = "") -> Poses:
        if not self.card.finds_several:
            return super().predict(images, video=video)
        return self._poses_of(self.predict_tracks(images))

    def predict_regions(self, images: Sequence[np.ndarray], regions: np.ndarray) -> Poses:
        if self.card.finds_several:
            return super().predict_regions(images, regions)
        parts = []
        for start in range(0, len(images), self.window_length):
            rows = slice(start, start + self.window_length)
            frames = self._on_device(images[rows])
            parts.append(self._finder.one_animal(self, frames, self._normalise, regions[rows], self._one_animal))
        points = np.concatenate(parts)[:, :, 0]
        return Poses(points[..., :2], points[..., 2])

    def predict_tracks(self, images: np.ndarray | Sequence[np.ndarray]) -> PoseTracks:
        if not self.card.finds_several:
            return super().predict_tracks(images)
        frames = enumerate(self._on_device([image]) for image in as_rgb_images(images))
        return joined(equally_wide([self._finder.all_animals(self, one, self._normalise, [n]) for n, one in frames]))

    def for_single_frames(self) -> Self:
        quick = super().for_single_frames()
        quick._one_animal = OneAnimal(self.card, "The camera")
        # A black frame has no animal, so the second stage has not run yet. A CPU does not mind how many crops it gets.
        most = min(self._finder.capacity, quick.batch_size) if self.device.type == "cuda" else 1
        for count in {quick.padded_count(count) for count in range(1, most + 1)}:
            crops = torch.zeros(count, *self.card.image_size, 3, dtype=torch.uint8, device=self.device)
            quick.predict_resized(quick.stages, crops, torch.ones(count, 4), quick._normalise)
        return quick

    def _on_device(self, images: Sequence[np.ndarray]) -> list[torch.Tensor]:
        return [torch.from_numpy(np.array(image)).to(self.device) for image in images]

    def poses_in(
        self, labels: Labels, frames: LabelledFrames | None = None
    ) -> tuple[np.ndarray, list[ImageRef] | None]:
        """Predict from the whole images. The labels' boxes and `frames` would tell the model where the animals are."""
        images = [each.image for each in labels.instances]
        if not self.card.finds_several:
            found = (self.predict([read_image(image)], video=image.recording) for image in images)
            return Poses.concatenate(found).table(), None
        images = list(dict.fromkeys(images))
        poses = joined(equally_wide([self.predict_tracks([read_image(image)]) for image in images])).table()
        is_found = np.isfinite(poses).any(axis=(2, 3))
        return poses[is_found].astype(float), [images[row] for row in np.nonzero(is_found)[0]]

    def windows(self, loader: FullFrames, glimpses: Glimpses | None = None) -> Generator[list[PoseTracks], None, None]:
        def found() -> Generator[list[PoseTracks], None, None]:
            graph = loader.route.pipeline.graph(self.device, 1)
            menders = [OneAnimal(self.card, source.video.path.name) for source in loader.sources]

            def in_view(view: int, frames: Sequence[Frame], numbers: range) -> PoseTracks:
                if glimpses:
                    (region,) = loader.sources[view].shown(np.array(numbers[:1])).astype(int).tolist()
                    glimpses.offer(view, numbers[0], lambda: cut_from(frames[0], _GLIMPSED, region).numpy(force=True))
                if self.card.finds_several:
                    return self._finder.all_animals(self, frames, graph, numbers)
                regions, mend = loader.sources[view].shown(np.array(numbers)), menders[view].in_window
                candidates = self._finder.one_animal(self, frames, graph, regions, mend, follows=True)
                return self._tracks_of(candidates, numbers)

            with closing(iter(loader)) as clips:
                for numbers, views in timed("waiting", clips):
                    yield [in_view(view, frames, numbers) for view, frames in enumerate(views)]

        start = partial(select_device, self.device)
        with closing(prefetch(timed("model", found()), prefetch_depth(self.device), start)) as results:
            yield from results

    def _loader(
        self,
        videos: Sequence[Video],
        bboxes: Sequence[Boxes] | None,
        frames: slice,
        pipeline: Pipeline,
        decoder: DecoderName,
    ) -> Loader:
        if self.card.finds_several and any(boxes is not None for boxes in bboxes or []):
            raise InputError("A multi-animal model finds its own boxes. Leave out bbox.")
        views = gather_sources([[video] for video in videos], [[boxes] for boxes in bboxes] if bboxes else None)
        return FullFrames([source for (source,) in views], frames, self.device, pipeline, decoder)


def whole_views(windows: Iterable[list[PoseTracks]]) -> list[PoseTracks]:
    """Join what `Predictor.windows` yields into each view's tracks, which all have as many places for animals."""
    return equally_wide([joined(equally_wide(blocks)) for blocks in zip(*windows, strict=True)])


def _side_by_side(views: list[PoseTracks]) -> tuple[list[int], Poses]:
    points = np.stack([view.points() for view in equally_wide(views)], axis=1)
    kept = [view.candidates for view in views if view.candidates is not None]
    return views[0].frame_index.tolist(), Poses(points[..., :2], points[..., 2], np.hstack(kept) if kept else None)
