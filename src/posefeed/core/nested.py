"""Nested mappings, such as configs, by dotted key."""

from collections.abc import Mapping
from typing import Any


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
