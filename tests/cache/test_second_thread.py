import multiprocessing
import threading
import time

import pytest

from posefeed.cache.second_thread import run_ahead
from tests.platforms import needs_fork


def assert_two_calls_overlap():
    done = threading.Event()
    assert list(run_ahead([lambda: done.wait(20), done.set])) == [True, None]


@pytest.mark.filterwarnings("ignore:.*fork")
@needs_fork
def test_a_forked_process_gets_a_thread_of_its_own():
    assert_two_calls_overlap()
    child = multiprocessing.get_context("fork").Process(target=assert_two_calls_overlap)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_the_caller_makes_every_call_if_the_thread_is_busy():
    release = threading.Event()
    blocking = run_ahead([int, lambda: release.wait(20)])
    next(blocking)
    assert list(run_ahead([threading.get_ident] * 3)) == [threading.get_ident()] * 3
    release.set()


def test_an_error_waits_for_the_call_that_is_running():
    begun, ended = threading.Event(), threading.Event()

    def slow():
        begun.set()
        time.sleep(0.05)
        ended.set()

    with pytest.raises(ZeroDivisionError):
        list(run_ahead([lambda: begun.wait(20) / 0, slow]))
    assert ended.is_set()


def test_an_error_in_the_second_thread_reaches_the_caller():
    begun = threading.Event()
    with pytest.raises(ZeroDivisionError):
        list(run_ahead([lambda: begun.wait(20), lambda: begun.set() or 1 / 0]))
