"""`posefeed predict`."""

import logging
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

from posefeed.builders.schema import PredictConfig
from posefeed.cli.failures import explain
from posefeed.cli.sweeps import job_dir
from posefeed.core.extras import import_extra
from posefeed.core.timing import Stopwatch, where_it_went
from posefeed.errors import InputError, is_out_of_space, some_of
from posefeed.formats.problems import Problems
from posefeed.geometry.boxes import BoxRule
from posefeed.inference.predictor import Predictor
from posefeed.jobs.boxes import BoxMaker
from posefeed.jobs.inputs import Inputs, distinct_names
from posefeed.jobs.planning import plan_videos
from posefeed.jobs.prediction_files import check_one_source
from posefeed.jobs.session_prediction import PartialError, Reading, Stage
from posefeed.jobs.stills import predict_images, predict_labels, table_for
from posefeed.jobs.tasks import Task, with_boxes, with_unique_names
from posefeed.jobs.videos import VideoJob
from posefeed.jobs.writing import Companions
from posefeed.pipelines.graphs import as_pipeline
from posefeed.runs.model_file import ModelCard, find_model, load_card
from posefeed.writers.three_d import Triangulator

log = logging.getLogger(__name__)

Work = tuple[str, Callable[[], str | None]]  # A title, and what does it and says how it went.

_SMALLER = "a model trained with experiment=fast"
_FASTER = {
    "torch": f"runtime=auto on a CPU, runtime=compile on a GPU, or {_SMALLER} is faster",
    "openvino": f"runtime=int8, or {_SMALLER}, is faster",
}


def predict(config: PredictConfig) -> None:
    """A video or session that fails does not stop the others; the command fails once they are done."""
    _check_settings(config)
    card, inputs = load_card(find_model(config.checkpoint)), Inputs.find(config.input or [])
    _check_cropping(config, inputs, card, load_card(find_model(config.detector)) if config.detector else None)
    if (inputs.images or inputs.labels) and (
        config.h5 or config.overlay or config.start or config.stop or config.stride > 1
    ):
        log.warning("h5, overlay, start, stop and stride apply to videos, and not to images or label files.")
    model, detector = _load(config.checkpoint, config), _load(config.detector, config) if config.detector else None
    graph = as_pipeline(config.pipeline.name).choose(model.predictor.device)
    log.info("Device %s, runtime %s, pipeline %s.", model.predictor.device, model.predictor.runtime, graph)

    folder, problems, stopwatch = job_dir(config.output_dir, unless_swept="shard"), Problems(), Stopwatch()
    work = [*_videos(config, inputs.videos, model, detector, folder, problems), *_stills(inputs, model, folder)]
    # Sessions that could not be put together belong to no shard, so the first reports them.
    statuses = [("failed", error) for error in problems.errors if config.shard == 0]
    statuses += _carry_out(work[config.shard :: config.num_shards])
    problems.errors.clear()
    problems.report_and_raise(limit=None)

    for status, text in statuses:
        log.info("%-8s %s", status, text)
    if not statuses:
        log.info("Shard %d has nothing to do: there are %d inputs.", config.shard, len(work))
    if any(status == "done" for status, _ in statuses):
        log.info("%s", where_it_went(stopwatch.read(), _remedies(config, model.predictor, inputs)))
    if failed := sum(status not in ("done", "skipped") for status, _ in statuses):
        again = "The same command, without overwrite=true," if config.overwrite else "The same command"
        raise InputError(f"{failed} of {len(statuses)} did not finish. {again} takes up only those.")


def _carry_out(work: list[Work]) -> Iterator[tuple[str, str]]:
    has_room = True
    for title, do in work:
        try:
            outcome = do() if has_room else "the disk is full"
            status = "not run" if not has_room else "done" if outcome else "skipped"
        except Exception as error:  # Not even a bug, or a library's error, may cost the other videos.
            if not (cause := explain(error)):
                log.error("%s", traceback.format_exc())
            status, outcome = "partial" if isinstance(error, PartialError) else "failed", cause or repr(error)
            has_room = not is_out_of_space(error)
            if len(work) > 1:
                log.warning("%s did not finish.", title)
        yield (
            status,
            f"{title}: {outcome or 'already done with this model and these settings (overwrite=true does it again)'}",
        )


