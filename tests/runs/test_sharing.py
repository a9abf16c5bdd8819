"""A model file can be passed on, because it names none of its maker's folders."""

from dataclasses import replace

from posefeed.models.building import build_model
from posefeed.models.card import ModelCard
from posefeed.runs.model_file import ModelFile, save_model

TINY = {"_target_": "posefeed.models.heatmap.HeatmapModel", "backbone": "test_resnet", "pretrained": False}


def test_a_model_file_holds_names_in_place_of_paths(tmp_path):
    plain, home = ModelCard(TINY, ["nose"], (32, 32)), tmp_path / "ann"
    card = replace(
        plain,
        architecture=TINY | {"pretrained": str(home / "weights.pth")},
        boxes_from=str(home / "labels"),
        pipeline={"class": "own.Pipeline", "masks": [str(home / "mask.png")]},
    )
    save_model(tmp_path / "model", build_model(plain), card)
    file = ModelFile.open(tmp_path / "model")
    assert str(tmp_path).encode() not in (tmp_path / "model").read_bytes()
    assert (file.card.boxes_from, file.card.pipeline["masks"]) == ("labels/", ["mask.png"])
    assert file.card.without_folders() == file.card
    assert file.network()
