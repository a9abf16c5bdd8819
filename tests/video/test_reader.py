import os
import re
import struct

import av
import cv2
import numpy as np
import pytest

from posefeed.pipelines.clips import StoredFrame
from posefeed.pipelines.resample import resample
from posefeed.video import decoding
from posefeed.video import index as index_module
from posefeed.video.index import frame_times, index_video
from posefeed.video.reader import DamagedFrameError, VideoReader
from tests.marked_videos import (
    H264,
    MJPEG,
    VP9,
    copy_packets,
    decode_in_order,
    marked_frame,
    read_number,
    write_frames,
    write_marked,
)
from tests.platforms import needs_posix_files

COUNT = 50
OPEN_GOP = {
    "codec": "libx264",
    "options": {"crf": "12", "bf": "3", "x264-params": "keyint=10:open-gop=1:b-adapt=0:scenecut=0"},
}
HEVC = {"codec": "libx265", "options": {"x265-params": "crf=8:keyint=10:min-keyint=10:bframes=3:b-adapt=0:log-level=0"}}
MPEG4 = {"codec": "mpeg4", "options": {"g": "10", "bf": "2", "qmin": "1", "qmax": "1"}}
KINDS = {
    "b_frames.mp4": H264,
    "b_frames.mkv": H264,
    "b_frames.avi": H264,
    "b_frames.ts": H264,
    "raw.h264": H264,
    "fragmented.mp4": H264 | {"muxing": {"movflags": "frag_keyframe+empty_moov"}},
    "variable_rate.mkv": H264 | {"times": np.cumsum(np.arange(COUNT) % 7 + 1).tolist()},
    "ten_bit.mp4": H264 | {"pix_fmt": "yuv420p10le"},
    "open_gop.mp4": OPEN_GOP,
    "open_gop.avi": OPEN_GOP,
    "intra_refresh.mp4": {
        "codec": "libx264",
        "options": {"crf": "12", "x264-params": "keyint=10:intra-refresh=1:scenecut=0"},
    },
    "hevc.mp4": HEVC,
    "raw.hevc": HEVC,
    "mpeg4.avi": MPEG4,
    "mpeg2.mpg": MPEG4 | {"codec": "mpeg2video"},
    "vp9.webm": VP9,
    "mjpeg.avi": MJPEG,
    "gaps.avi": MJPEG | {"times": list(range(0, 2 * COUNT, 2))},
}
REAL = {
    "av1_video.mkv": 125,
    "bt709_full_range.mp4": 30,
    "discard_first_keyframe.mp4": 25,
    "h264_10bits.mp4": 30,
    "h265_video.mp4": 10,
    "nasa_13013.mp4": 325,
    "nasa_13013_rotated.mp4": 17,
    "nasa_13013_vfr.mp4": 50,
    "reachingvideoS.avi": 21,
    "test_non_zero_start.mp4": 12,
    "testsrc2_odd_height_and_width_444.mp4": 25,
}


def assert_reads_as_in_order(path, expected, most=60):
    with VideoReader(path) as reader:
        assert len(reader) == len(expected)
        assert (reader.index.height, reader.index.width) == expected[0].shape[:2]
        shuffled = np.random.default_rng(0).permutation(len(expected))[:most].tolist()
        for number in [*shuffled, *range(len(expected))]:
            assert np.array_equal(reader[number], expected[number]), f"frame {number}"


@pytest.mark.parametrize("name", KINDS)
def test_any_frame_is_the_one_shown_there(tmp_path, name):
    path = write_marked(tmp_path / name, COUNT, **KINDS[name])
    frames = decode_in_order(path)
    assert [read_number(frame) for frame in frames] == list(range(COUNT))
    assert_reads_as_in_order(path, frames)


@pytest.mark.parametrize("name", REAL)
def test_real_videos(real_data, name):
    frames = decode_in_order(real_data / "videos" / name)
    assert len(frames) == REAL[name]
    upright = [np.rot90(frame) for frame in frames] if "rotated" in name else frames
    assert_reads_as_in_order(real_data / "videos" / name, upright, most=8)


@pytest.mark.parametrize("name", ["open_gop.mp4", "b_frames.ts", "mpeg4.avi"])
@pytest.mark.parametrize("after_keyframe", [0, 2])
def test_a_video_cut_without_re_encoding_counts_only_what_is_shown(tmp_path, name, after_keyframe):
    def cut(packets):
        return packets[[i for i, packet in enumerate(packets) if packet.is_keyframe][1] + after_keyframe :]

    path = copy_packets(write_marked(tmp_path / name, COUNT, **KINDS[name]), tmp_path / f"cut_{name}", cut)
    assert_reads_as_in_order(path, decode_in_order(path))


