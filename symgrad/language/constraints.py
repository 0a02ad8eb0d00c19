"""`constraint`: what `sg.estimate` keeps true of the parameters."""

from __future__ import annotations

import dataclasses
from typing import Any

from ..errors import ModelError, checks_arguments
from ..ir import INPUT, Level, Node, Role, reachable, topological_order
from ..ir.operations import elementwise
from .body import current_body
from .conversion import as_condition

_RELATIONS = (*elementwise.INEQUALITIES, elementwise.equal)


@dataclasses.dataclass(frozen=True, eq=False)
class Constraint:
    """The comparisons that must all hold. No equation can read it."""

    comparisons: tuple[Node, ...]


@checks_arguments
def constraint(condition: Any) -> Constraint:
    """An inequality or equation of parameters alone, such as `alpha + beta <= 1`, which `sg.estimate` keeps.

    On arrays it holds for each entry, and `&` joins several.
    """
    if isinstance(condition, bool):
        raise ModelError(
            f"Python has already decided this condition, as {condition}",
            "write an equation of SymPy expressions as `sg.Eq(left, right)`, and let it read a parameter",
        )
    parts = reachable([as_condition(condition)], lambda x: x.operands if x.op is elementwise.logical_and else ())
    comparisons = tuple(part for part in parts if part.op is not elementwise.logical_and)
    for part in comparisons:
        if part.op not in _RELATIONS:
            raise ModelError(
                "a constraint is a comparison by `<=`, `>=`, `<`, `>` or `==`, or several joined by `&`",
                "for either of two conditions, estimate under each and keep the lower loss",
            )
        roles = {node.leaf.role for node in topological_order([part]) if node.op is INPUT}
        if part.level is not Level.CALL or roles != {Role.PARAM}:
            raise ModelError(
                "a constraint must read parameters, and no input, state or draw",
                "to use a number that changes between calls, declare it as a parameter and leave it out of `wrt=`",
            )
    return current_body().declare(Role.CONSTRAINT, Constraint(comparisons))
