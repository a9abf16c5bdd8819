import threading
import time

import numpy as np
import pytest

from posefeed import OneEuroFilter
from posefeed.inference.live.stream import newest_only
from posefeed.tracking.live import LiveIdentities


def test_a_slow_consumer_gets_the_newest_item_and_always_the_last():
    asked, delivered, buffer = threading.Semaphore(0), threading.Semaphore(0), np.zeros(1)

    def camera():
        for burst in ([0], [1, 2, 3], [4, 5]):
            for buffer[0] in burst:
                yield buffer
            delivered.release()
            asked.acquire()

    taken = []
    for number, item in newest_only(camera()):
        if not taken:
            delivered.acquire()
        asked.release()
        if number < 5:
            delivered.acquire()
        taken.append((number, item[0]))
    assert taken == [(0, 0), (3, 3), (5, 5)]


def test_a_cameras_error_reaches_the_consumer_and_closing_stops_the_reader():
    def broken():
        yield 0
        raise OSError("unplugged")

    with pytest.raises(OSError, match="unplugged"):
        list(newest_only(broken()))
    endless = newest_only(iter(lambda: time.sleep(0.001), 1))
    next(endless)
    endless.close()
    assert "posefeed-camera" not in [thread.name for thread in threading.enumerate()]


def test_the_filter_steadies_a_resting_point_and_keeps_up_with_a_fast_one():
    truth = np.stack([np.zeros(200), 15.0 * np.arange(200)], axis=1)[..., None] * [1, 0]
    seen, smooth = truth + np.random.default_rng(0).normal(0, 1, truth.shape), OneEuroFilter()
    seen[100] = np.nan
    errors = np.linalg.norm([smooth(number, points) for number, points in enumerate(seen)] - truth, axis=-1)
    assert np.isnan(errors).any(axis=1).nonzero()[0].tolist() == [100]
    assert np.nanmean(errors[:, 0]) < 0.6
    assert np.nanmean(errors[:, 1]) < 3


def test_identities_survive_a_crossing_a_gap_dropped_frames_and_a_false_pose():
    body, random = np.array([[-8.0, 0, 0], [8, 0, 0]]), np.random.default_rng(0)
    identify, names = LiveIdentities(2, 2, 40), None
    for frame in (number for number in range(60) if number % 7 != 6):
        truth = np.array([np.add(body, (3 * frame, 50, 0.9)), np.add(-body, (180 - 3 * frame, 53, 0.9))])
        truth[1] *= np.nan if 40 < frame < 45 else 1
        found = identify(frame, np.concatenate([truth[random.permutation(2)], [np.add(body, (500, 400, 0.4))]]))
        names = np.argsort(found[:, 0, 0]) if names is None else names
        np.testing.assert_array_equal(found[names], truth)


@pytest.mark.parametrize("count", [1, 2])
def test_a_fast_animal_keeps_its_row(count):
    identify = LiveIdentities(count, 1, 64)
    assert [identify(frame, np.array([[[40.0 * frame, 0, 0.9]]]))[0, 0, 0] for frame in range(4)] == [0, 40, 80, 120]


def test_a_sure_animal_takes_over_from_a_stain():
    identify, found = LiveIdentities(1, 1, 64), np.array([[[300.0, 0, 0.9]], [[0, 0, 0.2]]])
    identify(0, found[1:])
    assert identify(1, found)[0, 0, 0] == 300
