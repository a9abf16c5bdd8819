"""The graphs against each other, and the choice between paths."""

import sys
import tempfile

import numpy as np
import pytest
import torch

from posefeed import PrepareDALI
from posefeed.core.self_checks import check_in_subprocess
from posefeed.errors import UnavailableError
from posefeed.pipelines import graphs
from posefeed.pipelines.augment import STD, Augmentation
from posefeed.pipelines.clips import Clip, Source
from posefeed.pipelines.graphs import GRAPH_TOLERANCE, as_pipeline
from posefeed.pipelines.portable_graph import to_images
from posefeed.pipelines.resample import resample
from posefeed.video.index import index_video
from tests.marked_videos import H264, MJPEG, VP9, copy_packets, read_number, write_frames, write_marked

dali = pytest.importorskip("nvidia.dali")
native = pytest.importorskip("posefeed.pipelines.native")
dali_graph = pytest.importorskip("posefeed.pipelines.dali_graph")

CPU = torch.device("cpu")
OPERATIONS = {
    "rotation": 30,
    "flip": 1,
    "brightness": 0.4,
    "contrast": 0.4,
    "blur": 2,
    "patches": 12,
    "noise": 20,
    "shot_noise": 2,
}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_operation_changes_the_frames_alike_in_both_graphs(operation):
    random = np.random.default_rng(0)
    frames = torch.from_numpy(random.integers(256, size=(6, 40, 56, 3), dtype=np.uint8))
    draws = Augmentation(**{operation: OPERATIONS[operation]}).draw(random, (40, 56), len(frames))
    ours, twin = (as_pipeline(name).graph(CPU, 1)(frames, draws) for name in ("dali", "portable"))
    assert (ours - twin).abs().mean() * max(STD) < GRAPH_TOLERANCE / 2
    assert np.abs(to_images(ours) - frames.numpy().astype(float)).mean() > 2 * GRAPH_TOLERANCE


def test_frames_are_normalised_for_imagenet():
    white = as_pipeline("dali").graph(CPU, 1)(torch.full((1, 2, 2, 3), 255, dtype=torch.uint8), {})
    assert white[0, :, 0, 0].tolist() == pytest.approx([0.515 / 0.229, 0.544 / 0.224, 0.594 / 0.225])


def test_shrinking_is_antialiased():
    stripes = np.zeros((90, 90, 3), np.uint8)
    stripes[:, ::2] = 255
    assert np.abs(resample(stripes, (10, 10))[:, 1:-1] - 127.5).max() < 2


def operators_behind(node):
    """The name and device of every operator that the node's pixels pass through."""
    operator = node.source
    images = [source for source in operator.inputs if source.source is not None]
    return {(type(operator._op).schema_name, operator._op.device)}.union(*map(operators_behind, images))


def test_the_gpu_graphs_build(tmp_path):
    draws = Augmentation(**OPERATIONS).draw(np.random.default_rng(0), (8, 8), 2)
    augmenting = {"WarpAffine", "BrightnessContrast", "GaussianBlur", "Erase", "Cast", "CropMirrorNormalize"}
    for define, expected in (
        (lambda: [dali_graph.define_graph(draws, "gpu")], augmenting),
        (lambda: native.define_reader(tmp_path, (8, 8), "gpu"), {"experimental__readers__Video", "Slice", "Resize"}),
    ):
        pipeline = dali_graph.new_pipeline(2, CPU, 1)
        with pipeline:
            outputs = define()
            pipeline.set_outputs(*outputs)
        assert outputs[0].device == "gpu"
        placed = operators_behind(outputs[0])
        assert expected <= {name for name, _ in placed}
        assert {name for name, device in placed if device != "gpu"} == {"ExternalSource"}
        assert all(name.encode() in pipeline.serialize() for name in expected)


def test_the_self_check_of_the_graph_passes_on_a_working_device_and_fails_on_another():
    working, missing = check_in_subprocess(graphs.try_dali_graph, [{"device": "cpu"}, {"device": "cuda:99"}])
    assert working is None
    assert missing


@pytest.mark.parametrize(
    ("setting", "wrong"),
    [("MEAN", (120.0, 116.28, 103.53)), ("CONTRAST_CENTRE", 0.0), ("NOISE_UNIT", 16.0), ("BLUR_WINDOW", 1)],
)
def test_the_self_check_refuses_a_graph_with_wrong_pixels(monkeypatch, setting, wrong):
    monkeypatch.setattr(dali_graph, setting, wrong)
    with pytest.raises(UnavailableError, match="its pixels differ from the portable graph's"):
        graphs.try_dali_graph("cpu")


