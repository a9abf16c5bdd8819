"""Commands start quickly, because they leave out the libraries that are slow to import."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from posefeed.formats.calibration import write_calibration
from posefeed.video.writer import write_video
from tests.boards import CAMERAS
from tests.cli.commands import command
from tests.generated_tracks import seen

PROGRAM = """
import pathlib, sys
import posefeed.cli.main
{}
pathlib.Path("modules.txt").write_text(" ".join(sys.modules))
"""


@pytest.fixture(autouse=True)
def session(tmp_path):
    """Write three cameras' tracks of 40 frames, their calibration, and one camera's video."""
    world = np.random.default_rng(0).uniform(-50, 50, (4, 3)) + np.linspace(0, 20, 40)[:, None, None]
    write_calibration(tmp_path / "calibration.toml", CAMERAS)
    for camera in CAMERAS:
        seen(camera.project(world), noise=0.1).to_dataframe().to_csv(tmp_path / f"day_{camera.name}.csv")
    write_video(tmp_path / "day_top.mp4", np.zeros((40, 400, 480, 3), np.uint8), 30)


def modules_after(code, *arguments):
    subprocess.run([sys.executable, "-c", PROGRAM.format(code), *arguments], check=True)
    return set(Path("modules.txt").read_text().split())


@pytest.mark.parametrize(
    ("line", "also_without"),
    [
        ("smooth input=day_top.csv", set()),
        ("track input=day_top.csv", set()),
        ("boxes input=day_top.csv", {"scipy.optimize"}),
        ("convert input=day_top.csv to=[csv,h5,slp,overlay]", {"scipy.optimize"}),
        ("triangulate input=. calibration=calibration.toml", {"scipy.optimize"}),
        ("report input=. calibration=calibration.toml", {"scipy.optimize"}),
    ],
)
def test_a_command_on_tables_imports_no_slow_library(line, also_without):
    assert not modules_after("posefeed.cli.main.main()", *line.split()) & {"torch", "matplotlib", *also_without}


def test_reading_tracks_does_without_torch():
    assert "torch" not in modules_after("posefeed.read_tracks('day_top.csv')")


def test_predicting_with_a_compiled_model_imports_nothing_for_training(trained):
    pytest.importorskip("openvino")
    line = "predict", f"checkpoint={trained}", "input=day_top.mp4", "device=cpu", "overwrite=true"
    command(*line)  # This compiles the model.
    slow = {"timm", "torch._dynamo", "lightning", "nvidia.dali", "matplotlib", "scipy.optimize"}
    assert not modules_after("posefeed.cli.main.main()", *line) & slow
