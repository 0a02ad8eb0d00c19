"""Refuses a gradient that rests on an outcome which no sample meets: that of a probability or a rate of 0.

The score sees only what is drawn. At such an edge it is right if the chance stays 0 as the arguments move, as under a
mask, and else it misses the whole slope. So a second backward pass takes the slope of those chances alone.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

import sympy

from ...ir import STATE, Equations, Level, Node, Role, Specification, constant, reachable
from ...ir.operations import arrays, final, is_draw, total
from ...ir.operations.draws import BERNOULLI
from ...ir.operations.elementwise import (
    Elementwise,
    absolute,
    add,
    divide,
    equal,
    greater,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    minimum,
    multiply,
    stop_gradient,
    subtract,
    where,
)
from ..analysis.dependences import Landscape
from ..analysis.ranges import Ranges
from ..derivatives.reverse import Seed, adjoint_state, carries_derivative, reverse
from ..stable import stabilise
from .discrete import logarithms_among
from .laws import law_of

#: A chance that parameters make this small counts as 0: a call would not meet it, and float32's noise hardly can.
_NEGLIGIBLE = sympy.Rational(1, 2**30)
#: A slope up to so many times its chance is as negligible, as in the tail of an exponential.
_STEEPEST = 2**20
#: So is one of a few roundings, as that of a chance which has only rounded to 1.
_ROUNDINGS = 64


def at_edges(draw: Node, landscape: Landscape) -> tuple[list[Node], Node] | None:
    """The chances that can reach 0, and for a row the sum and the number of those that do. None if there are none."""
    found = [*((chance, _is_zero(chance)) for chance in law_of(draw).edges()), *_under_logarithms(draw, landscape)]
    found = [(chance, is_zero) for chance, is_zero in found if landscape.ranges.of(chance).holds(0)]
    moving, sums = [_with_factors_held(chance, landscape.ranges) for chance, _ in found], []
    for own, (_, is_zero) in zip(moving, found, strict=True):
        sums.append(arrays.stack([_in_a_row(where(is_zero, own, 0)), _in_a_row(where(is_zero, 1, 0))]))
    return (moving, functools.reduce(add, sums)) if sums else None


def _under_logarithms(draw: Node, landscape: Landscape) -> Iterator[tuple[Node, Node]]:
    """The chances that reach the law as logarithms, each with where it is 0 in a row that has an impossible outcome."""
    (argument,) = draw.operands
    least = minimum(argument, subtract(1, argument)) if draw.op is BERNOULLI else argument
    has_an_edge = greater(_in_a_row(where(less_equal(least, _NEGLIGIBLE), 1, 0)), 0)
    upstream = landscape.equations.upstream([argument], lambda x, k: not is_draw(x) and carries_derivative(x, k))
    for logarithm, pole in logarithms_among(upstream).items():
        # The logarithm of odds has a pole at each end.
        for chance in [pole, pole.operands[1]] if pole.op is divide else [pole]:
            tests = _is_zero(chance), *_choices(logarithm, landscape), has_an_edge
            yield chance, functools.reduce(logical_and, tests)


def _choices(node: Node, landscape: Landscape) -> Iterator[Node]:
    """The conditions under which the formula that alone reads `node` does not discard it."""
    while len(users := landscape.users_of(node)) == 1 and isinstance(users[0][0].op, Elementwise):
        ((node, position),) = users
        if node.op is where and position:
            yield node.operands[0] if position == 1 else logical_not(node.operands[0])


def _in_a_row(x: Node) -> Node:
    return total(arrays.sum_of(x), x.level, Level.ROW)


def _is_zero(chance: Node) -> Node:
    """One that is tiny by the luck of a row does not count: the many other rows carry the slope."""

    def factors(node: Node) -> tuple[Node, ...]:
        return node.operands if node.op is multiply else node.operands[:1] if node.op is divide else ()

    shared = [
        x for x in reachable([chance], factors) if (x.operands[0] if x.op is arrays.gather else x).level is Level.CALL
    ]
    tiny = (logical_and(*(less_equal(absolute(x), _NEGLIGIBLE) for x in (factor, chance))) for factor in shared)
    return functools.reduce(logical_or, tiny, equal(chance, 0))


def _with_factors_held(chance: Node, ranges: Ranges, depth: int = 8) -> Node:
    """A factor that is never 0 has no part in the slope of a product that is, and it may be a whole network."""
    if not ranges.of(chance).holds(0):
        return stop_gradient(chance)
    if chance.op not in (multiply, divide) or not depth:
        return chance
    first, second = (_with_factors_held(factor, ranges, depth - 1) for factor in chance.operands)
    return multiply(first, second) if chance.op is multiply else divide(first, stop_gradient(chance.operands[1]))


def missed_slopes(model: Specification, equations: Equations, key: str, names: tuple[str, ...]) -> Equations:
    """By name, the condition that a call's gradient misses something. The result `key` is what `at_edges` gave."""
    scope = stabilise(equations.with_results({key: equations.results[key]}))[0]
    chances, count = (arrays.entry(scope.results[key], 0, k) for k in range(2))
    leaves = [model.leaves[name] for name in names]
    derived, cotangents = reverse(scope, [Seed(chances, constant(1), Level.ROW)], leaves)
    slopes = {name: cotangents.get(leaf) for name, leaf in zip(names, leaves, strict=True) if leaf.op is not STATE}
    carries = {name: adjoint_state(leaf) for name, leaf in zip(names, leaves, strict=True) if leaf.op is STATE}
    slopes |= {name: final(carry) for name, carry in carries.items() if carry in derived.recurrences}
    chances, count = (total(x, Level.ROW, Level.CALL) for x in (chances, count))

    def is_missed(slope: Node) -> Node:
        size = total(arrays.sum_of(absolute(slope)), slope.level, Level.CALL)
        excess = divide(subtract(size, multiply(_STEEPEST, absolute(chances))), _ROUNDINGS)
        return logical_and(greater(count, 0), logical_not(less_equal(add(count, excess), count)))

    def renamed(node: Node) -> Node | None:
        # The gradient of the loss has adjoint states of its own.
        is_adjoint = node.op is STATE and node not in scope.recurrences
        label = f"edge{key.rpartition(':')[2]}_{node.leaf.role}:{node.leaf.name}" if is_adjoint else ""
        return STATE.like(node, Role.TANGENT, label) if is_adjoint else None

    return derived.with_results({name: is_missed(slope) for name, slope in slopes.items() if slope}).rewrite(renamed)
