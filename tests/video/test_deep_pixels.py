"""Recordings of 10 bits in 16-bit files."""

import av
import numpy as np
import pytest
import tifffile

from posefeed.video.reader import VideoReader


@pytest.mark.parametrize("name", ["a.tif", "a.mkv", "a.avi"])
def test_ten_bits_are_found_despite_a_hot_pixel(tmp_path, name):
    frames = np.full((5, 32, 48), 100, np.uint16)
    frames[:, 8:12, 8:12], frames[:, 20, 20] = 1000, 65535
    if name.endswith("tif"):
        tifffile.imwrite(tmp_path / name, frames, photometric="minisblack")
    else:
        with av.open(tmp_path / name, "w") as container:
            stream = container.add_stream("ffv1", 30, width=48, height=32, pix_fmt="gray16le")
            for frame in (*(av.VideoFrame.from_ndarray(each, format="gray16le") for each in frames), None):
                container.mux(stream.encode(frame))
    with VideoReader(tmp_path / name) as reader:
        assert [reader[3][at, at].tolist() for at in (0, 9, 20)] == [[25] * 3, [250] * 3, [255] * 3]
