"""A model that needs no training: its heatmaps are the three colours of the frame."""

import torch
from torch import nn

from posefeed.geometry.heatmaps import decode_heatmaps
from posefeed.models.protocols import Prediction


class Dots(nn.Module):
    def forward(self, frames):
        logits = 1.5 * torch.nn.functional.avg_pool2d(2 * frames - frames.mean(dim=1, keepdim=True), 2)
        return Prediction(*decode_heatmaps(logits, stride=2), heatmaps=logits, stride=2)
