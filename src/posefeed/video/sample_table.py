"""The table in which an MP4 or MOV file lists its packets. Reading it spares reading hours of video to index them."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.video.stream import VideoStream

# Each field is named as on `av.Packet`.
SAMPLE = np.dtype(
    [("pts", "i8"), ("dts", "i8"), ("pos", "i8"), ("size", "i8"), ("is_keyframe", "?"), ("is_discard", "?")]
)

_ONE_PACKET_PER_SAMPLE = frozenset({"h264", "hevc", "av1", "vp9", "mpeg4", "mjpeg"})
_OFFSET_RUN = np.dtype([("count", ">u4"), ("offset", ">i4")])


def read_sample_table(path: Path, stream: VideoStream, opening: Sequence[av.Packet]) -> np.ndarray | None:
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
