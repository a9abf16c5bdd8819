"""Quoting paths in overrides, so that the user need not know Hydra's grammar.

Hydra refuses `été` and `run(1)`, reads `1.10` as a number, and cuts a path at a comma. Whatever else it can parse is
left as it is.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from posefeed.builders.schema import path_keys
from posefeed.errors import InputError

_KEY = r"(?!-)[\w./@$-]+"
_KEY_AND_VALUE = re.compile(rf"([+~]{{0,2}}{_KEY})=(.+)", re.DOTALL)
_DELETION_OR_EMPTY = re.compile(rf"~{_KEY}|\+{{0,2}}{_KEY}=")
_SWEEP_FUNCTION = re.compile(r"(choice|glob|interval|range|shuffle|sort|tag)\(.*\)")
_NWB_DETAILS = ("writers.nwb.session.", "writers.nwb.subject.")  # These are text as it was typed, like paths.
# For each key that holds a path, whether it may hold a list. The schemas do not know the keys within components.
_PATH_KEYS = {
    **path_keys(),
    **dict.fromkeys(("cache.dir", "dataset.root", "unlabelled.sessions"), False),
    **dict.fromkeys(("dataset.labels", "dataset.test_labels", "unlabelled.input"), True),
    **dict.fromkeys(("writers.nwb.session.experimenter", "writers.nwb.session.keywords"), True),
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


def keyword_overrides(keys: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Return the overrides that set `keys`, each with `prefix` in front. A dict sets the keys inside a node."""
    overrides = []
    for key, value in keys.items():
        is_node = isinstance(value, Mapping)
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
    if exists and (is_path or "/" in text):
        return _quoted(text)
    is_meant_for_hydra = not is_path or text[0] in "'\"" or (sweeping and _SWEEP_FUNCTION.fullmatch(text))
    if is_meant_for_hydra and _parses(text):
        return text
    if text[0] + text[-1] == "[]" and _PATH_KEYS.get(key, not is_path):
        if _parses(text) and (set(text) & set("'\"") or "],[" in text):
            return text
        return f"[{_each(text[1:-1])}]" if is_path else re.sub(r"[^\[\],]+", lambda item: _each(item[0]), text)
    return _each(text) if sweeping else _quoted(text)


def _parses(text: str) -> bool:
    if not text.isascii() and not set(text) & set("'\""):
        return False  # The parser would say so too, but also print it.
    try:
        OverridesParser.create().parse_overrides([f"key={text}"])
    except HydraException:
        return False
    return True


def _each(text: str) -> str:
    return ",".join(_quoted(part.strip()) for part in text.split(","))


def _quoted(text: str) -> str:
    if text == "null":
        return text
    return _literal("", text) if os.path.lexists(text) else QuotedString(text, Quote.single).with_quotes()


def _literal(key: str, value: Any) -> str:
    """Write a Python value in Hydra's grammar. Text is never taken for an interpolation."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str | os.PathLike):
        escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", os.fspath(value))
        return QuotedString(escaped, Quote.single).with_quotes()
    if isinstance(value, list | tuple | Iterator):
        return f"[{','.join(_literal(key, item) for item in value)}]"
    if value is None or isinstance(value, int | float):
        return "null" if value is None else str(value).lower()
    raise InputError(
        f"{key} is a {type(value).__name__}, but must be a number, text, a path, or a list or dict of those."
    )
