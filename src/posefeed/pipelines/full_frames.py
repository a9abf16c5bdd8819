"""Videos at their own resolution, for a model that cuts its crops from them itself."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing

import torch

from posefeed.core.process import available_cpus
from posefeed.errors import InputError
from posefeed.pipelines.clips import Clip, Source
from posefeed.pipelines.decoders import DecoderName, choose_decoders, read_clips
from posefeed.pipelines.graphs import Pipeline
from posefeed.pipelines.prepare import Video
from posefeed.pipelines.wrapper import Route
from posefeed.video.index import VideoIndex, index_video

CLIP_LENGTHS = (16, 8, 4, 2, 1)  # Each divides the first, so that clips begin at the same frames after a restart.
_PIXELS_PER_CLIP = 1 << 24


class FullFrames:
    """Yields frame numbers, with a (T, H, W, 3) uint8 tensor on the device for each view. Large frames come in fewer.

    Args:
        given: The synchronised videos.
        frames: Which frames are read.
        device: Where they are put.
        pipeline: Decides whether DALI's reader may be used.
        decoder: As in `PrepareDALI`.

    Attributes:
        route: The decoders that were chosen.
    """

    def __init__(
        self,
        given: Sequence[Video],
        frames: slice,
        device: torch.device,
        pipeline: Pipeline,
        decoder: DecoderName,
    ) -> None:
        videos = [video if isinstance(video, VideoIndex) else index_video(video) for video in given]
        if len({video.frame_count for video in videos}) > 1:
            lengths = ", ".join(f"{video.path} has {video.frame_count}" for video in videos)
            raise InputError(f"The views of a session must have the same number of frames, but {lengths}.")
        graph, pixels = pipeline.choose(device), sum(video.height * video.width for video in videos)
        self.route = Route(device, graph, choose_decoders(videos, decoder, graph, device), available_cpus(), pipeline)
        length = next((each for each in CLIP_LENGTHS if each * pixels <= _PIXELS_PER_CLIP), 1)
        numbers = range(videos[0].frame_count)[frames]
        self._videos = videos
        self._spans = [numbers[start : start + length] for start in range(0, len(numbers), length)]

    def __iter__(self) -> Generator[tuple[range, list[torch.Tensor]], None, None]:
        route, views = self.route, []
        with ExitStack() as stack:
            for video in self._videos:
                source = Source(video)
                clips, size = [Clip(source, span) for span in self._spans], (video.height, video.width)
                views.append(
                    stack.enter_context(closing(read_clips(clips, size, route.decoders, route.device, route.threads)))
                )
            for span, *clips_of_views in zip(self._spans, *views, strict=True):
                yield span, clips_of_views
