import numpy as np
import pytest

from posefeed.demo.scene import camera_for
from posefeed.formats.calibration import read_calibration, write_calibration


def test_a_written_camera_projects_as_before(tmp_path):
    write_calibration(tmp_path / "a.toml", [camera := camera_for("left")])
    points = np.array([[0.0, 0, 0], [3, -2, 1]])
    pixels = read_calibration(tmp_path / "a.toml")["left"].project(points)
    np.testing.assert_allclose(pixels, camera.project(points))
    np.testing.assert_allclose(pixels[0], [159.5, 127.5])


@pytest.mark.parametrize(("folder", "names"), [("multiview-mouse", "back mid top"), ("fly-3d", "Cam-A Cam-B Cam-C")])
def test_real_calibrations(real_data, folder, names):
    assert sorted(read_calibration(real_data / folder / "calibration.toml")) == names.split()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("matrix", "matricks", r"\[cam_0\]: matrix must be 3 by 3 finite numbers"),
        ("360.0", "nan", "matrix must be 3 by 3 finite"),
        ("360.0", "0", "focal lengths cannot be zero"),
        ('"left"', '"top"', "name twice"),
        ("[cam_", "[rig.cam_", "has no camera"),
        ("=", ":", "not valid TOML"),
    ],
)
def test_bad_calibrations(tmp_path, old, new, message):
    write_calibration(path := tmp_path / "a.toml", [camera_for("top"), camera_for("left")])
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=rf"a\.toml.*{message}"):
        read_calibration(path)
