import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import sleap_io
from nwbinspector import Importance, inspect_nwbfile
from pynwb import NWBHDF5IO

from posefeed import PoseTracks, read_tracks
from posefeed.core.shell import installer
from posefeed.formats.sleap_tracks import predicted_instance
from posefeed.tracks import BLOCK_FRAMES, LazyTracks
from tests import projects
from tests.cli.commands import command, predict, read
from tests.generated_tracks import wandering
from tests.marked_videos import write_frames, write_marked

DETAILS = [
    "writers.nwb.session.session_start_time=2024-03-01T14:30:00+01:00",
    "writers.nwb.session.experimenter=Last, First",
    "writers.nwb.subject.subject_id=2024_01",
    "writers.nwb.subject.species=Mus musculus",
    "writers.nwb.subject.sex=F",
    "writers.nwb.subject.age=P90D",
]


def saved(animals=2, frames=range(30), names=("nose", "=tail")):
    points = np.stack([wandering(len(frames)).round(2) + 50 * animal for animal in range(animals)], axis=1)
    points[3], points[5, 0, 1], points[-1] = np.nan, np.nan, np.nan
    tracks = PoseTracks(
        keypoints=points,
        confidence=np.where(np.isnan(points[..., 0]), np.nan, 0.75),
        frame_index=np.array(frames),
        keypoint_names=list(names),
        individuals=["female", "b"][:animals] if animals > 1 else ["animal"],
    )
    tracks.to_dataframe().to_csv("day.csv")
    return tracks


def convert(source, to, *overrides, **options):
    return command("convert", f"input={source}", f"to={to}", "output_dir=made", *overrides, **options)


def series_in(path, key="PoseEstimation"):
    with NWBHDF5IO(path) as io:
        poses = io.read().processing["behavior"][key]
        series = [poses[name] for name in poses.skeleton.nodes[:]]
        values = np.stack([np.c_[each.data[:], each.confidence[:]] for each in series], axis=1)
        edges = None if poses.skeleton.edges is None else poses.skeleton.edges[:].tolist()
        return values, np.array(series[0].get_timestamps()), poses.description, edges


@pytest.mark.parametrize("animals", [1, 2])
@pytest.mark.parametrize("to", ["slp", "h5", "csv"])
def test_tracks_come_back_as_they_were(animals, to):
    tracks = saved(animals, range(10, 70, 2))
    convert("day.csv", to)
    back = read_tracks(f"made/day.{to}")
    np.testing.assert_allclose(back.table(), tracks.table(), atol=1e-4)
    assert (back.individuals, back.keypoint_names) == (tracks.individuals, tracks.keypoint_names)
    assert back.frame_index.tolist() == tracks.frame_index.tolist()


def test_a_sleap_file_of_several_blocks_has_the_rows_that_sleap_io_would_write():
    tracks = saved(frames=range(BLOCK_FRAMES + 10))
    convert("day.csv", "slp")
    labels = sleap_io.load_slp("made/day.slp")
    for frame, poses in zip(labels, tracks.table(), strict=True):
        frame.instances = []
        for pose, track in zip(poses, labels.tracks, strict=True):
            if np.isfinite(pose).any():
                frame.instances.append(predicted_instance(pose, labels.skeleton))
                frame.instances[-1].track = track
    labels.save("whole.slp")
    with h5py.File("made/day.slp") as ours, h5py.File("whole.slp") as theirs:
        for table in ("frames", "instances", "pred_points"):
            for column in theirs[table].dtype.names:
                np.testing.assert_allclose(ours[table][column], theirs[table][column], err_msg=f"{table}: {column}")


@pytest.mark.parametrize("to", ["slp", "h5", "csv"])
def test_a_table_is_never_held_whole(to, monkeypatch):
    saved()
    monkeypatch.delattr(LazyTracks, "_loaded")
    convert("day.csv", to, "frames_per_second=30")
    assert Path(f"made/day.{to}").exists()


def test_predicting_writes_files_with_the_video_the_skeleton_and_the_model(project, trained):
    predict(trained, project / "videos", "writers=[csv,slp,nwb]", "stride=2", *DETAILS)
    record = read("out/clip.json")
    assert sleap_io.load_slp("out/clip.slp").labeled_frames[1].image.shape[:2] == (projects.HEIGHT, projects.WIDTH)
    assert "Warning" not in predict(trained, project / "videos", "writers=[csv,slp,nwb]", "stride=2", *DETAILS)

    Path("out/clip.json").write_text(json.dumps(record | {"skeleton": [["nose", "right_ear"]]}))
    convert("out/clip.csv", "[slp,nwb]", *DETAILS)
    assert sleap_io.load_slp("made/clip.slp").skeleton.edge_names == [("nose", "right_ear")]
    assert series_in("made/clip.nwb")[3] == [[0, 2]]
    command("convert", "input=made/clip.slp", "to=nwb", "output_dir=proofread", *DETAILS)
    with NWBHDF5IO("made/clip.nwb") as io:
        assert io.read().subject.subject_id == "2024_01"
    for path in ("out/clip.nwb", "made/clip.nwb", "proofread/clip.nwb"):
        values, times, description, _ = series_in(path)
        np.testing.assert_allclose(values, read_tracks("out/clip.csv").table()[:, 0], atol=1e-4)
        np.testing.assert_allclose(times, np.arange(0, 40, 2) / 30)
        assert record["model"]["xxh3"] in description
        assert not list(inspect_nwbfile(path, importance_threshold=Importance.BEST_PRACTICE_VIOLATION))


