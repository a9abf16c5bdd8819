import numpy as np
import torch

from posefeed.geometry.heatmaps import gaussian_heatmaps
from posefeed.geometry.spaces import affine_about_centre, apply_affine, invert_affine
from posefeed.losses.labelled import HeatmapLoss
from posefeed.models.heatmap import LabelOffset
from posefeed.models.protocols import Prediction


def test_a_shift_along_the_images_axes_is_learnt_from_turned_and_mirrored_frames():
    scales = np.array([[0.8, 0.8], [-0.8, 0.8]] * 4)
    to_frame = affine_about_centre((64, 64), np.linspace(0, 6, 8), scales, np.zeros((8, 2))).astype(np.float32)
    truth, shift = np.tile(np.float32([[30, 28], [36, 33]]), (8, 1, 1)), np.float32([1.5, -2])
    seen, labels = (torch.from_numpy(apply_affine(to_frame, points)) for points in (truth, truth + shift))
    labels[0, 0] = torch.nan
    logits = gaussian_heatmaps(seen, (16, 16), stride=4, sigma=0.75).clamp(min=1e-30).log()
    offset, batch = LabelOffset(), {"keypoints": labels, "hidden": torch.zeros(8, 2, dtype=bool)}
    optimizer, to_source = torch.optim.Adam(offset.parameters(), 0.02), torch.from_numpy(invert_affine(to_frame))
    for _ in range(150):
        optimizer.zero_grad()
        HeatmapLoss()(Prediction(seen, seen[..., 0], logits, 4, offset=offset(to_source)), batch).backward()
        optimizer.step()
    np.testing.assert_allclose(offset(torch.eye(2, 3)[None]).detach()[0, 0], shift, atol=0.05)
    assert not offset(torch.full((1, 2, 3), torch.nan)).any()
