"""Nested mappings, such as configs, by dotted key."""

from collections.abc import Mapping
from typing import Any


def all_keys(node: Any, prefix: str = "") -> set[str]:
    """Every dotted key of a plain config."""
    children = node.items() if isinstance(node, Mapping) else ()
    return {key for name, child in children for key in (f"{prefix}{name}", *all_keys(child, f"{prefix}{name}."))}


def flattened(node: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The leaves of a plain config, by dotted key."""
    leaves: dict[str, Any] = {}
    for name, child in node.items():
        leaves |= flattened(child, f"{prefix}{name}.") if isinstance(child, Mapping) else {f"{prefix}{name}": child}
    return leaves
