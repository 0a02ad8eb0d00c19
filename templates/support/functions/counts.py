"""Poisson's count for a uniform number, on lanes. It is found in float64 and given as int64, whatever the operands."""

from __future__ import annotations

import math
from typing import Any

from ..staging.values import FLOAT64, INT64, Value, Variable, any_lane, repeat, routine, staged, unify, when, where
from .elementary import exp, floor, maximum, minimum, sqrt
from .floats import at_least
from .poisson import LARGEST_RATE, LEAST_LARGE_RATE, SPENT_MASS, poisson_guess, poisson_start
from .special import erfc, erfinv


def poisson_quantile(uniform: Any, rate: Any) -> Value:
    return routine(poisson_search, "noinline")(*(x.to(FLOAT64) for x in unify(uniform, rate))).to(INT64)


def poisson_search(uniform: Value, rate: Value) -> Value:
    # An idle lane may hold anything, and its search must end too.
    is_valid = (uniform > 0) & (uniform < 1) & (rate >= 0) & (rate <= LARGEST_RATE)
    uniform, rate = where(is_valid, uniform, 0.5), where(is_valid, rate, 0)
    count, excess, mass = Variable(staged(0, FLOAT64, rate.lanes)), Variable(1 - uniform), Variable(exp(-rate))
    is_large = rate >= LEAST_LARGE_RATE
    with when(any_lane(is_large)):
        large = at_least(rate, LEAST_LARGE_RATE)
        normal = math.sqrt(2) * erfinv(1 - 2 * at_least(uniform, 2.0**-53))
        guess = floor(minimum(maximum(poisson_guess(normal, large, sqrt(large)), large / 2 + 1), 2 * large))
        starts = guess, *poisson_start(uniform, large, guess, sqrt, exp, erfc, where)
        for variable, start in zip((count, excess, mass), starts, strict=True):
            variable.value = where(is_large, start, variable.value)

        def is_too_high() -> Value:
            return (excess.value <= 0) & (count.value > 0)

        for _ in repeat(lambda: any_lane(is_too_high())):
            falls, before = is_too_high(), mass.value * count.value / large
            count.value, mass.value = where(falls, count.value - 1, count.value), where(falls, before, mass.value)
            excess.value = where(falls, excess.value + before, excess.value)

    def is_too_low() -> Value:
        return (excess.value > mass.value) & ((count.value < rate) | (mass.value > SPENT_MASS * uniform))

    for _ in repeat(lambda: any_lane(is_too_low())):
        rises = is_too_low()
        excess.value = where(rises, excess.value - mass.value, excess.value)
        count.value = where(rises, count.value + 1, count.value)
        mass.value = where(rises, mass.value * (rate / count.value), mass.value)
    return count.value
