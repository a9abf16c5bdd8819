"""DALI's own video reader, which is NVDEC on a GPU, carrying out a plan."""

import tempfile
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, types

from posefeed.errors import UnavailableError
from posefeed.geometry.spaces import Size
from posefeed.pipelines.clips import Clip
from posefeed.pipelines.dali_graph import backend_of, new_pipeline, run_on

_FRAMES_PER_RUN = 8  # Bounds how many frames are held at full resolution.


def define_reader(file_list: Path, size: Size, backend: str) -> tuple[Any, Any, Any]:
    """Define DALI's reader inside the current pipeline. It is fed each frame's region as `corners` and `sizes`.

    Args:
        file_list: A text file whose lines each give a video, a label, a first frame and the frame to stop before.
        size: The height H and width W to which each region is resized.
        backend: `"gpu"` or `"cpu"`.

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
        enable_frame_num="sequence",
    )
    frames, lines, numbers = outputs
    corners, sizes = fn.external_source(name="corners"), fn.external_source(name="sizes")
    # `resize` could cut too, but beyond the picture it repeats the edge.
    crops = fn.slice(frames[0], start=corners, shape=sizes, axes=[0, 1], out_of_bounds_policy="pad", fill_values=0)
    return fn.resize(crops, size=list(size), interp_type=types.INTERP_LINEAR, antialias=True), lines, numbers


def read_with_dali(
    clips: Sequence[Clip], size: Size, device: torch.device, threads: int
) -> Generator[torch.Tensor, None, None]:
    """Yield a (frames, H, W, 3) uint8 tensor for each clip, from DALI's own reader.

    Args:
        clips: What to read, in order.
        size: The height H and width W to which each frame's region is resized.
        device: Where the frames are decoded, and where the tensors are.
        threads: Threads for DALI's CPU operators.
    """
    with _scratch_folder() as folder:
        runs = [run for clip in clips for run in _consecutive(clip)]
        file_list = _write_file_list(Path(folder), runs)
        # Only the generator holds the pipeline, so the reader stops before its links are removed.
        with closing(_checked_frames(_build(file_list, size, device, threads), runs, device)) as frames:
            for clip in clips:
                yield torch.stack(list(islice(frames, len(clip.frames))))


def count_with_dali(path: Path, device: torch.device) -> int:
    """Return how many frames DALI's reader on `device` finds in the video at `path`."""
    with _scratch_folder() as folder:
        file_list = Path(folder, "files.txt")
        file_list.write_text(f"{_link(Path(folder), 0, path)} 0\n")
        return _build(file_list, (8, 8), device, 1).epoch_size("reader")


def _consecutive(clip: Clip) -> list[Clip]:
    """A line of the reader's file list has no stride."""
    return [clip] if clip.frames.step == 1 else [Clip(clip.source, range(number, number + 1)) for number in clip.frames]


def _build(file_list: Path, size: Size, device: torch.device, threads: int) -> Any:
    pipeline = new_pipeline(_FRAMES_PER_RUN, device, threads)
    with pipeline:
        pipeline.set_outputs(*define_reader(file_list, size, backend_of(device)))
    pipeline.build()
    return pipeline


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """One whose own path has no space either."""
    return tempfile.TemporaryDirectory(prefix="posefeed-", dir="/tmp" if " " in tempfile.gettempdir() else None)


def _link(folder: Path, number: int, video: Path) -> Path:
    """A plain name for a video, since DALI splits the lines of a file list at spaces."""
    link = folder / f"{number}{video.suffix if video.suffix[1:].isalnum() else ''}"
    link.symlink_to(video.resolve())
    return link


def _write_file_list(folder: Path, clips: Sequence[Clip]) -> Path:
    videos = dict.fromkeys(clip.source.video.path for clip in clips)
    links = {video: _link(folder, number, video) for number, video in enumerate(videos)}
    lines = (f"{links[c.source.video.path]} {i} {c.frames.start} {c.frames.stop}\n" for i, c in enumerate(clips))
    file_list = folder / "files.txt"
    file_list.write_text("".join(lines))
    return file_list


def _checked_frames(pipeline: Any, clips: Sequence[Clip], device: torch.device) -> Generator[torch.Tensor, None, None]:
    """The frames of all the clips, one by one, each checked to be the one that the plan holds."""
    planned = (
        (line, number, cut)
        for line, clip in enumerate(clips)
        for number, cut in zip(clip.frames, clip.source.cuts(clip.frames), strict=True)
    )
    while wanted := list(islice(planned, _FRAMES_PER_RUN)):
        # The reader starts over to fill its last batch; what it adds is cut like the last frame, and dropped.
        cuts = np.stack([cut for _, _, cut in wanted + wanted[-1:] * (_FRAMES_PER_RUN - len(wanted))])
        try:
            frames, *found = run_on(device, pipeline, corners=cuts[:, [1, 0]].copy(), sizes=cuts[:, 2:].copy())
        except RuntimeError as error:
            raise _failure(clips[wanted[0][0]], f"failed near frame {wanted[0][1]}") from error
        lines, numbers = (output.as_cpu().as_array().ravel().tolist() for output in found)
        for (line, number, _), read in zip(wanted, zip(lines, numbers, strict=True), strict=False):
            if read != (line, number):
                raise _failure(clips[line], f"gave frame {read[1]} where the plan has {number}")
        yield from torch.from_dlpack(frames.as_tensor())[: len(wanted)]


def _failure(clip: Clip, what: str) -> UnavailableError:
    return UnavailableError(f"DALI's reader {what} in {clip.source.video.path}. Use decoder=pyav.")
