"""Stand in for a person's clicks, where the points are already known: label a project's frames from existing tables.

    python examples/copy_labels.py PROJECT KNOWN

KNOWN is a folder with a `<video>.csv` of one animal's points for each video, with a row for every frame.
"""

import sys
from pathlib import Path

import pandas as pd
import yaml


def copy_labels(project: Path, known: Path) -> None:
    """Save labels for the images in each folder of `project`, from the table of that name in the folder `known`."""
    config = yaml.safe_load((project / "config.yaml").read_text(encoding="utf-8"))
    for folder in sorted(project.glob("labeled-data/*/")):
        images = sorted(folder.glob("img*.png"))
        if not (path := known / f"{folder.name}.csv").is_file():
            sys.exit(f"{path} does not exist. For labels of still images, train on their own folder instead.")
        table = pd.read_csv(path, header=[0, 1, 2], index_col=0)
        columns = [(table.columns[0][0], name, axis) for name in config["bodyparts"] for axis in "xy"]
        labels = table.loc[[int(image.stem.removeprefix("img")) for image in images]][columns]
        labels.index = pd.Index([image.relative_to(project).as_posix() for image in images])
        labels.to_csv(folder / "CollectedData_copied.csv")
        print(f"Labelled {len(labels)} frames in {folder}.")


if __name__ == "__main__":
    copy_labels(*map(Path, sys.argv[1:]))
