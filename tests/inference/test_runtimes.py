"""Every form of a model against eager torch. The weights are random, which is the hard case for rounding."""

import json
import shutil
import sys
import threading
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import posefeed
from posefeed import Predictor
from posefeed.core.devices import cpu_has_bfloat16
from posefeed.errors import UnavailableError
from posefeed.geometry.heatmaps import decode_heatmaps
from posefeed.models.building import build_model
from posefeed.models.card import ModelCard
from posefeed.models.detector import AnchorDetector
from posefeed.models.heatmap import HeatmapModel
from posefeed.models.protocols import Prediction
from posefeed.runs.model_file import ModelFile, save_model
from posefeed.runtimes import loading as runtimes
from posefeed.runtimes.agreement import (
    check_close,
    check_features,
    check_half_precision,
    check_identical,
    predict_samples,
)
from posefeed.runtimes.export import export_onnx
from posefeed.runtimes.layers import ChannelNorm, with_faster_layers
from posefeed.runtimes.openvino import _core
from tests.cli.commands import ACCELERATOR
from tests.darts import labelled_poses, render
from tests.marked_videos import H264, decode_in_order, write_frames, write_marked

SIZE = 96, 128
DARTS = Path(__file__).parents[1] / "releases/8915c18/animals"  # A trained model with a detector.
KINDS = {
    "base": {},
    "context": {"recurrent_channels": 8},
    "multiview": {"view_votes": 2.0},
    "multiview_context": {"recurrent_channels": 8, "view_votes": 2.0},
}


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("POSEFEED_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return [write_marked(tmp_path_factory.mktemp("videos") / "a.mp4", 37, first=first) for first in (0, 50)]


def saved(folder, kind="base"):
    node = {
        "_target_": "posefeed.models.heatmap.HeatmapModel",
        "backbone": "test_resnet",
        "pretrained": False,
        "channels": 8,
    }
    card = ModelCard(node | KINDS[kind], list("abc"), SIZE, views=["left", "top"] if "multiview" in kind else [])
    torch.manual_seed(0)
    model = build_model(card, download=False)
    model.learn_rig(np.random.default_rng(0).uniform(20, 80, (20, 1, 3, 2)).repeat(2, axis=1))
    model.head.weight.data *= 30
    save_model(folder / "model.safetensors", model, card)
    return folder / "model.safetensors"


def load(file, runtime, **options):
    return Predictor.load(file, device="cpu", runtime=runtime, **options)


def points(predictor, videos):
    return np.stack([poses.keypoints for poses in predictor.predict_views(videos)], axis=1)


def assert_agree(actual, expected, pixels=0.01):
    """Between two equal peaks, rounding may pick either."""
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    assert np.nanmean(np.nanstd(expected, axis=0)) > 0.5
    assert np.nanquantile(np.linalg.norm(actual - expected, axis=-1), 0.95) < pixels


@pytest.mark.parametrize("kind", KINDS)
def test_openvino_agrees_with_torch(tmp_path, videos, kind):
    file = saved(tmp_path, kind)
    compiled, eager = load(file, "auto"), load(file, "torch")
    assert compiled.runtime.name == "openvino"
    assert_agree(points(compiled, videos), points(eager, videos))
    images = decode_in_order(videos[0])[::2]
    assert_agree(compiled.predict(images).keypoints, eager.predict(images).keypoints)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["torch", "compile"])
