"""x**y on lanes, as C's pow defines it, and the logarithm with extra precision that it needs."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from ..staging.values import FLOAT64, Value, lanewise, routine, unify, where
from .coefficients import LOG_2_PIECES, WIDE_LOG_TERMS
from .elementary import EXP_OVERFLOW, EXP_UNDERFLOW, absolute, exp, exp_parts, log, log_parts, times_power_of_2
from .floats import at_least, at_most, float_bits, multiply_add, polynomial_at, product_and_error, sum_and_error


def wide_log(x: Value) -> tuple[Value, Value]:
    """log(x) in float64 as a sum, good to about 63 bits. Where it is not finite, only the first term is right."""
    m, k = log_parts(x)
    # log(m) = 2 s + 2 s³ / 3 + …, where s = (m - 1) / (m + 1). The first two terms carry their errors.
    f = m - 1
    divisor, divisor_error = sum_and_error(2, f)
    inverse = 1 / divisor
    s, _ = product_and_error(f, inverse)
    back, back_error = product_and_error(s, divisor)
    s_error = (f - back - back_error - s * divisor_error) * inverse
    square, square_error = product_and_error(s, s)
    cube, cube_error = product_and_error(square, s)
    cubic, cubic_error = product_and_error(cube, 2 / 3)
    cubic_error += (cube_error + square_error * s) * (2 / 3) + cube * float(Fraction(2, 3) - Fraction(2 / 3))
    slope = 2 + 2 * square * (1 + square)
    rest = multiply_add(cube * square, polynomial_at(square, WIDE_LOG_TERMS[64]), slope * s_error + cubic_error)
    high, low = LOG_2_PIECES[64]
    linear, linear_error = sum_and_error(k * -high, s + s)
    total, total_error = sum_and_error(linear, cubic)
    return total, rest + (multiply_add(k, -low, linear_error) + total_error)


def positive_power(x: Value, y: Value) -> Value:
    # exp multiplies the relative error of its argument by as much as 745, hence the extra precision.
    if x.bits == 32:
        return exp(y.to(FLOAT64) * log(x.to(FLOAT64))).to(x.element)
    logarithm, logarithm_error = wide_log(x)
    exponent, error = product_and_error(y, logarithm)
    bounded = at_most(at_least(exponent, EXP_UNDERFLOW[64] - 1), EXP_OVERFLOW[64])
    q, n = exp_parts(bounded, where(bounded == exponent, multiply_add(y, logarithm_error, error), 0))
    return times_power_of_2(1 + q, n)


@routine
def signed_power(x: Value, y: Value) -> Value:
    size = where((absolute(x) == 1) | (y == 0), 1, positive_power(absolute(x), y))
    is_whole = lanewise("trunc", y) == y
    is_odd = is_whole & (lanewise("trunc", y * 0.5) != y * 0.5)
    is_complex = (x < 0) & (x > -math.inf) & ~is_whole
    return where(is_complex, math.nan, where(is_odd & (float_bits(x) < 0), -size, size))


def power(x: Any, y: Any) -> Value:
    return signed_power(*unify(x, y))
