"""Counts the paths that start off their surface or where it is singular, and those with a step that cannot return."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...ir import INPUT, Equations, Node, Role, topological_order
from ...ir.operations import linalg, matrices, sum_over_time
from ...ir.operations.arrays import sum_of
from ...ir.operations.elementwise import (
    absolute,
    add,
    greater,
    less_equal,
    logical_and,
    logical_or,
    multiply,
    subtract,
    where,
)
from ...ir.operations.timeline import replaced_at_this_step
from ..diffusions.path_checks import Check, counted
from ..diffusions.systems import System, moved, require_smooth
from .normals import Normals
from .rounding import magnitude

#: The keys of the checks that a path starts on its surface, and where that is regular. The state's name follows.
_START, RANK = "surface_start_", "surface_rank_"
_RETURN = "surface_return_"
INDEPENDENCE_ADVICE = (
    "leave out any that follows from the others, and write none so that its gradient is 0 on the surface, as a "
    "square's is"
)
#: How far from 0 a constraint may be at the start, against the size of its terms. Numbers given in float32 pass.
_START_TOLERANCE = 2.0**-17
#: The same after a step, in units of the dtype's rounding.
_ROUNDINGS = 32
#: A return longer than this share of the step turns the normal of a circle by over 75°.
_LONGEST_RETURN = 0.75


def surface_checks(system: System, normals: Normals, stepped: Node, returned: Node) -> Iterator[tuple[str, Check]]:
    """Causes come before their effects. The step reaches `stepped`, and ends at `returned`."""
    x, equations, floats = normals.point, system.model.equations, np.finfo(system.model.options["dtype"])
    for value in (normals.values, normals.jacobian):
        require_smooth(
            equations, value, [x], "a surface's constraint", system.line_of(x), "round off its edges and corners"
        )
    name, rounding = x.leaf.name, _ROUNDINGS * float(floats.eps)

    def at_start(condition: Node) -> Node:
        return counted(greater(replaced_at_this_step(_fails(condition), {x: equations.recurrences[x].init}), 0))

    def at_some_step(condition: Node) -> Node:
        """A step starts after the jumps."""
        return counted(greater(sum_over_time(moved({x: _fails(condition)}, system.jumped)[x]), 0))

    def is_small(values: Node, tolerance: float, size: Node) -> Node:
        return less_equal(absolute(values), add(multiply(tolerance, size), float(floats.tiny)))

    is_on = is_small(normals.values, _START_TOLERANCE, magnitude(normals.values, x, absolute(x)))
    yield (
        _START + name,
        Check(
            at_start(is_on),
            f"{name} starts off its surface on at least {{count}} paths: give it an `.init`, or a start in `state=`, "
            "at which the constraint is 0 to six digits",
        ),
    )
    yield (
        RANK + name,
        Check(
            at_start(_is_independent(normals, rounding)),
            f"the constraints on {name} are not independent at the start of at least {{count}} paths: "
            + INDEPENDENCE_ADVICE,
        ),
    )
    if x in system.jumped:
        yield (
            f"surface_jump_{name}",
            Check(
                at_some_step(is_on),
                f"`{name}.jump` leaves the surface on at least {{count}} paths: write it as `target - {name}`, for a "
                "target at which the constraint is 0",
            ),
        )
    errors = INPUT(Role.VARIABLE, "errors", x.shape, x.level)
    size = replaced_at_this_step(
        magnitude(normals.values, x, errors), {x: returned, errors: add(absolute(stepped), absolute(returned))}
    )
    is_back = is_small(normals.at(returned).values, rounding, size)
    is_short = less_equal(
        _square(subtract(returned, stepped)), multiply(_LONGEST_RETURN**2, _square(subtract(stepped, x)))
    )
    has_stayed = is_small(normals.at(stepped).values, 2 * _START_TOLERANCE, size)
    yield (
        _RETURN + name,
        Check(
            at_some_step(logical_and(is_back, logical_or(is_short, has_stayed))),
            f"a step of {name} cannot return to its surface on at least {{count}} paths: take more steps, so that "
            "each is short against the surface's curvature, and keep it where its `.d` is finite and its constraints "
            "are independent",
        ),
    )


def start_residuals(equations: Equations) -> list[Node]:
    """The values of the constraints where paths start, as the checks among these equations read them."""
    counts = (count for key, count in equations.results_of(Role.CHECK).items() if key.startswith(_START))
    tests = ([node for node in topological_order([count]) if node.op is less_equal][-1] for count in counts)
    return [size.operands[0] if (size := test.operands[0]).op is absolute else size for test in tests]


def read_by_returns(equations: Equations) -> list[Node]:
    """All that the checks of the returns read within a step."""
    return topological_order(x for key, x in equations.results_of(Role.CHECK).items() if key.startswith(_RETURN))


def _fails(condition: Node) -> Node:
    """In how many entries. A comparison with NaN does."""
    return sum_of(where(condition, 0, 1))


def _square(x: Node) -> Node:
    return sum_of(multiply(x, x))


def _is_independent(normals: Normals, rounding: float) -> Node:
    """Whether each gradient has a part that is more than rounding, apart from those before it."""
    gram, errors = normals.gram(normals), magnitude(normals.rows, normals.point, absolute(normals.point))
    least = multiply(rounding**2, sum_of(multiply(errors, errors), [errors.rank - 1]))
    if not gram.rank:
        return greater(gram, least)
    pivots = matrices.diag(linalg.cholesky(gram))
    return greater(multiply(pivots, pivots), add(least, multiply(rounding, matrices.diag(gram))))
