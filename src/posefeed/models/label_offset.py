"""A shift that all the labels have against their images."""

import torch
from torch import Tensor, nn

_PIXELS_PER_UNIT = 4  # An optimiser moves a weight by about one in a whole run, and the shift may be a few pixels.


class LabelOffset(nn.Module):
    """Learns how far labels lie from what they mark, along the image's own axes.

    Labelling tools differ in where they count pixels from, and in where a cursor points. A network cannot learn such a
    shift from images that are turned every way, because the shift turns with them. It would only blur the heatmaps.
    """

    def __init__(self) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(2))

    def forward(self, to_source: Tensor) -> Tensor:
        """Return the (B, 1, 2) shift in the pixels of B frames, whose affines to source pixels are `to_source`."""
        (a, b, c, d), (x, y) = to_source[:, :, :2].float().flatten(1).unbind(1), _PIXELS_PER_UNIT * self.shift
        shift = torch.stack([d * x - b * y, a * y - c * x], dim=1) / (a * d - b * c)[:, None]
        return shift.where(shift == shift, 0)[:, None]  # A blank box has no affine.
