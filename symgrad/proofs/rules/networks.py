"""The networks on which passes over time are proved. Every function in them is generic."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import sympy as sp

from ...ir import STATE, Equations, Level, Node, Recurrence, Role
from ...ir.operations.elementwise import add
from ...ir.operations.timeline import final, stack_over_time, sum_over_time, total
from ...ir.shapes import size_symbol
from ..algebra.any_steps import generic
from ..algebra.exact import variable

SOURCE = Level.on("source")


class Sizes(NamedTuple):
    """Of the parameters, an input and two states."""

    P: sp.Expr = size_symbol("P")
    D: sp.Expr = size_symbol("D")
    H: sp.Expr = size_symbol("H")
    K: sp.Expr = size_symbol("K")


def _state(name: str, size: sp.Expr, level: Level = Level.STEP) -> Node:
    return STATE(Role.STATE, name, (size,), level)


def _with_loss(recurrences: dict[Node, Recurrence], *terms: Node) -> Equations:
    loss = functools.reduce(add, [total(term, term.level | Level.ROW, Level.CALL) for term in terms])
    return Equations({"loss": loss}, recurrences)


def one_state(n: Sizes, backward: bool) -> Equations:
    theta, x, h = variable("theta", n.P), variable("x", n.D, level=Level.STEP), _state("h", n.H)
    start, leaving = generic("a", h.shape, theta), generic("F", h.shape, h, x, theta)
    terms = generic("e", (), h, leaving), generic("E", (), final(h))
    return _with_loss({h: Recurrence(start, leaving, backward)}, *terms)


def chained(n: Sizes) -> Equations:
    theta, x = variable("theta", n.P), variable("x", n.D, level=Level.STEP)
    f, b = _state("f", n.H), _state("b", n.K)
    ahead = generic("F", f.shape, f, x)
    back = generic("G", b.shape, b, ahead, sum_over_time(f))
    recurrences = {
        f: Recurrence(generic("a", f.shape, theta), ahead),
        b: Recurrence(generic("c", b.shape, final(f)), back, True),
    }
    return _with_loss(recurrences, generic("e", (), b, theta))


def on_two_clocks(n: Sizes) -> Equations:
    theta, x = variable("theta", n.P), variable("x", n.D, level=SOURCE)
    g, h = _state("g", n.H, SOURCE), _state("h", n.K)
    recurrences = {
        g: Recurrence(generic("a", g.shape, theta), generic("F", g.shape, g, x, theta)),
        h: Recurrence(generic("c", h.shape, final(g)), generic("G", h.shape, h, sum_over_time(g), theta)),
    }
    return _with_loss(recurrences, generic("e", (), h), total(generic("E", (), final(g)), SOURCE, Level.ROW))


def attending(n: Sizes, level: Level) -> Equations:
    """To the steps of `level`, from those of the default clock."""
    theta, x = variable("theta", n.P), variable("x", n.D, level=level)
    query = variable("q", n.K, level=Level.STEP)
    return _with_loss({}, generic("e", (), stack_over_time(generic("F", (n.H,), x, theta)), query))


#: The networks of each claim, by what sets them apart.
NETWORKS: dict[str, dict[str, Callable[[Sizes], Equations]]] = {
    "state": {"a state": functools.partial(one_state, backward=False)},
    "reversed": {"a reversed state": functools.partial(one_state, backward=True)},
    "passes": {"two passes": chained},
    "clocks": {"two clocks": on_two_clocks},
    "stack": {
        "a stack on another clock": functools.partial(attending, level=SOURCE),
        "a stack on the same clock": functools.partial(attending, level=Level.STEP),
    },
}
