"""The names of earlier releases, which still work in imports and as a `_target_`. All are below `posefeed.`."""

import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

MODULES = {
    "cache.notices": "cache.warn_once",
    "cache.pipeline": "cache.split_transforms",
    "cache.program": "cache.code_hashing",
    "cache.stamps": "cache.file_stats",
    "cache.tallies": "cache.call_counters",
    "cache.watch": "cache.change_detector",
    "cli.assembly": "compat.training",
    "cli.datasets": "builders.datasets",
    "cli.inputs": "jobs.prediction_files",
    "cli.loaders": "api.loaders",
    "cli.overrides": "builders.overrides",
    "cli.planning": "builders.sessions",
    "cli.process": "core.process",
    "cli.run_ids": "builders.run_ids",
    "cli.schema": "builders.schema",
    "cli.spawning": "api.spawning",
    "components": "core.components",
    "console": "core.console",
    "cpus": "core.cpus",
    "extras": "core.extras",
    "files": "core.files",
    "inference.agreement": "runtimes.agreement",
    "inference.boxes": "jobs.boxes",
    "inference.companions": "compat.jobs",
    "inference.compiled": "runtimes.compiled",
    "inference.conversion": "runtimes.conversion",
    "inference.diagnostics": "writers.diagnostics",
    "inference.evaluation": "evaluation.pixel_errors",
    "inference.export": "runtimes.export",
    "inference.inputs": "jobs.inputs",
    "inference.journal": "jobs.resumable_csv",
    "inference.runtimes": "runtimes.loading",
    "inference.stills": "jobs.stills",
    "inference.tasks": "jobs.tasks",
    "inference.three_d": "writers.three_d",
    "inference.tracking": "jobs.session_prediction",
    "inference.videos": "jobs.videos",
    "inference.winograd": "runtimes.winograd",
    "models.calling": "models.forward",
    "models.consistency": "losses.consistency",
    "models.losses": "losses.labelled",
    "models.samples": "runs.samples",
    "models.saved": "runs.model_file",
    "nested": "core.nested",
    "prefetch": "core.prefetch",
    "signals": "core.signals",
    "timing": "core.timing",
    "training.folder": "runs.folder",
    "training.terms": "losses.weighted",
    "trials": "core.self_checks",
    "viz.overlay": "compat.jobs",
}
# These were renamed, or did not go with their module. Those in `compat` take other arguments today.
NAMES = {
    "cache.keys.Settings": "cache.keys.TransformHash",
    "cache.notices.Notices": "cache.warn_once.WarnOnce",
    "cache.pipeline.Pipeline": "cache.split_transforms.SplitTransforms",
    "cache.program.Sift": "cache.code_hashing.AttributeFilter",
    "cache.readers.ReadPath": "core.choice.Choice",
    "cache.stamps.Stamp": "cache.file_stats.FileStat",
    "cache.stamps.Stamper": "cache.file_stats.FileStats",
    "cache.tallies.TALLY_TYPES": "cache.call_counters.COUNTER_TYPES",
    "cache.tallies.tallied_attributes": "cache.call_counters.counter_attributes",
    "cache.watch.Watch": "cache.change_detector.ChangeDetector",
    "cli.datasets.Prepared": "builders.datasets.SplitDataset",
    "cli.datasets.prepare_dataset": "compat.training.prepare_dataset",
    "cli.failures.similar_keys": "builders.composing.similar_keys",
    "cli.predict.Work": "compat.jobs.Work",
    "cli.process.import_for_good": "core.process.import_without_gc",
    "cli.schema.Pipeline": "pipelines.graphs.PipelineName",
    "cli.schema.PipelineConfig": "compat.training.PipelineConfig",
    "cli.train.train_rank": "compat.training.train_rank",
    "cli.train.warm": "compat.training.warm",
    "data.frames.FrameCache": "compat.loading.FrameCache",
    "data.views.blame": "data.views.bad_camera_message",
    "files.claimed": "core.files.file_lock",
    "formats.predictions.write_h5": "compat.jobs.write_h5",
    "inference.compiled.cache_path": "compat.loading.cache_path",
    "inference.diagnostics.diagnostic_paths": "compat.jobs.diagnostic_paths",
    "inference.diagnostics.write_diagnostics": "compat.jobs.write_diagnostics",
    "inference.journal.Journal": "jobs.resumable_csv.ResumableCsv",
    "inference.journal.describe_file": "core.files.describe_file",
    "inference.runtimes.load_runtime": "compat.loading.load_runtime",
    "inference.stills.predict_images": "compat.jobs.predict_images",
    "inference.stills.predict_labels": "compat.jobs.predict_labels",
    "inference.tasks.Shot": "jobs.tasks.CameraVideo",
    "inference.tasks.kept_apart": "jobs.tasks.with_unique_names",
    "inference.tracking.Stage": "compat.jobs.Stage",
    "inference.tracking.Tracking": "compat.jobs.Tracking",
    "inference.videos.VideoJob": "compat.jobs.VideoJob",
    "models.calling.as_when_predicting": "models.forward.eval_mode",
    "models.saved.check_model": "models.building.check_model",
    "models.saved.load_card": "compat.loading.load_card",
    "models.saved.load_model": "compat.loading.load_model",
    "models.saved.model_component": "models.building.model_component",
    "models.saved.start_from": "compat.loading.start_from",
    "pipelines.graphs.build_graph": "compat.loading.build_graph",
    "pipelines.graphs.choose_graph": "compat.loading.choose_graph",
    "pipelines.graphs.default_precision": "core.devices.default_precision",
    "pipelines.graphs.mixed_precision_dtype": "core.devices.mixed_precision_dtype",
    "pipelines.graphs.parse_device": "core.devices.parse_device",
    "pipelines.graphs.resolve_device": "core.devices.resolve_device",
    "training.callbacks.Timekeeper": "training.callbacks.SaveOnTimeOrSignal",
    "training.folder.sole_writer": "runs.folder.lock_run_folder",
    "training.run.Run": "compat.training.Run",
    "training.run.Tracker": "training.loggers.RunLogger",
    "training.terms.Term": "losses.weighted.WeightedLoss",
    "trials.run_trials": "core.self_checks.check_in_subprocess",
    "trials.run_unless_passed": "core.self_checks.check_once",
}
_WITH_MOVED_NAMES = {name.rpartition(".")[0] for name in NAMES}


