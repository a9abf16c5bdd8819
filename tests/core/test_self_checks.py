"""Which verdicts are remembered, and for how long."""

import os
import time
from importlib import import_module

import pytest

from posefeed.core import self_checks
from posefeed.core.self_checks import check_once
from tests.platforms import KILLED

_CHECK = """
import os
from posefeed.errors import UnavailableError

def attempt(name, code):
    with open(os.path.join(os.path.dirname(__file__), "attempts"), "a") as log:
        print(name, file=log)
    exec(code)
"""
CASES = {
    "passes": "pass",
    "fails": "raise UnavailableError('wrong pixels')",
    "raises": "raise MemoryError",
    "crashes": "os.kill(os.getpid(), 9)",
}


@pytest.fixture
def check(tmp_path, monkeypatch):
    """A function that checks each case twice over, and returns the verdicts and the cases that really ran."""
    (tmp_path / "logged_check.py").write_text(_CHECK)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("POSEFEED_CACHE_DIR", str(tmp_path / "cache"))

    def run(version="1", *, new_process=True):
        if new_process:
            self_checks._verdicts.clear()
        (log := tmp_path / "attempts").write_text("")
        cases = [{"name": name, "code": code} for name, code in CASES.items()] * 2
        conditions = [[case["name"], version] for case in cases]
        return check_once(import_module("logged_check").attempt, cases, conditions), log.read_text().split()

    return run


def test_verdicts_are_remembered_but_crashes_only_in_this_process(check):
    verdicts, ran = check()
    assert verdicts == [None, "wrong pixels", "MemoryError", f"its self-check died with status {KILLED}."] * 2
    assert ran == list(CASES)
    assert check(new_process=False) == (verdicts, [])
    remembered, ran = check()
    assert ran == ["raises", "crashes"]
    assert remembered[0] is None
    assert remembered[1].startswith("wrong pixels (delete ")


def test_another_version_is_checked_afresh(check):
    check("1")
    assert check("2")[1] == list(CASES)


def test_a_failure_expires_and_a_pass_does_not(check, monkeypatch):
    check()
    tomorrow = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert check()[1] == ["fails", "raises", "crashes"]


def test_a_damaged_record_is_no_pass(check, tmp_path):
    check()
    for record in (tmp_path / "cache").rglob("*.json"):
        record.write_text("{")
    assert check()[1] == list(CASES)
