"""Interlaced H.264 that has a packet for each field, as AVCHD camcorders record it. Two such packets are one frame.

The headers are read as sections 7.3.2.1 and 7.3.3 of ITU-T H.264 lay them out.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, Self

import av
from av.video.stream import VideoStream

_SLICE, _IDR_SLICE, _SEQUENCE_HEADER = 1, 5, 7  # Kinds of unit. Decoding begins anew at an IDR slice.
_PROFILES_WITH_CHROMA_FORMAT = frozenset({44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244})
_SLICE_HEAD_BYTES, _SEQUENCE_HEAD_BYTES = 24, 2048


class _Field(NamedTuple):
    frame_number: int  # It wraps around, and frames that are no reference share it with the next.
    is_reference: bool
    is_bottom: bool
    is_idr: bool = False


class FieldPair:
    """Both fields of a frame. It stands in for one packet, with the times and the place in the file of the `first`."""

    def __init__(self, first: av.Packet, second: av.Packet) -> None:
        self._fields = first, second
        self.pts, self.dts, self.pos, self.size = first.pts, first.dts, first.pos, first.size + second.size
        self.is_keyframe, self.is_discard = first.is_keyframe, first.is_discard
        self.is_corrupt = first.is_corrupt or second.is_corrupt

    def __iter__(self) -> Iterator[av.Packet]:
        return iter(self._fields)


FramePacket = av.Packet | FieldPair


class FieldCoding(NamedTuple):
    """How to tell the fields of a stream that may have some.

    Attributes:
        length_bytes: The size of the length before each unit in a packet, or 0 if start codes set the units apart.
        plane_bits: The size of the colour plane's number in a slice's header.
        number_bits: The size of the frame's number there.
    """

    length_bytes: int
    plane_bits: int
    number_bits: int

    @classmethod
    def of(cls, stream: VideoStream) -> Self | None:
        """Return the coding of `stream`, or None if its header rules out fields."""
        codec = stream.codec_context
        if codec.codec.canonical_name != "h264" or not (setup := codec.extradata):
            return None
        with suppress(IndexError, StopIteration):  # A damaged header is the decoder's to report.
            length_bytes = (setup[4] & 3) + 1 if setup[0] == 1 else 0
            units = _units(memoryview(setup)[6:], 2) if length_bytes else _units(memoryview(setup), 0)
            header = next(unit for unit in units if unit[0] & 31 == _SEQUENCE_HEADER)
            plane_bits, number_bits, has_only_frames = _read_sequence_header(_Bits(header[1:_SEQUENCE_HEAD_BYTES]))
            return None if has_only_frames else cls(length_bytes, plane_bits, number_bits)
        return None

    def joined(self, packets: Iterable[av.Packet]) -> Iterator[FramePacket]:
        """Yield the `packets`, with the two fields of each frame as one."""
        held, partner, is_split = None, None, False
        for packet in packets:
            field = self._field_in(packet)
            if held is not None and field == partner:
                yield FieldPair(held, packet)
                held, is_split = None, True
                continue
            if held is not None:
                yield held
            if field is None:
                held = None
                yield packet
            else:
                held, partner = packet, _Field(field.frame_number, field.is_reference, not field.is_bottom)
        if held is not None and (held.is_corrupt or not is_split):  # A last field without its partner is not shown.
            yield held

    def _field_in(self, packet: av.Packet) -> _Field | None:
        """Return the field with which `packet` begins, or None if it begins with a whole frame."""
        with suppress(IndexError, StopIteration):
            units = _units(memoryview(packet), self.length_bytes)
            unit = next(unit for unit in units if unit[0] & 31 in (_SLICE, _IDR_SLICE))
            bits = _Bits(unit[1:_SLICE_HEAD_BYTES])
            bits.skip_numbers(3)  # The slice's first block, its type, and its parameters' id.
            bits.read(self.plane_bits)
            frame_number = bits.read(self.number_bits)
            if bits.read(1):
                return _Field(frame_number, bool(unit[0] >> 5), bool(bits.read(1)), unit[0] & 31 == _IDR_SLICE)
        return None


def _units(data: memoryview, length_bytes: int) -> Iterator[memoryview]:
    """Yield `data` from the start of each of its units on."""
    if not length_bytes:
        yield from (data[code.end() :] for code in re.finditer(b"\0\0\1", data))
    while length_bytes and len(data) > length_bytes:
        yield data[length_bytes:]
        data = data[length_bytes + int.from_bytes(data[:length_bytes]) :]


class _Bits:
    """Reads a unit's `data` from the front, and raises `IndexError` beyond its end."""

    def __init__(self, data: memoryview) -> None:
        unescaped = bytes(data).replace(b"\0\0\3", b"\0\0")
        self._value, self._left = int.from_bytes(unescaped), 8 * len(unescaped)

    def read(self, count: int) -> int:
        if count > self._left:
            raise IndexError("The header is cut short.")
        self._left -= count
        value, self._value = divmod(self._value, 1 << self._left)
        return value

    def number(self) -> int:
        """Read an Exp-Golomb code, which has as many leading zeros as there are bits after its first 1."""
        return self.read(2 * (self._left - self._value.bit_length()) + 1) - 1

    def skip_numbers(self, count: int) -> None:
        for _ in range(count):
            self.number()


def _read_sequence_header(bits: _Bits) -> tuple[int, int, bool]:
    """Return the `plane_bits` and `number_bits` of `FieldCoding`, and whether every picture is a whole frame."""
    profile, plane_bits = bits.read(24) >> 16, 0
    bits.skip_numbers(1)  # The header's id.
    if profile in _PROFILES_WITH_CHROMA_FORMAT:
        is_444 = bits.number() == 3
        plane_bits = 2 * bits.read(1) if is_444 else 0
        bits.skip_numbers(2)  # The bit depths.
        bits.read(1)  # Whether it may be lossless.
        if bits.read(1):
            for size in [16] * 6 + [64] * (6 if is_444 else 2):
                _skip_scaling_list(bits, size)
    number_bits, order_type = bits.number() + 4, bits.number()
    if order_type == 0:
        bits.skip_numbers(1)
    elif order_type == 1:
        bits.read(1)
        bits.skip_numbers(2)
        bits.skip_numbers(bits.number())
    bits.skip_numbers(1)  # How many frames serve as references.
    bits.read(1)  # Whether frame numbers may have gaps.
    bits.skip_numbers(2)  # The width and the height.
    return plane_bits, number_bits, bool(bits.read(1))


def _skip_scaling_list(bits: _Bits, size: int) -> None:
    """The list may be absent. It holds signed steps from a scale of 8, and ends early where the scale reaches 0."""
    scale = 8
    for _ in range(size if bits.read(1) else 0):
        code = bits.number()
        scale += (code + 1) // 2 if code % 2 else -code // 2
        if scale % 256 == 0:
            return
