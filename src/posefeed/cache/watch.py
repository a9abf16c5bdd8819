"""Noticing, in microseconds, that something which took milliseconds to hash may have been edited."""

from collections.abc import Callable, Iterable
from itertools import chain
from operator import call, is_not

_MAX_PROBES = 2000
MAX_WATCHED_LENGTH = 256


class Watch:
    """Probes that look at the mutable places inside an object, and what they saw last."""

    def __init__(self) -> None:
        self._object_probes: list[Callable[[], Iterable[object]]] = []
        self._value_probes: list[Callable[[], object]] = []
        self.settle()

    def objects(self, probe: Callable[[], Iterable[object]]) -> None:
        """Expect `probe` to go on yielding the very same objects."""
        if len(self._object_probes) < _MAX_PROBES:
            self._object_probes.append(probe)

    def value(self, probe: Callable[[], object]) -> None:
        """Expect `probe` to go on returning an equal value."""
        if len(self._value_probes) < _MAX_PROBES:
            self._value_probes.append(probe)

    def settle(self) -> None:
        self._objects, self._values = self._look()

    def changed(self) -> bool:
        objects, values = self._look()
        return values != self._values or len(objects) != len(self._objects) or any(map(is_not, objects, self._objects))

    def _look(self) -> tuple[list[object], list[object]]:
        return list(chain.from_iterable(map(call, self._object_probes))), list(map(call, self._value_probes))
