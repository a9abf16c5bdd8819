"""One small set of labels, written in each format. Every image has a dot on its nose, left ear and right ear."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

from posefeed.formats.images import read_image
from tests.marked_videos import write_frames

NAMES = ["nose", "left_ear", "right_ear"]
HEIGHT, WIDTH = 64, 96
COUNT = 8


def make_points(count=COUNT):
    """Each keypoint lights one channel. The second image's nose is not labelled."""
    points = np.array([[48, 24], [36, 40], [60, 40]]) + np.random.default_rng(0).uniform(-6, 6, (count, 3, 2)).round(2)
    points[1, 0] = np.nan
    return points


POINTS = make_points()


def render(points, size=(HEIGHT, WIDTH)):
    rows, columns = np.ogrid[: size[0], : size[1]]
    channels = [np.nan_to_num(np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * 2.5**2))) for x, y in points]
    return (250 * np.stack(channels, axis=-1)).round().astype(np.uint8)


def find_points(image):
    weights = np.maximum(image - 0.2 * image.max(axis=(0, 1)), 0)
    with np.errstate(invalid="ignore"):
        return (np.indices(image.shape[:2])[::-1, ..., None] * weights).sum(axis=(1, 2)).T / weights.sum(axis=(0, 1))[
            :, None
        ]


def write_images(folder, points=POINTS):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"img{number:03}.png" for number in range(len(points))]
    for path, pose in zip(paths, points, strict=True):
        Image.fromarray(render(pose)).save(path)
    return paths


def label_table(root, session="007", points=POINTS, names=NAMES, *, three_columns=False):
    paths = [path.relative_to(root) for path in write_images(root / "labeled-data" / session, points)]
    index = (
        pd.MultiIndex.from_tuples([path.parts for path in paths])
        if three_columns
        else [path.as_posix() for path in paths]
    )
    columns = pd.MultiIndex.from_product([["test"], names, ["x", "y"]], names=["scorer", "bodyparts", "coords"])
    return pd.DataFrame(points.reshape(len(points), -1), index=index, columns=columns)


def write_csv(root):
    label_table(root).to_csv(root / "CollectedData.csv")
    return root / "CollectedData.csv"


def write_per_video(root):
    label_table(root, three_columns=True).to_csv(root / "labeled-data/007/CollectedData_test.csv")
    return root


def write_h5(root, layout="table"):
    path = root / "labeled-data/007/CollectedData_test.h5"
    label_table(root, three_columns=layout == "fixed").to_hdf(path, key="df_with_missing", format=layout)
    return path


def write_two_animals(root):
    table = label_table(root).droplevel("scorer", axis=1)
    both = pd.concat({("test", "ann"): table, ("test", "bob"): table + 9}, axis=1, names=["scorer", "individuals"])
    both.to_csv(root / "CollectedData.csv")
    return root / "CollectedData.csv"


def write_views(root, views=("cam1", "cam10")):
    for view in views:
        label_table(root, f"day1_{view}").to_csv(root / f"CollectedData_{view}.csv")
    return root


def write_coco(root):
    images = [{"id": 50 - n, "file_name": path.name} for n, path in enumerate(write_images(root / "images"))]
    triples = np.concatenate([np.nan_to_num(POINTS), np.isfinite(POINTS[..., :1]) * [[2], [1], [2]]], axis=-1)
    annotations = [
        {"id": n, "image_id": 50 - n, "category_id": 1, "keypoints": pose.ravel().tolist(), "bbox": [24, 16, 48, 32]}
        for n, pose in enumerate(triples)
    ]
    categories = [{"id": 1, "name": "mouse", "keypoints": NAMES, "skeleton": [[1, 2], [1, 3]]}]
    (root / "annotations").mkdir()
    path = root / "annotations/keypoints.json"
    path.write_text(json.dumps({"images": images[::-1], "annotations": annotations, "categories": categories}))
    return path


def write_yolo(root):
    (root / "labels/train").mkdir(parents=True)
    for path, pose in zip(write_images(root / "images/train"), POINTS, strict=True):
        triples = np.c_[np.nan_to_num(pose) / [WIDTH, HEIGHT], 2 * np.isfinite(pose[:, 0])]
        (root / f"labels/train/{path.stem}.txt").write_text(
            " ".join(map(str, [0, 0.5, 0.5, 0.5, 0.5, *triples.ravel()])) + "\n"
        )
    description = {"kpt_shape": [3, 3], "names": {0: "mouse"}, "kpt_names": {0: NAMES}, "flip_idx": [0, 2, 1]}
    (root / "data.yaml").write_text(yaml.safe_dump(description))
    return root


def write_sleap(root, *, embed=False):
    """The video is moved, or with `embed` deleted, after the labels are saved."""
    sleap_io = pytest.importorskip("sleap_io")
    (root / "videos").mkdir(parents=True)
    recorded = write_frames(
        root / "videos/a.tmp.mp4",
        [render(pose) for pose in POINTS],
        codec="libx264",
        options={"crf": "1"},
        pix_fmt="yuv444p",
    )
    (root / "rig").mkdir()
    original = recorded.rename(root / "rig/a.mp4")
    skeleton, video = sleap_io.Skeleton(list(NAMES)), sleap_io.Video.from_filename(str(original), grayscale=False)
    skeleton.add_symmetry("left_ear", "right_ear")
    frames = [
        sleap_io.LabeledFrame(video, number, [sleap_io.Instance.from_numpy(pose, skeleton=skeleton)])
        for number, pose in enumerate(POINTS)
    ]
    path = root / ("a.pkg.slp" if embed else "a.slp")
    sleap_io.Labels(frames).save(str(path), embed=embed, verbose=False)
    video.close()
    original.unlink() if embed else original.rename(root / "videos/a.mp4")
    return path


# Each format's writer, and the `dataset` option that reads it.
FORMATS = {
    "csv": (write_csv, "project"),
    "per_video": (write_per_video, "project"),
    "h5_table": (write_h5, "project"),
    "h5_fixed": (lambda root: write_h5(root, "fixed"), "project"),
    "coco": (write_coco, "coco"),
    "yolo": (write_yolo, "yolo"),
    "sleap": (write_sleap, "sleap"),
    "sleap_package": (lambda root: write_sleap(root, embed=True), "sleap"),
}


def assert_on_dots(labels, atol=0.2):
    """Every labelled point lies on the dot of its colour, and the dots are bright."""
    images = [read_image(instance.image) for instance in labels.instances]
    labelled = np.isfinite(labels.keypoints)
    assert labelled.any()
    assert min(image.max() for image in images) > 200
    found = np.array([find_points(image) for image in images])
    np.testing.assert_allclose(found[labelled], labels.keypoints[labelled], atol=atol)
