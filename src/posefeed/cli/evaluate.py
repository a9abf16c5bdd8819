"""`posefeed evaluate`."""

import logging

from posefeed.builders.evaluating import run_evaluation
from posefeed.builders.schema import EvaluateConfig
from posefeed.cli.sweeps import job_dir, on_the_least_busy_gpu

log = logging.getLogger(__name__)

_TITLES = {
    "pixel_error_mean": "Mean error, px",
    "pixel_error_median": "Median error, px",
    "pck": "PCK",
    "oks_map": "OKS mAP",
    "visibility_precision": "Visibility, precision",
    "visibility_recall": "Visibility, recall",
}


def evaluate(config: EvaluateConfig) -> None:
    """Measure what `config` names, write the report, and log its overall figures."""
    folder = config.output_dir and job_dir(config.output_dir)
    with on_the_least_busy_gpu(config.device):
        metrics = run_evaluation(config.model_copy(update={"output_dir": folder}))
    log.info("%(points)d labelled points in %(frames)d frames, of which %(missing)d have no prediction.", metrics)
    for key, title in _TITLES.items():
        value, interval = metrics[key], metrics["intervals"][key]
        spread = "  (95%: {:.3f} to {:.3f})".format(*interval) if interval else ""
        log.info(
            "%-22s %s%s",
            title if metrics["unit"] == "pixels" else title.removesuffix(", px"),
            "unknown" if value is None else f"{value:7.3f}",
            spread,
        )
    log.info("Animals that were missed: %(missed_animals)d. Poses on no animal: %(false_animals)d.", metrics)
    if "idf1" in metrics:
        log.info("IDF1 %(idf1).4f. Identity switches: %(identity_switches)d.", metrics)
    if folder:
        log.info("The figures of each keypoint and each session are in %s", folder / "metrics.json")
