"""Choosing a decoder for each file: DALI's reader on a GPU where it passes a self-check, else PyAV."""

import time
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Literal

import av
import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from posefeed.core.files import fingerprint
from posefeed.core.prefetch import prefetch
from posefeed.core.self_checks import Choice, Verdict, VerdictRecord, check_once
from posefeed.core.timing import timed
from posefeed.errors import InputError, UnavailableError
from posefeed.geometry.spaces import Size
from posefeed.pipelines.clips import Clip, Source, read_with_pyav
from posefeed.pipelines.graphs import dali_setup
from posefeed.pipelines.resample import resample
from posefeed.pipelines.streams import run_ahead, upload
from posefeed.video.index import VideoIndex, index_video
from posefeed.video.reader import VideoReader

DecoderName = Literal["auto", "native", "pyav"]

_NATIVE_CODECS = {"cpu": {"vp8", "vp9", "mjpeg"}, "cuda": {"vp8", "vp9", "mjpeg", "av1", "mpeg4", "h264", "hevc"}}
_NATIVE_BY_DEFAULT_ON = {"cuda"}
_KEYFRAMES_SAMPLED = 16
_MOST_NATIVE_FRAMES = 1 << 24  # DALI reads the numbers in a file list as float32.
DECODER_TOLERANCE = 3.0  # The mean difference allowed between the decoders, in levels of 255.

_PATCH_TOLERANCE = 8.0  # Likewise, for the mean colour of any patch.
_PATCHES_PER_SIDE = 16
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_VISIBLE_CHANGE = 3.0  # In levels of brightness. Rounding alone makes decoders differ by less.
_FEWEST_CHANGED = 12  # Pixels that must change visibly before two frames can be told apart.
_SHORTEST_PAUSE = 2.0  # Seconds between two samples of a run.
_PAUSE_PER_SECOND = 30  # The pause also grows with the last sample's cost, which is high where keyframes are rare.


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

    Each frame's region is resized to `size` (H, W). `decoders` is what `choose_decoders` chose for the clips' videos.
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


def frames_around(reader: VideoReader, clip: Clip, size: Size) -> dict[int, np.ndarray]:
    """Return PyAV's (H, W, 3) uint8 pictures of some frames, and of the one before and the one after, by number.

    Args:
        reader: The open video.
        clip: Consecutive frames. All the pictures are cut to the region of its first.
        size: The height H and width W to which the region is resized.
    """
    cut = clip.source.cuts(clip.frames)[0].tolist()
    numbers = range(max(clip.frames.start - 1, 0), min(clip.frames.stop + 1, len(reader)))
    return {number: resample(reader[number], size, cut) for number in numbers}


def wrong_picture(actual: np.ndarray, number: int, expected: dict[int, np.ndarray]) -> str | None:
    """Return a clause that says how a decoder's frame is not the one that it should be, or None if it is.

    Neighbouring frames of a nearly still video differ less than two decoders do. So the frame is compared with each
    neighbour only at the pixels that change between the two. Only brightness counts, as decoders smooth colour unalike.

    Args:
        actual: The decoder's (H, W, 3) uint8 picture.
        number: The frame that it should show.
        expected: What `frames_around` gives for that frame.
    """
    right = expected[number] @ _LUMA
    error = actual @ _LUMA - right
    overall = np.abs(error).mean()
    error -= np.median(error)  # FFmpeg's quick conversion is a level or two darker than an exact one.
    for other in expected.keys() & {number - 1, number + 1}:
        change = expected[other] @ _LUMA - right
        changed = np.abs(change) >= _VISIBLE_CHANGE
        from_right, from_other = np.abs(error[changed]).sum(), np.abs((error - change)[changed]).sum()
        if changed.sum() >= _FEWEST_CHANGED and 2 * from_other < from_right:
            return f"DALI's reader shows frame {other} in place of frame {number}"
    if overall > DECODER_TOLERANCE:
        return f"DALI's pixels differ from PyAV's by {overall:.1f} levels of brightness in frame {number}"
    return None


def wrong_colours(actual: np.ndarray, expected: np.ndarray) -> str | None:
    """Return a clause that says how far the `actual` picture is from the `expected` one, or None if they agree.

    Both are (H, W, 3) uint8. A wrong colour matrix shows only where there is colour, which may be one small marker.
    """
    errors = torch.from_numpy(actual.astype(np.float32) - expected).permute(2, 0, 1)
    patch = [min(side, max(8, side // _PATCHES_PER_SIDE)) for side in errors.shape[1:]]
    overall, worst = errors.abs().mean(), avg_pool2d(errors, patch, ceil_mode=True).abs().max()
    if overall > DECODER_TOLERANCE or worst > _PATCH_TOLERANCE:
        return f"DALI's pixels differ from PyAV's by {overall:.1f} levels, and in places by {worst:.1f}"
    return None


def sampled(clips: Sequence[Clip], decoded: Generator[torch.Tensor, None, None]) -> Generator[torch.Tensor, None, None]:
    """Pass on DALI's (frames, H, W, 3) uint8 tensor of each clip, and now and then check a frame against PyAV's."""
    due = None
    with closing(decoded):
        for clip, frames in zip(clips, decoded, strict=True):
            started = time.monotonic()
            due = due or started + _SHORTEST_PAUSE
            if started >= due:
                actual, number = frames[-1].cpu().numpy(), clip.frames[-1]
                with VideoReader(clip.source.video) as reader:
                    expected = frames_around(reader, Clip(clip.source, range(number, number + 1)), actual.shape[:2])
                if fault := wrong_picture(actual, number, expected):
                    raise UnavailableError(
                        f"{fault} of {clip.source.video.path}. Frames before it may be wrong too, so "
                        "start again from the beginning, with decoder=pyav."
                    )
                due = time.monotonic() + max(_SHORTEST_PAUSE, _PAUSE_PER_SECOND * (time.monotonic() - started))
            yield frames
