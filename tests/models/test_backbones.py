"""Which of a timm network's stages a model uses."""

import json
from dataclasses import asdict

import pytest
import safetensors.torch
import timm
import torch

from posefeed.models.backbone import Backbone
from posefeed.models.building import build_model
from posefeed.models.card import ModelCard
from posefeed.runs.model_file import ModelFile, save_model
from tests import projects
from tests.cli.commands import last_weights, train

VIT = {"_target_": "posefeed.models.heatmap.HeatmapModel", "backbone": "test_vit", "pretrained": False}


def backbone(name, max_stride):
    return Backbone(name, (64, 64), pretrained=False, max_stride=max_stride, frozen_stride=0)


def blocks_in(weights):
    return len({name.partition("blocks.")[2].split(".")[0] for name in weights if "blocks." in name})


@pytest.mark.parametrize("max_stride", [8, 16])
def test_a_vit_keeps_all_its_blocks(max_stride):
    assert blocks_in(backbone("test_vit", max_stride).state_dict()) == len(timm.create_model("test_vit").blocks) > 3


def test_the_maps_have_the_strides_asked_for_where_timm_leaves_out_a_first_stage():
    maps = backbone("dla46x_c", 16)(torch.zeros(2, 3, 64, 64))
    assert [64 // each.shape[-1] for each in maps] == [4, 8, 16]


def test_a_vit_that_was_stored_with_three_blocks_loads_with_those(tmp_path):
    card, frames = ModelCard(VIT, ["nose"], (32, 32)), torch.randn(2, 3, 32, 32)
    model = build_model(ModelCard(VIT | {"first_blocks": True}, ["nose"], (32, 32))).eval()
    assert blocks_in(model.state_dict()) == 3
    weights = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    safetensors.torch.save_file(weights, tmp_path / "old", {"format_version": "1", "card": json.dumps(asdict(card))})
    old = ModelFile.open(tmp_path / "old")
    save_model(tmp_path / "again", old.network(), old.card)
    for file in (old, ModelFile.open(tmp_path / "again")):
        torch.testing.assert_close(file.network()(frames).heatmaps, model(frames).heatmaps)


def test_a_run_that_began_with_three_blocks_goes_on_with_those_and_so_does_one_that_starts_from_it(tmp_path):
    projects.write_csv(data := tmp_path / "data")
    options, last = ("model.backbone=test_vit", "report=false"), tmp_path / "run/checkpoints/last.ckpt"
    train(data, tmp_path / "run", *options, "+model.first_blocks=true", steps=1)
    checkpoint = torch.load(last) | {"posefeed_format_version": 1}
    del checkpoint["callbacks"]["Recorder"]["recipe"]["model.first_blocks"]
    torch.save(checkpoint, last)
    train(data, tmp_path / "run", *options, "resume=true")
    train(data, tmp_path / "next", *options, f"init_from={tmp_path / 'run'}", steps=1)
    assert [blocks_in(last_weights(tmp_path / run)) for run in ("run", "next")] == [3, 3]
