"""A run's folder: whose it is, and whether it may be written to."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from posefeed.core.files import PARTIAL_SUFFIX, atomic_path, file_lock
from posefeed.errors import InputError

# Nothing here loads torch, because a sweep checks its folders before it starts a job.
MODEL, LAST_CHECKPOINT, CONFIG = Path("model.safetensors"), Path("checkpoints", "last.ckpt"), Path("config.yaml")


def checkpoint_to_resume(run_dir: Path, run_id: str, *, resume: bool) -> Path | None:
    """None for a new run. Raises if the folder holds a run, unless that has this id or `resume` is set."""
    if run_dir.is_file():
        raise InputError(f"run_dir {run_dir} is a file, but must be a folder.")
    if not (run_dir / LAST_CHECKPOINT).exists():
        if (run_dir / MODEL).exists():
            raise InputError(
                f"run_dir {run_dir} holds a model, and no {LAST_CHECKPOINT} to resume from. Choose another."
            )
        return None
    if not resume and _stored_id(run_dir) != run_id:
        raise InputError(f"run_dir {run_dir} already holds a run. Choose another, or continue it with resume=true.")
    return run_dir / LAST_CHECKPOINT


@contextmanager
def lock_run_folder(run_dir: Path) -> Iterator[None]:
    """Keeps other processes out, and clears away what a killed one was writing."""
    with file_lock(run_dir / ".lock", f"the run in {run_dir}"):
        for folder in (run_dir, (run_dir / LAST_CHECKPOINT).parent):
            for partial in folder.glob(f".*{PARTIAL_SUFFIX}"):
                partial.unlink()
        yield


def save_config(run_dir: Path, values: dict[str, Any]) -> None:
    with atomic_path(run_dir / CONFIG) as partial:
        partial.write_text(yaml.safe_dump(values, sort_keys=False, allow_unicode=True), encoding="utf-8")


def _stored_id(run_dir: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, TypeError, yaml.YAMLError):
        return yaml.safe_load((run_dir / CONFIG).read_text(encoding="utf-8"))["run_id"]
    return None
