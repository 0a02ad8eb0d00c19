"""Multiplies an elementwise function of affine values out into the terms that have a Gaussian closed form."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import sympy

from ...ir import Node, constant, constant_value, reachable, topological_order
from ...ir.operations import arrays, elementwise, product
from ...ir.operations.arrays import gather, unstretched
from ...ir.operations.elementwise import add, divide, multiply, negative, subtract, where
from .covariances import with_plain_entries
from .expectation import Expectation, Intractable

ALL_SIDES = (-1, 0, 1)
HALF = sympy.S.Half
_MOST_TERMS, _HIGHEST_POWER = 256, 32
#: The signs of left less right at which a comparison holds.
_SIDES = dict(zip(elementwise.COMPARISONS, [{-1}, {-1, 0}, {1}, {0, 1}, {0}, {-1, 1}], strict=True))
#: A product of two waves is a wave of the difference and a wave of the sum: its function, and their weights.
_WAVES = {
    ("cos", "cos"): ("cos", HALF, HALF),
    ("sin", "sin"): ("cos", HALF, -HALF),
    ("sin", "cos"): ("sin", HALF, HALF),
    ("cos", "sin"): ("sin", -HALF, HALF),
}


class Monomial(NamedTuple):
    """The product of `factors`, of the exponential of `exponent`, and of `function` of `argument`. All are affine.

    The function "step" is 1 where the sign of the argument less the `threshold` is among the `sides`.
    """

    factors: tuple[Node, ...] = ()
    exponent: Node | None = None
    function: str = ""
    argument: Node | None = None
    threshold: Node = constant(0)
    sides: frozenset[int] = frozenset()


#: Each monomial with its coefficient, which reads no draw.
Polynomial = dict[Monomial, Node]
_ONE = constant(1)


def _collected(terms: Iterable[tuple[Monomial, Node]]) -> Polynomial:
    found: Polynomial = {}
    for term, coefficient in terms:
        found[term] = add(found[term], coefficient) if term in found else coefficient
    return {
        term: coefficient
        for term, coefficient in found.items()
        if constant_value(coefficient) != 0 and (term.function != "step" or term.sides)
    }


def _mixed(*parts: tuple[Any, Polynomial]) -> Polynomial:
    """A weighted sum."""
    return _collected((term, multiply(weight, c)) for weight, part in parts for term, c in part.items())


def _as_choice(node: Node) -> tuple[Node, ...]:
    """The condition and the two branches, if it chooses."""
    if node.op in (elementwise.maximum, elementwise.minimum):
        beats = elementwise.greater if node.op is elementwise.maximum else elementwise.less
        return beats(*node.operands), *node.operands
    return node.operands if node.op is where else ()


class Monomials:
    def __init__(self, expectation: Expectation) -> None:
        self.expectation, self.of = expectation, functools.cache(self._of)
        self._rank: dict[Node, int] = {}

    def multiplied_out(self, root: Node) -> Polynomial:
        """The sums and products at the top go operands first, as a long one would be too deep to recurse into."""

        def is_arithmetic(node: Node) -> bool:
            is_bent = self.expectation.draws_in(node) and not self.expectation.is_affine(node)
            exponent = constant_value(node.operands[1]) if node.op is elementwise.power else None
            is_a_product = node.op is multiply or exponent in range(2, _HIGHEST_POWER + 1)
            return bool(is_bent) and (is_a_product or node.op in elementwise.SUMS)

        parts = reachable([root], lambda node: node.operands if is_arithmetic(node) else ())
        for node in topological_order([root], known={part for part in parts if not is_arithmetic(part)}):
            self.of(node)
        return self.of(root)

    def _of(self, node: Node) -> Polynomial:
        if not self.expectation.draws_in(node):
            return _collected([(Monomial(), node)])
        if self.expectation.is_affine(node):
            self._rank.setdefault(node, len(self._rank))
            return {Monomial((node,)): _ONE}
        if node.op is gather:
            return self._viewed(node, self.of(node.operands[0]))
        if node.op is product and (plain := with_plain_entries(node)):
            return self.of(plain)
        op, a, b = node.op, node.operands[0], node.operands[-1]
        if op in (add, subtract):
            return _mixed((1, self.of(a)), (1 if op is add else -1, self.of(b)))
        if op is negative:
            return _mixed((-1, self.of(a)))
        if op in (multiply, elementwise.scale):
            return self._times(node, self.of(a), self.of(b))
        if op is divide:
            return self._times(node, self.of(a), self._power(node, b, constant(-1)))
        if op is elementwise.power:
            return self._power(node, a, b)
        if choice := _as_choice(node):
            return self._choice(node, *choice)
        return self._function(node, a)

    def _function(self, node: Node, x: Node) -> Polynomial:
        op = node.op
        if op is elementwise.relu:
            return self._times(node, self.of(x), self._step(node, x, {1}))
        if op in (elementwise.absolute, elementwise.sign):
            sign = _mixed((1, self._step(node, x, {1})), (-1, self._step(node, x, {-1})))
            return sign if op is elementwise.sign else self._times(node, self.of(x), sign)
        if op is elementwise.heaviside:
            return _mixed((1, self._step(node, x, {1})), (HALF, self._step(node, x, {0})))
        if op is elementwise.exp:
            return {Monomial(exponent=self._affine(node, x)): _ONE}
        if op in (elementwise.sinh, elementwise.cosh):
            rising, falling = (Monomial(exponent=self._affine(node, y)) for y in (x, negative(x)))
            return {rising: constant(HALF), falling: constant(HALF if op is elementwise.cosh else -HALF)}
        if op in (elementwise.cos, elementwise.sin, elementwise.erf, elementwise.erfc):
            return {Monomial(function=op.name, argument=self._affine(node, x)): _ONE}
        raise Intractable(node, "has no closed form")

    def _affine(self, node: Node, x: Node) -> Node:
        if not self.expectation.is_affine(x):
            raise Intractable(node, "is of a value that is not affine")
        return x

    def _power(self, node: Node, base: Node, exponent: Node) -> Polynomial:
        n, is_random = constant_value(exponent), self.expectation.draws_in
        if not is_random(base):
            if not is_random(exponent):
                return {Monomial(): divide(1, base)}
            return {Monomial(exponent=self._affine(node, multiply(elementwise.log(base), exponent))): _ONE}
        if base.op is elementwise.exp and not is_random(exponent):
            return {Monomial(exponent=self._affine(node, multiply(exponent, base.operands[0]))): _ONE}
        if n is None or not n.is_Integer or not 0 <= n <= _HIGHEST_POWER:
            raise Intractable(node, "has no closed form")
        return functools.reduce(functools.partial(self._times, node), [self.of(base)] * int(n), {Monomial(): _ONE})

    def _choice(self, node: Node, condition: Node, chosen: Node, otherwise: Node) -> Polynomial:
        if not self.expectation.draws_in(condition):
            first = [(term, where(condition, c, 0)) for term, c in self.of(chosen).items()]
            return _collected(first + [(term, where(condition, 0, c)) for term, c in self.of(otherwise).items()])
        branches = [
            (self._holds(condition, truth, node), self.of(x)) for truth, x in ((True, chosen), (False, otherwise))
        ]
        return _mixed(*((1, self._times(node, *branch)) for branch in branches))

    def _holds(self, condition: Node, truth: bool, node: Node) -> Polynomial:
        """1 where `condition` has this truth, and 0 elsewhere."""
        op, parts = condition.op, condition.operands
        if not self.expectation.draws_in(condition):
            return {Monomial(): where(condition, int(truth), int(not truth))}
        if op is elementwise.logical_not:
            return self._holds(parts[0], not truth, node)
        if op in (elementwise.logical_and, elementwise.logical_or):
            both = op is elementwise.logical_and
            undecided = self._times(node, self._holds(parts[0], both, node), self._holds(parts[1], truth, node))
            return undecided if truth == both else _mixed((1, self._holds(parts[0], truth, node)), (1, undecided))
        if op is gather:
            return self._viewed(condition, self._holds(parts[0], truth, node))
        if op not in _SIDES:
            raise Intractable(node, "has no closed form")
        for k, part in enumerate(parts):
            if self.expectation.draws_in(part) and not self.expectation.is_affine(part) and _as_choice(part):
                # As in a clip, each branch is compared where it is the one taken.
                test, *branches = _as_choice(part)
                cases = (self._holds(op(*parts[:k], x, *parts[k + 1 :]), truth, node) for x in branches)
                sides = (self._holds(test, side, node) for side in (True, False))
                return _mixed(*((1, self._times(node, *case)) for case in zip(sides, cases, strict=True)))
        return self._step(node, subtract(*parts), _SIDES[op] if truth else set(ALL_SIDES) - _SIDES[op])  # type: ignore[index]

    def _step(self, node: Node, x: Node, sides: set[int]) -> Polynomial:
        """Offsets and signs go into the threshold, so that steps of one value are seen to be parallel."""
        x, threshold, is_random = self._affine(node, x), constant(0), self.expectation.draws_in
        while x.op is negative or (x.op in (add, subtract) and not all(map(is_random, x.operands))):
            a, b = x.operands[0], x.operands[-1]
            if x.op is not negative and is_random(a):
                x, threshold = a, (subtract if x.op is add else add)(threshold, b)
            else:
                threshold = threshold if x.op is negative else subtract(threshold, a)
                if x.op is not add:
                    threshold, sides = negative(threshold), {-side for side in sides}
                x = b
        return {Monomial((), None, "step", x, threshold, frozenset(sides)): _ONE}

    def _viewed(self, node: Node, polynomial: Polynomial) -> Polynomial:
        if any(map(self.expectation.draws_in, node.operands[1:])):
            raise Intractable(node, "takes an index that the draw moves")

        def view(x: Node | None) -> Any:
            if x is None or not unstretched(x).rank:
                return x and unstretched(x)
            return arrays.viewed(node, x)

        def viewed(term: Monomial) -> Monomial:
            factors = self._sorted(map(view, term.factors))
            moved = {field: view(getattr(term, field)) for field in ("exponent", "argument", "threshold")}
            return term._replace(factors=factors, **moved)

        return _collected((viewed(term), view(coefficient)) for term, coefficient in polynomial.items())

    def _sorted(self, factors: Iterable[Node]) -> tuple[Node, ...]:
        return tuple(sorted(factors, key=lambda factor: self._rank.setdefault(factor, len(self._rank))))

    def _times(self, node: Node, left: Polynomial, right: Polynomial) -> Polynomial:
        terms = []
        for (a, c), (b, d) in itertools.product(left.items(), right.items()):
            exponent = add(a.exponent, b.exponent) if a.exponent and b.exponent else a.exponent or b.exponent
            for term, weight in _function_product(node, a, b):
                term = term._replace(factors=self._sorted(a.factors + b.factors), exponent=exponent)
                if weight is not constant(0):
                    terms.append((term, multiply(multiply(c, d), weight)))
        if len(product := _collected(terms)) > _MOST_TERMS:
            raise Intractable(node, "has too many terms when it is multiplied out")
        return product


def _function_product(node: Node, a: Monomial, b: Monomial) -> Iterator[tuple[Monomial, Any]]:
    """The product of the functions of two monomials, as a weighted sum of single functions."""
    if not (a.function and b.function):
        yield (a if a.function else b), 1
    elif (a.function, b.function) in _WAVES:
        function, *weights = _WAVES[a.function, b.function]
        for op, weight in zip((subtract, add), weights, strict=True):
            yield Monomial(function=function, argument=op(a.argument, b.argument)), weight
    elif a.function == b.function == "step" and a.argument is b.argument:
        yield a._replace(sides=a.sides & b.sides), _indicator(elementwise.equal, a.threshold, b.threshold)
        for low, high in ((a, b), (b, a)):
            # Between the thresholds the lower step is on its upper side, and the higher one on its lower side.
            is_ordered = _indicator(elementwise.less, low.threshold, high.threshold)
            if -1 in high.sides and 1 in low.sides:
                yield low, is_ordered
                yield high._replace(sides=frozenset(ALL_SIDES) - high.sides), negative(is_ordered)
            elif -1 in high.sides or 1 in low.sides:
                yield (low if -1 in high.sides else high), is_ordered
    else:
        raise Intractable(node, f"has no closed form for a product of `{a.function}` and `{b.function}`")


def _indicator(comparison: elementwise.Elementwise, a: Node, b: Node) -> Node:
    gap = sympy.S.Zero if a is b else constant_value(subtract(a, b))
    if gap is not None and gap.is_Rational:
        return constant(int(bool(comparison.head(gap, 0))))
    return where(comparison(a, b), 1, 0)
