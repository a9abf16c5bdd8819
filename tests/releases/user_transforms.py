"""A user's own transforms. Cache keys hash this code, so editing it makes the stored caches miss."""

import torch

from posefeed.cache import Compose, deterministic


@deterministic
def load(item):
    return {"image": torch.full((2, 3), float(item["number"]))}


@deterministic
class Scale:
    def __init__(self, factor):
        self.factor, self.calls = factor, 0

    def __call__(self, sample):
        self.calls += 1
        return {"image": sample["image"] * self.factor}


ITEMS = [{"number": 1}, {"number": 2}]


def transforms():
    return Compose([load, Scale(3)])
