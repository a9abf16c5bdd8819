import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from posefeed import Predictor
from posefeed.video.reader import VideoReader
from tests import projects
from tests.cli.commands import command, predict, train
from tests.marked_videos import H264, write_frames

POINTS = projects.make_points(40)


def poses(path):
    return pd.read_csv(path, header=[0, 1, 2], index_col=0).to_numpy().reshape(-1, 3, 3)


def write_boxes(path, rows):
    Path(path).parent.mkdir(exist_ok=True)
    pd.DataFrame(rows, columns=list("xyhw")).to_csv(path)


@pytest.mark.parametrize("pipeline", ["auto", "portable"])
def test_a_video_becomes_a_csv_in_source_pixels(trained, project, pipeline):
    shutil.copy(trained / "model.safetensors", "alone.safetensors")
    predict("alone.safetensors", project / "videos", f"pipeline={pipeline}")
    table = pd.read_csv("out/clip.csv", header=[0, 1, 2], index_col=0)
    assert table.columns.names == ["scorer", "bodyparts", "coords"]
    assert [column[1:] for column in table.columns] == [
        (n, c) for n in projects.NAMES for c in ("x", "y", "likelihood")
    ]
    assert table.index.tolist() == list(range(40))
    found = poses("out/clip.csv")
    assert np.nanmean(np.linalg.norm(found[..., :2] - POINTS, axis=-1)) < 1
    assert 0 <= found[1, 0, 2] < 0.5 < np.median(found[..., 2]) <= 1
    record = json.loads(Path("out/clip.json").read_text())
    assert (record["frames"], record["paths"]["decoder"]["name"]) == (40, "pyav")
    assert record["paths"]["pipeline"]["name"] == {
        "auto": "dali" if find_spec("nvidia") and find_spec("nvidia.dali") else "portable"
    }.get(pipeline, pipeline)
    assert record["frames_per_second"] == pytest.approx(40 / record["seconds"])


def test_boxes_give_full_frame_coordinates_and_a_blank_box_a_blank_row(trained):
    corners = np.array([[10 * n, 100 - 7 * n] for n in range(2, 8)])
    frames = [projects.render(POINTS[n] + corner, (200, 240)) for n, corner in enumerate(corners, 2)]
    write_frames("big.mp4", frames, codec="libx264", options={"crf": "4"}, pix_fmt="yuv444p")
    boxes = np.c_[corners, np.tile([64.0, 96], (6, 1))]
    boxes[3] = np.nan
    write_boxes("boxes/big_bbox.csv", boxes)
    predict(trained, "big.mp4", "bbox=boxes", "overlay=true")
    found = poses("out/big.csv")
    assert np.isnan(found).all(axis=(1, 2)).tolist() == [False, False, False, True, False, False]
    assert np.nanmean(np.linalg.norm(found[..., :2] - POINTS[2:8] - corners[:, None], axis=-1)) < 1


def test_the_overlay_marks_the_predictions(trained, project):
    def frame(min_confidence):
        predict(trained, project / "videos/clip.MP4", "overlay=true", f"min_confidence={min_confidence}")
        with VideoReader("out/clip_overlay.mp4") as overlay:
            assert len(overlay) == 40
            return overlay[20].astype(int)

    changed = np.argwhere(np.abs(frame(0.3) - frame(1)).max(axis=-1) > 50)[:, ::-1]
    distances = np.linalg.norm(changed[:, None] - POINTS[20], axis=-1)
    assert distances.min(axis=1).max() < 6
    assert distances.min(axis=0).max() < 3


def test_a_bad_video_does_not_stop_the_rest_and_alike_names_stay_apart(trained, project):
    Path("in").mkdir()
    Path("in/a.mp4").touch()
    for name in ("b.mp4", "b.mov"):
        shutil.copy(project / "videos/clip.MP4", f"in/{name}")
    assert "a.mp4 is empty" in predict(trained, "in", status=1)
    assert sorted(path.name for path in Path("out").glob("[!.]*.*")) == [
        "b_mov.csv",
        "b_mov.json",
        "b_mp4.csv",
        "b_mp4.json",
    ]


def test_several_animals_train_as_crops_and_predict_from_a_box_file_each(tmp_path, project):
    projects.write_two_animals(tmp_path / "data")
    assert "The individuals are ann, bob" in train("data", "run", "dataset.crop=none", status=1)
    assert "cropped to their keypoints" in train("data", "run", "dataset.crop=keypoints")
    assert "crop around each animal (ann, bob)" in predict("run", project / "videos", status=1)
    for name, x in (("ann", 0), ("bob", 50)):
        write_boxes(f"boxes/clip_{name}_bbox.csv", [[x, 0, 64, 40]] * 40)
    predict("run", project / "videos", "bbox=boxes")
    assert poses("out/clip_ann.csv")[..., 0].max() < 45 < poses("out/clip_bob.csv")[..., 0].min()


def test_the_jobs_of_a_sweep_do_not_overwrite_each_other(trained, project):
    predict(trained, project / "videos", "-m", "batch_size=1,3", "device=cpu")
    np.testing.assert_allclose(poses("out/0/clip.csv"), poses("out/1/clip.csv"), atol=0.01)


def test_mistakes(trained, project):
    assert "device is 'tpu'" in predict(trained, project / "videos", "device=tpu", status=1)
    assert "checkpoint is required" in command("predict", "input=a.mp4", status=1)
    assert "nowhere does not exist" in predict("nowhere", project / "videos", status=1)
    assert "not a posefeed model" in predict(trained / "checkpoints/last.ckpt", project / "videos", status=1)
    assert "input gone.mp4 does not exist" in predict(trained, "gone.mp4", status=1)
    assert "holds no video" in predict(trained, project, status=1)
    assert "clip_bbox.csv does not exist" in predict(trained, project / "videos", "bbox=.", status=1)
    assert not Path("out").exists()


def test_from_python(trained, project):
    predictor = Predictor.load(trained, device="cpu")
    with VideoReader(project / "videos/clip.MP4") as reader:
        images = np.stack([reader[number] for number in range(len(reader))])
    np.testing.assert_allclose(
        predictor.predict(images).keypoints, predictor.predict_video(project / "videos/clip.MP4").keypoints, atol=1e-2
    )
    with pytest.raises(ValueError, match=r"must be uint8 \(N, height, width, 3\)"):
        predictor.predict(images[0])


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("runtime", ["auto", "compile"])
@pytest.mark.parametrize("route", ["decoder=native", "pipeline=portable"])
def test_the_gpu_in_half_precision_gives_what_the_cpu_does(trained, runtime, route):
    if route == "decoder=native":
        pytest.importorskip("nvidia.dali")
    write_frames("a.mp4", [projects.render(pose) for pose in POINTS], **H264)
    predict(trained, "a.mp4", "device=cpu")
    expected = poses("out/a.csv")
    predict(trained, "a.mp4", "device=cuda", route, f"runtime={runtime}", "overwrite=true")
    assert np.linalg.norm((poses("out/a.csv") - expected)[..., :2], axis=-1)[expected[..., 2] > 0.5].mean() < 0.5
