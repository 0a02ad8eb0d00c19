"""Where a model is not smooth: which side of each kink a point is on, and the smooth function that holds it there."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gmpy2
import numpy as np

from ...ir import INPUT, Equations, Evaluation, Node, Role, Smoothness
from ...ir.operations import elementwise, functions, surrogate, timeline
from ...ir.operations.arrays import gather, scatter, spread, sum_of
from ...ir.operations.elementwise import Elementwise, add, divide, equal, greater, less, less_equal, sign, where
from ...ir.operations.integers import Guard, Stepped, argmax
from ...ir.operations.softmax import max_of

#: No float is further from 1 than this many powers of two.
FLOAT_RANGE = 1100


def held(equations: Equations) -> tuple[Equations, dict[str, Node]]:
    """The equations with every choice, `stop_gradient` and surrogate's value held as it is at one point.

    That point's values of some nodes become inputs, which are returned by key. The result is smooth, so differences
    apply on a kink too. There they give the documented slopes: ties share equally, `Abs` and `relu` are flat.
    """
    keys: dict[Node, Node] = {}

    def fixed(node: Node) -> Node:
        return keys.setdefault(node, INPUT.like(node, Role.HELD, str(len(keys))))

    smooth = equations.rebuild(lambda node, operands: on_held_side(node, operands, fixed))
    return smooth, {leaf.leaf.key: node for node, leaf in keys.items()}


def on_held_side(node: Node, operands: list[Node], fixed: Callable[[Node], Node]) -> Node:
    """`node` on new operands, choosing as it did on the old ones. `fixed` gives what holds an old value."""
    op = node.op
    is_step = op.facts and op.smoothness is Smoothness.JUMP
    if op in (gather, scatter):
        # A kink between integers is held as a mean, which could not be an index.
        picks = (new if new is old else fixed(old) for old, new in zip(node.operands[1:], operands[1:], strict=True))
        return op.build([operands[0], *picks], node.attributes)
    if (
        is_step
        or _is_a_count(node)
        or op is argmax
        or op is elementwise.stop_gradient
        or isinstance(op, elementwise.Logical)
    ):
        return fixed(node)
    if op is surrogate:
        return add(fixed(node), elementwise.subtract(operands[1], fixed(node.operands[1])))
    if op is elementwise.relu:
        return where(less_equal(fixed(*node.operands), 0), 0, *operands)
    if op is elementwise.absolute:
        return elementwise.multiply(sign(fixed(*node.operands)), *operands)
    if op in (elementwise.maximum, elementwise.minimum):
        (x, y), (a, b) = operands, map(fixed, node.operands)
        beats = greater if op is elementwise.maximum else less
        return where(beats(a, b), x, where(beats(b, a), y, divide(add(x, y), 2)))
    if op is max_of:
        (x,), (axes,) = operands, node.attributes
        wins = equal(fixed(*node.operands), spread(fixed(node), x.shape, axes))
        return divide(sum_of(where(wins, x, 0), axes), sum_of(where(wins, 1, 0), axes))
    if op is timeline.peak:
        wins = equal(fixed(*node.operands), fixed(node))
        return divide(*(timeline.sum_over_time(where(wins, x, 0)) for x in (*operands, 1)))
    if op.smoothness is Smoothness.KINK:
        raise NotImplementedError(f"the sides of {op.name} are not known")
    return op.build(operands, node.attributes)


def _is_a_count(node: Node) -> bool:
    """Whether it gives integers that no difference moves."""
    return isinstance(node.op, Stepped | Guard)


def _has_sides(node: Node) -> bool:
    """Whatever reads a condition follows the sides of that, and no difference moves an integer."""
    op = node.op
    if _is_a_count(node):
        return False
    return op.smoothness is not Smoothness.SMOOTH and not op.conditions and op is not elementwise.atan2


def choices(order: Sequence[Node]) -> list[Node]:
    return [node for node in order if _has_sides(node)]


def sides(nodes: Sequence[Node], evaluation: Evaluation) -> set[tuple[Node, int]]:
    """The sides of these choices that a point is on: -1 and 1, and 0 for a tie."""
    found = set()
    for node in nodes:
        if node.op in (elementwise.isnan, elementwise.equal, elementwise.not_equal):
            found |= {(node, 1 if holds else -1) for holds in evaluation.entries(node)}
        elif node.op in (max_of, argmax, timeline.peak):
            winners = sum(a == b for a, b in _compared(node, evaluation))
            found |= {(node, -1), (node, 1), (node, 0 if winners > len(evaluation.entries(node)) else 1)}
        else:
            if node.op in elementwise.COMPARISONS:
                # A tie takes one of the two branches.
                sense = -1 if node.op in (less, less_equal) else 1
                found |= {(node, sense if holds else -sense) for holds in evaluation.entries(node)}
            found |= {(node, (a > b) - (a < b)) for a, b in _compared(node, evaluation) if a == a and b == b}
    return found


def has_a_tie(nodes: Sequence[Node], evaluation: Evaluation) -> bool:
    """The Hessian there is that of a side, which differences with the choices held do not give."""
    ties = {(equal, 1), (elementwise.not_equal, -1)}
    return any(side == 0 or (node.op, side) in ties for node, side in sides(nodes, evaluation))


def _compared(node: Node, evaluation: Evaluation) -> Iterable[tuple[Any, ...]]:
    """The pairs of numbers whose order decides a choice."""
    first, second, *_ = *evaluation.operands(node), 0
    if node.op is timeline.peak:
        first, second = (evaluation.at_level(x, *node.attributes) for x in (*node.operands, node))
    elif node.op in (max_of, argmax):
        second = np.expand_dims(evaluation.value(max_of.build(node.operands, node.attributes)), node.attributes[0])
    elif node.op in (functions.floor, functions.ceil):
        second = np.frompyfunc(gmpy2.rint, 1, 1)(first)
    return np.broadcast(first, np.asarray(second, object))


@dataclasses.dataclass(frozen=True)
class Doubts:
    """Why right derivatives may differ from differences at a point."""

    #: A pole, a slope that is infinite, a tie that rounding decides, or a value that no float could hold.
    is_singular: bool
    #: Some value is not finite, which only an elementwise choice is sure to keep out of the derivatives.
    is_spoiled: bool


def doubts(order: Sequence[Node], evaluation: Evaluation, bits: int) -> Doubts:
    entries = {node: [n for n in evaluation.entries(node) if not isinstance(n, bool)] for node in order}

    def is_rounded_tie(a: Any, b: Any) -> bool:
        return a != b and gmpy2.is_finite(a - b) and abs(a - b) < gmpy2.mul_2exp(max(abs(a), gmpy2.mpfr(1)), 64 - bits)

    def is_singular(node: Node) -> bool:
        op, values = node.op, entries[node]
        # What rounding leaves of an exact 0, such as a constraint on its surface, is not beyond the floats.
        exponents = (gmpy2.get_exp(n) for n in values if gmpy2.is_regular(n))
        if any(abs(exponent) > FLOAT_RANGE and abs(exponent + bits) > 64 for exponent in exponents):
            return True
        if _has_sides(node) and any(is_rounded_tie(*pair) for pair in _compared(node, evaluation)):
            return True
        if not isinstance(op, Elementwise):
            return False
        unbounded = [operand for operand in node.operands if any(map(gmpy2.is_infinite, entries[operand]))]
        if not unbounded and any(map(gmpy2.is_infinite, values)):
            return True
        edges = map(float, op.facts.ends) if op.facts else [0]
        return op.can_be_singular(node) and any(edge in entries[node.operands[0]] for edge in edges)

    is_spoiled = not all(gmpy2.is_finite(n) for values in entries.values() for n in values)
    return Doubts(any(map(is_singular, order)), is_spoiled)
