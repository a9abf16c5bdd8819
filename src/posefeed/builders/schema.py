"""The typed schema of each command's config. Defaults are in conf/; `Component` checks the `_target_` nodes."""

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
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from posefeed.core.components import missing_key, unknown_key, wrong_value
from posefeed.core.files import expand_home
from posefeed.core.nested import all_keys

Node = dict[str, Any]
UserPath = Annotated[Path, AfterValidator(expand_home)]
Pipeline = Literal["auto", "dali", "portable"]
Fraction = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=32, le=8192)]


def _listed(value: Any) -> Any:
    return value if value is None or isinstance(value, list) else [value]


Inputs = Annotated[list[UserPath], BeforeValidator(_listed), Field(min_length=1)]
Names = Annotated[list[str] | None, BeforeValidator(_listed)]


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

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


class DatasetConfig(Schema):
    """The options that every dataset has. The other keys are the dataset's own `_target_` node."""

    model_config = ConfigDict(extra="allow")

    drop_unpaired: bool
    individuals: Names
    classes: Names
    keypoints: Names
    crop: Literal["auto", "none", "boxes", "keypoints"]
    bbox: UserPath | None
    jitter: Annotated[float, Field(ge=0, le=0.5)]
    context: Literal["auto", "images", "video", "repeat"]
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
    ramp: tuple[Fraction, Fraction] = (0, 0)


class BoxRuleConfig(Schema):
    size: tuple[PositiveInt, PositiveInt] | None
    ratio: PositiveFloat
    square: bool
    minimum: PositiveInt

    def rule(self) -> dict[str, Any]:
        return self.model_dump(include={"size", "ratio", "square", "minimum"})


class FollowingConfig(Schema):
    smoothing: Annotated[int, Field(ge=0, le=10_000)]
    min_confidence: Fraction


class BoxMakingConfig(BoxRuleConfig, FollowingConfig):
    pass


class TriangulationConfig(Schema):
    min_confidence: Fraction
    max_error: PositiveFloat


class PipelineConfig(Schema):
    name: Pipeline


class TrainConfig(Schema):
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    run_id: str
    run_dir: UserPath
    resume: bool
    init_from: UserPath | None
    precompile: bool
    image_size: tuple[Side, Side] | None
    image_side: Side
    dataset: DatasetConfig
    boxes: BoxRuleConfig
    unlabelled: Node
    priors: Node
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


class FetchConfig(Schema):
    """The part of a training config that `fetch` needs, so that the same overrides serve both."""

    model: Node

    @classmethod
    def read(cls, config: DictConfig) -> Self:
        return super().read(OmegaConf.masked_copy(config, ["model"]))


class PreviewConfig(TrainConfig):
    output: UserPath
    batches: Annotated[int, Field(ge=1, le=64)]


class CacheConfig(TrainConfig):
    action: Literal["info", "warm", "verify", "prune"]
    workers: PositiveInt | None
    older_than_days: NonNegativeFloat | None


class PredictConfig(Schema):
    checkpoint: UserPath
    input: Inputs | None
    sessions: UserPath | None
    output_dir: UserPath
    bbox: UserPath | None
    detector: UserPath | None
    views: Names
    boxes: FollowingConfig
    calibration: Literal["auto"] | UserPath | None = Field(union_mode="left_to_right")
    triangulation: TriangulationConfig
    frames_to_label: NonNegativeInt
    overlay: bool
    min_confidence: Fraction
    start: NonNegativeInt
    stop: PositiveInt | None
    stride: PositiveInt
    shard: NonNegativeInt
    num_shards: PositiveInt
    overwrite: bool
    h5: bool
    runtime: Literal["auto", "torch", "compile", "openvino", "int8"]
    device: str
    batch_size: PositiveInt | None
    decoder: Literal["auto", "native", "pyav"]
    pipeline: PipelineConfig


class ExportConfig(Schema):
    checkpoint: UserPath
    output: UserPath | None


class DoctorConfig(Schema):
    device: str
    cache_dir: UserPath | None
    video: UserPath | None


class BoxesConfig(Schema):
    input: Inputs
    output_dir: UserPath
    keypoints: Names
    boxes: BoxMakingConfig


class TriangulateConfig(Schema):
    input: Inputs | None
    sessions: UserPath | None
    calibration: UserPath
    output_dir: UserPath
    views: Names
    triangulation: TriangulationConfig
    draw: bool
    frames_per_second: PositiveFloat
