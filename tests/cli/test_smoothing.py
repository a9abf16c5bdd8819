from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import posefeed
from posefeed.jobs.derived import ensemble_name
from posefeed.jobs.tables import GrowingTable
from posefeed.pipelines import clips
from posefeed.tracks import BLOCK_FRAMES
from tests.cli.commands import command, like, predict, read, train
from tests.generated_tracks import errors, seen, wandering


def smooth(source, *overrides, **options):
    return command("smooth", f"input={source}", "output_dir=out", *overrides, **options)


def saved(tracks, path):
    tracks.to_dataframe().to_csv(path)
    return path


def test_predicting_keeps_the_raw_file_and_adds_smoothed_tracks_with_deviations(project, trained):
    predict(trained, project / "videos")
    raw = Path("out/clip.csv").read_bytes(), Path("out/clip.csv").stat().st_mtime_ns
    assert "for the candidates" in predict(trained, project / "videos", "postprocess=smooth")
    assert (Path("out/clip.csv").read_bytes(), Path("out/clip.csv").stat().st_mtime_ns) == raw
    assert Path("out/smoothed/clip.csv").read_bytes().splitlines()[:3] == raw[0].splitlines()[:3]
    tracks, smoothed = posefeed.read_tracks("out/clip.csv"), posefeed.read_tracks("out/smoothed/clip.csv")
    np.testing.assert_allclose(tracks.candidates[..., 0, :3], tracks.table(), atol=1e-4)
    assert np.nanmin(smoothed.std) > read(trained / "metrics.json")["confidence"]["error"]
    np.testing.assert_array_equal(smoothed.time, tracks.time)
    assert "skipped" in predict(trained, project / "videos", "postprocess=smooth")

    later = Path("out/smoothed/clip.csv").read_bytes()
    predict(trained, project / "videos", "postprocess=smooth", "output_dir=at_once")
    command("smooth", "input=at_once/clip.csv", "output_dir=by_command")
    assert later == Path("at_once/smoothed/clip.csv").read_bytes() == Path("by_command/smoothed/clip.csv").read_bytes()


