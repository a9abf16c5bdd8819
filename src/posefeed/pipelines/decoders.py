"""Choosing a decoder for each file: DALI's reader where it passes a self-check on that file, PyAV otherwise."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Literal

import torch
from torch.nn.functional import avg_pool2d

from posefeed.core.choice import Choice
from posefeed.core.files import fingerprint
from posefeed.core.prefetch import prefetch
from posefeed.core.self_checks import check_unless_passed
from posefeed.core.timing import timed
from posefeed.errors import UnavailableError
from posefeed.geometry.spaces import Size
from posefeed.pipelines.clips import Clip, Source, read_with_pyav
from posefeed.pipelines.graphs import dali_setup
from posefeed.pipelines.streams import on_own_stream, upload
from posefeed.video.index import VideoIndex, index_video

DecoderName = Literal["auto", "native", "pyav"]
DECODER_TOLERANCE = 3.0  # The mean difference allowed between the decoders, in levels of 255.

_PATCH_TOLERANCE = 8.0  # Likewise, for the mean colour of any 8 by 8 patch.
_NATIVE_CODECS = {"cpu": {"vp8", "vp9", "mjpeg"}, "cuda": {"vp8", "vp9", "mjpeg", "av1", "mpeg4", "h264", "hevc"}}


def choose_decoders(
    videos: Sequence[VideoIndex], decoder: DecoderName, graph: Choice, device: torch.device
) -> dict[Path, Choice]:
    """Return the decoder for each video and the reason for it, by the video's path.

    Args:
        videos: The videos to be read.
        decoder: `"auto"` falls back to PyAV for each file that DALI's reader gets wrong, and `"native"` fails instead.
        graph: The pipeline that was chosen. Only `"dali"` may use DALI's reader.
        device: Where DALI's reader would decode.
    """
    if decoder == "pyav":
        return {video.path: Choice("pyav", "asked for") for video in videos}
    obstacles = {video.path: _known_obstacle(video, graph, device) for video in videos}
    obstacles |= _try_files([path for path, obstacle in obstacles.items() if obstacle is None], device)
    for path, obstacle in obstacles.items():
        if obstacle and decoder == "native":
            raise UnavailableError(f"decoder=native cannot read {path}: {obstacle}. Use decoder=auto or decoder=pyav.")
    native = Choice("native", f"DALI's reader on {device} agreed with PyAV")
    return {path: Choice("pyav", obstacle) if obstacle else native for path, obstacle in obstacles.items()}


def read_clips(
    clips: Sequence[Clip], size: Size, decoders: Mapping[Path, Choice], device: torch.device, threads: int
) -> Generator[torch.Tensor, None, None]:
    """Yield a (frames, H, W, 3) uint8 tensor for each clip. Each decoder runs ahead in a thread of its own.

    Args:
        clips: What to read, in order.
        size: The height H and width W to which each frame's region is resized.
        decoders: What `choose_decoders` chose for the clips' videos.
        device: Where the tensors are put.
        threads: Threads for the CPU operators of DALI's reader.
    """

    def start(name: str) -> Generator[torch.Tensor, None, None]:
        share = [clip for clip, its_decoder in zip(clips, names, strict=True) if its_decoder == name]
        if name == "pyav":
            return read_with_pyav(share, size)
        from posefeed.pipelines.native import read_with_dali

        return on_own_stream(read_with_dali(share, size, device, threads), device)

    names = [decoders[clip.source.video.path].name for clip in clips]
    with ExitStack() as stack:
        streams = {name: stack.enter_context(closing(prefetch(timed("decoding", start(name))))) for name in set(names)}
        for name in names:
            yield upload(next(streams[name]), device)


def _known_obstacle(video: VideoIndex, graph: Choice, device: torch.device) -> str | None:
    if graph.name != "dali":
        return "the portable pipeline does not use DALI"
    if video.codec not in _NATIVE_CODECS[device.type]:
        return f"DALI's reader does not decode {video.codec} on {device}"
    if video.transposed or video.flipped_x or video.flipped_y:
        return "DALI's reader ignores rotation tags"
    if video.repeats_times:
        return "DALI's reader finds frames by their timestamps, and some of these are alike"
    return None


def _try_files(paths: Sequence[Path], device: torch.device) -> dict[Path, str | None]:
    """Why DALI's reader failed on each file, or None."""
    cases = [{"path": str(path), "device": str(device)} for path in paths]
    conditions = [[fingerprint(path), *dali_setup(device)] for path in paths]
    return dict(zip(paths, check_unless_passed(try_native_reader, cases, conditions), strict=True))


def try_native_reader(path: str, device: str) -> None:
    """Raise unless DALI's reader on `device` finds the frames of the video at `path`, and shows them as PyAV does."""
    from posefeed.pipelines.native import count_with_dali, read_with_dali

    source = Source(index_video(path))
    count, found = source.video.frame_count, count_with_dali(Path(path), torch.device(device))
    if found != count:
        raise UnavailableError(f"DALI's reader finds {found} frames, not {count}")
    starts = (count // 2, 0, max(count - 3, 0))
    clips = [Clip(source, range(start, min(start + 3, count))) for start in starts]
    size = (min(source.video.height, 128), min(source.video.width, 128))
    actual = torch.cat(list(read_with_dali(clips, size, torch.device(device), 1))).cpu()
    expected = torch.cat(list(read_with_pyav(clips, size)))
    errors = (actual.float() - expected).permute(0, 3, 1, 2)
    # A wrong colour matrix shows only where there is colour, which may be one small marker.
    overall, worst = errors.abs().mean(dim=(1, 2, 3)).max(), avg_pool2d(errors, 8, ceil_mode=True).abs().max()
    if overall > DECODER_TOLERANCE or worst > _PATCH_TOLERANCE:
        raise UnavailableError(
            f"DALI's pixels differ from PyAV's by {overall:.1f} levels, and in places by {worst:.1f}"
        )
