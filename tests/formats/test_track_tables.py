import numpy as np
import pandas as pd
import pytest

from posefeed.formats import limits
from posefeed.formats.track_tables import one_animal_blocks, track_blocks
from posefeed.tracks import PoseTracks

WRITERS = {
    "a.csv": pd.DataFrame.to_csv,
    "semicolons.csv": lambda table, path: table.to_csv(path, sep=";", decimal=",", encoding="utf-16"),
    "table.h5": lambda table, path: table.to_hdf(path, key="df_with_missing", format="table"),
    "fixed.h5": lambda table, path: table.to_hdf(path, key="df_with_missing"),
}


def random_tracks(*individuals):
    values = np.random.default_rng(0).uniform(0, 1, (25, len(individuals), 2, 3))
    values[3, 0, 1] = np.nan
    return PoseTracks(
        keypoints=100 * values[..., :2],
        confidence=values[..., 2],
        frame_index=np.arange(25),
        keypoint_names=["nose", "tail"],
        individuals=list(individuals),
    )


@pytest.mark.parametrize("individuals", [["animal"], ["ann", "bob"]])
@pytest.mark.parametrize("name", WRITERS)
def test_blocks_make_up_the_table_however_large_it_is(tmp_path, monkeypatch, name, individuals):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
    tracks = random_tracks(*individuals)
    WRITERS[name](tracks.to_dataframe(), tmp_path / name)
    blocks = list(track_blocks(tmp_path / name, frames=10))
    assert [len(block) for block in blocks] == [10, 10, 5]
    pd.testing.assert_frame_equal(pd.concat(block.to_dataframe() for block in blocks), tracks.to_dataframe())


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("25,junk,1,1,1,1,1", "nose x is 'junk'"),
        ("a.png,1,1,1,1,1,1", "'a.png' is not a frame"),
        ("25,1e9", "a number"),
    ],
)
@pytest.mark.parametrize("frames", [5, 10], ids=["block_of_its_own", "in_a_block"])
def test_a_bad_last_row(tmp_path, row, message, frames):
    (path := tmp_path / "a.csv").write_text(random_tracks("animal").to_dataframe().to_csv() + row + "\n")
    with pytest.raises(ValueError, match=rf"a\.csv, line 29: {message}"):
        list(track_blocks(path, frames=frames))


def test_unique_body_parts_are_no_second_animal(tmp_path, caplog):
    table = random_tracks("ann", "single").to_dataframe()
    table.to_csv(tmp_path / "two.csv")
    with pytest.raises(ValueError, match=r"two\.csv holds 2 individuals"):
        next(one_animal_blocks(tmp_path / "two.csv"))

    table.iloc[:, [0, 1, 2, 9, 10, 11]].to_csv(tmp_path / "one.csv")
    (block,) = one_animal_blocks(tmp_path / "one.csv")
    assert (block.individuals, block.keypoint_names) == (["ann"], ["nose"])
    assert "left out: tail" in caplog.text
