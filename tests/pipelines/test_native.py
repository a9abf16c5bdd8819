"""DALI's own reader: what it is asked for, how its frames are checked, and when PyAV takes its place."""

import subprocess
import tempfile
from dataclasses import replace

import av
import numpy as np
import pytest
import torch

from posefeed import PrepareDALI
from posefeed.core import self_checks
from posefeed.core.self_checks import Choice
from posefeed.errors import UnavailableError
from posefeed.pipelines import decoders
from posefeed.pipelines.clips import Clip, Source, read_with_pyav
from posefeed.pipelines.decoders import DECODER_TOLERANCE, choose_decoders, try_native_reader
from posefeed.pipelines.portable_graph import to_images
from posefeed.video.index import index_video
from tests.marked_videos import H264, MJPEG, VP9, copy_packets, marked_frame, read_number, write_frames, write_marked

native = pytest.importorskip("posefeed.pipelines.native")

CPU = torch.device("cpu")


def loader(videos, stage="predict", length=4, size=(32, 32), **options):
    lengths = {"base": {stage: {"sequence_length": length}}}
    return PrepareDALI(stage, "base", videos, size, lengths, device="cpu", **options)()


def decoder_of(path):
    return loader([path]).route.decoders[path]


def shown(batches):
    return [read_number(image) for batch in batches for image in to_images(batch["frames"][batch["valid"]])]


@pytest.fixture(autouse=True)
def choosing_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(decoders, "_NATIVE_BY_DEFAULT_ON", {"cpu"})


@pytest.fixture
def file_lists(monkeypatch):
    """The lines of every file list that the reader is given, split into words."""
    lists, define = [], native.define_reader

    def recording(file_list, *arguments):
        lists.append([line.split() for line in file_list.read_text().splitlines()])
        return define(file_list, *arguments)

    monkeypatch.setattr(native, "define_reader", recording)
    return lists


class TestFileLists:
    @pytest.mark.parametrize("frames", [slice(None), slice(None, None, 2), slice(7, 90, 3), slice(5, None, 40)])
    def test_predicting_needs_one_line_for_each_video(self, tmp_path, file_lists, frames):
        videos = [write_marked(tmp_path / f"{first}.webm", 100, first=first, **VP9) for first in (0, 100)]
        batches = loader(videos, decoder="native", frames=frames)
        file_lists.clear()
        assert shown(batches) == [*range(100)[frames], *range(100, 200)[frames]]
        assert [len(lines) for lines in file_lists] == [2]

    def test_shuffled_windows_are_listed_a_few_at_a_time(self, tmp_path, file_lists):
        batches = loader([write_marked(tmp_path / "a.webm", 200, **VP9)], "train", length=2, decoder="native")
        planned = [number for window, _ in batches.planned() for number in window.frames]
        file_lists.clear()
        assert shown(batches) == planned
        assert len(file_lists) > 2
        assert max(map(len, file_lists)) == 32

    def test_a_video_keeps_its_name_until_it_changes(self, tmp_path, file_lists):
        path = write_marked(tmp_path / "a.webm", 9, **VP9)
        assert shown(loader([path], decoder="native")) == shown(loader([path], decoder="native")) == list(range(9))
        assert len({line[0] for lines in file_lists for line in lines}) == 1
        write_marked(path, 14, first=50, **VP9)
        assert shown(loader([path], decoder="native")) == list(range(50, 64))

    def test_a_temporary_folder_with_a_space(self, tmp_path, monkeypatch):
        (tmp_path / "a b").mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "a b"))
        folder = native._scratch_folder.__wrapped__()
        monkeypatch.setattr(native, "_scratch_folder", lambda: folder)
        with folder:
            assert native.count_with_dali(write_marked(tmp_path / "a.webm", 5, **VP9), CPU) == 5

    def test_frame_numbers_are_checked_against_the_plan(self, tmp_path):
        source = Source(index_video(write_marked(tmp_path / "a.webm", 20, **VP9)))
        pipeline = native._build(native._file_list_text([Clip(source, range(4, 14))]), (8, 8), CPU, 1)
        with pytest.raises(UnavailableError, match="gave frame 4 where the plan has 3"):
            next(native._checked_frames(pipeline, [Clip(source, range(3, 13))], CPU))


