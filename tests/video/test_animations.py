"""Which files are videos: animations, and the many suffixes of cameras."""

import numpy as np
import pytest
from PIL import Image

from posefeed.errors import InputError
from posefeed.jobs.inputs import Inputs
from posefeed.video.reader import VideoReader
from tests.marked_videos import dot_at, find_dot, marked_frame, read_number, write_marked

COUNT = 20


def animate(path, **options):
    first, *others = (Image.fromarray(marked_frame(number)) for number in range(COUNT))
    first.save(path, save_all=True, append_images=others, **{"duration": 40, "lossless": True, "quality": 95} | options)
    return path


@pytest.mark.parametrize("name", ["a.png", "a.apng", "a.webp", "a.GIF", "a.avif"])
def test_an_animation_is_a_video_of_all_its_frames(tmp_path, name):
    path = animate(tmp_path / name)
    assert Inputs.find([path]).videos == Inputs.find([tmp_path]).videos == [path]
    with VideoReader(path) as video:
        assert (len(video), video.index.frames_per_second) == (COUNT, pytest.approx(25))
        for number in [*range(COUNT), 7, 7, 0, 19]:
            assert read_number(video[number]) == number
            np.testing.assert_allclose(find_dot(video[number]), dot_at(number), atol=0.3)


def test_an_animation_keeps_its_times_and_leaves_out_its_cover(tmp_path):
    durations = [30, 40] * 10
    with VideoReader(animate(tmp_path / "a.png", default_image=True, duration=durations[1:])) as video:
        assert [read_number(video[number]) for number in range(len(video))] == list(range(1, COUNT))
        np.testing.assert_allclose(np.diff(video.index.times) * 1000, durations[1:-1])


def test_a_still_stays_an_image(tmp_path):
    stills = [tmp_path / "a.png", tmp_path / "b.webp"]
    for path in stills:
        Image.fromarray(marked_frame(0)).save(path)
    assert Inputs.find([tmp_path]).images == stills


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.gif"])
def test_an_animation_that_is_cut_short_is_refused(tmp_path, name):
    path = animate(tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="is damaged"):
        VideoReader(path)


@pytest.mark.parametrize(
    ("name", "usual", "codec"),
    [
        *(("a.MOD", "vob", "mpeg2video"), ("a.TOD", "ts", "mpeg2video"), ("a.m2t", "ts", "mpeg2video")),
        *(("a.m2v", "m2v", "mpeg2video"), ("a.mxf", "mxf", "mpeg2video"), ("a.264", "h264", "libx264")),
        ("a.3gp", "3gp", "mpeg4"),
    ],
)
def test_a_cameras_file_is_found_in_a_folder_and_read(tmp_path, name, usual, codec):
    path = write_marked(tmp_path / f"a.{usual}", 6, codec=codec, options={"qmax": "2", "qmin": "1"}, rate=25).rename(
        tmp_path / name
    )
    assert Inputs.find([tmp_path]).videos == [path]
    with VideoReader(path) as video:
        assert [read_number(video[number]) for number in range(len(video))] == list(range(6))
