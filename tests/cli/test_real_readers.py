"""Our files in the programs that users open them with. Each has a Python of its own, which `.ci/run` sets up."""

import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from posefeed import PoseTracks, read_tracks
from posefeed.tracks import BLOCK_FRAMES, animal_names
from posefeed.writers.h5 import H5Writer
from tests import projects
from tests.cli.commands import command, predict
from tests.marked_videos import write_frames

# A package's own `__init__` would import its training code and its windows, which are not installed.
WITHOUT_INIT = """
import importlib.util, sys
sys.modules[{0!r}] = importlib.util.module_from_spec(importlib.util.find_spec({0!r}))
"""


def python_of(variable):
    """Return a function that runs a program in the Python that an environment `variable` names."""
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name a Python")

    def run(program):
        done = subprocess.run(
            [os.environ[variable], "-c", program], capture_output=True, text=True, env=os.environ | {"HOME": "."}
        )
        assert done.returncode == 0, done.stderr

    return run


def crowd(frames, animals, keypoints):
    values = np.random.default_rng(0).uniform(0.1, 1, (frames, animals, keypoints, 3))
    return PoseTracks(
        keypoints=100 * values[..., :2],
        confidence=values[..., 2],
        frame_index=np.arange(frames) * 2,
        keypoint_names=[f"côté{k}" for k in range(keypoints)],
        individuals=animal_names(animals),
    )


@pytest.mark.parametrize("shape", [(BLOCK_FRAMES + 5, 2, 3), (BLOCK_FRAMES + 5, 25, 20), (5, 50, 24), (5, 10, 100)])
def test_a_table_of_any_width_becomes_h5(shape):
    H5Writer().write(tracks := crowd(*shape), Path("day.h5"))
    assert pd.read_hdf("day.h5").equals(tracks.to_dataframe())
    with h5py.File("day.h5") as file:
        assert file["df_with_missing"].attrs["pandas_version"] == b"0.15.2"


@pytest.mark.slow
@pytest.mark.old_pandas
def test_pandas_2_reads_tracks_and_suggested_labels(project, trained):
    run, tracks = python_of("POSEFEED_OLD_PANDAS"), {"narrow": crowd(2100, 2, 3), "wide": crowd(2100, 50, 24)}
    for name, own in tracks.items():
        H5Writer().write(own, Path(f"{name}.h5"))
    command("frames", f"input={project / 'videos'}", "project=lab", f"checkpoint={trained}", "count=2", "runtime=torch")
    run("""
import glob, pandas as pd
assert pd.__version__.startswith("2.")
for name in ("narrow", "wide"):
    pd.read_hdf(f"{name}.h5").iloc[-3:].to_csv(f"{name}.csv")
assert len(pd.read_hdf(*glob.glob("lab/labeled-data/*/machinelabels*.h5"))) == 2
""")
    for name, own in tracks.items():
        pd.testing.assert_frame_equal(read_tracks(f"{name}.csv").to_dataframe(), own.to_dataframe()[-3:])


@pytest.mark.slow
@pytest.mark.deeplabcut
@pytest.mark.parametrize("options", [[], ["views=[top,side]"], ["animals=2"]])
def test_deeplabcut_reads_the_config_of_a_new_project(options):
    run = python_of("POSEFEED_DEEPLABCUT")
    Path("raw").mkdir()
    for view in ("top", "side"):
        pictures = list(map(projects.render, projects.make_points(8)))
        write_frames(Path(f"raw/day_{view}.mp4"), pictures, codec="libx264", options={})
    command("frames", "input=raw", "project=lab", "keypoints=[nose,1.10,1e3,08]", "count=4", *options)
    run(f"""{WITHOUT_INIT.format("deeplabcut")}
from deeplabcut.core.config.utils import read_config
config = read_config("lab/config.yaml")
assert config["multianimalbodyparts" if config["multianimalproject"] else "bodyparts"] == ["nose", "1.10", "1e3", "08"]
assert len(config["video_sets"]) == 2
""")


def test_a_folder_of_predictions_has_no_csv_but_the_tracks(project, trained):
    predict(trained, project / "videos")
    assert list(Path("out").rglob("*.csv")) == [Path("out/clip.csv")]
    assert list(pd.read_csv("out/diagnostics/clip_to_label.tsv", sep="\t")) == ["frame", "score"]
    assert pd.read_csv("out/diagnostics/clip_errors.tsv", sep="\t", header=[0, 1, 2], index_col=0).shape[0] == 40


@pytest.mark.slow
@pytest.mark.moseq
def test_keypoint_moseq_loads_folders_of_results(project, trained):
    run = python_of("POSEFEED_MOSEQ")
    predict(trained, project / "videos")
    predict(trained, project / "videos", "output_dir=more", "writers=[csv,h5,slp,nwb]", "postprocess=smooth")
    command("track", "input=out/clip.csv", "output_dir=tracked", "animals=1")
    run(f"""{WITHOUT_INIT.format("keypoint_moseq")}
import numpy as np
from keypoint_moseq.io import load_keypoints
def points(folder, kind="deeplabcut", **options):
    (found,) = load_keypoints(folder, kind, **options)[0].values()
    return found
formats = [("deeplabcut", "csv"), ("deeplabcut", "h5"), ("sleap", "slp"), ("nwb", "nwb")]
np.save("raw.npy", [points("out"), *(points("more", kind, extension=end, recursive=False) for kind, end in formats)])
np.save("others.npy", [points("tracked"), points("more/smoothed", extension="csv", recursive=False)])
""")
    for found in np.load("raw.npy"):
        np.testing.assert_allclose(found, read_tracks("out/clip.csv").keypoints[:, 0], atol=1e-3)
    for found, table in zip(np.load("others.npy"), ["tracked/clip.csv", "more/smoothed/clip.csv"], strict=True):
        np.testing.assert_allclose(found, read_tracks(table).keypoints[:, 0], atol=1e-3)