@pytest.fixture
def nearly_still(tmp_path):
    """A video of a textured floor, on which a faint dot creeps by a pixel in each frame."""
    floor = np.random.default_rng(0).integers(-20, 20, (24, 32, 1)).repeat(4, axis=0).repeat(4, axis=1)
    frames = [(marked_frame(0, dot=(30 + number, 40)) + floor).astype(np.uint8) for number in range(40)]
    assert np.abs(np.diff(np.array(frames, float), axis=0)).mean() < DECODER_TOLERANCE / 20
    return write_frames(tmp_path / "still.webm", frames, **VP9)


def shift_the_reader(monkeypatch, shift):
    """Make DALI's reader decode each frame's neighbour, while it goes on reporting success."""
    read = native.read_with_dali

    def shifted(clips, *arguments):
        for clip in clips:
            last = clip.source.video.frame_count - 1
            numbers = np.clip(np.array(clip.frames) + shift, 0, last).tolist()
            yield torch.cat(list(read([Clip(clip.source, range(n, n + 1)) for n in numbers], *arguments)))

    monkeypatch.setattr(native, "read_with_dali", shifted)


class TestFrameCheck:
    @pytest.mark.parametrize("shift", [-1, 1])
    def test_a_reader_that_is_one_frame_off_is_caught_on_a_nearly_still_video(self, nearly_still, monkeypatch, shift):
        try_native_reader(str(nearly_still), "cpu")
        shift_the_reader(monkeypatch, shift)
        reason = f"DALI's reader shows frame {20 + shift} in place of frame 20"
        assert decoder_of(nearly_still) == Choice("pyav", reason)

    @pytest.mark.parametrize("shift", [-1, 1])
    def test_one_that_slips_after_its_check_is_caught_during_the_run(self, nearly_still, monkeypatch, shift):
        monkeypatch.setattr(decoders, "_SHORTEST_PAUSE", 0)
        monkeypatch.setattr(decoders, "_PAUSE_PER_SECOND", 0)
        batches = loader([nearly_still], size=(64, 80), decoder="native")
        assert len(list(batches)) == 10
        shift_the_reader(monkeypatch, shift)
        with pytest.raises(UnavailableError, match=rf"frame {3 + shift} in place of frame 3 of .*still\.webm"):
            list(batches)

    def test_a_video_in_which_nothing_moves_passes(self, tmp_path):
        assert decoder_of(write_frames(tmp_path / "a.webm", [marked_frame(0)] * 12, **VP9)).name == "native"


def write_tagged(path, colour_matrix, marker=(30, 220, 30), background=(100, 100, 100)):
    def tag(stream):
        stream.codec_context.colorspace = colour_matrix

    frame = np.full((128, 128, 3), background, np.uint8)
    frame[32:48, 32:48] = marker
    return write_frames(path, [frame] * 6, **VP9, prepare=tag)


class TestColours:
    def test_each_video_gets_the_colours_of_its_own_matrix(self, tmp_path):
        videos = [write_tagged(tmp_path / f"{tag}.webm", tag, background=(200, 40, 60)) for tag in (1, 2, 5, 7, 9)]
        clips = [Clip(Source(index_video(video)), range(3)) for video in videos]
        expected = torch.cat(list(read_with_pyav(clips, (64, 64)))).float()
        actual = torch.cat(list(native.read_with_dali(clips, (64, 64), CPU, 1)))
        assert (expected[0] - expected[3]).abs().mean() > DECODER_TOLERANCE
        assert (actual - expected).abs().mean(dim=(1, 2, 3)).max() < 2

    def test_saturated_bt709_stays_with_the_native_reader(self, tmp_path):
        assert decoder_of(write_tagged(tmp_path / "a.webm", 1)).name == "native"

    def test_a_wrong_colour_is_noticed_in_one_small_marker_of_one_file(self, tmp_path, monkeypatch):
        monkeypatch.setattr(native, "correction_from_bt601", lambda _: np.eye(3, dtype=np.float32))
        grey, marked = write_tagged(tmp_path / "a.webm", 1, marker=(9, 9, 9)), write_tagged(tmp_path / "b.webm", 1)
        choices = loader([grey, marked]).route.decoders
        assert choices[grey].name == "native"
        assert "pixels differ" in choices[marked].reason


