"""Filling in the keys that a config leaves open, and remembering why."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from posefeed.core.components import flattened

_OPEN = (None, "auto")


class Plan:
    """A config whose open keys are being decided. A key is open if its value is null or `auto`.

    Args:
        config: The config as plain, nested values.
        begun: The settings of the run that is resumed, by dotted key. They come before any rule.

    Attributes:
        config: A copy of the config, with what has been decided so far.
        lines: Each decision, with its reason.
    """

    def __init__(self, config: dict[str, Any], begun: Mapping[str, Any]) -> None:
        self.config, self._begun = deepcopy(config), begun
        self.lines: list[str] = []

    def __getitem__(self, key: str) -> Any:
        """Return the present value of the dotted `key`, or None if the config has no such key."""
        return flattened(self.config).get(key)

    def decide(self, values: Mapping[str, Any], reason: str) -> None:
        """Give these `values` to those of their dotted keys that are open. The `reason` is a sentence."""
        present = flattened(self.config)
        open_keys = [key for key in values if key in present and present[key] in _OPEN]
        begun = {key: self._begun[key] for key in open_keys if key in self._begun}
        self._set(begun, "The run was begun so.")
        self._set({key: values[key] for key in open_keys if key not in begun}, reason)

    def leave_out(self, node: str, *names: str) -> None:
        """Remove those of a `node`'s keys with these `names` that are still open, so that its class's defaults hold."""
        for name in names:
            if self.config[node].get(name) is None:
                self.config[node].pop(name, None)

    def _set(self, values: Mapping[str, Any], reason: str) -> None:
        for key, value in values.items():
            *parents, name = key.split(".")
            node = self.config
            for parent in parents:
                node = node[parent]
            node[name] = value
        if shown := [f"{key}={value}" for key, value in values.items() if value is not None]:
            self.lines.append(f"{' '.join(shown)}: {reason}")
