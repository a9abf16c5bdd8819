"""Text files and CSV tables as people and spreadsheets save them, within limits on their size.

A table may have any encoding, delimiter or decimal mark, and titles, blank rows and stray spaces.
"""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pandas as pd
import yaml

from posefeed.core.files import StrPath, existing_file
from posefeed.errors import InputError

MAX_FILE_BYTES = 2**30
MAX_IMAGE_PIXELS = 80_000_000
MAX_KEYPOINTS = 1000
MAX_POINTS_IN_ROW = 50_000  # Individuals times keypoints.
MAX_LINE_LENGTH = 2**24
MAX_REACH = 8  # The largest coordinate of a point or a box, in multiples of its picture's longer side.
# Unicode, and the code pages of Western, Russian, Chinese and Japanese Windows. More would make wrong guesses likelier.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32")
_ENCODINGS = (*_UNICODE, "cp1252", "cp1251", "gb18030", "big5", "cp932")
# A line of UTF-16, or a word with bytes beyond ASCII. In Chinese and Japanese, a letter's second byte may be ASCII.
_FOREIGN_WORD = re.compile(rb"(?m)^.*\0.*|[A-Za-z_]{0,20}(?:[\x80-\xff][@-~]?[A-Za-z_]*)+")
_END_OF_FILE = "\x1a"  # Some Windows programs end a file with it.
_SAMPLED_LINES = 1000
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 50
_MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "null", "none", "-"})
_FORMULA_STARTS = tuple("=+-@\t\r")

_NUMERIC = re.compile(r"[+-]?\d*[.,][\d.,]*([eE][+-]?\d+)?")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is about one, or about a thousand.
_GROUPED = {".": re.compile(r"[+-]?\d{1,3}(,\d{3})+(\.\d*)?"), ",": re.compile(r"[+-]?\d{1,3}(\.\d{3})+(,\d*)?")}


def file_with_content(path: StrPath, what: str) -> Path:
    """Return `path` if it is a file that is not empty. `what` names its kind in the error."""
    path = existing_file(path, what)
    if path.stat().st_size == 0:
        raise InputError(f"The {what} {path} is empty.")
    return path


def file_within_limit(path: StrPath, what: str) -> Path:
    """Return `path` if it is a file that is neither empty nor too large to read whole. `what` names its kind."""
    path = file_with_content(path, what)
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(f"The {what} {path} has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}. Split it.")
    return path


def check_keypoint_count(count: int, where: object) -> None:
    """Raise `InputError` if `count` is too many keypoints. `where` is the file that the error names."""
    if count > MAX_KEYPOINTS:
        raise InputError(f"{where} has {count:,} keypoints; the limit is {MAX_KEYPOINTS:,}.")


def encoding_of(path: Path, what: str) -> str:
    """Return the encoding of the text file at `path`. `what` names its kind in errors."""
    with file_with_content(path, what).open("rb") as file:
        # A table's few words would be lost among its numbers and paths, so chardet gets only those, and each once.
        lines = (line for line in iter(lambda: file.readline(2**16), b"") if not line.isascii() or 0 in line)
        words = dict.fromkeys(_FOREIGN_WORD.findall(b"".join(islice(lines, _SAMPLED_LINES))))
    if encoding := chardet.detect(b" ".join(words), include_encodings=_ENCODINGS, compat_names=False)["encoding"]:
        return encoding
    raise InputError(f"The {what} {path} is not a text file. Save the workbook as CSV, if it is one.")


def read_text(path: Path, what: str) -> str:
    """Return the text of the file at `path`, with Unix line ends. `what` names its kind in errors."""
    return path.read_text(encoding_of(file_within_limit(path, what), what), "replace").rstrip(_END_OF_FILE)


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yield the lines of the file at `path` in this `encoding`, with Unix line ends, however large the file is."""
    with path.open(encoding=encoding, errors="replace") as file:
        while line := file.readline(MAX_LINE_LENGTH).rstrip(_END_OF_FILE):
            if len(line) == MAX_LINE_LENGTH:
                raise InputError(f"{path} is not a table: it has a line of {MAX_LINE_LENGTH:,} characters or more.")
            yield line


def read_json(path: Path, what: str) -> Any:
    """Return the value in the JSON file at `path`. `what` names its kind in errors."""
    text = read_text(path, what)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The {what} {path} is not valid JSON: {error}.") from None


def read_yaml(path: Path, what: str) -> dict[str, Any]:
    """Return the mapping in the YAML file at `path`. `what` names its kind in errors.

    Every scalar is read as text, so that a keypoint may be called `no` or `007`.
    """
    try:
        content = yaml.load(read_text(path, what), Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"The {what} {path} is not valid YAML: {' '.join(str(error).split())}.") from None
    if not isinstance(content, dict):
        raise InputError(f"The {what} {path} does not hold `key: value` lines.")
    return content


def as_text_cell(name: str) -> str:
    """Return `name` as a cell, with an apostrophe before it if a spreadsheet would run it as a formula."""
    return f"'{name}" if name.startswith(_FORMULA_STARTS) else name


def from_text_cell(cell: str) -> str:
    """Return the name in a `cell`, without the apostrophe that `as_text_cell` may have added."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


