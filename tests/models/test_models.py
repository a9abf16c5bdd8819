import json

import pytest
import safetensors.torch
import timm
import torch

from posefeed.errors import UnavailableError
from posefeed.geometry.heatmaps import decode_heatmaps
from posefeed.losses.labelled import CoordinateLoss, HeatmapLoss
from posefeed.models.backbone import shrink
from posefeed.models.building import build_model
from posefeed.models.card import ModelCard
from posefeed.models.heatmap import HeatmapModel
from posefeed.models.protocols import Prediction
from posefeed.runs.model_file import ModelFile, save_model

TINY = {
    "_target_": "posefeed.models.heatmap.HeatmapModel",
    "backbone": "test_resnet",
    "pretrained": False,
    "channels": 8,
}
CARD = ModelCard(TINY, ["a", "b"], (40, 56), [("a", "b")])


@pytest.mark.parametrize(
    "backbone",
    [
        "resnet10t",
        "mobilenetv3_small_050",
        "convnext_atto",
        "test_vit",
        "swin_tiny_patch4_window7_224",
        "regnetx_002",
        "hrnet_w18_small",
        "fastvit_t8",
        "vit_small_patch14_dinov2",
    ],
)
def test_any_backbone_at_any_size(backbone):
    model = HeatmapModel(5, (70, 45), backbone=backbone, pretrained=False, channels=8)
    prediction = model(torch.randn(2, 3, 70, 45))
    assert (prediction.keypoints.shape, prediction.heatmaps.shape) == ((2, 5, 2), (2, 5, 18, 12))
    prediction.heatmaps.square().mean().backward()
    assert ((prediction.confidence > 0) & (prediction.confidence <= 1)).all()


@pytest.mark.parametrize(
    ("backbone", "frozen", "trained"),
    [
        ("resnet10t", "layer1.0.conv1", "layer2.0.conv1"),
        ("test_efficientnet", "blocks.1.0.conv_exp", "blocks.2.0.conv_exp"),
    ],
)
def test_early_layers_keep_the_weights_of_a_file(tmp_path, backbone, frozen, trained):
    weights = timm.create_model(backbone).state_dict()
    safetensors.torch.save_file(weights, tmp_path / "weights.safetensors")
    model = HeatmapModel(2, (32, 32), backbone=backbone, pretrained=tmp_path / "weights.safetensors")
    model(torch.randn(2, 3, 32, 32)).heatmaps.square().sum().backward()
    (early,), (late,) = (
        [p for n, p in model.named_parameters() if n.endswith(f"{name}.weight")] for name in (frozen, trained)
    )
    assert torch.equal(early, weights[f"{frozen}.weight"])
    assert early.grad is None
    assert late.grad is not None
    assert all(layer.training for layer in model.modules())


def test_unusable_backbones(tmp_path):
    with pytest.raises(ValueError, match=r"no backbone 'resnet_18'\. Did you mean resnet18"):
        HeatmapModel(2, (32, 32), backbone="resnet_18")
    (tmp_path / "a.safetensors").write_text("junk")
    with pytest.raises(UnavailableError, match=r"model\.pretrained=false"):
        HeatmapModel(2, (32, 32), backbone="test_resnet", pretrained=tmp_path / "a.safetensors")


def predict(logits):
    return Prediction(*decode_heatmaps(logits, stride=4), logits, 4)


def test_the_heatmap_loss_finds_a_label_flattens_a_hidden_point_and_ignores_the_rest():
    start = torch.zeros(1, 3, 12, 12)
    start[..., 2, 2] = 6
    logits = start.clone().requires_grad_()
    batch = {
        "keypoints": torch.tensor([[[20.3, 30.9], [torch.nan] * 2, [torch.nan] * 2]]),
        "hidden": torch.tensor([[False, True, False]]),
    }
    optimizer = torch.optim.Adam([logits], lr=0.2)
    for _ in range(200):
        optimizer.zero_grad()
        HeatmapLoss()(predict(logits), batch).backward()
        optimizer.step()
    found = predict(logits.detach())
    assert found.keypoints[0, 0].tolist() == pytest.approx([20.3, 30.9], abs=0.25)
    assert found.confidence[0, 0] > 0.9 > 0.25 > found.confidence[0, 1]
    assert torch.equal(logits[0, 2], start[0, 2])


@pytest.mark.parametrize("loss", [HeatmapLoss(), CoordinateLoss()])
def test_a_batch_without_labels_gives_zero_and_not_nan(loss):
    logits = torch.randn(2, 3, 8, 8, requires_grad=True)
    value = loss(
        predict(logits), {"keypoints": torch.full((2, 3, 2), torch.nan), "hidden": torch.zeros(2, 3, dtype=torch.bool)}
    )
    value.backward()
    assert value == 0
    assert not logits.grad.any()


class TestModelFile:
    def test_it_predicts_as_the_model_did_without_its_pretrained_weights(self, tmp_path):
        model, frames = build_model(CARD).eval(), torch.randn(1, 3, 40, 56)
        card = ModelCard(TINY | {"pretrained": "/gone/weights.safetensors"}, ["a", "b"], (40, 56), [("a", "b")])
        save_model(tmp_path / "a", model, card)
        file = ModelFile.open(tmp_path / "a")
        loaded, loaded_card = file.network(), file.card
        assert loaded_card == card.without_folders()
        assert torch.equal(loaded(frames).heatmaps, model(frames).heatmaps)

    def test_the_same_model_always_gives_the_same_bytes(self, tmp_path):
        model, card = build_model(CARD), ModelCard(TINY, ["museau", "épaule"], (40, 56))
        for attempt in range(12):
            save_model(tmp_path / str(attempt), model, card)
        assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1
        assert ModelFile.open(tmp_path / "0").card == card

    @pytest.mark.parametrize(
        ("version", "architecture", "message"),
        [
            (3, TINY, "format version 3.*Upgrade"),
            ("", TINY, "not a posefeed model"),
            (1, {"_target_": "builtins.print"}, "not a torch.nn.Module"),
            (1, TINY | {"channels": {"_target_": "builtins.print"}}, "not a torch.nn.Module"),
            (1, {"_target_": "gone.Model"}, "gone.Model, which is not"),
            (1, TINY, "does not fit"),
        ],
    )
    def test_refusals(self, tmp_path, version, architecture, message):
        card = json.dumps(vars(CARD) | {"architecture": architecture})
        safetensors.torch.save_file(
            {"w": torch.ones(1)}, tmp_path / "a", {"format_version": str(version), "card": card}
        )
        with pytest.raises(ValueError, match=message):
            ModelFile.open(tmp_path / "a").network()


def test_a_shrunk_resnet_keeps_the_channels_that_matter():
    network, frames = timm.create_model("resnet18", features_only=True).eval(), torch.randn(1, 3, 32, 32)
    with torch.no_grad():
        for block in (module for module in network.modules() if hasattr(module, "conv2")):
            block.bn1.weight[::2] = 0
            block.bn2.weight[:] = block in [getattr(network, f"layer{stage}")[0] for stage in (1, 2, 3, 4)]
    expected, before = network(frames), sum(each.numel() for each in network.parameters())
    shrink(network, "resnet18", 1, 0.5)
    torch.testing.assert_close(network(frames), expected, atol=1e-4, rtol=1e-4)
    assert sum(each.numel() for each in network.parameters()) < before / 4
    with pytest.raises(ValueError, match="test_vit is neither"):
        shrink(timm.create_model("test_vit"), "test_vit", 1, 1)
