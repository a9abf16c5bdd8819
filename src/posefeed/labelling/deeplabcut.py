"""A DeepLabCut project, which napari-deeplabcut labels."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from itertools import compress, count, groupby
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import yaml
from PIL import Image
from pydantic import Field

from posefeed.core.extras import import_extra
from posefeed.core.files import atomic_path, remove_partials, visible
from posefeed.core.shell import command_line
from posefeed.errors import InputError, Problems
from posefeed.formats.hdf5 import save_table
from posefeed.formats.images import IMAGE_SUFFIXES, ImageRef, image_size, read_image
from posefeed.formats.labels.cuts import region_for
from posefeed.formats.labels.folders import read_project_config, read_project_labels
from posefeed.formats.labels.model import SOLE_INDIVIDUAL, Cut, Region
from posefeed.formats.pandas_h5 import read_pandas_h5
from posefeed.formats.sessions import view_of
from posefeed.formats.sheet import SheetFile
from posefeed.labelling.protocols import Anatomy, Contents
from posefeed.tracks import SCORER, Columns
from posefeed.video.index import index_video

_IMAGES = "labeled-data"
_Row = dict[tuple[str, ...], float]  # One image's values, by their column's header cells.


class _Dumper(yaml.SafeDumper):
    """It also quotes names such as `1e3` and `08`, which are numbers in the newer YAML that DeepLabCut reads."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+.\d][-+.\w]*$"), list("-+.0123456789"))


