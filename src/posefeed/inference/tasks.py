"""From `input` and `bbox` to a list of what to predict, each with an output name of its own."""

import glob
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from posefeed.errors import InputError, MissingFileError, some_of
from posefeed.files import existing_file
from posefeed.models.saved import ModelCard
from posefeed.video.container import videos_in

OVERLAY_SUFFIX = "_overlay.mp4"


@dataclass(frozen=True)
class Task:
    video: Path
    name: str  # Of the output files, without their suffixes.
    boxes: Path | None = None


def plan_tasks(inputs: Sequence[Path], bbox: Path | None, card: ModelCard) -> list[Task]:
    """One task per video; or one per individual, where a folder of boxes has `<video>_<individual>_bbox.csv`."""
    videos = list(dict.fromkeys(video for path in inputs for video in _videos(path)))
    if card.cropped and bbox is None:
        raise InputError(
            f"This model was trained on a crop around each animal ({some_of(card.individuals, 20)}), so it needs boxes."
            "\nChoose one animal with bbox=FILE, or give bbox=FOLDER with a <video>_<individual>_bbox.csv for each."
        )
    if bbox is not None and not bbox.is_dir() and len(videos) > 1:
        existing_file(bbox, "box file")
        raise InputError(f"bbox={bbox} is one file for {len(videos)} videos. Give a folder of <video>_bbox.csv files.")
    stems = {video.stem for video in videos}
    return [
        Task(video, name + individual, boxes)
        for video, name in zip(videos, _output_names(videos), strict=True)
        for individual, boxes in _box_files(video, bbox, stems).items()
    ]


def _videos(path: Path) -> list[Path]:
    if not path.exists():
        raise MissingFileError(f"input {path} does not exist. Give a video, or a folder of videos.")
    found = [video for video in videos_in(path) if not video.name.endswith(OVERLAY_SUFFIX)] if path.is_dir() else [path]
    if not found:
        raise MissingFileError(f"input {path} holds no video. Folders inside it are not searched.")
    return found


def _output_names(videos: list[Path]) -> list[str]:
    """Each video's stem; with its extension or folder too where stems are alike, whatever their case."""
    names = [video.stem for video in videos]
    for longer in (
        lambda video: f"{video.stem}_{video.suffix[1:]}",
        lambda video: f"{video.absolute().parent.name}_{video.stem}_{video.suffix[1:]}",
    ):
        uses = Counter(name.lower() for name in names)
        names = [longer(video) if uses[name.lower()] > 1 else name for video, name in zip(videos, names, strict=True)]
    if len({name.lower() for name in names}) < len(names):
        raise InputError("Some of the videos have the same name and folder name. Predict them into separate folders.")
    return names


def _box_files(video: Path, bbox: Path | None, stems: set[str]) -> dict[str, Path | None]:
    """The video's box files, by what each adds to the output's name."""
    if bbox is None or not bbox.is_dir():
        return {"": bbox}
    sole = bbox / f"{video.stem}_bbox.csv"
    # `a_b_bbox.csv` belongs to the video `a_b` if there is one, and otherwise to the individual `b` of the video `a`.
    neighbours = stems | {other.stem for other in videos_in(video.parent)}
    longer = tuple(f"{stem}_" for stem in neighbours if stem.startswith(f"{video.stem}_"))
    each = [
        path for path in sorted(bbox.glob(f"{glob.escape(video.stem)}_*_bbox.csv")) if not path.name.startswith(longer)
    ]
    if sole.exists() or not each:
        return {"": sole}
    return {path.name.removeprefix(video.stem).removesuffix("_bbox.csv"): path for path in each}