@pytest.mark.parametrize("edits", [[(3, 10), (29, 15)], [(26, 10), (2, 30)], [(0, 5), (7, 4)]], ids=str)
def test_an_edit_list_of_several_parts(tmp_path, edits):
    path = write_marked(
        tmp_path / "a.mp4", COUNT, **H264, muxing={"movie_timescale": "30", "video_track_timescale": "30"}
    )
    data = bytearray(path.read_bytes())
    entries = data.rindex(b"elst") + 8
    _, _, delay, _ = struct.unpack_from(">4i", data, entries)
    data[entries : entries + 16] = struct.pack(
        ">7i", 2, *(n for at, length in edits for n in (length, at + delay, 1 << 16))
    )
    for box in (b"elst", b"edts", b"trak", b"moov"):
        at = data.rindex(box) - 4
        data[at : at + 4] = (int.from_bytes(data[at : at + 4]) + 12).to_bytes(4)
    path.write_bytes(data)
    frames = decode_in_order(path)
    assert [read_number(frame) for frame in frames] == [at + n for at, length in edits for n in range(length)]
    assert_reads_as_in_order(path, frames)


def test_intra_refresh_over_a_moving_texture(tmp_path):
    texture = np.random.default_rng(0).integers(256, size=(40, 120, 3), dtype=np.uint8).repeat(4, 0).repeat(4, 1)
    frames = [texture[:, 5 * n : 5 * n + 192].copy() for n in range(COUNT)]
    path = write_frames(tmp_path / "a.mp4", frames, **KINDS["intra_refresh.mp4"])
    assert_reads_as_in_order(path, decode_in_order(path), most=15)


def test_timestamps_that_hide_the_reordering(tmp_path):
    def restamp(packets):
        for packet in packets:
            packet.pts = packet.dts = packet.dts + 10_000
        return packets

    path = copy_packets(write_marked(tmp_path / "a.mp4", COUNT, **OPEN_GOP), tmp_path / "b.mp4", restamp)
    with VideoReader(path) as reader:
        assert [read_number(reader[number]) for number in reversed(range(len(reader)))] == list(reversed(range(COUNT)))


@pytest.mark.parametrize("name", ["open_gop.mp4", "b_frames.mkv", "b_frames.avi", "b_frames.ts"])
def test_neither_indexing_nor_a_late_frame_decodes_the_whole_video(tmp_path, monkeypatch, name):
    path, decoded, decode = write_marked(tmp_path / name, 200, **KINDS[name]), [], index_module.decode_packets

    def counting(*arguments):
        for item in decode(*arguments):
            decoded.append(item[0])
            yield item

    monkeypatch.setattr(index_module, "decode_packets", counting)
    monkeypatch.setattr(decoding, "decode_packets", counting)
    with VideoReader(path) as reader:
        assert read_number(reader[170]) == 170
    assert 0 < len(decoded) < 80


@pytest.mark.parametrize(
    ("degrees", "mirrored", "expected"),
    [
        (90, False, np.rot90),
        (180, False, lambda f: f[::-1, ::-1]),
        (-90, False, lambda f: np.rot90(f, -1)),
        (0, True, np.fliplr),
    ],
)
def test_rotation_tags_are_honoured(tmp_path, degrees, mirrored, expected):
    path = write_marked(
        tmp_path / "a.mp4", 3, **H264, prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored)
    )
    assert_reads_as_in_order(path, [expected(frame) for frame in decode_in_order(path)])


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("colorspace", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114)], ids=["bt709", "bt601"]
)
@pytest.mark.parametrize("codec", ["libx264", "ffv1"])
def test_colour_range_and_matrix_are_honoured(tmp_path, full_range, colorspace, red, blue, codec):
    colour = np.array([220, 40, 120])
    luma = colour @ [red, 1 - red - blue, blue]
    chroma = np.array([(colour[2] - luma) / (2 - 2 * blue), (colour[0] - luma) / (2 - 2 * red)])
    yuv = [luma, *(128 + chroma)] if full_range else [16 + luma * 219 / 255, *(128 + chroma * 224 / 255)]
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream(codec, 30, width=32, height=32, pix_fmt="yuv444p")
        frame = av.VideoFrame.from_ndarray(
            np.tile(np.round(yuv).astype(np.uint8)[:, None, None], (1, 32, 32)), "yuv444p"
        )
        for tagged in (frame, stream.codec_context):
            tagged.color_range, tagged.colorspace = 1 + full_range, colorspace
        container.mux([*stream.encode(frame), *stream.encode()])
    with VideoReader(tmp_path / "a.mkv") as reader:
        np.testing.assert_allclose(reader[0][16, 16], colour, atol=3)


