"""An MP4's own table of packets must give what reading every packet gives."""

import contextlib

import av
import numpy as np
import pytest

from posefeed.errors import InputError
from posefeed.video import packets
from posefeed.video.packets import list_packets
from tests.marked_videos import H264, MJPEG, VP9, copy_packets, write_marked
from tests.video.test_reader import HEVC, MPEG4, OPEN_GOP

LISTED = {
    "b_frames.mp4": H264,
    "b_frames.mov": H264,
    "table_first.mp4": H264 | {"muxing": {"movflags": "faststart"}},
    "negative_offsets.mp4": H264 | {"muxing": {"movflags": "negative_cts_offsets"}},
    "no_edit_list.mp4": H264 | {"muxing": {"use_editlist": "0"}},
    "variable_rate.mp4": H264 | {"times": np.cumsum(np.arange(80) % 7 + 1).tolist()},
    "open_gop.mp4": OPEN_GOP,
    "hevc.mp4": HEVC,
    "mpeg4.mp4": MPEG4,
    "vp9.mp4": VP9,
    "mjpeg.mov": MJPEG,
}


def by_reading(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packets, "read_sample_table", lambda *_: None)
        return list_packets(path)


def assert_same_as_by_reading(path):
    for ours, expected in zip(list_packets(path), by_reading(path), strict=True):
        np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("name", LISTED)
def test_an_ordinary_file_is_indexed_from_its_table(tmp_path, monkeypatch, name):
    path = write_marked(tmp_path / name, 80, **LISTED[name])
    assert_same_as_by_reading(path)
    monkeypatch.delattr(packets, "_read")
    assert len(list_packets(path).times) == 80


@pytest.mark.parametrize("flags", ["frag_keyframe", "frag_keyframe+empty_moov", "frag_keyframe+global_sidx"])
def test_a_fragmented_file(tmp_path, flags):
    encoding = H264 | {"options": H264["options"] | {"g": "36"}, "muxing": {"movflags": flags}}
    assert len(list_packets(write_marked(tmp_path / "a.mp4", 80, **encoding)).times) == 80


@pytest.mark.parametrize("cut", [2, 14, 40])
def test_a_file_whose_edit_list_hides_its_start(tmp_path, cut):
    def shift(copied):
        for packet in copied:
            step = round(1 / 30 / packet.time_base)
            packet.pts, packet.dts = packet.pts - cut * step, packet.dts - cut * step
        return copied

    assert_same_as_by_reading(copy_packets(write_marked(tmp_path / "a.mp4", 120), tmp_path / "b.mp4", shift))


def test_real_files(real_data):
    for path in (*real_data.rglob("*.mp4"), *real_data.rglob("*.mov")):
        assert_same_as_by_reading(path)


def test_a_damaged_table_gives_what_reading_gives_or_an_error(tmp_path):
    path, random = write_marked(tmp_path / "a.mp4", 80), np.random.default_rng(0)
    clean = path.read_bytes()
    for _ in range(150):
        data = bytearray(clean)
        data[random.integers(clean.rindex(b"moov"), len(clean))] = random.choice([0, 1, 7, 128, 255])
        path.write_bytes(data)
        with contextlib.suppress(InputError, av.FFmpegError):
            assert len(list_packets(path).times) == len(by_reading(path).times)
