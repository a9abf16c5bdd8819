import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from PIL import Image

from posefeed.api.overrides import quote_overrides
from posefeed.cli import training as training_commands
from posefeed.demo.scene import camera_for
from posefeed.formats.calibration import write_calibration
from tests import projects
from tests.cli.commands import command, train
from tests.marked_videos import write_marked

REPOSITORY = Path(__file__).parents[2]
DATA = ("dataset=project", "dataset.root=data")


def test_check_reports_every_problem_at_once_by_file_and_row(tmp_path):
    root = projects.write_views(tmp_path / "data", ["top", "side"])
    (root / "labeled-data/day1_top/img002.png").unlink()
    (root / "labeled-data/day1_top/img003.png").write_text("junk")
    top, side = ((root / f"CollectedData_{view}.csv") for view in ("top", "side"))
    rows = top.read_text().splitlines()
    rows[7] = "labeled-data/day1_top/img004.png,500,1,2,3,4,5"
    rows[8] = "labeled-data/day1_top/img005.png,1,2,3,4,5,six"
    top.write_text("\n".join([*rows, "labeled-data/day1_top/img000.png,1,2,3,4,5,6"]))
    side.write_text(side.read_text().replace("nose", "snout"))
    write_calibration(root / "calibration.toml", [camera_for("top")])
    (root / "videos").mkdir()
    write_marked(root / "videos/day1_top.mp4", 3)
    write_marked(root / "videos/day1_side.mp4", 4)
    (root / "videos/day2_top.mp4").touch()

    lines = command("check", *DATA, status=1).splitlines()
    for where, what in [
        ("Views: side, top", ""),
        ("CollectedData_top.csv, line 6", "img002.png does not exist"),
        ("CollectedData_top.csv, line 7", "img003.png cannot be read"),
        ("CollectedData_top.csv, line 8", "outside the 96x64 image img004.png: nose (500, 1)"),
        ("CollectedData_top.csv, line 9", "right_ear y is 'six'"),
        ("CollectedData_top.csv, line 12", "duplicate of"),
        ("CollectedData_top.csv", "has nose and lacks snout"),
        ("CollectedData_side.csv, line 9", "img005.png has no row in view top"),
        ("calibration.toml", "no camera is called 'side'"),
        ("day1_<view>", "side has 4, top has 3"),
        ("day2_top.mp4", "is empty"),
    ]:
        assert any(where in line and what in line for line in lines), (where, what)


def test_training_checks_first_and_can_drop_what_has_no_partner(tmp_path):
    projects.write_csv(tmp_path / "data")
    assert "No errors" in command("check", *DATA)
    Path("data/labeled-data/007/img002.png").unlink()
    log = train("data", "run", status=1)
    assert "line 6: The image" in log
    assert "dataset.drop_unpaired=true" in log
    assert not Path("run").exists()
    log = train("data", "run", "dataset.drop_unpaired=true", "dataset.split_method=shuffle")
    assert "Dropped 1 " in log
    assert "6 training, 1 validation" in log


def test_preview_draws_augmented_batches_with_their_points(tmp_path, monkeypatch):
    def plot(*arguments):
        drawn.extend(arguments)
        original(*arguments)

    drawn, original = [], training_commands.plot_batches
    monkeypatch.setattr(training_commands, "plot_batches", plot)
    projects.write_csv(tmp_path / "data")
    command("preview", *DATA, "batches=2", "output=grid.png")
    _, images, points, labels, rows = drawn
    np.testing.assert_allclose([projects.find_points(image) for image in images], points, atol=0.15)
    assert np.nanmean(np.abs(points - labels.keypoints[rows])) > 0.5
    assert np.array(Image.open("grid.png")).std() > 10


