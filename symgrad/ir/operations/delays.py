"""A value of some steps before, as states that start at 0."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping

import sympy

from ..equations import Recurrence
from ..graph import Node
from ..shapes import ONE, Shape
from .arrays import concat, entry, gather, reshape, slice_of, zeros

#: What the states of a lag are called, before their numbers.
LAG = "lag"


def delayed(x: Node, steps: sympy.Expr, new_state: Callable[[Shape], Node]) -> tuple[Node, dict[Node, Recurrence]]:
    """`x` of so many steps before, and the states that give it: one, with a queue before it if steps is not 1.

    What leaves the queue is a state of its own, so that reverse mode keeps that for each step, and not the queue.
    """
    leaving = {}
    if steps != 1:
        # A size may be 1, and no axis can be empty.
        length = steps - 1 if (steps - 1).is_positive else steps
        queue = new_state((length, *x.shape))
        line = concat([reshape(x, (ONE, *x.shape)), queue])
        leaving[queue], x = slice_of(line, 0, 0, length), entry(line, 0, steps - 1)
    leaving[oldest := new_state(x.shape)] = x
    return oldest, {state: Recurrence(zeros(state.shape), value) for state, value in leaving.items()}


def delay_of(
    state: Node, recurrences: Mapping[Node, Recurrence], of_lags: Container[Node]
) -> tuple[Node, sympy.Expr] | None:
    """What `delayed` was given, if it gave this state. A queue has None. `of_lags` holds all the states of lags."""
    leaving = recurrences[state].next
    for view in (leaving, *leaving.operands[:1]) if leaving.op is gather else ():
        if view.op is gather and (line := view.operands[0]).op is concat:
            newest, *_, queue = line.operands
            if queue in of_lags and recurrences[queue].next.operands == (line,):
                steps = view.attributes[0].coordinates[0].offset + 1
                return None if queue is state else (reshape(newest, state.shape), steps)
    return leaving, ONE
