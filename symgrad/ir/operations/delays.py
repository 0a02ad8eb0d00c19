"""A value of some steps before, as states that start at 0."""

from __future__ import annotations

from collections.abc import Callable

import sympy

from ..equations import Recurrence
from ..graph import Node
from ..shapes import ONE, Shape
from .arrays import concat, entry, reshape, slice_of, zeros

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
