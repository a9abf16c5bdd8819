"""How large a model and its training are, for each kind of machine."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What a kind of machine can afford to train.

    Attributes:
        machine: Its name within a sentence.
        backbone: The name in timm of the pretrained network.
        smallest_side: The least that a crop is resized to, in pixels squared.
        largest_side: The most, which is also the size of a whole frame.
        batch_size: The frames in a batch. Crops of several animals are small, and come in twice that number.
        steps_scale: The steps are this many times the square root of the number of training frames.
    """

    machine: str
    backbone: str
    smallest_side: int
    largest_side: int
    batch_size: int
    steps_scale: int


BUDGETS = {
    "cpu": Budget(
        machine="a CPU",
        backbone="convnext_atto.d2_in1k",
        smallest_side=128,
        largest_side=256,
        batch_size=4,
        steps_scale=200,
    ),
    "gpu": Budget(
        machine="a GPU",
        backbone="convnext_pico.d1_in1k",
        smallest_side=160,
        largest_side=320,
        batch_size=8,
        steps_scale=250,
    ),
}
