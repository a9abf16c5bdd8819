"""A DALI graph with one more operator, which takes the colour out. `pipeline=grey`, with conf/pipeline/grey.yaml."""

from typing import Any

from nvidia.dali import fn

from posefeed.pipelines.graphs import DaliPipeline


class GreyPipeline(DaliPipeline):
    """Scales the frames' colour by `saturation`: 0 is grey, and 1 changes nothing."""

    def __init__(self, saturation: float) -> None:
        self.saturation = saturation

    def add_operators(self, frames: Any) -> Any:
        """Apply the operator to `frames`, a DALI node of (H, W, 3) uint8 images."""
        return fn.saturation(frames, saturation=self.saturation)
