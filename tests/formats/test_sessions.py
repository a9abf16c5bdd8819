"""Finding a session's files by their names."""

import pytest

from posefeed.errors import Problems
from posefeed.formats.sessions import group_by_name


def grouped(folder, names, views):
    sessions = group_by_name([folder / name for name in names], views, problems := Problems())
    return {session: [path.name for path in paths] for session, paths in sessions.items()}, problems


@pytest.mark.parametrize(
    ("name", "session"),
    [
        ("day1_{}.mp4", "day1"),
        ("day1-{}.mp4", "day1"),
        ("{}_day1.mp4", "day1"),
        ("fly1_{}_turn-0.5_sec.mp4", "fly1_turn-0.5_sec"),
        ("day1_{}DLC_resnet50_reach-2Jan1shuffle1_1000.h5", "day1"),
    ],
)
def test_where_the_view_stands(tmp_path, name, session):
    names = [name.format(view) for view in ("cam1", "cam10")]
    assert grouped(tmp_path, names[::-1], ["cam1", "cam10"]) == ({session: names}, Problems())


def test_files_made_from_a_view_are_no_session(tmp_path):
    names = ["day1_top.mp4", "day1_side.mp4", "day1_top_overlay.mp4", "day1_side_overlay.mp4"]
    sessions, problems = grouped(tmp_path, names, ["top", "side"])
    assert (sessions, problems.errors) == ({"day1": names[:2]}, [])
    assert "day1_top_overlay.mp4" in problems.warnings[0]


@pytest.mark.parametrize(
    ("pattern", "name", "session"),
    [
        ("-cam([A-Z])", "trial1-cam{}.csv", "trial1"),
        ("^cam([A-Z])_", "cam{}_t1.h5", "t1"),
        ("c([A-Z])", "c{}.h5", "day1"),
    ],
)
def test_anipose_finds_the_camera_by_its_pattern(tmp_path, pattern, name, session):
    (tmp_path / "config.toml").write_text(f"[triangulation]\ncam_regex = '{pattern}'\n")
    names = [name.format(view) for view in "AB"]
    assert grouped(tmp_path / "day1/pose-2d", names, ["A", "B"]) == ({session: names}, Problems())


@pytest.mark.parametrize(("pattern", "message"), [("cam[A-Z]", "needs brackets"), ("cam(", "cannot be used")])
def test_a_bad_anipose_pattern(tmp_path, pattern, message):
    (tmp_path / "config.toml").write_text(f"[triangulation]\ncam_regex = '{pattern}'\n")
    with pytest.raises(ValueError, match=rf"config\.toml {message}"):
        grouped(tmp_path, ["camA.csv"], ["A", "B"])
