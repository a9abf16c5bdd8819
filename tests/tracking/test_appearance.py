"""Keeping who is who by the animals' looks, and giving them the same names in every video."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from posefeed import read_tracks
from posefeed.formats.labels import Labels
from posefeed.tracking.names import known_from_labels, named_after
from posefeed.tracking.tracker import MotionTracker, Tracker
from tests.cli.commands import command
from tests.marked_animals import MARKS, NAMES, as_poses, hiding, picture
from tests.tracking.animals import assert_same_tracks


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("count", "animals"), [(2, 2), (3, None), (5, 5)])
def test_marked_animals_that_hide_together_are_themselves_again(count, animals):
    poses = as_poses(truth := hiding(count, 8, seed=count), Path("day.mp4"))
    assert_same_tracks(Tracker()(poses, animals)[0].keypoints, truth)
    with pytest.raises(AssertionError):
        assert_same_tracks(MotionTracker()(poses, animals)[0].keypoints, truth)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("count", [2, 3])
def test_animals_that_look_alike_are_left_to_their_motion(count, seed):
    truth = hiding(count, 6, seed, in_any_order=False)
    assert_same_tracks(Tracker()(as_poses(truth, Path("day.mp4"), MARKS[:1] * count), count)[0].keypoints, truth)


def test_proportions_tell_animals_apart_without_a_video():
    truth = hiding(2, 8)
    truth[:, 0, 1] = 0.8 * truth[:, 0, 1] + 0.2 * truth[:, 0, 0]
    assert_same_tracks(Tracker()(as_poses(truth), 2)[0].keypoints, truth)


@pytest.mark.parametrize("order", [1, -1], ids=["as it is", "back to front"])
def test_a_track_does_not_move_onto_a_second_pose_of_another_animal(order):
    truth = hiding(2, 1)[:70]
    seen = truth.copy()
    seen[25:45, 1] = truth[25:45, 0, ::order] + 1
    poses = as_poses(truth).replace(keypoints=seen, confidence=np.tile([[0.9], [0.8]], (70, 1, 3)))
    truth[25:45, 1] = np.nan
    assert_same_tracks(Tracker()(poses, 2)[0].keypoints, truth, atol=1.1)


def saved(name, truth, **options):
    as_poses(truth, Path(f"{name}.mp4"), **options).to_dataframe().to_csv(f"{name}.csv")
    return f"input={name}.csv", f"video={name}.mp4", "output_dir=out"


def test_a_reference_gives_each_animal_the_same_name_in_another_video():
    first = hiding(3, 8)
    command("track", *saved("monday", first))
    order = (
        np.isclose(read_tracks("out/monday.csv").keypoints[0, :, None], first[0], atol=1e-3).all(axis=(2, 3)).argmax(1)
    )
    for seed in (1, 2):
        command("track", *saved(f"day{seed}", truth := hiding(3, 8, seed)), "reference=out/monday.csv")
        np.testing.assert_allclose(read_tracks(f"out/day{seed}.csv").keypoints, truth[:, order], atol=1e-3)
    Path("fix.csv").write_text("frame,animal,other\n0,animal1,animal2\n")
    again = "track", "input=day2.csv", "video=day2.mp4", "output_dir=out", "corrections=fix.csv"
    command(*again, "reference=out/monday.csv")
    command(*again, "reference=out/day1.csv", "overwrite=true")
    command("track", "input=day1.csv", "output_dir=out", "reference=out/day1.csv", "overwrite=true")
    np.testing.assert_allclose(read_tracks("out/day2.csv").keypoints, truth[:, order[[1, 0, 2]]], atol=1e-3)
    np.testing.assert_allclose(read_tracks("out/day1.csv").keypoints, hiding(3, 8, 1)[:, order], atol=1e-3)
    short = saved("short", truth[:50])[1]
    assert "has 50 frames, but" in command("track", "input=day1.csv", short, status=1)
    assert "Give it as video=FILE" in command("track", "input=day1.csv", "reference=out/monday.csv", status=1)
    assert "cannot be found" in command("track", *saved("day3", truth), "reference=monday.csv", status=1)


@pytest.mark.parametrize("are_identities", [True, False])
def test_the_labels_names_are_used_only_if_their_looks_bear_them_out(are_identities):
    random, truth = np.random.default_rng(0), hiding(3, 8)
    labelled, paths, names = truth[5::40], [], []
    for number, poses in enumerate(labelled):
        Image.fromarray(picture(poses)).save(path := Path(f"img{number}.png").absolute())
        paths += [path] * 3
        names += ["ann", "bob", "cy"] if are_identities else random.permutation(["ann", "bob", "cy"]).tolist()
    labels = Labels.from_arrays(NAMES, paths, labelled.reshape(-1, 3, 2))
    instances = [replace(each, individual=name) for each, name in zip(labels.instances, names, strict=True)]
    known = known_from_labels(replace(labels, instances=instances))
    assert list(known) == (["ann", "bob", "cy"] if are_identities else [])
    if known:
        named = named_after(Tracker()(as_poses(other := hiding(3, 8, seed=1), Path("day.mp4")), 3)[0], known)
        assert named.individuals == ["ann", "bob", "cy"]
        np.testing.assert_allclose(named.keypoints, other)
