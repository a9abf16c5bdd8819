"""Filling a template, and saving it as a page that needs no other file."""

from base64 import b64encode
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from posefeed import __version__
from posefeed.core.ownership import OutputFolder

FILE_NAME = "report.html"


def write_page(path: Path, template: str, values: dict[str, Any], *, overwrite: bool = False) -> None:
    """Fill the `template` of this name with `values`, whose text is all escaped, and write it to `path`.

    Without `overwrite`, only an unchanged report of posefeed's is replaced.
    """
    text = _templates().get_template(f"{template}.html.j2").render(version=__version__, **values)
    with OutputFolder(path.parent, overwrite).writing(path.name, what="a report of posefeed's") as staged:
        staged.write_text(text, encoding="utf-8", errors="replace")


def embedded(image: Image.Image, most_bytes: int) -> str:
    """Return an `image` as the address of an inline JPEG, shrunk until that has at most `most_bytes`."""
    image = image.convert("RGB")
    while True:
        image.save(file := BytesIO(), "jpeg", quality=80)
        if len(data := b64encode(file.getvalue())) <= most_bytes or min(image.size) < 32:
            return f"data:image/jpeg;base64,{data.decode()}"
        image = image.resize((image.width * 4 // 5, image.height * 4 // 5), Image.Resampling.LANCZOS)


def embedded_file(path: Path, most_bytes: int = 400_000) -> str | None:
    """Return the picture at `path` as `embedded` does with `most_bytes`, or None if it is missing or damaged."""
    try:
        with Image.open(path) as image:
            if path.stat().st_size * 4 // 3 <= most_bytes:
                return f"data:image/png;base64,{b64encode(path.read_bytes()).decode()}"
            return embedded(image, most_bytes)
    except OSError:
        return None


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("posefeed.report")
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
