import numpy as np

from posefeed.formats.spool import ReadOnce
from posefeed.formats.tracks import open_tracks
from posefeed.tracks import BLOCK_FRAMES, joined
from tests.generated_tracks import seen, wandering


def test_tracks_that_were_read_once_need_their_file_no_more_and_leave_none(tmp_path):
    tracks, path = seen(wandering(BLOCK_FRAMES + 5)), tmp_path / "day.csv"
    tracks.to_dataframe().to_csv(path)
    kept = ReadOnce(open_tracks(path), tmp_path)
    assert [len(block) for block in kept.blocks()] == [BLOCK_FRAMES, 5]
    path.unlink()
    again = joined(list(kept.blocks()))
    np.testing.assert_allclose(again.table(), tracks.table())
    assert (again.keypoint_names, again.time) == (tracks.keypoint_names, None)
    del kept
    assert not list(tmp_path.iterdir())
