"""DALI's own video reader, which is NVDEC on a GPU, carrying out a plan."""

import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from nvidia.dali import fn, types

from posefeed.core.files import fingerprint
from posefeed.errors import UnavailableError
from posefeed.geometry.spaces import Size
from posefeed.pipelines.clips import Clip
from posefeed.pipelines.dali_graph import backend_of, new_pipeline, run_on

_FRAMES_PER_RUN = 8  # Bounds how many frames are held at full resolution.
_MOST_LINES = 32  # Before its first frame, a reader opens the video once for every line of its file list.
_BT601 = (0.299, 0.114)
# The shares of red and blue in brightness, by the matrix's number in ITU-T H.273. FFmpeg takes the rest for BT.601.
_RED_AND_BLUE = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}


def define_reader(file_list: Path, size: Size, backend: str, step: int = 1) -> tuple[Any, Any, Any]:
    """Define DALI's reader inside the current pipeline. It is fed each frame's region as `corners` and `sizes`.

    Args:
        file_list: A text file whose lines each give a video, a label, a first frame and the frame to stop before.
        size: The height H and width W to which each region is resized.
        backend: `"gpu"` or `"cpu"`.
        step: Frames from one that is read to the next.

    Returns:
        Nodes for the (H, W, 3) uint8 frames, the labels of their lines, and their frame numbers.
    """
    # Frames are samples, not sequences, because DALI takes one region per sample.
    outputs: Any = fn.experimental.readers.video(
        name="reader",
        device=backend,
        file_list=str(file_list),
        file_list_format="frames",
        file_list_include_end=False,
        sequence_length=1,
        step=step,
        enable_frame_num="sequence",
    )
    frames, lines, numbers = outputs
    corners, sizes = fn.external_source(name="corners"), fn.external_source(name="sizes")
    # `resize` could cut too, but beyond the picture it repeats the edge.
    crops = fn.slice(frames[0], start=corners, shape=sizes, axes=[0, 1], out_of_bounds_policy="pad", fill_values=0)
    return fn.resize(crops, size=list(size), interp_type=types.INTERP_LINEAR, antialias=True), lines, numbers


def correct_colours(frames: Any) -> Any:
    """Mend a node of the reader's `frames`, which it takes all for BT.601. It is fed (3, 3) matrices as `colours`."""
    return fn.coord_transform(frames, M=fn.external_source(name="colours"), dtype=types.UINT8)


def read_with_dali(
    clips: Sequence[Clip], size: Size, device: torch.device, threads: int
) -> Generator[torch.Tensor, None, None]:
    """Yield a (frames, H, W, 3) uint8 tensor on `device` for each clip, from DALI's own reader, at this `size`."""

    def all_frames() -> Generator[torch.Tensor, None, None]:
        for lines in file_lists(clips):
            pipeline = _build(_file_list_text(lines), size, device, threads, lines[0].frames.step)
            yield from _checked_frames(pipeline, lines, device)

    with closing(all_frames()) as frames:
        for clip in clips:
            yield torch.stack(list(islice(frames, len(clip.frames))))


def count_with_dali(path: Path, device: torch.device) -> int:
    """Return how many frames DALI's reader on `device` finds in the video at `path`."""
    return _build(f"{_link(path)} 0\n", (8, 8), device, 1).epoch_size("reader")


def file_lists(clips: Sequence[Clip]) -> Iterator[list[Clip]]:
    """Yield the lines of each file list that is needed to read the `clips`. Each list gets a reader of its own.

    Clips that continue one another share a line. The lines of one list have the same step.
    """
    for _, alike in groupby(_merged(clips), key=lambda clip: clip.frames.step):
        while lines := list(islice(alike, _MOST_LINES)):
            yield lines


def _merged(clips: Sequence[Clip]) -> list[Clip]:
    merged = list(clips[:1])
    for clip in clips[1:]:
        before, frames = merged[-1].frames, clip.frames
        if clip.source is merged[-1].source and (frames.start, frames.step) == (before[-1] + before.step, before.step):
            merged[-1] = Clip(clip.source, range(before.start, frames.stop, frames.step))
        else:
            merged.append(clip)
    return merged


