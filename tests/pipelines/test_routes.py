"""The graphs against each other, and the choice between them."""

import sys

import numpy as np
import pytest
import torch

from posefeed.core.self_checks import check_in_subprocess
from posefeed.errors import UnavailableError
from posefeed.pipelines import graphs
from posefeed.pipelines.augment import STD, Augmentation
from posefeed.pipelines.graphs import GRAPH_TOLERANCE, as_pipeline
from posefeed.pipelines.portable_graph import to_images
from posefeed.pipelines.resample import resample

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


@pytest.mark.parametrize("name", ["auto", "portable"])
@pytest.mark.parametrize("size", [(1, 1), (1, 4), (3, 1), (37, 50)])
def test_plain_normalising_on_the_host_gives_what_dali_gives(name, size):
    frames = torch.from_numpy(np.random.default_rng(0).integers(256, size=(3, *size, 3), dtype=np.uint8))
    ours, expected = (as_pipeline(each).graph(CPU, 1)(frames, {}) for each in (name, "dali"))
    assert ours.is_contiguous()
    torch.testing.assert_close(ours, expected)


@pytest.mark.filterwarnings("error")
def test_a_read_only_image_is_resized_without_a_warning():
    image = np.frombuffer(bytes([7] * 48), np.uint8).reshape(4, 4, 3)
    assert (resample(image, (2, 2)) == 7).all()


def test_shrinking_is_antialiased():
    stripes = np.zeros((90, 90, 3), np.uint8)
    stripes[:, ::2] = 255
    assert np.abs(resample(stripes, (10, 10))[:, 1:-1] - 127.5).max() < 2


def operators_behind(node):
    """The name and device of every operator that the node's pixels pass through."""
    operator = node.source
    if type(operator._op).__name__ == "ExternalSource":
        return set()
    return {(type(operator._op).schema_name, operator._op.device)}.union(*map(operators_behind, operator.inputs))


def test_the_gpu_graphs_build(tmp_path):
    draws = Augmentation(**OPERATIONS).draw(np.random.default_rng(0), (8, 8), 2)
    augmenting = {"WarpAffine", "BrightnessContrast", "GaussianBlur", "Erase", "Cast", "CropMirrorNormalize"}
    reading = {"experimental__readers__Video", "Slice", "Resize", "CoordTransform"}
    for define, expected in (
        (lambda: [dali_graph.define_graph(draws, "gpu")], augmenting),
        (lambda: [native.correct_colours(native.define_reader(tmp_path, (8, 8), "gpu", 2)[0])], reading),
    ):
        pipeline = dali_graph.new_pipeline(2, CPU, 1)
        with pipeline:
            outputs = define()
            pipeline.set_outputs(*outputs)
        assert outputs[0].device == "gpu"
        placed = operators_behind(outputs[0])
        assert expected <= {name for name, _ in placed}
        assert {device for _, device in placed} == {"gpu"}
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


def test_auto_augments_without_a_dali_that_is_installed_but_broken(monkeypatch, caplog):
    monkeypatch.setattr(graphs, "_obstacle_to_dali", lambda _: "DALI cannot be imported: no libdali.so")
    frames = torch.from_numpy(np.random.default_rng(0).integers(256, size=(2, 40, 56, 3), dtype=np.uint8))
    draws = Augmentation(rotation=30).draw(np.random.default_rng(0), (40, 56), len(frames))
    assert torch.equal(*(as_pipeline(name).graph(CPU, 1)(frames, draws) for name in ("auto", "portable")))
    assert "The portable pipeline is used after all: DALI cannot be imported" in caplog.text


def test_an_apple_gpu_gets_the_portable_pipeline():
    assert str(as_pipeline("auto").choose(torch.device("mps"))) == "portable (DALI does not run on mps)"