def test_without_dali_auto_falls_back_and_dali_fails(monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia.dali", None)
    monkeypatch.setattr(graphs, "_obstacle_to_dali", graphs._obstacle_to_dali.__wrapped__)
    assert str(as_pipeline("auto").choose(CPU)).startswith("portable (DALI cannot be imported")
    with pytest.raises(UnavailableError, match="pipeline=dali was asked for, but DALI cannot be imported"):
        as_pipeline("dali").choose(CPU)


def test_the_decoder_is_chosen_file_by_file(tmp_path, monkeypatch):
    videos = [
        write_marked(tmp_path / "a.mp4", 20, **H264),
        write_marked(tmp_path / "b.webm", 20, first=50, **VP9),
        write_marked(tmp_path / "c.mp4", 20, first=100, **VP9, prepare=lambda stream: stream.set_display_rotation(90)),
        write_marked(tmp_path / "d.avi", 20, first=150, size=(64, 90), **MJPEG),
    ]

    def start():
        return PrepareDALI(
            "train", "base", videos, [32, 32], {"base": {"train": {"sequence_length": 4}}}, device="cpu"
        )()

    loader = start()
    choices = [loader.route.decoders[video] for video in videos]
    assert [choice.name for choice in choices] == ["pyav", "native", "pyav", "native"]
    assert "does not decode h264" in choices[0].reason
    assert "rotation" in choices[2].reason
    for batch in loader:
        drawn = batch["frame_index"] + 50 * batch["video_index"]
        assert [read_number(image) for image in to_images(batch["frames"])] == drawn.tolist()

    monkeypatch.setattr(
        "posefeed.core.self_checks.check_in_subprocess", lambda trial, cases: ["tried again"] * len(cases)
    )
    assert start().route.decoders == loader.route.decoders


def test_a_file_that_the_native_reader_gets_wrong_goes_to_pyav(tmp_path):
    def tag_as_bt709(stream):
        stream.codec_context.colorspace = 1

    path = write_marked(tmp_path / "a.webm", 12, **VP9, prepare=tag_as_bt709)
    choice = PrepareDALI("predict", "base", [path], [32, 32], device="cpu")().route.decoders[path]
    assert choice.name == "pyav"
    assert "pixels differ" in choice.reason


def test_a_wrong_colour_is_noticed_in_one_small_marker(tmp_path):
    def tag_as_bt709(stream):
        stream.codec_context.colorspace = 1

    frame = np.full((128, 128, 3), 100, np.uint8)
    frame[32:48, 32:48] = 30, 220, 30
    path = write_frames(tmp_path / "a.webm", [frame] * 6, **VP9, prepare=tag_as_bt709)
    assert (
        "pixels differ" in PrepareDALI("predict", "base", [path], [32, 32], device="cpu")().route.decoders[path].reason
    )


def test_frames_that_share_a_timestamp_go_to_pyav(tmp_path):
    def restamp(packets):
        packets[7].pts = packets[7].dts = packets[6].pts
        return packets

    path = copy_packets(write_marked(tmp_path / "a.webm", 30, **VP9), tmp_path / "b.webm", restamp)
    loader = PrepareDALI("predict", "base", [path], [32, 32], device="cpu")()
    assert "timestamps" in loader.route.decoders[path].reason
    (batch,) = loader
    assert [read_number(image) for image in to_images(batch["frames"][:30])] == list(range(30))


def test_the_native_reader_works_in_a_temporary_folder_with_a_space(tmp_path, monkeypatch):
    (tmp_path / "a b").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "a b"))
    assert native.count_with_dali(write_marked(tmp_path / "a.webm", 5, **VP9), CPU) == 5


def test_native_asked_for_by_name_fails_instead_of_falling_back(tmp_path):
    prepared = PrepareDALI(
        "predict", "base", [write_marked(tmp_path / "a.mp4", 3)], [8, 8], device="cpu", decoder="native"
    )
    with pytest.raises(UnavailableError, match=r"decoder=native cannot read .*a\.mp4: .*h264"):
        prepared()


def test_the_native_readers_frame_numbers_are_checked_against_the_plan(tmp_path):
    source = Source(index_video(write_marked(tmp_path / "a.webm", 20, **VP9)))
    pipeline = native._build(native._write_file_list(tmp_path, [Clip(source, range(4, 14))]), (8, 8), CPU, 1)
    with pytest.raises(UnavailableError, match="gave frame 4 where the plan has 3"):
        next(native._checked_frames(pipeline, [Clip(source, range(3, 13))], CPU))