def _file_list_text(lines: Sequence[Clip]) -> str:
    return "".join(
        f"{_link(line.source.video.path)} {label} {line.frames.start} {line.frames[-1] + 1}\n"
        for label, line in enumerate(lines)
    )


def _build(text: str, size: Size, device: torch.device, threads: int, step: int = 1) -> Any:
    """Return a pipeline around a reader whose file list holds the `text`."""
    pipeline = new_pipeline(_FRAMES_PER_RUN, device, threads)
    with tempfile.NamedTemporaryFile("w", dir=_scratch_folder().name) as file_list:
        print(text, end="", file=file_list, flush=True)
        with pipeline:
            frames, *labels = define_reader(Path(file_list.name), size, backend_of(device), step)
            pipeline.set_outputs(correct_colours(frames), *labels)
        pipeline.build()
    return pipeline


@cache
def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Return a folder that lasts as long as the process, and whose path has no space."""
    return tempfile.TemporaryDirectory(prefix="posefeed-", dir="/tmp" if " " in tempfile.gettempdir() else None)


def _link(video: Path) -> Path:
    """Return a plain name for a video, since DALI splits the lines of a file list at spaces.

    DALI scans a whole file, and keeps the index under its name. The name therefore changes only when the file does.
    """
    name = xxhash.xxh3_128_hexdigest(fingerprint(video).encode(errors="surrogateescape"))
    link = Path(_scratch_folder().name, name + (video.suffix if video.suffix[1:].isalnum() else ""))
    with suppress(FileExistsError):
        link.symlink_to(video.resolve())
    return link


def _checked_frames(pipeline: Any, clips: Sequence[Clip], device: torch.device) -> Generator[torch.Tensor, None, None]:
    """Yield the frames of a file list one by one, and raise if the reader numbers one otherwise than the plan."""
    planned = _planned(clips)
    while wanted := list(islice(planned, _FRAMES_PER_RUN)):
        # The reader starts over to fill its last batch; what it adds is cut like the last frame, and dropped.
        rows = wanted + wanted[-1:] * (_FRAMES_PER_RUN - len(wanted))
        cuts = np.stack([cut for _, _, cut in rows])
        colours = np.stack([correction_from_bt601(clips[line].source.video.colour_matrix) for line, _, _ in rows])
        try:
            frames, *found = run_on(
                device, pipeline, corners=cuts[:, [1, 0]].copy(), sizes=cuts[:, 2:].copy(), colours=colours
            )
        except RuntimeError as error:
            raise _failure(clips[wanted[0][0]], f"failed near frame {wanted[0][1]}") from error
        lines, numbers = (output.as_cpu().as_array().ravel().tolist() for output in found)
        for (line, number, _), read in zip(wanted, zip(lines, numbers, strict=True), strict=False):
            if read != (line, number):
                raise _failure(clips[line], f"gave frame {read[1]} where the plan has {number}")
        yield from torch.from_dlpack(frames.as_tensor())[: len(wanted)]


def _planned(clips: Sequence[Clip]) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield each frame's line, its number and its region."""
    for line, clip in enumerate(clips):
        for number in clip.frames:
            yield line, number, clip.source.cuts(range(number, number + 1))[0]


def _failure(clip: Clip, what: str) -> UnavailableError:
    return UnavailableError(f"DALI's reader {what} in {clip.source.video.path}. Use decoder=pyav.")


@cache
def correction_from_bt601(colour_matrix: int) -> np.ndarray:
    """Return the (3, 3) float32 matrix that mends RGB values which were wrongly decoded with BT.601's matrix.

    Args:
        colour_matrix: The matrix that the video really uses, as `VideoIndex.colour_matrix` numbers it.
    """
    right = _to_ycbcr(*_RED_AND_BLUE.get(colour_matrix, _BT601))
    return np.linalg.solve(right, _to_ycbcr(*_BT601)).astype(np.float32)


def _to_ycbcr(red: float, blue: float) -> np.ndarray:
    luma = np.array([red, 1 - red - blue, blue])
    return np.stack([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
