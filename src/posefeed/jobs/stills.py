"""Predicting image files, and labelled frames with the errors against their labels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from posefeed import __version__
from posefeed.core import migrations
from posefeed.core.console import ProgressBar
from posefeed.core.files import prefixes_for
from posefeed.core.ownership import OutputFolder
from posefeed.core.timing import spent_on
from posefeed.data.views import Rig
from posefeed.errors import InputError, PartialError, Problems, some_of
from posefeed.evaluation.comparison import Comparison
from posefeed.evaluation.model_labels import labels_for, project_of
from posefeed.evaluation.scores import pixel_errors
from posefeed.formats.images import ImageRef, read_image
from posefeed.formats.records import Record
from posefeed.formats.sheet import SheetFile
from posefeed.formats.text import from_text_cell
from posefeed.formats.track_tables import keypoint_csv
from posefeed.inference.animals import equally_wide
from posefeed.inference.predictor import Predictor
from posefeed.tracks import Columns, PoseTracks, joined


def table_for(source: Path, name: str, folder: Path) -> Path:
    """Return `<name>.csv` in `folder`, with the folders of `source` before it if another source has that name."""
    for prefix in prefixes_for(source.resolve()):
        if Record.of(folder / f"{prefix}{name}.csv").source in (None, str(source.resolve())):
            return folder / f"{prefix}{name}.csv"
    raise InputError(f"{folder} already holds other results called {name}. Choose another output_dir.")


@dataclass
class ImageTask:
    """The images of one folder, which become the rows of `<name>.csv`. `summary` says what `predict` did."""

    name: str
    images: list[Path]
    folder: OutputFolder
    summary: str | None = None

    def predict(self, predictor: Predictor) -> PoseTracks:
        """Predict with `predictor`. An image that cannot be read gets a blank row, and raises after the others."""
        images, problems, source = self.images, Problems(), self.images[0].parent
        table = table_for(source, self.name, self.folder.path)
        blank = PoseTracks.of_points(np.full((1, len(predictor.columns), 3), np.nan), predictor.columns, [0])
        poses = [blank] * len(images)
        with _staged(self.folder, table, [".csv", ".json"]) as staged:
            if not self.folder.overwrite and table.exists():
                _check_rows_are_kept(table, images)
            with ProgressBar(table.stem, len(images), "images") as bar:
                for start in range(0, len(images), predictor.batch_size):
                    rows, read = range(len(images))[start : start + predictor.batch_size], {}
                    for row in rows:
                        with problems.caught(), spent_on("decoding"):
                            read[row] = read_image(ImageRef(images[row], upright=True))
                    if read:
                        with spent_on("model"):
                            found = predictor.predict_tracks(list(read.values()))
                        for place, row in enumerate(read):
                            poses[row] = found.rows(slice(place, place + 1))
                    bar.advance(len(rows))
            tracks = joined(equally_wide(poses))
            with spent_on("writing"), keypoint_csv(staged, tracks.columns) as write:
                write(map(str, images), tracks.points())
            _write_record(staged, predictor, source, {"images": len(images), "unreadable": problems.errors})
        if errors := problems.errors:
            raise PartialError(f"{len(errors)} of the rows in {table} are blank. {' '.join(errors[:5])}")
        self.summary = f"{len(images):,} images: {table}"
        return tracks.replace(frame_index=np.arange(len(images)), skeleton=predictor.card.skeleton)


@dataclass
class LabelTask:
    """Labelled frames, which are measured as a test split is in training, into `<name>.csv`.

    There is one label file, or for a multiview model one for each view. `box_dir` is as in `labels_for`.
    """

    name: str
    files: list[Path]
    folder: OutputFolder
    box_dir: Path | None = None
    summary: str | None = None

    def predict(self, predictor: Predictor) -> PoseTracks:
        """Predict with `predictor`, and write the points, their errors, a picture and a record with the metrics."""
        from posefeed.viz.plots import plot_predictions  # matplotlib is slow to import, and videos do without it.

        source = self.files[0]
        table = table_for(source, self.name, self.folder.path)
        with _staged(self.folder, table, [".csv", ".json", "_errors.csv", ".png"]) as staged:
            project = project_of(self.files)
            labels = labels_for(predictor, project, source, self.box_dir)
            with spent_on("model"):
                found = Comparison.by_points(labels, *predictor.poses_in(labels))
            metrics = pixel_errors(
                found, Rig(predictor.card.views, project.calibrations) if len(self.files) > 1 else Rig()
            )
            errors = staged.with_name(f"{table.stem}_errors.csv")
            with spent_on("writing"), keypoint_csv(errors, labels.keypoint_names, coords=["pixel_error"]) as write:
                write((str(instance.image) for instance in labels.instances), found.errors[..., None])
                found.write_csv(staged)
                plot_predictions(staged.with_suffix(".png"), "Labelled frames", labels, found.predicted[..., :2])
            _write_record(
                staged, predictor, source, {"labels": [str(file.absolute()) for file in self.files], **metrics}
            )
        mean, median = metrics["pixel_error_mean"], metrics["pixel_error_median"]
        figures = "no animal was found" if mean is None else f"error mean {mean:.2f} px, median {median:.2f} px"
        if missing := metrics["missing"]:
            figures += f", and {missing} of {metrics['points']} labelled points have no prediction"
        self.summary = f"{figures}: {table}"
        columns = Columns(predictor.keypoint_names)
        return PoseTracks.of_points(found.predicted, columns, range(len(labels)), skeleton=predictor.card.skeleton)


@contextmanager
def _staged(folder: OutputFolder, table: Path, endings: list[str]) -> Iterator[Path]:
    """Yield a temporary path for `table`, once it is known that the files with these `endings` may be written."""
    names = [table.stem + ending for ending in endings]
    with folder.lock(table.name):
        folder.adopt(migrations.unnoted_files(table, Record.of(table).entries()))
        folder.check_free(names)
        with folder.keeping_earlier().staged(table.name) as staging:
            yield staging / table.name


def _check_rows_are_kept(table: Path, images: list[Path]) -> None:
    (sheet,) = SheetFile(table, "prediction file", strip=False).blocks(Problems(), rows=None)
    earlier = {Path(from_text_cell(key)).name for key in sheet.keys}
    if lost := earlier - {image.name for image in images}:
        raise InputError(
            f"{table} also has rows for {some_of(sorted(lost), 3)}. Choose another output_dir, or give overwrite=true."
        )


def _write_record(table: Path, predictor: Predictor, source: Path, facts: dict[str, Any]) -> None:
    paths = {"device": str(predictor.device), "runtime": asdict(predictor.runtime)}
    model, place = predictor.model_file.record, str(source.resolve())
    Record().updated(posefeed=__version__, model=model, paths=paths, source=place, **facts).save(table)