class Table:
    """The rows of a CSV file, from its header on. The file is never held in memory whole.

    Args:
        path: The file.
        what: The kind of file, for errors, such as "box file".
        is_header: Says whether a row is a header row, given its cells in lower case.
        expected: Describes the header, for the error if there is none.
        strip: Whether spaces around a cell are dropped. Those in a file that posefeed wrote belong to its names.
    """

    def __init__(
        self, path: Path, what: str, is_header: Callable[[list[str]], bool], expected: str, *, strip: bool = True
    ) -> None:
        self.path, self._strip = path, strip
        self._encoding = encoding_of(path, what)
        self._decimal_mark: str | None = ""  # Found when the columns of numbers are known.
        for delimiter in _DELIMITERS:
            with suppress(InputError):
                title_lines = 0
                for line, cells, _ in islice(self._parse(delimiter), _MAX_TITLE_LINES):
                    if is_header([cell.lower() for cell in cells]):
                        self._delimiter, self._title_lines, self._is_header = delimiter, title_lines, is_header
                        return
                    title_lines = line
        raise InputError(f"The {what} {path} has no header: {expected}.")

    def rows(self, *, keep_empty: bool = False, width: int = 0, after_line: int = 0) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and stripped cells.

        Args:
            keep_empty: Also yield rows whose cells are all empty.
            width: A last row without a line end is cut short if it has fewer cells. With 0, the header decides.
            after_line: The last line that is passed over.
        """
        for line, cells, is_ended in self._parse(self._delimiter, max(after_line, self._title_lines)):
            if any(cells) or (keep_empty and len(cells) > 1):
                width = width or max((number for number, cell in enumerate(cells, 1) if cell), default=0)
                if not is_ended and len(cells) < width:
                    raise InputError(
                        f"{self.path} is cut short: it ends in line {line}, after {len(cells)} of {width} cells."
                    )
                yield line, cells

    def plain_blocks(self, after_line: int, cells: int, rows: int) -> Iterator[tuple[list[str], np.ndarray]]:
        """Yield the rows after a line in blocks, as fast as pandas reads, until one has anything but numbers.

        A block is the text of the first cell of each of its rows, and its (rows, cells) numbers.
        """
        lines = islice(read_lines(self.path, self._encoding), after_line, None)
        while (block := list(islice(lines, rows))) and self._delimiter == "," and block[-1].endswith("\n"):
            keys, text = [line.partition(",")[0] for line in block], "".join(block).encode()
            if text.translate(None, b"0123456789.,+-eE\n"):
                return
            try:
                values = pd.read_csv(io.BytesIO(text), header=None, dtype=float)
            except ValueError:
                return
            if values.shape != (len(block), cells) or np.isinf(values).any(axis=None):
                return
            yield keys, values.to_numpy()

    def numbers(self, cells: list[str], columns: Sequence[int], names: Sequence[str]) -> list[float]:
        """Return some of a row's cells as numbers, with NaN for an empty one.

        Args:
            cells: The row.
            columns: The positions of the cells that hold numbers.
            names: A name for each cell of the header, for errors.
        """
        if any(cells[len(names) :]):
            raise InputError(
                f"the row has {len(cells)} cells and the header {len(names)}. "
                f"Quote a value that holds {self._delimiter!r}."
            )
        cells = cells + [""] * (len(names) - len(cells))  # Spreadsheets leave out the empty cells at the end of a row.
        if self._decimal_mark == "":
            self._decimal_mark = self._find_decimal_mark(columns)
        if self._decimal_mark == "." and "_" not in "".join(cells[min(columns) :]):
            with suppress(ValueError):
                values = [float(cells[column] or "nan") for column in columns]
                if math.inf not in values and -math.inf not in values:
                    return values
        return [self._number(cells[column], names[column]) for column in columns]

    def _number(self, cell: str, name: str) -> float:
        if cell.lower() in _MISSING:
            return math.nan
        text = "".join(cell.split()).replace("\N{MINUS SIGN}", "-").replace("'", "")
        mark, grouping = self._decimal_mark or ".", "." if self._decimal_mark == "," else ","
        if _AMBIGUOUS.fullmatch(text) and (self._decimal_mark is None or (grouping in text and self._delimiter != ",")):
            raise InputError(f"{name} is {cell!r}, which has two readings here. Write every number like 1234.5.")
        if "_" not in text and (grouping not in text or _GROUPED[mark].fullmatch(text)):
            with suppress(ValueError):
                if not math.isinf(value := float(text.replace(grouping, "").replace(mark, "."))):
                    return value
        raise InputError(f"{name} is {cell!r}, which is not a number like 1234{mark}5. Leave a missing value empty.")

    def _parse(self, delimiter: str, after_line: int = 0) -> Iterator[tuple[int, list[str], bool]]:
        """Yield each row's line number, its cells, and whether a line end follows it."""
        last = ""
        lines = (last := line for line in islice(read_lines(self.path, self._encoding), after_line, None))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=self._strip)
        try:
            for cells in reader:
                cells = list(map(str.strip, cells)) if self._strip else cells
                yield after_line + reader.line_num, cells, last.endswith("\n")
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {after_line + reader.line_num}: {error}. Is a quote left open?"
            ) from None

    def _find_decimal_mark(self, columns: Sequence[int]) -> str | None:
        """Return the decimal mark of the first number that has only one reading, or None if all have two."""
        doubtful = set()
        with suppress(InputError):
            body = (cells for _, cells in self.rows() if not self._is_header([cell.lower() for cell in cells]))
            values = (cells[column] for cells in body for column in columns if column < len(cells))
            for cell in filter(_NUMERIC.fullmatch, values):
                mark = max(".,", key=cell.rfind)
                if cell.count(mark) == 1 and not _AMBIGUOUS.fullmatch(cell):
                    return mark
                doubtful.add(mark)
        if "," not in doubtful:
            return "."
        return "," if doubtful == {","} and self._delimiter == ";" else None
