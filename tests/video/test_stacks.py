import os

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from posefeed import PrepareDALI
from posefeed.errors import InputError
from posefeed.pipelines.portable_graph import to_images
from posefeed.video.container import is_video, videos_in
from posefeed.video.index import frame_times, index_video
from posefeed.video.reader import VideoReader
from tests.marked_videos import marked_frame

RGB = np.stack([marked_frame(number, size=(64, 90)) for number in range(12)])
GREY = RGB[..., 0]
GREY_AS_RGB = RGB[..., [0, 0, 0]]


def tiff(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def pillow(frames, **options):
    first, *rest = (frame if isinstance(frame, Image.Image) else Image.fromarray(frame) for frame in frames)
    return lambda path: first.save(path, save_all=True, append_images=rest, **options)


def hdf5(**datasets):
    def write(path):
        with h5py.File(path, "w") as file:
            for name, values in datasets.items():
                file.create_dataset(name.replace("__", "/"), data=values, compression="gzip")

    return write


def page_by_page(path, thumbnails=False):
    with tifffile.TiffWriter(path) as file:
        for frame in RGB:
            file.write(frame)
            if thumbnails:
                file.write(frame[::8, ::8], subfiletype=1)


def inverted_palette(frame):
    picture = Image.fromarray(255 - frame)
    picture.putpalette(np.arange(255, -1, -1, dtype=np.uint8).repeat(3).tobytes())
    return picture


STACKS = {
    "rgb.tif": (tiff(RGB), RGB),
    "grey.TIFF": (tiff(GREY), GREY_AS_RGB),
    "big.btf": (tiff(GREY, bigtiff=True, compression="zlib"), GREY_AS_RGB),
    "planes.tif": (tiff(RGB.transpose(0, 3, 1, 2), photometric="rgb", planarconfig="separate"), RGB),
    "alpha.tif": (tiff(np.concatenate([RGB, RGB[..., :1]], axis=-1)), RGB),
    "white_is_zero.tif": (tiff(255 - GREY, photometric="miniswhite"), GREY_AS_RGB),
    "palette.tif": (pillow(map(inverted_palette, GREY)), GREY_AS_RGB),
    "10_bit.tif": (tiff(GREY.astype(np.uint16) << 2), GREY_AS_RGB),
    "12_bit_big_endian.tif": (tiff(RGB.astype(np.uint16) << 4, byteorder=">"), RGB),
    "imagej.tif": (tiff(GREY, imagej=True, metadata={"axes": "TYX"}), GREY_AS_RGB),
    "imagej_unpaged.tif": (tiff(GREY.astype(np.uint16) << 8, imagej=True, truncate=True, byteorder=">"), GREY_AS_RGB),
    "unpaged.tif": (tiff(GREY, truncate=True), GREY_AS_RGB),
    "1_bit.tif": (tiff(GREY > 60, photometric="minisblack"), 255 * (GREY_AS_RGB > 60)),
    "a.ome.tif": (tiff(RGB, metadata={"axes": "TYXS"}), RGB),
    "page_by_page.tif": (page_by_page, RGB),
    "thumbnails.tif": (lambda path: page_by_page(path, thumbnails=True), RGB),
    "lzw.tif": (pillow(RGB, compression="tiff_lzw"), RGB),
    "lzw_12_bit.tif": (pillow(GREY.astype(np.uint16) << 4, compression="tiff_lzw"), GREY_AS_RGB),
    "rgb.h5": (hdf5(camera__frames=RGB, times=np.arange(12.0)), RGB),
    "grey.hdf5": (hdf5(video=GREY), GREY_AS_RGB),
    "12_bit.h5": (hdf5(video=GREY[..., None].astype(">u2") << 4), GREY_AS_RGB),
    "channels_first.h5": (hdf5(box=RGB.transpose(0, 3, 2, 1), confmaps=np.zeros((12, 3, 90, 64))), RGB),
}


@pytest.mark.parametrize("name", STACKS)
def test_a_stack_reads_as_a_video(tmp_path, name):
    write, expected = STACKS[name]
    write(path := tmp_path / name)
    assert is_video(path)
    for _ in ("indexed", "cached"):
        with VideoReader(path) as reader:
            assert (len(reader), reader.index.height, reader.index.width) == (12, 64, 90)
            for number in (7, 0, 11, 3, 4):
                assert reader[number].dtype == np.uint8
                np.testing.assert_array_equal(reader[number], expected[number])


@pytest.mark.parametrize("name", ["rgb.tif", "rgb.h5"])
def test_the_loader_reads_a_stack(tmp_path, name):
    STACKS[name][0](path := tmp_path / name)
    (batch,) = PrepareDALI("predict", "base", [path], [64, 90], device="cpu")()
    np.testing.assert_array_equal(to_images(batch["frames"][batch["valid"]]), RGB)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_orientation_tag_is_honoured(tmp_path, orientation, compression):
    pillow(RGB, tiffinfo={274: orientation}, compression=compression)(tmp_path / "a.tif")
    picture = Image.fromarray(RGB[5])
    picture.getexif()[274] = orientation
    with VideoReader(tmp_path / "a.tif") as reader:
        np.testing.assert_array_equal(reader[5], ImageOps.exif_transpose(picture))


def test_only_a_stated_interval_gives_times(tmp_path):
    tiff(GREY, imagej=True, metadata={"axes": "TYX", "finterval": 0.02})(tmp_path / "timed.tif")
    tiff(GREY)(tmp_path / "plain.tif")
    np.testing.assert_allclose(frame_times(index_video(tmp_path / "timed.tif")), np.arange(12) / 50)
    assert frame_times(index_video(tmp_path / "plain.tif")) is None


def test_images_and_poses_are_not_videos(tmp_path):
    tiff(RGB[0])(tmp_path / "image.tif")
    with tifffile.TiffWriter(tmp_path / "photo.tif") as file:
        file.write(RGB[0])
        file.write(RGB[0, ::8, ::8], subfiletype=1)
    hdf5(tracks=np.zeros((2, 2, 24, 99)), point_scores=np.zeros((2, 24, 99)))(tmp_path / "analysis.h5")
    for name in ("junk.tif", "junk.h5", "clip.mp4", ".hidden.mp4"):
        (tmp_path / name).write_text("junk")
    tiff(RGB)(tmp_path / "stack.tif")
    assert [path.name for path in videos_in(tmp_path)] == ["clip.mp4", "stack.tif"]


@pytest.mark.parametrize("name", ["rgb.tif", "imagej.tif", "imagej_unpaged.tif", "page_by_page.tif", "lzw.tif"])
def test_a_tiff_that_is_cut_short_is_a_video_and_is_refused(tmp_path, name):
    STACKS[name][0](path := tmp_path / name)
    os.truncate(path, path.stat().st_size * 2 // 3)
    assert is_video(path)
    with pytest.raises(InputError, match=f"{name} is unfinished"):
        index_video(path)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.tif", tiff(GREY.reshape(6, 2, 64, 90), imagej=True, metadata={"axes": "TCYX"}), "hyperstack of 6 by 2"),
        ("a.ome.tif", tiff(GREY.reshape(6, 2, 64, 90), metadata={"axes": "TZYX"}), "hyperstack of 6 by 2"),
        ("a.tif", tiff(GREY.astype(np.float32)), "floating-point"),
        ("a.tif", lambda path: path.write_text("junk"), "not a TIFF"),
        ("a.h5", hdf5(top=GREY, side=GREY), "several videos: /side, /top"),
        ("a.h5", hdf5(points=np.zeros((12, 17, 2))), "no dataset whose shape"),
        ("a.h5", hdf5(video=GREY / 255), "floating-point"),
        ("a.h5", hdf5(video=GREY[:0]), "no frame"),
        ("a.h5", lambda path: path.write_text("junk"), "not HDF5"),
    ],
)
def test_a_stack_that_cannot_be_read_is_refused_with_the_cause(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(InputError, match=f"{name} .*{message}"):
        index_video(tmp_path / name)


def test_a_virtual_dataset_needs_the_file_that_it_names(tmp_path):
    hdf5(video=RGB)(tmp_path / "part.h5")
    layout = h5py.VirtualLayout(RGB.shape, RGB.dtype)
    layout[:] = h5py.VirtualSource("part.h5", "video", RGB.shape)
    for name in ("a.h5", "b.h5"):
        with h5py.File(tmp_path / name, "w") as file:
            file.create_virtual_dataset("video", layout)
    with VideoReader(tmp_path / "a.h5") as reader:
        np.testing.assert_array_equal(reader[7], RGB[7])
    (tmp_path / "part.h5").unlink()
    with pytest.raises(InputError, match=r"b\.h5 takes its frames from part\.h5, which is missing"):
        index_video(tmp_path / "b.h5")


def test_frames_that_a_recording_never_wrote_are_warned_of(tmp_path, caplog):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("video", (48, 64, 90), np.uint8, chunks=(1, 64, 90))[:12] = GREY
    assert index_video(tmp_path / "a.h5").frame_count == 48
    assert "75% of" in caplog.text


def test_a_page_of_another_size_is_named(tmp_path):
    pillow([*RGB[:3], RGB[3, :32]])(tmp_path / "a.tif")
    with VideoReader(tmp_path / "a.tif") as reader, pytest.raises(InputError, match=r"frame 3 is 90x32, .* 90x64"):
        reader[3]