def test_both_stages_give_the_cpus_points_on_the_device_under_test(darts_found, runtime):
    device, pixels = ("cuda", 0.25) if ACCELERATOR == "gpu" else ("cpu", 0.01)
    found = darts_found(Predictor.load(DARTS, device=device, runtime=runtime, batch_size=4))
    assert_agree(found, darts_found(load(DARTS, "torch")), pixels)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_onnx_graph_gives_what_predicting_the_video_does(tmp_path, videos, kind):
    file = saved(tmp_path, kind)
    export_onnx(file, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    margin = json.loads(session.get_modelmeta().custom_metadata_map["margin"])
    frames = np.stack([decode_in_order(video) for video in videos], axis=1)
    expected = points(load(file, "torch"), videos)[margin : 37 - margin]
    if "multiview" in kind:
        inputs = {"frames": frames, "to_source": np.tile(np.eye(2, 3, dtype=np.float32), (37, 2, 1, 1))}
    else:
        inputs, expected = {"frames": frames[:, 0]}, expected[:, 0]
    assert_agree(session.run(["keypoints"], inputs)[0], expected)


def test_a_compiled_model_is_cached_until_it_is_damaged_or_a_weight_or_the_code_changes(tmp_path, monkeypatch):
    conversions, convert = [], runtimes.convert
    monkeypatch.setattr(runtimes, "convert", lambda *a, **k: conversions.append(a) or convert(*a, **k))
    file = saved(tmp_path)
    load(file, "openvino"), load(file, "openvino")
    assert len(conversions) == 1
    (stored,) = (tmp_path / "cache/compiled").iterdir()
    stored.write_bytes(stored.read_bytes()[:-9] + b"damaged!!")
    load(file, "openvino")
    assert len(conversions) == 2
    opened = ModelFile.open(file)
    model = opened.network()
    model.head.bias.data[0] += 1e-3
    save_model(file, model, opened.card)
    load(file, "openvino")
    assert len(conversions) == 3
    copy = shutil.copytree(Path(posefeed.__file__).parent, tmp_path / "posefeed")
    monkeypatch.setattr(posefeed, "__file__", str(copy / "__init__.py"))
    load(file, "openvino")
    assert len(conversions) == 3
    (copy / "models/further_layers.py").write_text("# An edit.")
    load(file, "openvino")
    assert len(conversions) == 4


@pytest.fixture
def graph_calls(monkeypatch):
    """Makes `torch.compile` reuse its outputs as a CUDA graph does, and gives each call's name, thread and shapes."""
    calls = set()

    def like_a_cuda_graph(function, **_):
        outputs = {}

        def reused(name, fresh):
            return outputs.setdefault(name, fresh).copy_(fresh) if isinstance(fresh, torch.Tensor) else fresh

        def replay(*tensors):
            calls.add((function.__name__, threading.get_ident(), *(each.shape for each in tensors)))
            if isinstance(found := function(*tensors), torch.Tensor):
                return reused("features", found)
            return Prediction(**{name: reused(name, fresh) for name, fresh in vars(found).items()})

        return replay

    monkeypatch.setattr(torch, "compile", like_a_cuda_graph)
    return calls


@pytest.mark.parametrize("kind", KINDS)
def test_torch_compile_gets_one_shape_in_one_thread_and_may_reuse_its_outputs(tmp_path, videos, graph_calls, kind):
    """CUDA graphs need the first two, and do the third."""
    file = saved(tmp_path, kind)
    compiled, eager = load(file, "compile", batch_size=6), load(file, "torch")
    assert_agree(points(compiled, videos), points(eager, videos))
    images = decode_in_order(videos[0])[::2]
    assert_agree(compiled.predict(images).keypoints, eager.predict(images).keypoints)
    assert sorted(name for name, *_ in graph_calls) == ["decode", "encode"]
    assert len({thread for _, thread, *_ in graph_calls}) == 1


@pytest.fixture(scope="module")
def darts_found(tmp_path_factory):
    """Gives a predictor's points in a video of 16 frames, in which the darts jump about."""
    video = tmp_path_factory.mktemp("darts") / "a.mp4"
    write_frames(video, list(map(render, labelled_poses(16))), **H264)
    return lambda predictor: predictor.predict_video(video).keypoints[:, :2]


@pytest.mark.usefixtures("graph_calls")
def test_a_compiled_detectors_peaks_outlast_its_next_call(darts_found):
    assert_agree(darts_found(load(DARTS, "compile", batch_size=4)), darts_found(load(DARTS, "torch")))
    detector, frames = ModelFile.open(DARTS / "model.safetensors").detector(SIZE), torch.randn(8, 3, *SIZE)
    found, expected = (
        runtimes.load_model(runtime, detector, torch.device("cpu"), 4).stages for runtime in ("compile", "torch")
    )
    with torch.inference_mode():
        peaks = [each.decode(each.encode(frames)[:, None], None).candidates for each in (found, expected)]
    torch.testing.assert_close(*peaks, atol=1e-3, rtol=0)


def test_a_graph_that_disagrees_is_not_used(tmp_path, monkeypatch):
    def convert_wrongly(model, frames, **options):
        wrong = deepcopy(model)
        wrong.head.weight.data.neg_()
        return convert(wrong, frames, **options)

    convert, file = runtimes.convert, saved(tmp_path)
    monkeypatch.setattr(runtimes, "convert", convert_wrongly)
    assert "px from torch's" in load(file, "auto").runtime.reason
    with pytest.raises(UnavailableError, match="px from torch's"):
        load(file, "openvino")
    with pytest.raises(UnavailableError, match=r"samples\.safetensors, which is missing"):
        load(file, "int8")


@pytest.mark.slow
@pytest.mark.parametrize(("round_first", "weights"), [(False, "Constant"), (True, "Multiply")])
def test_int8_rounds_the_first_convolution_only_if_asked_to(round_first, weights):
    model = HeatmapModel(3, SIZE, backbone="test_resnet", pretrained=False, channels=8).eval()
    graphs = runtimes.convert(model, torch.randn(4, 3, *SIZE), int8=True, round_first=round_first)
    graph = _core().read_model(*graphs.files["decode"])
    first, *others, _head = (op for op in graph.get_ordered_ops() if op.get_type_name() == "Convolution")
    assert first.input_value(1).get_node().get_type_name() == weights
    assert {op.input_value(1).get_node().get_type_name() for op in others} == {"Multiply"}  # Integers times a scale.


def test_a_convnexts_faster_layers_compute_the_same():
    torch.manual_seed(0)
    model, frames = HeatmapModel(3, SIZE, backbone="convnext_atto", pretrained=False).eval(), torch.randn(1, 3, *SIZE)
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    faster = with_faster_layers(model)
    assert sum(isinstance(layer, ChannelNorm) for layer in faster.modules()) > 10
    torch.testing.assert_close(faster.encode(frames), model.encode(frames), rtol=1e-3, atol=1e-3)


def test_a_model_that_prefers_bfloat16_runs_in_float32_on_a_cpu_without_it(tmp_path, videos, monkeypatch):
    file = ModelFile.open(saved(tmp_path))
    save_model(file.path, file.network(), replace(file.card, prefers_bfloat16=True))
    assert load(file.path, "auto").loaded.runtime.precision == ("bfloat16" if cpu_has_bfloat16() else "float32")
    identity = load(file.path, "auto").identity
    monkeypatch.setattr(runtimes, "cpu_has_bfloat16", lambda: False)
    assert load(file.path, "auto").identity == identity != load(file.path, "openvino").identity
    assert_agree(points(load(file.path, "auto"), videos), points(load(file.path, "torch"), videos))
    with pytest.raises(UnavailableError, match="no instructions for bfloat16"):
        load(file.path, runtimes.OpenVino(bfloat16=True))


@pytest.mark.parametrize("kind", KINDS)
def test_the_model_never_reads_a_value_back_from_its_device(tmp_path, monkeypatch, kind):
    """The meta device has no values, so whatever would make the host wait for a GPU raises."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It knows no such device.
    model = ModelFile.open(saved(tmp_path, kind)).network().to("meta").eval()
    found = predict_samples(model, torch.empty(4, 3, *SIZE, device="meta"))
    assert found.keypoints.shape == (8 * model.num_views, 3, 2)


def test_batches_shrink_until_they_fit_the_memory(tmp_path, videos, monkeypatch):
    def encode_four_at_most(model, frames):
        if len(frames) > 4:
            raise torch.OutOfMemoryError
        return encode(model, frames)

    file, encode = saved(tmp_path, "context"), HeatmapModel.encode
    expected, predictor = points(load(file, "torch"), videos[:1]), load(file, "torch", batch_size=16)
    monkeypatch.setattr(HeatmapModel, "encode", encode_four_at_most)
    assert_agree(points(predictor, videos[:1]), expected)
    assert predictor.batch_size == 4


@pytest.mark.parametrize("stage", [AnchorDetector, HeatmapModel])
def test_either_stage_shrinks_its_batches_until_they_fit_the_memory(darts_found, monkeypatch, stage):
    def run_four_at_most(model, frames):
        if len(frames) > 4:
            raise torch.OutOfMemoryError
        return run(model, frames)

    expected, predictor = darts_found(load(DARTS, "torch")), load(DARTS, "torch", batch_size=16)
    run = getattr(stage, method := "maps" if stage is AnchorDetector else "encode")
    monkeypatch.setattr(stage, method, run_four_at_most)
    assert_agree(darts_found(predictor), expected)
    assert predictor.batch_size == 4


@pytest.mark.parametrize("check", [check_identical, check_close, check_half_precision])
def test_the_checks_notice_one_wrong_keypoint_and_any_nan(check):
    right = Prediction(torch.rand(8, 17, 2), torch.full((8, 17), 0.9))
    check(right, right)
    moved = right.keypoints + 5 * (torch.arange(17) == 3)[:, None]
    for wrong in (Prediction(moved, right.confidence), Prediction(right.keypoints, right.confidence * torch.nan)):
        with pytest.raises(UnavailableError, match="px from torch's"):
            check(wrong, right)


def test_a_model_that_is_sure_of_nothing_is_checked_by_its_confidences_and_features():
    points, features = torch.rand(8, 17, 2), torch.randn(8, 4, 4)
    with pytest.raises(UnavailableError, match="confidences"):
        check_half_precision(Prediction(points, torch.zeros(8, 17)), Prediction(points, torch.full((8, 17), 0.3)))
    check_features(features.bfloat16(), features)
    with pytest.raises(UnavailableError, match="features"):
        check_features(features.roll(1, 0), features)


class OwnModel(nn.Module):
    shift = 0  # Stands for code in another file.

    def __init__(self, num_keypoints):
        super().__init__()
        self.layer = nn.Conv2d(3, num_keypoints, 4, stride=4)

    def forward(self, frames):
        keypoints, confidence = decode_heatmaps(20 * self.layer(frames), stride=4)
        return Prediction(keypoints + self.shift, confidence)


def test_a_users_model_is_compiled_again_when_its_behaviour_changes(tmp_path, videos, monkeypatch):
    file = tmp_path / "model.safetensors"
    save_model(file, OwnModel(3), ModelCard({"_target_": f"{__name__}.OwnModel"}, list("abc"), SIZE))
    before = points(load(file, "openvino"), videos[:1])
    monkeypatch.setattr(OwnModel, "shift", 7)
    np.testing.assert_allclose(points(load(file, "openvino"), videos[:1]), before + 7, atol=0.01)


@pytest.mark.parametrize("package", ["posefeed.models", "posefeed"])
def test_a_model_of_ones_own_inside_the_package_is_compiled_again_after_an_edit(tmp_path, videos, monkeypatch, package):
    def install(shift):
        source = tmp_path / "vit.py"
        source.write_text(f"from {__name__} import OwnModel\n\nclass Vit(OwnModel):\n    shift = {shift}\n")
        module = module_from_spec(spec_from_file_location(f"{package}.vit", source))
        exec(source.read_text(), vars(module))
        monkeypatch.setitem(sys.modules, module.__name__, module)
        return module.Vit

    file = tmp_path / "model.safetensors"
    save_model(file, install(0)(3), ModelCard({"_target_": f"{package}.vit.Vit"}, list("abc"), SIZE))
    before = points(load(file, "openvino"), videos[:1])
    install(7)
    np.testing.assert_allclose(points(load(file, "openvino"), videos[:1]), before + 7, atol=0.01)
