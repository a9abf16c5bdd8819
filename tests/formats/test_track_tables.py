import numpy as np
import pandas as pd
import pytest

from posefeed.formats import text
from posefeed.formats.tracks import open_tracks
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
    monkeypatch.setattr(text, "MAX_FILE_BYTES", 100)
    tracks = random_tracks(*individuals)
    WRITERS[name](tracks.to_dataframe(), tmp_path / name)
    blocks = list(open_tracks(tmp_path / name).read_blocks(10))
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
    (path := tmp_path / "a.csv").write_text(random_tracks("animal").to_dataframe().to_csv() + row + "\n", newline="")
    with pytest.raises(ValueError, match=rf"a\.csv, line 29: {message}"):
        list(open_tracks(path).read_blocks(frames))


def test_unique_body_parts_are_no_second_animal(tmp_path):
    table = random_tracks("ann", "single").to_dataframe()
    table.to_csv(tmp_path / "two.csv")
    assert open_tracks(tmp_path / "two.csv").individuals == ["ann", "single"]

    table.iloc[:, [0, 1, 2, 9, 10, 11]].to_csv(tmp_path / "one.csv")
    tracks = open_tracks(tmp_path / "one.csv")
    assert (tracks.individuals, tracks.keypoint_names, tracks.unique_parts) == (["ann"], ["nose"], ["tail"])


@pytest.mark.parametrize("odd_row", [0, 9, 10, 24])
@pytest.mark.parametrize(("old", "new"), [("\n", "\n\n,,,\n"), (",", ", "), ("\n", ",,\n"), ("\n", "")])
def test_a_row_that_pandas_cannot_take_changes_no_value_and_no_block(tmp_path, odd_row, old, new):
    tracks = random_tracks("animal")
    lines = tracks.to_dataframe().to_csv().splitlines(keepends=True)
    at = 3 + odd_row if new else -1
    lines[at] = lines[at].replace(old, new)
    (tmp_path / "a.csv").write_text("".join(lines))
    blocks = list(open_tracks(tmp_path / "a.csv").read_blocks(10))
    assert [len(block) for block in blocks] == [10, 10, 5]
    np.testing.assert_allclose(np.concatenate([block.table() for block in blocks]), tracks.table(), rtol=1e-12)
