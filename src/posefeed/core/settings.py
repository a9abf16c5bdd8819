"""Describing a component, so that a later command can tell whether its results are still current."""

import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from enum import Enum
from pathlib import PurePath
from typing import Any

_CONFIGURED = "_posefeed_arguments"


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
