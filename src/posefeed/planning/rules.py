"""The rules by which a config's open keys are decided. docs/plan.md says what they rest on."""

import math

from posefeed.planning.budgets import BUDGETS, Budget
from posefeed.planning.plan import Plan
from posefeed.planning.survey import Survey

RESNET = "resnet18.a1_in1k"
_LABEL_LOSSES = {"heatmap", "coordinates", "anchors"}
_SMALL_SHARE = 1 / 3  # Of the frame. Zooming in on a larger crop gains too little to pay for a detector.
_SMALL_FRAME = 256 * 256  # Pixels.


def follow_rules(
    plan: Plan, survey: Survey, *, earlier_backbone: str | None, has_gpu: bool, has_bfloat16: bool
) -> None:
    """Decide all the open keys of the `plan`.

    Args:
        plan: The config.
        survey: What the labels say.
        earlier_backbone: The backbone of the model that `init_from` names, if it names one.
        has_gpu: Whether training runs on an NVIDIA GPU.
        has_bfloat16: Whether it runs on a CPU that has instructions for bfloat16.
    """
    budget = choose_budget(plan, has_gpu)
    choose_stages(plan, survey)
    choose_resolution(plan, survey, budget)
    choose_turns(plan, survey)
    choose_other_changes(plan)
    choose_network(plan, budget, earlier_backbone)
    choose_length(plan, budget)
    is_known = plan["model.backbone"] in (RESNET, *(each.backbone for each in BUDGETS.values()))
    if has_bfloat16 and is_known and not has_own_model(plan):
        plan.decide({"trainer.precision": "bf16-mixed"}, "This CPU trains that network faster so.")


def choose_budget(plan: Plan, has_gpu: bool) -> Budget:
    """Decide which kind of machine the model and its training are sized for, and return what that can afford."""
    if has_gpu:
        plan.decide({"sized_for": "gpu"}, "A GPU can afford a larger model, on larger pictures and for more steps.")
    else:
        plan.decide({"sized_for": "cpu"}, "Without an NVIDIA GPU, training is kept to minutes.")
    return BUDGETS[plan["sized_for"]]


def has_own_model(plan: Plan) -> bool:
    """Return whether the model of the `plan` is a user's own class."""
    return plan["model._target_"] != "posefeed.models.heatmap.HeatmapModel"


def choose_stages(plan: Plan, survey: Survey) -> None:
    """Decide whether the model looks at whole frames, or first finds each animal and then poses a crop around it."""
    share = math.prod(survey.crop) / math.prod(survey.frame)
    size = f"The animal fits in {survey.crop[1]}x{survey.crop[0]} pixels, {share:.0%} of the frame"
    uses_more = (
        plan["model.recurrent_channels"] or plan["model.view_votes"] or plan.config["losses"].keys() - _LABEL_LOSSES
    )
    if plan["dataset.crop"] != "auto" or plan["dataset.bbox"]:
        animals, reason = "none", "dataset.crop or dataset.bbox says what the model sees."
    elif uses_more:
        animals, reason = "none", "This model or its losses cannot be combined with a detector."
    elif survey.are_photos:
        animals, reason = "none", "The images have many sizes, so no one size of crop fits."
    elif survey.most_animals > 1:
        animals, reason = "several", f"A frame has up to {survey.most_animals} animals, so each is found and posed."
    elif has_own_model(plan) or plan["image_size"]:
        animals, reason = "none", "A model of your own, or one with a given image_size, sees whole frames."
    elif math.prod(survey.frame) <= _SMALL_FRAME:
        animals, reason = "none", "The frames are small, so the model can look at them whole."
    elif share < _SMALL_SHARE:
        animals, reason = "one", f"{size}, so it is found first and then posed in a crop."
    else:
        animals, reason = "none", f"{size}, so the model looks at whole frames."
    plan.decide({"detection.animals": animals}, reason)
    if plan["detection.animals"] == "several":
        plan.decide({"dataset.unique_parts": plan["detection.unique_parts"]}, "The detector can learn those too.")


def choose_resolution(plan: Plan, survey: Survey, budget: Budget) -> None:
    """Decide how large the model's pictures are, and how many of them make a batch."""
    smallest, largest, batch_size = budget.smallest_side, budget.largest_side, budget.batch_size
    if plan["detection.animals"] == "several":
        side, batch_size, reason = smallest, 2 * batch_size, "Small crops keep a frame with many animals fast."
    elif plan["detection.animals"] == "one":
        side = min(max(round(math.sqrt(math.prod(survey.crop))), smallest), largest)
        reason = f"The crop keeps its own resolution, within {smallest} to {largest} pixels squared."
    else:
        side, reason = largest, f"This is the size that {budget.machine} can afford."
    plan.decide({"image_side": side, "loader.batch_size": batch_size}, reason)


