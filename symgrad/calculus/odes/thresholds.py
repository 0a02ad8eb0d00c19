"""Rates that jump or kink in the states, or in time with no switch to show it.

The time of a crossing moves with the parameters, and no mesh follows it. That costs a jump its first derivative, and a
kink its second.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from ...errors import ModelError
from ...ir import Equations, Level, Node, Role
from ...ir.operations import mesh, total
from ...ir.operations.arrays import sum_of
from ...ir.operations.elementwise import (
    Elementwise,
    add,
    exp,
    gap_of,
    greater,
    is_condition,
    less,
    logical_and,
    logical_or,
    minimum,
    multiply,
    not_equal,
    power,
    subtract,
    where,
)
from ...ir.operations.integers import argmax
from ...ir.operations.softmax import max_of
from ..analysis.dependences import Landscape
from ..analysis.smoothness import Break, jumps, kinks, powers_in
from ..diffusions.path_checks import Check
from ..diffusions.systems import System, VectorField, is_steady, moved, within_the_step
from .switches import is_beyond_switches

FIXED_STEPS = 'take fixed steps, with `class …(sg.Model, scheme="rk4")` and `substeps=`'
#: Only the entry points of the second order make this check.
KINK = "crossed_kink"
KINK_CHECK = Role.CHECK.of(KINK)


def _breaks(system: System, find: Callable[..., Iterator[Break]]) -> Iterator[tuple[Node, Break]]:
    """Each with the state or the integral whose rate has it."""
    for key, rate in (system.drift | system.integrands).items():
        own, landscape = Equations({"rate": rate}), Landscape(system.model.equations, rate)
        of_states, of_time = (
            own.dependents(x, lambda node, _: not is_steady(node)) for x in (system.states, [mesh.NOW])
        )
        in_time = (found for found in find(landscape, of_time - of_states) if is_beyond_switches(found.node))
        yield from ((key, found) for found in (*find(landscape, of_states), *in_time))


def _crossing(system: System, node: Node) -> str:
    reads_states = not set(system.states).isdisjoint(within_the_step([node]))
    return "the states cross a threshold" if reads_states else f"the time takes `{node.op.name}` to another branch"


def require_no_jumps(system: System) -> None:
    model = system.model
    for key, (node, _) in _breaks(system, jumps):
        raise ModelError(
            f'this rate jumps where {_crossing(system, node)}, which "{model.options["scheme"]}" does not locate, '
            "so the gradient would miss how the crossing moves",
            f"smooth it, as with `sg.sigmoid`; for a switch at a known time compare `sg.time`; or {FIXED_STEPS}, for "
            "the gradient with the crossing held still",
            system.line_of(key) if key in system.states else model.equations.source_of(node, model.declared_at[""]),
        )


def _bases(root: Node) -> list[Node]:
    """What makes a kink in a root by touching 0, as in sqrt(x**2)."""
    if root.op is exp:
        return [base for base, _ in powers_in(root.operands[0], set(within_the_step([root])))]
    if isinstance(root.op, Elementwise) and root.op.facts and root.op.facts.root is not None:
        return [root.op.at(root, root.op.facts.root)]
    return [root.operands[0]] if root.op is power else []


def _touches_zero(base: Node, end: VectorField) -> Node:
    """Only the substep in which it does may bend by more than its distance from 0. `features.py` sees to that."""
    middle = {x: multiply(0.5, add(x, leaving)) for x, leaving in end.items()}
    halfway, last = (moved({0: base}, places)[0] for places in (middle, end))
    bend = multiply(2, subtract(add(base, last), multiply(2, halfway)))
    return logical_and(greater(base, 0), greater(bend, multiply(2, minimum(base, last))))


def kink_checks(system: System, leaving: VectorField) -> dict[str, Check]:
    """Counts the substeps that begin and end on different sides of a kink. One that no path crosses does no harm."""
    if system.model.options["scheme"] not in mesh.ADAPTIVE_SCHEMES:
        return {}
    end = {x: leaving[x] for x in system.states} | {mesh.NOW: add(mesh.NOW, mesh.SUBSTEP)}
    counts = {}
    for _, (_, switch) in _breaks(system, kinks):
        if gap := gap_of(switch):
            crossed = less(multiply(gap, moved({0: gap}, end)[0]), 0)
        elif is_condition(switch) or switch.op is max_of:
            side = where(switch, 1, 0) if is_condition(switch) else argmax(switch.operands[0], *switch.attributes)
            crossed = not_equal(side, moved({0: side}, end)[0])
        elif bases := _bases(switch):
            crossed = functools.reduce(logical_or, (_touches_zero(base, end) for base in bases))
        else:
            continue
        counts[switch] = sum_of(where(crossed, 1, 0))
    if not counts:
        return {}
    count = total(functools.reduce(add, moved(counts, system.jumped).values()), Level.STEP, Level.CALL)
    message = (
        "the paths cross a kink of their rates, such as that of a Max or an Abs, and second derivatives would miss "
        "how the crossing moves: smooth it, as with sg.softplus, or take differences of the gradient"
    )
    return {KINK: Check(count, message)}
