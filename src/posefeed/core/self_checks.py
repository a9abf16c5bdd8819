"""Checking a fast path in a child process, where a crash or a hang cannot take this process with it."""

import faulthandler
import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from posefeed.core.files import read_record, user_cache_dir, write_json
from posefeed.errors import UnavailableError

_FORMAT_VERSION = 2
_FAILURES_EXPIRE_AFTER = 24 * 3600  # In seconds. A machine may be mended without any version changing.
_SECONDS_PER_CASE = 120
_PREFIX = "posefeed-check-verdict "


@dataclass(frozen=True)
class Choice:
    """The path that is taken, such as "dali", and a phrase for the log that says why, such as "asked for"."""

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name} ({self.reason})"


class Verdict(NamedTuple):
    """The outcome of a self-check.

    Attributes:
        failure: Why it failed, or None if it passed.
        lasting: Whether it would end so again. A crash, a hang or an unforeseen error may have been chance.
    """

    failure: str | None
    lasting: bool = True


_verdicts: dict[Path, Verdict] = {}  # All that this process has learnt, crashes included, by the record's path.


class VerdictRecord:
    """Where one verdict is remembered: a pass for good, a failure for a day, and a crash until this process ends.

    The `conditions` are all that the verdict depends on, such as the check's name and library versions.
    """

    def __init__(self, *conditions: object) -> None:
        key = xxhash.xxh3_128_hexdigest(json.dumps([_FORMAT_VERSION, *conditions]).encode())
        self.path = user_cache_dir() / "trials" / f"{key}.json"

    def read(self) -> Verdict | None:
        """Return the verdict, or None if the check has to be run."""
        if self.path in _verdicts:
            return _verdicts[self.path]
        match read_record(self.path):
            case {"failure": None}:
                return Verdict(None)
            case {"failure": str(failure), "expires": float(expires)} if time.time() < expires:
                return Verdict(f"{failure} (delete {self.path} to check again)")
        return None

    def write(self, verdict: Verdict) -> None:
        """Remember the `verdict`. Only a lasting one goes into the user's cache, if that can be written."""
        _verdicts[self.path] = verdict
        expires = time.time() + _FAILURES_EXPIRE_AFTER if verdict.failure else None
        record = {"format_version": _FORMAT_VERSION, "failure": verdict.failure, "expires": expires}
        if verdict.lasting:
            with suppress(OSError):
                write_json(self.path, record)


def check_in_subprocess(
    trial: Callable[..., None], cases: Sequence[Mapping[str, Any]], *, seconds_per_case: float = _SECONDS_PER_CASE
) -> list[str | None]:
    """Run a self-check on each case in a child process, and return why each failed, or None where it passed.

    One child serves all the cases. If it dies, the case that it was on has failed, and a new child takes the rest.

    Args:
        trial: The self-check: a module-level function that raises `UnavailableError` if the fast path is wrong.
        cases: The keyword arguments of each call, as values that JSON can hold.
        seconds_per_case: How long a call may take before the child is ended.
    """
    return [verdict.failure for verdict in _run_children(trial, cases, seconds_per_case)]


def check_once(
    trial: Callable[..., None], cases: Sequence[dict[str, Any]], conditions: Sequence[list[str]]
) -> list[str | None]:
    """Run a self-check in a child process, on those cases whose verdict is not remembered. Return why each failed.

    A case's `conditions` are all that its verdict depends on. Of cases with equal ones, only the first is run.
    """
    records = [VerdictRecord(trial.__name__, *each) for each in conditions]
    known = {record.path: verdict for record in records if (verdict := record.read())}
    unchecked: dict[Path, int] = {}
    for number, record in enumerate(records):
        if record.path not in known:
            unchecked.setdefault(record.path, number)
    found = _run_children(trial, [cases[number] for number in unchecked.values()], _SECONDS_PER_CASE)
    for (path, number), verdict in zip(unchecked.items(), found, strict=True):
        records[number].write(verdict)
        known[path] = verdict
    return [known[record.path].failure for record in records]


def _run_children(trial: Callable[..., None], cases: Sequence[Mapping[str, Any]], seconds: float) -> list[Verdict]:
    verdicts: list[Verdict] = []
    while rest := list(cases[len(verdicts) :]):
        command = [sys.executable, "-P", "-m", __name__, trial.__module__, trial.__name__, str(seconds)]
        child = subprocess.run(command, input=json.dumps(rest), capture_output=True, text=True, errors="replace")
        last_words = child.stderr.strip().rpartition("\n")[2]
        death = f"its self-check died with status {child.returncode}. {last_words}".strip()
        if "Timeout (" in child.stderr:
            death = f"its self-check did not end within {seconds:g} s"
        lines = child.stdout.splitlines()
        found = [Verdict(*json.loads(line.removeprefix(_PREFIX))) for line in lines if line.startswith(_PREFIX)]
        verdicts += found if len(found) == len(rest) else [*found, Verdict(death, lasting=False)]
    return verdicts


def _serve(module: str, name: str, seconds: str) -> None:
    """Be the child: check each case on standard input, and print its verdict.

    The time limit is faulthandler's, which needs no interpreter lock and so also ends a hang inside a library.
    """
    faulthandler.dump_traceback_later(float(seconds), exit=True)
    trial = getattr(import_module(module), name)
    for case in json.load(sys.stdin):
        faulthandler.dump_traceback_later(float(seconds), exit=True)
        try:
            trial(**case)
            verdict = Verdict(None)
        except Exception as error:
            failure = " ".join(str(error).split())[:400] or type(error).__name__
            verdict = Verdict(failure, lasting=isinstance(error, UnavailableError))
        print(f"\n{_PREFIX}{json.dumps(verdict)}", flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
