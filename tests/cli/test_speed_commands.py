"""Runtimes, `export`, `doctor`, `fetch` and the line on time, through the commands."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

from posefeed import read_tracks
from tests.cli.commands import command, predict, read, train


@pytest.mark.parametrize(
    ("runtime", "name", "limit"),
    [("auto", "openvino", 0.01), pytest.param("int8", "int8", 1, marks=pytest.mark.slow)],
)
def test_a_trained_model_under_each_runtime(trained, project, runtime, name, limit):
    predict(trained, project / "videos")
    eager = read_tracks("out/clip.csv")
    predict(trained, project / "videos", f"runtime={runtime}", "device=cpu", "overwrite=true")
    assert read("out/clip.json")["paths"]["runtime"]["name"] == name
    distances = np.linalg.norm(read_tracks("out/clip.csv").keypoints - eager.keypoints, axis=-1)
    assert distances[eager.confidence > 0.5].max() < limit
    assert np.median(distances[eager.confidence > 0.5]) < limit / 4


def test_training_leaves_the_model_compiled_and_each_run_says_where_the_time_went(project):
    logs = train(project, "run", "precompile=true"), predict("run", project / "videos", "runtime=auto")
    assert ["Compiling" in log for log in logs] == [True, False]
    for log in logs:
        assert re.search(r"(?m)^Time: storage .* decoding .* model .* writing .* The limit is \w+: ", log)


@pytest.mark.slow
def test_export(trained):
    assert "agrees with torch" in command("export", f"checkpoint={trained}", "output=a b/model.onnx")
    assert Path("a b/model.onnx").stat().st_size > 100_000
    assert b"heatmap.py" not in Path("a b/model.onnx").read_bytes()  # A trace of the code would name its folders.
    assert "ends in .onnx" in command("export", f"checkpoint={trained}", "output=model.safetensors", status=1)


@pytest.mark.slow
def test_doctor_tries_each_path(capsys):
    command("doctor", "device=cpu")
    found = dict(re.findall(r"(?m)^(\S.{13})(ok|absent|off|FAILED)", capsys.readouterr().out))
    found = {name.strip(): status for name, status in found.items()}
    assert {"Driver", "KvikIO"} <= found.keys()
    assert [found[name] for name in ("Model", "DALI", "DALI reader", "OpenVINO", "NVDEC", "GPUDirect")] == [
        "ok"
    ] * 4 + ["absent"] * 2


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_doctor_explains_a_missing_gpu(capsys):
    assert "torch finds 0 GPUs" in command("doctor", "device=cuda", status=1)
    assert "inside a job that has a GPU" in capsys.readouterr().out


def test_fetch_gets_the_backbones_of_a_students_own_teacher_for_either_machine(monkeypatch):
    built = []
    monkeypatch.setattr("posefeed.cli.training.model_component", lambda node: built.append(node["backbone"]) or dict)
    command("fetch", "experiment=distil")
    assert set(built) == {"resnet18.a1_in1k", "convnext_atto.d2_in1k", "convnext_pico.d1_in1k"}
    built.clear()
    command("fetch", "experiment=distil", "teacher=run")
    assert set(built) == {"resnet18.a1_in1k"}


def test_fetch_has_nothing_to_do_for_a_model_without_pretraining():
    assert "nothing to download" in command("fetch", "experiment=demo")
