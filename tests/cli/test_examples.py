"""The components in examples/, chosen as their docstrings say."""

from pathlib import Path

import numpy as np
import pytest
from torch import nn

import posefeed
from posefeed import Predictor, read_tracks
from posefeed.geometry.heatmaps import decode_heatmaps
from posefeed.models.protocols import Prediction
from posefeed.pipelines.portable_graph import to_images
from tests import projects
from tests.cli.commands import REPOSITORY, assert_same_weights, command, predict, read, train
from tests.platforms import needs_dali

EXAMPLES = f"--config-dir={REPOSITORY / 'examples/conf'}"


@pytest.mark.slow
def test_the_cache_changes_no_weight_and_is_read_the_second_time(project):
    train(project, "usual", "cache=none")
    train(project, "run", EXAMPLES, "cache=npz")
    written = {path: path.stat().st_mtime_ns for path in Path("outputs/npz_cache").iterdir()}
    train(project, "again", EXAMPLES, "cache=npz")
    assert_same_weights("run", "usual")
    assert_same_weights("again", "usual")
    assert len(written) > 8
    assert written == {path: path.stat().st_mtime_ns for path in Path("outputs/npz_cache").iterdir()}
    assert read("run/metrics.json")["paths"]["cache"]["name"] == "NpzCache"


@pytest.mark.slow
@needs_dali
def test_the_pipelines_operator_runs_in_training_and_on_every_kind_of_input(project, trained):
    from examples.grey_pipeline import GreyPipeline

    video, images = project / "videos/clip.MP4", project / "labeled-data/007"
    train(project, "run", EXAMPLES, "pipeline=grey")
    assert "GreyPipeline" in read("run/metrics.json")["paths"]["pipeline"]["reason"]
    assert "was trained through" in predict("run", video)
    assert "was trained through" not in predict("run", video, EXAMPLES, "pipeline=grey")

    loader = Predictor.load(trained, runtime="torch", pipeline=GreyPipeline(0)).open_views([video])
    frames = to_images(next(iter(loader))["frames"].flatten(0, -4).cpu()).astype(int)
    assert np.ptp(frames, axis=-1).max() <= 1 < frames.max()
    # The model tells its keypoints apart by their colours alone, so in grey it must get them wrong.
    inputs = f"[{video.name},images,labels/heldout.csv]"
    for name, target in ((video.name, video), ("images", images), ("labels", project)):
        Path(name).symlink_to(target)
    for pipeline, is_right in (("dali", True), ("grey", False)):
        predict(trained, inputs, EXAMPLES, f"pipeline={pipeline}", f"output_dir={pipeline}")
        for table, rows in (("clip", slice(40)), ("007_images", slice(40)), ("heldout_predictions", slice(32, 40))):
            found = np.genfromtxt(f"{pipeline}/{table}.csv", delimiter=",", skip_header=3, usecols=range(-9, 0))
            errors = np.linalg.norm(found.reshape(-1, 3, 3)[..., :2] - projects.make_points(40)[rows], axis=-1)
            assert (np.nanmean(errors) < 1) == is_right, table


def test_the_writer_runs_again_only_when_its_settings_change(project, trained):
    def written(*overrides):
        predict(trained, project / "videos", EXAMPLES, "writers=[csv,npz]", *overrides)
        return Path("out/clip.npz").stat().st_mtime_ns, np.load("out/clip.npz")["keypoints"]

    (time, points), tracks = written(), read_tracks("out/clip.csv")
    assert np.isnan(points[..., 0]).tolist() == (tracks.confidence < 0.5).tolist()
    assert written()[0] == time
    np.testing.assert_array_equal(written("writers.npz.min_confidence=0")[1], tracks.keypoints)


class Shift:
    folder = "shifted"

    def __init__(self, pixels: float):
        self.pixels = pixels

    def __call__(self, views):
        for blocks in zip(*(view.blocks() for view in views), strict=True):
            yield [block.replace(keypoints=block.keypoints + self.pixels) for block in blocks]


def test_post_processed_tracks_get_a_folder_and_the_same_writers(project, trained):
    Path("conf/postprocess").mkdir(parents=True)
    Path("conf/postprocess/shift.yaml").write_text(f"_target_: {__name__}.Shift\npixels: 1")
    for pixels in (3, 5):
        predict(
            trained,
            project / "videos",
            "--config-dir=conf",
            "postprocess=shift",
            f"postprocess.pixels={pixels}",
            "h5=true",
        )
        raw = read_tracks("out/clip.csv")
        for name in ("clip.csv", "clip.h5"):
            np.testing.assert_allclose(read_tracks(f"out/shifted/{name}").keypoints, raw.keypoints + pixels, atol=1e-4)
    np.testing.assert_array_equal(read_tracks("out/shifted/clip.csv").time, raw.time)


