"""Bounds what an expression can do while one variable crosses an interval, so that nothing hides between samples.

Each operation is either resolved on the interval, as its operand stays within its reach and meets no switch, or it is
not, and then may do anything within its bounds. How far that can move the result is the result's `doubt`.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy

from .intervals import FUNCTIONS, Function, Interval, polygamma, product, slope_of

#: A polynomial of a higher degree in resolved values can have a spike of its own.
_MILD_DEGREE = 8
_ZERO, _UNBOUNDED = Interval.of(0), Interval(-np.inf, np.inf)


class Enclosure(NamedTuple):
    """The values at the two `ends`, on a first axis, and bounds on the `value` and the `slope` between them.

    It `switches` where some of its doubt comes from a jump or a kink. A `degree` of 0 marks a constant.
    Where it `is_nan` throughout, a comparison with it is decided.
    """

    ends: Any
    value: Interval
    slope: Interval = _ZERO
    doubt: Any = 0.0
    switches: Any = np.False_
    degree: float = 0
    is_nan: Any = np.False_


def _constant(value: Any) -> Enclosure:
    point = Interval.of(value)
    return Enclosure(point.low, point)


@functools.lru_cache(maxsize=1024)
def _number(value: sympy.Expr) -> Enclosure:
    return _constant(float(value) if value.is_extended_real else np.nan)


class Enclosures:
    """Symbols have `values`, or are defined by `lines`. With no variable `moving`, every expression is a constant.

    The ends between which it moves have the shape (2, intervals, …), and the values broadcast against the rest.
    """

    def __init__(
        self,
        values: Mapping[sympy.Symbol, Any],
        lines: Sequence[tuple[sympy.Symbol, sympy.Expr]],
        moving: tuple[sympy.Symbol, np.ndarray] | None = None,
    ) -> None:
        self._values = values
        self._known: dict[sympy.Basic, Enclosure] = {}
        if moving:
            variable, ends = moving
            self._span = Interval(0.0, ends[1] - ends[0])
            self._known[variable] = Enclosure(ends, Interval(*ends), Interval.of(1), degree=1)
        for symbol, expression in lines:
            self._known[symbol] = self.of(expression)

    @np.errstate(all="ignore")
    def of(self, expression: sympy.Basic) -> Enclosure:
        return self._of(expression)

    def _of(self, expression: sympy.Basic) -> Enclosure:
        if expression not in self._known:
            self._known[expression] = self._compute(expression)
        return self._known[expression]

    def _compute(self, expr: Any) -> Enclosure:
        if expr.is_Symbol:
            return _constant(self._values[expr])
        if expr in (sympy.true, sympy.false):
            return _constant(bool(expr))
        if expr.is_number:
            return _number(expr)
        if isinstance(expr, sympy.Piecewise):
            chosen = _constant(np.nan)
            for value, condition in reversed(expr.args):
                chosen = self._choice(self._of(condition), self._of(value), chosen)
            return chosen
        if (plainer := _in_plainer_terms(expr)) is not None:
            return self._of(plainer)
        parts = [self._of(argument) for argument in expr.args]
        if expr.is_Add or expr.is_Mul or isinstance(expr, sympy.And):
            # With the constants first, the fewest operations are on intervals.
            parts.sort(key=lambda part: part.degree)
            return functools.reduce(self._sum if expr.is_Add else self._product, parts)
        if isinstance(expr, sympy.Max | sympy.Or):
            return functools.reduce(self._larger, parts)
        if isinstance(expr, sympy.Min):
            return _negated(functools.reduce(self._larger, map(_negated, parts)))
        if isinstance(expr, sympy.Abs):
            return self._larger(parts[0], _negated(parts[0]), abs(parts[0].value))
        if expr.is_Relational:
            return self._comparison(expr.rel_op, self._sum(parts[0], _negated(parts[1])))
        if expr.is_Pow and parts[1].degree:
            return self._function(sympy.exp, self._product(parts[1], self._function(sympy.log, parts[0])))
        if expr.is_Pow:
            return self._power(parts[0], parts[1].ends)
        if isinstance(expr, sympy.floor | sympy.ceiling):
            return self._rounded(np.floor if isinstance(expr, sympy.floor) else np.ceil, parts[0])
        if expr.func is sympy.polygamma:
            return self._applied(polygamma(int(expr.args[0])), slope_of(expr.func, expr.args[0]), parts[1])
        if expr.func in FUNCTIONS:
            return self._function(expr.func, parts[0])
        raise ValueError(f"a density cannot bound `{expr.func}` in the drift or the diffusion: write it another way")

    def _made(self, *parts: Any) -> Enclosure:
        """The slope narrows the bounds, which would otherwise not see that t - t is 0."""
        ends, value, slope, doubt, switches, *rest = parts
        first, last = (ends, ends) if np.ndim(ends) <= self._span.high.ndim else ends
        rise = slope * self._span
        ahead, behind = rise + first, last - rise
        low, high = np.fmax(ahead.low, behind.low), np.fmin(ahead.high, behind.high)
        value = Interval(np.where(low > value.low, low, value.low), np.where(high < value.high, high, value.high))
        # Neighbouring intervals then agree at the end that they share, however the bounds were rounded.
        value = value.hull(Interval.spanning(first, last))
        width = value.width
        doubt = np.where(np.isfinite(width), np.fmin(doubt, width), np.inf)
        return Enclosure(ends, value, _ZERO.where(width == 0, slope), doubt, switches & (doubt > 0), *rest)

    def _sum(self, a: Enclosure, b: Enclosure) -> Enclosure:
        if not (degree := max(a.degree, b.degree)):
            return _constant(a.ends + b.ends)
        bounds = a.value + b.value, a.slope + b.slope
        return self._made(a.ends + b.ends, *bounds, a.doubt + b.doubt, a.switches | b.switches, degree, _nan(a, b))

    def _product(self, a: Enclosure, b: Enclosure) -> Enclosure:
        if not (degree := a.degree + b.degree):
            return _constant(a.ends * b.ends)
        doubt = product(abs(a.value).high, b.doubt) + product(abs(b.value).high, a.doubt)
        if a.degree and b.degree and degree > _MILD_DEGREE:
            doubt = np.where(_relative_width(a) + _relative_width(b) <= 1, doubt, np.inf)
        bounds = a.value * b.value, a.value * b.slope + a.slope * b.value
        return self._made(product(a.ends, b.ends), *bounds, doubt, a.switches | b.switches, degree, _nan(a, b))

    def _power(self, base: Enclosure, n: Any) -> Enclosure:
        if not base.degree:
            return _constant(base.ends**n)
        is_natural = (n >= 0) & (n == np.round(n))
        degree = base.degree * max(1.0, float(np.max(np.where(is_natural, n, 1))))
        is_mild = is_natural & (degree <= _MILD_DEGREE)
        power = Function(
            lambda u: u**n,
            lambda u: u**n,
            lambda u: np.where(is_mild, np.inf, abs(u).low / np.maximum(2, abs(n))),
        )
        return self._applied(power, lambda u: n * u ** (n - 1), base, degree)

    def _function(self, head: Any, u: Enclosure) -> Enclosure:
        return self._applied(FUNCTIONS[head], lambda bounds: slope_of(head)(bounds), u)

    def _applied(self, function: Function, slope: Any, u: Enclosure, degree: float = 1) -> Enclosure:
        if not u.degree:
            return _constant(function.at(u.ends))
        steepness = slope(u.value)
        doubt = np.where(u.value.width <= function.reach(u.value), product(abs(steepness).high, u.doubt), np.inf)
        value = function.image(u.value)
        # A pole is a switch, and no slope leads across it.
        is_pole = ~np.isfinite(value.width)
        chained = _UNBOUNDED.where(is_pole, steepness * u.slope)
        # Each domain is an interval that holds 0 or ends there.
        is_outside = np.isnan(function.at(u.value.low)) & np.isnan(function.at(u.value.high)) & (abs(u.value).low > 0)
        ends = function.at(u.ends)
        return self._made(ends, value, chained, doubt, u.switches | is_pole, degree, is_outside | u.is_nan)

    def _larger(self, a: Enclosure, b: Enclosure, value: Interval | None = None) -> Enclosure:
        if not (a.degree or b.degree):
            return _constant(np.maximum(a.ends, b.ends))
        lead = self._sum(a, _negated(b)).value
        value = value or Interval(np.maximum(a.value.low, b.value.low), np.maximum(a.value.high, b.value.high))
        either = Enclosure(np.maximum(a.ends, b.ends), value, a.slope.hull(b.slope), degree=max(a.degree, b.degree))
        return self._selected(lead.low >= 0, a, lead.high <= 0, b, either._replace(is_nan=_nan(a, b)))

    def _choice(self, condition: Enclosure, a: Enclosure, b: Enclosure) -> Enclosure:
        ends, degree = np.where(condition.ends == 1, a.ends, b.ends), max(a.degree, b.degree, min(condition.degree, 1))
        if not degree:
            return _constant(ends)
        either = Enclosure(ends, a.value.hull(b.value), _UNBOUNDED, degree=degree)
        return self._selected(condition.value.low == 1, a, condition.value.high == 0, b, either)

    def _selected(self, is_a: Any, a: Enclosure, is_b: Any, b: Enclosure, either: Enclosure) -> Enclosure:
        value = a.value.where(is_a, b.value.where(is_b, either.value))
        slope = a.slope.where(is_a, b.slope.where(is_b, either.slope))
        doubt = np.where(is_a, a.doubt, np.where(is_b, b.doubt, np.inf))
        switches = np.where(is_a, a.switches, np.where(is_b, b.switches, True))
        is_nan = (is_a & _nan(a)) | (is_b & _nan(b)) | either.is_nan
        return self._made(either.ends, value, slope, doubt, switches, either.degree, is_nan)

    def _rounded(self, rounding: Any, u: Enclosure) -> Enclosure:
        if not u.degree:
            return _constant(rounding(u.ends))
        value = Interval(rounding(u.value.low), rounding(u.value.high))
        return self._made(rounding(u.ends), value, _UNBOUNDED, np.inf, np.True_, 1, u.is_nan)

    def _comparison(self, relation: str, lead: Enclosure) -> Enclosure:
        holds = _RELATIONS[relation]
        if not lead.degree:
            return _constant(holds(lead.ends, 0))
        low, high = lead.value.low, lead.value.high
        truths = [holds(place, 0) for place in (low, np.clip(0, low, high), high)]
        value = Interval.spanning(*np.asarray(truths, float)).where(low <= high, Interval(0.0, 1.0))
        value = Interval.of(holds(np.nan, 0)).where(lead.is_nan, value)
        return self._made(holds(lead.ends, 0).astype(float), value, _UNBOUNDED, np.inf, np.True_, 1)


_RELATIONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}


def _negated(a: Enclosure) -> Enclosure:
    return a._replace(ends=-a.ends, value=-a.value, slope=-a.slope) if a.degree else _constant(-a.ends)


def _nan(*parts: Enclosure) -> Any:
    return functools.reduce(np.logical_or, (part.is_nan if part.degree else np.isnan(part.ends) for part in parts))


def _relative_width(a: Enclosure) -> Any:
    return a.value.width / abs(a.value).low


@functools.lru_cache(maxsize=1024)
def _in_plainer_terms(expr: Any) -> sympy.Basic | None:
    def cases(*pairs: tuple[Any, Any]) -> sympy.Piecewise:
        return sympy.Piecewise(*pairs, evaluate=False)

    u, v = expr.args[0], expr.args[-1]
    if isinstance(expr, sympy.sign):
        return cases((1, u > 0), (-1, u < 0), (0, True))
    if isinstance(expr, sympy.Heaviside):
        return cases((1, u > 0), (0, u < 0), (v, True))
    # SymPy may bring these in, and every value here is real or NaN.
    if isinstance(expr, sympy.re | sympy.im | sympy.conjugate):
        return sympy.S.Zero if isinstance(expr, sympy.im) else u
    if isinstance(expr, sympy.arg):
        return cases((sympy.pi, u < 0), (0, True))
    if isinstance(expr, sympy.Not):
        return cases((0, u), (1, True))
    if isinstance(expr, sympy.tan | sympy.cot):
        return (sympy.sin(u) / sympy.cos(u)) ** (1 if isinstance(expr, sympy.tan) else -1)
    if isinstance(expr, sympy.atan2):
        quarter, steep = sympy.pi / 2, sympy.atan(v / u) if u != 0 else 0
        beside = (quarter - steep, u > 0), (-quarter - steep, u < 0)
        return cases((sympy.atan(u / v), v > 0), *beside, (sympy.pi, v < 0), (0, True))
    return None
