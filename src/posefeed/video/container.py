"""Opening a video file, and saying what is wrong with one that cannot be opened."""

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO, cast

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from posefeed.core.timing import timed
from posefeed.errors import InputError
from posefeed.video.fields import FieldCoding, FieldPair, FramePacket
from posefeed.video.stacks import stack_type

VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".divx", ".f4v", ".flv", ".ivf", ".m4v", ".mj2", ".mkv", ".mov", ".mp4", ".nut"}
    | {".ogm", ".ogv", ".qt", ".rm", ".rmvb", ".webm", ".wmv", ".y4m"}
    # Camcorders, discs, surveillance recorders and high-speed cameras.
    | {".cine", ".dav", ".dif", ".dv", ".m2p", ".m2t", ".m2ts", ".mod", ".mpe", ".mpeg", ".mpg", ".mts", ".mxf"}
    | {".tod", ".ts", ".vob", ".vro"}
    # Streams without a container.
    | {".264", ".265", ".avc", ".h263", ".h264", ".h265", ".hevc", ".m1v", ".m2v", ".mjpeg", ".mjpg", ".mpv", ".obu"}
)
# FFmpeg also "plays" text files, and playlists that name other files or servers.
_NOT_VIDEO = frozenset({"tty", "bin", "xbin", "concat", "hls", "dash"})
# A camera may write tags that are not UTF-8. PyAV 19 accepts those unasked, but it does not exist for Python 3.11.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"wide", b"sidx", b"uuid")
_EBML, _SEGMENT, _CLUSTER = "1a45dfa3", "18538067", "1f43b675"
# The Matroska elements that may stand in a segment, then in a cluster, then anywhere.
_ELEMENTS = {
    *(_EBML, _SEGMENT, _CLUSTER, "114d9b74", "1549a966", "1654ae6b", "1c53bb6b", "1941a469", "1043a770", "1254c367"),
    *("e7", "5854", "a7", "ab", "a3", "a0", "af"),
    *("ec", "bf"),
}
_SALVAGE = "Copy it again, or keep what is there with `ffmpeg -i IN -c copy OUT`."


def is_video(path: Path) -> bool:
    """Return whether the file at `path` is meant as a video.

    The suffix decides, except that an image file must have several frames and an HDF5 file must hold pictures.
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
        container = av.open(f"file:{path.absolute()}", options={"protocol_whitelist": "file"}, **_LENIENT_TAGS)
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


def packets_of(container: InputContainer, stream: VideoStream) -> Iterator[FramePacket]:
    """Yield the packets of `stream` from where `container` stands, as `whole_frames` gives them."""
    return whole_frames(timed("storage", container.demux(stream)), FieldCoding.of(stream))


def whole_frames(packets: Iterable[av.Packet], fields: FieldCoding | None) -> Iterator[FramePacket]:
    """Yield the `packets` without the empty ones for gaps and the end, and with a frame's two `fields` as one."""
    filled = filter(attrgetter("size"), packets)
    return fields.joined(filled) if fields else filled


def decode_packets(
    stream: VideoStream, packets: Iterable[tuple[int, FramePacket]]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield the decoded frames in the order in which they are shown, each after the number of its packet.

    The numbered `packets` come in stored order, and their timestamps are overwritten.
    """
    parts = ((number, part) for number, each in packets for part in (each if isinstance(each, FieldPair) else [each]))
    for number, packet in chain(parts, [(0, None)]):
        if packet is not None:
            packet.pts, packet.dts = number, None  # The decoder hands a packet's `pts` on to its frame.
        yield from ((cast(int, frame.pts), frame) for frame in stream.codec_context.decode(packet))


class BrokenVideoError(InputError):
    """A video is damaged or cut short. Only its first `intact_bytes` can be trusted."""

    def __init__(self, message: str, intact_bytes: int = 0) -> None:
        super().__init__(message)
        self.intact_bytes = intact_bytes


def check_structure(path: Path) -> None:
    """Raise `BrokenVideoError` if the MP4, AVI or Matroska file at `path` is shorter than its own structure says."""
    size = path.stat().st_size
    with path.open("rb") as file:
        is_matroska = file.read(4).hex() == _EBML
        promised = _walk_matroska(path, file, size) if is_matroska else _walk_boxes(file, size)
    if promised > size:
        raise unfinished(path, f"it is cut short at {size:,} of {promised:,} bytes")


def unfinished(path: Path, evidence: str) -> InputError:
    """Return the error for a video at `path` that ends too soon. `evidence` is a clause that says how we know."""
    return BrokenVideoError(f"{path} is unfinished: {evidence}. {_SALVAGE}", path.stat().st_size)


def damaged(path: Path, evidence: str, intact_bytes: int = 0) -> InputError:
    """Return the error for a video that has lost data after `intact_bytes`. `evidence` is a clause on how we know."""
    return BrokenVideoError(
        f"{path} is damaged: {evidence}, so later frames would get the wrong numbers. {_SALVAGE}", intact_bytes
    )


def _walk_boxes(file: BinaryIO, size: int) -> int:
    """Return the byte at which the outermost elements of an MP4 or AVI file end, or 0 if the file does not say."""
    end = 0
    while end < size:
        file.seek(end)
        head = file.read(16).ljust(16, b"\0")
        if head[4:8] in _MP4_BOXES:
            length = int.from_bytes(head[:4])
            length = int.from_bytes(head[8:]) if length == 1 else length
        elif head[:4] == b"RIFF" and head[4:8] != b"\xff" * 4:
            length = 8 + int.from_bytes(head[4:8], "little")
        else:
            length = 0
        if not length:
            break
        end += length
    return end


def _walk_matroska(path: Path, file: BinaryIO, size: int) -> int:
    """Return the byte at which the file's elements end. Refuse an unknown one, which FFmpeg would skip silently."""
    at, end = 0, size
    while at < end <= size:
        file.seek(at)
        head = file.read(12).ljust(20, b"\x80")
        name = head[: 9 - head[0].bit_length()]
        width = 9 - head[len(name)].bit_length()
        if name.hex() not in _ELEMENTS or width > 8:
            raise damaged(path, f"the data at byte {at:,} is not Matroska", at)
        unknown = (1 << 7 * width) - 1  # The length that a live recording gives.
        length = int.from_bytes(head[len(name) :][:width]) & unknown
        at += len(name) + width
        if name.hex() == _SEGMENT and length not in (0, unknown):
            end = at + length
        elif name.hex() not in (_SEGMENT, _CLUSTER):
            at += length
    return max(at, end)
