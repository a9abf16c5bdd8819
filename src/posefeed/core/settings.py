"""Describing a component, so that a later command can tell whether its results are still current."""

import inspect
import json
from pathlib import PurePath
from typing import Any


def settings_of(component: object) -> dict[str, Any]:
    """Return the name of `component`'s class, and the attributes named after its constructor's arguments, as JSON."""

    def plain(value: Any) -> Any:
        if isinstance(value, PurePath):
            return str(value)
        return value.tolist() if hasattr(value, "tolist") else settings_of(value)

    kind = component if inspect.isroutine(component) or isinstance(component, type) else type(component)
    arguments = inspect.signature(type(component).__init__).parameters
    values = {name: getattr(component, name) for name in arguments if hasattr(component, name)}
    return json.loads(json.dumps({"class": f"{kind.__module__}.{kind.__qualname__}"} | values, default=plain))