@pytest.mark.parametrize("pix_fmt", ["gray", "gray16le"])
def test_grey_at_an_odd_size(tmp_path, pix_fmt):
    grey = marked_frame(3, size=(71, 93))[..., [1, 1, 1]]
    with VideoReader(write_frames(tmp_path / "a.mkv", [grey], codec="ffv1", options={}, pix_fmt=pix_fmt)) as reader:
        np.testing.assert_allclose(reader[0], grey, atol=1)


def test_a_frame_beyond_the_end(tmp_path):
    with (
        VideoReader(write_marked(tmp_path / "a.mp4", 3)) as reader,
        pytest.raises(IndexError, match="frames 0 to 2, not 3"),
    ):
        reader[3]


@pytest.mark.parametrize(("suffix", "encoding"), [("h264", H264), ("hevc", HEVC), ("mjpeg", MJPEG)])
def test_a_change_of_size_is_named_and_not_stretched(tmp_path, suffix, encoding):
    parts = [write_marked(tmp_path / f"{size}.{suffix}", 12, size=size, **encoding) for size in ((96, 128), (64, 80))]
    (joined := tmp_path / f"joined.{suffix}").write_bytes(b"".join(part.read_bytes() for part in parts))
    with VideoReader(joined) as reader:
        assert [read_number(reader[number]) for number in range(12)] == list(range(12))
        with pytest.raises(DamagedFrameError, match="frame 12 is 80x64, but the first is 128x96") as raised:
            reader[12]
    assert raised.value.frame == 12


class TestTimes:
    SLOTS = tuple(slot for slot in range(30) if slot not in (10, 11, 20))

    @pytest.mark.parametrize("name", [name for name in KINDS if "times" not in KINDS[name] and "raw" not in name])
    def test_evenly_spaced_frames_get_no_warning(self, tmp_path, caplog, name):
        times = frame_times(index_video(write_marked(tmp_path / name, COUNT, **KINDS[name])))
        np.testing.assert_allclose(times, np.arange(COUNT) / 30, atol=0.001)
        assert not caplog.text

    @pytest.mark.parametrize(("name", "encoding"), [("a.h264", H264), ("a.hevc", HEVC), ("a.mjpeg", MJPEG)])
    def test_a_raw_stream_has_none(self, tmp_path, name, encoding):
        assert frame_times(index_video(write_marked(tmp_path / name, 5, **encoding))) is None

    @pytest.mark.parametrize(
        ("name", "encoding"),
        [("a.avi", MJPEG), ("a.webm", VP9), *((f"a.{kind}", H264) for kind in ("mp4", "mov", "mkv", "ts", "flv"))],
    )
    def test_dropped_frames_keep_their_times_and_are_named_once(self, tmp_path, caplog, name, encoding):
        path = write_marked(tmp_path / name, 27, times=self.SLOTS, **encoding)
        for _ in ("built", "cached"):
            np.testing.assert_allclose(frame_times(index_video(path)), np.array(self.SLOTS) / 30, atol=0.001)
        (warning,) = caplog.messages
        assert f"{name} has gaps" in warning
        assert "3 missing (2 after frame 9, 1 after frame 17)" in warning

    def test_times_rounded_to_milliseconds_are_no_gaps(self, tmp_path, caplog):
        path = write_marked(tmp_path / "a.webm", 40, rate=800, **VP9)
        assert set(np.diff(frame_times(index_video(path))).round(4)) == {0.001, 0.002}
        assert not caplog.text


class TestIndexCache:
    def test_it_is_used(self, tmp_path, monkeypatch):
        path = write_marked(tmp_path / "a.mp4", 30)
        index_video(path)
        monkeypatch.delattr(index_module, "_build")
        assert_reads_as_in_order(path, decode_in_order(path))

    def test_it_follows_the_file(self, tmp_path):
        assert index_video(write_marked(tmp_path / "a.mp4", 7)).frame_count == 7
        assert index_video(write_marked(tmp_path / "a.mp4", 9)).frame_count == 9

    def test_a_damaged_entry_is_rebuilt(self, tmp_path, monkeypatch):
        monkeypatch.setenv("POSEFEED_CACHE_DIR", str(tmp_path / "cache"))
        path = write_marked(tmp_path / "a.mp4", 7)
        index_video(path)
        (entry,) = (tmp_path / "cache").rglob("*.npz")
        os.truncate(entry, 100)
        assert index_video(path).frame_count == 7

    def test_a_folder_that_cannot_be_written_is_no_error(self, tmp_path, monkeypatch):
        monkeypatch.setenv("POSEFEED_CACHE_DIR", str(tmp_path / "a.mp4"))
        assert index_video(write_marked(tmp_path / "a.mp4", 7)).frame_count == 7


