"""Multi-page TIFF files, as cameras, ImageJ and Micro-Manager write them."""

from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import PHOTOMETRIC

from posefeed.errors import InputError
from posefeed.video.stacks import Contents, reading

# For each value of the Orientation tag: whether a viewer transposes the page, and then flips it along x and along y.
_ORIENTATIONS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_COLOURS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.YCBCR)
_SECONDS_IN = {"sec": 1.0, "s": 1.0, "ms": 0.001, "msec": 0.001, "min": 60.0}


class TiffStack:
    """A `Stack` whose frames are the pages of the TIFF file at `path`."""

    codec = "tiff"

    def __init__(self, path: Path) -> None:
        self._path = path
        with reading(self._path, "a TIFF file"):
            # Without OME metadata, tifffile cannot be led to open the other files that it names.
            self._file: Any = tifffile.TiffFile(path, is_ome=False, is_mmstack=False)
        self._pillow: Image.Image | None = None

    @staticmethod
    def holds_video(path: Path) -> bool:
        """Return whether the file at `path` has several frames, or had before it was cut short."""
        try:
            stack = TiffStack(path)
        except InputError:
            return False
        with closing(stack):
            try:
                with reading(path, "a TIFF file"):
                    pages = (page for page in stack._pages() if not page.is_reduced)
                    return stack._unpaged_count > 1 or all(next(pages, None) is not None for _ in range(2))
            except InputError:
                return True

    def contents(self) -> Contents:
        """Check that every page is whole and that the pages form one series, and say which are frames."""
        with reading(self._path, "a TIFF file"):
            first = self._file.pages.first
            if self._unpaged_count:
                self._check_reaches(first.dataoffsets[0] + self._unpaged_count * first.nbytes)
                is_frame = np.ones(self._unpaged_count, bool)
            else:
                is_frame = np.array([not page.is_reduced for page in self._pages()])
            self._check_one_series()
            if first.photometric not in _COLOURS:
                raise InputError(f"{self._path} has colours that are neither grey nor RGB. Save it as one of those.")
            imagej = self._file.imagej_metadata or {}
            interval = float(imagej.get("finterval", 0)) * _SECONDS_IN.get(imagej.get("tunit", "sec"), 0)
            orientation = _ORIENTATIONS.get(first.tags.valueof("Orientation"), (False, False, False))
        return Contents(is_frame, interval if 0 < interval < np.inf else None, orientation)

    def read(self, page: int) -> np.ndarray:
        """Return the numbered `page` as (height, width, 1) grey or (height, width, 3) RGB, with all its bits."""
        with reading(self._path, "a TIFF file"):
            stored = self._file.pages[0 if self._unpaged_count else page]
            if stored.compression not in tifffile.TIFF.DECOMPRESSORS:
                return self._read_with_pillow(page, stored)
            if self._unpaged_count:
                start, kind = stored.dataoffsets[0] + page * stored.nbytes, self._file.byteorder + stored.dtype.char
                self._file.filehandle.seek(start)
                pixels = self._file.filehandle.read_array(kind, stored.size)
            else:
                pixels = stored.asarray(maxworkers=1)
            planes, _, height, width, samples = stored.shaped
            pixels = np.moveaxis(pixels.reshape(planes, height, width, samples), 0, 2).reshape(height, width, -1)
            if stored.photometric == PHOTOMETRIC.PALETTE:
                return (stored.colormap.T >> 8 * (stored.colormap.max() > 255)).astype(np.uint8)[pixels[..., 0]]
            white = 2**stored.bitspersample - 1
            if stored.photometric == PHOTOMETRIC.MINISWHITE:
                pixels = white - pixels[..., :1]
            if stored.bitspersample < 8:
                pixels = pixels.astype(np.uint8) * (255 // white)
            return pixels[..., : 3 if pixels.shape[-1] >= 3 else 1]

    def close(self) -> None:
        """Close the file."""
        self._file.close()
        if self._pillow:
            self._pillow.close()

    @cached_property
    def _unpaged_count(self) -> int:
        """How many frames follow the only page, as when ImageJ saves a stack of over 4 GB. It is 0 for other files."""
        first = self._file.pages.first
        if not (first.is_imagej or first.is_shaped or first.is_stk) or len(self._file.pages) > 1 or not first.is_final:
            return 0
        # ImageJ's own count comes first, because tifffile ignores it if the file is cut short.
        count = int((self._file.imagej_metadata or {}).get("images", 0)) or self._file.series[0].size // first.size
        return count if count > 1 else 0

    def _pages(self) -> Iterator[Any]:
        """Yield every page. Raise if one is missing or cut short, where tifffile would only log that."""
        for page in self._file.pages:
            yield page
            self._check_reaches(max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))))
        self._file.filehandle.seek(self._file.pages.next_page_offset)
        if any(self._file.filehandle.read(self._file.tiff.offsetsize)):
            raise InputError(
                f"{self._path} is unfinished or damaged: the pages after its first {len(self._file.pages):,} are "
                "missing. Copy it again."
            )

    def _check_reaches(self, end: int) -> None:
        if end > (size := self._file.filehandle.size):
            raise InputError(f"{self._path} is unfinished: it is cut short at {size:,} bytes. Copy it again.")

    def _check_one_series(self) -> None:
        """Refuse a hyperstack, in which channels or slices alternate from page to page."""
        if self._file.pages.first.is_ome:
            sizes = tifffile.xml2dict(self._file.pages.first.description)["OME"]["Image"]
            pixels = (sizes[0] if isinstance(sizes, list) else sizes)["Pixels"]
            lengths = [pixels["SizeT"], pixels["SizeZ"], pixels["SizeC"] // self._file.pages.first.samplesperpixel]
        else:
            series = self._file.series[0]
            if (
                series.axes == "CYX"
                and series.shape[0] > 1
                and (self._file.imagej_metadata or {}).get("mode") == "composite"
            ):
                raise InputError(f"{self._path} is one image with several channels, and not a video. Save it as RGB.")
            lengths = [length for axis, length in zip(series.axes, series.shape, strict=True) if axis not in "YXS"]
        if len(long := [str(length) for length in lengths if length > 1]) > 1:
            raise InputError(
                f"{self._path} is a hyperstack of {' by '.join(long)} pages, so its pages are not consecutive frames. "
                "Save one channel and slice, or an RGB stack, as a file of its own."
            )

    def _read_with_pillow(self, page: int, stored: Any) -> np.ndarray:
        """Decode LZW or JPEG, for which tifffile needs the large imagecodecs package."""
        if stored.bitspersample > 8 and stored.samplesperpixel > 1:  # Pillow would drop the lower 8 bits.
            raise InputError(f"{self._path} holds compressed 16-bit colour. Run `pip install imagecodecs` to read it.")
        self._pillow = self._pillow or Image.open(self._path, formats=["TIFF"])
        self._pillow.seek(page)
        pixels = np.atleast_3d(np.asarray(self._pillow if stored.bitspersample > 8 else self._pillow.convert("RGB")))
        # Pillow has turned the page upright, which is left to the caller.
        transposed, along_x, along_y = _ORIENTATIONS.get(stored.tags.valueof("Orientation"), (False, False, False))
        pixels = pixels[:: -1 if along_y else 1, :: -1 if along_x else 1]
        return pixels.transpose(1, 0, 2) if transposed else pixels
