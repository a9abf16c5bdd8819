import os
import threading
from graphlib import TopologicalSorter

import grimp
import pytest

from posefeed.core.files import atomic_path
from posefeed.core.prefetch import prefetch
from posefeed.core.self_checks import check_in_subprocess
from tests.platforms import KILLED


def test_a_failed_write_leaves_the_old_file_and_names_it(tmp_path):
    def write():
        with atomic_path(path) as partial:
            partial.write_text("half")
            raise OSError(28, "No space left on device")

    path = tmp_path / "result.csv"
    path.write_text("whole")
    with pytest.raises(OSError, match=r"No space left on device: .*result\.csv"):
        write()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["whole"]


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_prefetching_keeps_the_order_and_raises_where_the_source_did(depth):
    items = prefetch((1 / number for number in (1, 2, 0, 4)), depth)
    assert [next(items), next(items)] == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_a_prefetch_is_set_up_first_in_its_own_thread():
    local = threading.local()

    def select():
        local.device = 1

    assert list(prefetch((local.device for _ in range(2)), set_up=select)) == [1, 1]
    assert not hasattr(local, "device")
    with pytest.raises(ZeroDivisionError):
        next(prefetch((number for number in range(2)), set_up=lambda: 1 / 0))


def test_closing_a_prefetch_closes_its_source_and_its_thread():
    events, threads = [], set(threading.enumerate())

    def source():
        try:
            while True:
                yield events.append("made")
        finally:
            events.append("closed")

    items = prefetch(source(), 2)
    next(items)
    items.close()
    assert events[-1] == "closed"
    assert len(events) <= 4
    assert set(threading.enumerate()) <= threads


def test_a_self_check_that_raises_crashes_or_hangs_fails_alone(tmp_path, monkeypatch):
    (tmp_path / "risky.py").write_text("import os, time\ndef attempt(code):\n    exec(code)\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    from risky import attempt

    codes = ["print('noise', end='')", "raise ValueError('wrong pixels')", "os.kill(os.getpid(), 9)", "pass"]
    verdicts = check_in_subprocess(attempt, [{"code": code} for code in codes])
    assert verdicts == [None, "wrong pixels", f"its self-check died with status {KILLED}.", None]
    assert check_in_subprocess(attempt, [{"code": "time.sleep(600)"}], seconds_per_case=1) == [
        "its self-check did not end within 1 s"
    ]


def test_no_module_imports_itself_through_others():
    graph = grimp.build_graph("posefeed", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 200
