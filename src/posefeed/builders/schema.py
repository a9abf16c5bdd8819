"""The typed schema of each command's config. conf/ has the defaults, and says what each key means.

`Component` checks the `_target_` nodes. A key has a default here only if conf/ may leave it out.
"""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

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
    ValidationInfo,
)

from posefeed.core.components import all_keys, missing_key, unknown_key, wrong_value
from posefeed.core.files import check_can_be_made, expand_home
from posefeed.errors import InputError

Node = dict[str, Any]
UserPath = Annotated[Path, AfterValidator(expand_home)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=32, le=8192)]
AnimalCount = Annotated[int, Field(ge=1, le=1000)]
Blank = Literal["auto", "hidden", "unknown"]

_MOST_FRAMES = 10**15


def _listed(value: Any) -> Any:
    return value if value is None or isinstance(value, list) else [value]


def _possible(path: Path, info: ValidationInfo) -> Path:
    check_can_be_made(path, str(info.field_name))
    return path


OutputPath = Annotated[UserPath, AfterValidator(_possible)]
Inputs = Annotated[list[UserPath], BeforeValidator(_listed), Field(min_length=1)]
Names = Annotated[list[str] | None, BeforeValidator(_listed)]


class Schema(BaseModel):
    """The base of the schemas, which refuse unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    @classmethod
    def read(cls, config: DictConfig) -> Self:
        """Resolve and check the `config` that Hydra has composed. The error for a mistake names its key."""
        try:
            values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
            return cls.model_validate(values)
        except MissingMandatoryValue as error:
            raise missing_key(str(error.full_key)) from None
        except ValidationError as error:
            problem = error.errors()[0]
            if isinstance(own := problem.get("ctx", {}).get("error"), InputError):
                raise own from None
            key = ".".join(part for part in problem["loc"] if isinstance(part, str))
            if problem["type"] == "extra_forbidden":
                raise unknown_key(key, all_keys(OmegaConf.to_container(config)) - {key}) from None
            if problem["type"] == "missing" and isinstance(problem["input"], dict):
                raise missing_key(key) from None
            if key == "writers._target_":
                raise InputError(
                    "A writer's YAML file needs a top-level key of its own. See conf/writers/h5.yaml."
                ) from None
            if problem["type"] == "too_short" and not problem["input"]:
                raise InputError(f"{key} is an empty list.") from None
            raise wrong_value(key, problem["input"], [problem["msg"]]) from None


class DatasetConfig(Schema):
    """The options that every dataset has. The other keys are the dataset's own `_target_` node."""

    model_config = ConfigDict(extra="allow")

    drop_unpaired: bool
    blank: Blank | dict[str, Literal["hidden", "unknown"]]
    find_added_keypoints: bool = True
    rename: dict[str, str] | None = None
    empty_frames: Literal["auto", "absent", "unlabelled"] = "auto"
    individuals: Names
    classes: Names
    keypoints: Names
    crop: Literal["auto", "none", "boxes", "keypoints"]
    bbox: UserPath | None
    jitter: Annotated[float, Field(ge=0, le=0.5)] | None
    context: Literal["auto", "images", "video", "repeat"]
    flip_pairs: list[tuple[str, str]] | None
    split: Literal["auto", "frame", "stretch", "session"]
    split_method: Literal["name", "shuffle"]
    val_fraction: float | None
    careful_split: bool = True
    fold: int | None
    folds: int
    split_seed: int
    fraction: float
    repeat: int


class LossConfig(Schema):
    """A loss's weight and ramp. The other keys are the loss's own `_target_` node."""

    model_config = ConfigDict(extra="allow")

    weight: NonNegativeFloat = 1
    ramp: tuple[Fraction, Fraction] = (0, 0)


class BoxRuleConfig(Schema):
    """How a box is made from keypoints."""

    size: tuple[PositiveInt, PositiveInt] | None
    ratio: PositiveFloat
    square: bool
    minimum: PositiveInt

    def rule(self) -> dict[str, Any]:
        """Return the arguments of a `BoxRule`."""
        return self.model_dump(include={"size", "ratio", "square", "minimum"})


class FollowingConfig(Schema):
    """How boxes follow an animal through a video."""

    smoothing: Annotated[int, Field(ge=0, le=10_000)]
    min_confidence: Fraction


class BoxMakingConfig(BoxRuleConfig, FollowingConfig):
    """The `boxes` node of conf/boxes.yaml."""