@pytest.mark.parametrize("node", ["pipeline", "+writers.mine", "++postprocess"])
def test_a_component_that_breaks_its_protocol_is_named(project, trained, node):
    assert "object has no `" in predict(trained, project / "videos", f"{node}._target_=builtins.object", status=1)


class Careless:
    suffix = ".txt"

    def __init__(self, names: set[str]):
        self._names = names

    def write(self, tracks, path):
        tracks.keypoints[:] = 0
        path.write_text(",".join(sorted(self._names)))


def test_a_writer_changes_only_its_own_copy_and_follows_its_config(project, trained):
    Path("conf/writers").mkdir(parents=True)
    Path("conf/writers/careless.yaml").write_text(f"careless: {{_target_: {__name__}.Careless, names: []}}")
    for name in "ab":
        keys = {"checkpoint": trained, "input": (project / "videos").glob("*"), "output_dir": "out", "runtime": "torch"}
        [tracks] = posefeed.predict(
            "writers=[careless,h5]", f"writers.careless.names=[{name}]", config_dir="conf", **keys
        )
        assert Path("out/clip.txt").read_text() == name
        assert "_loaded" not in vars(tracks)
        assert tracks.keypoints.all()
        assert read_tracks("out/clip.h5").keypoints.all()


def test_a_runtime_of_ones_own_predicts_and_is_not_taken_for_an_exact_one(project, trained):
    predict(trained, project / "videos")
    exact = read_tracks("out/clip.csv").keypoints
    assert "skipped" not in predict(trained, project / "videos", EXAMPLES, "runtime=bfloat16")
    assert 0 < np.median(np.abs(read_tracks("out/clip.csv").keypoints - exact)) < 0.3
    assert read("out/clip.json")["paths"]["precision"] == "bfloat16"
    assert "skipped" in predict(trained, project / "videos", EXAMPLES, "runtime=bfloat16")
    assert "skipped" not in predict(trained, project / "videos")
    keys = {"checkpoint": trained, "labels": project / "heldout.csv", "resamples": 0}
    metrics = posefeed.evaluate(runtime="bfloat16", config_dir=REPOSITORY / "examples/conf", **keys)
    assert 0 < abs(metrics["pixel_error_mean"] - posefeed.evaluate(**keys)["pixel_error_mean"]) < 0.3


def test_evaluate_takes_a_dataset_and_measures_its_test_labels(project, trained):
    dataset = "dataset=project", f"dataset.root={project}"
    by_file = posefeed.evaluate(checkpoint=trained, labels=project / "heldout.csv")
    by_dataset = posefeed.evaluate(*dataset, "dataset.test_labels=heldout.csv", checkpoint=trained)
    assert by_dataset | {"labels": None} == by_file | {"labels": None}
    predict(trained, project / "CollectedData.csv")
    of_all = posefeed.evaluate(*dataset, predictions="out/CollectedData_predictions.csv")
    assert (by_dataset["frames"], of_all["frames"]) == (8, 40)


class NarrowModel(nn.Module):
    def __init__(self, num_keypoints, width):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, width, 4, stride=4), nn.Conv2d(width, num_keypoints, 1))

    def forward(self, frames):
        logits = self.layers(frames)
        return Prediction(*decode_heatmaps(logits, stride=4), heatmaps=logits, stride=4)


@pytest.mark.parametrize("losses", ["supervised", "coordinates"])
@pytest.mark.parametrize("experiment", ["fast", "distil", "gpu"])
def test_an_experiment_leaves_a_model_of_ones_own_as_its_file_has_it(project, trained, experiment, losses):
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/narrow.yaml").write_text(f"_target_: {__name__}.NarrowModel\nwidth: 5")
    own = "--config-dir=conf", "model=narrow", f"losses={losses}", f"experiment={experiment}", "image_side=32"
    teacher = [f"teacher={trained}", "distillation.labeller.passes=1", "distillation.max_error_rise=null"]
    teacher = teacher if experiment == "distil" else []
    data = "dataset=project", f"dataset.root={project}"
    command("train", *own, *data, *teacher, "run_dir=run", "trainer.max_steps=2", "precompile=false", "report=false")
    assert Predictor.load("run", runtime="torch").card.architecture == {
        "_target_": f"{__name__}.NarrowModel",
        "width": 5,
    }
