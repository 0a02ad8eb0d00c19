"""Counts the paths whose values mean nothing, so that a call raises and does not average them in."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...ir import INPUT, Equations, Level, Node, Role, role_of
from ...ir.operations import final, first, sum_over_time, total
from ...ir.operations.arrays import sum_of
from ...ir.operations.elementwise import add, greater, is_not_finite, logical_and, logical_not, logical_or, where
from ...ir.operations.manifolds import Manifold, whole_of
from ...ir.operations.mesh import SUBSTEP
from ...ir.operations.timeline import replaced_at_this_step
from ..analysis.signs import is_positive
from ..draws.estimators import loss_of_a_row
from .systems import System

LOSS_CHECK = Role.CHECK.of("loss")
LOSS_MESSAGE = "the loss is not finite on at least {count} paths"


class Check(NamedTuple):
    count: Node  # type: ignore[assignment]
    message: str


def counted(condition: Node) -> Node:
    return total(where(condition, 1, 0), Level.ROW, Level.CALL)


def _any(conditions: Iterable[Node]) -> Node:
    return functools.reduce(logical_or, conditions)


def path_checks(system: System) -> Iterator[Check]:
    """Causes come before their effects. A sum that is not finite stays so, so a state is examined only at the end."""
    for manifold in system.manifolds:
        yield from _chart_checks(system, manifold)
    for state in system.states:
        yield Check(
            counted(is_not_finite(sum_of(final(state)))),
            f"{state.leaf.name} is not finite at the end of at least {{count}} paths: take more steps, or keep it "
            "where its drift and diffusion are defined",
        )


def empty_steps() -> Check:
    return Check(
        total(where(greater(SUBSTEP, 0), 0, 1), Level.STEP, Level.CALL),
        'a step has the length 0, and so no density for "score", which a jump in this loss needs: merge the steps '
        "whose times are equal",
    )


def _chart_checks(system: System, manifold: Manifold) -> Iterator[Check]:
    recurrences = {state: rule for state, rule in system.model.equations.recurrences.items() if not rule.backward}
    states = dict.fromkeys(map(whole_of, manifold.coordinates))
    label = f" {manifold.name}" if manifold.name.isidentifier() else ""
    name = f"the metric{label} on ({', '.join(state.leaf.name for state in states)})"

    def ever(condition: Node) -> Node:
        """Whether it holds on entering some step, or after the last."""
        mark = where(condition, 1, 0)
        last = replaced_at_this_step(mark, {state: final(state) for state in recurrences})
        if last.level.clock:
            last = sum_over_time(replaced_at_this_step(mark, {state: rule.next for state, rule in recurrences.items()}))
        return greater(add(sum_over_time(mark), last), 0)

    is_invalid = _any(logical_or(logical_not(greater(pivot, 0)), is_not_finite(pivot)) for pivot in manifold.pivots)
    at_start = replaced_at_this_step(where(is_invalid, 1, 0), {state: rule.init for state, rule in recurrences.items()})
    yield Check(
        counted(greater(first(at_start) if at_start.level.clock else at_start, 0)),
        f"{name} is not finite and positive definite at the start",
    )
    exits = [ever(logical_not(greater(pivot, 0))) for pivot in manifold.pivots if not is_positive(pivot)]
    walls = manifold.walls if states.keys() <= set(system.states) else ()
    for wall in itertools.filterfalse(is_positive, walls):
        exits.append(logical_and(ever(greater(wall, 0)), ever(logical_not(greater(wall, 0)))))
    if exits:
        yield Check(
            counted(_any(exits)),
            f"at least {{count}} paths left the chart of {name}, where it is positive definite: take more steps or a "
            "shorter duration, or use coordinates that cover more",
        )


def with_loss_check(equations: Equations) -> Equations:
    if "loss" not in equations.results:
        return equations
    return equations.with_results(equations.results | {LOSS_CHECK: counted(is_not_finite(loss_of_a_row(equations)))})


def only_for_loss(equations: Equations) -> set[Node]:
    """The nodes that no output and no final state needs."""
    kept = [node for key, node in equations.results.items() if role_of(key) in (Role.OUTPUT, Role.FINAL)]
    return set(equations.order()) - set(equations.order(kept))


def can_omit_loss(equations: Equations) -> bool:
    """Whether only the loss reads some input. `forward` and `vjp` may then be called without it."""
    return any(node.op is INPUT and node.leaf.role in (Role.DATA, Role.SERIES) for node in only_for_loss(equations))
