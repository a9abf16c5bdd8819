"""3D tracks through the commands: making, smoothing, converting and measuring them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from posefeed import read_tracks
from posefeed.formats.calibration import write_calibration
from posefeed.formats.tracks_3d import write_tracks_3d
from tests.boards import CAMERAS
from tests.cli.commands import command
from tests.scenes_3d import LENGTHS, LIMBS, NAMES, as_tracks, filmed, lengths_of, walking

WORLD = walking(120)
PAIR = np.stack([WORLD + [0, 0, 40], walking(120, seed=1) - [0, 50, 0]], axis=1)  # noqa: RUF005 (these are arrays)
GIVEN = "limbs=" + str(list(map(list, LIMBS))).replace("'", "")
CONFIG = """
[triangulation]
cam_regex = '-cam([a-z]+)$'
optim = true
score_threshold = 0.5
constraints = [["elbow", "paw"]]
axes = [["x", "hip", "shoulder"], ["z", "hip", "knee"]]
reference_point = "hip"

[angles]
elbow = ["shoulder", "elbow", "paw"]
"""


def saved(world=WORLD[:, None], pattern="in/day_{}.csv", **noise):
    Path(pattern).parent.mkdir(parents=True, exist_ok=True)
    write_calibration(Path("calibration.toml"), CAMERAS)
    animals = np.stack([filmed(own, CAMERAS, seed, **noise) for seed, own in enumerate(world.swapaxes(0, 1))], axis=2)
    for view, camera in enumerate(CAMERAS):
        as_tracks(animals[:, view]).to_dataframe().to_csv(pattern.format(camera.name))


def triangulate(*keys, status=0):
    return command("triangulate", "input=in", "calibration=calibration.toml", "output_dir=out", *keys, status=status)


def with_confidence(world):
    return as_tracks(np.pad(world, [(0, 0), (0, 0), (0, 0), (0, 1)], constant_values=0.9))


def error_of(path, world=WORLD):
    return np.nanmean(np.linalg.norm(read_tracks(path).keypoints[:, 0] - world, axis=-1))


def test_smoothing_leaves_the_raw_file_and_writes_another_in_its_layout():
    saved()
    triangulate()
    raw = Path("out/day_3d.csv").read_bytes()
    triangulate("postprocess=smooth", GIVEN)
    assert Path("out/day_3d.csv").read_bytes() == raw
    assert Path("out/smoothed/day_3d.csv").read_bytes().partition(b"\n")[0] == raw.partition(b"\n")[0]
    assert error_of("out/smoothed/day_3d.csv") < error_of("out/day_3d.csv") / 2
    command("smooth", "input=out", "output_dir=later", GIVEN)
    assert error_of("later/smoothed/day_3d.csv") < 0.6 * error_of("out/day_3d.csv")
    np.testing.assert_allclose(
        np.nanmean(lengths_of(read_tracks("later/smoothed/day_3d.csv").keypoints[:, 0]), 0), LENGTHS, 0.03
    )


def test_several_animals_are_smoothed_read_together_and_evaluated():
    saved(PAIR, outliers=0, hidden=0)
    triangulate("postprocess=smooth")
    tracks = read_tracks(sorted(Path("out/smoothed").glob("*_3d.csv")))
    assert (tracks.keypoints.shape, tracks.individuals) == (PAIR.shape, ["animal1", "animal2"])
    with_confidence(PAIR).to_dataframe().to_csv("truth.csv")
    command("evaluate", "predictions=out/smoothed", "labels=truth.csv", "output_dir=scores", "resamples=0")
    metrics = json.loads(Path("scores/metrics.json").read_text())
    assert metrics["pixel_error_mean"] == pytest.approx(np.linalg.norm(tracks.keypoints - PAIR, axis=-1).mean())
    assert (metrics["idf1"], metrics["points"], metrics["unit"]) == (1, PAIR.size / 3, "the calibration's")
    assert "both be 2D, or both 3D" in command("evaluate", "predictions=in/day_top.csv", "labels=truth.csv", status=1)


def test_an_anipose_project_is_followed_for_its_axes_limbs_and_angles():
    saved(pattern="project/monday/pose-2d/day-cam{}.csv", noise=0.1, outliers=0, hidden=0)
    Path("project/config.toml").write_text(CONFIG)
    command("triangulate", "input=project/monday", "calibration=calibration.toml", "output_dir=out")
    for folder in ("out", "out/smoothed"):
        tracks, table = read_tracks(f"{folder}/day_3d.csv"), pd.read_csv(f"{folder}/day_3d.csv")
        hip, shoulder, *_, knee, _ = np.median(tracks.keypoints[:, 0], axis=0)
        np.testing.assert_allclose([*hip, *shoulder[1:], knee[1]], 0, atol=2)
        turn, centre = table.filter(like="M_").to_numpy()[0].reshape(3, 3), table.filter(like="center_").to_numpy()[0]
        np.testing.assert_allclose(tracks.keypoints[:, 0], WORLD @ turn.T - centre, atol=0.7)
        sides = lengths_of(WORLD, [("shoulder", "paw")])[:, 0]
        angles = pd.read_csv(f"{folder}/day_angles.csv")
        np.testing.assert_allclose(40 * np.sin(np.radians(angles["elbow"]) / 2), sides, atol=0.5)
    write_tracks_3d(Path("truth_3d.csv"), with_confidence(WORLD[:, None]).blocks())
    assert "different axes" in command("evaluate", "predictions=out/day_3d.csv", "labels=truth_3d.csv", status=1)
    Path("project/config.toml").write_text(CONFIG.partition("optim")[0])
    command("triangulate", "input=project/monday", "calibration=calibration.toml", "output_dir=out")
    assert [path.name for pattern in ("*.csv", "smoothed/*.csv") for path in Path("out").glob(pattern)] == [
        "day_3d.csv"
    ]


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("limbs=[[hip,tail]]", "limbs names 'tail', but the keypoints are hip"),
        ("limbs=[[hip,hip]]", "joins hip to itself"),
        ("triangulation.axes=[[x,hip,paw]]", "needs two of x, y and z"),
        ("triangulation.reference_point=floor", "names 'floor'"),
        ("angles={knee:[hip,knee]}", "must be three keypoints"),
    ],
)
def test_a_wrong_body_is_named_before_anything_is_written(key, cause):
    saved()
    assert cause in triangulate("postprocess=smooth", key, status=1)
    assert not list(Path().glob("out/*.csv"))


@pytest.mark.parametrize("animals", [1, 2])
@pytest.mark.parametrize("suffix", ["csv", "h5", "nwb"])
def test_converting_keeps_every_point(suffix, animals):
    tracks = with_confidence(PAIR[:, :animals]).replace(frame_index=np.arange(120) + 7)
    tracks.keypoints[5, 0, 2] = tracks.confidence[5, 0, 2] = np.nan
    tracks.keypoints[6, 0, 2], tracks.confidence[6, 0, 2] = 0, 0.2  # In 3D, the origin is no mark of a missing point.
    tracks.to_dataframe().to_csv("day_3d.csv")
    command("convert", "input=day_3d.csv", f"to={suffix}", "frames_per_second=30", "output_dir=made")
    found = read_tracks(f"made/day_3d.{suffix}")
    np.testing.assert_allclose(found.table(), tracks.table(), atol=1e-4)
    assert (found.frame_index[0], found.keypoint_names, found.individuals) == (7, NAMES, tracks.individuals)


@pytest.mark.parametrize(
    "form",
    [{"sep": ";", "decimal": ",", "encoding": "utf-16"}, {"index": True, "lineterminator": "\r\n"}, {"na_rep": "NaN"}],
)
def test_an_anipose_file_as_people_save_it(form):
    values = {"Paw 1_X": [1.5, np.nan], "Paw 1_y": [2.5, 1], "Paw 1_z": [-3.5, 1], "Paw 1_error": [0.5, 1]}
    pd.DataFrame(values).to_csv("day.csv", **{"index": False} | form)
    tracks = read_tracks("day.csv")
    assert (tracks.keypoint_names, tracks.frame_index.tolist()) == (["Paw 1"], [0, 1])
    np.testing.assert_array_equal(tracks.table()[:, 0, 0], [[1.5, 2.5, -3.5, 1], [np.nan] * 4])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [("", "has no rows"), ("1,2,3,0\n1,two,3,1\n", "line 3: a_y is 'two'"), ("1,2,3,\n", "fnum is nan")],
)
def test_a_damaged_3d_file_is_named(rows, cause):
    Path("day.csv").write_text("a_x,a_y,a_z,fnum\n" + rows)
    assert cause in command("smooth", "input=day.csv", status=1)
