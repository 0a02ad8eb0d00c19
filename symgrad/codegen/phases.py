"""Lets a pullback run in two phases, with a tape between them.

Its equations also hold the results of `forward`. The forward phase gives those, and keeps on the tape the costly values
that the gradients need. The backward phase only reads the tape. With no tape it runs whole, for the gradients alone.
Both back ends divide their own units of work by the one rule here, and print a single text for all three.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import TypeVar

from ..ir import Equations, Role, reachable, role_of

_Unit = TypeVar("_Unit", bound=Hashable)
#: The roles of the inputs that the forward phase does not know.
LATE_ROLES = (Role.COTANGENT, Role.WEIGHT, Role.BASELINE)


class Phases(enum.Flag):
    """The runs in which something is computed."""

    FORWARD = enum.auto()
    BACKWARD = enum.auto()
    WHOLE = enum.auto()
    ALL = FORWARD | BACKWARD | WHOLE

    def condition(self, server: str) -> str:
        """As the module tests it. Empty if it always holds."""
        if self is Phases.ALL:
            return ""
        comparison, phase = ("==", self) if len(self) == 1 else ("!=", ~self)
        return f"{server}.phase {comparison} {phase.name}"


def with_values(pullback: Equations, forward: Equations) -> Equations | None:
    """Both sets of equations as one, unless they give a state or a result different meanings."""
    ours, theirs = set(pullback.order()), set(forward.order())
    rules = {state: rule for state, rule in forward.recurrences.items() if state in theirs}
    if any(pullback.recurrences[state] != rule for state, rule in rules.items() if state in ours):
        return None
    if any(pullback.results.get(key, node) is not node for key, node in forward.results.items()):
        return None
    return Equations(
        pullback.results | forward.results,
        pullback.recurrences | rules,
        forward.names | pullback.names,
        forward.sources | pullback.sources,
    )


def phases_of_result(key: str, values: Collection[str]) -> Phases:
    """`values` are the keys of the results of `forward`. What it has checked need not be checked again."""
    if key not in values:
        return Phases.BACKWARD | Phases.WHOLE
    return Phases.FORWARD | Phases.WHOLE if role_of(key) is Role.CHECK else Phases.FORWARD


def divided(
    results: Iterable[tuple[_Unit, Phases]],
    sources: Mapping[_Unit, Collection[_Unit]],
    late: Iterable[_Unit],
    is_worth_keeping: Callable[[_Unit, bool], bool],
) -> tuple[dict[_Unit, Phases], list[_Unit]]:
    """When each unit is computed, and those that are kept, which are never any that depend on the `late` inputs.

    `is_worth_keeping` is told whether the forward phase computes the unit in any case.
    """
    results, users = list(results), defaultdict(list)
    for unit, own in sources.items():
        for source in own:
            users[source].append(unit)

    def roots(phase: Phases) -> list[_Unit]:
        return [unit for unit, phases in results if phase in phases]

    def behind(units: list[_Unit], ends: Collection[_Unit] = ()) -> list[_Unit]:
        return reachable(units, lambda unit: () if unit in ends else sources.get(unit, ()))

    unknown, for_values = set(reachable(late, users.__getitem__)), set(behind(roots(Phases.FORWARD)))
    candidates = {unit for unit in sources if unit not in unknown and is_worth_keeping(unit, unit in for_values)}
    backward = behind(roots(Phases.BACKWARD), candidates)
    kept = [unit for unit in backward if unit in candidates]
    computed = {
        Phases.FORWARD: behind(roots(Phases.FORWARD) + kept),
        Phases.BACKWARD: [unit for unit in backward if unit not in candidates],
        Phases.WHOLE: behind(roots(Phases.WHOLE)),
    }
    found: dict[_Unit, Phases] = defaultdict(lambda: Phases(0))
    for phase, units in computed.items():
        for unit in units:
            found[unit] |= phase
    return found, kept
