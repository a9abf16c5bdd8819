"""A model of two stages for one animal. It is the stored model of darts, with a card that says so."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from posefeed import Predictor, read_tracks
from posefeed.data.views import Rig
from posefeed.distillation.teacher import Stretch, Teacher
from posefeed.errors import InputError
from posefeed.evaluation.comparison import Comparison
from posefeed.evaluation.scores import pixel_errors
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels
from posefeed.formats.labels.model import Cut
from posefeed.geometry.spans import spans_of
from posefeed.models.detector import DETECTOR
from posefeed.pipelines.graphs import PortablePipeline
from posefeed.runs.model_file import ModelFile, save_model
from posefeed.runtimes.export import export_onnx
from tests.cli.commands import ACCELERATOR, predict
from tests.darts import NAMES, SIZE, dart, render
from tests.marked_videos import write_frames

SEVERAL = Path(__file__).parents[1] / "releases/8915c18/animals"
POSES = np.array([dart((20 + 3 * t, 30 + t), t / 4) for t in range(20)])
FRAMES = [render([pose]) for pose in POSES]


def one_animal(folder, **facts):
    file = ModelFile.open(SEVERAL)
    card = replace(file.card, detection=replace(file.card.detection, one_animal=True, most_animals=1), **facts)
    folder.mkdir(exist_ok=True)
    save_model(folder / "model.safetensors", file.network(), card)
    return folder


def load(run):
    return Predictor.load(run, device=ACCELERATOR, runtime="torch")


def film(path, frames):
    write_frames(path, frames, codec="libx264", options={"crf": "4"}, pix_fmt="yuv444p")
    return path


def labelled(folder, frames, poses):
    paths = [folder / f"img{number}.png" for number in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        Image.fromarray(frame).save(path)
    instances = [Instance(ImageRef(path), "labels", box=(0, 0, 32, 32)) for path in paths]
    return Labels(NAMES, instances, np.array(poses), np.zeros((len(poses), len(NAMES)), bool))


def assert_near(found, truth, pixels=2):
    assert found.shape == truth.shape
    assert np.linalg.norm(found - truth, axis=-1).mean() < pixels


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return one_animal(tmp_path_factory.mktemp("zoom"))


@pytest.fixture(scope="module")
def predictor(run):
    return load(run)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return film(tmp_path_factory.mktemp("videos") / "clip.mp4", FRAMES)


def test_images_and_videos_get_one_pose_each(predictor, video):
    assert_near(predictor.predict(FRAMES).keypoints, POSES)
    assert_near(predictor.predict_video(video).keypoints, POSES)
    assert next(predictor.windows(predictor.open_views([video])))[0].candidates.shape == (16, 1, 3, 5, 4)


def test_an_empty_frame_gets_an_unsure_pose(run, predictor):
    poses = predictor.predict([FRAMES[0], render([])])
    assert np.isfinite(poses.keypoints).all()
    assert poses.confidence[1].max() < 0.4 < poses.confidence[0].min()
    assert Predictor.load(run, runtime="torch", min_detection=0).predict([render([])]).confidence.max() > 0.4


def test_frames_of_another_resolution_are_zoomed_to_match(predictor):
    doubled = [frame.repeat(2, axis=0).repeat(2, axis=1) for frame in FRAMES[:3]]
    assert_near((predictor.predict(doubled).keypoints - 0.5) / 2, POSES[:3])


def test_a_video_is_cut_as_the_labelled_images_were(tmp_path):
    frames = [np.pad(frame, [(60, 20), (100, 12), (0, 0)]) for frame in FRAMES[:3]]
    predictor = load(one_animal(tmp_path, cuts={"day": Cut((100, 60, *SIZE), frames[0].shape[:2])}))
    assert_near(predictor.predict(frames).keypoints - (100, 60), POSES[:3])
    assert_near(predictor.predict_video(film(tmp_path / "day.mp4", frames)).keypoints - (100, 60), POSES[:3])


def test_every_labelled_row_is_measured_from_its_whole_frame(predictor, tmp_path):
    labels = labelled(tmp_path, [FRAMES[-1], render([]), FRAMES[-2]], [POSES[-1], POSES[0] * np.nan, POSES[-2]])
    errors = pixel_errors(Comparison.by_points(labels, *predictor.poses_in(labels)), Rig())
    assert (errors["points"], errors["missing"]) == (6, 0)
    assert errors["pixel_error_mean"] < 2


def test_the_points_of_a_missed_animal_are_counted_as_missing(tmp_path):
    labels = labelled(tmp_path, [FRAMES[0], render([]), render([])], [POSES[0], POSES[1], POSES[0] * np.nan])
    errors = pixel_errors(Comparison.by_points(labels, *load(SEVERAL).poses_in(labels)), Rig())
    assert (errors["points"], errors["missing"], errors["keypoints"]["head"]["missing"]) == (6, 3, 1)
    assert (errors["missed_animals"], errors["false_animals"]) == (1, 0)


def test_a_box_around_the_animal_replaces_the_detector_and_a_large_one_is_searched(predictor, tmp_path):
    video = film(tmp_path / "pair.mp4", [np.hstack([FRAMES[0], FRAMES[5]])[:, : SIZE[1] + 80]] * 4)
    wide = load(one_animal(tmp_path, source_sizes=[(SIZE[0], SIZE[1] + 80)]))
    left, right = POSES[0], POSES[5] + (SIZE[1], 0)
    boxes = [[*left[1] - 6, 13, 13], [*right[1] - 20, 41, 41], [np.nan] * 4, [500, 0, 20, 20]]
    found = wide.predict_video(video, pd.DataFrame(boxes, columns=list("xyhw"))).keypoints
    assert_near(found[:2], np.array([left, right]))
    assert np.isnan(found[2:]).all()
    halves = pd.DataFrame([[0, 0, *SIZE], [80, 0, *SIZE]] * 2, columns=list("xyhw"))
    assert_near(predictor.predict_video(video, halves).keypoints, np.array([left, right] * 2))


def test_live_frames_get_the_same_poses_with_no_axis_of_animals(predictor):
    live = np.array([pose.keypoints for pose in predictor.stream(FRAMES[:3])])
    np.testing.assert_allclose(live, predictor.predict(FRAMES[:3]).keypoints, atol=0.01)
    with pytest.raises(InputError, match="above 1 needs"):
        predictor.stream(FRAMES, animals=2)


def test_a_second_animal_is_warned_of(tmp_path, caplog):
    predictor = load(one_animal(tmp_path, spans=spans_of(POSES)))
    predictor.predict(FRAMES)
    assert "second animal" not in caplog.text
    [found] = predictor.predict([render(POSES[[0, -1]])]).keypoints
    assert np.linalg.norm(found - POSES[[0, -1]], axis=-1).mean(axis=1).min() < 2
    assert "second animal" in caplog.text


def test_an_ensemble_in_passes_gives_one_pose(run, tmp_path):
    other = one_animal(tmp_path, individuals=["another"])
    assert_near(Predictor.load([run, other], runtime="torch", passes=3).predict(FRAMES[:3]).keypoints, POSES[:3])
    with pytest.raises(InputError, match=r"must be of one kind.*two stages for one animal"):
        load([run, SEVERAL])


def test_a_teacher_smooths_its_one_animal(run, video):
    teacher = Teacher(ModelFile.open(run), 2, torch.device("cpu"), PortablePipeline(), None)
    [tracks] = teacher(Stretch((video,), range(len(FRAMES))))
    assert_near(tracks.keypoints[:, 0], POSES)
    assert np.isfinite(tracks.std).all()


def test_the_commands_write_the_files_of_one_animal(run, video, tmp_path):
    (tmp_path / "day").mkdir()
    labelled(tmp_path / "day", FRAMES[:2], POSES[:2])
    predict(run, f"[{video},{tmp_path / 'day'}]", f"output_dir={tmp_path}", "postprocess=smooth")
    for name, truth in (("clip", POSES), ("smoothed/clip", POSES), ("day_images", POSES[:2])):
        table = pd.read_csv(tmp_path / f"{name}.csv", header=[0, 1, 2], index_col=0)
        assert table.columns.names == ["scorer", "bodyparts", "coords"]
        assert_near(table.to_numpy().reshape(len(truth), -1, 3)[..., :2], truth)
    assert (tmp_path / "candidates").is_dir()
    assert not (tmp_path / "detections").exists()


def test_it_finds_the_boxes_for_a_model_of_crops(run, predictor, video, tmp_path):
    file = ModelFile.open(run)
    network = file.network()
    delattr(network, DETECTOR)
    save_model(tmp_path / "model.safetensors", network, replace(file.card, detection=None))
    predict(tmp_path, video, f"detector={run}", f"output_dir={tmp_path / 'out'}")
    assert_near(read_tracks(tmp_path / "out/clip.csv").keypoints[:, 0], POSES)
    assert_near(next(load(tmp_path).stream(FRAMES, detector=predictor)).keypoints, POSES[0])


def test_one_exported_graph_goes_from_whole_frames_to_points(run, predictor, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    export_onnx(run, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    facts = session.get_modelmeta().custom_metadata_map
    assert (json.loads(facts["image_size"]), facts["needs_crops"]) == (list(SIZE), "false")
    frames = np.array([*FRAMES[:4], render([dart((9, 74), 0)]), render([])])
    (points, confidence), expected = session.run(None, {"frames": frames}), predictor.predict(frames)
    assert_near(points[:-1], expected.keypoints[:-1], 0.2)
    assert confidence[-1].max() < 0.4 < confidence[0].min()
