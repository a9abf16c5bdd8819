"""Config nodes: building a `_target_`, whose own signature is its schema, and describing what was built."""

import difflib
import inspect
import json
import math
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from enum import Enum
from functools import partial
from pathlib import Path, PurePath
from typing import Any, get_type_hints

from hydra.utils import get_object
from omegaconf import MISSING
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from posefeed.core.files import expand_home
from posefeed.errors import InputError, PosefeedError

_LENIENT = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)
HYDRA_KEYS = ("_target_", "_args_", "_partial_", "_recursive_", "_convert_")
_CONFIGURED = "_posefeed_arguments"


class Component:
    """A config node that is checked at once against its target's signature, and built when it is called.

    It follows Hydra's `instantiate`, with `_args_`, `_partial_`, `_recursive_` and nested targets. Unlike that, it
    never interpolates a value, because some nodes come from model files.

    Args:
        key: The node's place in the config, for messages.
        node: Plain values: `_target_`, which names a class or function, and its arguments.
        offered: The names of arguments that the program supplies when it calls. The target gets those that it takes.
    """

    def __init__(self, key: str, node: Mapping[str, Any], *, offered: Collection[str] = ()) -> None:
        if "_target_" not in node:
            raise InputError(f"{key} has no _target_, which names the class or function that it configures.")
        self._key, self._target = key, find_target(key, node["_target_"])
        self._positional = _nested(key, node.get("_args_", []))
        parameters = list(inspect.signature(self._target).parameters.values())
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        by_name = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        named = {each.name: each for each in by_name[len(self._positional) :]}
        self._taken = named.keys() & set(offered)

        given = {name: value for name, value in node.items() if name not in HYDRA_KEYS}
        for name in given:
            if name in offered or (name not in named and not takes_any):
                raise unknown_key(f"{key}.{name}", (f"{key}.{known}" for known in named if known not in offered))
        lacking = [
            name for name, each in named.items() if each.default is each.empty and name not in {*given, *offered}
        ]
        # A partial class is completed with the offered arguments. A partial function, such as a loss, stays one.
        self._stays_partial = bool(lacking and node.get("_partial_") and not isinstance(self._target, type))
        if lacking and not self._stays_partial:
            raise missing_key(f"{key}.{lacking[0]}")
        hints, recursive = _annotations(self._target), node.get("_recursive_", True)
        self._arguments = {
            name: _nested(f"{key}.{name}", value)
            if recursive and targets_in(value)
            else _checked(f"{key}.{name}", value, hints.get(name, Any))
            for name, value in given.items()
        }

    def __call__(self, **offered: Any) -> Any:
        """Build the target, with those of the `offered` arguments that it takes."""
        taken = {name: offered[name] for name in self._taken}
        build = partial(self._target, *self._positional, **self._arguments, **taken)
        return build if self._stays_partial else _built(self._key, build)


def checked_against(protocol: type, key: str, component: Any) -> Any:
    """Return the `component` that the node `key` built, or raise if it lacks a method or attribute of `protocol`."""
    functions = (name for name, value in vars(protocol).items() if inspect.isfunction(value))
    methods = [name for name in functions if name not in ("__init__", "__annotate_func__")]  # Python adds these.
    for name in (*inspect.get_annotations(protocol), *methods):
        if not hasattr(component, name):
            raise InputError(
                f"{key}: {type(component).__name__} has no `{name}`, which a {protocol.__name__} needs. "
                "See docs/extending.md."
            )
    return component


def build(protocol: type, key: str, node: Any, **offered: Any) -> Any:
    """Build the config `node` at `key`, with the `offered` arguments that it takes, and check it against `protocol`.

    A component that is already built may stand in place of the node.
    """
    if isinstance(node, str):
        raise wrong_value(key, node, ["a component, or its config node"])
    if isinstance(node, Mapping):
        node = with_arguments(Component(key, node, offered=offered)(**offered), node)
    return checked_against(protocol, key, node)


def targets_in(value: Any) -> list[Any]:
    """Return every `_target_` in a plain config `value`, however deeply it is nested."""
    own = [value["_target_"]] if isinstance(value, dict) and "_target_" in value else []
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return own + [target for child in children for target in targets_in(child)]


def find_target(key: str, name: Any) -> Any:
    """Import the class or function that has the dotted `name`. `key` is its node, for messages."""
    if not isinstance(name, str):
        raise wrong_value(f"{key}._target_", name, ["the dotted name of a class or function"])
    try:
        target = get_object(name)
    except (ImportError, ValueError) as error:
        raise InputError(
            f"{key}: {name} cannot be imported ({error.__cause__ or error}). Check the name, and run from the folder "
            "that holds its file or add that folder to PYTHONPATH."
        ) from error
    if not callable(target):
        raise wrong_value(f"{key}._target_", name, ["the dotted name of a class or function"])
    return target


