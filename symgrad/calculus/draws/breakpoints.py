"""Finds where a quadrature's integrand breaks or turns sharply, so that no spike can hide between the rule's points.

Every spike comes from the operand of some function passing through that function's narrow active range. From a point
nearby, the operand's value and slope show this, however flat the integrand itself is there.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from ...ir import (
    INPUT,
    Equations,
    Level,
    Node,
    Role,
    Smoothness,
    constant,
    constant_value,
    reachable,
    topological_order,
)
from ...ir.operations import arrays, elementwise, peak, surrogate, total
from ...ir.operations.elementwise import Elementwise, absolute, add, divide, less, multiply, subtract, where
from ...ir.operations.integers import argmax
from ...ir.operations.softmax import log_softmax, logsumexp, max_of, softmax
from ..derivatives.forward import propagate
from ..stable.exponents import is_shift
from .quadrature import POINT

#: The ends of the interval that is searched, and the widest gap between its points.
START, STOP, SPACING = (INPUT(Role.RULE, name, (), Level.ROW) for name in ("start", "stop", "spacing"))
#: A higher power can turn any peak of its base into a spike.
_MILD_POWER = 16


class Breakpoint(NamedTuple):
    """Where `value` is 0 the integrand has a "break" or a "pole". At a "turn" it changes while |value| is below 1."""

    kind: str
    value: Node


def _breakpoints(node: Node) -> Iterator[Breakpoint]:
    op, operands = node.op, node.operands
    if op is elementwise.atan2:
        yield from (Breakpoint("break", operand) for operand in operands)
    elif gap := elementwise.gap_of(node):
        yield Breakpoint("turn" if op.smoothness is Smoothness.SMOOTH else "break", gap)
    elif op is peak:
        yield Breakpoint("break", subtract(operands[0], node))
    elif op in (max_of, argmax):
        largest = arrays.spread(max_of(operands[0], *node.attributes), operands[0].shape, *node.attributes)
        yield Breakpoint("break", subtract(operands[0], largest))
    elif node.dtype.is_integer:
        # It changes only where a condition or an `argmax` that it reads does.
        return
    elif op is divide:
        yield Breakpoint("pole", operands[1])
    elif isinstance(op, Elementwise) and op.facts and (place := op.facts.pole or op.facts.root):
        yield Breakpoint("pole", op.at(node, place))
    elif op is elementwise.power:
        base, exponent = operands[0], constant_value(operands[1])
        if exponent is None or not (exponent.is_integer and exponent.is_nonnegative):
            yield Breakpoint("pole", base)
        if exponent is None or not (_MILD_POWER - abs(exponent)).is_nonnegative:
            yield Breakpoint("turn", multiply(operands[1], subtract(absolute(base), 1)))
    elif op in (softmax, log_softmax, logsumexp):
        yield Breakpoint("turn", log_softmax.build(operands, node.attributes))
    elif op.smoothness is not Smoothness.SMOOTH and not (op.discards or elementwise.is_condition(node)):
        raise NotImplementedError(f"the breaks of {op.name} are not known")
    elif len(operands) > 1 and (form := elementwise.spelt_out(node)):
        yield from (mark for part in topological_order([form], known=operands) for mark in _breakpoints(part))
    elif isinstance(op, Elementwise) and op not in elementwise.STRUCTURAL and op.passes_derivative(0):
        yield Breakpoint("turn", *operands)


def breakpoints_entry_point(values: Equations) -> Equations | None:
    """Counts, over the points of the rule, the breakpoints that lie closer than the next point.

    "places" adds up where they lie, as shares of the interval. "turns" counts those that a finer rule must resolve.
    """
    shifts: set[Node] = set()

    def with_slope(node: Node) -> Node | None:
        """A shift needs its slope too: the largest exponent, less its shift, is flat."""
        shifts.update(node.operands if is_shift(node) else ())
        if node.op is surrogate:
            # What reads it breaks where its value does, and the gradient also where its second operand does.
            return add(node.operands[0], elementwise.scale(0, node.operands[1]))
        return node.operands[0] if node.op is elementwise.stop_gradient else None

    scope = values.with_results({"loss": values.results["loss"]}).rewrite(with_slope)
    moving = scope.dependents([POINT])
    # The breaks in the shifts of stable forms cancel.
    read = reachable([scope.results["loss"]], lambda node: (x for x in node.operands if x not in shifts))
    owners = {mark: node for node in read if node in moving for mark in _breakpoints(node)}
    slopes = propagate(scope.order(mark.value for mark in owners), {POINT: constant(1)})
    marks = [mark for mark in owners if mark.value in slopes]
    # Beside a pole, a turn may grow ever sharper while the integrand stays flat, as in exp(-1 / x**2).
    unbounded = scope.dependents(owners[mark] for mark in marks if mark.kind == "pole")

    terms: dict[str, list[Node]] = {"count": [], "places": [], "turns": []}
    for kind, value in marks:
        reach = multiply(absolute(slopes[value]), SPACING)
        if kind == "turn":
            is_near, place = less(add(1, absolute(value)), reach), constant(1 / 2)
        else:
            place = divide(subtract(subtract(POINT, START), divide(value, slopes[value])), subtract(STOP, START))
            tests = less(absolute(value), reach), elementwise.not_equal(value, 0), less(0, place), less(place, 1)
            is_near = functools.reduce(elementwise.logical_and, tests)
        shares = {"count": 1, "places": place, "turns": int(kind == "turn" and value not in unbounded)}
        for name, share in shares.items():
            terms[name].append(total(arrays.sum_of(where(is_near, share, 0)), is_near.level, Level.CALL))
    if not marks:
        return None
    return scope.with_results(
        {Role.BREAKPOINTS.of(name): functools.reduce(add, parts) for name, parts in terms.items()}
    )
