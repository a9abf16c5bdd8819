"""Priors and the losses on them, on the generated animal, whose true points obey them all."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from posefeed import PrepareDALI
from posefeed.data.unlabelled import VideoSample
from posefeed.data.views import Rig
from posefeed.demo.animal import KEYPOINTS, walk
from posefeed.demo.scene import VIEWS, camera_for
from posefeed.formats.calibration import write_calibration
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels
from posefeed.geometry.heatmaps import decode_heatmaps, gaussian_heatmaps
from posefeed.losses.consistency import MultiviewPcaLoss, PosePcaLoss, ReprojectionLoss, SelfTrainingLoss, TemporalLoss
from posefeed.models.forward import eval_mode, predict_window, staged, to_track
from posefeed.models.fusion import ViewFusion
from posefeed.models.priors import Priors, PriorSettings
from posefeed.models.protocols import Lesson, NotApplicable, Prediction, Track
from posefeed.pipelines.portable_graph import to_images
from tests.marked_videos import dot_at, find_dot, write_marked

CAMERAS = [camera_for(view) for view in VIEWS]


def filmed(frames, seed):
    world = walk(frames, np.random.default_rng(seed))
    return np.stack([camera.project(world) for camera in CAMERAS], axis=1)


def track_of(points, views=VIEWS):
    return Track(
        torch.tensor(points, dtype=torch.float32, requires_grad=True), torch.ones(points.shape[:-1]), tuple(views)
    )


@pytest.fixture(scope="module")
def labels():
    """With a tenth of the points unlabelled."""
    points = filmed(1500, 0)[::15].reshape(-1, len(KEYPOINTS), 2)
    points[np.random.default_rng(0).random(points.shape[:2]) < 0.1] = np.nan
    instances = [Instance(ImageRef(Path(f"/a_{view}/{n}.png")), view=view) for n in range(100) for view in VIEWS]
    return Labels(KEYPOINTS, instances, points, np.zeros(points.shape[:2], bool))


@pytest.fixture(scope="module", params=[TemporalLoss, PosePcaLoss, MultiviewPcaLoss, ReprojectionLoss])
def loss(request, labels, tmp_path_factory):
    if request.param is not ReprojectionLoss:
        return request.param(Priors.fit(labels, VIEWS, PriorSettings()))
    write_calibration(path := tmp_path_factory.mktemp("rig") / "calibration.toml", CAMERAS)
    return ReprojectionLoss(labels, Rig(VIEWS, [path]))


def test_a_stray_point_costs_and_is_pulled_back(loss):
    points = filmed(3, 1)
    truth = loss.on_video(track_of(points))
    points[1, 0, 3] += [90, 70]
    track = track_of(points)
    cost = loss.on_video(track)
    cost.backward()
    assert cost > 3 * truth + 0.005
    assert track.points.grad[1, 0, 3] @ torch.tensor([90.0, 70]) > 0


@pytest.mark.parametrize("blank", [slice(1, 2), slice(None)])
def test_blank_frames_give_neither_nan_nor_a_gradient(loss, blank):
    points = filmed(4, 1) + np.random.default_rng(0).normal(0, 30, (4, 3, 10, 2))
    points[blank] = np.nan
    track = track_of(points)
    (cost := loss.on_video(track)).backward()
    assert cost.isfinite()
    assert track.points.grad.isfinite().all()
    assert not track.points.grad[blank].any()


def test_a_jump_of_an_unconfident_point_is_free(labels):
    points = filmed(2, 1)
    points[1, 0, 0] += 100
    track, loss = track_of(points), TemporalLoss(Priors.fit(labels, VIEWS, PriorSettings(max_jump=20)))
    assert loss.on_video(track) > 0
    track.confidence[1, 0, 0] = 0.01
    assert loss.on_video(track) == 0


def test_a_pose_is_as_likely_anywhere_in_the_picture(labels):
    priors, points = Priors.fit(labels, VIEWS, PriorSettings()), filmed(5, 2)
    here, there = (priors.pose_distances(track_of(points + shift)) for shift in (0, [500, -300]))
    torch.testing.assert_close(here, there, atol=0.01, rtol=0)


def test_a_keypoint_that_a_view_never_has_is_not_judged_there(labels):
    points = labels.keypoints.copy()
    points[::3, 5] = np.nan
    distances = Priors.fit(replace(labels, keypoints=points), VIEWS, PriorSettings()).pose_distances(
        track_of(filmed(5, 2))
    )
    assert distances.isnan().any(dim=0).nonzero().tolist() == [[0, 5]]
    assert distances[:, 0].nanmedian() < 3


def test_mirrored_views_are_found_by_name():
    x, y, z = np.moveaxis(walk(600, np.random.default_rng(0))[::10], -1, 0)
    points = np.stack([np.dstack([x, z]), np.dstack([x, y + 500])], axis=1)
    names = [f"{name}_{mirror}" for mirror in ("top", "bot") for name in KEYPOINTS]
    labels = Labels.from_arrays(names, [f"{n}.png" for n in range(60)], points.reshape(60, 20, 2))
    priors, spoilt = Priors.fit(labels, [], PriorSettings()), labels.keypoints[:1, None].copy()
    spoilt[0, 0, 4] += [60, 60]
    distances = priors.view_distances(track_of(spoilt, [""]))[0, 0]
    assert (distances > 10).nonzero().ravel().tolist() == [4, 14]
    with pytest.raises(NotApplicable, match="neither several views nor mirrored"):
        MultiviewPcaLoss(Priors.fit(replace(labels, keypoint_names=[f"k{n}" for n in range(20)]), [], PriorSettings()))
    with pytest.raises(ValueError, match=r"mirrored_views is \['a', 'b'\]"):
        Priors.fit(labels, [], PriorSettings(mirrored_views=["a", "b"]))


def test_a_windows_track_has_the_crop_and_the_augmentation_undone(tmp_path):
    class DotFinder(torch.nn.Module):
        def forward(self, frames):
            points = torch.tensor(np.array([[find_dot(image)] for image in to_images(frames)]))
            return Prediction(points, torch.ones(points.shape[:2]))

    videos = [[write_marked(tmp_path / f"{first}.mp4", 12, first=first)] for first in (0, 30)]
    (tmp_path / "boxes.csv").write_text("x,y,h,w\n" + "".join(f"{10 + n},{5 + n},70,90\n" for n in range(12)))
    lengths = {"base": {"train": {"sequence_length": 6}}}
    prepare = partial(
        PrepareDALI, "train", "base", videos, (64, 48), lengths, bbox_df=[tmp_path / "boxes.csv", None], device="cpu"
    )
    (window,) = prepare(imgaug="dlc")()
    (plain,) = prepare(imgaug=None)()
    track = predict_window(staged(DotFinder()), VideoSample(window, "day", plain), ["a", "b"])
    np.testing.assert_allclose(track.lesson.targets, track.lesson.student.keypoints, atol=0.5)
    np.testing.assert_allclose(
        track.points[:, :, 0], dot_at(window["frame_index"][:, None].numpy() + np.array([0, 30])), atol=0.7
    )


def test_self_training_teaches_only_confident_points():
    logits = torch.zeros(1, 2, 20, 20, requires_grad=True)
    student, targets = Prediction(*decode_heatmaps(logits, stride=4), logits, 4), torch.tensor([[[21.5, 41.5]] * 2])
    lesson = Lesson(student, targets, torch.tensor([[0.9, 0.3]]))
    SelfTrainingLoss().on_video(replace(track_of(filmed(1, 0)), lesson=lesson)).backward()
    assert divmod(int(logits.grad[0, 0].argmin()), 20) == (10, 5)
    assert not logits.grad[0, 1].any()


def test_a_window_leaves_batch_statistics_and_modes_alone():
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(1), torch.nn.Dropout().eval())
    with eval_mode(model):
        model(torch.full((4, 1), 9.0))
    assert (model[0].running_mean.item(), model[0].training, model[1].training) == (0, True, False)


def test_a_gradient_reaches_a_second_peak():
    logits = torch.zeros(1, 1, 20, 20)
    logits[0, 0, 3, 3], logits[0, 0, 15, 15] = 12, 11
    logits.requires_grad_()
    track = to_track(Prediction(*decode_heatmaps(logits, stride=4), logits, 4), torch.eye(2, 3)[None], [""])
    (-track.points.sum()).backward()
    assert logits.grad[0, 0, 15, 15] < -1 < 1 < logits.grad[0, 0, 3, 3]


def test_other_views_decide_between_two_peaks_and_a_blank_one_has_no_vote(labels):
    fusion, truth = ViewFusion(3, len(KEYPOINTS), 4, 4.0), torch.tensor(filmed(1, 3)[0], dtype=torch.float32)
    fusion.fit(labels.keypoints.reshape(100, 3, -1, 2))
    to_source = torch.tensor([[0.0, 1.25, 10], [-1.25, 0, 300]]).repeat(3, 1, 1)
    points = (truth - to_source[:, None, :, 2]) @ to_source[..., :2].inverse().mT
    maps = gaussian_heatmaps(points, (64, 64), stride=4, sigma=0.75)
    maps[0] += 3 * maps[0].roll(5, dims=0)  # The first view prefers another keypoint's place.
    logits = (maps + 1e-9).log()

    def error(logits):
        return (decode_heatmaps(logits, stride=4)[0][0] - points[0]).norm(dim=-1).mean()

    assert error(fusion(logits, to_source)) < 1.5 < 15 < error(logits)
    to_source[1:] = torch.nan
    assert torch.equal(fusion(logits, to_source)[0], logits[0])