def unknown_key(key: str, known: Iterable[str]) -> InputError:
    """Return the error for a `key` that does not exist, with the nearest of the `known` keys as a hint."""
    similar = difflib.get_close_matches(key, list(known), n=2, cutoff=0.7)
    hint = f"Did you mean {' or '.join(similar)}?" if similar else "`--help` lists the keys."
    return InputError(f"{key} is not a config key. {hint}")


def missing_key(key: str) -> InputError:
    """Return the error for a required `key` that has no value."""
    return InputError(f"{key} is required. Add {key}=... to the command.")


def wrong_value(key: str, value: object, reasons: Iterable[str]) -> InputError:
    """Return the error for a `key` with a bad `value`. `reasons` are pydantic's, one for each allowed type."""
    expected = dict.fromkeys(reason.removeprefix("Input should be ").partition(", unable")[0] for reason in reasons)
    return InputError(f"{key} is {value!r}, but should be {' or '.join(expected)}.")


def _annotations(target: Any) -> dict[str, Any]:
    try:
        return get_type_hints(target.__init__ if isinstance(target, type) else target, include_extras=True)  # type: ignore[misc]
    except NameError:  # A library that imports its types only for the type checker.
        return {}


def _nested(key: str, value: Any) -> Any:
    """Return the value with each `_target_` node inside it built."""
    if isinstance(value, list):
        return [_nested(key, item) for item in value]
    if not isinstance(value, dict):
        return value
    arguments = {name: _nested(f"{key}.{name}", item) for name, item in value.items() if name not in HYDRA_KEYS}
    if "_target_" not in value:
        return arguments
    build = partial(find_target(key, value["_target_"]), *_nested(key, value.get("_args_", [])), **arguments)
    return build if value.get("_partial_") else _built(key, build, TypeError)


def _built(key: str, build: Callable[[], Any], *mistakes: type[Exception]) -> Any:
    # Torch refuses an argument with RuntimeError.
    refusals: tuple[type[Exception], ...] = (ValueError, RuntimeError, OverflowError, *mistakes)
    try:
        return build()
    except PosefeedError:
        raise
    except refusals as error:
        raise InputError(f"{key}: {error}") from error


def _checked(key: str, value: Any, annotation: Any) -> Any:
    if value == MISSING:
        raise missing_key(key)
    try:
        # The tuple lets one config serve every annotation, dataclasses too.
        (checked,) = TypeAdapter(tuple[annotation], config=_LENIENT).validate_python((value,))
    except ValidationError as error:
        if isinstance(own := error.errors()[0].get("ctx", {}).get("error"), InputError):  # From a dataclass's check.
            raise InputError(f"{key}: {own}") from None
        raise wrong_value(key, value, (problem["msg"] for problem in error.errors())) from None
    except PydanticUserError:  # An annotation that pydantic cannot check, such as a protocol.
        return value
    if isinstance(checked, float) and math.isnan(checked):
        raise wrong_value(key, value, ["a number"])
    if isinstance(checked, int) and abs(checked) > sys.maxsize:
        raise wrong_value(key, value, ["a smaller number"])
    if isinstance(value, bool) and type(checked) in (int, float):
        raise wrong_value(key, value, ["a number"])
    return expand_home(checked) if isinstance(checked, Path) else checked


def with_arguments(component: Any, node: Mapping[str, Any]) -> Any:
    """Return `component`, with a note of the config `node` that built it, for `settings_of`."""
    with suppress(AttributeError):  # A class with slots takes no note, and is described by its attributes alone.
        object.__setattr__(component, _CONFIGURED, {key: value for key, value in node.items() if key != "_target_"})
    return component


def settings_of(component: object) -> dict[str, Any]:
    """Return the name of `component`'s class, and its arguments as JSON values.

    Those come from its config, if `with_arguments` has noted that, and from attributes that have their names.
    """

    def plain(value: Any) -> Any:
        if isinstance(value, PurePath | datetime):
            return str(value)
        if isinstance(value, Enum):
            return value.name
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        return value.tolist() if hasattr(value, "tolist") else settings_of(value)

    kind = component if inspect.isroutine(component) or isinstance(component, type) else type(component)
    arguments = inspect.signature(type(component).__init__).parameters
    values = {name: getattr(component, name) for name in arguments if hasattr(component, name)}
    values |= getattr(component, _CONFIGURED, {})
    return json.loads(json.dumps({"class": f"{kind.__module__}.{kind.__qualname__}"} | values, default=plain))


def all_keys(node: Any, prefix: str = "") -> set[str]:
    """Return every dotted key of the plain config `node`, each with `prefix` in front."""
    children = node.items() if isinstance(node, Mapping) else ()
    return {key for name, child in children for key in (f"{prefix}{name}", *all_keys(child, f"{prefix}{name}."))}


def flattened(node: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of the plain config `node` by dotted key, each with `prefix` in front."""
    leaves: dict[str, Any] = {}
    for name, child in node.items():
        leaves |= flattened(child, f"{prefix}{name}.") if isinstance(child, Mapping) else {f"{prefix}{name}": child}
    return leaves