def test_cache_warms_verifies_and_prunes(tmp_path):
    def cache(*overrides, **options):
        return command("cache", "cache.dir=my cache", *overrides, **options)

    projects.write_csv(tmp_path / "data")
    assert "0 entries" in cache()
    assert "8 entries" in cache("action=warm", *DATA)
    train("data", "run", "cache.dir=my cache")
    assert "8 entries" in cache("action=verify")
    damaged = next(Path("my cache").rglob("*.safetensors"))
    os.truncate(damaged, 5000)
    assert damaged.name in cache("action=verify", status=1)
    assert "7 entries" in cache("action=prune")
    assert "0 entries" in cache("action=prune", "cache.max_gb=0.000001")


@pytest.mark.parametrize("script", ["train.py", "predict.py"])
def test_help_loads_no_heavy_library(script):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", REPOSITORY / script, "--help"], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "pipeline: auto, dali, portable" in result.stdout
    assert "the folder for the" in result.stdout
    assert "hydra" in imported
    assert not imported & {"torch", "nvidia", "jax"}


def parse(*arguments):
    return OverridesParser.create().parse_overrides(quote_overrides(arguments)[:1])[0]


@pytest.mark.parametrize(
    "path",
    [
        "a b",
        "été/日本",
        "[2024] mice",
        "[a]b",
        "run(1)",
        "lr=0.1",
        "a,b",
        "it's",
        'say "a"',
        "1.10",
        "007",
        "true",
        "{a}",
        "C:\\a b\\",
        "a#b&c;d",
        "*.mp4",
    ],
)
def test_a_path_needs_no_quoting(path):
    assert parse(f"dataset.root={path}").value() == path


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("dataset.labels=null", None),
        ("dataset.root='a b'", "a b"),
        ("dataset.root=[a é,1.10]", ["a é", "1.10"]),
        ("input=[a é.mp4,b=1.mp4]", ["a é.mp4", "b=1.mp4"]),
        ("input=['a,b.mp4',c.mp4]", ["a,b.mp4", "c.mp4"]),
        ("dataset.keypoints=[nez,épaule]", ["nez", "épaule"]),
        ("dataset.flip_pairs=[[é_l,é_r],[a,b]]", [["é_l", "é_r"], ["a", "b"]]),
        ("image_size=[64,96]", [64, 96]),
        ("model.pretrained=weights (1).bin", "weights (1).bin"),
        ("model.pretrained=false", False),
        ("run_dir=runs/${seed}", "runs/${seed}"),
    ],
)
def test_other_values_keep_their_meaning(override, value):
    assert parse(override).value() == value


def test_in_a_sweep_a_comma_separates_paths_unless_the_whole_exists():
    assert [value.text for value in parse("dataset.root=a é,b[1]", "-m").sweep_iterator()] == ["a é", "b[1]"]
    Path("a,b").mkdir()
    assert parse("dataset.root=a,b", "-m").value() == "a,b"


def test_check_finds_boxes_and_sizes_that_do_not_fit_their_images(tmp_path):
    path = projects.write_coco(tmp_path / "data")
    coco = json.loads(path.read_text())
    coco["images"][0] |= {"width": 64, "height": 96}
    coco["annotations"][2]["bbox"] = [0, 0, 1e9, 1e9]
    coco["annotations"][3]["bbox"] = [200, 0, 10, 10]
    path.write_text(json.dumps(coco))
    log = command("check", "dataset=coco", "dataset.root=data", status=1)
    assert "annotation 7: made for 64x96 pixels, not for the 96x64 image" in log
    assert log.count("does not fit the 96x64 image") == 2


def test_check_takes_files_named_after_their_views_and_resolves_flips(tmp_path):
    for view in ("top", "side"):
        projects.label_table(tmp_path / "data", f"day1_{view}").to_csv(tmp_path / f"data/{view}.csv")
    options = "dataset=project", "dataset.root=data", "dataset.labels=[top.csv,side.csv]", "augment=top_down"
    assert "Views: top, side" in command("check", *options)
    assert "no keypoint mirrors left_ear" in command("check", *options, "dataset.keypoints=[nose,left_ear]", status=1)
