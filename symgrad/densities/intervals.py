"""Interval arithmetic on NumPy arrays. A bound is NaN where a value may not be real, and rounding is not directed."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.special
import sympy

from ..ir.operations.elementwise import ELEMENTWISE, Elementwise, Smoothness

_LOWEST_LOGGAMMA_AT = 1.4616321449683623


def product(a: Any, b: Any) -> Any:
    """0 times what is unbounded is 0."""
    return np.where((a == 0) | (b == 0), 0.0, a * b)


@dataclasses.dataclass(frozen=True)
class Interval:
    low: Any
    high: Any

    __array_ufunc__ = None

    @staticmethod
    def of(value: Any) -> Interval:
        return value if isinstance(value, Interval) else Interval(point := np.asarray(value, float), point)

    @staticmethod
    def spanning(*values: Any) -> Interval:
        return Interval(functools.reduce(np.minimum, values), functools.reduce(np.maximum, values))

    @property
    def width(self) -> Any:
        width = self.high - self.low
        return np.where(self.high == self.low, 0.0, np.where(np.isnan(width), np.inf, width))

    def __add__(self, other: Any) -> Interval:
        other = Interval.of(other)
        return Interval(self.low + other.low, self.high + other.high)

    def __neg__(self) -> Interval:
        return Interval(-self.high, -self.low)

    def __sub__(self, other: Any) -> Interval:
        return self + -other

    def __rsub__(self, other: Any) -> Interval:
        return -self + other

    def __mul__(self, other: Any) -> Interval:
        return Interval.spanning(*(product(a, b) for a in self._bounds() for b in Interval.of(other)._bounds()))

    def __truediv__(self, other: Any) -> Interval:
        return self * Interval.of(other) ** -1

    def __rtruediv__(self, other: Any) -> Interval:
        return self**-1 * other

    __radd__, __rmul__ = __add__, __mul__

    def __abs__(self) -> Interval:
        return Interval(np.maximum(np.maximum(self.low, -self.high), 0), np.maximum(-self.low, self.high))

    def __pow__(self, exponent: Any) -> Interval:
        """For an exponent that does not vary."""
        # Adding 0 turns -0 into 0, whose reciprocal is the limit from above.
        ends = [np.float_power(bound + 0.0, exponent) for bound in (self.low, self.high)]
        meets_zero = (self.low < 0) & (self.high >= 0)
        at_zero = (np.where(meets_zero, np.float_power(zero, exponent), ends[1]) for zero in (-0.0, 0.0))
        return Interval.spanning(*ends, *at_zero)

    def _bounds(self) -> tuple[Any, ...]:
        return (self.low,) if self.low is self.high else (self.low, self.high)

    def hull(self, other: Interval) -> Interval:
        return Interval(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def where(self, condition: Any, other: Interval) -> Interval:
        return Interval(np.where(condition, self.low, other.low), np.where(condition, self.high, other.high))


class Function(NamedTuple):
    """`image` bounds it over an interval. Over one that is no wider than its `reach`, it has no sharp feature."""

    at: Callable[[Any], Any]
    image: Callable[[Interval], Interval]
    reach: Callable[[Interval], Any]


def _monotone(at: Callable[[Any], Any], reach: Callable[[Interval], Any] = lambda u: 1) -> Function:
    return Function(at, lambda u: Interval.spanning(at(u.low), at(u.high)), reach)


def _wave(at: Callable[[Any], Any], crest: float) -> Function:
    def image(u: Interval) -> Interval:
        def meets(phase: float) -> Any:
            return np.floor((u.high - phase) / (2 * np.pi)) >= np.ceil((u.low - phase) / (2 * np.pi))

        ends = Interval.spanning(at(u.low), at(u.high))
        return Interval(np.where(meets(crest + np.pi), -1.0, ends.low), np.where(meets(crest), 1.0, ends.high))

    return Function(at, image, lambda u: 1)


def _loggamma(u: Interval) -> Interval:
    places = u.low, u.high, np.clip(_LOWEST_LOGGAMMA_AT, u.low, u.high)
    return Interval.spanning(*map(scipy.special.loggamma, places))


def polygamma(order: int) -> Function:
    """It is monotone where its operand is positive, and is not bounded here elsewhere."""
    rule = _monotone(functools.partial(scipy.special.polygamma, order), lambda u: u.low / 2)
    return rule._replace(image=lambda u: rule.image(u).where(u.low >= 0, Interval.of(np.nan)))


def _from_facts(op: Elementwise) -> Function:
    """For a function that is monotone, or is so in the size of its operand."""
    facts = op.facts
    assert facts is not None

    def at(u: Any) -> Any:
        return getattr(scipy.special if op.in_numpy.startswith("special.") else np, op.numpy)(u)

    def reach(u: Interval) -> Any:
        gaps = [u.low - float(end) if end == facts.domain.start else float(end) - u.high for end in facts.ends]
        return functools.reduce(np.minimum, gaps) / 2 if gaps else 1

    rule = _monotone(at, reach)
    return rule._replace(image=lambda u: rule.image(abs(u))) if facts.is_even else rule


FUNCTIONS: dict[Any, Function] = {
    **{
        op.head: _from_facts(op)
        for op in ELEMENTWISE.values()
        if op.smoothness is Smoothness.SMOOTH and op.definition.func is op.head
        if op.facts and (op.facts.trend or op.facts.is_even)
    },
    sympy.atan: _monotone(np.arctan, lambda u: (1 + abs(u).low) / 2),
    sympy.sin: _wave(np.sin, np.pi / 2),
    sympy.cos: _wave(np.cos, 0),
    sympy.loggamma: Function(scipy.special.gammaln, _loggamma, lambda u: u.low / 2),
}


@functools.cache
def slope_of(head: Any, *orders: sympy.Integer) -> Callable[[Interval], Interval]:
    """Bounds on the derivative of a function over an interval."""
    u = sympy.Symbol("u")
    names: dict[str, Any] = {head.__name__: function.image for head, function in FUNCTIONS.items()}
    names |= {"sqrt": lambda u: u**0.5, "pi": np.pi, "polygamma": lambda order, u: polygamma(order).image(u)}
    return sympy.lambdify(u, head(*orders, u).diff(u), [names], docstring_limit=0)
