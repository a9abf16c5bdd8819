"""From a command's or a function's arguments to a composed config: quoting paths, naming the run, and composing.

Hydra refuses `été` and `run(1)`, reads `1.10` as a number, and cuts a path at a comma, so paths and names are quoted
for the user. Whatever else it can parse is left as it is.
"""

import hashlib
import os
import re
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, get_args, get_origin

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import ConfigCompositionException, HydraException
from omegaconf import DictConfig, OmegaConf

import posefeed
from posefeed.builders import schema
from posefeed.core.components import all_keys, unknown_key
from posefeed.core.files import read_record, user_cache_dir, write_json
from posefeed.errors import InputError, MissingFileError

_KEY = r"(?!-)[\w./@$-]+"
_KEY_AND_VALUE = re.compile(rf"([+~]{{0,2}}{_KEY})=(.+)", re.DOTALL)
_DELETION_OR_EMPTY = re.compile(rf"~{_KEY}|\+{{0,2}}{_KEY}=")
_SWEEP_FUNCTION = re.compile(r"(choice|glob|interval|range|shuffle|sort|tag)\(.*\)")
_NWB_DETAILS = ("writers.nwb.session.", "writers.nwb.subject.")  # These are text as it was typed, like paths.
_BY_KEYPOINT = ("rename", "blank", "oks_sigma")  # A dict is the value of these keys, and not a node of further keys.
_NOT_READ_AS_TEXT = re.compile(r"(^|[\[,])\s*([-+.\d]|true|false|null|inf|nan)", re.IGNORECASE)
_IN_QUOTES = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
FORMAT_VERSION = 1


def _keys_that_hold(kind: type) -> dict[str, bool]:
    """Return each key to which some command's schema gives this `kind` of value, and whether it may hold a list."""

    def parts(annotation: Any) -> list[Any]:
        outer = get_origin(annotation) or annotation
        return [] if outer is dict else [outer, *(each for inner in get_args(annotation) for each in parts(inner))]

    def schemas(values: Iterable[Any]) -> list[type[schema.Schema]]:
        return [each for each in values if isinstance(each, type) and issubclass(each, schema.Schema)]

    def keys(owner: type[schema.Schema], prefix: str = "") -> Iterator[tuple[str, bool]]:
        for name, field in owner.model_fields.items():
            kinds = parts(field.annotation)
            if kind in kinds:
                yield prefix + name, list in kinds
            for inner in schemas(kinds):
                yield from keys(inner, f"{prefix}{name}.")

    # Sorting makes a key that is a list in any command end as one.
    return dict(sorted(pair for each in schemas(vars(schema).values()) for pair in keys(each)))


# Each key, and whether it may hold a list. The schemas do not know the keys within components.
_PATH_KEYS = {
    **_keys_that_hold(Path),
    **dict.fromkeys(("cache.dir", "format.file", "unlabelled.sessions"), False),
    **dict.fromkeys(("dataset.root", "dataset.labels", "dataset.test_labels", "unlabelled.input"), True),
    **dict.fromkeys(("writers.nwb.session.experimenter", "writers.nwb.session.keywords"), True),
}
_NAME_KEYS = {
    **_keys_that_hold(str),
    **dict.fromkeys(("format.scorer", "logger.entity", "logger.group", "logger.name", "logger.project"), False),
    **dict.fromkeys(("logger.tags", "postprocess.mirrored_views", "priors.mirrored_views"), True),
}


def quote_overrides(arguments: Sequence[str]) -> list[str]:
    """Return the overrides among the `arguments`, quoted, and then the flags. Hydra refuses a flag between two."""
    sweeping = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    overrides, flags = [], []
    for argument in arguments:
        if match := _KEY_AND_VALUE.fullmatch(argument):
            overrides.append(f"{match[1]}={_value(match[1].lstrip('+~'), match[2], sweeping)}")
        elif _DELETION_OR_EMPTY.fullmatch(argument):
            overrides.append(argument)
        else:
            flags.append(argument)
    return overrides + flags


