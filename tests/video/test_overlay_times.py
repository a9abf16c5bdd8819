from fractions import Fraction

import av
import numpy as np
import pytest

from posefeed.viz.three_d import write_3d_poses
from posefeed.writers.overlay import OverlayWriter, playback_times
from tests.generated_tracks import seen, wandering
from tests.marked_videos import write_frames

PICTURES = np.zeros((30, 48, 64, 3), np.uint8)
MILLISECONDS = np.cumsum([0, *[40, 93, 61] * 10])[:30]


def shown(path):
    """Return when each frame is shown, how long the video lasts, and its pixels' aspect."""
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        return [frame.time for frame in container.decode(stream)], container.duration / 1e6, stream.sample_aspect_ratio


def tracks_of(video, frames=range(30)):
    return seen(wandering(len(frames)) / 8, video=video, frame_index=np.array(frames))


def webcam(path, codec):
    return write_frames(path, PICTURES, codec=codec, options={}, rate=1000, times=MILLISECONDS.tolist())


@pytest.mark.parametrize(("name", "codec"), [("cam.wmv", "wmv2"), ("cam.mkv", "libx264")])
@pytest.mark.parametrize("frames", [range(30), range(5, 30, 2)])
def test_an_overlay_keeps_uneven_times(tmp_path, name, codec, frames):
    OverlayWriter().write(tracks_of(webcam(tmp_path / name, codec), frames), tmp_path / "overlay.mp4")
    times, duration, _ = shown(tmp_path / "overlay.mp4")
    np.testing.assert_allclose(times, (MILLISECONDS[frames] - MILLISECONDS[frames[0]]) / 1000, atol=1e-4)
    assert duration == pytest.approx(times[-1] + 0.065 * frames.step, abs=0.005)


@pytest.mark.parametrize("rate", [Fraction(30000, 1001), Fraction(1, 5)])
def test_an_overlay_keeps_an_even_rate_and_the_pixels_aspect(tmp_path, rate):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    video = write_frames(tmp_path / "cam.mp4", PICTURES, codec="libx264", options={}, rate=rate, prepare=widen)
    OverlayWriter().write(tracks_of(video), tmp_path / "overlay.mp4")
    times, duration, aspect = shown(tmp_path / "overlay.mp4")
    np.testing.assert_allclose([*times, duration], np.arange(31) / float(rate), atol=1e-3)
    assert aspect == Fraction(4, 3)


def test_a_drawing_in_3d_keeps_them_too(tmp_path):
    world, path = np.random.default_rng(0).random((30, 2, 3)), tmp_path / "day_3d.mp4"
    times = playback_times(tracks_of(webcam(tmp_path / "cam.wmv", "wmv2")))
    write_3d_poses(path, world, ["nose", "tail"], [], times, count=30, sample=world)
    np.testing.assert_allclose(shown(path)[0], MILLISECONDS / 1000, atol=1e-4)