def test_candidates_that_a_kill_cut_short_are_completed(project, trained):
    predict(trained, project / "videos", "postprocess=smooth")
    (file,) = Path("out/candidates/clip").iterdir()
    whole = file.read_bytes()
    assert np.load(file).shape == (40, 3, 5, 4)
    file.write_bytes(whole[: len(whole) * 9 // 10])
    predict(trained, project / "videos", "postprocess=smooth")
    assert file.read_bytes() == whole


def test_another_tools_files_with_several_animals_and_a_bad_one_between():
    truth, first, second = wandering(), seen(wandering()), seen(wandering() + 50, seed=1)
    both = {name: np.hstack([getattr(each, name) for each in (first, second)]) for name in ("keypoints", "confidence")}
    saved(first.replace(**both, individuals=["=ann", "bob"]), "pair.a=1.csv")
    saved(seen(truth, frame_index=np.arange(300)[::-1]), "backwards.csv")
    log = smooth("[backwards.csv,pair.a=1.csv]", "postprocess.model_error=1", status=1)
    assert "backwards.csv: frame 298 is repeated or out of order" in log
    assert "'=ann" in Path("out/smoothed/pair.a=1.csv").read_text()
    found = posefeed.read_tracks("out/smoothed/pair.a=1.csv")
    assert found.individuals == ["=ann", "bob"]
    assert np.abs(found.keypoints - np.stack([truth, truth + 50], axis=1)).mean() < 0.5
    assert pd.read_csv("out/smoothed/std/pair.a=1.csv", header=[0, 1, 2, 3], index_col=0).shape == (300, 8)


def test_another_tools_file_has_no_deviations_unless_its_error_is_given():
    assert "postprocess.model_error" in smooth(saved(seen(wandering(50)), "a.csv"))
    assert not Path("out/smoothed/std").exists()
    assert posefeed.read_tracks("out/smoothed/a.csv").std is None
    smooth("a.csv", "postprocess.model_error=2")
    assert posefeed.read_tracks("out/smoothed/a.csv").std.min() > 2


def test_it_is_done_again_only_when_something_has_changed_and_replaces_nobodys_file():
    saved(seen(wandering()), "a.csv")
    assert [smooth("a.csv", *more).split()[-2] for more in ([], [], ["postprocess.max_gap=2"])] == [
        "done",
        "skipped",
        "done",
    ]
    Path("out/smoothed/a.csv").write_text("mine")
    assert "has been changed" in smooth("a.csv", status=1)
    assert Path("out/smoothed/a.csv").read_text() == "mine"
    assert "would replace its own input" in smooth("out/smoothed/a.csv", "overwrite=true", status=1)


def test_it_continues_after_a_kill_and_ends_with_the_same_files(monkeypatch):
    def die_within_the_second_block(table, block):
        if table.rows:
            with table.partial.open("a") as file:
                file.write("2048,1.")
            raise KeyboardInterrupt
        usual(table, block)

    saved(seen(wandering(BLOCK_FRAMES + 100, 1)), "a.csv")
    with monkeypatch.context() as patch:
        usual = GrowingTable.append
        patch.setattr(GrowingTable, "append", die_within_the_second_block)
        smooth("a.csv", "postprocess.model_error=1", status=130)
    assert not Path("out/smoothed/a.csv").exists()
    assert "continuing after 2,048" in smooth("a.csv", "postprocess.model_error=1")
    smooth("a.csv", "postprocess.model_error=1", "output_dir=unbroken")
    for name in ("smoothed/a.csv", "smoothed/std/a.csv"):
        assert Path("out", name).read_bytes() == Path("unbroken", name).read_bytes()


def test_an_ensemble_of_files_outvotes_a_member_that_is_lost_for_long():
    Path("members").mkdir()
    members = [seen(truth := wandering(), seed=seed) for seed in range(3)]
    members[0].keypoints[100:200] += 70
    for seed, member in enumerate(members):
        saved(member, f"members/day.rng={seed}.csv")
    smooth("members", "ensemble=true")
    assert errors(posefeed.read_tracks("out/smoothed/day.csv"), truth).max() < 2
    saved(seen(wandering(299)), "members/day.rng=3.csv")
    smooth("members", "ensemble=true")
    assert errors(posefeed.read_tracks("out/smoothed/day.csv"), truth).max() < 2
    assert "two files or more" in smooth("members/day.rng=3.csv", "ensemble=true", status=1)


@pytest.mark.parametrize(
    ("stems", "name"),
    [(["a/day 1", "b/day 1"], "day 1"), (["day_s1", "day_s2"], "day"), (["one", "other"], "ensemble")],
)
def test_an_ensembles_name(stems, name):
    assert ensemble_name([Path(f"{stem}.csv") for stem in stems]) == name


def test_views_of_real_flies_agree_better_when_smoothed_together(real_data):
    def reprojection_error(folder):
        source, calibration = f"input={folder}/smoothed", f"calibration={real_data}/fly-3d/calibration.toml"
        command("triangulate", source, calibration, f"output_dir={folder}")
        return np.nanmean(pd.read_csv(f"{folder}/fly4_3d.csv").filter(like="_error"))

    smooth(real_data / "fly-3d", "views=[Cam-A,Cam-B,Cam-C]")
    smooth(real_data / "fly-3d", "output_dir=apart")
    assert reprojection_error("out") < reprojection_error("apart")


@pytest.mark.slow
def test_a_sweeps_folder_is_an_ensemble_that_decodes_each_frame_once(project, trained, monkeypatch):
    for seed in range(2):
        train(project, f"sweep/{seed}", *like(trained), f"seed={seed}", "optimizer.lr=1e-4", steps=3)
    video, decoded, usual = project / "videos/clip.MP4", [], clips.resample
    members = [posefeed.Predictor.load(f"sweep/{seed}", runtime="torch").predict_video(video) for seed in range(2)]
    monkeypatch.setattr(clips, "resample", lambda *arguments: decoded.append(1) or usual(*arguments))
    predict("sweep", video, "postprocess=smooth", "decoder=pyav")
    assert len(decoded) == 40
    found, record = posefeed.read_tracks("out/clip.csv"), read("out/clip.json")
    np.testing.assert_allclose(found.keypoints[2:, 0], (members[0].keypoints + members[1].keypoints)[2:] / 2, atol=0.3)
    assert np.median(found.candidates[..., 0, 3]) > 0
    assert len(record["model"]["members"]) == 2
    assert "skipped" in predict("[sweep/1,sweep/0]", video, "postprocess=smooth")

    train(project, "small", "image_size=[32,32]")
    assert "must have the same image size" in predict("[sweep/0,small]", video, status=1)
    Path("sweep/1/metrics.json").unlink()
    assert "sweep/1 has not finished" in predict("sweep", video, status=1)


def test_other_recordings_are_neither_replaced_nor_averaged():
    for seed, day in enumerate(["day1", "day2"]):
        Path(day).mkdir()
        saved(seen(wandering(), seed=seed), f"{day}/cam.csv")
        saved(seen(wandering()), f"{day}DLC_resnet50_taskshuffle1_100.csv")
    smooth("day1/cam.csv")
    first = Path("out/smoothed/cam.csv").read_bytes()
    smooth("day2/cam.csv")
    assert Path("out/smoothed/cam.csv").read_bytes() == first != Path("out/smoothed/day2_cam.csv").read_bytes()
    assert "these files are of day1, day2" in smooth(".", "ensemble=true", status=1)
