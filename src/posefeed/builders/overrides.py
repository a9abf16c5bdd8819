"""Quoting paths on the command line, so that the user need not know Hydra's override grammar."""

import os
import re
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

_OVERRIDE = re.compile(r"([+~]{0,2}[\w./@]+)=(.+)", re.DOTALL)
_BARE_OVERRIDE = re.compile(r"~[\w./@]+|[+\w./@]+=")  # A deletion, or an empty value.
_PATH_KEY = re.compile(
    r"(.*[._+])?(root|dir|path|file|labels|checkpoint|input|output|detector|sessions|bbox|calibration|init_from)"
)
_LIST_KEY = re.compile(r"(.*[._+])?(labels|input)")


def quote_overrides(arguments: Sequence[str]) -> list[str]:
    """The overrides, quoted, and then the flags: Hydra refuses a flag that stands between overrides."""
    sweeping = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    matches = [(argument, _OVERRIDE.fullmatch(argument)) for argument in arguments]
    overrides = [f"{match[1]}={_value(match[1], match[2], sweeping)}" for _, match in matches if match]
    rest = [argument for argument, match in matches if not match]
    bare = [argument for argument in rest if _BARE_OVERRIDE.fullmatch(argument)]
    return overrides + bare + [argument for argument in rest if argument not in bare]


def swept_keys(overrides: Sequence[str]) -> list[str]:
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    return [override.key_or_group for override in parsed if override.is_sweep_override()]


def _value(key: str, text: str, sweeping: bool) -> str:
    """A comma separates the values of a sweep or a list, unless the whole text is a path that exists."""
    is_path = bool(_PATH_KEY.fullmatch(key))
    exists = os.path.lexists(text)
    if _parses(text) and (not (is_path or (exists and "/" in text)) or (text[0] in "'\"" and not exists)):
        return text
    if exists:
        return _quoted(text)
    if text[0] + text[-1] == "[]" and (_LIST_KEY.fullmatch(key) or not is_path):
        if _parses(text) and (set(text) & set("'\"") or "],[" in text):
            return text
        return (
            re.sub(r"[^\[\],]+", lambda item: _quoted(item[0].strip()), text)
            if not is_path
            else f"[{_each(text[1:-1])}]"
        )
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
    if os.path.lexists(text):
        text = text.replace("${", r"\${")
    return QuotedString(text, Quote.single).with_quotes()
