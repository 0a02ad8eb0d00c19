"""Noise from a binary fraction of 32 digits, by functions that keep its order. It stands for the middle of its cell."""

from __future__ import annotations

import math

from llvmlite import ir

from ..staging.values import FLOAT32, Value, Variable, any_lane, routine, when, where
from .coefficients import ERFINV_TAIL_TERMS, ERFINV_TERMS, LOG_TERMS
from .elementary import normal_log_parts, sqrt
from .floats import FRACTION_BITS, at_most, horner_at, multiply_add, polynomial_at
from .philox import from_unsigned


def below_one(u: Value) -> Value:
    return at_most(u, 1 - 2.0 ** -(FRACTION_BITS[u.bits] + 1))


def uniform_quantile(digits: Value, element: ir.Type) -> Value:
    return below_one(multiply_add(from_unsigned(digits, element), 2.0**-32, 2.0**-33))


def normal_quantile(digits: Value, element: ir.Type) -> Value:
    """It reaches 6.3 standard deviations."""
    centred = digits ^ -(2**31)
    x = multiply_add(centred.to(element), 2.0**-31, 2.0**-32)
    if element != FLOAT32:
        return root_2_erfinv(x, (1 - x) * (1 + x))
    # x has rounded away the distance to the nearer end.
    gap = multiply_add((digits ^ (digits >> 31)).to(element), 2.0**-31, 2.0**-32)
    return root_2_erfinv(x, gap * (2 - gap))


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
