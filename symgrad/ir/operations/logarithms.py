"""Elementwise operations that only stable forms bring in: logarithms of values that would underflow or round to 1."""

from __future__ import annotations

from typing import Any

import sympy
from sympy import Eq, Piecewise, S

from ..facts import Levels
from ..graph import Node
from .elementwise import (
    Elementwise,
    absolute,
    add,
    divide,
    equal,
    erf,
    erfc,
    exp,
    expm1,
    less,
    log,
    log1p,
    logical_and,
    multiply,
    negative,
    r,
    scale,
    sigmoid,
    sinh,
    softplus,
    subtract,
    where,
    x,
)

_LOG_2, _ERF_SLOPE = sympy.log(2), 2 / sympy.sqrt(sympy.pi)


class Tail(Elementwise):
    """An infinite operand, such as the outer cut of an ordered response, must pass on a cotangent of 0."""

    def __init__(self, *entry: Any, levels_off: Levels = Levels.ONCE, **options: Any) -> None:
        super().__init__(*entry, levels_off=levels_off, **options)

    def masks(self, node: Node) -> bool:
        return True


def _log_erfc(a: Node) -> Node:
    return where(less(a, S.Half), log1p(negative(erf(a))), subtract(log(erfcx(a)), multiply(a, a)))


def _log_half_erfc(a: Node) -> Node:
    half = multiply(S.Half, erfcx(a))
    return where(less(a, 0), log1p(multiply(-S.Half, erfc(negative(a)))), subtract(log(half), multiply(a, a)))


def _log_cosh(a: Node) -> Node:
    size, half = absolute(a), sinh(multiply(S.Half, a))
    far = add(subtract(size, _LOG_2), softplus(multiply(-2, size)))
    return where(logical_and(less(a, 4), less(-4, a)), log1p(multiply(2, multiply(half, half))), far)


def _log1mexp(a: Node) -> Node:
    return where(less(a, -S.Half), log1p(negative(exp(a))), log(negative(expm1(a))))


def _log_softplus(a: Node) -> Node:
    # The condition holds only by rounding, and then softplus(a) is exp(a) to the last place.
    return where(equal(add(1, softplus(a)), 1), a, log(softplus(a)))


#: The sigmoid that stands for a written quotient, whose slope keeps its digits where the value is near 1.
logistic = Elementwise(
    "logistic", sigmoid.definition, (r * sigmoid.head(-x),), levels_off=Levels.TWICE, computed_as=sigmoid
)
#: An exponential that may overflow where its weight is 0.
weighted_exp = Tail("weighted_exp", sympy.exp(x), (r,), computed_as=exp)
erfcx = Tail("erfcx", sympy.exp(x**2) * sympy.erfc(x), (2 * x * r - _ERF_SLOPE,), in_numpy="special.erfcx")
erfc_hazard = Tail(
    "erfc_hazard",
    _ERF_SLOPE * sympy.exp(-(x**2)) / sympy.erfc(x),
    (scale.head(r, r - 2 * x),),
    computed_as=lambda a: divide(_ERF_SLOPE, erfcx(a)),
)
log_erfc = Tail("log_erfc", sympy.log(sympy.erfc(x)), (-erfc_hazard.head(x),), computed_as=_log_erfc)
log_half_erfc = Tail("log_half_erfc", sympy.log(sympy.erfc(x) / 2), (-erfc_hazard.head(x),), computed_as=_log_half_erfc)
log_cosh = Tail("log_cosh", sympy.log(sympy.cosh(x)), (sympy.tanh(x),), levels_off=Levels.NEVER, computed_as=_log_cosh)
exp_odds = Tail(
    "exp_odds",
    sympy.exp(x) / (1 - sympy.exp(x)),
    (r * (1 + r),),
    computed_as=lambda a: divide(1, expm1(subtract(0, a))),
)
log1mexp = Tail("log1mexp", sympy.log(1 - sympy.exp(x)), (-exp_odds.head(x),), edge=Eq(x, 0), computed_as=_log1mexp)
log_softplus = Tail(
    "log_softplus",
    sympy.log(softplus.definition),
    (Piecewise((1, Eq(sigmoid.head(-x), 1)), (sigmoid.head(x) / softplus.head(x), True)),),
    levels_off=Levels.NEVER,
    computed_as=_log_softplus,
)
