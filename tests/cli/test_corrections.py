"""What a person has corrected is used, keeps what its original knew, and is never put out of the way unasked."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from posefeed import read_tracks
from tests.cli.commands import REPOSITORY, command, predict
from tests.cli.test_choosing_inputs import names_in, proofread
from tests.cli.test_results_are_kept import earlier, first_x, record_over, save_tracks
from tests.marked_videos import write_marked


@pytest.fixture
def proofread_slp(trained):
    write_marked("rec.mp4", 20)
    predict(trained, "rec.mp4", "writers=[csv,slp,h5]", "postprocess=smooth", "stop=10")
    proofread("out/rec.slp", 5)
    return Path("out/rec.slp").read_bytes()


def test_its_table_is_replaced_only_when_asked(trained, proofread_slp):
    assert "rec.slp has been changed by hand" in predict(trained, "rec.mp4", status=1)
    predict(trained, "rec.mp4", "overwrite=true")
    assert earlier()["rec.slp",] == proofread_slp


def test_a_copy_of_it_does_not_pass_for_the_next_recordings(trained, proofread_slp):
    predict(trained, "rec.mp4", "output_dir=other")
    Path("other/rec.slp").write_bytes(proofread_slp)
    record_over("rec.mp4")
    predict(trained, "rec.mp4", "output_dir=other")
    assert earlier("other")["rec.slp",] == proofread_slp


def test_its_results_keep_their_names_in_a_moved_folder_and_outlast_a_repeated_command(trained, proofread_slp):
    shutil.move("out", "new")
    command("convert", "input=new", "to=h5", "output_dir=new")
    command("smooth", "input=new", "output_dir=new")
    assert names_in("new") == ["rec.csv", "rec.h5", "rec.slp"]
    assert first_x("new/rec.h5") == pytest.approx(first_x("new/rec.csv") + 5, abs=0.01)
    smoothed = Path("new/smoothed/rec.csv").read_bytes()
    predict(trained, "rec.mp4", "postprocess=smooth", "stop=10", "output_dir=new")
    assert Path("new/smoothed/rec.csv").read_bytes() == smoothed


def test_a_sleap_file_gets_back_its_unique_body_parts():
    release = REPOSITORY / "tests/releases/8915c18"
    predict(release / "animals", release / "darts.mp4", "animals=2", "writers=[csv,slp]")
    table, sleap = read_tracks("out/darts.csv"), read_tracks("out/darts.slp")
    assert list(sleap.unique_parts) == ["feeder"]
    np.testing.assert_array_equal(sleap.unique_points, table.unique_points)


def test_a_corrected_csv_keeps_its_video_and_its_times(trained):
    write_marked("rec.mp4", 5)
    predict(trained, "rec.mp4")
    before = read_tracks("out/rec.csv")
    pd.read_csv("out/rec.csv", header=[0, 1, 2], index_col=0).round(1).to_csv("out/rec.csv")
    after = read_tracks("out/rec.csv")
    assert (after.video, after.time.tolist()) == (before.video, before.time.tolist())


def test_a_table_that_is_converted_again_takes_its_own_results_aside():
    for shift in (0, 5):
        save_tracks("poses/rec.csv", shift)
        command("convert", "input=poses/rec.csv", "to=csv", "output_dir=out")
        if not shift:
            command("convert", "input=out", "to=h5", "output_dir=out")
            command("smooth", "input=out", "output_dir=out")
    assert earlier().keys() == {("rec.csv",), ("rec.h5",), ("smoothed", "rec.csv"), ("smoothed", "rec.json")}
