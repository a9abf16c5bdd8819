"""Text files in whichever encoding an editor or a spreadsheet saved them."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import yaml

from posefeed.errors import InputError
from posefeed.formats.limits import MAX_LINE_LENGTH, file_with_content, file_within_limit

# Unicode, and the code pages of Western, Russian, Chinese and Japanese Windows. More would make wrong guesses likelier.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32")
_ENCODINGS = (*_UNICODE, "cp1252", "cp1251", "gb18030", "big5", "cp932")
_END_OF_FILE = "\x1a"  # Some Windows programs end a file with it.
_SAMPLED_LINES = 1000


def encoding_of(path: Path, what: str) -> str:
    """Return the encoding of the text file at `path`. `what` names its kind in errors."""
    with file_with_content(path, what).open("rb") as file:
        # A table's few words would be lost among its numbers, so chardet gets only the lines that have any.
        lines = (line for line in iter(lambda: file.readline(2**16), b"") if not line.isascii() or 0 in line)
        words = b"".join(islice(lines, _SAMPLED_LINES)).translate(bytes.maketrans(b",;\t", b"   "))
    if encoding := chardet.detect(words, include_encodings=_ENCODINGS, compat_names=False)["encoding"]:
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
