"""Exact bounds on integer values, as polynomials in the sizes, the number of steps and the start time."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import sympy

from .lengths import Quotient
from .shapes import ONE, ZERO

#: The most steps that a row has, and the largest size of a start time. Python would mangle a size of these names.
MOST_STEPS, FURTHEST_START = sympy.symbols("__steps __start", integer=True, nonnegative=True)
LAST_INT64 = 2**63 - 1


def _terms(polynomial: sympy.Expr) -> Mapping[sympy.Expr, sympy.Expr]:
    return sympy.expand(polynomial).as_coefficients_dict()


@functools.lru_cache(maxsize=4096)
def is_at_most(a: sympy.Expr, b: sympy.Expr) -> bool:
    """Whether that is sure at all sizes."""
    gap = sympy.S(b - a)
    gap = gap.xreplace({part: sympy.Dummy(nonnegative=True) for part in gap.atoms(Quotient)})
    from_zero = gap.xreplace({size: size + 1 for size in gap.free_symbols if size.is_positive})
    return all(coefficient >= 0 for coefficient in _terms(from_zero).values())


def above(a: sympy.Expr, b: sympy.Expr) -> sympy.Expr:
    """A polynomial that is at least each of the two."""
    if is_at_most(a, b) or is_at_most(b, a):
        return b if is_at_most(a, b) else a
    first, second = _terms(a), _terms(b)
    return sympy.Add(*(max(first.get(term, 0), second.get(term, 0)) * term for term in {*first, *second}))


class Bounds(NamedTuple):
    """Every entry lies from `low` to `high`, at every step."""

    low: sympy.Expr
    high: sympy.Expr

    @classmethod
    def around(cls, ends: Iterable[sympy.Expr]) -> Bounds:
        listed = [sympy.expand(end) for end in ends]
        return cls(-functools.reduce(above, (-end for end in listed)), functools.reduce(above, listed))

    @classmethod
    def hull(cls, *parts: Bounds) -> Bounds:
        return cls.around(itertools.chain(*parts))

    @property
    def magnitude(self) -> sympy.Expr:
        return above(-self.low, self.high)

    def lie_in(self, length: sympy.Expr) -> bool:
        return is_at_most(ZERO, self.low) and is_at_most(self.high, length - 1)

    def negated(self) -> Bounds:
        return Bounds(-self.high, -self.low)

    def plus(self, other: Bounds) -> Bounds:
        return Bounds(self.low + other.low, self.high + other.high)

    def minus(self, other: Bounds) -> Bounds:
        return self.plus(other.negated())

    def summed(self, terms: sympy.Expr) -> Bounds:
        """Of a sum of up to so many entries."""
        return self.times(Bounds(ZERO, terms))

    def size(self) -> Bounds:
        return Bounds(ZERO, self.magnitude)

    def times(self, other: Bounds) -> Bounds:
        return Bounds.around(a * b for a, b in itertools.product(self, other))

    def larger(self, other: Bounds) -> Bounds:
        """Of the larger of two values. Either low end would do, and a clamp is written with its limit second."""
        return Bounds(self.low if is_at_most(other.low, self.low) else other.low, above(self.high, other.high))

    def smaller(self, other: Bounds) -> Bounds:
        return self.negated().larger(other.negated()).negated()

    def quotient(self, divisor: Bounds) -> Bounds:
        """Of the floor division by what is never 0."""
        if not is_at_most(ONE, divisor.low):
            return Bounds(-self.magnitude, self.magnitude)
        low, high = Bounds.around([*self, ZERO])
        if divisor.low.is_Integer:
            low, high = (end // divisor.low if end.is_Integer else end for end in (low, high))
        # What is below a multiple of the divisor, as a flat position is.
        multiple = sympy.expand(sympy.cancel((self.high + 1) / divisor.low))
        is_whole = multiple.is_polynomial() and multiple.is_integer and is_at_most(ONE, multiple)
        return Bounds(low, multiple - 1 if is_whole else high)

    def remainder(self, divisor: Bounds) -> Bounds:
        """Which has the divisor's sign."""
        return Bounds(-above(-divisor.low - 1, ZERO), above(divisor.high - 1, ZERO))
