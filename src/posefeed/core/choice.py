"""The record of which fast or portable path is in use."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Choice:
    """The path that is taken, and why.

    Attributes:
        name: A short name, such as `"dali"` or `"openvino"`.
        reason: A phrase for the log, such as `"asked for"`.
    """

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name} ({self.reason})"
