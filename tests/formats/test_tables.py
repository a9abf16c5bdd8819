"""CSV files as people and spreadsheets save them."""

import re

import numpy as np
import pandas as pd
import pytest

from posefeed import read_labels, read_tracks
from posefeed.formats.boxes import read_boxes
from posefeed.formats.track_tables import keypoint_csv

HEADER = "scorer,s,s,s,s\nbodyparts,nez,nez,épaule,épaule\ncoords,x,y,x,y\n"
LABELS = HEADER + "007/a.png,,,,\n007/b.png,1234.5,2.25,,\n007/c.png,5,6.125,-7.5,8\n"
POINTS = np.array([[np.nan] * 4, [1234.5, 2.25, np.nan, np.nan], [5, 6.125, -7.5, 8]]).reshape(3, 2, 2)
BOXES = ",x,y,w,h\n0,1234.5,-2,30.25,40\n1,,,,\n2,5,6,7,8\n"


def decimal_commas(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text)


def each_cell(text, change):
    return "".join(",".join(map(change, line.split(","))) + "\n" for line in text.splitlines())


SAVED_AS = {
    "clean": str.encode,
    "byte_order_mark": lambda text: text.encode("utf-8-sig"),
    "utf16": lambda text: text.encode("utf-16"),
    "utf16_without_mark": lambda text: text.encode("utf-16-be"),
    "windows_1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "tabs": lambda text: text.replace(",", "\t").encode(),
    "semicolons": lambda text: decimal_commas(text.replace(",", ";")).encode(),
    "grouped_thousands": lambda text: decimal_commas(text.replace(",", ";")).replace("1234", "1.234").encode(),
    "quoted_decimal_commas": lambda text: decimal_commas(each_cell(text, lambda cell: f'"{cell}"')).encode(),
    "blank_rows": lambda text: ("\n" + text.replace("\n", "\n\n,,,,\n")).encode(),
    "title": lambda text: f"sep=,\nExported on Monday, by the rig\n{text}".encode(),
    "capitals": lambda text: re.sub(r"\b(scorer|bodyparts|coords|[xywh])\b", lambda m: m[0].upper(), text).encode(),
    "spaces": lambda text: each_cell(text, lambda cell: f" {cell} ").encode(),
    "trailing_commas": lambda text: text.replace("\n", ",,\n").encode(),
    "short_rows": lambda text: re.sub(",+\n", "\n", text).encode(),
    "spelled_out_gaps": lambda text: re.sub(r",(?=[,\n])", ",NA", text).encode(),
}


def labels_from(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    return read_labels(tmp_path / "a.csv")


@pytest.mark.parametrize("way", SAVED_AS)
def test_labels_and_boxes_read_the_same_however_they_are_saved(tmp_path, way):
    (tmp_path / "labels.csv").write_bytes(SAVED_AS[way](LABELS))
    (tmp_path / "boxes.csv").write_bytes(SAVED_AS[way](BOXES))
    labels = read_labels(tmp_path / "labels.csv")
    assert labels.keypoint_names == ["nez", "épaule"]
    assert labels.image_paths == [tmp_path / "007" / f"{name}.png" for name in "abc"]
    np.testing.assert_array_equal(labels.keypoints, POINTS)
    np.testing.assert_array_equal(
        read_boxes(tmp_path / "boxes.csv"), [[1234.5, -2, 40, 30.25], [np.nan] * 4, [5, 6, 8, 7]]
    )


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["нос", "хвост"]),
        ("cp1251", ["Голова", "левое_ухо", "tail"]),  # noqa: RUF001
        ("gbk", ["鼻子", "尾巴"]),
        ("gbk", ["头部", "左前爪", "右后爪"]),
        ("big5", ["鼻子", "頭部"]),
        ("cp932", ["鼻", "しっぽ"]),
        ("cp932", ["頭", "胴体", "尾の付け根"]),
        ("cp1252", ["tête", "Fuß", "muñeca"]),
        ("utf-8", ["łapa", "코", "é"]),
    ],
)
def test_a_table_from_any_windows_gives_its_keypoints_real_names(tmp_path, encoding, names, separator):
    def saved(keys):
        rows = [
            ["scorer", *["me"] * 2 * len(names)],
            ["bodyparts", *np.repeat(names, 2)],
            ["coords", *"xy" * len(names)],
        ]
        rows += [[key, *(f"{row + cell}.25" for cell in range(2 * len(names)))] for row, key in enumerate(keys)]
        (tmp_path / "a.csv").write_bytes("".join(separator.join(row) + "\r\n" for row in rows).encode(encoding))
        return tmp_path / "a.csv"

    assert read_labels(saved(f"labeled-data/day/img{n:03}.png" for n in range(200))).keypoint_names == names
    assert read_tracks(saved(map(str, range(3000)))).keypoint_names == names


