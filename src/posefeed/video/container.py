"""Opening a video file, and saying what is wrong with one that cannot be opened."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import cast

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from posefeed.core.timing import timed
from posefeed.errors import InputError
from posefeed.video.stacks import stack_type

VIDEO_SUFFIXES = frozenset(
    {".asf", ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mj2", ".mjpeg", ".mkv", ".mov", ".mp4"}
    | {".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"}
)
# FFmpeg also "plays" text files, and playlists that name other files or servers.
_NOT_VIDEO = frozenset({"tty", "bin", "xbin", "concat", "hls", "dash"})


def is_video(path: Path) -> bool:
    """Return whether the file at `path` is meant as a video.

    The suffix decides, except that a TIFF must have several pages and an HDF5 file must hold pictures.
    """
    if stack := stack_type(path):
        return path.is_file() and stack.holds_video(path)
    return path.suffix.lower() in VIDEO_SUFFIXES


def videos_in(folder: Path) -> list[Path]:
    """Return the videos directly inside `folder`, sorted by name, without hidden files such as macOS's `._` files."""
    files = (path for path in folder.iterdir() if not path.name.startswith(".") and not path.is_dir())
    return sorted(filter(is_video, files))


def open_video(path: Path) -> tuple[InputContainer, VideoStream]:
    """Open `path` with FFmpeg. Return its container, which the caller closes, and its first video stream."""
    try:
        container = av.open(f"file:{path.absolute()}", options={"protocol_whitelist": "file"}, metadata_errors="ignore")
    except av.FFmpegError as error:
        with path.open("rb") as file:
            start = file.read(8)
        if not start:
            raise InputError(f"{path} is empty (0 bytes). Copy or record it again.") from error
        if start[4:] == b"ftyp":
            raise InputError(
                f"{path} is unfinished: its index is missing, as when a recording or a copy is cut short. "
                "Copy it again, or wait for the recording to end."
            ) from error
        raise InputError(f"{path} is not a video that FFmpeg can read ({error.strerror}).") from error
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not streams or streams[0].codec_context is None or container.format.name in _NOT_VIDEO:
        container.close()
        raise InputError(f"{path} is not a video: it holds no video stream that FFmpeg can decode.")
    return container, streams[0]


def packets_of(container: InputContainer, stream: VideoStream) -> Iterator[av.Packet]:
    """Yield the packets of `stream` from where `container` stands, without the empty ones for gaps and the end."""
    return (packet for packet in timed("storage", container.demux(stream)) if packet.size)


def decode_packets(
    stream: VideoStream, packets: Iterable[tuple[int, av.Packet]]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield the decoded frames in the order in which they are shown, each after the number of its packet.

    Args:
        stream: The stream whose decoder is used.
        packets: Its packets in stored order, each after its number. Their timestamps are overwritten.
    """
    for number, packet in chain(packets, [(0, None)]):
        if packet is not None:
            packet.pts, packet.dts = number, None  # The decoder hands a packet's `pts` on to its frame.
        yield from ((cast(int, frame.pts), frame) for frame in stream.codec_context.decode(packet))
