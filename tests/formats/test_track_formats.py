"""Other tools' tracks read as the same points, in the same frames and of the same animals."""

from datetime import UTC, datetime
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from posefeed import PoseTracks, read_labels, read_tracks
from posefeed.errors import InputError
from posefeed.formats.tracks import holds_tracks, open_poses, open_tracks
from posefeed.writers.nwb import NwbWriter, import_nwb
from tests.cli.commands import command
from tests.marked_videos import write_marked
from tests.sleap_files import NAMES, export, sleap_labels, two_animals

sleap_io = pytest.importorskip("sleap_io")

SLEAP_FILES = ["day1.slp", "day1.analysis.h5", "day1.analysis.csv", "day1.nwb"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_tracks(points, individuals=("black", "white"), **more):
    return PoseTracks(
        keypoints=points,
        confidence=np.where(np.isnan(points[..., 0]), np.nan, 0.75),
        individuals=list(individuals),
        **{"frame_index": np.arange(len(points)), "keypoint_names": NAMES} | more,
    )


def with_gaps():
    points = two_animals()
    points[:3] = points[8:11] = points[12, 1] = points[14, 0, 2] = np.nan
    return points


def save(table, name):
    table.to_csv(name) if name.endswith(".csv") else table.to_hdf(name, key="df_with_missing")
    return name


@pytest.mark.parametrize("name", ["day1.csv", "day1.h5"])
@pytest.mark.parametrize("mark", [(-1, -1, -1), (0, 0, 0), (0, 0, 0.2), (-1, -1, 0), (39, 59, -1), (0, 0), (-1, -1)])
def test_a_mark_for_a_missing_point_is_no_point(name, mark):
    table = as_tracks(with_gaps()).to_dataframe()
    table = table if len(mark) == 3 else table.drop(columns="likelihood", level="coords")
    table = table.fillna(dict(zip(table.columns, mark * 6, strict=True)))
    np.testing.assert_array_equal(read_tracks(save(table, name)).keypoints, with_gaps())


def test_a_sure_point_in_the_corner_and_an_unsure_one_elsewhere_are_kept():
    tracks = as_tracks(two_animals())
    tracks.keypoints[0, 0, 0], tracks.confidence[1] = 0, 0
    np.testing.assert_array_equal(read_tracks(save(tracks.to_dataframe(), "day1.csv")).table(), tracks.table())


def test_unused_slots_do_not_become_tracks():
    points = np.pad(two_animals(), [(0, 0), (0, 8), (0, 0), (0, 0)], constant_values=np.nan)
    save(as_tracks(points, map("animal{}".format, range(10))).to_dataframe().fillna(-1), "day1.h5")
    command("track", "input=day1.h5", "output_dir=out")
    np.testing.assert_allclose(read_tracks("out/day1.csv").keypoints, two_animals())


@pytest.mark.parametrize("name", SLEAP_FILES)
def test_each_of_sleaps_formats_has_a_row_for_every_frame(name):
    path = export(sleap_labels(with_gaps()), Path(name))
    tracks = read_tracks(path)
    assert holds_tracks(path)
    assert (tracks.frame_index.tolist(), tracks.individuals) == (list(range(20)), ["black", "white"])
    np.testing.assert_array_equal(tracks.table(NAMES), as_tracks(with_gaps()).table())
    assert tracks.skeleton == ([] if path.suffix == ".csv" else [("nose", "neck")])


@pytest.mark.parametrize("name", SLEAP_FILES)
def test_each_of_sleaps_formats_is_smoothed_with_its_identities(name):
    command("smooth", f"input={export(sleap_labels(two_animals()), Path(name))}", "output_dir=out")
    tracks = read_tracks(next(Path("out/smoothed").glob("*.csv")))
    assert tracks.individuals == ["black", "white"]
    np.testing.assert_allclose(tracks.table(NAMES)[..., :2], two_animals(), atol=1)


def test_an_analysis_file_may_have_its_axes_in_any_order():
    sleap_io.save_analysis_h5(sleap_labels(with_gaps()), "standard.h5", preset="standard")
    with h5py.File(export(sleap_labels(with_gaps()), Path("old.h5")), "r+") as file:
        for part in (file, *file.values()):
            part.attrs.clear()
    for name in ("standard.h5", "old.h5"):
        np.testing.assert_array_equal(read_tracks(name).table(), as_tracks(with_gaps()).table())


def test_the_rows_go_on_to_the_videos_end_and_the_video_is_remembered():
    export(sleap_labels(with_gaps(), video="/elsewhere/day1.mp4", frame_count=25), Path("day1.slp"))
    export(sleap_labels(with_gaps(), video="/elsewhere/day1.mp4"), Path("day1.h5"))
    assert len(read_tracks("day1.slp")) == 25
    write_marked(Path("day1.mp4"), 25, codec="libx264", options={})
    assert len(read_tracks("day1.h5")) == 25
    for verb, table in (("track", "out/day1.csv"), ("smooth", "out/smoothed/day1.csv")):
        command(verb, "input=day1.slp", "output_dir=out")
        assert read_tracks(table).video.samefile("day1.mp4")


@pytest.mark.parametrize("name", ["day1.slp", "day1.h5"])
def test_tracks_that_share_a_name_stay_apart(name):
    points = np.full((20, 4, 3, 2), np.nan)
    points[:10, :2], points[10:, 2:] = two_animals()[:10], two_animals()[10:, ::-1]
    tracks = read_tracks(export(sleap_labels(points, ["track_0", "track_1"] * 2), Path(name)))
    assert tracks.individuals == ["track_0", "track_1", "track_0_2", "track_1_2"]
    np.testing.assert_array_equal(tracks.keypoints, points)


def test_a_correction_without_a_track_stays_in_its_predictions():
    labels, points = sleap_labels(two_animals()), two_animals()
    points[5, 1] += 3
    wrong = labels[5].instances[1]
    labels[5].instances.append(sleap_io.Instance.from_numpy(points[5, 1], labels.skeleton, from_predicted=wrong))
    np.testing.assert_array_equal(read_tracks(export(labels, Path("day1.slp"))).keypoints, points)


def test_a_pose_that_a_person_adds_is_of_the_animal_that_its_frame_lacks():
    labels = sleap_labels(two_animals())
    for frame, animal in ((5, 0), (6, 1)):
        labels[frame].instances[animal] = sleap_io.Instance.from_numpy(two_animals()[frame, animal], labels.skeleton)
    np.testing.assert_array_equal(read_tracks(export(labels, Path("day1.slp"))).keypoints, two_animals())


def test_another_tools_nwb_has_a_row_for_each_frame_whenever_its_clock_began():
    pynwb, ndx = import_nwb()
    file = pynwb.NWBFile(identifier="a", session_description="b", session_start_time=datetime.now(UTC))
    points, facts = two_animals()[:, 0], {"reference_frame": "corner", "starting_time": 12.5, "rate": 30.0}
    points[3, 1] = 0
    series = [ndx.PoseEstimationSeries(name=name, data=points[:, k], **facts) for k, name in enumerate(NAMES)]
    file.create_processing_module(name="poses", description="c").add(ndx.PoseEstimation(pose_estimation_series=series))
    with pynwb.NWBHDF5IO("day1.nwb", "w") as io:
        io.write(file)
    tracks, points[3, 1] = read_tracks("day1.nwb"), np.nan
    np.testing.assert_array_equal(tracks.table(NAMES)[:, 0, :, :2], points)
    np.testing.assert_allclose(tracks.time * 30, tracks.frame_index, atol=1e-6)
    assert (tracks.frame_index.tolist(), np.nanmin(tracks.confidence)) == (list(range(20)), 1)


def test_a_stray_instance_does_not_displace_the_only_track():
    path = export(sleap_labels(two_animals(), ["black", None]), Path("day1.slp"))
    np.testing.assert_array_equal(read_tracks(path).keypoints, two_animals()[:, :1])
    np.testing.assert_array_equal(open_poses(path).popitem()[1].keypoints, two_animals())


def test_only_poses_without_any_track_are_sent_to_the_tracker():
    with pytest.raises(InputError, match=r"has no tracks\. `posefeed track`"):
        read_tracks(export(sleap_labels(two_animals(), [None, None]), Path("day1.slp")))
    labels = sleap_labels(two_animals())
    labels[5].instances[1].track = labels.tracks[0]
    with pytest.raises(InputError, match=r"frame 5 has several .* black\. Give each its own track in SLEAP\.$"):
        read_tracks(export(labels, Path("day1.slp")))


@pytest.mark.parametrize("name", ["day1.slp", "day1.csv"])
def test_a_frame_number_that_no_video_has_is_refused(name):
    labels = sleap_labels(two_animals())
    labels[-1].frame_idx = 2_000_000_000
    log = command("track", f"input={export(labels, Path(name))}", "output_dir=out", status=1)
    assert "a frame has the number 2,000,000,000" in log


def test_our_own_nwb_reads_back():
    corner = np.broadcast_to([5.0, 6, 0.5], (20, 1, 3))
    more = {"keypoint_names": ["nose", "neck", "tail/tip"], "skeleton": [("neck", "tail/tip")]}
    frames = {"frame_index": np.arange(4, 44, 2), "time": np.arange(4, 44, 2) / 30}
    tracks = as_tracks(with_gaps(), ["m2", "m10"], unique_parts=["corner"], unique_points=corner, **more, **frames)
    NwbWriter().write(tracks, Path("day1.nwb"))
    back = read_tracks("day1.nwb")
    pd.testing.assert_frame_equal(back.to_dataframe(), tracks.to_dataframe())
    np.testing.assert_allclose(back.time, tracks.time)
    assert back.skeleton == tracks.skeleton


def test_one_named_animal_keeps_its_name():
    table = as_tracks(two_animals()).to_dataframe().drop(columns="white", level="individuals")
    command("smooth", f"input={save(table, 'day1.csv')}", "output_dir=out")
    command("convert", "input=day1.csv", "to=[csv,h5,slp,nwb]", "frames_per_second=30", "output_dir=made")
    for path in ("out/smoothed/day1.csv", "made/day1.csv", "made/day1.h5", "made/day1.slp", "made/day1.nwb"):
        assert read_tracks(path).to_dataframe().columns.tolist() == table.columns.tolist()


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("time,x1,y1,x2,y2\n0,1,2,3,4\n", "idtracker.ai's table"),
        ("nose_x,nose_y,nose_z,nose_score,fnum\n1,2,3,1,0\n", "3D points in Anipose's layout"),
        ("scorer,s,s,s\nbodyparts,a,a,a\ncoords,x,y,z\n0,1,2,3\n", "3D points in DeepLabCut's layout"),
        (",x,y,h,w\n0,1,2,3,4\n", "a table of boxes"),
        (",nose,tail\n0,1.0,1.0\n", "some other table"),
    ],
)
def test_other_tables_are_named_for_what_they_are(text, name):
    Path("day1.csv").write_text(text)
    assert not holds_tracks(Path("day1.csv"))
    with pytest.raises(InputError, match=name):
        open_tracks("day1.csv")


