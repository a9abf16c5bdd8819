"""Choosing a decoder for each file: DALI's reader on a GPU where it passes a self-check, else PyAV."""

from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Literal

import av
import numpy as np
import torch

from posefeed.core.choice import Choice
from posefeed.core.files import fingerprint
from posefeed.core.prefetch import prefetch
from posefeed.core.self_checks import Verdict, VerdictRecord, check_once
from posefeed.core.timing import timed
from posefeed.errors import InputError, UnavailableError
from posefeed.geometry.spaces import Size
from posefeed.pipelines.clips import Clip, Source, read_with_pyav
from posefeed.pipelines.frame_checks import DECODER_TOLERANCE as DECODER_TOLERANCE
from posefeed.pipelines.frame_checks import frames_around, sampled, wrong_colours, wrong_picture
from posefeed.pipelines.graphs import dali_setup
from posefeed.pipelines.streams import run_ahead, upload
from posefeed.video.index import VideoIndex, index_video
from posefeed.video.reader import VideoReader

DecoderName = Literal["auto", "native", "pyav"]

_NATIVE_CODECS = {"cpu": {"vp8", "vp9", "mjpeg"}, "cuda": {"vp8", "vp9", "mjpeg", "av1", "mpeg4", "h264", "hevc"}}
_NATIVE_BY_DEFAULT_ON = {"cuda"}
_KEYFRAMES_SAMPLED = 16
_MOST_NATIVE_FRAMES = 1 << 24  # DALI reads the numbers in a file list as float32.


def choose_decoders(
    videos: Sequence[VideoIndex], decoder: DecoderName, graph: Choice, device: torch.device
) -> dict[Path, Choice]:
    """Return the decoder for each video and the reason for it, by the video's path.

    Args:
        videos: The videos to be read.
        decoder: `"auto"` is PyAV on a CPU, and on a GPU for each file that DALI's reader gets wrong. `"native"` fails
            for such a file instead.
        graph: The pipeline that was chosen. Only `"dali"` may use DALI's reader.
        device: Where DALI's reader would decode.
    """
    if decoder == "pyav":
        return {video.path: Choice("pyav", "asked for") for video in videos}
    obstacles = {video.path: _known_obstacle(video, graph, device) for video in videos}
    if decoder == "auto" and device.type not in _NATIVE_BY_DEFAULT_ON:
        slower = f"DALI's reader is slower on {device}"
        return {path: Choice("pyav", obstacle or slower) for path, obstacle in obstacles.items()}
    obstacles |= _check_videos([video for video in videos if obstacles[video.path] is None], device)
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
            return prefetch(timed("decoding", read_with_pyav(share, size)))
        from posefeed.pipelines.native import read_with_dali

        return run_ahead(timed("decoding", sampled(share, read_with_dali(share, size, device, threads))), device)

    names = [decoders[clip.source.video.path].name for clip in clips]
    with ExitStack() as stack:
        streams = {name: stack.enter_context(closing(start(name))) for name in set(names)}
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
    if not len(video.frame_of_packet):
        return "DALI's reader orders frames by their timestamps, and this file's do not give the order"
    if video.frame_count > _MOST_NATIVE_FRAMES:
        return f"DALI's reader cannot be asked for frames after the first {_MOST_NATIVE_FRAMES:,}"
    return None


def _check_videos(videos: Sequence[VideoIndex], device: torch.device) -> dict[Path, str | None]:
    """Return why DALI's reader failed on each video, or None.

    A child process tries one video of each kind, because the reader may crash or hang on a kind that it cannot read.
    Whether it shows the right pictures depends on each file's contents, and is checked here.
    """
    if not videos:
        return {}
    setup = [device.type, *dali_setup(device), av.__version__]
    videos = sorted(videos, key=lambda video: video.frame_count)  # The shortest of a kind is the quickest to try.
    cases = [{"path": str(video.path), "device": str(device)} for video in videos]
    failures = check_once(try_kind_of_video, cases, [[_kind(video), *setup] for video in videos])
    return {
        video.path: failure or _compare_once(video, device, setup)
        for video, failure in zip(videos, failures, strict=True)
    }


def _kind(video: VideoIndex) -> str:
    colours = video.pixel_format, video.colour_matrix, video.colour_range
    return str((video.container, video.codec, *colours, video.height, video.width))


def _compare_once(video: VideoIndex, device: torch.device, setup: list[str]) -> str | None:
    record = VerdictRecord(_compare.__name__, fingerprint(video.path), *setup)
    if not (verdict := record.read()):
        record.write(verdict := _compare(video, device))
    return verdict.failure


def _compare(video: VideoIndex, device: torch.device) -> Verdict:
    """Judge whether DALI's reader counts the frames as the index does, and shows a few of them as PyAV does."""
    from posefeed.pipelines.native import count_with_dali, read_with_dali

    source, count = Source(video), video.frame_count
    # The order makes the reader seek forwards, go on to the next frame, and seek backwards.
    starts = dict.fromkeys((count // 2, 0, max(count - 2, 0)))
    clips = [Clip(source, range(start, min(start + 2, count))) for start in starts]
    size = (-(-video.height // 2), -(-video.width // 2))  # Shrinking further would hide small movements.
    try:
        with ThreadPoolExecutor(1) as thread:
            reference = thread.submit(_reference_frames, clips, size)  # Meanwhile, DALI scans the whole file.
            found, expected = count_with_dali(video.path, device), reference.result()
        if found != count:
            return Verdict(f"DALI's reader finds {found} frames, not {count}")
        decoded = torch.cat(list(read_with_dali(clips, size, device, 1))).cpu().numpy()
    except (RuntimeError, InputError) as error:  # PyAV reads a damaged file up to the damage, and then names it.
        return Verdict(" ".join(str(error).split())[:400], lasting=False)
    for number, actual in zip((number for clip in clips for number in clip.frames), decoded, strict=True):
        if fault := wrong_colours(actual, expected[number]) or wrong_picture(actual, number, expected):
            return Verdict(fault)
    return Verdict(None)


def _reference_frames(clips: Sequence[Clip], size: Size) -> dict[int, np.ndarray]:
    """Return PyAV's pictures in and around the clips of one video, by number.

    Raise if a sample of its keyframes shows a change of size, since DALI's reader would garble the smaller frames.
    """
    pictures: dict[int, np.ndarray] = {}
    with VideoReader(clips[0].source.video) as reader:
        for clip in sorted(clips, key=lambda clip: clip.frames.start):
            pictures |= frames_around(reader, clip, size)
        keyframes = reader.index.keyframes["frame"]
        for number in keyframes[:: len(keyframes) // _KEYFRAMES_SAMPLED + 1].tolist():
            reader.decode(min(number, len(reader) - 1))
    return pictures


def try_kind_of_video(path: str, device: str) -> None:
    """Raise unless DALI's reader on `device` can decode videos like the one at `path`, without crashing or hanging."""
    from posefeed.pipelines.native import read_with_dali

    video = index_video(path)
    next(read_with_dali([Clip(Source(video), range(1))], (8, 8), torch.device(device), 1))
    _compare(video, torch.device(device))  # Its verdict is about this file alone. Here it only has to come to an end.


def try_native_reader(path: str, device: str) -> None:
    """Raise unless DALI's reader on `device` finds the frames of the video at `path`, and shows them as PyAV does."""
    if failure := _compare(index_video(path), torch.device(device)).failure:
        raise UnavailableError(failure)
