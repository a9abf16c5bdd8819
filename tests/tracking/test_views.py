from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from posefeed.demo.animal import KEYPOINTS
from posefeed.demo.scene import VIEWS, camera_for
from posefeed.formats.calibration import write_calibration
from tests.cli.commands import command
from tests.tracking.animals import as_tracks, assert_same_tracks, filmed, walking


@pytest.mark.parametrize("views", [VIEWS, VIEWS[:2]], ids=["three", "two"])
@pytest.mark.parametrize("swapped", [0, 1])
def test_animals_are_matched_between_views_and_each_gets_a_3d_file(views, swapped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    world = walking(3, 160, arena=2)
    write_calibration(Path("calibration.toml"), [camera_for(view, 2) for view in views])
    for number, view in enumerate(views):
        points = np.roll(filmed(world, view, 2, noise=0.3, seed=number), number, axis=1)
        if number == swapped:
            points[80:] = points[80:, [1, 0, 2]]  # This camera's tracker swapped two animals.
        if number == 2:
            points[:48, 0] = np.nan
        as_tracks(points).to_dataframe().to_csv(f"day_{view}.csv")
    command("triangulate", "input=.", "calibration=calibration.toml", "output_dir=out")
    columns = [f"{name}_{axis}" for name in KEYPOINTS for axis in "xyz"]
    found = [
        pd.read_csv(path)[columns].to_numpy().reshape(160, -1, 3) for path in Path("out").glob("day_animal?_3d.csv")
    ]
    assert_same_tracks(np.stack(found, axis=1), world, atol=0.6)
    matches = pd.read_csv("out/day_matches.csv")
    assert list(matches) == ["frame", "individual", *views]
    assert (matches.frame == 80).sum() == 2

    for view in views:
        as_tracks(filmed(world[:, :2], view, 2)).to_dataframe().to_csv(f"day_{view}.csv")
    command("triangulate", "input=.", "calibration=calibration.toml", "output_dir=out")
    assert not Path("out/day_animal3_3d.csv").exists()
    assert list(Path("out/earlier").glob("*/day_animal3_3d.csv"))