@pytest.mark.parametrize("name", SLEAP_FILES)
def test_a_file_that_is_cut_short_is_still_taken_for_tracks_and_gets_an_error(name):
    path = export(sleap_labels(two_animals()), Path(name))
    path.write_bytes(path.read_bytes()[:-20])
    assert holds_tracks(path)
    with pytest.raises(InputError, match=name):
        read_tracks(path)


def label_table(scorer, rows, shift=0):
    columns = pd.MultiIndex.from_product([[scorer], NAMES, ["x", "y"]], names=["scorer", "bodyparts", "coords"])
    images = [f"labeled-data/day1/img{row}.png" for row in rows]
    return pd.DataFrame(two_animals()[rows, 0].reshape(-1, 6) + shift, images, columns)


@pytest.mark.parametrize("name", ["labels.csv", "labels.h5"])
def test_the_labels_of_two_scorers_are_one_set_unless_they_disagree(name):
    save(pd.concat([label_table("lab", [0, 1, 2]), label_table("student", [2, 3, 4, 5])], axis=1), name)
    np.testing.assert_array_equal(read_labels(name).keypoints, two_animals()[:6, 0])
    save(pd.concat([label_table("lab", [0, 1, 2]), label_table("student", [2, 3], shift=4)], axis=1), name)
    with pytest.raises(InputError, match=r"scorers 'lab' and 'student' put nose of .*img2"):
        read_labels(name)


def test_the_tables_of_one_h5_file_are_one_unless_they_disagree():
    pd.DataFrame({"age": [3.0]}).to_hdf("labels.h5", key="about")
    label_table("lab", [0, 1, 5]).to_hdf("labels.h5", key="df_with_missing")
    label_table("lab", [0, 1, 2, 3, 4]).iloc[:, ::-1].to_hdf("labels.h5", key="keypoints", format="table")
    np.testing.assert_array_equal(read_labels("labels.h5").with_keypoints(NAMES).keypoints, two_animals()[:6, 0])
    label_table("lab", [1], shift=4).to_hdf("labels.h5", key="df_with_missing")
    with pytest.raises(InputError, match="tables 'keypoints' and 'df_with_missing' put"):
        read_labels("labels.h5")

    table = as_tracks(two_animals()).to_dataframe()
    table[:5].to_hdf("day1.h5", key="first")
    table[5:].to_hdf("day1.h5", key="second")
    pd.testing.assert_frame_equal(read_tracks("day1.h5").to_dataframe(), table)
