"""Text files in whichever encoding an editor or a spreadsheet saved them."""

import codecs
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from posefeed.errors import InputError
from posefeed.formats.limits import MAX_LINE_LENGTH, file_with_content, file_within_limit

_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_END_OF_FILE = "\x1a"  # Some Windows programs end a file with it.


def encoding_of(path: Path, what: str) -> str:
    """Return the encoding of the text file at `path`. `what` names its kind in errors.

    A file that is not UTF-8 or UTF-16 is taken for Windows-1252.
    """
    with file_with_content(path, what).open("rb") as file:
        start = file.read(4)
    encodings = [name for mark, name in _MARKS.items() if start.startswith(mark)][:1]
    if not encodings and 0 in start[:2]:
        encodings = ["utf-16-be" if start[0] == 0 else "utf-16-le"]
    for encoding in encodings or ["utf-8-sig", "cp1252"]:
        with suppress(UnicodeError), path.open(encoding=encoding) as text:
            if not any("\0" in chunk for chunk in iter(lambda: text.read(2**16), "")):
                return encoding
    advice = " Save the workbook as CSV." if start.startswith((b"PK", b"\xd0\xcf")) else " Save it as UTF-8."
    raise InputError(f"The {what} {path} is not a text file.{advice}")


def read_text(path: Path, what: str) -> str:
    """Return the text of the file at `path`, with Unix line ends. `what` names its kind in errors."""
    return path.read_text(encoding_of(file_within_limit(path, what), what)).rstrip(_END_OF_FILE)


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
