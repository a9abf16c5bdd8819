import numpy as np
import pytest

from posefeed import read_labels
from posefeed.data.blanks import ask_about_rare, with_blanks
from posefeed.errors import Problems
from posefeed.formats.labels.model import Labels, concatenate
from tests import projects

HEADER = "scorer,s,s,s,s,s,s\nbodyparts,a,a,a,b,b,b\ncoords,x,y,visible,x,y,visible\n"


@pytest.mark.parametrize(("kind", "by_default"), [("csv", True), ("sleap", True), ("coco", False), ("yolo", False)])
def test_each_format_follows_its_own_tool(tmp_path, kind, by_default):
    labels = read_labels(getattr(projects, f"write_{kind}")(tmp_path))
    missing = np.isnan(labels.keypoints[..., 0])
    assert missing.any()
    for meaning, is_hidden in (("auto", by_default), ("hidden", True), ("unknown", False)):
        np.testing.assert_array_equal(labels.with_blanks_as(meaning).hidden, missing & is_hidden)


def test_flags_overrule_it_and_an_unlabelled_frame_or_an_absent_column_is_not_hidden(tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + "0.png,1,1,2,,,0\n1.png,1,1,2,,,1\n2.png,1,1,2,,,\n3.png,,,,,,\n")
    (tmp_path / "b.csv").write_text("scorer,s,s\nbodyparts,a,a\ncoords,x,y\n4.png,1,1\n")
    labels = concatenate([read_labels(tmp_path / name) for name in ("a.csv", "b.csv")])
    assert np.argwhere(labels.with_blanks_as("hidden").hidden).tolist() == [[1, 1], [2, 1]]
    assert np.argwhere(labels.with_blanks_as("unknown").hidden).tolist() == [[1, 1]]


def labelled_in(*columns, sessions=1):
    """Return 120 images with two keypoints that are always labelled, and more that are only in the given rows."""
    points = np.ones((120, 2 + len(columns), 2))
    for k, rows in enumerate(columns, 2):
        points[np.setdiff1d(range(120), rows), k] = np.nan
    images = [f"day{n * sessions // 120}/{n}.png" for n in range(120)]
    return Labels.from_arrays(list("abcd")[: points.shape[1]], images, points).noting_blanks("hidden")


def hidden_and_errors(labels, meaning="auto"):
    labels, problems = with_blanks(labels, meaning), Problems()
    ask_about_rare(labels, meaning, problems)
    return labels.hidden.sum(axis=0).tolist()[2:], "".join(problems.errors)


@pytest.mark.parametrize("rows", [np.r_[:20], np.r_[100:120], np.r_[40:60], np.r_[15:120], np.r_[10:20, 70:80]])
def test_a_keypoint_is_unknown_in_the_rows_and_sessions_that_predate_it(rows):
    assert hidden_and_errors(labelled_in(rows, sessions=12)) == ([0], "")


def test_a_keypoint_before_the_last_needs_a_fuller_stretch():
    assert hidden_and_errors(labelled_in(np.r_[:20], np.r_[:120])) == ([0, 0], "")
    assert hidden_and_errors(labelled_in(np.r_[30:60, 80:120], np.r_[:120])) == ([50, 0], "")


def test_it_is_hidden_where_it_is_skipped_after_that():
    assert hidden_and_errors(labelled_in(np.r_[90:100, 103:120])) == ([3], "")


def test_a_keypoint_that_is_often_out_of_sight_stays_hidden():
    assert hidden_and_errors(labelled_in(np.r_[:120:2])) == ([60], "")
    assert hidden_and_errors(labelled_in(np.r_[:120:6], np.r_[:120])) == ([100, 0], "")
    assert hidden_and_errors(labelled_in(np.r_[:60], np.r_[60:120], sessions=2)) == ([60, 60], "")


def test_a_last_keypoint_that_is_labelled_here_and_there_is_asked_about():
    labels = labelled_in(np.r_[:120:6])
    assert "c is labelled in 20 images, and empty in 100" in hidden_and_errors(labels)[1]
    for meaning, count in (({"c": "unknown"}, 0), ({"c": "hidden"}, 100), ("hidden", 100)):
        assert hidden_and_errors(labels, meaning) == ([count], "")
    with pytest.raises(ValueError, match=r"A keypoint in dataset\.blank is 'e'"):
        with_blanks(labels, {"e": "hidden"})


def test_a_bout_is_not_taken_for_the_work_on_a_new_keypoint():
    for sessions in (1, 12):
        assert hidden_and_errors(labelled_in(np.r_[50:56], np.r_[:120], sessions=sessions)) == ([114, 0], "")
    assert hidden_and_errors(labelled_in(np.r_[50:70], np.r_[:120])) == ([100, 0], "")
    assert hidden_and_errors(labelled_in(np.r_[:112])) == ([8], "")
    assert "c is labelled in 6 images" in hidden_and_errors(labelled_in(np.r_[50:56]))[1]


def test_the_last_keypoint_is_that_of_the_file_and_one_that_is_not_used_is_not_asked_about():
    problems, rare = Problems(), np.r_[:120:6]
    ask_about_rare(with_blanks(labelled_in(rare, np.r_[:120]), "auto"), "auto", problems, ["a", "c"])
    ask_about_rare(with_blanks(labelled_in(rare), "auto"), "auto", problems, ["a", "b"])
    assert not problems.errors


def test_a_keypoint_that_is_hidden_in_most_images_is_named(caplog):
    with caplog.at_level("INFO", "posefeed"):
        assert hidden_and_errors(labelled_in(np.r_[:120:3])) == ([80], "")
    assert "c is labelled in 40 images" in caplog.text


def test_the_search_for_added_keypoints_can_be_off_while_others_are_named():
    assert with_blanks(labelled_in(np.r_[:20]), {"a": "unknown"}, find_added=False).hidden.sum() == 100
