"""From a config with open keys to one in which the plan has decided them all."""

from typing import Any

import torch

from posefeed.builders.datasets import options
from posefeed.builders.schema import TrainConfig
from posefeed.core import migrations
from posefeed.core.components import flattened
from posefeed.core.devices import cpu_has_bfloat16
from posefeed.data.project import Project
from posefeed.data.selection import Selection
from posefeed.models.card import ModelCard
from posefeed.planning.plan import Plan
from posefeed.planning.rules import follow_rules
from posefeed.planning.survey import Survey
from posefeed.runs.folder import stored_config


def planned(
    config: TrainConfig, project: Project, device: torch.device, *, earlier: ModelCard | None, recipe: dict[str, Any]
) -> tuple[TrainConfig, list[str]]:
    """Return the `config` with its open keys decided, and a line for each decision that gives its reason.

    Args:
        config: As the user gave it.
        project: Its dataset.
        device: Where this process computes.
        earlier: The card of the model that `init_from` names, if there is one.
        recipe: The settings in the checkpoint that it resumes, if any. That run's values come before the rules.
    """
    begun = migrations.config(flattened(stored_config(config.run_dir)) | recipe) if recipe else {}
    begun.pop("trainer.precision", None)  # That follows the machine.
    plan = Plan(config.model_dump(), begun)
    accelerator = config.trainer.get("accelerator") or "auto"  # `check` plans for it too, though it runs on the CPU.
    has_gpu = accelerator in ("gpu", "cuda") or (accelerator == "auto" and torch.cuda.is_available())
    follow_rules(
        plan,
        Survey.of(options(Selection, config.dataset).apply(project.labels)),
        earlier_backbone=earlier.architecture.get("backbone") if earlier else None,
        has_gpu=has_gpu,
        has_bfloat16=not has_gpu and device.type == "cpu" and cpu_has_bfloat16(),
    )
    values = plan.config
    if plan["detection.animals"] == "none":
        values["detection"] = None
        values["losses"].pop("anchors", None)
    return type(config).model_validate(values), plan.lines
