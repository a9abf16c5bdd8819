"""Train a model: `python train.py dataset=project dataset.root=DIR`. The keys are in conf/train.yaml."""

from pathlib import Path

from posefeed.cli.main import run

if __name__ == "__main__":
    run("train", conf=Path(__file__).parent / "conf")
