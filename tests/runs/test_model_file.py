"""A model file is data: loading it runs nothing that the user has not allowed, and damage is noticed."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from posefeed import Predictor
from posefeed.errors import InputError, PosefeedError
from posefeed.runs import trust
from posefeed.runs.model_file import ModelFile
from posefeed.training.checkpoints import SafeCheckpointIO
from tests.inference.test_runtimes import saved

NETWORK = """
from torch import nn
from posefeed.models.heatmap import HeatmapModel as Base

class Inner(Base):
    pass

Alias = Inner

class Mine(Alias):
    pass

Old = Mine

class Zoo:
    class Mine(Base):
        pass
"""
SCRIPT = """
from pathlib import Path
from torch.nn import Linear

Path("mark").touch()

class Plain(Path):
    pass

from pip._vendor.pygments.style import Style

class Look(Style):
    pass

def run():
    pass
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(trust, "_named_by_user", set())
    yield saved(tmp_path)
    for name in [name for name in sys.modules if name.startswith("lab_")]:
        del sys.modules[name]


def rewrite(file, change=lambda card: None, weights=lambda tensors: None):
    """Write the file again as release 0.1.0 would, without a checksum."""
    with safetensors.safe_open(file, "pt") as opened:
        card = json.loads(opened.metadata()["card"])
    tensors = safetensors.torch.load(file.read_bytes())
    change(card), weights(tensors)
    safetensors.torch.save_file(tensors, "changed", {"format_version": "1", "card": json.dumps(card)})
    return Path("changed")


def with_architecture(file, **values):
    return rewrite(file, lambda card: card["architecture"].update(values))


@pytest.mark.parametrize(
    "backbone",
    [
        {"_target_": "torch.nn.Identity", "x": "${oc.create:{_target_: os.mkdir, _args_: [mark]}}"},
        "${oc.create:{_target_: os.mkdir, _args_: [mark]}}",
        [{"_target_": "os.mkdir", "_args_": ["mark"]}],
        {"_target_": "torch.nn.Identity", "_args_": [{"_target_": "os.mkdir", "path": "mark"}]},
        {"_target_": "${oc.decode:os.mkdir}", "path": "mark"},
        {"_target_": "posefeed.core.files.os.mkdir", "path": "mark"},
        {"_target_": "posefeed.core.files.write_json", "path": "mark", "value": 1},
    ],
)
def test_a_card_calls_no_function(file, backbone):
    with pytest.raises(InputError, match="changed"):
        Predictor.load(with_architecture(file, backbone=backbone))
    assert not Path("mark").exists()


@pytest.mark.parametrize(
    "target",
    [
        "this.s",
        "lab_script.run",
        "lab_script.Plain",
        "lab_script.Look",
        "lab_script.Path",
        "lab_script.Linear",
        "lab_package.absent.Net",
    ],
)
def test_a_card_imports_no_module_that_defines_no_network(file, target):
    Path("lab_script.py").write_text(SCRIPT)
    Path("lab_package").mkdir()
    Path("lab_package/__init__.py").write_text(SCRIPT)
    with pytest.raises(InputError, match="POSEFEED_TRUSTED_MODULES"):
        Predictor.load(with_architecture(file, _target_=target))
    assert target.partition(".")[0] not in sys.modules
    assert not Path("mark").exists()


@pytest.mark.parametrize(
    "target", ["lab_net.Mine", "lab_net.Old", "lab_net.Zoo.Mine", "lab_package.nets.Mine", "lab_package.Mine"]
)
def test_the_users_own_network_loads(file, target):
    Path("lab_net.py").write_text(NETWORK)
    Path("lab_package").mkdir()
    Path("lab_package/nets.py").write_text(NETWORK)
    Path("lab_package/__init__.py").write_text("from .nets import Mine")
    assert type(ModelFile.open(with_architecture(file, _target_=target)).network()).__name__ == "Mine"


def test_a_librarys_network_loads_once_it_is_allowed(file, monkeypatch):
    changed = rewrite(file, lambda card: card.update(architecture={"_target_": "timm.layers.DropPath"}), dict.clear)
    with pytest.raises(InputError, match=r"set POSEFEED_TRUSTED_MODULES=timm\.layers"):
        ModelFile.open(changed).network()
    monkeypatch.setenv("POSEFEED_TRUSTED_MODULES", "other, timm")
    assert type(ModelFile.open(changed).network()).__name__ == "DropPath"


@pytest.mark.parametrize("pretrained", [{}, {"pretrained": True}, {"pretrained": "absent.pth"}])
def test_a_card_loads_no_other_weights(file, monkeypatch, pretrained):
    def change(card):
        del card["architecture"]["pretrained"]
        card["architecture"].update(pretrained)

    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda *_, **__: pytest.fail("It loaded weights."))
    assert torch.equal(
        ModelFile.open(rewrite(file, change)).network().head.weight, ModelFile.open(file).weights["head.weight"]
    )


def zero_4_kb(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 4096] = bytes(4096)
    path.write_bytes(data)


def test_damaged_weights_and_a_changed_card_are_refused(file):
    intact = file.read_bytes()
    zero_4_kb(file)
    with pytest.raises(InputError, match="checksum"):
        ModelFile.open(file)
    file.write_bytes(intact.replace(b"[96, 128]", b"[96, 120]"))
    with pytest.raises(InputError, match="checksum"):
        ModelFile.open(file)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("runtime", ["auto", "torch"])
def test_weights_that_are_not_finite_are_refused_without_a_checksum_too(file, value, runtime):
    with pytest.raises(InputError, match=r"head\.bias holds NaN or infinity"):
        Predictor.load(rewrite(file, weights=lambda tensors: tensors["head.bias"].fill_(value)), runtime=runtime)


def test_a_damaged_checkpoint_is_refused(tmp_path):
    SafeCheckpointIO().save_checkpoint({"state_dict": {"weight": torch.ones(10_000)}}, tmp_path / "last.ckpt")
    zero_4_kb(tmp_path / "last.ckpt")
    with pytest.raises(InputError, match="is damaged"):
        SafeCheckpointIO().load_checkpoint(tmp_path / "last.ckpt")


LEAVES = st.none() | st.booleans() | st.integers(-2, 40) | st.just(10**30) | st.floats() | st.text(max_size=6)
NAMES = st.sampled_from(
    ["torch.nn.Identity", "torch.nn.Linear", "posefeed.models.fusion.ViewFusion", "posefeed", "a..b"]
)
KEYS = st.sampled_from(["_target_", "_args_", "_partial_", "_recursive_", "backbone", "channels", "max_stride", "size"])
VALUES = st.recursive(
    LEAVES | NAMES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3), max_leaves=6
)
FIELDS = st.sampled_from(["architecture", "keypoint_names", "image_size", "skeleton", "box_rule", "views", "priors"])


@settings(max_examples=150, derandomize=True, deadline=timedelta(seconds=20), suppress_health_check=list(HealthCheck))
@given(facts=st.dictionaries(FIELDS, VALUES, max_size=1), arguments=st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_card_gives_a_network_or_an_error_that_names_the_file(file, facts, arguments):
    changed = rewrite(file, lambda card: (card["architecture"].update(arguments), card.update(facts)))
    try:
        outcome = ModelFile.open(changed).network()
    except PosefeedError as error:
        outcome = str(error)
    assert isinstance(outcome, torch.nn.Module) or "changed" in outcome
