"""Filling a template with text, pictures and charts, and saving it as a page that needs no other file."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from posefeed import __version__
from posefeed.core.ownership import OutputFolder

FILE_NAME = "report.html"
BYTES_OF_ALL_PICTURES = 7_000_000  # In one page.
WIDTH, HEIGHT = 500, 110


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


@dataclass(frozen=True)
class Chart:
    """Lines in a box of `WIDTH` by `HEIGHT`, whose y runs down: SVG's path for each, and each tick's place and text."""

    title: str
    paths: dict[str, str]
    x_ticks: list[tuple[int, str]]
    y_ticks: list[tuple[int, str]]


def line_chart(title: str, frames: np.ndarray, lines: Mapping[str, np.ndarray], span: tuple[float, ...] = ()) -> Chart:
    """Lay out a chart.

    Args:
        title: What it shows.
        frames: (N,) frame numbers, rising.
        lines: (N,) values by name. NaN breaks a line.
        span: Values that the axis reaches in any case.
    """
    values = np.concatenate([*lines.values(), span])
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    levels = round_ticks(values.min(), max(values.max(), values.min() + 1), 4)
    first, last = frames[0], max(frames[-1], frames[0] + 1)
    marks = [mark for mark in round_ticks(first, last, 6) if first <= mark <= last and mark.is_integer()]

    def across(frames: object) -> list[int]:
        return np.interp(np.asarray(frames), [first, last], [0, WIDTH]).round().astype(int).tolist()

    def down(values: np.ndarray) -> list[int]:
        return np.interp(np.nan_to_num(values), levels[[0, -1]], [HEIGHT, 0]).round().astype(int).tolist()

    def path(values: np.ndarray) -> str:
        is_known = np.isfinite(values)
        points = zip(across(frames), down(values), is_known, [False, *is_known], strict=False)
        return "".join(f" {x} {y}" if joins else f"M{x} {y} {x} {y}" for x, y, known, joins in points if known)

    return Chart(
        title,
        {name: path(own) for name, own in lines.items()},
        [(x, f"{mark:,.0f}") for x, mark in zip(across(marks), marks, strict=True)],
        [(y, f"{level:g}") for y, level in zip(down(levels), levels, strict=True)],
    )


def round_ticks(low: float, high: float, steps: int) -> np.ndarray:
    """Return evenly spaced round numbers that reach from `low` to `high` or beyond, in about this many `steps`."""
    least = (high - low) / steps
    sizes = np.array([1, 2, 2.5, 5, 10]) * 10 ** np.floor(np.log10(least))
    size = sizes[sizes >= least][0]
    return np.arange(np.floor(low / size), np.ceil(high / size) + 1) * size
