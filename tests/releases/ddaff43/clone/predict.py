"""Predict videos: `python predict.py checkpoint=RUN input=VIDEOS output_dir=DIR`. The keys are in conf/predict.yaml."""

from pathlib import Path

from posefeed.cli.main import run

if __name__ == "__main__":
    run("predict", conf=Path(__file__).parent / "conf")
