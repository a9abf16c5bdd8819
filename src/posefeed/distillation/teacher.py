"""A teacher: one or more trained models, which see each frame several ways, followed by the smoother."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
import torch
import xxhash

from posefeed.core.files import atomic_path, describe_file, digest_of, user_cache_dir
from posefeed.errors import InputError
from posefeed.formats.boxes import BOX_SUFFIX
from posefeed.formats.sessions import Sessions
from posefeed.inference.predictor import Predictor, whole_views
from posefeed.pipelines.graphs import Pipeline
from posefeed.postprocess.smoother import Smoother
from posefeed.runs.ensembles import Models
from posefeed.tracks import PoseTracks, animal_names, joined
from posefeed.video.index import index_video

_LENGTH = 250  # Frames. This is long enough to smooth, and is the most work that a kill can lose.
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Stretch:
    """Consecutive `frames` of one session, which has one of the `videos` for each camera."""

    videos: tuple[Path, ...]
    frames: range


def choose_stretches(sessions: Sessions, most_frames: int) -> list[Stretch]:
    """Return stretches that cover the `sessions`, or if those have over `most_frames`, are spread evenly over them."""
    every = []
    for videos in sessions.values():
        count = min(index_video(video).frame_count for video in videos)
        edges = np.linspace(0, count, -(-count // _LENGTH) + 1).round().astype(int).tolist()
        every += [Stretch(tuple(videos), range(start, stop)) for start, stop in pairwise(edges)]
    total = sum(len(stretch.frames) * len(stretch.videos) for stretch in every)
    wanted = min(len(every), max(1, len(every) * most_frames // total))
    return [every[int((number + 0.5) * len(every) / wanted)] for number in range(wanted)]


class Teacher:
    """Predicts stretches of video with care. Its raw answers are cached, so other students and resumed runs are quick.

    Each frame is predicted in several `passes`, each augmented differently. Models of crops need a `box_dir` with each
    video's box file.
    """

    def __init__(
        self,
        models: Models,
        passes: int,
        device: torch.device,
        pipeline: Pipeline,
        box_dir: Path | None,
    ) -> None:
        self.card, self._models, self._passes = models.card, models, passes
        self._device, self._pipeline = device, pipeline
        if self.card.needs_boxes and not box_dir:
            raise InputError(
                f"The teacher was trained on crops, so it needs a <video>{BOX_SUFFIX} for each video. Name their "
                "folder with dataset.bbox, or choose a teacher of whole frames."
            )
        self._box_dir = box_dir if self.card.needs_boxes else None

    def __call__(self, stretch: Stretch) -> list[PoseTracks]:
        """Return the poses in each video of a `stretch`. Those of one animal are smoothed.

        Their `std` says how far the passes and the smoother disagree. Several animals have no identities, so the
        smoother cannot follow them.
        """
        views = [self._tracks(values, stretch) for values in self._cached_points(stretch)]
        if self.card.finds_several:
            return views
        smoothed = map(joined, zip(*Smoother(model_error=0)(views), strict=True))  # Its `std` is replaced.
        return [_with_disagreement(tracks, raw) for tracks, raw in zip(smoothed, views, strict=True)]

    def _tracks(self, values: np.ndarray, stretch: Stretch) -> PoseTracks:
        return PoseTracks(
            keypoints=values[..., 0, :2],
            confidence=values[..., 0, 2],
            candidates=None if self.card.finds_several else values,
            frame_index=np.array(stretch.frames),
            keypoint_names=self.card.keypoint_names,
            individuals=animal_names(values.shape[1]),
        )

    def _cached_points(self, stretch: Stretch) -> np.ndarray:
        boxes = [self._box_dir / f"{video.stem}{BOX_SUFFIX}" for video in stretch.videos] if self._box_dir else []
        sources = [describe_file(video)["sampled_xxh3"] for video in stretch.videos]
        sources += [digest_of(path) for path in boxes if path.is_file()]
        key = xxhash.xxh3_128_hexdigest(repr((self._models.digest, self._passes, sources, stretch.frames)).encode())
        path = user_cache_dir() / "teachers" / f"{key}.v{FORMAT_VERSION}.safetensors"
        with suppress(OSError, KeyError, safetensors.SafetensorError):
            return safetensors.numpy.load_file(path)["points"]
        points = np.ascontiguousarray(self._points(stretch, boxes))
        with suppress(OSError), atomic_path(path) as partial:
            partial.write_bytes(safetensors.numpy.save({"points": points}))
        return points

    def _points(self, stretch: Stretch, boxes: Sequence[Path]) -> np.ndarray:
        """Return (V, T, A, K, C, 4) candidates. Several animals have one for each point, without a spread."""
        predictor, frames = self._predictor, slice(stretch.frames.start, stretch.frames.stop)
        windows = predictor.windows(predictor.open_views(stretch.videos, boxes or None, frames=frames))
        views = whole_views(windows)
        return np.stack([view.table()[..., None, :] if view.candidates is None else view.candidates for view in views])

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor.load(self._models, device=self._device, pipeline=self._pipeline, passes=self._passes)


def _with_disagreement(smoothed: PoseTracks, raw: PoseTracks) -> PoseTracks:
    """Set each point's `std` from its nearest candidate: their distance, and the spread of the passes that found it.

    A point that the smoother has left empty keeps the teacher's confidence, since it need not be hidden.
    """
    assert raw.candidates is not None
    distances = np.linalg.norm(raw.candidates[..., :2] - smoothed.keypoints[..., None, :], axis=-1)
    apart = np.fmin.reduce(np.hypot(distances, raw.candidates[..., 3]), axis=-1)
    confidence = np.where(np.isnan(smoothed.confidence), raw.confidence, smoothed.confidence)
    return smoothed.replace(confidence=confidence, std=np.stack([apart, apart], axis=-1))
