"""A run's folder: whose it is, and whether it may be written to."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from posefeed.core.files import HIDDEN_FOLDER, PARTIAL_SUFFIX, atomic_path, file_lock
from posefeed.errors import InputError

# Nothing here loads torch, because a sweep checks its folders before it starts a job.
MODEL, LAST_CHECKPOINT, CONFIG = Path("model.safetensors"), Path("checkpoints", "last.ckpt"), Path("config.yaml")
METRICS = Path("metrics.json")
VALIDATED = Path("checkpoints", "validated.safetensors")  # The model before it learnt from the validation frames.
OWN_TEACHER = Path("teacher")  # The run that a student trains first, if it is given no teacher.
STUDENT = Path("student")  # Holds a student whose teacher has taken its place.


@dataclass(frozen=True)
class RunResult:
    """A finished training run.

    Attributes:
        dir: The run folder, which `predict` takes as its `checkpoint`.
        metrics: What the folder's `metrics.json` holds. Errors are in source pixels.
    """

    dir: Path
    metrics: dict[str, Any]


def checkpoint_to_resume(run_dir: Path, run_id: str, *, resume: bool) -> Path | None:
    """Return the checkpoint that training continues from, or None for a new run.

    Args:
        run_dir: The run folder. If it holds another run, and `resume` is not set, this raises.
        run_id: The id of this start. A folder with the same id is always continued.
        resume: Continue whichever run the folder holds.
    """
    if run_dir.is_file():
        raise InputError(f"run_dir {run_dir} is a file, but must be a folder.")
    if not (run_dir / LAST_CHECKPOINT).exists():
        if (run_dir / MODEL).exists():
            raise InputError(
                f"run_dir {run_dir} holds a model, and no {LAST_CHECKPOINT} to resume from. Choose another."
            )
        for name in () if "run_id" in stored_config(run_dir) else (CONFIG, METRICS, "split.json"):
            if (run_dir / name).exists():
                raise InputError(
                    f"{run_dir / name} is not posefeed's, and training would replace it. Choose another run_dir."
                )
        return None
    if not resume and stored_config(run_dir).get("run_id") != run_id:
        raise InputError(f"run_dir {run_dir} already holds a run. Choose another, or continue it with resume=true.")
    return run_dir / LAST_CHECKPOINT


@contextmanager
def lock_run_folder(run_dir: Path) -> Iterator[None]:
    """Keep other processes out of `run_dir`, and remove the temporary files that a killed one left."""
    with file_lock(run_dir / HIDDEN_FOLDER / "run.lock", f"the run in {run_dir}"):
        for folder in (run_dir, (run_dir / LAST_CHECKPOINT).parent):
            for partial in folder.glob(f".*{PARTIAL_SUFFIX}"):
                partial.unlink()
        yield


def before_validation(run: Path) -> Path:
    """Return the model of the folder `run` as it was before it learnt from its validation frames, or else `run`."""
    return run / VALIDATED if (run / VALIDATED).is_file() else run


def save_config(run_dir: Path, values: dict[str, Any]) -> None:
    """Write the config's plain `values` to `config.yaml` in `run_dir`."""
    with atomic_path(run_dir / CONFIG) as partial:
        partial.write_text(yaml.safe_dump(values, sort_keys=False, allow_unicode=True), encoding="utf-8")


def stored_config(run_dir: Path) -> dict[str, Any]:
    """Return the values in the `config.yaml` of `run_dir`, or none if it cannot be read."""
    with suppress(OSError, ValueError, TypeError, yaml.YAMLError):
        return dict(yaml.safe_load((run_dir / CONFIG).read_text(encoding="utf-8")))
    return {}
