"""Exponentials, logarithms and the piecewise functions, on lanes: within 4 ulp for every argument."""

from __future__ import annotations

import math
from typing import Any

from ..staging.values import Value, Variable, any_lane, lanewise, routine, staged, unify, when, where
from .coefficients import COTH_TERMS, EXP_STEP_TERMS, EXP_TERMS, LOG_2_PIECES, LOG_TERMS, SINH_TERMS
from .floats import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    at_least,
    at_most,
    avx512_instruction,
    avx512_lookup,
    flip_sign,
    float_bits,
    from_exponent,
    multiply_add,
    nearest_multiple,
    polynomial_at,
    suits_avx512,
)

# Beyond these exp(x) rounds to 0, even half of it overflows, and 1 is lost beside it.
EXP_UNDERFLOW = {32: -104.5, 64: -746.0}
EXP_OVERFLOW = {32: 89.5, 64: 710.5}
EXP_SATURATION = {32: 20.0, 64: 40.0}
# Here 1 is lost beside a number in either type, and its square is still finite.
HYPERBOLIC_REACH = 2.0**60


def sqrt(x: Value) -> Value:
    return lanewise("sqrt", x)


def absolute(x: Value) -> Value:
    return lanewise("fabs", x) if x.is_float else where(x < 0, -x, x)


def isnan(x: Value) -> Value:
    return x != x


def sign(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, -1, x))


def heaviside(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, 0, x + 0.5))


def floor(x: Value) -> Value:
    return lanewise("floor", x)


def ceil(x: Value) -> Value:
    return lanewise("ceil", x)


def is_plain_bound(number: Any) -> bool:
    """Against a constant that is neither NaN nor a signed 0, one instruction gives a maximum that keeps a NaN."""
    return isinstance(number, float) and abs(number) > 0


def maximum(left: Any, right: Any) -> Value:
    a, b = unify(left, right)
    return where(b > a, b, a) if is_plain_bound(right) else where(isnan(a), a, where(a > b, a, b))


def minimum(left: Any, right: Any) -> Value:
    a, b = unify(left, right)
    return where(b < a, b, a) if is_plain_bound(right) else where(isnan(a), a, where(a < b, a, b))


def less_log_2_times(x: Value, n: Value) -> Value:
    """x - n log(2) for an n of few bits, without the error of a rounded log(2)."""
    for piece in LOG_2_PIECES[x.bits]:
        x = multiply_add(n, -piece, x)
    return x


def reduced_expm1(r: Value) -> Value:
    """exp(r) - 1 for |r| ≤ log(2) / 2."""
    return multiply_add(r * r, polynomial_at(r, EXP_TERMS[r.bits]), r)


def exp_parts(x: Value, tail: Value | None = None) -> tuple[Value, Value]:
    """q and a whole number n with exp(x + tail) = (1 + q) 2**n. The caller keeps x near the range of exp."""
    if tail is None:
        n, _ = nearest_multiple(x, math.log(2))
        return reduced_expm1(less_log_2_times(x, n)), n
    n, _ = nearest_multiple(x + tail, math.log(2))
    high, low = LOG_2_PIECES[x.bits]
    return reduced_expm1(multiply_add(n, -high, x) + multiply_add(n, -low, tail)), n


def times_power_of_2(x: Value, n: Value) -> Value:
    """x 2**n for x near 1 and a whole number n, which may make it subnormal or infinite."""
    if suits_avx512(x):
        return avx512_instruction("scalef", x, n)
    # 2**n need not be a float, but its two halves are.
    _, both = nearest_multiple(n, 1, offset=2 * EXPONENT_BIAS[x.bits])
    half = both >> 1
    return x * from_exponent(half, x.element) * from_exponent(both - half, x.element)


