"""Listing a video's packets without decoding them, and noticing where some are missing."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, takewhile
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np
from av.video.stream import VideoStream

from posefeed.core.timing import spent_on
from posefeed.video.container import check_structure, damaged, open_video, unfinished, whole_frames
from posefeed.video.fields import FieldCoding, FramePacket

# Each field is named as on `av.Packet`.
SAMPLE = np.dtype(
    [("pts", "i8"), ("dts", "i8"), ("pos", "i8"), ("size", "i8"), ("is_keyframe", "?"), ("is_discard", "?")]
)

_ONE_PACKET_PER_SAMPLE = frozenset({"h264", "hevc", "av1", "vp9", "mpeg4", "mjpeg"})
_OFFSET_RUN = np.dtype([("count", ">u4"), ("offset", ">i4")])
NO_TIME = np.iinfo(np.int64).min
KEYFRAME = np.dtype([("packet", "i8"), ("frame", "i8"), ("position", "i8"), ("size", "i8"), ("time", "i8")])

_OPENING = 32  # A file's own table of its packets must agree with this many of them.


def read_sample_table(path: Path, stream: VideoStream, opening: Sequence[FramePacket]) -> np.ndarray | None:
    """Return a `SAMPLE` record for each packet of a video, or None unless the file lists them all in a plain way.

    Args:
        path: The file.
        stream: Its open video stream.
        opening: The stream's first packets, as FFmpeg reads them. The table is trusted only if it agrees with them.
    """
    count, codec = len(stream.index_entries), stream.codec_context.codec.canonical_name
    is_plain = "mp4" in stream.container.format.name and codec in _ONE_PACKET_PER_SAMPLE
    is_whole = 0 < len(opening) <= count == stream.frames  # An edit list may leave out or repeat a part.
    if not (is_plain and is_whole) or (offsets := _showing_offsets(path, stream.index, count)) is None:
        return None
    entry = attrgetter("timestamp", "timestamp", "pos", "size", "is_keyframe", "is_discard")
    table = np.fromiter(map(entry, stream.index_entries), SAMPLE, count)
    table["pts"] += offsets
    for time in ("pts", "dts"):
        table[time] += (getattr(opening[0], time) or 0) - table[time][0]
    agrees = table[: len(opening)].tolist() == list(map(attrgetter(*SAMPLE.names or ()), opening))
    in_order = table["size"].all() and (np.diff(table["pos"]) > 0).all() and (np.diff(table["dts"]) > 0).all()
    return table if agrees and in_order and table[-1]["pos"] + table[-1]["size"] <= path.stat().st_size else None


def _showing_offsets(path: Path, track: int, count: int) -> np.ndarray | None:
    """Return how long after its decoding each of a track's `count` samples is shown. PyAV does not give these."""
    with path.open("rb") as file:
        whole = 0, path.stat().st_size
        tracks = list(_boxes(file, whole, b"moov", b"trak"))
        if track >= len(tracks) or any(_boxes(file, whole, b"moov", b"mvex")):  # Fragments have tables of their own.
            return None
        for start, end in _boxes(file, tracks[track], b"mdia", b"minf", b"stbl", b"ctts"):
            file.seek(start + 8)  # After the box's version and its number of runs.
            runs = np.fromfile(file, _OFFSET_RUN, max(end - start - 8, 0) // _OFFSET_RUN.itemsize)
            return runs["offset"].repeat(runs["count"]) if runs["count"].sum() == count else None
    return np.zeros(count, np.int64)


def _boxes(file: BinaryIO, within: tuple[int, int], name: bytes, *inner: bytes) -> Iterator[tuple[int, int]]:
    """Yield the first byte and the end of the contents of each box at a path of names, `within` a range of bytes."""
    at, end = within
    while at + 8 <= end:
        file.seek(at)
        head = file.read(16)
        length, head_length = int.from_bytes(head[:4]), 8
        if length == 1:
            length, head_length = int.from_bytes(head[8:]), 16
        following = min(at + length, end) if length >= head_length else end
        if head[4:8] == name:
            contents = at + head_length, following
            yield from _boxes(file, contents, *inner) if inner else [contents]
        at = following


class Packets(NamedTuple):
    """A video's packets, in the order in which they are stored. Times are in the stream's units, or `NO_TIME`.

    Attributes:
        times: (packets,) when each is shown.
        slots: (packets,) when each is decoded.
        shown: (packets,) false for one that only serves other frames as a reference.
        keyframes: A `KEYFRAME` record for each packet at which decoding can begin. Its `frame` is still 0.
    """

    times: np.ndarray
    slots: np.ndarray
    shown: np.ndarray
    keyframes: np.ndarray


def list_packets(path: Path, intact_bytes: int | None = None) -> Packets:
    """Return the packets of a video, or raise `BrokenVideoError` if some are missing.

    Of a video that is known to be broken, only the first `intact_bytes` are read.
    """
    container, stream = open_video(path)
    with container, spent_on("storage"):
        fields = FieldCoding.of(stream)  # The file's own tables may then count fields, and not frames.
        packets = whole_frames(container.demux(stream), fields)
        is_vp8 = stream.codec_context.name == "vp8"
        if intact_bytes is not None:
            packets = takewhile(lambda p: not p.is_corrupt and (p.pos or 0) + p.size <= intact_bytes, packets)
            return _read(path, packets, is_vp8=is_vp8)
        check_structure(path)
        listed = len(stream.index_entries) if container.format.name == "avi" and not fields else 0
        opening = list(islice(packets, _OPENING))
        if not fields and (table := read_sample_table(path, stream, opening)) is not None:
            return _from_table(table)
        found = _read(path, chain(opening, packets), is_vp8=is_vp8)
    if len(found.times) < listed:
        raise damaged(path, f"its index lists {listed:,} frames and it holds {len(found.times):,}")
    return found


def _from_table(table: np.ndarray) -> Packets:
    keys = table[table["is_keyframe"]]
    keyframes = np.zeros(len(keys), KEYFRAME)
    keyframes["packet"], keyframes["time"] = np.flatnonzero(table["is_keyframe"]), np.minimum(keys["pts"], keys["dts"])
    keyframes["position"], keyframes["size"] = keys["pos"], keys["size"]
    return Packets(table["pts"], table["dts"], ~table["is_discard"], keyframes)


def _read(path: Path, packets: Iterable[FramePacket], *, is_vp8: bool) -> Packets:
    times, slots, unshown, keyframes = array("q"), array("q"), array("q"), array("q")
    ends_early = False
    for number, packet in enumerate(packets):
        if ends_early:
            raise damaged(path, f"data is missing near frame {number:,}", packet.pos or 0)
        ends_early, pts, dts = packet.is_corrupt, packet.pts, packet.dts
        times.append(NO_TIME if pts is None else pts)
        slots.append(NO_TIME if dts is None else dts)
        # VP8 stores reference frames that are never shown as packets of their own.
        if packet.is_discard or (is_vp8 and isinstance(packet, av.Packet) and not memoryview(packet)[0] & 0x10):
            unshown.append(number)
        if packet.is_keyframe and packet.pos is not None:
            time = min((time for time in (dts, pts) if time is not None), default=NO_TIME)
            keyframes.extend((number, 0, packet.pos, packet.size, time))
    if ends_early:
        raise unfinished(path, "it ends inside its last frame")
    shown = np.ones(len(times), bool)
    shown[np.array(unshown)] = False
    starts = np.array(keyframes, dtype=np.int64).view(KEYFRAME)
    # Keep no keyframes if an edit list plays a part of the file twice: a position then stands for two frames.
    seekable = (np.diff(starts["position"]) > 0).all()
    return Packets(np.array(times), np.array(slots), shown, starts if seekable else starts[:0])
