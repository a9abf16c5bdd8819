"""What `--help` says of a command's keys, and the answer to a line that is written as for other programs."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from posefeed.api.overrides import is_override, list_of
from posefeed.core.shell import command_line
from posefeed.errors import InputError

_KEY = re.compile(r"^(  )?(\w+): ?(.*?)(?: # (.*))?$", re.MULTILINE)
# Hydra's own flags, each with the values that may follow it.
_HYDRA_FLAGS = {
    **dict.fromkeys(("-h", "--help", "--hydra-help", "--version", "--resolve", "-r", "--run", "-m", "--multirun"), ""),
    **dict.fromkeys(("-sc", "--shell-completion"), ""),
    **dict.fromkeys(("-c", "--cfg"), "job|hydra|all"),
    **dict.fromkeys(("-i", "--info"), "all|config|defaults|defaults-tree|plugins|searchpath|"),
    **dict.fromkeys(("-p", "--package", "-cp", "--config-path", "-cn", "--config-name", "-cd", "--config-dir"), ".+"),
    "--experimental-rerun": ".+",
}


def explained_keys(conf: Path, name: str) -> str:
    """Return the keys of the config with this `name` in the folder `conf`, each with its default and its comment."""
    lines, text = [], (conf / f"{name}.yaml").read_text(encoding="utf-8")
    if _extends_train(text):
        lines.append(explained_keys(conf, "train"))
    files = {"": text}
    if name == "train":  # Its commonest keys are in these groups.
        groups = {"dataset.": conf / "dataset/project.yaml", "trainer.": conf / "trainer/auto.yaml"}
        files = {prefix: file.read_text(encoding="utf-8") for prefix, file in groups.items() if file.exists()} | files
    for prefix, own in files.items():
        parent = ""
        for indent, key, value, comment in _KEY.findall(own):
            parent = parent if indent else f"{key}."
            if comment:
                setting = f"{prefix}{parent * bool(indent)}{key}={value.replace('???', '(required)')}"
                lines.append(textwrap.fill(f"  {setting:32} {comment}", 110, subsequent_indent=" " * 35))
    return "\n".join(lines)


def listed_groups(conf: Path, name: str) -> str:
    """Return the groups that the config with this `name` in the folder `conf` has, each with its options."""
    text = (conf / f"{name}.yaml").read_text(encoding="utf-8")
    if _extends_train(text):
        return listed_groups(conf, "train")
    options = {
        group: sorted(file.stem for file in (conf / group).glob("*.yaml"))
        for group in re.findall(r"(?m)^  - (\w+):", text)
    }
    return "\n".join(f"  {group}: {', '.join(own)}" for group, own in options.items())


def _extends_train(config: str) -> bool:
    return "\n  - train\n" in config


def check_form(program: str, usage: str, arguments: Sequence[str]) -> None:
    """Raise `InputError` if one of the `arguments` is neither `key=value` nor a flag of Hydra's.

    Args:
        program: How the command was called, such as `posefeed predict`.
        usage: Its usual keys, as in `checkpoint=RUN input=VIDEOS`. Values without a key take the capitals' places.
        arguments: What followed it.
    """
    overrides, strays, words = [], [], list(arguments)
    bare: list[str] = []
    usual = dict(each.split("=") for each in usage.split())
    while words:
        word = words.pop(0)
        if is_override(word):
            overrides.append(word)
        elif not word.startswith("-"):
            bare.append(word)
        elif override := _as_override(word, words, usual):
            strays.append(word)
            overrides.append(override)
    if {"-h", "--help"} & set(arguments) or not (strays := strays + bare):
        return
    line = command_line(*_filled_in(usual, overrides, bare))
    raise InputError(
        f"{strays[0]!r} is not in the form key=value. Write the command like this:\n  {program} {line}\n"
        f"Quote a value that has spaces, and put several in brackets. `{program} --help` lists the keys."
    )


def _as_override(flag: str, following: list[str], usual: dict[str, str]) -> str | None:
    """Return `--some-key value` as `some_key=value`, or None if it is Hydra's. Its value leaves the `following`."""
    name, has_value, value = flag.partition("=")
    is_switch = _HYDRA_FLAGS.get(name) == ""
    if (
        not (has_value or is_switch)
        and following
        and not following[0].startswith("-")
        and not is_override(following[0])
    ):
        value = following.pop(0)
    if name in _HYDRA_FLAGS and re.fullmatch(_HYDRA_FLAGS[name], value):
        return None
    key = name.lstrip("-").replace("-", "_")
    return f"{key}={value or usual.get(key, 'true')}"


def _filled_in(usual: dict[str, str], overrides: list[str], bare: list[str]) -> list[str]:
    """Return the `usual` keys that the `overrides` lack, with the `bare` values in them, and then the overrides."""
    given = {override.partition("=")[0] for override in overrides}
    lacking = {key: value for key, value in usual.items() if key not in given}
    places = [key for key, value in lacking.items() if value.isupper()]
    if bare and not places and (at := [each.startswith("input=") for each in overrides]).count(True) == 1:
        inputs = [overrides[at.index(True)].removeprefix("input="), *bare]  # As a shell makes of `input=*.csv`.
        overrides = [
            f"input={list_of(inputs)}" if is_input else each for each, is_input in zip(overrides, at, strict=True)
        ]
    if 0 < len(places) < len(bare):
        last = len(places) - 1
        bare = [*bare[:last], list_of(bare[last:])]
    return [f"{key}={value}" for key, value in (lacking | dict(zip(places, bare, strict=False))).items()] + overrides