def test_a_proofread_file_reads_back_and_is_not_replaced():
    tracks = saved()
    convert("day.csv", "slp")
    labels = sleap_io.load_slp("made/day.slp")
    first, second = labels[7].instances
    first.track, second.track = second.track, first.track
    wrong = labels[8].instances[0]
    labels[8].instances.append(sleap_io.Instance.from_numpy(np.ones((2, 2)), labels.skeleton, track=wrong.track))
    labels.save("made/day.slp")
    tracks.keypoints[7], tracks.keypoints[8, 0] = tracks.keypoints[7, ::-1].copy(), 1
    convert("made/day.slp", "csv")
    np.testing.assert_allclose(read_tracks("made/day.csv").keypoints, tracks.keypoints, atol=1e-4)
    assert "has been changed" in convert("day.csv", "slp", status=1)


def test_nwb_has_each_animal_at_the_videos_own_uneven_times():
    tracks, times = saved(names=["nose", "tail/tip"]), np.cumsum([0, *[1, 3, 2] * 10])
    write_frames(
        Path("day.mp4"), np.zeros((31, 352, 352, 3), np.uint8), codec="libx264", options={}, times=times.tolist()
    )
    assert "gives 1970 as its start" in convert("day.csv", "nwb")
    values, stored, _, _ = series_in("made/day.nwb", "PoseEstimation_b")
    np.testing.assert_allclose(values, tracks.table()[:, 1])
    np.testing.assert_allclose(stored / stored[1], times[:30], rtol=1e-3)
    with NWBHDF5IO("made/day.nwb") as io:
        assert (io.read().subject, io.read().experimenter) == (None, None)


def test_mistakes_are_named_and_leave_no_file(monkeypatch):
    saved()
    assert "video=FILE or frames_per_second=N" in convert("day.csv", "nwb", status=1)
    write_marked(Path("short.mp4"), 5, codec="libx264", options={})
    assert "has only 5 frames" in convert("day.csv", "nwb", "video=short.mp4", status=1)
    assert "timezone" in convert("day.csv", "nwb", "writers.nwb.session.session_start_time=2024-03-01T14:30", status=1)
    assert "P90D" in convert("day.csv", "nwb", "writers.nwb.subject.age=90", status=1)
    write_marked(Path("small.mp4"), 30, codec="libx264", options={})
    assert "lie outside" in convert("day.csv", "slp", "video=small.mp4", status=1)
    assert "slp" in convert("day.csv", "sleap", status=1)
    assert "its own input" in command("convert", "input=day.csv", "to=csv", "output_dir=.", status=1)
    for module, to, extra in (("ndx_pose", "nwb", "nwb"), ("sleap_io", "slp", "sleap")):
        monkeypatch.setitem(sys.modules, module, None)
        assert installer(extra) in convert("day.csv", to, status=1)
    assert not list(Path("made").glob("day*"))


def test_a_folder_is_converted_past_a_bad_file():
    saved()
    Path("in").mkdir()
    shutil.copy("day.csv", "in/b.csv")
    Path("in/a.csv").write_text("not a table")
    assert "a.csv" in convert("in", "h5", status=1)
    assert len(read_tracks("made/b.h5")) == 30


@pytest.mark.slow
@pytest.mark.movement
@pytest.mark.parametrize("animals", [1, 2])
def test_movement_loads_sleap_and_nwb_files(animals):
    if not os.environ.get("POSEFEED_MOVEMENT"):
        pytest.skip("POSEFEED_MOVEMENT does not name a Python that has movement")
    tracks = saved(animals, names=["nose", "tail"])
    convert("day.csv", "[slp,nwb]", "frames_per_second=25")
    program = f"""
import numpy as np
from movement.io.load_poses import from_nwb_file, from_sleap_file
def points(poses):
    axes = [next(name for name in poses.dims if name.startswith(word)) for word in ("individual", "keypoint")]
    return poses.position.transpose("time", *axes, "space")
nwb = from_nwb_file("made/day.nwb", pose_estimation_key="PoseEstimation{"_b" * (animals - 1)}")
np.savez("read.npz", slp=points(from_sleap_file("made/day.slp")), nwb=points(nwb), time=nwb.time)
"""
    subprocess.run(
        [os.environ["POSEFEED_MOVEMENT"], "-c", program], check=True, env=os.environ | {"HOME": str(Path.cwd())}
    )
    theirs = np.load("read.npz")
    np.testing.assert_allclose(theirs["slp"], tracks.keypoints, atol=1e-3)
    np.testing.assert_allclose(theirs["nwb"], tracks.keypoints[:, -1:], atol=1e-3)
    np.testing.assert_allclose(theirs["time"], np.arange(30) / 25)


def test_one_animals_correction_needs_no_track():
    saved(1)
    convert("day.csv", "slp")
    labels = sleap_io.load_slp("made/day.slp")
    labels[8].instances.append(sleap_io.Instance.from_numpy(np.ones((2, 2)), labels.skeleton))
    labels.save("made/day.slp")
    assert read_tracks("made/day.slp").keypoints[8].tolist() == [[[1, 1], [1, 1]]]
