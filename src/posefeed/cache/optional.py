"""Asking about optional libraries without importing them: no object can come from one that is not loaded."""

import sys
from typing import Any


def loaded(module: str, name: str) -> Any:
    """Return the attribute `name` of `module`, or None if nobody has imported the module."""
    return getattr(sys.modules.get(module), name, None)


def is_a(value: object, module: str, name: str) -> bool:
    """Return whether `value` is an instance of the class `name` in `module`, without importing the module."""
    kind = loaded(module, name)
    return kind is not None and isinstance(value, kind)


def module_name(name: str) -> str:
    """Return a module's `name` as it is in every process. A spawned worker has another name for the main script."""
    return "__main__" if name == "__mp_main__" else name
