"""The index of a video: its frames, counted from its packets without decoding them all, and cached."""

import json
import logging
import zipfile
from contextlib import closing, suppress
from dataclasses import fields, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import cast

import av
import numpy as np
import xxhash

from posefeed.core.files import StrPath, atomic_path, existing_file, fingerprint, user_cache_dir
from posefeed.errors import InputError, some_of
from posefeed.video.bit_depth import find_bit_depth, frames_to_sample
from posefeed.video.container import BrokenVideoError, decode_packets, open_video, packets_of
from posefeed.video.decoding import MAX_REORDER, Decoder, VideoIndex
from posefeed.video.fields import FieldCoding
from posefeed.video.packets import KEYFRAME, NO_TIME, list_packets
from posefeed.video.stacks import Stack, stack_type

log = logging.getLogger(__name__)

FORMAT_VERSION = 3

_USUAL_RATE = 30.0
_NO_TIMES = cast(int, av.format.Flags.no_timestamps.value)  # FFmpeg makes up the times of such raw streams.
_ROUNDED_TO_MILLISECONDS = frozenset({"matroska,webm", "flv", "asf"})


def index_video(path: StrPath) -> VideoIndex:
    """Return the index of the video at `path`, from the user's cache unless the file has changed.

    A video that has dropped frames gets a warning, once in each process.
    """
    path = existing_file(path, "video").absolute()
    key = xxhash.xxh3_128_hexdigest(fingerprint(path).encode(errors="surrogateescape"))
    stored = user_cache_dir() / "video-index" / f"{key}.v{FORMAT_VERSION}.npz"
    index = _load(path, stored)
    if index is None:
        try:
            index = _index_stack(path, stack) if (stack := stack_type(path)) else _with_bit_depth(_build(path))
        except av.FFmpegError as error:
            raise InputError(f"{path} is damaged, or is not a video ({error.strerror}).") from error
        _store(index, stored)
    if index.times is not None and (gaps := describe_gaps(index.times, index.container)):
        _warn_once(
            f"{path} has gaps between its frames, as when a camera drops some: {gaps}. Its {index.frame_count:,} "
            "frames are numbered without the gaps, so later numbers differ from those of tools that count by time. "
            "To fill the gaps, run `ffmpeg -i IN -fps_mode cfr OUT`."
        )
    return index


def frame_times(index: VideoIndex) -> np.ndarray | None:
    """Return when each frame of the video with this `index` is shown, as (frames,) seconds after its first frame.

    The result is None if the file holds no times, as raw H.264 and most stacks do not.
    """
    return None if index.times is None else index.times[: index.frame_count]


def index_intact_part(path: Path, broken: BrokenVideoError) -> VideoIndex:
    """Return an index of a video's frames before its damage. If there are none, raise the error `broken` again."""
    try:
        index = _build(path.absolute(), broken.intact_bytes)
    except (av.FFmpegError, InputError):
        raise broken from None
    # Leave out the last few frames if frames are reordered, because a lost packet may have held one before them.
    order = index.frame_of_packet[index.frame_of_packet >= 0]
    doubtful = int(np.abs(order - np.arange(len(order))).max()) if len(order) else MAX_REORDER
    if index.frame_count <= doubtful:
        raise broken
    return replace(index, frame_count=index.frame_count - doubtful)


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _load(path: Path, stored: Path) -> VideoIndex | None:
    try:
        with np.load(stored, allow_pickle=False) as file:
            arrays = dict(file)
        return VideoIndex(path, **json.loads(arrays.pop("facts").item()), **arrays)
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile):
        return None


def _store(index: VideoIndex, stored: Path) -> None:
    values = {field.name: getattr(index, field.name) for field in fields(index) if field.name != "path"}
    arrays = {name: values.pop(name) for name in list(values) if isinstance(values[name], np.ndarray)}
    try:
        with atomic_path(stored, durable=False) as partial, partial.open("wb") as file:
            np.savez(file, facts=json.dumps(values), **arrays)
    except OSError as error:
        log.debug("The index of %s is not cached: %s", index.path, error)


