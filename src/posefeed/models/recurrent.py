"""The head that predicts a frame from its neighbours in time."""

import torch
from torch import Tensor, nn

from posefeed.video.plan import CONTEXT

_DROP_RATE = 0.3  # How often, in training, the head is not shown the frame that it predicts.


class RecurrentHead(nn.Module):
    """Predicts heatmaps with two gated convolutional recurrences, one from the past and one from the future.

    Args:
        in_channels: C, the number of channels in the features.
        channels: The number of channels in each recurrence's state.
        num_keypoints: K, the number of heatmaps.
    """

    def __init__(self, in_channels: int, channels: int, num_keypoints: int) -> None:
        super().__init__()
        self.inputs = nn.Conv2d(in_channels, 2 * channels, 1)
        self.steps = nn.ModuleList(nn.Conv2d(channels, 2 * channels, 3, padding=1, bias=False) for _ in range(2))
        self.output = nn.Sequential(
            nn.Conv2d(2 * channels, in_channels, 1, bias=False),
            nn.BatchNorm2d(in_channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(in_channels, num_keypoints, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return (T * N, K, h, w) logits for the middle T frames of (T + 4, N, C, h, w) `features`."""
        count, images = features.shape[0] - 2 * CONTEXT, features.shape[1]
        inputs = self.inputs(features.flatten(0, 1).contiguous(memory_format=torch.channels_last))
        drives = [inputs.narrow(0, offset * images, count * images) for offset in range(2 * CONTEXT + 1)]
        if self.training:  # Hide some middle frames, or the head would learn them by heart and ignore the neighbours.
            drives[CONTEXT] = drives[CONTEXT] * (torch.rand(count * images, 1, 1, 1, device=inputs.device) > _DROP_RATE)
        past, future = drives[: CONTEXT + 1], drives[CONTEXT:][::-1]
        return self.output(torch.cat([_run(self.steps[0], past), _run(self.steps[1], future)], dim=1))


def _run(step: nn.Module, drives: list[Tensor]) -> Tensor:
    state = drives[0].chunk(2, dim=1)[1].relu()
    for drive in drives[1:]:
        gate, candidate = (drive + step(state)).chunk(2, dim=1)
        state = state.lerp(candidate.relu(), gate.sigmoid())
    return state
