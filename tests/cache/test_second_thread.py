import multiprocessing
import threading
import time

import pytest

from posefeed.cache.second_thread import meanwhile


def assert_work_runs_during_the_block():
    done = threading.Event()
    with meanwhile(done.set):
        assert done.wait(20)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_gets_a_thread_of_its_own():
    assert_work_runs_during_the_block()
    child = multiprocessing.get_context("fork").Process(target=assert_work_runs_during_the_block)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_the_caller_does_the_work_if_the_thread_is_busy():
    release, threads = threading.Event(), []
    with meanwhile(lambda: release.wait(20)):
        with meanwhile(lambda: threads.append(threading.get_ident())):
            pass
        release.set()
    assert threads == [threading.get_ident()]


def test_an_error_in_the_block_waits_for_the_work():
    begun, ended = threading.Event(), threading.Event()

    def work():
        begun.set()
        time.sleep(0.05)
        ended.set()

    with pytest.raises(ZeroDivisionError), meanwhile(work):
        begun.wait(20) / 0
    assert ended.is_set()


def test_an_error_in_the_work_reaches_the_caller():
    begun = threading.Event()
    with pytest.raises(ZeroDivisionError), meanwhile(lambda: begun.set() or 1 / 0):
        begun.wait(20)