def choose_turns(plan: Plan, survey: Survey) -> None:
    """Decide how often a training frame is turned to any angle, and whether it is mirrored.

    The labelled headings cannot show that an animal never turns round, so the rule goes by where it walks.
    """
    along, across = survey.travel
    if survey.lie_every_way or across > max(0.5, along / 5):
        share, reason = 1.0, "The animal turns or walks in all directions, so it may face any way."
    elif along > 1 and survey.crop[0] == survey.crop[1]:
        share, reason = 0.2, "The animal walks along a line, and has room to turn round."
    elif along > 1:
        share, reason = 0.0, "The animal walks along a line, and the frame is too narrow for it to stand across that."
    else:
        share, reason = 0.0, "The animal stays in its place, so it keeps its heading."
    plan.decide({"augment.any_angle": share}, reason)

    if share == 0 and along <= 1:
        flip, reason = 0.0, "The animal stays in its place, so it never shows its other side."
    elif plan["model.view_votes"] or plan["losses.reprojection._target_"]:
        flip, reason = 0.0, "A mirrored image may not agree with the other views."
    elif survey.has_sides or plan["dataset.flip_pairs"] is not None:
        flip, reason = 0.5, "Left and right keypoints trade places in a mirrored frame."
    else:
        flip, reason = (
            0.0,
            "The keypoints' names do not pair left with right. Give dataset.flip_pairs to mirror frames.",
        )
    plan.decide({"augment.flip": flip}, reason)


def choose_other_changes(plan: Plan) -> None:
    """Decide the rest of the augmentation."""
    camera = {"rotation": 15, "scale": 0.25, "stretch": 0.05, "keep_in_view": None}
    light = {"brightness": 0.3, "contrast": 0.3, "gamma": 0.4, "colour": 0.15}
    spoilt = {"blur": 0, "patches": 0, "noise": 0, "shot_noise": 0}
    changes = {f"augment.{name}": value for name, value in (camera | light | spoilt).items()}
    plan.decide(changes, "Another day brings other light, and a camera that has been moved.")
    if plan["detection.animals"] == "several":
        plan.decide({"augment.shift": 0.03, "dataset.jitter": 0.0}, "The animal to pose is the one in the middle.")
    elif plan["detection.animals"] == "one":
        plan.decide({"augment.shift": 0.0, "dataset.jitter": 0.1}, "The detector's crop may be a little off.")
    else:
        plan.decide({"augment.shift": 0.05, "dataset.jitter": 0.1}, "The animal may be a little to one side.")


def choose_network(plan: Plan, budget: Budget, earlier_backbone: str | None = None) -> None:
    """Decide the backbone, which is the `earlier_backbone` if there is one, and how its weights are trained."""
    if earlier_backbone:
        backbone, reason = earlier_backbone, "The model of init_from has it."
    elif (
        has_own_model(plan) or plan["model.blocks"] or plan["model.width"] != 1 or plan["model.pretrained"] is not True
    ):
        backbone, reason = RESNET, "It can be shrunk, learns well from scratch, and fits any decoder."
    else:
        backbone, reason = budget.backbone, f"A ConvNeXt is accurate for its cost, and this one suits {budget.machine}."
    plan.decide({"model.backbone": backbone}, reason)

    if str(plan["model.backbone"]).startswith("convnext") and plan["model.pretrained"] and not has_own_model(plan):
        values = {"model.frozen_stride": 0, "model.freeze_depthwise": True, "model.backbone_lr": 0.1}
        plan.decide(values, "A high rate would wipe out what a ConvNeXt has learnt from photographs.")
        plan.decide({"losses.heatmap.sigma": 0.5}, "Sharper heatmaps let it place points more finely.")
    else:
        plan.decide({"model.frozen_stride": 4, "losses.heatmap.sigma": 0.75}, "These suit a ResNet.")
    is_turned = not has_own_model(plan) and (plan["augment.any_angle"] or (plan["augment.rotation"] or 0) > 45)
    reason = "Turning frames round hides any shift that all the labels share."
    plan.decide({"model.label_offset": True if is_turned else None}, reason)
    plan.leave_out("model", "freeze_depthwise", "backbone_lr", "label_offset")


def choose_length(plan: Plan, budget: Budget) -> None:
    """Decide how long training takes, and whether its last steps also learn from the validation frames."""
    reason = "The steps are this many times the square root of the number of training frames."
    plan.decide({"trainer.steps_scale": budget.steps_scale}, reason)

    needs_validation = plan["trainer.keep"] == "best" or plan["callbacks.early_stopping._target_"]
    is_trial = (plan["trainer.max_steps"] or math.inf) < 1000 or plan["trainer.overfit_batches"]
    if needs_validation or plan["scheduler._target_"].endswith("ReduceLROnPlateau"):
        share, reason = 0.0, "The validation frames steer training to its end."
    elif any(not str(loss.get("_target_")).startswith("posefeed.") for loss in plan.config["losses"].values()):
        share, reason = 0.0, "A loss of your own would be built with the validation labels too."
    elif is_trial or plan["dataset.fold"] is not None or plan["dataset.fraction"] < 1 or plan.config["distillation"]:
        share, reason = (
            0.0,
            "A trial, a fold, a fraction of the labels or a student never learns the validation frames.",
        )
    else:
        share, reason = 0.2, "Once the error has been measured, this share of the steps learns from all the labels."
    plan.decide({"trainer.learn_all": share}, reason)
