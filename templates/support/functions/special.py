"""The error function and the gamma family, on lanes.

All are within 4 ulp, but for loggamma and digamma at x < 0. There each is a difference that has a zero between any two
poles, and in float64 the bound is 4 ulp of the largest of 1, the result, and the function at 1 - x. The gamma family
computes float32 in float64.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ..staging.values import FLOAT64, Value, Variable, any_lane, lanewise, routine, unify, when, where
from .beta import digamma_step_by_series, is_beyond_series, logbeta_by_series, trigamma_step_by_series
from .coefficients import (
    DIGAMMA_FAR_TERMS,
    DIGAMMA_POLE_TERMS,
    DIGAMMA_ROOT_PIECES,
    DIGAMMA_TERMS,
    ERF_TERMS,
    ERFC_TERMS,
    ERFINV_TAIL_TERMS,
    ERFINV_TERMS,
    LOGGAMMA_FAR_TERMS,
    LOGGAMMA_POLE_TERMS,
    LOGGAMMA_TERMS,
    TETRAGAMMA_FAR_TERMS,
    TETRAGAMMA_POLE_TERMS,
    TRIGAMMA_FAR_TERMS,
    TRIGAMMA_POLE_TERMS,
)
from .elementary import (
    EXP_OVERFLOW,
    EXP_UNDERFLOW,
    absolute,
    exp_parts,
    log,
    log1p,
    maximum,
    minimum,
    sqrt,
    times_power_of_2,
)
from .floats import (
    at_most,
    flip_sign,
    float_bits,
    horner_at,
    multiply_add,
    polynomial_at,
    product_and_error,
    sum_and_error,
)
from .powers import wide_log

#: Where ERFC_TERMS end, and the series in 1 / x² that takes over.
ERFC_REACH = 28
ERFC_FAR_TERMS = [math.prod(0.5 - k for k in range(1, n + 1)) / math.sqrt(math.pi) for n in range(7)]


def central_erf(x: Value) -> Value:
    """erf(x) for |x| ≤ 1."""
    return multiply_add(x, polynomial_at(x * x, ERF_TERMS[x.bits]), x)


def scaled_erfc_parts(x: Value) -> tuple[Value, Value]:
    """p and d with exp(x²) erfc(x) = (1 + p) / d, for x from 1/2 to ERFC_REACH."""
    p = polynomial_at((x - 3) / (x + 3), ERFC_TERMS[x.bits])
    # The rounding of the divisor is made good in p. 0.85 stands for 1 / (1 + p).
    divisor, divisor_error = sum_and_error(x + x, 1)
    return p - divisor_error / (0.85 * divisor), divisor


def outer_erfc(x: Value) -> Value:
    """erfc(x) for x ≥ 1/2."""
    x = at_most(x, math.sqrt(-EXP_UNDERFLOW[x.bits]))
    square, square_error = product_and_error(x, x)
    q, n = exp_parts(-square, -square_error)
    p, divisor = scaled_erfc_parts(x)
    return times_power_of_2((1 + (multiply_add(p, q, p) + q)) / divisor, n)


@routine
def erf(x: Value) -> Value:
    size = absolute(x)
    return flip_sign(where(size < 1, central_erf(size), 1 - outer_erfc(size)), float_bits(x))


@routine
def erfc(x: Value) -> Value:
    outer = outer_erfc(absolute(x))
    return where(absolute(x) < 0.5, 1 - central_erf(x), where(x < 0, 2 - outer, outer))


@routine
def erfcx(x: Value) -> Value:
    """exp(x²) erfc(x)."""
    size = absolute(x)
    p, divisor = scaled_erfc_parts(size)
    far = polynomial_at(1 / (size * size), ERFC_FAR_TERMS) / size
    outer = where(size > ERFC_REACH, far, (1 + p) / divisor)
    bounded = at_most(size, math.sqrt(EXP_OVERFLOW[x.bits]))
    q, n = exp_parts(*product_and_error(bounded, bounded))
    grown, rest = times_power_of_2(1 + q, n), 1 - central_erf(x)
    return where(size < 0.5, multiply_add(rest, q, rest), where(x < 0, 2 * grown - outer, outer))


@routine
def erfinv(x: Value) -> Value:
    w = -log((1 - x) * (1 + x))
    is_in_tail = w > 6.25
    ratio = Variable(multiply_add(w, polynomial_at(w - 3.125, ERFINV_TERMS[x.bits]), math.sqrt(math.pi) / 2))
    with when(any_lane(is_in_tail)):
        root = sqrt(w)
        tail = multiply_add(root, polynomial_at(4 / root - 1, ERFINV_TAIL_TERMS[x.bits]), root)
        ratio.value = where(is_in_tail, where(w < math.inf, tail, w), ratio.value)
    return x * ratio.value


def gamma_ratio(x: Value) -> Value:
    """The variable of the polynomials on [1/2, 3]. It moves all the poles far from that interval."""
    return (x - 1.25) / (x + 1.25)


def from_nearest_pole(x: Value) -> Value:
    return x - lanewise("rint", x)


@routine
def loggamma(x: Value) -> Value:
    if x.bits == 32:
        return loggamma(x.to(FLOAT64)).to(x.element)
    size = absolute(x)
    is_small, is_reflected = size < 0.5, x <= -0.5
    logarithm, logarithm_error = wide_log(size)
    # Γ(x) = Γ(x + 1) / x. The factors that vanish at 1 and 2 are taken from x itself, where they are exact.
    zeros = multiply_add(where(is_small, x, size - 2), where(is_small, x, size) - 1, 0)  # Never -0.
    central = multiply_add(
        zeros, polynomial_at(gamma_ratio(where(is_small, x + 1, size)), LOGGAMMA_TERMS[64]), zeros / 2
    )
    inverse = 1 / size
    series = multiply_add(
        inverse, polynomial_at(inverse * inverse, LOGGAMMA_FAR_TERMS[64]), math.log(math.tau / math.e) / 2
    )
    far = multiply_add(size - 0.5, logarithm - 1 + logarithm_error, series)
    result = Variable(where(is_small, central - logarithm_error - logarithm, where(size < 3, central, far)))
    with when(any_lane(is_reflected)):
        # Γ(x) Γ(-x) = -π / (x sin(π x))
        t = from_nearest_pole(x)
        sine = multiply_add(t * t * t, polynomial_at(t * t, LOGGAMMA_POLE_TERMS[64]), t)
        reflected = where(t == 0, math.inf, -log(absolute(x * sine)) - result.value)
        result.value = where(is_reflected, reflected, result.value)
    return where((x == 0) | (size == math.inf), math.inf, result.value)


@routine
def digamma(x: Value) -> Value:
    if x.bits == 32:
        return digamma(x.to(FLOAT64)).to(x.element)
    # ψ(x) = ψ(x + 1) - 1 / x = ψ(1 - x) - π cot(π x)
    is_small, is_reflected = absolute(x) < 0.5, x <= -0.5
    y = where(is_small, x + 1, where(is_reflected, 1 - x, x))
    root, root_error = DIGAMMA_ROOT_PIECES[64]
    gap, p = y - root, polynomial_at(gamma_ratio(y), DIGAMMA_TERMS[64])
    central = (gap + multiply_add(gap - root_error, p, -root_error)) / y
    inverse = 1 / where(is_small, x, y)
    series = multiply_add(inverse, polynomial_at(inverse * inverse, DIGAMMA_FAR_TERMS[64]), 0.5)
    logarithm, logarithm_error = wide_log(y)
    far = logarithm + multiply_add(-inverse, series, where(y < math.inf, logarithm_error, 0))
    result = Variable(where(is_small, central - inverse, where(y < 3, central, far)))
    with when(any_lane(is_reflected)):
        t = from_nearest_pole(x)
        # 1 / t can be several times the result, so its rounding counts. At a pole its error is NaN, as ψ is.
        pole = 1 / t
        one, one_error = product_and_error(pole, t)
        rest = multiply_add(t, polynomial_at(t * t, DIGAMMA_POLE_TERMS[64]), (1 - one - one_error) * pole)
        result.value = where(is_reflected, result.value - (pole + rest), result.value)
    return result.value


def inverse_square(x: Value) -> Value:
    return 1 / x / x


@routine
def trigamma(x: Value) -> Value:
    if x.bits == 32:
        return trigamma(x.to(FLOAT64)).to(x.element)
    # ψ'(x) = ψ'(x + 1) + 1 / x² = π² / sin(π x)² - ψ'(1 - x)
    is_reflected = x < 0
    y = where(is_reflected, 1 - x, x)
    is_near = y < 3
    inverse = 1 / where(is_near, y + 3, y)
    square = inverse * inverse
    far = multiply_add(square, multiply_add(inverse, polynomial_at(square, TRIGAMMA_FAR_TERMS[64]), 0.5), inverse)
    # (y + 1)² and (y + 2)², expanded so that the rounding of a sum is not squared.
    steps = 1 / multiply_add(y, y + 4, 4) + 1 / multiply_add(y, y + 2, 1)
    result = Variable(where(is_near, far + steps + inverse_square(y), far))
    with when(any_lane(is_reflected)):
        t = from_nearest_pole(x)
        reflected = polynomial_at(t * t, TRIGAMMA_POLE_TERMS[64]) - result.value + inverse_square(t)
        result.value = where(is_reflected, reflected, result.value)
    return result.value


@routine
def tetragamma(x: Value) -> Value:
    if x.bits == 32:
        return tetragamma(x.to(FLOAT64)).to(x.element)
    # ψ''(x) = ψ''(x + 1) - 2 / x³ = ψ''(1 - x) - 2 π³ cos(π x) / sin(π x)³
    is_reflected = x < 0
    y = where(is_reflected, 1 - x, x)
    is_near = y < 3
    z = where(is_near, y + 3, y)
    inverse = 1 / z
    far = multiply_add(inverse, multiply_add(inverse, polynomial_at(inverse * inverse, TETRAGAMMA_FAR_TERMS[64]), 1), 1)
    far = far / z / z
    # (y + 1)³ and (y + 2)³, expanded so that the rounding of a sum is not cubed.
    steps = 2 / horner_at(y, [8, 12, 6, 1]) + 2 / horner_at(y, [1, 3, 3, 1])
    result = Variable(-where(is_near, far + steps + 2 / y / y / y, far))
    with when(any_lane(is_reflected)):
        t = from_nearest_pole(x)
        pole = (0.5 - t) * (0.5 + t) * polynomial_at(t * t, TETRAGAMMA_POLE_TERMS[64]) / t / t / t
        result.value = where(is_reflected, result.value - pole, result.value)
    return where((x <= 0) & (from_nearest_pole(x) == 0), math.nan, result.value)


def in_float64(series: Callable[..., Value], plain: Callable[..., Value], x: Value, y: Value) -> Value:
    """A difference of the gamma family: by its `series` where that holds, and else as it is written."""
    a, b = x.to(FLOAT64), y.to(FLOAT64)
    result, is_beyond = Variable(series(a, b)), is_beyond_series(a, b)
    with when(any_lane(is_beyond), likely=False):
        result.value = where(is_beyond, routine(plain, "noinline")(a, b), result.value)
    return result.value.to(x.element)


def logbeta(x: Any, y: Any) -> Value:
    def series(large: Value, small: Value) -> Value:
        return logbeta_by_series(small, large, loggamma, log, log1p, where)

    def plain_logbeta(large: Value, small: Value) -> Value:
        return loggamma(small) + where(large == math.inf, -small * large, loggamma(large) - loggamma(large + small))

    return in_float64(series, plain_logbeta, maximum(x, y), minimum(x, y))


def digamma_step(x: Any, y: Any) -> Value:
    def plain_digamma_step(x: Value, y: Value) -> Value:
        return where(x == math.inf, y / x, digamma(x + y) - digamma(x))

    return in_float64(functools.partial(digamma_step_by_series, log1p=log1p), plain_digamma_step, *unify(x, y))


def trigamma_step(x: Any, y: Any) -> Value:
    def plain_trigamma_step(x: Value, y: Value) -> Value:
        return trigamma(x + y) - trigamma(x)

    return in_float64(trigamma_step_by_series, plain_trigamma_step, *unify(x, y))
