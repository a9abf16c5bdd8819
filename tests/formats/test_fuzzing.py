"""Whatever a file of labels, boxes or tracks holds, reading it soon gives a sound result or a clear error."""

import time
from contextlib import contextmanager
from itertools import islice

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from posefeed import read_labels
from posefeed.errors import PosefeedError, Problems
from posefeed.formats.boxes import read_boxes
from posefeed.formats.tracks import holds_tracks, open_poses
from tests import projects
from tests.sleap_files import export, sleap_labels, two_animals

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FUZZ = settings(max_examples=300, derandomize=True, database=None, deadline=None)
MOST_CPU_SECONDS = 5  # A read takes milliseconds. The time on the clock would depend on the machine's other work.

TABLES = [
    "scorer,s,s,s,s\nbodyparts,a,a,b,b\ncoords,x,y,x,y\nd/1.png,1.5,2,,\nd/2.png,5,6,7,8\n",
    "scorer,,,s,s,s,s\nindividuals,,,m,m,single,single\nbodyparts,,,a,a,b,b\ncoords,,,x,y,x,y\nl,d,1.png,1,2,3,4\n",
    "scorer,s,s,s,notes\nbodyparts,a,a,a,\ncoords,x,y,visible,\n/d/1.png,1,2,2,dim\n",
]
TRACKS = [
    "scorer,s,s,s\nbodyparts,a,a,a\ncoords,x,y,likelihood\n0,1.5,2,0.9\n1,,,\n2,-1,-1,-1\n",
    "scorer,s,s,t,t\nindividuals,m,m,single,single\nbodyparts,a,a,b,b\ncoords,x,y,x,y\n0,1,2,3,4\n1,0,0,5,6\n",
    "track,frame_idx,instance.score,a.x,a.y,a.score,b.x,b.y\nm,0,1,1.5,2,0.9,3,4\nf,0,,5,6,,,\n,3,1,7,8,1,9,9\n",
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


def assert_sound_tracks(path):
    """Read the file at `path` in every layout. A glance at it must never raise."""
    holds_tracks(path)
    for layout in ("tracks", "poses", "predictions"):
        with unless_refused(path):
            for tracks in open_poses(path, layout).values():
                for block in islice(tracks.blocks(), 2):
                    assert block.table().shape[1:] == (len(tracks.individuals), len(set(tracks.keypoint_names)), 3)
                    assert (np.isnan(block.table()).all(axis=-1) | np.isfinite(block.table()).all(axis=-1)).all()
                    assert (block.frame_index >= 0).all()


@settings(FUZZ, max_examples=150)
@given(content=damaged(TRACKS, ","))
def test_track_tables(folder, content):
    (path := folder / "tracks.csv").write_bytes(content)
    assert_sound_tracks(path)


@pytest.fixture(scope="module", params=["day1.slp", "day1.h5", "day1.nwb"])
def hdf5_tracks(request, folder):
    return export(sleap_labels(two_animals(4)), folder / request.param)


@settings(FUZZ, max_examples=30)
@given(data=st.data())
def test_tracks_in_hdf5(hdf5_tracks, data):
    """One dataset is lost, cut, given another shape, or filled with something else."""
    with replaced(hdf5_tracks, hdf5_tracks.read_bytes()) as path:
        with h5py.File(path, "r+") as file:
            names = []
            (group := file.get("processing", file)).visit(names.append)
            name = data.draw(st.sampled_from([name for name in names if isinstance(group[name], h5py.Dataset)]))
            old, attributes = np.atleast_1d(group[name][()]), dict(group[name].attrs)
            del group[name]
            others = [np.full(old.shape, each) for each in (np.nan, np.inf, -1, 2**40, b"\xff/")]
            if (new := data.draw(st.sampled_from([None, old[:0], old[1:], old[::-1], old[None], *others]))) is not None:
                group.create_dataset(name, data=new).attrs.update(attributes)
        assert_sound_tracks(path)
