import numpy as np
import pytest

from posefeed import read_labels
from posefeed.formats.labels.model import concatenate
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
