"""The typed schema of each command's config. Defaults are in conf/; `Component` checks the `_target_` nodes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from omegaconf import DictConfig, MissingMandatoryValue, OmegaConf
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveInt,
    ValidationError,
)

from posefeed.components import missing_key, unknown_key, wrong_value
from posefeed.files import expand_home

Node = dict[str, Any]
UserPath = Annotated[Path, AfterValidator(expand_home)]
Pipeline = Literal["auto", "dali", "portable"]
Side = Annotated[int, Field(ge=32, le=8192)]


def _listed(value: Any) -> Any:
    return value if value is None or isinstance(value, list) else [value]


Names = Annotated[list[str] | None, BeforeValidator(_listed)]


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @classmethod
    def read(cls, config: DictConfig) -> Self:
        try:
            values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
            return cls.model_validate(values)
        except MissingMandatoryValue as error:
            raise missing_key(str(error.full_key)) from None
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(part for part in problem["loc"] if isinstance(part, str))
            if problem["type"] == "extra_forbidden":
                raise unknown_key(key, all_keys(OmegaConf.to_container(config)) - {key}) from None
            if problem["type"] == "missing" and isinstance(problem["input"], dict):
                raise missing_key(key) from None
            raise wrong_value(key, problem["input"], [problem["msg"]]) from None


def all_keys(node: Any, prefix: str = "") -> set[str]:
    """Every dotted key of a plain config."""
    children = node.items() if isinstance(node, Mapping) else ()
    return {key for name, child in children for key in (f"{prefix}{name}", *all_keys(child, f"{prefix}{name}."))}


def flattened(node: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The leaves of a plain config, by dotted key."""
    leaves: dict[str, Any] = {}
    for name, child in node.items():
        leaves |= flattened(child, f"{prefix}{name}.") if isinstance(child, Mapping) else {f"{prefix}{name}": child}
    return leaves


class DatasetConfig(Schema):
    """The options that every dataset has. The other keys are the dataset's own `_target_` node."""

    model_config = ConfigDict(extra="allow")

    drop_unpaired: bool
    individuals: Names
    classes: Names
    keypoints: Names
    crop: Literal["auto", "none", "boxes", "keypoints"]
    flip_pairs: list[tuple[str, str]] | None
    split: Literal["frame", "session"]
    val_fraction: float
    fold: int | None
    folds: int
    split_seed: int
    fraction: float
    repeat: int


class LossConfig(Schema):
    model_config = ConfigDict(extra="allow")

    weight: NonNegativeFloat = 1


class PipelineConfig(Schema):
    name: Pipeline


class TrainConfig(Schema):
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    run_dir: UserPath
    resume: bool
    image_size: tuple[Side, Side] | None
    image_side: Side
    dataset: DatasetConfig
    loader: Node
    cache: Node
    pipeline: PipelineConfig
    augment: Node
    model: Node
    losses: dict[str, LossConfig]
    optimizer: Node
    scheduler: Node
    callbacks: dict[str, Node] = {}
    trainer: Node
    logger: Node | None = None


class PreviewConfig(TrainConfig):
    output: UserPath
    batches: Annotated[int, Field(ge=1, le=64)]


class CacheConfig(TrainConfig):
    action: Literal["info", "warm", "verify", "prune"]
    workers: PositiveInt | None
    older_than_days: NonNegativeFloat | None


class PredictConfig(Schema):
    checkpoint: UserPath
    input: Annotated[list[UserPath], BeforeValidator(_listed), Field(min_length=1)]
    output_dir: UserPath
    bbox: UserPath | None
    overlay: bool
    min_confidence: Annotated[float, Field(ge=0, le=1)]
    device: str
    batch_size: PositiveInt | None
    decoder: Literal["auto", "native", "pyav"]
    pipeline: PipelineConfig
