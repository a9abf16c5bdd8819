"""Noticing, in microseconds, that something which took milliseconds to hash may have been edited."""

from collections.abc import Callable, Iterable
from itertools import chain
from operator import call, is_not
from time import perf_counter

_MAX_QUICK_PROBES = 2000
_MAX_QUICK_COST = 256  # Costs are counted in elements of a container.
_SLOW_BUDGET = 200_000
_SLOW_PERIOD = 20  # Times as long as a look takes, so that slow probes take a twentieth of the time at most.


class Probes:
    """Functions that look at mutable places, and what they saw last."""

    def __init__(self) -> None:
        self.objects: list[Callable[[], Iterable[object]]] = []
        self.values: list[Callable[[], object]] = []
        self.report_and_raise()

    def report_and_raise(self) -> None:
        self._objects, self._values = self._look()

    def changed(self) -> bool:
        objects, values = self._look()
        return values != self._values or len(objects) != len(self._objects) or any(map(is_not, objects, self._objects))

    def _look(self) -> tuple[list[object], list[object]]:
        return list(chain.from_iterable(map(call, self.objects))), list(map(call, self.values))


class ChangeDetector:
    """Probes for the places inside an object: quick ones for every read, and slow ones up to a budget."""

    def __init__(self) -> None:
        self.quick, self.slow = Probes(), Probes()
        self._slow_cost = 0
        self._slow_due = 0.0

    def objects(self, probe: Callable[[], Iterable[object]], cost: int = 1) -> None:
        """Expect `probe` to go on yielding the very same objects."""
        if probes := self._probes_for(cost):
            probes.objects.append(probe)

    def value(self, probe: Callable[[], object], cost: int = 1) -> None:
        """Expect `probe` to go on returning an equal value."""
        if probes := self._probes_for(cost):
            probes.values.append(probe)

    def slow_changed_if_due(self) -> bool:
        if not self._slow_cost or (start := perf_counter()) < self._slow_due:
            return False
        changed = self.slow.changed()
        self._slow_due = start + _SLOW_PERIOD * (perf_counter() - start)
        return changed

    def _probes_for(self, cost: int) -> Probes | None:
        if cost <= _MAX_QUICK_COST and len(self.quick.objects) + len(self.quick.values) < _MAX_QUICK_PROBES:
            return self.quick
        if self._slow_cost + cost + 1 > _SLOW_BUDGET:
            return None
        self._slow_cost += cost + 1
        return self.slow
