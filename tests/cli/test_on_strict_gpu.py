"""Every command that takes a device, on the stand-in for a GPU. Its points must be those of the CPU."""

import os
import shutil
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from posefeed import Predictor, read_tracks
from posefeed.cli.doctor import try_model
from posefeed.cli.sweeps import Sweep, Workers
from posefeed.core.devices import default_precision
from posefeed.labelling.rounds import read_moments
from posefeed.models.detector import AnchorDetector
from posefeed.models.heatmap import HeatmapModel
from tests import strict_gpu
from tests.cli.commands import command, last_weights, read, signalled_at, train
from tests.darts import MULTI, write_darts
from tests.filmed_rig import LEARN

pytestmark = [pytest.mark.slow, pytest.mark.cpu_only]

EACH_LOSS = "+trainer.lightning.log_every_n_steps=1"
ON_CPU = "device=cpu", "runtime=torch"


@dataclass(frozen=True)
class Kind:
    """A kind of model: the keys that train it, and how many steps it takes to find its points."""

    keys: tuple[str, ...]
    steps: int = 100
    needs_boxes: bool = False


KINDS = {
    "whole frames": Kind(LEARN),
    "convnext": Kind((*LEARN, "model.backbone=test_convnext", "optimizer.lr=0.005")),
    "context": Kind((*LEARN, "model=context")),
    "views": Kind((*LEARN, "model=multiview")),
    "views and context": Kind((*LEARN, "model=multiview_context")),
    "boxes": Kind((*LEARN, "dataset.bbox=bboxes", "image_size=[48,64]"), needs_boxes=True),
    "two stages": Kind((*LEARN, "detection.animals=one", "detection.channels=8", "augment.any_angle=0.2"), 150),
    "several animals": Kind((*MULTI, "optimizer.lr=0.01", "detection.anchor=middle", "detection.scale=0.6"), 200),
}


@pytest.fixture(scope="module", params=[(0, (8, 0)), (1, (7, 5))], ids=["bfloat16 on GPU 0", "float16 on GPU 1"])
def gpu(request):
    stand_in = strict_gpu.StrictGpu(*request.param)
    yield stand_in
    stand_in.close()


@pytest.fixture(scope="module")
def runs(rig, tmp_path_factory):
    """Gives a kind's project, its videos, and its model, which the CPU trains when it is first asked for."""
    folder = tmp_path_factory.mktemp("kinds")
    darts = write_darts(folder / "darts")

    def trained(name):
        root, videos = (
            (darts, [darts / "clip.mp4"]) if name == "several animals" else (rig, sorted(rig.glob("*/*.mp4")))
        )
        if not (folder / name).exists():
            train(root, folder / name, "image_side=48", *KINDS[name].keys, steps=KINDS[name].steps)
        return root, videos, folder / name

    return trained


def train_there(device, *arguments, stop_at=None, **options):
    """Training takes the current GPU."""
    torch.cuda.set_device(device)
    with signalled_at(stop_at):
        return train(*arguments, "trainer.accelerator=gpu", **options)


def assert_close(found, expected):
    """Rounding may decide between two equal peaks, which moves a few points far."""
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))
    assert np.nanmean(np.nanstd(expected, axis=0)) > 1  # The model follows something.
    distances = np.linalg.norm(found - expected, axis=-1)
    assert np.nanmedian(distances) < 0.05
    assert np.nanquantile(distances, 0.95) < 0.25


def assert_same_tables(folder, expected):
    tables = [path for path in Path(expected).glob("*.csv") if not path.stem.endswith("_3d")]
    assert tables
    for table in tables:
        assert_close(read_tracks(Path(folder, table.name)).keypoints, read_tracks(table).keypoints)


def losses_of(run):
    return pd.read_csv(Path(run, "logs/version_0/metrics.csv")).filter(like="train/").dropna(how="all")


