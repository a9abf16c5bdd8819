import pytest
import torch

from posefeed.geometry.heatmaps import decode_heatmaps, gaussian_heatmaps


def test_decoding_finds_a_point_far_more_finely_than_a_cell():
    points = torch.rand(50, 3, 2, generator=torch.Generator().manual_seed(0)) * torch.tensor([90, 30]) + 14
    found, confidence = decode_heatmaps(gaussian_heatmaps(points, (16, 32), stride=4, sigma=1).log(), stride=4)
    assert (found - points).abs().max() < 0.25
    assert confidence.min() > 0.9


def test_a_second_peak_lowers_the_confidence_and_leaves_the_point():
    maps = gaussian_heatmaps(torch.tensor([[21.5, 17.5], [101.5, 41.5]]), (16, 32), stride=4, sigma=1)
    found, confidence = decode_heatmaps((0.6 * maps[:1] + 0.4 * maps[1:]).log(), stride=4)
    assert found[0].tolist() == pytest.approx([21.5, 17.5], abs=1e-3)
    assert confidence.item() == pytest.approx(0.6, abs=0.02)


def test_a_peak_in_a_corner_takes_nothing_from_the_other_side():
    logits = torch.full((1, 6, 8), -30.0)
    logits[0, 1, 0], logits[0, 0, 7], logits[0, 0, 0] = 0, -0.1, -30
    found, _ = decode_heatmaps(logits, stride=4)
    assert found[0].tolist() == pytest.approx([1.5, 5.5], abs=1e-3)


def test_a_missing_point_has_an_empty_heatmap():
    maps = gaussian_heatmaps(torch.tensor([[5.0, 5.0], [torch.nan, torch.nan]]), (4, 4), stride=4, sigma=1)
    assert maps.sum(dim=(1, 2)).tolist() == pytest.approx([1, 0])