def _with_bit_depth(index: VideoIndex) -> VideoIndex:
    """Find how many bits a 16-bit grey video uses. Cameras store 10 or 12 bits that way, as they do in stacks."""
    if not index.pixel_format.startswith("gray16"):
        return index
    with closing(Decoder(index)) as decoder, suppress(InputError):  # A damaged frame is reported when it is read.
        sample = (decoder.read(number).to_ndarray() for number in frames_to_sample(index.frame_count))
        return replace(index, bit_depth=find_bit_depth(sample, index.path))
    return index


def _index_stack(path: Path, kind: type[Stack]) -> VideoIndex:
    with closing(kind(path)) as stack:
        is_frame, interval, (transposed, flipped_x, flipped_y), times = stack.contents()
        pages = np.flatnonzero(is_frame).tolist()
        if not pages:
            raise InputError(f"{path} holds no frame. Copy or record it again.")
        first = stack.read(pages[0])
        sample = (stack.read(pages[number]) for number in frames_to_sample(len(pages)))
        bit_depth = 8 if first.dtype == np.uint8 else find_bit_depth(sample, path)
    height, width = first.shape[1::-1] if transposed else first.shape[:2]
    return VideoIndex(
        path=path,
        frame_count=len(pages),
        height=height,
        width=width,
        frames_per_second=1 / interval if interval else _USUAL_RATE,
        codec=stack.codec,
        repeats_times=False,
        transposed=transposed,
        flipped_x=flipped_x,
        flipped_y=flipped_y,
        frame_of_packet=np.where(is_frame, np.cumsum(is_frame) - 1, -1).astype(np.int32),
        unshown_at_start=0,
        keyframes=np.empty(0, KEYFRAME),
        times=interval * np.arange(len(pages)) if interval and times is None else times,
        bit_depth=bit_depth,
    )


def _build(path: Path, intact_bytes: int | None = None) -> VideoIndex:
    times, slots, shown, keyframes = list_packets(path, intact_bytes)
    container, stream = open_video(path)
    with container:
        frames = decode_packets(stream, islice(enumerate(packets_of(container, stream)), len(times)))
        first_packet, first = next(frames, (0, None))
        if first is None:
            raise InputError(f"{path} is unfinished or damaged: it holds no frame that can be decoded.")
        reordered = stream.codec_context.has_b_frames
        # AVI stores no times of showing. FFmpeg makes some up, and they are wrong.
        timed = container.format.name != "avi" and _times_reorder(times[shown])
        opening = [first_packet]
        for packet, _ in islice(frames, 2 * MAX_REORDER + 1 if reordered else 0):
            timed = timed and times[packet] > times[opening[-1]]
            opening.append(packet)
            if timed and packet < opening[-2]:  # The decoder has reordered a frame just as the timestamps say.
                break
        codec, may_have_fields = stream.codec_context.codec.canonical_name, FieldCoding.of(stream) is not None
        rate = float(stream.average_rate or stream.guessed_rate or _USUAL_RATE)
        kind, tick = container.format.name, 0.0 if container.format.flags & _NO_TIMES else float(stream.time_base or 0)

    frame_of_packet, unshown = _number_frames(times if timed else None, shown, opening, reordered=reordered)
    if len(frame_of_packet):
        frame_count = int(frame_of_packet.max()) + 1
        keyframes["frame"] = frame_of_packet[keyframes["packet"]]
    else:
        frame_count = int(np.flatnonzero(shown)[-1]) + 1 - unshown
        keyframes["frame"] = keyframes["packet"] - unshown
    seconds = _seconds((slots if kind == "avi" else times)[shown], frame_count, tick)
    if (
        may_have_fields
        and seconds is not None
        and seconds[-1]
        and (counted := (frame_count - 1) / seconds[-1]) < 0.95 * rate
    ):
        rate = round(float(counted), 6)  # The file has counted fields.
    transposed, flipped_x, flipped_y = _orientation(first)
    height, width = (first.width, first.height) if transposed else (first.height, first.width)
    return VideoIndex(
        path=path,
        frame_count=frame_count,
        height=height,
        width=width,
        frames_per_second=rate,
        codec=codec,
        repeats_times=not np.diff(np.sort(times[shown & (times != NO_TIME)])).all(),
        transposed=transposed,
        flipped_x=flipped_x,
        flipped_y=flipped_y,
        frame_of_packet=frame_of_packet,
        unshown_at_start=unshown,
        keyframes=keyframes[keyframes["frame"] > 0],
        times=seconds,
        container=kind,
        pixel_format=first.format.name,
        colour_matrix=int(first.colorspace),
        colour_range=int(first.color_range),
    )


