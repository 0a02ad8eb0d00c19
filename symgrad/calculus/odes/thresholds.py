"""Rates that jump or kink in the states. The time of a crossing moves with the parameters, and no mesh follows it.

That costs a jump its first derivative, and a kink its second.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from ...errors import ModelError
from ...ir import Equations, Level, Node, Role
from ...ir.operations import Fold, is_draw, mesh, total
from ...ir.operations.arrays import sum_of
from ...ir.operations.elementwise import add, gap_of, is_condition, less, multiply, not_equal, where
from ...ir.operations.integers import argmax
from ...ir.operations.softmax import max_of
from ..analysis.dependences import Landscape
from ..analysis.smoothness import Break, jumps, kinks
from ..diffusions.path_checks import Check
from ..diffusions.systems import System, VectorField, moved

FIXED_STEPS = 'take fixed steps, with `class …(sg.Model, scheme="rk4")` and `substeps=`'
#: Only the entry points of the second order make this check.
KINK = "crossed_kink"
KINK_CHECK = Role.CHECK.of(KINK)


def _breaks(system: System, find: Callable[..., Iterator[Break]]) -> Iterator[tuple[Node, Break]]:
    """Each with the state or the integral whose rate has it."""
    for key, rate in (system.drift | system.integrands).items():
        varying = Equations({"rate": rate}).dependents(
            system.states, lambda node, _: not (isinstance(node.op, Fold) or is_draw(node))
        )
        yield from ((key, found) for found in find(Landscape(system.model.equations, rate), varying))


def require_no_jumps(system: System) -> None:
    model = system.model
    for key, (node, _) in _breaks(system, jumps):
        raise ModelError(
            f'this rate jumps where the states cross a threshold, which "{model.options["scheme"]}" does not locate, '
            "so the gradient would miss how the crossing moves",
            f"smooth it, as with `sg.sigmoid`; for a switch at a known time compare `sg.time`; or {FIXED_STEPS}, for "
            "the gradient with the crossing held still",
            system.line_of(key) if key in system.states else model.equations.source_of(node, model.declared_at[""]),
        )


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
        else:
            continue
        counts[switch] = sum_of(where(crossed, 1, 0))
    if not counts:
        return {}
    count = total(functools.reduce(add, moved(counts, system.jumped).values()), Level.STEP, Level.CALL)
    message = (
        "the states cross a kink of their rates, such as that of a Max or an Abs, and second derivatives would miss "
        "how the crossing moves: smooth it, as with sg.softplus, or take differences of the gradient"
    )
    return {KINK: Check(count, message)}