def exp_by_table(x: Value) -> Value:
    """A table of 2**(j / steps) in two AVX-512 registers leaves little for the polynomial."""
    steps = 1024 // x.bits
    # The last place of the shifter is 1 / steps: n is rounded to that, and the last bits number the entry.
    shifter = 1.5 * 2 ** FRACTION_BITS[x.bits] / steps
    shifted = multiply_add(x, 1 / math.log(2), shifter)
    n = shifted - shifter
    r = less_log_2_times(x, n)
    entry = avx512_lookup([2 ** (j / steps) for j in range(steps)], float_bits(shifted), x.element)
    first, *others = EXP_STEP_TERMS[x.bits]
    slope = multiply_add(r, polynomial_at(r, others), first)
    # scalef rounds n down.
    return avx512_instruction("scalef", multiply_add(entry * r, slope, entry), n)


@routine
def exp(x: Value) -> Value:
    x = at_most(at_least(x, EXP_UNDERFLOW[x.bits]), EXP_OVERFLOW[x.bits])
    if x.lanes > 1 and suits_avx512(x):
        return exp_by_table(x)
    q, n = exp_parts(x)
    return times_power_of_2(1 + q, n)


@routine
def expm1(x: Value) -> Value:
    # Work with half of the result, because 2**n overflows a little before it does. The bound keeps half of 2**n finite.
    bounded = at_most(at_least(x, -EXP_SATURATION[x.bits]), (EXPONENT_BIAS[x.bits] + 1.25) * math.log(2))
    n, biased = nearest_multiple(bounded, math.log(2), offset=EXPONENT_BIAS[x.bits] - 1)
    scale = from_exponent(biased, x.element)
    half = multiply_add(scale, reduced_expm1(less_log_2_times(bounded, n)), scale - 0.5)
    return where(absolute(x) < 2.0**-60, x, half + half)


def times_coth(r: Value, unit: int = 1) -> Value:
    """c = r coth(r / unit), for |r / unit| ≤ log(2) / 4 and a power of 2 `unit`.

    exp(2 r / unit) = (c + r) / (c - r), and c needs half the terms that exp does: a gain for whatever divides anyway.
    """
    terms = [term / unit ** (2 * power + 1) for power, term in enumerate(COTH_TERMS[r.bits])]
    square = r * r
    return multiply_add(square, polynomial_at(square, terms), unit)


@routine
def tanh(x: Value) -> Value:
    size = at_most(absolute(x), EXP_SATURATION[x.bits] / 2)
    n, biased = nearest_multiple(size, math.log(2) / 2, offset=EXPONENT_BIAS[x.bits] - 1)
    # One piece of log(2) is enough: tanh flattens faster than the error grows.
    r = multiply_add(n, -math.log(2) / 2, size)
    c, growth = times_coth(r), from_exponent(biased, x.element) - 0.5
    # Both sides share their large term, so its rounding cancels and the quotient never passes 1.
    rising = c + r
    return flip_sign(multiply_add(growth, rising, r) / multiply_add(growth, rising, c), float_bits(x))


@routine
def sigmoid(x: Value) -> Value:
    x = at_most(at_least(x, EXP_UNDERFLOW[x.bits]), EXP_SATURATION[x.bits])
    # Both sides of the quotient are raised by 2**lift, so that nothing is subnormal before the result.
    lift = 64
    n, biased = nearest_multiple(x, math.log(2), offset=EXPONENT_BIAS[x.bits] + lift)
    r = less_log_2_times(x, n)
    c, scale = times_coth(r, unit=2), from_exponent(biased, x.element)
    rising = (c + r) * scale
    return rising / multiply_add(c - r, 2.0**lift, rising)


def half_exp(x: Value) -> Value:
    """exp(x) / 2 for x ≥ 0, which is finite a little further than exp(x)."""
    q, n = exp_parts(at_most(x, EXP_OVERFLOW[x.bits]))
    return times_power_of_2(1 + q, n - 1)


@routine
def cosh(x: Value) -> Value:
    half = half_exp(absolute(x))
    return half + 0.25 / half


@routine
def sinh(x: Value) -> Value:
    size, square = absolute(x), x * x
    half = half_exp(size)
    near = multiply_add(size * square, polynomial_at(square, SINH_TERMS[x.bits]), size)
    return flip_sign(where(size < 1, near, half - 0.25 / half), float_bits(x))


