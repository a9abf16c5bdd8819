"""The way from tracks to `movement`, which runs in a Python of its own and borrows from ours what it lacks."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from posefeed.formats.tracks_3d import write_tracks_3d
from tests.cli.commands import REPOSITORY, command
from tests.scenes_3d import as_tracks, walking

pytestmark = pytest.mark.movement
PIXELS_PER_CM, RATE = 10, 25


def with_movement(program, *arguments):
    if not os.environ.get("POSEFEED_MOVEMENT"):
        pytest.skip("POSEFEED_MOVEMENT does not name a Python that has movement")
    paths = f"import sys; sys.path += {[str(REPOSITORY / 'src'), *sys.path]!r}\n"
    line = [os.environ["POSEFEED_MOVEMENT"], "-c", paths + program, *arguments]
    subprocess.run(line, check=True, env=os.environ | {"HOME": str(Path.cwd())})


def walker(start, velocity):
    """Return (500, 3, 3) pixels of the back and the ears of an animal that walks so many centimetres a second."""
    back = start + velocity * np.arange(500) / RATE
    points = PIXELS_PER_CM * (back[:, None] + np.array([0, 2 - 1j, 2 + 1j]) * velocity / abs(velocity))
    noise = np.random.default_rng(0).normal(0, 0.3, (500, 3, 2))
    return np.dstack([np.dstack([points.real, points.imag]) + noise, np.full((500, 3), 0.9)])


def test_the_example_finds_the_true_figures_of_animals_that_are_hidden_and_unsure():
    first, second = walker(5 + 10j, 2), walker(5 + 14j, 2 * np.exp(0.5j))
    apart = np.linalg.norm(first[:, 0, :2] - second[:, 0, :2], axis=-1) / PIXELS_PER_CM
    first[300:400], apart[300:400] = [900, 900, 0.05], np.nan  # The model guesses a corner while the animal is hidden.
    second[50:54] = np.nan
    Path("raw").mkdir()
    as_tracks(np.stack([first, second], axis=1), ["back", "left", "right"]).to_dataframe().to_csv("raw/pair.csv")
    as_tracks(np.stack([second, np.nan * first], axis=1), ["back", "left", "right"]).to_dataframe().to_csv(
        "raw/one.csv"
    )
    as_tracks(first[:, None], ["back", "left", "right"]).to_dataframe().drop(range(300, 400)).to_csv("raw/cut.csv")
    command("smooth", "input=raw", "output_dir=out")
    options = (
        f"--pixels-per-cm {PIXELS_PER_CM} --frames-per-second {RATE} --centre back --ears left right --zone 9 0 17 12"
    )
    program = f"import runpy; runpy.run_path({str(REPOSITORY / 'examples/kinematics.py')!r}, run_name='__main__')"
    with_movement(program, "out/smoothed", "table.csv", *options.split())
    table = pd.read_csv("table.csv", index_col="video")
    expected = {"duration_s": 20, "animal1_seen_s": 16, "animal1_distance_cm": 32, "animal1_speed_cm_per_s": 2}
    expected |= {"animal1_in_zone_s": 4, "animal1_heading_deg": 0, "animal1_to_animal2_cm": np.nanmean(apart)}
    expected |= {"animal2_seen_s": 20, "animal2_distance_cm": 40, "animal2_in_zone_s": 0, "animal2_heading_deg": 28.6}
    assert table.loc["pair", list(expected)].to_dict() == pytest.approx(expected, rel=0.015, abs=0.1)
    assert table.loc["cut", ["duration_s", "seen_s", "distance_cm"]].tolist() == pytest.approx([20, 16, 32], rel=0.015)
    assert table.loc["one", "animal2_seen_s"] == 0
    assert table.loc["one", ["animal2_distance_cm", "animal2_in_zone_s", "animal1_to_animal2_cm"]].isna().all()


def test_3d_tracks_become_a_dataset_with_their_own_times():
    values = np.pad(walking(6), [(0, 0), (0, 0), (0, 1)], constant_values=0.5)[:, None]
    write_tracks_3d(Path("day_3d.csv"), as_tracks(values).replace(frame_index=np.arange(10, 22, 2)).blocks())
    with_movement(
        "import numpy, posefeed; tracks = posefeed.read_tracks('day_3d.csv'); poses = tracks.to_xarray(20)\n"
        "numpy.savez('read.npz', position=poses.position, time=poses.time, rate=poses.fps,\n"
        "frames=tracks.to_xarray().time)"
    )
    read = np.load("read.npz")
    np.testing.assert_allclose(read["position"], values[..., :3].transpose(0, 3, 2, 1), rtol=1e-6)
    np.testing.assert_allclose([read["time"] * 20, read["frames"]], [np.arange(10, 22, 2)] * 2)
    assert read["rate"] == pytest.approx(10)
