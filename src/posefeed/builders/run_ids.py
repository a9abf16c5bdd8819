"""The id of one start of training. It names the default folder, and a folder with the same id is resumed."""

import hashlib
import os
import sys
import uuid
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from posefeed.core.files import read_record, user_cache_dir, write_json

FORMAT_VERSION = 1


def with_run_id(overrides: list[str]) -> list[str]:
    """Return the `overrides` with a `run_id` in front, unless they have one.

    SLURM keeps a job's number when it requeues it, and runs its script again from the top. So in a job, the id is
    made of that number and the overrides. If the script repeats a command, each repeat gets a count at the end.
    """
    if any(override.lstrip("+").startswith("run_id=") for override in overrides):
        return overrides
    if not (name := _name_in_slurm(overrides)):
        return [f"++run_id={datetime.now():%Y-%m-%d_%H-%M-%S}_{uuid.uuid4().hex[:6]}", *overrides]
    repeats = _times_finished(name) - _continues(overrides)
    return [f"++run_id={name}-{repeats + 1}" if repeats > 0 else f"++run_id={name}", *overrides]


def count_as_finished(overrides: list[str]) -> None:
    """Note that training with these `overrides` has finished, so that the same SLURM job can train with them anew."""
    is_first_rank = os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"
    if is_first_rank and (name := _name_in_slurm(overrides)):
        times = max(1, _times_finished(name) + (not _continues(overrides)))
        with suppress(OSError):
            write_json(_counter(name), {"format_version": FORMAT_VERSION, "finished": times})


def _name_in_slurm(overrides: list[str]) -> str | None:
    is_interactive = sys.stdin is not None and sys.stdin.isatty()
    if is_interactive or not (job := os.environ.get("SLURM_JOB_ID", "")).isdecimal():
        return None
    command = "\0".join(override for override in overrides if not override.startswith("resume="))
    return f"slurm-{job}-{hashlib.sha256(os.fsencode(command)).hexdigest()[:8]}"


def _continues(overrides: list[str]) -> bool:
    return "resume=true" in map(str.lower, overrides)


def _times_finished(name: str) -> int:
    return read_record(_counter(name)).get("finished", 0)


def _counter(name: str) -> Path:
    return user_cache_dir() / "slurm" / f"{name}-{os.environ.get('SLURM_RESTART_COUNT', '0')}.json"
