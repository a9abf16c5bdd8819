"""Text files in whichever encoding an editor or a spreadsheet saved them."""

import codecs
import json
from pathlib import Path
from typing import Any

import yaml

from posefeed.errors import InputError
from posefeed.formats.limits import file_within_limit

_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def read_text(path: Path, what: str) -> str:
    """Return the text of the file at `path`, with Unix line ends. `what` names its kind in errors.

    A file that is not UTF-8 or UTF-16 is taken for Windows-1252.
    """
    data = file_within_limit(path, what).read_bytes()
    encodings = [name for mark, name in _MARKS.items() if data.startswith(mark)][:1]
    if not encodings and 0 in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    for encoding in encodings or ["utf-8-sig", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    advice = " Save the workbook as CSV." if data.startswith((b"PK", b"\xd0\xcf")) else " Save it as UTF-8."
    raise InputError(f"The {what} {path} is not a text file.{advice}")


def read_json(path: Path, what: str) -> Any:
    """Return the value in the JSON file at `path`. `what` names its kind in errors."""
    try:
        return json.loads(read_text(path, what))
    except (json.JSONDecodeError, RecursionError) as error:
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
