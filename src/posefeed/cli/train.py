"""`posefeed train`."""

from pathlib import Path

from posefeed.api.training import run_training
from posefeed.builders.schema import TrainConfig
from posefeed.cli.sweeps import job_dir, sweep_dir


def train(config: TrainConfig, script: Path | None = None) -> float | None:
    """Run the `script` train.py with `config`, and return the mean validation error for a sweeper to minimise."""
    config = config.model_copy(update={"run_dir": job_dir(config.run_dir)})
    return (run_training(config, script, sweep_dir()).metrics.get("val") or {}).get("pixel_error_mean")
