"""From the config of `posefeed evaluate` to its figures."""

from collections import Counter
from dataclasses import replace
from typing import Any

from posefeed.builders.projects import read_projects
from posefeed.builders.schema import EvaluateConfig, Node
from posefeed.core.components import build
from posefeed.core.ownership import OutputFolder
from posefeed.data.project import Project
from posefeed.data.renaming import check_rename, renamed
from posefeed.errors import InputError
from posefeed.evaluation.measuring import measure_files, measure_model, write_report
from posefeed.evaluation.model_labels import files_together, project_of
from posefeed.evaluation.prediction_files import check_same_axes, read_labels_or_tracks
from posefeed.evaluation.scores import Scorer
from posefeed.formats.track_kinds import kind_of
from posefeed.formats.tracks import READERS_3D
from posefeed.inference.predictor import Predictor
from posefeed.jobs.inputs import prediction_files
from posefeed.pipelines.graphs import Pipeline
from posefeed.runs.folder import MODEL


def run_evaluation(config: EvaluateConfig) -> dict[str, Any]:
    """Measure the model or the predictions that `config` names, and return what `metrics.json` holds."""
    if config.output_dir and (config.output_dir / MODEL).exists():
        raise InputError(
            f"{config.output_dir} is a run folder, with a metrics.json of its own. Choose another output_dir."
        )
    if bool(config.checkpoint) == bool(config.predictions):
        raise InputError("Give either checkpoint=RUN or predictions=FILE, to measure against the labels.")
    if repeated := [file for file, uses in Counter(config.labels).items() if uses > 1]:
        raise InputError(f"{repeated[0]} would count twice, being in labels more than once.")
    if config.labels and config.dataset:
        raise InputError("Give labels=FILE or a dataset, and not both.")
    if not (config.labels or config.dataset):
        raise InputError("labels is required. Add labels=FILE to the command, or choose a dataset instead.")
    rename = config.rename or {}
    files, sources = list(config.labels or []), _dataset(config.dataset) if config.dataset else {}
    names = [str(file.absolute()) for file in files] or list(sources)
    if config.checkpoint:
        pipeline = build(Pipeline, "pipeline", config.pipeline)
        predictor = Predictor.load(config.checkpoint, device=config.device, runtime=config.runtime, pipeline=pipeline)
        sources |= {str(group[0]): project_of(group) for group in files_together(predictor, files)}
        check_rename(rename, [name for each in sources.values() for name in each.labels.keypoint_names], "rename")
        sources = {name: replace(each, labels=renamed(each.labels, rename, name)) for name, each in sources.items()}
        measured = measure_model(predictor, sources, config.blank, config.bbox)
    else:
        labels = {name: each.labels for name, each in sources.items()}
        labels |= {str(file): read_labels_or_tracks(file) for file in files}
        check_rename(rename, [name for each in labels.values() for name in each.keypoint_names], "rename")
        labels = {name: renamed(each, rename, name) for name, each in labels.items()}
        are_3d = {each.keypoints.shape[-1] == 3 for each in labels.values()}
        if len(are_3d) > 1:
            raise InputError("Some of the labels are 2D, and some are 3D. Evaluate them apart.")
        found = prediction_files(config.predictions or [], or_images=True, or_3d=True)
        alike = [file for file in found if (kind_of(file) in READERS_3D) in are_3d]  # A folder may have both kinds.
        check_same_axes(alike, files)
        measured = measure_files(alike or found, labels, config.blank)
    scorer = Scorer(**config.model_dump(include=set(Scorer.__dataclass_fields__)))
    folder = OutputFolder(config.output_dir, config.overwrite).keeping_earlier() if config.output_dir else None
    return write_report(measured, names, scorer, folder, config.identities)


def _dataset(node: Node) -> dict[str, Project]:
    """Read the dataset as training would. Its test labels are the ones to measure against, if it has any."""
    projects, sources = read_projects(node), dict[str, Project]()
    for project in [each for each in projects if each.test_labels] or projects:
        project.problems.report_and_raise()
        name = f"the dataset {project.root or node['_target_']}"
        name += f" ({len(sources) + 1})" if name in sources else ""  # Two label files may lie in one folder.
        sources[name] = replace(project, labels=project.test_labels or project.labels)
    return sources