class TestBadFiles:
    @pytest.mark.parametrize(
        ("name", "content", "message"),
        [
            ("a.mp4", b"", "is empty"),
            ("a.mp4", b"not a video\n" * 100, "not a video"),
            ("a.txt", b"some notes\n" * 1000, "not a video"),
            ("a.avi", np.random.default_rng(0).bytes(5000), "not a video"),
        ],
        ids=["empty", "text", "notes", "noise"],
    )
    def test_not_a_video(self, tmp_path, name, content, message):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            index_video(tmp_path / name)

    @pytest.mark.parametrize(
        ("name", "muxing"), [("a.mp4", None), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", None), ("a.avi", None)]
    )
    def test_cut_short(self, tmp_path, name, muxing):
        path = write_marked(tmp_path / name, 100, **H264, muxing=muxing)
        os.truncate(path, path.stat().st_size * 2 // 3)
        with pytest.raises(ValueError, match=f"{name} is unfinished"):
            index_video(path)

    @pytest.mark.parametrize(("name", "muxing"), [("a.mkv", {"live": "1"}), ("a.flv", None)])
    def test_a_recording_that_gives_no_length_and_ends_inside_a_frame(self, tmp_path, name, muxing):
        path = write_marked(tmp_path / name, 100, **H264, muxing=muxing)
        os.truncate(path, index_video(path).keyframes[4]["position"] + 100)
        with pytest.raises(ValueError, match=f"{name} is unfinished"):
            index_video(path)

    @pytest.mark.parametrize(("name", "encoding"), [("a.webm", VP9), ("a.mkv", MJPEG), ("a.avi", MJPEG)])
    def test_damage_that_the_demuxer_would_skip(self, tmp_path, name, encoding):
        path = write_marked(tmp_path / name, 100, **encoding)
        with path.open("rb+") as file:
            file.seek(path.stat().st_size // 2)
            file.write(bytes(path.stat().st_size // 10))
        with pytest.raises(ValueError, match=f"{name} is damaged"):
            index_video(path)

    @needs_posix_files
    def test_a_pipe_is_not_waited_for(self, tmp_path):
        os.mkfifo(tmp_path / "a.mp4")
        with pytest.raises(FileNotFoundError, match="is not a file"):
            index_video(tmp_path / "a.mp4")

    def test_damage_in_the_middle_is_named_and_spares_the_rest(self, tmp_path):
        path = write_marked(tmp_path / "a.mp4", 100)
        key = index_video(path).keyframes[4]
        with path.open("rb+") as file:
            file.seek(key["position"])
            file.write(bytes(int(key["size"])))
        with VideoReader(path) as reader:
            with pytest.raises(ValueError, match=r"a\.mp4 is damaged at frame 60"):
                reader[60]
            assert [read_number(reader[number]) for number in (90, 3)] == [90, 3]


def test_a_decoder_that_begins_with_a_seek_knows_of_an_old_encoder(tmp_path):
    blobs = np.random.default_rng(0).integers(0, 256, (32, 12, 16, 3), np.uint8)
    frames = [cv2.resize(each, (128, 96), interpolation=cv2.INTER_CUBIC) for each in blobs]
    path = write_frames(tmp_path / "old.mp4", frames, codec="libx264", options={"g": "4"}, pix_fmt="yuv444p")
    as_new = decode_in_order(path)
    path.write_bytes(re.sub(rb"x264 - core \d{3}", b"x264 - core 148", path.read_bytes()))
    # The file now claims a fault that it does not have, so its pixels change only if the decoder has read that claim.
    with VideoReader(path) as reader:
        assert not np.array_equal([reader[number] for number in range(4, 32)], as_new[4:])


@pytest.mark.parametrize("pixels", ["yuv420p", "yuvj420p"])
@pytest.mark.parametrize("size", [(240, 320), (250, 336)])
def test_a_crop_of_the_decoders_planes_equals_that_of_the_whole_frame(tmp_path, pixels, size):
    random, path = np.random.default_rng(0), tmp_path / "noise.mp4"
    write_frames(path, random.integers(256, size=(2, *size, 3), dtype=np.uint8), **H264 | {"pix_fmt": pixels})
    with VideoReader(path) as reader:
        picture, whole = reader.decode(1), reader[1]
        for x, y in [(-9, -9), (300, 220), *random.integers(220, size=(20, 2)).tolist()]:
            assert reader.part_to_rgb(picture, (x, y, 50, 70))
            found = StoredFrame(reader, picture).resample((32, 48), (x, y, 50, 70))
            np.testing.assert_array_equal(found, resample(whole, (32, 48), (x, y, 50, 70)))


def test_a_tag_that_is_not_utf8_is_no_obstacle(tmp_path):
    path = write_marked(tmp_path / "a.mkv", 3, **H264, prepare=lambda stream: stream.metadata.update(title="Kaefig"))
    assert path.read_bytes().count(b"Kaefig") == 1
    path.write_bytes(path.read_bytes().replace(b"Kaefig", "Käfig1".encode("cp1252")))
    with VideoReader(path) as reader:
        assert read_number(reader[2]) == 2
