"""Whatever a label table, a YOLO file or a box file holds, reading it soon gives a sound result or a clear error."""

import time
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from posefeed import read_labels
from posefeed.errors import PosefeedError, Problems
from posefeed.formats.boxes import read_boxes
from tests import projects

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FUZZ = settings(max_examples=300, derandomize=True, database=None, deadline=None)
MOST_CPU_SECONDS = 5  # A read takes milliseconds. The time on the clock would depend on the machine's other work.

TABLES = [
    "scorer,s,s,s,s\nbodyparts,a,a,b,b\ncoords,x,y,x,y\nd/1.png,1.5,2,,\nd/2.png,5,6,7,8\n",
    "scorer,,,s,s,s,s\nindividuals,,,m,m,single,single\nbodyparts,,,a,a,b,b\ncoords,,,x,y,x,y\nl,d,1.png,1,2,3,4\n",
    "scorer,s,s,s,notes\nbodyparts,a,a,a,\ncoords,x,y,visible,\n/d/1.png,1,2,2,dim\n",
]
BOXES = [",x,y,h,w\n0,1,2,3,4\n1,,,,\n2,5.5,6,7,8\n", "x,y,width,height\n1,2,3,4\n,,,\n"]
YOLO_LINES = ["0 .5 .5 .2 .2 .1 .1 2 0 0 0 .3 .3 1\n0 .5 .5 .2 .2 .1 .1 .9 0 0 .1 .3 .3 .8 .9 4\n"]
YOLO_DESCRIPTIONS = [
    "kpt_shape: [ 3 , 3 ]\nnames: { 0 : mouse }\nkpt_names: { 0 : [ a , b , c ] }\nflip_idx: [ 0 , 2 , 1 ]"
]

AWKWARD = [
    *(
        "",
        " ",
        '"',
        "'",
        "\n",
        "\r",
        "\0",
        "\x1a",
        "\ufeff",
        ",",
        ";",
        "\t",
        "|",
        "=1",
        "\\",
        "/",
        ".",
        "..",
        "~",
        "[]",
    ),
    *("nan", "inf", "-inf", "1e999", "1e308", "-1", "0", "1,5", "1.234", '"1,234"', "1_0", "²", "٣", "9" * 5000),
    *("scorer", "individuals", "bodyparts", "coords", "x", "y", "z", "h", "w", "visible", "likelihood", "single"),
    *("a.png", "/" + "d" * 300 + "/labeled-data/a.png", "2024-13-45", "!!binary", "*a", "&a", "null"),
]
CELLS = st.one_of(st.sampled_from(AWKWARD), st.floats().map(repr), st.integers().map(str), st.text(max_size=6))


@st.composite
def damaged(draw, samples, separator):
    """Draw the bytes of a sample whose cells and rows have been edited, and that may be cut short or corrupted."""
    rows = [line.split(separator) for line in draw(st.sampled_from(samples)).split("\n")]
    for _ in range(draw(st.integers(1, 3))):
        row = draw(st.sampled_from(rows))
        at = draw(st.integers(0, len(row)))
        match draw(st.sampled_from(["replace", "replace", "replace", "insert", "delete", "cut", "copy"])):
            case "replace":
                row[at : at + 1] = [draw(CELLS)]
            case "insert":
                row.insert(at, draw(CELLS))
            case "delete":
                del row[at : at + 1]
            case "cut":
                del row[at:]
            case "copy":
                rows.insert(draw(st.integers(0, len(rows))), list(row))
    separator = draw(st.sampled_from(",,;\t")) if separator == "," else separator
    content = "\n".join(map(separator.join, rows)).encode(draw(st.sampled_from(["utf-8", "utf-8", "utf-16"])))
    start = draw(st.integers(0, len(content)))
    corrupted = content[:start] + draw(st.binary(max_size=4)) + content[start + 2 :]
    return draw(st.sampled_from([content, content, content, content[:start], corrupted]))


@contextmanager
def unless_refused(path):
    """Let the block end in one of posefeed's errors, if that names the file at `path`. It must end soon."""
    start = time.process_time()
    try:
        yield
    except PosefeedError as error:
        if path.name not in str(error):
            raise
    assert time.process_time() - start < MOST_CPU_SECONDS


def assert_sound(labels):
    assert labels.keypoints.shape == (len(labels.instances), len(set(labels.keypoint_names)), 2)
    assert not np.isinf(labels.keypoints).any()
    assert not np.isinf(labels.boxes).any()
    np.testing.assert_array_equal(*np.isnan(labels.keypoints).T)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzed")


@pytest.fixture(scope="module")
def yolo(tmp_path_factory):
    return projects.write_yolo(tmp_path_factory.mktemp("yolo"))


@contextmanager
def replaced(path, content):
    original = path.read_bytes()
    path.write_bytes(content)
    try:
        yield path
    finally:
        path.write_bytes(original)


@FUZZ
@given(content=damaged(TABLES, ","))
def test_label_tables(folder, content):
    (path := folder / "labels.csv").write_bytes(content)
    with unless_refused(path):
        assert_sound(read_labels(path, problems=Problems()))


@FUZZ
@given(content=damaged(BOXES, ","))
def test_box_files(folder, content):
    (path := folder / "boxes.csv").write_bytes(content)
    with unless_refused(path):
        boxes = read_boxes(path)
        assert boxes.shape[1:] == (4,)
        assert (np.isnan(boxes).all(axis=1) | (np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > 0).all(axis=1))).all()


@FUZZ
@given(content=damaged(YOLO_LINES, " "))
def test_yolo_lines(yolo, content):
    with replaced(yolo / "labels/train/img002.txt", content) as path, unless_refused(path):
        assert_sound(read_labels(yolo))


@FUZZ
@given(content=damaged(YOLO_DESCRIPTIONS, " "))
def test_yolo_descriptions(yolo, content):
    with replaced(yolo / "data.yaml", content) as path, unless_refused(path):
        assert_sound(read_labels(path, problems=Problems()))
