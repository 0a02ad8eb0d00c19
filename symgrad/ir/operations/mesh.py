"""What a kernel is told about time when it runs on a mesh: the substeps into which a call's steps are cut.

Its default clock then counts the substeps, and the module repeats each series along them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..equations import Equations, reachable
from ..graph import INPUT, STATE, Node
from ..types import Level, Role
from .elementwise import divide, multiply, negative, not_equal, where
from .increments import is_continuous
from .timeline import STEP_COUNT, STEP_NUMBER

#: The schemes that only an ODE can have, and those of them that choose their own substeps.
ADAPTIVE_SCHEMES = ("dopri5", "rk8", "rosenbrock")
ODE_SCHEMES = (*ADAPTIVE_SCHEMES, "rk4")


def _of_substep(name: str) -> Node:
    return INPUT(Role.STEP, name, (), Level.STEP)


#: The length of the substep and the time at which it starts, and the same of the step that it lies in.
SUBSTEP, NOW, LENGTH, START = map(_of_substep, ("substep", "now", "length", "start"))
#: 1 in the first substep of a step, and in the last.
IS_FIRST, IS_LAST = _of_substep("is_first"), _of_substep("is_last")
#: The number of that step, and how many steps the row has.
NUMBER = INPUT.integer(Role.STEP, "number", (), Level.STEP, STEP_NUMBER.op.bounds(STEP_NUMBER))
COUNT = INPUT.integer(Role.STEP, "count", (), Level.ROW, STEP_COUNT.op.bounds(STEP_COUNT))
#: No switch lies between the first two times, so the stages keep to them. The third is just past the substep's start.
EARLIEST, LATEST, BEYOND = map(_of_substep, ("earliest", "latest", "beyond"))
#: The number, from 1, of the moving switch at which the substep starts and at which it ends, or else 0.
FROM_SWITCH, TO_SWITCH = _of_substep("from_switch"), _of_substep("to_switch")
#: What those are where there is no switch.
WITHOUT_SWITCHES = {EARLIEST: -(2.0**100), LATEST: 2.0**100, BEYOND: 0.0, FROM_SWITCH: 0.0, TO_SWITCH: 0.0}
#: Of the model that finds a mesh: 1 once a row is done. A kernel may then skip its steps, and write no more results.
HALTED = STATE(Role.HELD, "halted", (), Level.STEP)


def is_taken_once(term: Node) -> bool:
    """Whether it is 0 in all but the last substep of a step."""

    def factors(node: Node) -> tuple[Node, ...]:
        if node.op is where:
            return (IS_LAST,) if node is where(not_equal(IS_LAST, 0), node.operands[1], 0) else ()
        return node.operands if node.op in (multiply, negative) else node.operands[:1] if node.op is divide else ()

    return IS_LAST in reachable([term], factors)


def has_mesh(equations: Equations, options: Mapping[str, Any]) -> bool:
    """Whether a model as it was written is to run on one. If not, its steps are even and whole."""
    return (options["scheme"] in ODE_SCHEMES or options.get("times") == "any") and is_continuous(equations)