def _videos(
    config: PredictConfig, videos: list[Path], model: Stage, detector: Stage | None, folder: Path, problems: Problems
) -> list[Work]:
    if not (videos or config.sessions):
        return []
    job = VideoJob(
        model=model,
        detector=detector,
        make_boxes=BoxMaker(model.predictor.card.box_rule or BoxRule(), **config.boxes.model_dump()),
        companions=Companions(
            h5=config.h5,
            overlay=config.overlay,
            min_confidence=config.min_confidence,
            frames_to_label=config.frames_to_label,
            triangulator=Triangulator(**config.triangulation.model_dump()),
        ),
        reading=Reading(
            frames=slice(config.start, config.stop, config.stride),
            pipeline=config.pipeline.name,
            decoder=config.decoder,
        ),
        output_dir=folder,
        overwrite=config.overwrite,
    )

    def do(task: Task) -> str | None:
        return job(with_unique_names(task, folder))

    tasks = plan_videos(config, videos, [stage.predictor for stage in (model, detector) if stage], problems)
    return [(task.name, partial(do, task)) for task in (with_boxes(tasks, config.bbox) if config.bbox else tasks)]


def _stills(inputs: Inputs, model: Stage, folder: Path) -> Iterator[Work]:
    """The suffixes keep these results apart from a video's, and from the label file itself."""
    by_folder = defaultdict(list)
    for image in inputs.images:
        by_folder[image.parent.resolve()].append(image)
    for name, images in zip(
        distinct_names([path / "images" for path in by_folder], least=2), by_folder.values(), strict=True
    ):
        yield name, partial(predict_images, model, images, table_for(images[0].parent, name, folder))
    groups = (
        [inputs.labels]
        if model.predictor.stages.num_views > 1 and inputs.labels
        else [[file] for file in inputs.labels]
    )
    for name, files in zip(distinct_names([files[0] for files in groups]), groups, strict=True):
        yield name, partial(predict_labels, model, files, table_for(files[0], f"{name}_predictions", folder))


def _load(run: Path, config: PredictConfig) -> Stage:
    """Shards that see several GPUs spread themselves over them."""
    file, device = find_model(run), config.device
    if device in ("auto", "cuda", "gpu") and config.num_shards > 1 and torch.cuda.is_available():
        device = f"cuda:{config.shard % torch.cuda.device_count()}"
    return Stage(Predictor.load(file, device=device, batch_size=config.batch_size, runtime=config.runtime), file)


def _remedies(config: PredictConfig, predictor: Predictor, inputs: Inputs) -> dict[str, str]:
    optional = {"overlay=false": config.overlay, "h5=false": config.h5, "frames_to_label=0": config.frames_to_label}
    less = [setting for setting, is_on in optional.items() if is_on and (inputs.videos or config.sessions)]
    return {
        "storage": "videos on a local disk are read faster",
        "decoding": "more CPUs, or more jobs with num_shards, decode faster",
        "model": _FASTER.get(predictor.runtime.name, f"{_SMALLER}, a stride, or more jobs with num_shards is faster"),
        "writing": f"{less[0]} writes less" if less else "an output_dir on a local disk is written faster",
    }


def _check_settings(config: PredictConfig) -> None:
    check_one_source(config.input, config.sessions)
    if config.shard >= config.num_shards:
        raise InputError(
            f"shard is {config.shard}, but counts from 0 and must be below num_shards ({config.num_shards})."
        )
    if config.stop is not None and config.stop <= config.start:
        raise InputError(f"stop is {config.stop}, but must be above start ({config.start}).")
    if config.h5:
        import_extra("tables", "h5", "h5=true")


def _check_cropping(config: PredictConfig, inputs: Inputs, model: ModelCard, detector: ModelCard | None) -> None:
    if inputs.images and (model.box_rule or config.bbox):
        raise InputError(f"Boxes are for videos, so {inputs.images[0]} needs a model of whole frames, and no bbox.")
    if model.box_rule and (inputs.videos or config.sessions) and not (config.bbox or detector):
        several = len(model.individuals) > 1
        animal = f"each animal ({some_of(model.individuals, 20)})" if several else "the animal"
        raise InputError(
            f"This model was trained on a crop around {animal}, so it needs boxes.\nFind them with detector=RUN, or "
            f"give bbox=FILE, or bbox=FOLDER with each <video>{'_<individual>' if several else ''}_bbox.csv."
        )
    if detector and config.bbox:
        raise InputError("The detector finds the boxes. Give detector or bbox, and not both.")
    if detector and (detector.box_rule or not model.box_rule):
        raise InputError(
            "detector must be a model of whole frames, and checkpoint a model of crops (trained with dataset.crop)."
        )
