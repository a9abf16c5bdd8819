import numpy as np
import pytest

from posefeed import read_tracks
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError
from posefeed.formats.records import Record
from posefeed.jobs.tables import GrowingTable
from posefeed.tracks import Columns, PoseTracks

POINTS = np.array([[[1, 2, 0.5]], [[np.nan, np.nan, 0.25]], [[3, 4, np.nan]]])
TRACKS = PoseTracks.of_points(POINTS, Columns(["nose"]), range(3))


def table_in(folder, model="a"):
    return GrowingTable(OutputFolder(folder), "day", Record(identity={"model": model}))


def written(folder, blocks=(TRACKS,)):
    table = table_in(folder)
    table.open()
    for block in blocks:
        table.append(block)
    table.finish()
    return table


def test_a_table_reads_back_as_it_was_written_even_after_an_empty_block(tmp_path):
    table = written(tmp_path, [TRACKS.rows(slice(0)), TRACKS])
    np.testing.assert_array_equal(read_tracks(table.path).points(), POINTS)


def test_a_prediction_whose_record_is_gone_is_not_replaced(tmp_path):
    written(tmp_path).path.with_suffix(".json").unlink()
    with pytest.raises(InputError, match=r"day\.csv exists"):
        table_in(tmp_path, "b").check_nothing_is_lost()


def test_a_prediction_that_was_cut_short_is_not_finished(tmp_path):
    table = written(tmp_path)
    assert table.is_finished
    table.path.write_bytes(table.path.read_bytes()[:-10])
    assert not table.is_finished
