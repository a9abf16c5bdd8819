"""Opening a video file, and saying what is wrong with one that cannot be opened."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO, cast

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from posefeed.errors import InputError

VIDEO_SUFFIXES = frozenset(
    {".asf", ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mj2", ".mjpeg", ".mkv", ".mov", ".mp4"}
    | {".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"}
)
# FFmpeg also "plays" text files, and playlists that name other files or servers.
_NOT_VIDEO = frozenset({"tty", "bin", "xbin", "concat", "hls", "dash"})


def videos_in(folder: Path) -> list[Path]:
    """The videos directly inside `folder`, by name, without hidden files such as macOS's `._` companions."""
    found = (path for path in folder.iterdir() if path.suffix.lower() in VIDEO_SUFFIXES)
    return sorted(path for path in found if not path.name.startswith(".") and not path.is_dir())


def open_video(path: Path) -> tuple[InputContainer, VideoStream]:
    """The file's container, which the caller closes, and its first video stream."""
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
    """The stream's packets from where the container stands, without the empty ones that mark gaps and the end."""
    return (packet for packet in container.demux(stream) if packet.size)


def decode_packets(
    stream: VideoStream, packets: Iterable[tuple[int, av.Packet]]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Decode numbered packets. Frames come in the order shown, each with the number of its packet."""
    for number, packet in chain(packets, [(0, None)]):
        if packet is not None:
            packet.pts, packet.dts = number, None  # The decoder hands a packet's `pts` on to its frame.
        yield from ((cast(int, frame.pts), frame) for frame in stream.codec_context.decode(packet))


def check_finished(path: Path) -> None:
    """Refuse a file that is shorter than its own structure says. FFmpeg would quietly end early."""
    size = path.stat().st_size
    with path.open("rb") as file:
        promised = _promised_size(file, size)
    if promised > size:
        raise InputError(
            f"{path} is unfinished: it is cut short at {size:,} of {promised:,} bytes. Copy it again, or keep what "
            "is there with `ffmpeg -i IN -c copy OUT`."
        )


def _promised_size(file: BinaryIO, size: int) -> int:
    """Where the outermost elements of an MP4, AVI or Matroska file end; 0 if it does not say."""
    end = 0
    while end < size:
        file.seek(end)
        head = file.read(16).ljust(16, b"\0")
        if head[4:8] in (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"wide", b"sidx", b"uuid"):
            length = int.from_bytes(head[:4])
            length = int.from_bytes(head[8:]) if length == 1 else length
        elif head[:4] == b"RIFF" and head[4:8] != b"\xff" * 4:
            length = 8 + int.from_bytes(head[4:8], "little")
        elif head[:4] in (b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"):  # Matroska's header and segment
            width = 9 - head[4].bit_length()
            unknown = (1 << 7 * width) - 1
            content = int.from_bytes(head[4 : 4 + width]) & unknown
            length = 0 if content == unknown else 4 + width + content
        else:
            length = 0
        if not length:
            break
        end += length
    return end
