"""Listing a video's packets without decoding them, and noticing where some are missing."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, islice, takewhile
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from posefeed.core.timing import spent_on
from posefeed.video.container import open_video
from posefeed.video.integrity import check_structure, damaged, unfinished
from posefeed.video.sample_table import read_sample_table

NO_TIME = np.iinfo(np.int64).min
KEYFRAME = np.dtype([("packet", "i8"), ("frame", "i8"), ("position", "i8"), ("size", "i8"), ("time", "i8")])

_OPENING = 32  # A file's own table of its packets must agree with this many of them.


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

    Args:
        path: The video.
        intact_bytes: For a video that is known to be broken, how much of its start to read.
    """
    container, stream = open_video(path)
    with container, spent_on("storage"):
        packets: Iterator[av.Packet] = filter(attrgetter("size"), container.demux(stream))
        is_vp8 = stream.codec_context.name == "vp8"
        if intact_bytes is not None:
            packets = takewhile(lambda p: not p.is_corrupt and (p.pos or 0) + p.size <= intact_bytes, packets)
            return _read(path, packets, is_vp8=is_vp8)
        check_structure(path)
        listed = len(stream.index_entries) if container.format.name == "avi" else 0
        opening = list(islice(packets, _OPENING))
        if (table := read_sample_table(path, stream, opening)) is not None:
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


def _read(path: Path, packets: Iterable[av.Packet], *, is_vp8: bool) -> Packets:
    times, slots, unshown, keyframes = array("q"), array("q"), array("q"), array("q")
    ends_early = False
    for number, packet in enumerate(packets):
        if ends_early:
            raise damaged(path, f"data is missing near frame {number:,}", packet.pos or 0)
        ends_early, pts, dts = packet.is_corrupt, packet.pts, packet.dts
        times.append(NO_TIME if pts is None else pts)
        slots.append(NO_TIME if dts is None else dts)
        # VP8 stores reference frames that are never shown as packets of their own.
        if packet.is_discard or (is_vp8 and not memoryview(packet)[0] & 0x10):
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
