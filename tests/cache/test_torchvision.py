import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from posefeed.cache import PersistentDataset, deterministic
from tests.cache.helpers import assert_same, entries, identity, one_warning

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)


@pytest.mark.parametrize("library", [v1, v2], ids=["v1", "v2"])
def test_a_compose_is_cached_up_to_its_first_random_transform(library, cache):
    for size in (8, 10, 8):
        steps = [deterministic(Image.fromarray), library.Resize(size), library.RandomCrop(4), library.PILToTensor()]
        chain = library.Compose(steps)
        dataset = PersistentDataset([PIXELS], chain, cache)
        for seed in range(3):
            torch.manual_seed(seed)
            expected = chain(PIXELS)
            torch.manual_seed(seed)
            assert_same(dataset[0], expected)
    assert len(entries(cache)) == 2


def test_tv_tensors_keep_their_class_and_attributes(cache):
    boxes = tv_tensors.BoundingBoxes([[2, 2, 8, 6]], format="XYXY", canvas_size=(12, 16))
    item = {"image": tv_tensors.Image(torch.from_numpy(PIXELS).permute(2, 0, 1)), "boxes": boxes}
    chain = torch.nn.Sequential(v2.Resize((6, 8)), v2.Lambda(deterministic(identity)))
    for _ in range(2):
        assert_same(PersistentDataset([item], chain, cache)[0], chain(item))
    assert len(entries(cache)) == 1


@pytest.mark.parametrize(
    "transform",
    [v1.ColorJitter(0.5), v1.GaussianBlur(3), v2.JPEG((5, 90)), v2.GaussianNoise(), v2.Lambda(identity)],
    ids=lambda transform: type(transform).__name__,
)
def test_randomness_that_the_name_does_not_show_is_not_cached(transform, cache):
    with one_warning("Nothing is cached"):
        PersistentDataset([PIXELS], [v2.Compose([v2.ToImage(), transform])], cache)
