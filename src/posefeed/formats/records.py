"""`<name>.json`: the record beside a table of posefeed's, which says what the table holds and what it was made from."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    ValidationError,
)

from posefeed.core import migrations
from posefeed.core.files import describe_file, digest_of, read_record, write_json
from posefeed.formats.baseline import Baseline


def _as_text(text: Any) -> str:
    if not isinstance(text, str) or "\0" in text:
        raise ValueError("This is not text.")
    return text


Text = Annotated[Any, AfterValidator(_as_text)]  # Pydantic's own text refuses a file's name that is not UTF-8.


class RecordedVideo(BaseModel, extra="allow"):
    """A table's video: its `path`, and its size in `bytes` and its `sampled_xxh3` as `describe_file` gives them."""

    path: Text
    bytes: int | None = None
    sampled_xxh3: str | None = None

    def has_contents_of(self, file: Path) -> bool:
        """Return whether `file` is this video, wherever it lies now."""
        return describe_file(file)["sampled_xxh3"] == self.sampled_xxh3


class Record(BaseModel):
    """The entries that posefeed reads back. docs/formats.md lists them all.

    Attributes:
        identity: For a model's predictions of a video, all that decides the rows.
        made_from: The same, for a table that was made from other tracks.
        inputs: The files that the user named for such a table.
        source: For predictions of images or labelled frames, their folder or their label file.
        companions: The settings of each file that a writer made from the table, or None if it is of an earlier table.
        novelty: How unlike the model's labelled images the video is, from 0 for alike to about 1 for unrelated.
        table_digest: A hash of the whole table. Older records have `table_xxh3`, of samples of it, or only its size.
        blocks: While a table grows, how many blocks of a postprocess its `frames` are.
    """

    model_config = ConfigDict(extra="allow")

    format_version: Literal[1] = 1
    status: str | None = None
    identity: dict[str, Any] | None = None
    made_from: dict[str, Any] | None = None
    inputs: list[Text] = []
    source: Text | None = None
    labels: list[Text] = []
    video: RecordedVideo | None = None
    view: Text | None = None
    calibration: Text | None = None
    model: dict[str, Any] | None = None
    model_error: NonNegativeFloat | None = None
    baseline: Baseline | None = None
    novelty: NonNegativeFloat | None = None
    individual: Text | None = None
    skeleton: list[tuple[str, str]] | None = None
    frame_rate: PositiveFloat | None = None
    frames: NonNegativeInt = 0
    blocks: NonNegativeInt = 0
    has_std: bool = False
    has_angles: bool = False
    table_bytes: int | None = None
    table_xxh3: str | None = None
    table_digest: str | None = None
    created: str | None = None
    seconds: float | None = None
    companions: dict[Text, Any] = {}

    @classmethod
    def of(cls, table: Path) -> Self:
        """Read the record of `table`. It is empty if there is none, or if the file holds something else."""
        with suppress(ValidationError):
            return cls.model_validate(migrations.record(read_record(table.with_suffix(".json"))))
        return cls()

    def save(self, table: Path) -> None:
        """Write it beside `table`."""
        write_json(table.with_suffix(".json"), {"format_version": self.format_version} | self.entries())

    def entries(self, *keys: str) -> dict[str, Any]:
        """Return the entries with these `keys`, or all of them, as JSON values."""
        return self.model_dump(include=set(keys) or None, exclude_unset=True)

    def updated(self, **entries: Any) -> Self:
        """Return a copy that also has these `entries`."""
        return self.model_validate(self.entries() | entries)

    @property
    def version(self) -> Any:
        """JSON values that change whenever the table is made again."""
        return self.made_from or [self.created, self.seconds]

    def describes(self, table: Path) -> bool:
        """Return whether `table` is as it was when this record was written."""
        if not (table.is_file() and table.stat().st_size == self.table_bytes):
            return False
        if self.table_digest:
            return self.table_digest == digest_of(table)
        return self.table_xxh3 in (None, describe_file(table)["sampled_xxh3"])

    def is_made_from(self, source: Path) -> bool:
        """Return whether this processed table is of the present tracks in `source`, as far as the record says."""
        versions, digest = (self.made_from or {}).get("raw"), describe_file(source)["sampled_xxh3"]
        if not versions or Record.of(source).version in versions:
            return True
        return any(isinstance(each, dict) and each.get("sampled_xxh3") == digest for each in versions)
