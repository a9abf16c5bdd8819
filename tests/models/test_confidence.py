import numpy as np
import pytest
import torch

from posefeed.geometry.heatmaps import decode_heatmaps, gaussian_heatmaps, highest_peaks
from posefeed.models.confidence import ConfidenceCurve
from posefeed.tracks import RADIUS_95


def test_an_overconfident_model_gets_its_true_chances():
    random = np.random.default_rng(0)
    logits = random.normal(5, 3, (2000, 4))
    chances = 1 / (1 + np.exp(1 - 0.7 * logits))
    errors = np.where(random.uniform(size=logits.shape) < chances, 1, 30.0)
    hidden = (errors > 1) & (random.uniform(size=logits.shape) < 0.5)
    errors[hidden] = np.nan
    curve = ConfidenceCurve.fit(confidence := 1 / (1 + np.exp(-logits)), errors, hidden, least_tolerance=2)
    assert (curve.slope, curve.intercept, curve.tolerance) == pytest.approx((0.7, -1, 2), abs=0.1)
    deviations = curve.error / curve(torch.tensor(confidence)).sqrt().numpy()
    assert (errors <= RADIUS_95 * deviations)[~hidden].mean() == pytest.approx(0.95, abs=0.005)


def test_a_flat_heatmap_stays_unsure_when_every_validation_point_is_right():
    curve = ConfidenceCurve.fit(np.full((10, 5), 0.7), np.ones((10, 5)), np.zeros((10, 5), bool), 2)
    flat, usual = curve(torch.tensor([0.005, 0.7]))
    assert flat < 0.05
    assert usual > 0.9


def test_a_few_points_give_no_curve():
    assert ConfidenceCurve.fit(np.ones((2, 3)), np.ones((2, 3)), np.zeros((2, 3), bool), 2) is None


def test_the_highest_peaks_come_in_order_with_their_mass():
    points, masses = torch.tensor([[20.3, 30.0], [70.0, 11.0], [44.0, 50.0]]), torch.tensor([0.6, 0.3, 0.1])
    heatmap = (gaussian_heatmaps(points, (16, 24), stride=4, sigma=0.75) * masses[:, None, None]).sum(0)
    (peaks,) = highest_peaks(logits := heatmap.log()[None, None], 5, stride=4)[0]
    torch.testing.assert_close(peaks[:3], torch.cat([points, masses[:, None]], dim=1), atol=0.06, rtol=0)
    torch.testing.assert_close(peaks[0, :2], decode_heatmaps(logits, stride=4)[0][0, 0])
    assert not peaks[3:].any()
