"""Counts the samples that pass over a singular place.

Each sample gets a twin, with noise of its own. A continuous value that has one sign for a sample and the other for its
twin is 0 somewhere between them. For several values at once, the line between the two must run through the origin.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import sympy

from ...ir import STATE, Equations, Level, Node, Role, constant, substituted, topological_order
from ...ir.operations import arrays, elementwise, is_continuous_draw, is_discrete_draw, is_draw, product, total
from ...ir.operations.elementwise import add, divide, greater, less, less_equal, maximum, multiply, power, where
from ..analysis.dependences import Landscape, nodes_of
from ..analysis.singularities import Singularity, turns
from ..analysis.smoothness import is_affine_in_operands
from ..analysis.zeros import NARROW
from .gaussians import DEVIATIONS
from .laws import law_of

#: Ends the name of a twin's noise.
TWIN = ":twin"
#: With no count of the samples to go by, a turn is refused if it is this share of the spread or less.
_TOO_NARROW = sympy.Rational(1, 10**4)


def _twins(equations: Equations, nodes: list[Node]) -> tuple[list[Node], Equations]:
    """The same values on other noise, and the equations with the states that this takes."""
    scope = equations.with_results({str(k): node for k, node in enumerate(nodes)})
    random = scope.dependents(filter(is_continuous_draw, scope.order()))

    def twin(node: Node, operands: list[Node]) -> Node | None:
        if node.op is STATE and node in random:
            return STATE.like(node, Role.TWIN, node.leaf.key)
        if is_discrete_draw(node):
            # No place lies between two of its values.
            return node
        if is_draw(node):
            noise = node.leaf._replace(name=node.leaf.name + TWIN)
            return node.op.build(operands, (noise, node.attributes[1], "reparam"))
        return None

    twins = scope.rebuild(twin)
    recurrences = twins.recurrences | equations.recurrences
    return list(twins.results.values()), dataclasses.replace(equations, recurrences=recurrences)


def _per_row(x: Node, shape: tuple[sympy.Expr, ...]) -> Node:
    return total(arrays.sum_of(arrays.broadcast(x, shape)), x.level, Level.ROW)


def leap_counts(equations: Equations, found: Singularity) -> tuple[Node, Equations]:
    """For each row: its leaps over a narrow place, all its leaps, the samples to be expected within the place, and the
    tests that could pass by chance. The equations gain the twins' states."""
    zero, mark = found.zero, found.breakpoint
    if found.needs_only_its_exponent:
        assert mark.exponent is not None
        count = _per_row(where(less_equal(mark.exponent, -1), 1, 0), mark.exponent.shape)
        return arrays.stack([count, count, constant(0), constant(0)]), equations
    (other_measure, other_square, *other_gaps), equations = _twins(equations, [mark.measure, zero.square, *zero.gaps])
    products = {multiply(gap, gap): multiply(gap, other) for gap, other in zip(zero.gaps, other_gaps, strict=True)}
    lengths = multiply(elementwise.sqrt(zero.square), elementwise.sqrt(other_square))
    # The two point opposite ways if their product is minus that of their lengths, to within a few roundings.
    is_opposite = less_equal(add(lengths, divide(add(substituted(zero.square, products), lengths), 16)), lengths)
    leaps = elementwise.logical_and(is_opposite, greater(add(zero.square, other_square), 0))
    if mark.exponent is not None:
        leaps = elementwise.logical_and(leaps, less_equal(mark.exponent, -1))
    width = constant(0)
    if not zero.is_exact:
        width = power(divide(zero.pinned(mark.measure), maximum(mark.measure, other_measure)), 1 / zero.degree)
    is_narrow = elementwise.logical_and(leaps, less(width, NARROW / 2)) if not zero.is_exact else leaps
    counts = [
        where(is_narrow, 1, 0),
        where(leaps, 1, 0),
        where(leaps, width, 0),
        where(leaps, *[int(zero.entries != 1)] * 2),
    ]
    return arrays.stack([_per_row(count, leaps.shape) for count in counts]), equations


def side_counts(operand: Node) -> Node:
    """Whether a row lies above a turn, whether below, and how far within it. One number for a row needs no twin."""
    within = divide(1, add(1, multiply(operand, operand)))
    return arrays.stack([where(greater(operand, 0), 1, 0), where(less(operand, 0), 1, 0), within, constant(0)])


def narrow_turns(landscape: Landscape, draw: Node) -> Iterator[tuple[Node, Node]]:
    """Each function that parameters alone could make a step of, as k does in tanh(k x), and the test that they do.

    It is made once for a call, so that it costs the samples nothing.
    """
    varying, span = nodes_of(landscape.varied([draw])), law_of(draw).usual_span()
    if any(operand.level is not Level.CALL for operand in draw.operands) or not span:
        return
    bends = (x for x in varying if x.op is not STATE and not is_draw(x) and not is_affine_in_operands(x, varying))
    bent = landscape.equations.readers(bends)
    for node in filter(turns, landscape.nodes):
        if node not in varying or node.operands[0] in bent:
            continue
        if all(part.op is not product for part in topological_order(node.operands, known=[draw])):
            (operand,) = node.operands
            low, high = (substituted(operand, {draw: arrays.broadcast(end, draw.shape)}) for end in span)
            if low.level is Level.CALL:
                is_steep = greater(elementwise.absolute(elementwise.subtract(high, low)), 2 * DEVIATIONS / _TOO_NARROW)
                yield node, elementwise.logical_and(is_steep, less(multiply(low, high), 0))
