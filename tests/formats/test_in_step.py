import numpy as np
import pytest

from posefeed.errors import InputError
from posefeed.formats.in_step import in_step
from posefeed.tracks import BLOCK_FRAMES, PoseTracks, joined


def numbered(frames):
    """Tracks whose x and y are the frame's number."""
    frames = np.array(frames)
    return PoseTracks(
        keypoints=np.tile(frames[:, None, None, None], 2).astype(float),
        confidence=np.ones((len(frames), 1, 1)),
        frame_index=frames,
        time=frames / 25,
        keypoint_names=["nose"],
    )


@pytest.mark.parametrize(
    "others", [range(7, 50), range(BLOCK_FRAMES + 3, 3 * BLOCK_FRAMES), range(1, 3 * BLOCK_FRAMES, 3), [5]]
)
def test_rows_are_matched_by_their_numbers(others):
    views = [numbered(range(BLOCK_FRAMES + 10)), numbered(others)]
    frames = np.union1d(*(view.frame_index for view in views))
    for view, blocks in zip(views, zip(*in_step(views), strict=True), strict=True):
        assert {len(block) for block in blocks[:-1]} == {BLOCK_FRAMES}
        found = joined(blocks)
        np.testing.assert_array_equal(found.frame_index, frames)
        np.testing.assert_allclose(found.time, frames / 25)
        expected = np.where(np.isin(frames, view.frame_index), frames, np.nan)
        np.testing.assert_array_equal(found.keypoints[:, 0, 0, 0], expected)


def test_every_view_must_be_in_order():
    with pytest.raises(InputError, match="frame 1 is repeated or out of order"):
        list(in_step([numbered(range(3)), numbered([0, 2, 1])]))
