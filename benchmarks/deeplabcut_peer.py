"""DeepLabCut 3's held-out error on a rig, after training for a given time. Run it with the Python of its venv.

    PYTHON benchmarks/deeplabcut_peer.py RIG OUT SECONDS

RIG has a train.csv and a heldout.csv. Everything is DeepLabCut's default, except that its ResNet-50 starts from timm's
`resnet50.a1_in1k`, and that training ends with the first epoch that ends after SECONDS.
"""

import sys
import time
from pathlib import Path

import deeplabcut
import numpy as np
import pandas as pd
import yaml
from deeplabcut.pose_estimation_pytorch import analyze_images
from deeplabcut.pose_estimation_pytorch.runners.train import TrainingRunner


class TimeIsUpError(Exception):
    pass


def make_project(rig: Path, out: Path) -> tuple[Path, pd.DataFrame, int]:
    """Return the project's config, its labels with the training rows first, and the number of those rows."""
    train, test = (pd.read_csv(rig / f"{name}.csv", header=[0, 1, 2], index_col=0) for name in ("train", "heldout"))
    train, test = train.dropna(how="all"), test.dropna(how="all")
    labels, folder = pd.concat([train, test]), out / "labeled-data" / "all"
    folder.mkdir(parents=True)
    names = [f"img{row:04}{Path(path).suffix}" for row, path in enumerate(labels.index)]
    for name, path in zip(names, labels.index, strict=True):
        (folder / name).symlink_to((rig / path).resolve())
    labels.index = pd.MultiIndex.from_product([["labeled-data"], ["all"], names])
    scorer = labels.columns[0][0]
    labels.to_hdf(folder / f"CollectedData_{scorer}.h5", key="df_with_missing")
    config = {
        **{"Task": "rig", "scorer": scorer, "date": "Jan1", "project_path": str(out), "engine": "pytorch"},
        "video_sets": {str(out / "videos" / "all.mp4"): {"crop": "0, 1, 0, 1"}},
        "bodyparts": list(labels.columns.get_level_values(1).unique()),
        "TrainingFraction": [round(len(train) / len(labels), 2)],
    }
    (out / "config.yaml").write_text(yaml.safe_dump(config))
    return out / "config.yaml", labels, len(train)


if __name__ == "__main__":
    rig, out, seconds = Path(sys.argv[1]), Path(sys.argv[2]).resolve(), float(sys.argv[3])
    config, labels, count = make_project(rig, out)
    rows = {"trainIndices": [list(range(count))], "testIndices": [list(range(count, len(labels)))]}
    deeplabcut.create_training_dataset(config, net_type="resnet_50", Shuffles=[1], userfeedback=False, **rows)

    def epoch_in_time(runner: TrainingRunner, *arguments: object, **options: object) -> float:
        if time.perf_counter() - started > seconds:
            raise TimeIsUpError
        return epoch(runner, *arguments, **options)

    started, epoch, TrainingRunner._epoch = time.perf_counter(), TrainingRunner._epoch, epoch_in_time
    try:
        weights = {"model.backbone.model_name": "resnet50.a1_in1k"}
        deeplabcut.train_network(config, device="cpu", save_epochs=1, pytorch_cfg_updates=weights)
    except TimeIsUpError:
        print(f"Trained for {time.perf_counter() - started:.0f} s.")
    images = [str(out.joinpath(*path)) for path in labels.index[count:]]
    found = analyze_images(config, images, output_dir=out / "predictions", device="cpu")
    points = np.array([found[image]["bodyparts"][0, :, :2] for image in images])
    errors = np.linalg.norm(points - labels[count:].to_numpy().reshape(points.shape), axis=-1)
    print(f"Held-out error: mean {np.nanmean(errors):.2f} px, median {np.nanmedian(errors):.2f} px.")