def normal_log_parts(x: Value, scale: int = 0) -> tuple[Value, Value]:
    """m in [3/4, 3/2) and a whole number k with x / 2**scale = m / 2**k, for a positive normal x."""
    fraction_bits, bias = FRACTION_BITS[x.bits], EXPONENT_BIAS[x.bits]
    # Half a unit of the exponent field carries into it from a significand of 3/2.
    carried = float_bits(x) + (1 << fraction_bits - 1)
    m = (carried & (1 << fraction_bits) - 1) + float_bits(staged(0.75, x.element))
    # Written into the last bits of a large float, the exponent needs no conversion, which AVX2 lacks for int64.
    large = 2.0**fraction_bits
    exponent = ((carried >> fraction_bits) & 2 * bias + 1) | float_bits(staged(large, x.element))
    return m.viewed_as(x.element), (large + bias + scale) - exponent.viewed_as(x.element)


def log_parts(x: Value) -> tuple[Value, Value]:
    """m in [3/4, 3/2) and a whole number k with x = m / 2**k. Where log(x) is not finite, neither is k or m."""
    if suits_avx512(x):
        # The immediate asks for that interval, and for NaN if x < 0.
        m = avx512_instruction("getmant", x, immediate=0b1111)
        return m, avx512_instruction("getexp", m) - avx512_instruction("getexp", x)
    smallest, lift = 2.0 ** (1 - EXPONENT_BIAS[x.bits]), FRACTION_BITS[x.bits]
    significand, exponent = map(Variable, normal_log_parts(x))
    with when(any_lane(~((x >= smallest) & (x < math.inf))), likely=False):
        significand.value, k = normal_log_parts(where(x < smallest, x * 2.0**lift, x))
        if_small = where(x > 0, lift, where(x == 0, math.inf, staged(math.nan, x.element)))
        exponent.value = k + where(x < smallest, if_small, where(x < math.inf, 0, -x))
    return significand.value, exponent.value


def log_from_parts(f: Value, two_plus_f: Value, k: Value) -> Value:
    """log((1 + f) / 2**k) for f in [-1/4, 1/2]."""
    # log(1 + f) = 2 atanh(s) and 2 s = f - s f, so the rounding of s reaches only a small correction to f.
    s = f / two_plus_f
    square = s * s
    correction = multiply_add(-square, polynomial_at(square, LOG_TERMS[f.bits]), f)
    return multiply_add(k, -math.log(2), multiply_add(-s, correction, f))


@routine
def log(x: Value) -> Value:
    m, k = log_parts(x)
    return log_from_parts(m - 1, m + 1, k)


@routine
def log1p(x: Value) -> Value:
    m, k = log_parts(1 + x)
    # Where k is not 0 the result is large enough to bear the rounding of 1 + x.
    f = where(k == 0, x, m - 1)
    return log_from_parts(f, f + 2, k)


@routine
def softplus(x: Value) -> Value:
    return softplus_given(x, exp(-absolute(x)))


def sigmoid_given(x: Value, small: Value) -> Value:
    """With `small` = exp(-|x|)."""
    return where(x < 0, small, 1) / (1 + small)


@routine
def softplus_given(x: Value, small: Value) -> Value:
    is_halved = small > 0.5
    f = where(is_halved, multiply_add(small, 0.5, -0.5), small)
    return at_least(x, 0) + log_from_parts(f, f + 2, where(is_halved, -1, staged(0, x.element)))


@routine
def asinh(x: Value) -> Value:
    size = absolute(x)
    is_far, square = size > HYPERBOLIC_REACH, x * x
    near = size + square / (1 + sqrt(1 + square))
    logarithm = log1p(where(is_far, size, near))
    return flip_sign(where(is_far, logarithm + math.log(2), logarithm), float_bits(x))


@routine
def acosh(x: Value) -> Value:
    is_far, excess = x > HYPERBOLIC_REACH, x - 1
    logarithm = log1p(where(is_far, x, excess + sqrt(excess * (x + 1))))
    return where(is_far, logarithm + math.log(2), where(x < 1, math.nan, logarithm))


@routine
def atanh(x: Value) -> Value:
    size = absolute(x)
    return flip_sign(0.5 * log1p((size + size) / (1 - size)), float_bits(x))
