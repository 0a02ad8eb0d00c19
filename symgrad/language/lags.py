"""`lag`: a rewrite into states, so that it needs no rule or kernel of its own and resumes as they do."""

from __future__ import annotations

from typing import Any

import sympy

from ..errors import ModelError, checks_arguments
from ..ir import STATE, Level, Node, Role
from ..ir.bounds import is_at_most
from ..ir.lengths import as_length, clocks_in
from ..ir.operations.delays import LAG, delayed
from ..ir.operations.elementwise import maximum, negative, not_equal, subtract
from ..ir.operations.integers import bounds_of
from ..ir.operations.timeline import level_of_steps
from ..ir.shapes import ONE, ZERO, Shape, Size, is_size
from .body import current_body
from .columns import like_a_column
from .conversion import as_node
from .declarations import State
from .pending import waits
from .values import Condition, Value, wrap

#: Up to here a lag is a chain of states, which a kernel holds in registers. Beyond, it is a queue in one state.
LONGEST_CHAIN = 4
#: The range of an integer state whose values the sizes do not bound, such as those of `sg.time`.
WIDEST_RANGE = sympy.Integer(2**53)


@checks_arguments
@waits
def lag(x: Any, k: Any = 1) -> Value:
    """`x` of k steps before on its own clock, and 0 until then. k is an int or a size."""
    if is_size(k) and sympy.S(k).is_negative:
        raise ModelError(
            f"`sg.lag` looks back, and k is {k}",
            "to look a step ahead, declare `later = sg.state(reverse=True)` and set `later.next = x`",
        )
    if not is_size(k) or clocks_in(steps := as_length(k)) or not (steps == 0 or steps.is_positive):
        raise ModelError(
            f"`sg.lag` takes an int or a size, or a sum or product of them, as its number of steps, not {k!r}",
            "for a computed lag, index a stack: `sg.stack_over_time(x)[sg.Max(sg.time - k, 0)]`",
        )
    lagged = _lagged(as_node(x), steps)
    return like_a_column(wrap(not_equal(lagged, 0) if isinstance(x, Condition) else lagged), x)


def _lagged(x: Node, steps: sympy.Expr) -> Node:
    """It goes on from the lags of `x` that the model already has."""
    while steps != 0:
        known = current_body().lags.setdefault(x, {})
        shorter = [gap for gap in known if gap == steps or (steps - gap).is_positive]
        if shorter:
            gap = max(shorter, key=lambda gap: (gap == steps, gap if gap.is_Integer else 0))
        else:
            gap = ONE if steps.is_Integer and steps <= LONGEST_CHAIN else steps
            known[gap] = _of_its_kind(x, gap, level_of_steps(x))
        x, steps = known[gap], steps - gap
    return x


def _of_its_kind(x: Node, steps: sympy.Expr, level: Level) -> Node:
    if not x.dtype.is_integer:
        return _through_states(x, steps, level, None)
    if is_at_most(ZERO, bounds_of(x).low):
        return _through_states(x, steps, level, _range_of(x))
    # An integer state holds nothing below 0.
    parts = [maximum(x, 0), maximum(negative(x), 0)]
    return subtract(*(_through_states(part, steps, level, _range_of(part)) for part in parts))


def _range_of(x: Node) -> sympy.Expr:
    high = bounds_of(x).high
    is_known = all(isinstance(symbol, Size) for symbol in high.free_symbols) and (high + 1).is_positive
    return as_length(high + 1) if is_known else WIDEST_RANGE


def _through_states(x: Node, steps: sympy.Expr, level: Level, index: sympy.Expr | None) -> Node:
    body, states = current_body(), dict[Node, State]()

    def new_state(shape: Shape) -> Node:
        node = STATE(Role.STATE, body.placeholder(), shape, level, index)
        states[node] = body.declare(Role.STATE, State(node), stem=LAG)
        return node

    oldest, recurrences = delayed(x, steps, new_state)
    for node, rule in recurrences.items():
        states[node].next = Value(rule.next)
    return oldest