def current_name(name: str) -> str:
    """Return today's dotted name for the class or function that had this `name`. Most names stay as they are."""
    if not name.startswith("posefeed."):
        return name
    short = name.removeprefix("posefeed.")
    module, _, member = short.rpartition(".")
    return f"posefeed.{NAMES.get(short) or (f'{MODULES[module]}.{member}' if module in MODULES else short)}"


def old_keywords(**today: str) -> Callable[[F], F]:
    """Return a decorator that lets a function be called with its earlier keywords. `today` has their new names."""

    def decorate(function: F) -> F:
        @wraps(function)
        def translated(*arguments: Any, **keywords: Any) -> Any:
            return function(*arguments, **{today.get(name, name): value for name, value in keywords.items()})

        return cast(F, translated)

    return decorate


def serve_moved_names() -> None:
    """Make the old names importable."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, short = name.partition(".")
        if package == "posefeed" and short in MODULES:
            return ModuleSpec(name, _MovedModule())
        if package == "posefeed" and short in _WITH_MOVED_NAMES and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _ModuleWithMovedNames(name, str(spec.origin))
            return spec
        return None


class _MovedModule(Loader):
    def exec_module(self, module: ModuleType) -> None:
        short = module.__name__.removeprefix("posefeed.")
        today = [name for name in vars(import_module(f"posefeed.{MODULES[short]}")) if not name.startswith("_")]
        moved = [name.rpartition(".")[2] for name in NAMES if name.rpartition(".")[0] == short]
        vars(module).update(__all__=today + moved, __getattr__=partial(_moved_member, module.__name__))


class _ModuleWithMovedNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module).update(__getattr__=partial(_moved_member, module.__name__))


def _moved_member(module: str, member: str) -> Any:
    home, _, name = (current := current_name(f"{module}.{member}")).rpartition(".")
    if current == f"{module}.{member}" or member.startswith("__"):
        raise AttributeError(f"module {module!r} has no attribute {member!r}")
    return getattr(import_module(home), name)
