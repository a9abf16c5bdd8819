import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from posefeed.video.plan import predict_plan, sample_plan, train_plan, unread_spans

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
counts = st.lists(st.integers(1, 120), min_size=1, max_size=4)
lengths, margins = st.integers(5, 24), st.sampled_from([0, 2])


@quick
@given(counts, lengths, margins)
def test_predicting_decodes_and_validates_every_frame_once_in_order(counts, length, margin):
    windows = predict_plan(counts, length, margin)
    everything = [(video, frame) for video, count in enumerate(counts) for frame in range(count)]
    assert [(w.video, frame) for w in windows for frame in w.frames[w.valid]] == everything
    assert [
        (w.video, frame) for w, span in zip(windows, unread_spans(windows), strict=True) for frame in span
    ] == everything
    for window in windows:
        for row in np.flatnonzero(window.valid):
            context = np.arange(-margin, margin + 1) + window.frames[row]
            assert (
                window.frames[row - margin : row + margin + 1].tolist()
                == context.clip(0, window.frame_count - 1).tolist()
            )


@quick
@given(counts, lengths, margins, st.integers(1, 4), st.integers(0, 5))
def test_ranks_get_equally_many_windows_that_share_no_frame(counts, length, margin, ranks, epoch):
    plans = [
        train_plan(counts, length, margin, seed=1, epoch=epoch, rank=rank, world_size=ranks) for rank in range(ranks)
    ]
    assert {len(plan) for plan in plans} == {len(train_plan(counts, length, margin, seed=2, epoch=0)) // ranks}
    shown = [(window.video, frame) for plan in plans for window in plan for frame in window.span]
    assert len(shown) == len(set(shown))
    for window in (window for plan in plans for window in plan):
        assert window.valid.any()
        assert len(window.span) == length or window.frame_count < length


@pytest.mark.parametrize("count", [17, 64, 65, 100])
def test_offsets_change_every_epoch_and_reach_every_frame(count):
    plans = [train_plan([count], 16, 0, seed=0, epoch=epoch) for epoch in range(40)]
    offsets = [min(window.start for window in plan) for plan in plans]
    assert np.diff(offsets).all()
    assert {frame for plan in plans for window in plan for frame in window.span} == set(range(count))


def test_windows_are_shuffled_by_the_seed():
    def starts(seed):
        return [window.start for window in train_plan([400], 8, 0, seed=seed, epoch=0)]

    assert starts(0) == starts(0) != starts(1)
    assert starts(0) != sorted(starts(0))


def test_sample_batches():
    def plan(count, **options):
        return sample_plan(count, 4, **{"shuffle": False, "drop_last": False, "seed": 0, "epoch": 0} | options)

    assert plan(6) == [[0, 1, 2, 3], [4, 5]]
    assert plan(6, drop_last=True) == [[0, 1, 2, 3]]
    assert plan(2, drop_last=True) == [[0, 1]]
    assert [plan(5, rank=rank, world_size=2) for rank in (0, 1)] == [[[0, 2, 4]], [[1, 3, 0]]]
    first, second = (np.concatenate(plan(20, shuffle=True, epoch=epoch)).tolist() for epoch in (0, 1))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(20))
