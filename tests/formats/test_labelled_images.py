"""Labelled images as cameras save them: turned by a tag, deeper than 8 bits, in HDF5, or after dropped frames."""

import json

import cv2
import h5py
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from posefeed import read_labels
from posefeed.data import project as datasets
from posefeed.data.caches import DiskCache
from posefeed.data.check import check_project
from posefeed.data.frames import LabelledFrames
from posefeed.formats.images import ImageRef, image_size, read_image
from posefeed.formats.labels import Labels
from tests import projects
from tests.marked_videos import H264, write_frames
from tests.projects import HEIGHT, NAMES, POINTS, WIDTH, assert_on_dots, render

_UNDONE_BY = {6: 8, 8: 6}  # Every other orientation undoes itself.


def tag(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def save_turned(path, pixels, orientation):
    """Save a file that viewers show as `pixels`."""
    picture = Image.fromarray(pixels)
    picture.info["exif"] = tag(_UNDONE_BY.get(orientation, orientation)).tobytes()
    options = {".jpg": {"quality": 100, "subsampling": 0}, ".webp": {"lossless": True}}.get(path.suffix, {})
    Image.fromarray(np.array(ImageOps.exif_transpose(picture))).save(path, exif=tag(orientation), **options)


def turn_all(folder, orientation, suffix=".png"):
    for path in sorted(folder.glob("*.png")):
        pixels = read_image(ImageRef(path))
        path.unlink()
        save_turned(path.with_suffix(suffix), pixels, orientation)


def warnings_of(project):
    checked, _ = check_project(project, thorough=True)
    assert not checked.problems.errors
    return "\n".join(checked.problems.warnings)


class TestOrientation:
    @pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
    @pytest.mark.parametrize("orientation", range(1, 9))
    def test_yolo_labels_refer_to_the_picture_as_shown(self, tmp_path, orientation, suffix):
        turn_all(projects.write_yolo(tmp_path) / "images/train", orientation, suffix)
        labels = read_labels(tmp_path)
        np.testing.assert_allclose(labels.keypoints, POINTS)
        assert image_size(labels.instances[0].image) == (HEIGHT, WIDTH)
        assert_on_dots(labels)

    def test_training_sees_the_turned_picture(self, tmp_path):
        turn_all(projects.write_yolo(tmp_path) / "images/train", 6)
        sample = LabelledFrames(read_labels(tmp_path), (HEIGHT, WIDTH))[0]
        np.testing.assert_array_equal(sample["frame"], render(POINTS[0]))

    @pytest.mark.parametrize("labelled_as", ["shown", "stored"])
    def test_a_coco_file_says_by_its_sizes_which_picture_was_labelled(self, tmp_path, labelled_as):
        content = json.loads((path := projects.write_coco(tmp_path)).read_text())
        content["images"] = [image | {"height": HEIGHT, "width": WIDTH} for image in content["images"]]
        path.write_text(json.dumps(content))
        if labelled_as == "shown":
            turn_all(tmp_path / "images", 8)
        else:
            for image, pose in zip(sorted((tmp_path / "images").iterdir()), POINTS, strict=True):
                Image.fromarray(render(pose)).save(image, exif=tag(8))
        assert_on_dots(read_labels(path))
        assert not warnings_of(datasets.coco(path))

    def test_a_coco_file_that_cannot_say_gets_a_warning(self, tmp_path):
        path = projects.write_coco(tmp_path)
        turn_all(tmp_path / "images", 3)
        assert_on_dots(read_labels(path))
        assert "img000.png has an EXIF rotation" in warnings_of(datasets.coco(path))

    def test_a_label_table_gets_a_warning(self, tmp_path):
        projects.write_csv(tmp_path)
        Image.fromarray(render(POINTS[2])).save(tmp_path / "labeled-data/007/img002.png", exif=tag(6))
        assert_on_dots(read_labels(tmp_path))
        assert "img002.png: the EXIF rotation is not applied" in warnings_of(datasets.project(tmp_path))


class TestBitDepth:
    @pytest.mark.parametrize("suffix", ["png", "tif"])
    @pytest.mark.parametrize("channels", [1, 3])
    @pytest.mark.parametrize("depth", [8, 10, 12, 14, 16])
    def test_a_folder_is_scaled_as_a_whole(self, tmp_path, suffix, channels, depth):
        bright = render(POINTS[0])[..., :channels]
        for name, pixels in {"bright": bright, "dim": bright // 8}.items():
            cv2.imwrite(str(tmp_path / f"{name}.{suffix}"), pixels[..., ::-1].astype(np.uint16) << (depth - 8))
        for name, pixels in {"bright": bright, "dim": bright // 8}.items():
            found = read_image(ImageRef(tmp_path / f"{name}.{suffix}"))
            np.testing.assert_array_equal(found, np.broadcast_to(pixels, found.shape))

    def test_the_cache_follows_a_change_of_the_folders_depth(self, tmp_path):
        (folder := tmp_path / "images").mkdir()
        cv2.imwrite(str(folder / "a.png"), np.full((16, 16), 800, np.uint16))
        labels = Labels.from_arrays(["a"], [folder / "a.png"], np.ones((1, 1, 2)))

        def brightness():
            return LabelledFrames(labels, (16, 16), cache=DiskCache(dir=tmp_path / "cache"))[0]["frame"].max()

        assert brightness() == 200
        cv2.imwrite(str(folder / "b.png"), np.full((16, 16), 4000, np.uint16))
        assert brightness() == 50


def write_slp(path, video, numbers, backend=None):
    """Label the frames `numbers` of a `video`, and add `backend` to what the file says of that video."""
    sleap_io = pytest.importorskip("sleap_io")
    skeleton, source = sleap_io.Skeleton(list(NAMES)), sleap_io.Video(str(video), open_backend=False)
    frames = [
        sleap_io.LabeledFrame(source, number, [sleap_io.Instance.from_numpy(pose, skeleton=skeleton)])
        for number, pose in zip(numbers, POINTS, strict=False)
    ]
    sleap_io.Labels(frames).save(str(path), verbose=False)
    with h5py.File(path, "r+") as file:
        del file["videos_json"]
        file["videos_json"] = [np.bytes_(json.dumps({"backend": {"filename": video.name, **(backend or {})}}))]
    return path


class TestSleapVideos:
    @pytest.mark.parametrize("order", ["channels_last", "channels_first"])
    @pytest.mark.parametrize("depth", [8, 10, 12, 16])
    def test_hdf5(self, tmp_path, order, depth):
        frames = np.array([render(pose) for pose in POINTS], np.uint8 if depth == 8 else np.uint16) << (depth - 8)
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file["box"] = frames.transpose(0, 3, 2, 1) if order == "channels_first" else frames
        backend = {"dataset": "box", "input_format": order}
        assert_on_dots(read_labels(write_slp(tmp_path / "a.slp", tmp_path / "a.h5", range(8), backend)))

    @pytest.mark.parametrize(
        ("frames", "message"),
        [(np.zeros((8, 3, 96, 64), np.uint8), "the right order of axes"), (np.zeros((8, 64, 96, 1)), "floating-point")],
    )
    def test_hdf5_that_cannot_be_shown(self, tmp_path, frames, message):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file["box"] = frames
        labels = read_labels(write_slp(tmp_path / "a.slp", tmp_path / "a.h5", range(8), {"dataset": "box"}))
        with pytest.raises(ValueError, match=rf"a\.h5.*{message}"):
            read_image(labels.instances[0].image)

    def test_a_tiff_stack(self, tmp_path):
        first, *rest = (Image.fromarray(render(pose)) for pose in POINTS)
        first.save(tmp_path / "a.tif", save_all=True, append_images=rest)
        assert_on_dots(read_labels(write_slp(tmp_path / "a.slp", tmp_path / "a.tif", range(8))))

    @pytest.mark.parametrize(("numbers", "is_warned"), [([2, 9], False), ([2, 10], True)])
    def test_labels_after_dropped_frames(self, tmp_path, numbers, is_warned):
        times = [*range(10), *range(14, 24)]
        video = write_frames(tmp_path / "a.mp4", [render(POINTS[0])] * 20, times=times, **H264)
        found = warnings_of(datasets.sleap(write_slp(tmp_path / "a.slp", video, numbers)))
        assert ("a.mp4 has labels after a gap between its frames: 4 missing (4 after frame 9)" in found) == is_warned
