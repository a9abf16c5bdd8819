"""Keeping the user's folders out of the files that are made to be shared."""

import os
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import Any


def without_folders(value: Any) -> Any:
    """Return a path or JSON `value` in which each path, of any operating system, is only its file's name."""
    if isinstance(value, dict):
        return {key: without_folders(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(without_folders, value))
    return PureWindowsPath(value).name or str(value) if isinstance(value, str | Path) else value


def message_without_folders(message: str, files: Iterable[Path]) -> str:
    """Return `message` without the folders of these `files`, however it spells them."""
    folders = {str(path.parent) for file in files for path in (file, file.absolute(), file.resolve())} - {".", os.sep}
    for folder in sorted(folders, key=len, reverse=True):
        message = message.replace(folder + os.sep, "")
    return message
