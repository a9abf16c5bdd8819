"""Detecting edits to an object without hashing it again, which would take milliseconds instead of microseconds."""

from collections.abc import Callable, Iterable
from itertools import chain
from operator import call, is_not
from time import perf_counter

_MAX_QUICK_PROBES = 2000
_MAX_QUICK_COST = 256  # Costs are counted in elements of a container.
_SLOW_BUDGET = 200_000
_SLOW_WAIT_FACTOR = 20  # The wait between runs of the slow probes, as a multiple of the time that they take.


class Probes:
    """Functions that read the mutable parts of an object, together with their last results.

    Attributes:
        objects: Probes that yield objects, which are compared by identity.
        values: Probes that return a value, which is compared by equality.
    """

    def __init__(self) -> None:
        self.objects: list[Callable[[], Iterable[object]]] = []
        self.values: list[Callable[[], object]] = []
        self.remember()

    def remember(self) -> None:
        """Run the probes, and keep their results for `changed` to compare with."""
        self._objects, self._values = self._read()

    def changed(self) -> bool:
        """Return whether any probe's result differs from the remembered one."""
        objects, values = self._read()
        return values != self._values or len(objects) != len(self._objects) or any(map(is_not, objects, self._objects))

    def _read(self) -> tuple[list[object], list[object]]:
        return list(chain.from_iterable(map(call, self.objects))), list(map(call, self.values))


class ChangeDetector:
    """Collects probes for the mutable parts of an object, and sorts them by their cost.

    Attributes:
        quick: The probes that are cheap enough to run on every read.
        slow: The others, up to a total cost. Probes beyond that are dropped.
    """

    def __init__(self) -> None:
        self.quick, self.slow = Probes(), Probes()
        self._slow_cost = 0
        self._slow_due = 0.0

    def objects(self, probe: Callable[[], Iterable[object]], cost: int = 1) -> None:
        """Add a `probe` that should go on yielding the same objects. `cost` is about how many it yields."""
        if probes := self._probes_for(cost):
            probes.objects.append(probe)

    def value(self, probe: Callable[[], object], cost: int = 1) -> None:
        """Add a `probe` that should go on returning an equal value. `cost` is counted in elements of a container."""
        if probes := self._probes_for(cost):
            probes.values.append(probe)

    def slow_changed_if_due(self) -> bool:
        """Return whether the slow probes find a change. They are skipped if they have run recently."""
        if not self._slow_cost or (start := perf_counter()) < self._slow_due:
            return False
        changed = self.slow.changed()
        self._slow_due = start + _SLOW_WAIT_FACTOR * (perf_counter() - start)
        return changed

    def _probes_for(self, cost: int) -> Probes | None:
        if cost <= _MAX_QUICK_COST and len(self.quick.objects) + len(self.quick.values) < _MAX_QUICK_PROBES:
            return self.quick
        if self._slow_cost + cost + 1 > _SLOW_BUDGET:
            return None
        self._slow_cost += cost + 1
        return self.slow
