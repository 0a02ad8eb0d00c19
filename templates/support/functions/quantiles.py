"""Noise from a binary fraction of 32 digits, by functions that keep its order. The last digit is taken for 1."""

from __future__ import annotations

import functools
import math
from statistics import NormalDist

import numpy as np
from llvmlite import ir

from ..staging.values import FLOAT32, Value, Variable, any_lane, routine, staged, when, where
from .coefficients import ERFINV_TAIL_TERMS, ERFINV_TERMS, LOG_TERMS
from .elementary import absolute, normal_log_parts, sqrt
from .floats import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    at_most,
    avx512_lookup,
    flip_sign,
    float_bits,
    horner_at,
    multiply_add,
    polynomial_at,
    suits_avx512,
)
from .philox import from_unsigned

#: For each width of float, the binades that two registers hold a term for, and the degree of their polynomials.
BINADES, BINADE_DEGREES = {32: range(32), 64: range(15, 31)}, {32: 7, 64: 9}


def below_one(u: Value) -> Value:
    return at_most(u, 1 - 2.0 ** -(FRACTION_BITS[u.bits] + 1))


def uniform_quantile(digits: Value, element: ir.Type) -> Value:
    return below_one(from_unsigned(digits | 1, element) * 2.0**-32)


def normal_quantile(digits: Value, element: ir.Type) -> Value:
    """It reaches 6.2 standard deviations, and in float64 is right to 3e-9, which is about the points' own spacing."""
    # The distance to the nearer end, which is negative in the upper half.
    gap = (digits | 1).to(element)
    if gap.lanes == 1 or not suits_avx512(gap):
        return quantile_by_erfinv(gap)
    normal = Variable(quantile_by_binade(gap))
    if element != FLOAT32:
        lowest = 2 ** BINADES[64].start
        with when(any_lane((digits + lowest) & -2 * lowest == 0), likely=False):
            far = routine(quantile_by_erfinv, "noinline")(gap)
            normal.value = where(absolute(gap) < lowest, far, normal.value)
    return normal.value


@functools.cache
def binade_terms(bits: int) -> list[list[float]]:
    """For each power of the significand less 3/2, its factor in each binade, by the last bits of the exponent."""
    terms, quantile = np.zeros((len(BINADES[bits]), BINADE_DEGREES[bits] + 1)), np.vectorize(NormalDist().inv_cdf)
    # The middle itself, to which float32 can round, stays 0.
    for binade in set(BINADES[bits]) - {31}:
        nodes = np.polynomial.chebyshev.chebpts1(terms.shape[1]) / 2
        values = quantile((nodes + 1.5) * 2.0 ** (binade - 32))
        terms[(binade + EXPONENT_BIAS[bits]) % len(terms)] = np.linalg.solve(np.vander(nodes, increasing=True), values)
    return terms.T.tolist()


def quantile_by_binade(gap: Value) -> Value:
    """A polynomial for each binade of the gap, whose terms lie in registers, needs no logarithm."""
    bits, one = float_bits(gap), float_bits(staged(1, gap.element))
    significand = (bits & (1 << FRACTION_BITS[gap.bits]) - 1 | one).viewed_as(gap.element)
    terms = [avx512_lookup(own, bits >> FRACTION_BITS[gap.bits], gap.element) for own in binade_terms(gap.bits)]
    return flip_sign(horner_at(significand - 1.5, terms), bits)


def quantile_by_erfinv(gap: Value) -> Value:
    rest = absolute(gap) * 2.0**-31
    return root_2_erfinv(flip_sign(rest - 1, float_bits(gap)), rest * (2 - rest))


@routine
def root_2_erfinv(x: Value, rest: Value) -> Value:
    """`rest` is 1 - x², and is not 0."""
    m, k = normal_log_parts(rest)
    s = (m - 1) / (m + 1)
    w = multiply_add(s, horner_at(s * s, [-2, *(-term for term in LOG_TERMS[x.bits])]), k * math.log(2))
    central = polynomial_at(w - 3.125, [math.sqrt(2) * term for term in ERFINV_TERMS[x.bits]])
    ratio, is_in_tail = Variable(multiply_add(w, central, math.sqrt(math.pi / 2))), w > 6.25
    with when(any_lane(is_in_tail), likely=False):
        # The terms of float32 end where its 1 - x does.
        root = sqrt(2 * w)
        tail = multiply_add(root, horner_at(math.sqrt(32) / root - 1, ERFINV_TAIL_TERMS[64]), root)
        ratio.value = where(is_in_tail, tail, ratio.value)
    return x * ratio.value