@pytest.mark.parametrize("kind", KINDS)
def test_predicting_evaluating_and_training_on(gpu, runs, kind):
    root, videos, run = runs(kind)
    boxes = [f"bbox={root / 'bboxes'}"] if KINDS[kind].needs_boxes else []
    for folder, call, device in (("cpu", lambda f, *a: f(*a), ON_CPU), ("gpu", gpu, [f"device={gpu.device}"])):
        shared = f"checkpoint={run}", *boxes, *device
        call(command, "predict", *shared, f"input={videos[0].parent}", f"output_dir={folder}")
        call(command, "evaluate", *shared, f"labels={root}", f"output_dir={folder}/errors")
    assert_same_tables("gpu", "cpu")
    found, expected = (read(f"{folder}/errors/metrics.json")["pixel_error_median"] for folder in ("gpu", "cpu"))
    assert found == pytest.approx(expected, abs=0.05)

    keys = "image_side=48", *KINDS[kind].keys, f"init_from={run}", "sized_for=cpu", "pipeline=portable", EACH_LOSS
    train(root, "cpu/run", *keys, "optimizer.lr=1e-4")
    gpu(train_there, gpu.device, root, "gpu/run", *keys, "optimizer.lr=1e-4")
    if "context" not in kind:  # That model draws random numbers, in which devices differ.
        np.testing.assert_allclose(losses_of("gpu/run"), losses_of("cpu/run"), rtol=0.05, atol=0.01)
    found, expected = (read(f"{folder}/run/metrics.json")["val"]["pixel_error_median"] for folder in ("gpu", "cpu"))
    assert found == pytest.approx(expected, abs=0.1)


def live(run, videos, device):
    """Return the points, and the convolutions whose shapes the warm-up had not met."""
    predictor = Predictor.load(run, device=device, runtime="torch")
    moments = list(read_moments(videos, range(30)))
    frames = moments if predictor.stages.num_views > 1 else [views[0] for views in moments]
    poses = predictor.stream(frames, bbox=(16, 8, 48, 64) if predictor.card.needs_boxes else None)
    warmed = set(strict_gpu.convolutions)
    return np.array([pose.keypoints for pose in poses]), strict_gpu.convolutions - warmed


@pytest.mark.parametrize("kind", KINDS)
def test_live_poses_need_no_convolution_that_was_not_warmed_up(gpu, runs, kind):
    _, videos, run = runs(kind)
    found, unmet = gpu(live, run, videos, gpu.device)
    assert_close(found, live(run, videos, "cpu")[0])
    assert not unmet


def test_a_smoothed_ensemble_and_choosing_frames(gpu, runs):
    (_, videos, first), second = runs("whole frames"), runs("convnext")[2]
    for folder, call, device in (("cpu", lambda f, *a: f(*a), ON_CPU), ("gpu", gpu, [f"device={gpu.device}"])):
        video = f"input={videos[0].parent}", *device
        call(command, "predict", *video, f"checkpoint=[{first},{second}]", "postprocess=smooth", f"output_dir={folder}")
        call(command, "frames", *video, f"checkpoint={first}", f"project={folder}/project", "count=3")
    assert_same_tables("gpu/smoothed", "cpu/smoothed")
    assert len(list(Path("gpu/project").rglob("img*.png"))) == 3 * len(videos)


@pytest.mark.parametrize(
    "keys",
    [
        "augment=strong cache=ram optimizer=sgd trainer.accumulate_grad_batches=2",
        "dataset.crop=keypoints loader.num_workers=1 cache=disk losses=coordinates",
        "model=multiview_context losses=semi_supervised unlabelled.frames=3",
        "losses=multiview",
    ],
)
def test_the_plain_training_stops_and_resumes(gpu, rig, keys):
    arguments = gpu.device, rig, "run", *keys.split(), "image_side=32", "resume=true", EACH_LOSS
    assert "sized_for=gpu" in gpu(train_there, *arguments, steps=3, stop_at=1, status=130)
    gpu(train_there, *arguments, steps=3)
    metrics = read("run/metrics.json")
    assert (metrics["steps"], metrics["paths"]["precision"]) == (3, ["bf16-mixed", "16-mixed"][gpu.gpu])
    assert np.isfinite(losses_of("run")).all(axis=None)
    assert Path("run/report.html").exists()


def test_distilling_labels_the_video_as_the_cpu_does_and_compiles_for_a_cpu(gpu, runs):
    root, videos, teacher = runs("whole frames")
    (unlabelled := Path("videos")).mkdir()
    for video in videos:  # Under these names, none of their frames is labelled.
        shutil.copy(video, unlabelled / video.name.replace("day", "night"))
    student = "experiment=distil", "model.blocks=null", "model.width=1", "image_side=48", "dataset.val_fraction=0.05"
    keys = *student, f"teacher={teacher}", "distillation.labeller.min_confidence=0", f"unlabelled.input={unlabelled}"
    train(root, "cpu", *keys)
    gpu(train_there, gpu.device, root, "gpu", *keys, "precompile=true")
    found, expected = (
        {
            (pose["video"], pose["frame"]): [point or [np.nan] * 2 for point in pose["points"]]
            for pose in read(path)["poses"]
        }
        for path in ("gpu/model_labels.json", "cpu/model_labels.json")
    )
    assert_close(*(np.array([each[frame] for frame in sorted(expected)]) for each in (found, expected)))
    assert Predictor.load("gpu", device="cpu").runtime.name in ("openvino", "int8")