class TestChoosing:
    def test_the_decoder_is_chosen_file_by_file(self, tmp_path):
        videos = [
            write_marked(tmp_path / "a.mp4", 20, **H264),
            write_marked(tmp_path / "b.webm", 20, first=50, **VP9),
            write_marked(tmp_path / "c.mp4", 20, first=100, **VP9, prepare=lambda s: s.set_display_rotation(90)),
            write_marked(tmp_path / "d.avi", 20, first=150, size=(64, 90), **MJPEG),
        ]
        batches = loader(videos, "train")
        choices = [batches.route.decoders[video] for video in videos]
        assert [choice.name for choice in choices] == ["pyav", "native", "pyav", "native"]
        assert "does not decode h264" in choices[0].reason
        assert "rotation" in choices[2].reason
        for batch in batches:
            assert shown([batch]) == (batch["frame_index"] + 50 * batch["video_index"]).tolist()

    def test_on_a_cpu_pyav_is_the_default_and_no_child_is_started(self, tmp_path, monkeypatch):
        monkeypatch.undo()
        monkeypatch.delattr(decoders, "check_once")
        assert str(decoder_of(write_marked(tmp_path / "a.webm", 5, **VP9))) == "pyav (DALI's reader is slower on cpu)"

    def test_one_child_serves_every_video_of_a_kind(self, tmp_path, monkeypatch):
        def children_for(first):
            children.clear()
            self_checks._verdicts.clear()  # As in a new process.
            for number in range(first, first + 4):
                assert decoder_of(write_marked(tmp_path / f"{number}.webm", 5 + number, **VP9)).name == "native"
            return len(children)

        children, run = [], subprocess.run
        monkeypatch.setattr(subprocess, "run", lambda *given, **named: children.append(given) or run(*given, **named))
        monkeypatch.setattr("nvidia.dali.__version__", "a new version")
        assert [children_for(0), children_for(4)] == [1, 0]

    def test_frames_that_share_a_timestamp_go_to_pyav(self, tmp_path):
        def restamp(packets):
            packets[7].pts = packets[7].dts = packets[6].pts
            return packets

        path = copy_packets(write_marked(tmp_path / "a.webm", 30, **VP9), tmp_path / "b.webm", restamp)
        assert "timestamps" in decoder_of(path).reason
        assert shown(loader([path])) == list(range(30))

    @pytest.mark.parametrize(("suffix", "encoding"), [("webm", VP9), ("avi", MJPEG)])
    def test_a_change_of_size_in_the_middle_is_named(self, tmp_path, suffix, encoding):
        def splice(packets):
            with av.open(str(small)) as other:
                inserted = [packet for packet in other.demux(video=0) if packet.size]
            return packets[:12] + inserted[12:24] + packets[24:]

        small = write_marked(tmp_path / f"small.{suffix}", 24, size=(64, 80), **encoding)
        path = copy_packets(write_marked(tmp_path / f"a.{suffix}", 72, **encoding), tmp_path / f"b.{suffix}", splice)
        with pytest.raises(ValueError, match="frame 12 is 80x64, but the first is 128x96"):
            list(loader([path]))

    def test_nvdec_is_not_given_what_it_would_misnumber(self, tmp_path):
        reordered = index_video(write_marked(tmp_path / "a.avi", 20, **H264))
        endless = replace(index_video(write_marked(tmp_path / "b.mp4", 20, **H264)), frame_count=2**24 + 1)
        choices = choose_decoders([reordered, endless], "auto", Choice("dali", ""), torch.device("cuda", 0))
        assert "do not give the order" in choices[reordered.path].reason
        assert "after the first 16,777,216" in choices[endless.path].reason

    def test_native_asked_for_by_name_fails_instead_of_falling_back(self, tmp_path):
        with pytest.raises(UnavailableError, match=r"decoder=native cannot read .*a\.mp4: .*h264"):
            loader([write_marked(tmp_path / "a.mp4", 3)], decoder="native")
