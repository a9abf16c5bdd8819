"""Building a `_target_` node of the config. The target's own signature is its schema."""

import difflib
import inspect
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, get_type_hints

from hydra.utils import get_object, instantiate
from omegaconf import MISSING
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from posefeed.core.files import expand_home
from posefeed.errors import InputError, PosefeedError

_LENIENT = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)


class Component:
    """A config node, checked against its target's parameters and annotations, that is built when it is called.

    `offered` names the arguments that come from the program and not from the config. The target gets those it takes.
    """

    def __init__(self, key: str, node: Mapping[str, Any], *, offered: Collection[str] = ()) -> None:
        if "_target_" not in node:
            raise InputError(f"{key} has no _target_, which names the class or function that it configures.")
        self._key, self._target = key, find_target(key, node["_target_"])
        parameters = inspect.signature(self._target).parameters
        named = {name: p for name, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        self._taken = named.keys() & set(offered)

        given = {name: value for name, value in node.items() if name != "_target_"}
        for name in given:
            if name in offered or (name not in named and not takes_any):
                raise unknown_key(f"{key}.{name}", (f"{key}.{known}" for known in named if known not in offered))
        for name, parameter in named.items():
            if parameter.default is parameter.empty and name not in given and name not in offered:
                raise missing_key(f"{key}.{name}")
        hints = _annotations(self._target)
        self._arguments = {
            name: _checked(f"{key}.{name}", value, hints.get(name, Any)) for name, value in given.items()
        }

    def __call__(self, **offered: Any) -> Any:
        try:
            return self._target(**self._arguments, **{name: offered[name] for name in self._taken})
        except (ValueError, RuntimeError) as error:  # Torch raises the latter for arguments that clash.
            if isinstance(error, PosefeedError):
                raise
            raise InputError(f"{self._key}: {error}") from error


def find_target(key: str, name: str) -> Any:
    try:
        return get_object(name)
    except (ImportError, ValueError) as error:
        raise InputError(
            f"{key}: {name} cannot be imported ({error.__cause__ or error}). Check the name, and run from the folder "
            "that holds its file or add that folder to PYTHONPATH."
        ) from error


def unknown_key(key: str, known: Iterable[str]) -> InputError:
    similar = difflib.get_close_matches(key, list(known), n=2, cutoff=0.7)
    hint = f"Did you mean {' or '.join(similar)}?" if similar else "`--help` lists the keys."
    return InputError(f"{key} is not a config key. {hint}")


def missing_key(key: str) -> InputError:
    return InputError(f"{key} is required. Add {key}=... to the command.")


def wrong_value(key: str, value: object, reasons: Iterable[str]) -> InputError:
    """`reasons` are pydantic's, one for each alternative of a union."""
    expected = dict.fromkeys(reason.removeprefix("Input should be ").partition(", unable")[0] for reason in reasons)
    return InputError(f"{key} is {value!r}, but should be {' or '.join(expected)}.")


def _annotations(target: Any) -> dict[str, Any]:
    try:
        return get_type_hints(target.__init__ if isinstance(target, type) else target, include_extras=True)  # type: ignore[misc]
    except NameError:  # A library that imports its types only for the type checker.
        return {}


def _checked(key: str, value: Any, annotation: Any) -> Any:
    if value == MISSING:
        raise missing_key(key)
    if isinstance(value, dict) and "_target_" in value:
        return instantiate(value, _convert_="all")
    try:
        # The tuple lets one config serve every annotation, dataclasses too.
        (checked,) = TypeAdapter(tuple[annotation], config=_LENIENT).validate_python((value,))
    except ValidationError as error:
        raise wrong_value(key, value, (problem["msg"] for problem in error.errors())) from None
    except PydanticUserError:  # An annotation that pydantic cannot check, such as a protocol.
        return value
    if isinstance(value, bool) and type(checked) in (int, float):
        raise wrong_value(key, value, ["a number"])
    return expand_home(checked) if isinstance(checked, Path) else checked