class DetectionConfig(Schema):
    """The `detection` node of conf/detection/auto.yaml."""

    animals: Literal["auto", "none", "one", "several"] = "several"
    anchor: str | None
    crop_side: Side | None
    scale: Annotated[float, Field(gt=0, le=4)] | None
    channels: PositiveInt
    tile_side: Side
    batch_size: PositiveInt
    unique_parts: bool


class DistillationConfig(Schema):
    """The `distillation` node of conf/distillation/video.yaml."""

    labeller: Node
    real_share: Annotated[float, Field(ge=0, le=0.95)]
    own_teacher: Node
    max_error_rise: Annotated[float, Field(ge=0)] | None = None


class TriangulationConfig(Schema):
    """Which 2D points are used for a 3D point, and in which axes it is given."""

    min_confidence: Fraction | None
    max_error: PositiveFloat
    axes: list[tuple[Literal["x", "y", "z"], str, str]] | None = None
    reference_point: str | None = None


class TrainConfig(Schema):
    """The keys of conf/train.yaml."""

    is_thorough: ClassVar[bool] = False  # Whether to list every problem of the dataset, however long that takes.

    seed: Annotated[int, Field(ge=0, lt=2**32)]
    run_id: str
    run_dir: OutputPath
    resume: bool
    init_from: UserPath | None
    freeze_after_init: bool
    calibrate_confidence: bool
    precompile: bool
    prefer_int8: bool | None
    report: bool
    preset: Node = Field({}, exclude=True)  # Other keys take their values from it.
    sized_for: Literal["auto", "cpu", "gpu"] = "auto"
    image_size: tuple[Side, Side] | None
    image_side: Side | None
    dataset: DatasetConfig
    boxes: BoxRuleConfig
    detection: DetectionConfig | None
    teacher: Inputs | None
    distillation: DistillationConfig | None = None
    unlabelled: Node
    priors: Node
    loader: Node
    cache: Node
    pipeline: Node
    augment: Node
    model: Node
    losses: dict[str, LossConfig]
    optimizer: Node
    scheduler: Node
    callbacks: dict[str, Node] = {}
    trainer: Node
    logger: Node | None = None


class CheckConfig(TrainConfig):
    """The config of `posefeed check`, which is that of training."""

    is_thorough: ClassVar[bool] = True


class FetchConfig(Schema):
    """The part of a training config that `fetch` needs, so that the same overrides serve both."""

    models: list[Node]

    @classmethod
    def read(cls, config: DictConfig) -> Self:
        """Read only the `model` node of a training `config`, and that of the teacher which it would train first."""
        keys = ["model"] if config.get("teacher") else ["model", "distillation.own_teacher.model"]
        nodes = filter(None, (OmegaConf.select(config, key) for key in keys))
        return super().read(
            OmegaConf.create({"models": [OmegaConf.to_container(node, resolve=True) for node in nodes]})
        )


class PreviewConfig(TrainConfig):
    """The keys of conf/preview.yaml."""

    output: OutputPath
    overwrite: bool
    batches: Annotated[int, Field(ge=1, le=64)]


class CacheConfig(TrainConfig):
    """The keys of conf/manage_cache.yaml."""

    action: Literal["info", "warm", "verify", "prune"]
    workers: PositiveInt | None
    older_than_days: NonNegativeFloat | None


class ResultsConfig(Schema):
    """The keys of every command that fills a folder with results."""

    output_dir: OutputPath
    overwrite: bool


class SessionsConfig(ResultsConfig):
    """The keys of those that can take each session's files from a table."""

    input: Inputs | None
    sessions: UserPath | None
    views: Names

    def check_one_source(self) -> None:
        """Raise `InputError` unless exactly one of `input` and a table of `sessions` is given."""
        if self.input is None and self.sessions is None:
            raise missing_key("input")
        if self.input is not None and self.sessions is not None:
            raise InputError("The table of sessions lists the files itself. Give input or sessions, and not both.")


