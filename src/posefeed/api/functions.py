"""`posefeed.train`, `predict` and `evaluate`: commands as functions, for notebooks and other programs."""

from pathlib import Path
from typing import Any

from posefeed.api.overrides import (
    compose,
    count_as_finished,
    default_conf,
    keyword_overrides,
    quote_overrides,
    similar_keys,
    with_run_id,
)
from posefeed.api.scripts import as_a_library, load_script
from posefeed.builders.predict_components import PredictComponents
from posefeed.builders.schema import EvaluateConfig, PredictConfig, TrainConfig
from posefeed.core.files import StrPath, expand_home
from posefeed.errors import InputError
from posefeed.runs.folder import RunResult
from posefeed.tracks import PoseTracks


def train(*overrides: str, config_dir: StrPath | None = None, script: StrPath | None = None, **keys: Any) -> RunResult:
    """Train a model, as `train.py` does.

    Args:
        overrides: Hydra overrides, as on the command line: `"dataset=project"`, `"trainer.max_steps=100"`.
        config_dir: A copy of `conf/` to use instead of posefeed's own, or a folder with further options for its groups.
        script: A copy of `train.py` to use instead of posefeed's own.
        keys: Top-level keys of the config, as Python values: `run_dir=path`, `seed=1`. A dict sets keys inside a node.

    Returns:
        The run's folder and metrics.

    Raises:
        PosefeedError: A setting or a file is wrong. The message says which, and what to do.
        KeyboardInterrupt: Training was interrupted, after it saved. `resume=True` continues it.
    """
    with as_a_library():
        from posefeed.api.training import run_training  # This imports Lightning, which predicting does without.

        given = _overrides(overrides, keys)
        config = TrainConfig.read(_composed("train", with_run_id(given), config_dir))
        result = run_training(config, _path(script))
        count_as_finished(given)
        return result


def predict(
    *overrides: str, config_dir: StrPath | None = None, script: StrPath | None = None, **keys: Any
) -> list[PoseTracks]:
    """Predict videos and write their files, as `predict.py` does.

    Args:
        overrides: Hydra overrides, as on the command line: `"writers=[csv,h5]"`.
        config_dir: A copy of `conf/` to use instead of posefeed's own, or a folder with further options for its groups.
        script: A copy of `predict.py` to use instead of posefeed's own.
        keys: Top-level keys of the config, as Python values: `checkpoint=run.dir`, `input=[a, b]`, `output_dir=path`.

    Returns:
        The tracks of each video, also of one that was already done, and then of each folder of images or label file.
        A video's arrays stay in its CSV until they are first used. With a `postprocess`, they are the processed ones.

    Raises:
        PosefeedError: A setting or a file is wrong. If only some inputs failed, it is an `UnfinishedError`, which holds
            the tracks of the others.
    """
    with as_a_library():
        config = PredictConfig.read(_composed("predict", _overrides(overrides, keys), config_dir))
        return load_script("predict", _path(script)).predict(config, PredictComponents(config))


def evaluate(*overrides: str, config_dir: StrPath | None = None, **keys: Any) -> dict[str, Any]:
    """Measure a model or prediction files against labels, as `posefeed evaluate` does.

    Args:
        overrides: Hydra overrides, as on the command line: `"pck_pixels=5"`.
        config_dir: A copy of `conf/` to use instead of posefeed's own, or a folder with further options for its groups.
        keys: Top-level keys of the config, as Python values: `labels=path`, and `checkpoint=run.dir` or
            `predictions=path`. Files are written only if `output_dir` is given.

    Returns:
        What the command's `metrics.json` holds.

    Raises:
        PosefeedError: A setting or a file is wrong. The message says which, and what to do.
    """
    with as_a_library():
        from posefeed.builders.evaluating import run_evaluation  # This imports matplotlib, which is slow.

        given = ["output_dir=null", *_overrides(overrides, keys)]
        return run_evaluation(EvaluateConfig.read(_composed("evaluate", given, config_dir)))


def _overrides(overrides: tuple[str, ...], keys: dict[str, Any]) -> list[str]:
    for override in overrides:
        if not isinstance(override, str) or override.startswith("-") or not ("=" in override or override[:1] == "~"):
            raise InputError(
                f"{override!r} is not an override. Give each as its own text, such as 'seed=1', or as a keyword. "
                "For a sweep, call the function in a loop."
            )
    return quote_overrides(overrides) + keyword_overrides(keys)


def _composed(name: str, overrides: list[str], config_dir: StrPath | None) -> Any:
    conf = _path(config_dir) or default_conf()
    if conf.is_dir() and not (conf / f"{name}.yaml").exists():
        conf, overrides = default_conf(), [*keyword_overrides({"hydra.searchpath": [f"file://{conf}"]}), *overrides]
    with similar_keys(conf, name, overrides):
        return compose(conf, name, overrides)


def _path(path: StrPath | None) -> Path | None:
    return None if path is None else expand_home(Path(path)).absolute()
