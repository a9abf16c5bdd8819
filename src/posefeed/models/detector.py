"""The first stage of a multi-animal model: a small network that finds each animal's anchor in a whole frame."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from posefeed.models.heatmap import DilatedBlock, TopDownDecoder
from posefeed.models.precision import first_convolution, keep_in_float32
from posefeed.models.protocols import Prediction

DETECTOR = "anchor_detector"  # Its name within the network that poses the crops, and so among the weights.
STRIDE = 4
_PRIOR_LOGIT = -4.0  # Hardly any cell holds an animal, and starting from that spares the first steps.


class AnchorDetector(nn.Module):
    """Scores every cell of 4 by 4 pixels, and says where in the cell the point lies. Frames may have any size.

    Args:
        num_keypoints: The kinds of point: the animals' anchor, and then each unique body part.
        channels: The width of the first layer. It doubles with each halving of the resolution, up to four times.
    """

    def __init__(self, num_keypoints: int, *, channels: int = 16) -> None:
        super().__init__()
        fine, coarse = 2 * channels, 4 * channels
        self.stages = nn.ModuleList(
            [
                nn.Sequential(_halving(3, channels), _halving(channels, fine), DilatedBlock(fine, 1)),
                nn.Sequential(_halving(fine, coarse), DilatedBlock(coarse, 1)),
                nn.Sequential(_halving(coarse, coarse), DilatedBlock(coarse, 1), DilatedBlock(coarse, 2)),
            ]
        )
        self.decoder = TopDownDecoder([fine, coarse, coarse], fine, None)
        self.scores, self.offsets = nn.Conv2d(fine, num_keypoints, 1), nn.Conv2d(fine, 2 * num_keypoints, 1)
        assert self.scores.bias is not None
        nn.init.constant_(self.scores.bias, _PRIOR_LOGIT)
        keep_in_float32(*first_convolution(self), self.scores, self.offsets)

    def maps(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return (B, K, h, w) logits and (B, K, 2, h, w) offsets in cells, for (B, 3, H, W) normalised `frames`."""
        maps = [frames]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        features = self.decoder(maps[1:])
        return self.scores(features).float(), self.offsets(features).float().unflatten(1, (-1, 2))

    def forward(self, frames: Tensor) -> Prediction:
        """Find the points in (B, 3, H, W) normalised `frames`. They are the prediction's `candidates`, best first."""
        logits, offsets = self.maps(frames)
        is_peak = logits >= max_pool2d(logits, 3, stride=1, padding=1)
        most = math.prod(-(-side // 2) for side in logits.shape[-2:])  # No two peaks touch, so this is all of them.
        scores, cells = (logits.sigmoid() * is_peak).flatten(2).topk(most)
        centres = torch.stack([cells % logits.shape[-1], cells // logits.shape[-1]], dim=2)
        shifts = offsets.flatten(3).gather(3, cells[:, :, None].expand(-1, -1, 2, -1))
        points = ((centres + shifts + 0.5) * STRIDE - 0.5).transpose(2, 3)
        candidates = torch.cat([points, scores[..., None], torch.zeros_like(scores[..., None])], dim=-1)
        return Prediction(points[:, :, 0], scores[:, :, 0], candidates=candidates)


def _halving(in_channels: int, channels: int) -> nn.Module:
    """An even kernel keeps each cell centred on its pixels."""
    conv = nn.Conv2d(in_channels, channels, 4, stride=2, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(channels), nn.ReLU(inplace=True))