@pytest.mark.parametrize("slash", ["/", "\\"])
@pytest.mark.parametrize(
    ("encoding", "folder"), [("cp1251", "мышь_день"), ("gbk", "小鼠实验"), ("cp932", "マウス実験")]
)
def test_folders_in_any_windows_language_keep_their_names(tmp_path, encoding, folder, slash):
    rows = "".join(f"labeled-data{slash}{folder}{slash}img{number:03}.png,1,2,3,4\n" for number in range(100))
    (tmp_path / "a.csv").write_bytes(f"scorer,s,s,s,s\nbodyparts,a,a,b,b\ncoords,x,y,x,y\n{rows}".encode(encoding))
    assert {each.image.path.parent.name for each in read_labels(tmp_path / "a.csv").instances} == {folder}


def test_visible_columns(tmp_path):
    header = "scorer,s,s,s\nbodyparts,a,a,a\ncoords,x,y,visible\n"
    labels = labels_from(tmp_path, header + "a.png,1,2,0\nb.png,1,2,1\nc.png,1,2,2\nd.png,1,2,\n")
    assert np.isfinite(labels.keypoints[:, 0, 0]).tolist() == [False, False, True, True]
    assert labels.hidden[:, 0].tolist() == [False, True, False, False]


@pytest.mark.parametrize("folder", ["C:\\Users\\lab", "/" + "鼠" * 100], ids=["windows", "too_long_here"])
def test_a_path_from_another_computer_is_found_in_the_project(tmp_path, folder):
    labels = labels_from(tmp_path, HEADER + f"{folder}\\labeled-data\\007\\a.png,1,2,3,4\n")
    assert labels.image_paths == [tmp_path / "labeled-data/007/a.png"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a.png,1,2,3,four\n", "line 4: épaule y is 'four', which is not a number"),
        (HEADER + "a.png,1,2,3,inf\n", "line 4: épaule y is 'inf'"),
        (HEADER + "a.png,1,2,3,4\nb.png,1,2,3", "cut short: it ends in line 5, after 4 of 5 cells"),
        (HEADER + "a.png,1,5,2,5,3,4\n", "line 4: the row has 7 cells"),
        (HEADER + 'a.png,"1,234",2,3,4\n', "line 4: nez x is '1,234', which has two readings"),
        (HEADER + "a.png,1,,3,4\n", "line 4: nez has only one of x and y"),
        (HEADER + "End of export\n", "line 4: the row names no image"),
        (HEADER + ",1,2,3,4\n", "line 4: the row names no image"),
        (HEADER + "a.png,x,2,3,4\nb.png,1,y,3,4\n", r"(?s)2 problems.*line 4.*line 5"),
        (HEADER.replace("épaule", "nez"), "two x columns for 'nez'"),
        (HEADER.replace("coords,x,y,x,y", "coords,x,y,x,z"), "a column 'z' for 'épaule'"),
        ("scorer,s,s\nbodyparts,a,a\na.png,1,2\n", "header of .* is incomplete"),
        ("image,x,y\na.png,1,2\n", "has no header: expected rows that begin with scorer"),
    ],
)
def test_bad_label_tables(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        labels_from(tmp_path, text)


def test_without_row_numbers_an_empty_row_is_a_blank_box(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,h,w\n1,2,3,4\n,,,\n\n5,6,7,8\n")
    assert np.isnan(read_boxes(tmp_path / "a.csv")[:, 0]).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOXES + "End of export\n", "line 5 .*'End of export' is not a numbered row"),
        (",x,y,h,w\n0,1,2,3,\n1,1,2,3,\n", "no complete box: w is empty"),
        (",x,y,w\n0,1,2,3\n", "has no column 'h'"),
        (BOXES.replace("7,8", "7,0"), r"row 2 \(line 4\): h and w must be above zero"),
        (BOXES.replace("-2", "top"), r"line 2 \(row 0\): y is 'top'"),
    ],
)
def test_bad_box_files(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=rf"a\.csv.*{message}"):
        read_boxes(tmp_path / "a.csv")


def test_names_that_look_like_formulas_are_written_as_text_and_read_back(tmp_path):
    names = ["=SUM(A1)", 'a,"b"']
    with keypoint_csv(tmp_path / "a.csv", names, coords="xy") as write:
        write(["@a.png", "b.png", "c.png"], POINTS)
    table = pd.read_csv(tmp_path / "a.csv", header=[0, 1, 2], index_col=0)
    assert table.columns[0] == ("posefeed", "'=SUM(A1)", "x")
    labels = read_labels(tmp_path / "a.csv")
    assert (labels.keypoint_names, labels.image_paths[0].name) == (names, "@a.png")
    np.testing.assert_array_equal(labels.keypoints, POINTS)
