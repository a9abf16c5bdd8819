import os

import cv2
import numpy as np
import pytest
from PIL import Image

from posefeed.formats.images import ImageRef, image_size, read_image

GREY = np.tile(np.arange(0, 240, 5, dtype=np.uint8), (32, 1))
COLOUR = np.stack([GREY, 255 - GREY, GREY // 2], axis=-1)
MODES = {"png": "L RGB RGBA P LA", "tif": "L RGB RGBA P", "bmp": "L RGB RGBA P", "jpg": "L RGB CMYK"}


@pytest.mark.parametrize(
    ("suffix", "mode"), [(suffix, mode) for suffix, modes in MODES.items() for mode in modes.split()]
)
def test_eight_bit_images(tmp_path, suffix, mode):
    path = tmp_path / f"é.{suffix}"
    expected = np.dstack([GREY] * 3) if mode.startswith("L") else COLOUR
    Image.fromarray(expected).convert(mode, palette=Image.Palette.ADAPTIVE).save(
        path, **({"quality": 100, "subsampling": 0} if suffix == "jpg" else {})
    )
    assert image_size(ImageRef(path)) == (32, 48)
    np.testing.assert_allclose(read_image(ImageRef(path)).astype(int), expected, atol=3 * (suffix == "jpg"))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("pixels", [GREY[..., None], COLOUR], ids=["grey", "colour"])
def test_sixteen_bit_images(tmp_path, suffix, pixels):
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), pixels[..., ::-1].astype(np.uint16) * 257)
    np.testing.assert_array_equal(read_image(ImageRef(tmp_path / f"a.{suffix}")), np.broadcast_to(pixels, COLOUR.shape))


def test_bad_images(tmp_path):
    (tmp_path / "text.png").write_text("not an image")
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)).save(tmp_path / "cut.png")
    os.truncate(tmp_path / "cut.png", 500)
    Image.new("1", (10_000, 9_000)).save(tmp_path / "huge.png")
    Image.new("F", (4, 4)).save(tmp_path / "float.tif")
    for name, message in {
        "text.png": "is not a PNG",
        "cut.png": "truncated",
        "huge.png": "limit",
        "float.tif": "floating",
    }.items():
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            read_image(ImageRef(tmp_path / name))