def test_gradients_are_clipped_with_the_default_optimiser(gpu, runs):
    root, _, run = runs("whole frames")
    keys = "image_side=48", *LEARN, f"init_from={run}", "optimizer.weight_decay=0", "scheduler=constant"
    gpu(train_there, gpu.device, root, "free", *keys, steps=6)
    gpu(train_there, gpu.device, root, "clipped", *keys, "+trainer.gradient_clip_val=1e-14", steps=6)
    before = Predictor.load(run, device="cpu", runtime="torch").model_file.weights["head.weight"]
    free, clipped = ((last_weights(name)["model.head.weight"] - before).abs().max() for name in ("free", "clipped"))
    assert clipped < 1e-5 < 1e-3 < free


def precisions(device):
    model, found = HeatmapModel(3, (32, 32), backbone="test_resnet", pretrained=False, recurrent_channels=4), {}
    model.add_module("detector", AnchorDetector(1))
    for name, layer in model.to(device).eval().named_modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(lambda _, __, output, name=name: found.update({name: output.dtype}))
    with torch.no_grad(), default_precision(torch.device(device)):
        model(frames := torch.zeros(1, 3, 32, 32, device=device))
        model.detector(frames)
    return found


def test_the_first_convolutions_and_the_heads_stay_in_float32(gpu):
    found = gpu(precisions, gpu.device)
    assert set(found.values()) == {torch.float32, [torch.bfloat16, torch.float16][gpu.gpu]}
    assert {name for name, dtype in found.items() if dtype == torch.float32} == {
        *("backbone.network.conv1.0", "head", "recurrent.output.3"),
        *("detector.stages.0.0.0", "detector.scores", "detector.offsets"),
    }


def test_doctors_trial_of_the_model_passes(gpu):
    assert gpu(try_model, gpu.device) is None


def beside_other_jobs(count, function, *arguments):
    """Run a command as a sweep's job would while `count` others are running, and return the places that stay taken."""
    (folder := Path("workers")).mkdir(exist_ok=True)
    for number in range(count):
        (folder / f"{number}.place").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sweep, "workers", Workers(folder, os.getpid()))
        function(*arguments)
    return len(list(folder.glob("*.place")))


def test_jobs_side_by_side_take_the_gpus_in_turn(gpu, runs):
    """The stand-in fails if any GPU but its own is used."""
    (root, videos, run), others = runs("whole frames"), 2 + gpu.gpu
    for job in (
        (command, "predict", f"checkpoint={run}", f"input={videos[0].parent}", "output_dir=out"),
        (command, "evaluate", f"checkpoint={run}", f"labels={root}"),
        (train, root, "run", "image_side=32", "trainer.accelerator=gpu", "report=false"),
    ):
        assert gpu(beside_other_jobs, others, *job) == others


def missing_device(device):
    return torch.ones(2, device=device) + torch.ones(2)


def bare_numpy(device):
    return torch.ones(2, device=device).numpy()


def copies(device):
    copy = torch.ones(2, device=device).to("cpu", non_blocking=True)
    too_early = copy.tolist()
    torch.cuda.current_stream(device).synchronize()
    return too_early, copy.tolist()


def thread_on_another_gpu(device):
    def work():
        torch.cuda.set_device(1 - torch.device(device).index)
        torch.ones(2, device="cuda")

    torch.ones(2, device=device)
    (worker := threading.Thread(target=work)).start()
    worker.join()


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (missing_device, RuntimeError, "on the same device"),
        (bare_numpy, TypeError, "Use Tensor.cpu"),
        (thread_on_another_gpu, AssertionError, r"The GPUs \[0, 1\] were used"),
    ],
)
def test_the_stand_in_catches_a_planted_fault(gpu, fault, error, message):
    with pytest.raises(error, match=message):
        gpu(fault, gpu.device)


def test_the_stand_in_spoils_a_copy_that_nobody_has_waited_for(gpu):
    too_early, awaited = gpu(copies, gpu.device)
    assert np.isnan(too_early).all()
    assert awaited == [1, 1]
