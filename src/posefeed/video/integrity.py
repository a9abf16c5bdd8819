"""Finding the damage that FFmpeg passes over in silence, which would lose frames and shift the rest."""

from pathlib import Path
from typing import BinaryIO

from posefeed.errors import InputError

_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"wide", b"sidx", b"uuid")
_EBML, _SEGMENT, _CLUSTER = "1a45dfa3", "18538067", "1f43b675"
# The Matroska elements that may stand in a segment, then in a cluster, then anywhere.
_ELEMENTS = {
    *(_EBML, _SEGMENT, _CLUSTER, "114d9b74", "1549a966", "1654ae6b", "1c53bb6b", "1941a469", "1043a770", "1254c367"),
    *("e7", "5854", "a7", "ab", "a3", "a0", "af"),
    *("ec", "bf"),
}
_SALVAGE = "Copy it again, or keep what is there with `ffmpeg -i IN -c copy OUT`."


class BrokenVideoError(InputError):
    """A video is damaged or cut short.

    Args:
        message: What is wrong, and the remedy.
        intact_bytes: How much of the start of the file can be trusted.
    """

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
    """Return the error for a video that has lost data in its middle.

    Args:
        path: The video.
        evidence: A clause that says how we know.
        intact_bytes: How much of the start of the file can be trusted.
    """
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
