"""Listing a folder without the files that other programs hide in it."""

from pathlib import Path

# Jupyter's `.ipynb_checkpoints` and macOS's `._` files, the folder that macOS adds to a ZIP, and Synology's thumbnails.
_HIDDEN = (".", "__MACOSX", "@eaDir")


def visible(folder: Path, pattern: str) -> list[Path]:
    """Return the sorted paths that match a glob `pattern` in `folder`, apart from hidden ones and their contents."""
    depth = len(folder.parts)
    return sorted(path for path in folder.glob(pattern) if not any(p.startswith(_HIDDEN) for p in path.parts[depth:]))