def is_override(argument: str) -> bool:
    """Return whether `argument` sets or deletes a key."""
    return bool(_KEY_AND_VALUE.fullmatch(argument) or _DELETION_OR_EMPTY.fullmatch(argument))


def list_of(texts: Sequence[str]) -> str:
    """Return paths or names as a user types a list of them, with quotes only where they are needed."""
    needs_quotes = any(set(text) & set(",[]'\"") for text in texts)
    return f"[{','.join(QuotedString(text, Quote.double).with_quotes() if needs_quotes else text for text in texts)}]"


def keyword_overrides(keys: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Return the overrides that set `keys`, each with `prefix` in front. A dict sets the keys inside a node."""
    overrides = []
    for key, value in keys.items():
        is_node = isinstance(value, Mapping) and key not in _BY_KEYPOINT
        overrides += (
            keyword_overrides(value, f"{prefix}{key}.") if is_node else [f"{prefix}{key}={_literal(key, value)}"]
        )
    return overrides


def adding_or_setting(overrides: Sequence[str]) -> list[str]:
    """Return the `overrides`, changed so that `+node.key=value` also works where the node's file lists that key."""
    return [re.sub(r"^\+(?=\w+\.[\w.]+=)", "++", override) for override in overrides]


def swept_keys(overrides: Sequence[str]) -> list[str]:
    """Return the keys to which the `overrides` give several values."""
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    return [override.key_or_group for override in parsed if override.is_sweep_override()]


def _value(key: str, text: str, sweeping: bool) -> str:
    """A comma separates the values of a sweep or a list, unless the whole text is a path that exists."""
    is_path, exists = key in _PATH_KEYS or key.startswith(_NWB_DETAILS), os.path.lexists(text)
    if text == "null":
        return text
    if exists and (is_path or "/" in text or os.sep in text):
        return _quoted(text)
    if _NAME_KEYS.get(key) and "," in text and text[0] not in "[$" and not sweeping:
        text = f"[{text}]"
    is_text = is_path or (key in _NAME_KEYS and _NOT_READ_AS_TEXT.search(text))
    is_meant_for_hydra = not is_text or text[0] in "'\"" or (sweeping and _SWEEP_FUNCTION.fullmatch(text))
    if is_meant_for_hydra and _parses(text):
        return text
    if text[0] + text[-1] == "[]" and _PATH_KEYS.get(key, not is_path):
        has_inner_lists = not is_path or "],[" in text
        return _each(text, r"\[\],") if has_inner_lists else f"[{_each(text[1:-1])}]"
    if sweeping:
        has_lists = _PATH_KEYS.get(key) and re.search(r"(^|,)\[.*\](,|$)", text)
        return _each(text, r"\[\]," if has_lists else ",", keep="null")
    return _quoted(text)


def _parses(text: str) -> bool:
    if not text.isascii() and not set(text) & set("'\""):
        return False  # The parser would say so too, but also print it.
    try:
        OverridesParser.create().parse_overrides([f"key={text}"])
    except HydraException:
        return False
    return True


def _each(text: str, separators: str = ",", keep: str = "") -> str:
    """Quote each item between the `separators`, unless the user has quoted it or it is the word to `keep`."""

    def quoted(match: re.Match[str]) -> str:
        item = match[0].strip()
        return item if match["quoted"] or item in ("", keep) else _quoted(item)

    item = rf"\s*(?P<quoted>{_IN_QUOTES})\s*(?![^{separators}])|(\$\{{.*?\}}|[^{separators}])+"
    return re.sub(item, quoted, text)


def _quoted(text: str) -> str:
    return _literal("", text) if os.path.lexists(text) else QuotedString(text, Quote.single).with_quotes()


def _literal(key: str, value: Any) -> str:
    """Write a Python value in Hydra's grammar. Text is never taken for an interpolation."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str | os.PathLike):
        escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", os.fspath(value))
        return QuotedString(escaped, Quote.single).with_quotes()
    if isinstance(value, list | tuple | Iterator):
        return f"[{','.join(_literal(key, item) for item in value)}]"
    if isinstance(value, Mapping):
        names = (re.sub(r"[\\()\[\]{}:=, ]", r"\\\g<0>", str(name)) for name in value)  # Hydra takes no quoted key.
        items = (f"{name}:{_literal(key, item)}" for name, item in zip(names, value.values(), strict=True))
        return f"{{{','.join(items)}}}"
    if value is None or isinstance(value, int | float):
        return "null" if value is None else str(value).lower()
    raise InputError(
        f"{key} is a {type(value).__name__}, but must be a number, text, a path, or a list or dict of those."
    )


def default_conf() -> Path:
    """Return the configs that the wheel ships, or in a clone its `conf/`."""
    package = Path(posefeed.__file__).parent
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


def compose(conf: Path, config_name: str, overrides: Sequence[str]) -> DictConfig:
    """Compose the config `config_name` in the folder `conf`, with quoted `overrides`. It works in a Hydra app too."""
    if not conf.is_dir():
        raise MissingFileError(f"The folder of configs {conf} does not exist.")
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(conf.absolute()), version_base="1.3"):
            return hydra.compose(config_name, adding_or_setting(overrides))
    finally:
        GlobalHydra.instance().hydra = outer


@contextmanager
def similar_keys(conf: Path, config_name: str, overrides: Sequence[str]) -> Iterator[None]:
    """Within the block, answer a misspelt key with the nearest ones. Hydra's own advice is to add the key."""
    try:
        yield
    except ConfigCompositionException as error:
        if not (match := re.search(r"Could not override '([^']+)'", str(error))):
            raise
        keys = groups = {folder.name for folder in conf.iterdir() if folder.is_dir()}
        choices = [override for override in overrides if override.partition("=")[0] in groups - {match[1]}]
        with suppress(HydraException):
            keys = groups | all_keys(OmegaConf.to_container(compose(conf, config_name, choices)))
        raise unknown_key(match[1], keys - {match[1]}) from error


def with_run_id(overrides: list[str]) -> list[str]:
    """Return the `overrides` with a `run_id` in front, unless they have one.

    SLURM keeps a job's number when it requeues it, and runs its script again from the top. So in a job, the id is
    made of that number and the overrides. If the script repeats a command, each repeat gets a count at the end.
    """
    if any(override.lstrip("+").startswith("run_id=") for override in overrides):
        return overrides
    if not (name := _name_in_slurm(overrides)):
        return [f"++run_id={datetime.now():%Y-%m-%d_%H-%M-%S}_{uuid.uuid4().hex[:6]}", *overrides]
    repeats = _times_finished(name) - _continues(overrides)
    return [f"++run_id={name}-{repeats + 1}" if repeats > 0 else f"++run_id={name}", *overrides]


def count_as_finished(overrides: list[str]) -> None:
    """Note that training with these `overrides` has finished, so that the same SLURM job can train with them anew."""
    is_first_rank = os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"
    if is_first_rank and (name := _name_in_slurm(overrides)):
        times = max(1, _times_finished(name) + (not _continues(overrides)))
        with suppress(OSError):
            write_json(_counter(name), {"format_version": FORMAT_VERSION, "finished": times})


def _name_in_slurm(overrides: list[str]) -> str | None:
    is_interactive = sys.stdin is not None and sys.stdin.isatty()
    if is_interactive or not (job := os.environ.get("SLURM_JOB_ID", "")).isdecimal():
        return None
    command = "\0".join(override for override in overrides if not override.startswith("resume="))
    return f"slurm-{job}-{hashlib.sha256(os.fsencode(command)).hexdigest()[:8]}"


def _continues(overrides: list[str]) -> bool:
    return "resume=true" in map(str.lower, overrides)


def _times_finished(name: str) -> int:
    return read_record(_counter(name)).get("finished", 0)


def _counter(name: str) -> Path:
    return user_cache_dir() / "slurm" / f"{name}-{os.environ.get('SLURM_RESTART_COUNT', '0')}.json"