class PredictConfig(SessionsConfig):
    """The keys of conf/predict.yaml."""

    checkpoint: UserPath | Inputs
    bbox: UserPath | None
    detector: UserPath | None
    boxes: FollowingConfig
    calibration: Literal["auto"] | UserPath | None = Field(union_mode="left_to_right")
    triangulation: TriangulationConfig
    limbs: list[tuple[str, str]] | None = None
    angles: dict[str, list[str]] | None = None
    frames_to_label: Annotated[int, Field(ge=0, le=_MOST_FRAMES)]
    overlay: bool
    min_confidence: Fraction
    start: Annotated[int, Field(ge=0, le=_MOST_FRAMES)]
    stop: Annotated[int, Field(ge=1, le=_MOST_FRAMES)] | None
    stride: Annotated[int, Field(ge=1, le=_MOST_FRAMES)]
    shard: NonNegativeInt
    num_shards: PositiveInt
    h5: bool
    runtime: Node | str
    device: str
    batch_size: Annotated[int, Field(ge=1, le=100_000)] | None
    decoder: Literal["auto", "native", "pyav"]
    pipeline: Node
    postprocess: Node | None = None
    animals: AnimalCount | None
    corrections: UserPath | None = None
    reference: UserPath | None = None
    min_detection: Fraction
    tracker: Node
    writers: dict[str, Node | None] = {}


class ExportConfig(Schema):
    """The keys of conf/export.yaml."""

    checkpoint: UserPath
    output: OutputPath | None
    overwrite: bool


class DoctorConfig(Schema):
    """The keys of conf/doctor.yaml."""

    device: str
    cache_dir: OutputPath | None
    video: UserPath | None


class BoxesConfig(ResultsConfig):
    """The keys of conf/boxes.yaml."""

    input: Inputs
    keypoints: Names
    boxes: BoxMakingConfig


class TriangulateConfig(SessionsConfig):
    """The keys of conf/triangulate.yaml."""

    calibration: UserPath
    triangulation: TriangulationConfig
    postprocess: Node | None = None
    limbs: list[tuple[str, str]] | None = None
    angles: dict[str, list[str]] | None = None
    draw: bool
    frames_per_second: PositiveFloat


class EvaluateConfig(Schema):
    """The keys of conf/evaluate.yaml."""

    checkpoint: Inputs | None
    predictions: Inputs | None
    labels: Inputs | None
    dataset: Node | None = None
    rename: dict[str, str] | None = None
    output_dir: OutputPath | None
    overwrite: bool
    blank: Blank | dict[str, Literal["hidden", "unknown"]]
    identities: bool | Literal["auto"]
    min_confidence: Fraction
    pck_fraction: PositiveFloat
    pck_pixels: PositiveFloat | None
    oks_sigma: PositiveFloat | dict[str, PositiveFloat]
    resamples: Annotated[int, Field(ge=0, le=100_000)]
    seed: NonNegativeInt
    bbox: UserPath | None
    runtime: Node | str
    device: str
    pipeline: Node


class SmoothConfig(SessionsConfig):
    """The keys of conf/smooth.yaml."""

    ensemble: bool
    limbs: list[tuple[str, str]] | None = None
    postprocess: Node


class TrackConfig(ResultsConfig):
    """The keys of conf/track.yaml."""

    input: Inputs
    animals: AnimalCount | None
    corrections: UserPath | None = None
    reference: UserPath | None = None
    video: UserPath | None = None
    tracker: Node


class CalibrateConfig(Schema):
    """The keys of conf/calibrate.yaml."""

    board: UserPath
    input: Inputs | None
    output: OutputPath
    overwrite: bool
    draw: OutputPath | None
    frames: Annotated[int, Field(ge=3, le=2000)]
    lens: Literal["auto", "pinhole", "fisheye"] = "auto"
    distortions: Literal[0, 1, 2, 4, 5] | None
    floor: int | Inputs | None = Field(None, union_mode="left_to_right")
    max_error: PositiveFloat


class ConvertConfig(ResultsConfig):
    """The keys of conf/convert.yaml."""

    input: Inputs
    to: Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)]
    video: UserPath | None
    frames_per_second: PositiveFloat | None
    min_confidence: Fraction
    writers: dict[str, Node | None]


class FramesConfig(Schema):
    """The keys of conf/frames.yaml."""

    input: Inputs
    project: OutputPath
    format: Node
    count: Annotated[int, Field(ge=1, le=5000)]
    candidates: Annotated[int, Field(ge=1, le=10_000)]
    views: Names
    keypoints: Names
    skeleton: list[tuple[str, str]]
    animals: AnimalCount | None
    individuals: Names
    checkpoint: Inputs | None
    min_confidence: Fraction
    runtime: Node | str
    device: str


class ReportConfig(Schema):
    """The keys of conf/report.yaml."""

    input: UserPath
    output: OutputPath | None
    overwrite: bool
    min_confidence: Fraction
    max_jump: PositiveFloat | None
    video: UserPath | None = None
    calibration: UserPath | None