class DeepLabCutProject:
    """A `LabellingProject` with a `config.yaml`, and each video's frames in `labeled-data/<video>/`.

    Args:
        folder: The project's folder.
        scorer: The name under which a new project's labels are saved.
    """

    def __init__(self, folder: Path, scorer: Annotated[str, Field(pattern=r"^[\w -]+$")] = "lab") -> None:
        self._folder, self._scorer = folder.absolute(), scorer

    def read(self) -> Contents:
        """Return what the project has now."""
        folder, problems = self._folder, Problems()
        if visible(folder, "*.slp") and not (folder / _IMAGES).exists():
            raise InputError(f"{folder} is a SLEAP project. Add format=sleap.")
        config = read_project_config(folder, problems)
        anatomy = Anatomy(config.keypoint_names, config.individuals, config.skeleton, config.views)
        if (folder / "config.yaml").exists() and not anatomy.keypoint_names:
            raise InputError(f"{folder / 'config.yaml'} names no bodyparts. {' '.join(problems.warnings)}".strip())
        labelled: set[ImageRef] = set()
        for labels in (read_project_labels(folder, problems, [table]) for table in self._label_files()):
            has_points = np.isfinite(labels.keypoints).any(axis=(1, 2))
            labelled |= {each.image for each in compress(labels.instances, has_points)}
            if not anatomy.keypoint_names:
                names = list(dict.fromkeys(labels.individuals))
                anatomy = Anatomy(labels.keypoint_names, [] if names == [SOLE_INDIVIDUAL] else names)
        files = visible(folder, f"{_IMAGES}/*/*")
        images = labelled | {ImageRef(path) for path in files if path.suffix.lower() in IMAGE_SUFFIXES}
        filled = {ImageRef(image) for table in self._our_tables() for image in _points_in(table)}
        waiting = self._unsaved(image.path for image in filled & images)
        return Contents(anatomy if anatomy.keypoint_names else None, sorted(images), sorted(map(ImageRef, waiting)))

    def add(self, anatomy: Anatomy, frames: Sequence[ImageRef], poses: Mapping[ImageRef, np.ndarray]) -> str:
        """Save the `frames` as images, and the `poses` of this `anatomy` as machine labels. Say what to do next."""
        if poses or self._our_tables():
            import_extra("tables", "h5", "Filling in a model's points for DeepLabCut")
        if not (self._folder / "config.yaml").exists():
            self._write_config(anatomy, sorted({frame.path for frame in frames}))
        regions = self._regions_of({frame.path for frame in frames})
        for frame in frames:
            x, y, h, w = regions[frame.path]
            remove_partials(self._image_of(frame))
            with atomic_path(self._image_of(frame)) as partial:
                Image.fromarray(read_image(frame)[y : y + h, x : x + w]).save(partial, "png")

        # Frames that a person has saved lose their model's points, which would undo that work if saved again.
        stored = {image: points for table in self._our_tables() for image, points in _points_in(table).items()}
        waiting = {image.path: stored[image.path] for image in self.read().waiting}
        columns = Columns(anatomy.keypoint_names, anatomy.individuals)
        wanted = self._unsaved([*map(self._image_of, frames), *waiting])
        for image, pose in poses.items():
            if self._image_of(image) in wanted:
                points = _within(regions[image.path], pose) if image.path in regions else pose
                waiting[self._image_of(image)] = dict(zip(columns.labels(), points.ravel().tolist(), strict=True))
        self._replace_machine_labels(waiting, columns)
        return self._next_step(sorted({image.parent for image in wanted}), is_filled=bool(poses))

    def _regions_of(self, videos: Iterable[Path]) -> dict[Path, Region]:
        """Return the x, y, h, w to save of each video, so that its frames are cut like the labelled ones."""
        tables = (read_project_labels(self._folder, Problems(), [table]) for table in self._label_files())
        labelled = [each for labels in tables for each in labels.instances if each.image.path.is_file()]
        cuts = {each.image.recording: each.cut for each in labelled if each.cut}
        whole = {each.image.recording: each.image for each in labelled if cuts and each.image.recording not in cuts}
        stated, regions = read_project_config(self._folder, Problems()).crops, {}
        for video in videos:
            size, known = image_size(ImageRef(video, 0)), cuts
            if cuts and video.stem not in whole and (own := stated.get(video.stem)) and own[2:] != size:
                known = {video.stem: Cut(own, None)} | cuts
            regions[video] = (0, 0, *size)
            with suppress(InputError):  # Nothing says where this video is to be cut, so it stays whole.
                regions[video] = (
                    region_for(known, video.stem, size, [*map(image_size, whole.values())]) or regions[video]
                )
        return regions

    def _next_step(self, folders: list[Path], *, is_filled: bool) -> str:
        config = self._folder / "config.yaml"  # It tells napari the keypoints, where no table does.
        lines = [command_line("napari", each, *([] if visible(each, "*.h5") else [config])) for each in folders]
        work = "Correct the layer `machinelabels` and save it once" if is_filled else "Place the points and save them"
        train = command_line("posefeed", "train", "dataset=project", f"dataset.root={self._folder}")
        return "\n  ".join([f"{work}, in each folder:", *lines]) + f"\nThen train:\n  {train}"

    def _our_tables(self) -> list[Path]:
        tables = visible(self._folder, f"{_IMAGES}/*/machinelabels*.h5")
        return [table for table in tables if any(key[0] == SCORER for row in _points_in(table).values() for key in row)]

    def _label_files(self) -> list[Path]:
        tables = [*visible(self._folder, "CollectedData*"), *visible(self._folder, f"{_IMAGES}/*/CollectedData*")]
        return [table for table in tables if table.suffix.lower() in (".csv", ".h5")]

    def _unsaved(self, images: Iterable[Path]) -> set[Path]:
        """Return those `images` that have no row in a label file. An empty row says that no animal is in sight."""
        saved = {
            (table.parent / key.replace("\\", "/")).parts[-2:]
            for table in self._label_files()
            for sheet in SheetFile(table, "label file").blocks(Problems(), rows=None)
            for key in sheet.keys
        }
        return {image for image in images if image.parts[-2:] not in saved}

    def _image_of(self, image: ImageRef) -> Path:
        if image.frame is None:
            return image.path
        folder = self._folder / _IMAGES / image.recording
        numbers = [path.stem[3:] for path in folder.glob("img*") if path.stem[3:].isdigit()]
        digits = min(map(len, numbers or [str(index_video(image.path).frame_count - 1)]))
        return folder / f"img{image.frame:0{digits}}.png"

    def _replace_machine_labels(self, rows: dict[Path, _Row], columns: Columns) -> None:
        outdated = set(self._our_tables())
        for folder, group in groupby(sorted(rows), key=lambda path: path.parent):
            images = list(group)
            points = pd.DataFrame(
                [[rows[image].get(key, np.nan) for key in columns.labels()] for image in images],
                pd.MultiIndex.from_tuples([image.parts[-3:] for image in images]),
                pd.MultiIndex.from_tuples(columns.labels(), names=columns.levels),
            )
            names = (folder / f"machinelabels-iter{number}.h5" for number in count())
            table = next(name for name in names if name in outdated or not name.exists())
            save_table(points, table)
            outdated.discard(table)
        for table in outdated:
            table.unlink()

    def _write_config(self, anatomy: Anatomy, videos: Sequence[Path]) -> None:
        sizes = {str(video): index_video(video) for video in videos}
        settings = {name: {"crop": f"0, {each.width}, 0, {each.height}"} for name, each in sizes.items()}
        if anatomy.views:  # DeepLabCut refuses a key that it does not know, except among a video's settings.
            settings = {
                str(video): settings[str(video)] | {"view": view}
                for view in anatomy.views
                for video in videos
                if view_of(video.stem, anatomy.views) == view
            }
        config: dict[str, Any] = {
            "Task": self._folder.name,
            "scorer": self._scorer,
            "date": f"{date.today():%b%d}",
            "multianimalproject": bool(anatomy.individuals),
            "project_path": str(self._folder),
            "video_sets": settings,
            "bodyparts": "MULTI!" if anatomy.individuals else anatomy.keypoint_names,
            "skeleton": list(map(list, anatomy.skeleton)),
            "iteration": 0,
            "pcutoff": 0.6,
            "dotsize": max(4, min(max(each.width, each.height) for each in sizes.values()) // 80),
            "colormap": "rainbow",
        }
        if anatomy.individuals:
            config |= {"individuals": anatomy.individuals, "multianimalbodyparts": anatomy.keypoint_names}
            config |= {"uniquebodyparts": [], "identity": False}
        with atomic_path(self._folder / "config.yaml") as partial:
            partial.write_text(yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True), encoding="utf-8")


def _within(region: Region, pose: np.ndarray) -> np.ndarray:
    """Return a frame's (A, K, 3) `pose` in the pixels of its `region`. A point that is outside becomes NaN."""
    x, y, h, w = region
    moved = pose - (x, y, 0)
    is_inside = ((moved[..., :2] >= -1) & (moved[..., :2] <= (w, h))).all(axis=-1, keepdims=True)
    return np.where(is_inside, moved, np.nan)


def _points_in(table: Path) -> dict[Path, _Row]:
    try:
        keys, columns, values = read_pandas_h5(table)
    except InputError:
        raise InputError(f"{table} is damaged. It holds only a model's points, so delete it.") from None
    return {table.parent / key[-1]: dict(zip(columns, row, strict=True)) for key, row in zip(keys, values, strict=True)}
