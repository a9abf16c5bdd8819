"""Predict videos: `python predict.py checkpoint=RUN input=VIDEOS output_dir=DIR`. The keys are in conf/predict.yaml.

Edit this file freely: `posefeed predict` and `posefeed.predict()` run it too. Each `make.name()` builds the `_target_`
of that node of the config. Imports are inside the function so that `--help` does not wait for torch.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from posefeed.builders.predict_components import PredictComponents
    from posefeed.builders.schema import PredictConfig
    from posefeed.tracks import PoseTracks


def predict(config: PredictConfig, make: PredictComponents) -> list[PoseTracks]:
    """Write each input's files, and return its tracks. An input that fails does not stop the others."""
    from posefeed.builders.predicting import find_inputs, plan_tasks
    from posefeed.jobs.results import Results
    from posefeed.runs.ensembles import open_models

    pipeline, postprocess, writers = make.pipeline(), make.postprocess(), make.writers()
    model = open_models(config.checkpoint)  # One model, or the members of an ensemble.
    box_model = open_models(config.detector) if config.detector else None
    inputs = find_inputs(config, model, box_model)

    predictor = make.predictor(model, pipeline)
    detector = make.predictor(box_model, pipeline) if box_model else None
    plan = plan_tasks(config, inputs, predictor, detector)

    results = Results(plan)
    for task in results.until_disk_is_full(plan.videos):  # A task is one video, or one session.
        with results.attempt(task), task.open(predictor, detector, writers, postprocess):
            views = task.predict()  # This writes, continues or skips each camera's CSV.
            task.write(views, writers)
            if postprocess:
                views = task.save_processed(views, postprocess)
                task.write(views, writers, subfolder=postprocess.folder)
            results.add(views)
    for stills in results.until_disk_is_full(plan.stills):  # Folders of images, and label files.
        with results.attempt(stills):
            results.add([stills.predict(predictor)])
    return results.tracks_or_raise()


if __name__ == "__main__":
    from posefeed.cli.main import run

    run("predict", conf=Path(__file__).parent / "conf", script=Path(__file__))
