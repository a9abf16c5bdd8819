"""Interlaced H.264 with a packet for each field. No encoder at hand writes that, so its blocks are stored raw here."""

from fractions import Fraction

import av
import numpy as np
import pytest

from posefeed.video.reader import VideoReader
from tests.marked_videos import copy_packets, decode_in_order, read_number, write_marked

WIDTH, HEIGHT, COUNT, GROUP = 32, 32, 12, 6


def number(value):
    return f"{value + 1:b}".zfill(2 * (value + 1).bit_length() - 1)


def packed(bits):
    return int(bits + "0" * (-len(bits) % 8), 2).to_bytes(-(-len(bits) // 8))


def unit(kind, content):
    return b"\0\0\0\1" + bytes([kind]) + content


def headers():
    """The High profile, with one scaling list that ends early, and pictures that may be frames or fields."""
    scaling = "1" + "1" + number(15) + number(32) + "0" * 7
    sequence = number(0) + number(1) + number(0) * 2 + "0" + scaling + number(0) + number(0) + number(2) + number(2)
    sequence += "0" + number(WIDTH // 16 - 1) + number(HEIGHT // 32 - 1) + "00100" + "1"
    picture = number(0) * 2 + "00" + number(0) * 3 + "000" + number(0) * 3 + "000" + "1"
    return unit(0x67, bytes([100, 0, 30]) + packed(sequence)) + unit(0x68, packed(picture))


def picture(frame, field, frame_number, *, is_reference):
    """One field of a frame, or the whole of it for None. Its brightness tells the frame and the field."""
    is_idr = frame % GROUP == 0 and not field
    bits = number(0) + number(7) + number(0) + f"{frame_number:04b}" + ("0" if field is None else f"1{field}")
    bits += number(frame // GROUP) * is_idr + f"{2 * (frame % GROUP) + (field or 0):06b}"
    bits += "0" * (is_reference + is_idr) + number(0)
    block = bytes([20 + 16 * frame + 8 * (field or 0)] * 256 + [128] * 128)
    others = WIDTH * HEIGHT // (256 if field is None else 512) - 1
    content = packed(bits + number(25)) + block + (packed(number(25)) + block) * others + b"\x80"
    return unit(0x09, b"\xf0") + headers() * is_idr + unit(0x65 if is_idr else 0x61 if is_reference else 0x01, content)


def write_fields(path, *, is_reordered, whole=()):
    order = [0, 3, 1, 2, 5, 4] if is_reordered else list(range(GROUP))
    with av.open(str(path), "w") as container:
        stream = container.add_mux_stream("h264", rate=50, width=WIDTH, height=HEIGHT)
        for start in range(0, COUNT, GROUP):
            frame_number = 0
            for slot, place in enumerate(order):
                frame, is_reference = start + place, place == max(order[: slot + 1])
                for field in [None] if frame in whole else [0, 1]:
                    packet = av.Packet(picture(frame, field, frame_number, is_reference=is_reference))
                    packet.pts, packet.dts = 2 * frame + (field or 0) + 2, 2 * (start + slot) + (field or 0)
                    packet.stream, packet.time_base, packet.duration = stream, Fraction(1, 50), 1 + (field is None)
                    packet.is_keyframe = not place and not field
                    container.mux(packet)
                frame_number += is_reference
    return path


@pytest.mark.parametrize("name", ["a.mts", "a.mp4", "a.h264"])
@pytest.mark.parametrize(("is_reordered", "whole"), [(False, ()), (True, ()), (True, (0, 1, 5, 8))])
def test_two_fields_are_one_frame(tmp_path, name, is_reordered, whole):
    path = write_fields(tmp_path / name, is_reordered=is_reordered, whole=whole)
    expected = decode_in_order(path)
    assert (np.diff([each.mean() for each in expected]) > 0).sum() == COUNT - 1
    with VideoReader(path) as video:
        assert len(video) == COUNT
        assert video.index.frames_per_second == 25
        assert video.index.times is None or np.allclose(video.index.times, np.arange(COUNT) / 25)
        for frame in [*range(COUNT), 7, 2, 11, 6, 5, 0]:
            np.testing.assert_array_equal(video[frame], expected[frame])


def test_a_recording_may_begin_and_end_between_two_fields(tmp_path):
    whole = write_fields(tmp_path / "whole.mts", is_reordered=False)
    with VideoReader(copy_packets(whole, tmp_path / "cut.mts", lambda packets: packets[3:-1])) as video:
        np.testing.assert_array_equal([video[frame] for frame in range(len(video))], decode_in_order(whole)[2:-1])


@pytest.mark.parametrize("name", ["a.mts", "a.mp4"])
def test_interlaced_frames_that_have_one_packet_each_stay_apart(tmp_path, name):
    options = {"crf": "12", "g": "6", "x264-params": "interlaced=1:cqm=jvt"}
    with VideoReader(write_marked(tmp_path / name, COUNT, codec="libx264", options=options)) as video:
        assert [read_number(video[frame]) for frame in reversed(range(len(video)))] == list(range(COUNT))[::-1]
        assert video.index.frames_per_second == 30