def _seconds(stamps: np.ndarray, frame_count: int, tick: float) -> np.ndarray | None:
    """Turn the packets' timestamps, in units of `tick` seconds, into the time of each frame after the first."""
    if not tick or len(stamps) < frame_count or (stamps == NO_TIME).any():
        return None
    ordered = np.sort(stamps)[-frame_count:]  # The packets that give no frame are the earliest.
    return (ordered - ordered[0]) * tick


def _times_reorder(times: np.ndarray) -> bool:
    """Whether the packets' `times` are all distinct, and say that frames are reordered no further than a codec can."""
    order = np.argsort(times)
    moved = np.abs(order - np.arange(len(times))).max()
    distinct = times[order[0]] != NO_TIME and np.diff(times[order]).all()
    return bool(distinct and 0 < moved <= 2 * MAX_REORDER)


def _number_frames(
    times: np.ndarray | None, shown: np.ndarray, opening: list[int], *, reordered: bool
) -> tuple[np.ndarray, int]:
    """Work out the index's `frame_of_packet` and `unshown_at_start`.

    `opening` holds the packets of the first frames decoded. Packets at the start that are missing from it give no
    frame, because the frames that they refer to were cut off.
    """
    if times is None and reordered:
        settled = len(opening) - 1 if len(opening) <= 2 * MAX_REORDER + 1 else MAX_REORDER
        return np.empty(0, np.int32), sorted(opening)[settled] - settled
    times = np.arange(len(shown)) if times is None else times
    packets = np.flatnonzero(shown & (times >= times[opening[0]]))
    frame_of_packet = np.full(len(shown), -1, np.int32)
    frame_of_packet[packets[np.argsort(times[packets])]] = np.arange(len(packets))
    return frame_of_packet, 0


def _orientation(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
    """Whether a player transposes the frame, and then flips it along x and along y."""
    tag = frame.side_data.get("DISPLAYMATRIX")
    if tag is None:
        return False, False, False
    a, b, _, c, d = np.frombuffer(bytes(tag), np.int32)[:5].tolist()
    return (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)


def describe_gaps(times: np.ndarray, container: str) -> str | None:
    """Return a clause that names each gap in a video, or None if its frames are evenly spaced.

    Args:
        times: (frames,) when each frame is shown, in seconds.
        container: FFmpeg's name for the file's format, which decides how finely times are stored.
    """
    steps = np.diff(times)
    # The lower quartile is the camera's own step even if most steps are gaps.
    if len(steps) < 2 or (usual := float(np.quantile(steps, 0.25, method="lower"))) <= 0:
        return None
    rounding = 0.0011 if container in _ROUNDED_TO_MILLISECONDS else 0
    gaps = np.flatnonzero(steps > max(1.55 * usual, usual + rounding))
    if not len(gaps):
        return None
    missing = np.round(steps[gaps] / np.delete(steps, gaps).mean()).astype(int) - 1
    places = some_of(f"{count:,} after frame {frame:,}" for frame, count in zip(gaps, missing, strict=True))
    return f"{missing.sum():,} missing ({places})"
