"""Checking a fast path in a child process, where a crash or a hang cannot take this process with it."""

import faulthandler
import json
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import xxhash

from posefeed.core.files import user_cache_dir, write_json

_FORMAT_VERSION = 1

_VERDICT = "posefeed-check-verdict "


def check_in_subprocess(
    trial: Callable[..., None], cases: Sequence[Mapping[str, Any]], *, seconds_per_case: float = 120
) -> list[str | None]:
    """Run a self-check on each case in a child process, and return why each failed, or None where it passed.

    One child serves all the cases. If it dies, the case that it was on has failed, and a new child takes the rest.

    Args:
        trial: The self-check: a module-level function that raises if the fast path is wrong.
        cases: The keyword arguments of each call, as values that JSON can hold.
        seconds_per_case: How long a call may take before the child is ended.
    """
    verdicts: list[str | None] = []
    while rest := list(cases[len(verdicts) :]):
        command = [sys.executable, "-P", "-m", __name__, trial.__module__, trial.__name__, str(seconds_per_case)]
        child = subprocess.run(command, input=json.dumps(rest), capture_output=True, text=True, errors="replace")
        last_words = child.stderr.strip().rpartition("\n")[2]
        death = f"its self-check died with status {child.returncode}. {last_words}".strip()
        if "Timeout (" in child.stderr:
            death = f"its self-check did not end within {seconds_per_case:g} s"
        lines = child.stdout.splitlines()
        found = [json.loads(line.removeprefix(_VERDICT)) for line in lines if line.startswith(_VERDICT)]
        verdicts += found if len(found) == len(rest) else [*found, death]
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
            verdict = None
        except Exception as error:
            verdict = " ".join(str(error).split())[:400] or type(error).__name__
        print(f"\n{_VERDICT}{json.dumps(verdict)}", flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])


def check_unless_passed(
    trial: Callable[..., None], cases: Sequence[dict[str, Any]], conditions: Sequence[list[str]]
) -> list[str | None]:
    """Do as `check_in_subprocess` does, but skip the cases that have passed before.

    Args:
        trial: The self-check.
        cases: The keyword arguments of each call.
        conditions: For each case, all that its verdict depends on, such as library versions.
    """
    keys = (json.dumps([_FORMAT_VERSION, trial.__name__, each]).encode() for each in conditions)
    records = [user_cache_dir() / "trials" / f"{xxhash.xxh3_128_hexdigest(key)}.json" for key in keys]
    untried = [number for number, record in enumerate(records) if not record.exists()]
    failures = dict(zip(untried, check_in_subprocess(trial, [cases[number] for number in untried]), strict=True))
    for number, failure in failures.items():
        if failure is None:
            with suppress(OSError):
                write_json(records[number], {"format_version": _FORMAT_VERSION})
    return [failures.get(number) for number in range(len(cases))]
