"""The transforms of the entry with default keys in version-1/, which release 0.1.0 wrote under Python 3.11.

The key hashes this code, so editing it makes that entry miss. torch is imported inside the function, which keeps its
version out of the key.
"""

from posefeed.cache import deterministic

ITEMS = [{"id": 2, "box": (1, 2.5), "tags": {"a", "b"}}]
OFFSET = 10
calls = []


@deterministic
def load(item):
    import torch

    calls.append(item)
    return {"image": torch.arange(3) + OFFSET + item["id"]}


@deterministic
class Scale:
    def __init__(self, factor):
        self.factor, self.calls = factor, 0

    def __call__(self, sample):
        self.calls += 1
        return {"image": sample["image"] * self.factor}
