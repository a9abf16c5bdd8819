"""The id of one start of `train.py`. It names the default folder, and a folder with the same id is resumed."""

import hashlib
import os
import sys
import uuid
from datetime import datetime


def with_run_id(overrides: list[str]) -> list[str]:
    if any(override.lstrip("+").startswith("run_id=") for override in overrides):
        return overrides
    return [f"++run_id={_run_id(overrides)}", *overrides]


def _run_id(overrides: list[str]) -> str:
    """SLURM keeps a job's number when it requeues it. The overrides tell apart the commands of one job."""
    is_interactive = sys.stdin is not None and sys.stdin.isatty()
    if (job := os.environ.get("SLURM_JOB_ID", "")).isdecimal() and not is_interactive:
        command = "\0".join(override for override in overrides if not override.startswith("resume="))
        return f"slurm-{job}-{hashlib.sha256(os.fsencode(command)).hexdigest()[:8]}"
    return f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{uuid.uuid4().hex[:6]}"
