"""The circular functions and their inverses, on lanes: within 4 ulp for every argument."""

from __future__ import annotations

import functools
import math
from typing import Any

from llvmlite import ir

from ..staging.values import (
    FLOAT64,
    INT64,
    Value,
    Variable,
    any_lane,
    loop,
    routine,
    staged,
    target,
    unify,
    when,
    where,
)
from .coefficients import (
    ASIN_TERMS,
    ATAN_TERMS,
    COS_TERMS,
    COT_TERMS,
    HALF_PI_PIECES,
    HALF_PI_SHORT_PIECES,
    SIN_TERMS,
    TWO_OVER_PI_BITS,
)
from .elementary import absolute, sqrt
from .floats import flip_sign, float_bits, multiply_add, nearest_multiple, polynomial_at


def quarter_turns(x: Value) -> tuple[Value, Value]:
    """r in [-π/4, π/4] and an integer that ends with the bits of n, where x = r + n π / 2 is of moderate size."""
    n, turns = nearest_multiple(x, math.pi / 2)
    for piece in (HALF_PI_PIECES if target().has_fma else HALF_PI_SHORT_PIECES)[x.bits]:
        x = multiply_add(n, -piece, x)
    return x, turns


def far_quarter_turns(x: Value) -> tuple[Value, Value]:
    """The same for one large float64, in long integers. The C library's reduction can be 8 ulp out."""
    bits, wide = float_bits(x), ir.IntType(192)
    significand, exponent = (bits & 2**52 - 1) | 2**52, (bits >> 52 & 2047) - 1075
    # The product is x 2 / π modulo 4, with 190 bits of fraction: earlier bits of 2 / π add only whole turns.
    start = 1200 - 190 - exponent
    table = staged([TWO_OVER_PI_BITS >> 64 * i & 2**64 - 1 for i in range(32)], INT64)
    # Picking four words first compiles much faster than one shift of the whole number.
    words = sum((table.lane((start >> 6) + i).to(ir.IntType(256)) & 2**64 - 1) << 64 * i for i in range(4))
    window = (words >> (start & 63).to(ir.IntType(256))).to(wide)
    product = window * where(x < 0, -significand, significand).to(wide)
    half_pi = 2**1263 // TWO_OVER_PI_BITS  # With 63 bits of fraction.
    angle = (product << 2 >> 64) * half_pi
    top, middle, last = ((angle >> shift).to(INT64) for shift in (139, 86, 33))
    middle, last = ((piece & 2**53 - 1).to(FLOAT64) for piece in (middle, last))
    r = ((top.to(FLOAT64) * 2.0**53 + middle) * 2.0**53 + last) * 2.0 ** (33 - 128 - 63)
    return r, ((product + 2**189) >> 190).to(INT64)


def circular_from_turns(name: str, r: Value, turns: Value) -> Value:
    """sin, cos or tan of r + turns π / 2. Only the last choice differs for sin and cos, so the second one is cheap."""
    square = r * r
    turns += int(name == "cos")
    is_even = turns & 1 == 0
    if name == "tan":
        r_cot_r = multiply_add(square, polynomial_at(square, COT_TERMS[r.bits]), 1)
        return where(is_even, r, r_cot_r) / where(is_even, r_cot_r, -r)
    sine = multiply_add(r * square, polynomial_at(square, SIN_TERMS[r.bits]), r)
    cosine = multiply_add(square, polynomial_at(square, COS_TERMS[r.bits]), 1)
    return flip_sign(where(is_even, sine, cosine), turns << r.bits - 2)


@functools.partial(routine, inlining="noinline")
def circular_of_far_angle(x: Value, *, name: str) -> Value:
    # x * 0 makes the result NaN for inf.
    return circular_from_turns(name, *far_quarter_turns(x)) + x * 0


def quick_reach(x: Value) -> float:
    return ({32: 2.0**17, 64: 2.0**36} if target().has_fma else {32: 2.0**12, 64: 2.0**20})[x.bits]


@functools.partial(routine, inlining="noinline")
def with_far_angles(near: Value, x: Value, *, name: str) -> Value:
    result = Variable(near)
    for lane in loop(0, x.lanes):
        angle = x.lane(lane).to(FLOAT64)
        with when(absolute(angle) > quick_reach(x)):
            far = circular_of_far_angle(angle, name=name).to(x.element)
            result.value = where(staged(list(range(x.lanes)), INT64) == lane, far, result.value)
    return result.value


def circular(name: str, x: Value) -> Value:
    near = circular_from_turns(name, *quarter_turns(x))
    # The reduction loses the sign of 0.
    result = Variable(near if name == "cos" else where(x == 0, x, near))
    with when(any_lane(absolute(x) > quick_reach(x)), likely=False):
        result.value = with_far_angles(result.value, x, name=name)
    return result.value


@routine
def sin(x: Value) -> Value:
    return circular("sin", x)


@routine
def cos(x: Value) -> Value:
    return circular("cos", x)


@routine
def tan(x: Value) -> Value:
    return circular("tan", x)


def asin_parts(x: Value) -> tuple[Value, Value]:
    """Whether |x| ≤ 1/2, and an angle: asin(|x|) if so, else acos(|x|) / 2."""
    size = absolute(x)
    is_central = size <= 0.5
    square = where(is_central, x * x, multiply_add(size, -0.5, 0.5))
    s = where(is_central, size, sqrt(square))
    return is_central, multiply_add(s * square, polynomial_at(square, ASIN_TERMS[x.bits]), s)


@routine
def asin(x: Value) -> Value:
    is_central, angle = asin_parts(x)
    return flip_sign(where(is_central, angle, multiply_add(angle, -2, math.pi / 2)), float_bits(x))


@routine
def acos(x: Value) -> Value:
    is_central, angle = asin_parts(x)
    signed = flip_sign(angle, float_bits(x))
    return where(is_central, math.pi / 2 - signed, multiply_add(signed, 2, where(x < 0, math.pi, staged(0, x.element))))


def quadrant_angle(tangent: Value, is_steep: Value) -> Value:
    """The angle whose tangent, or cotangent if it is steep, is the given number in [0, 1]."""
    square = tangent * tangent
    angle = multiply_add(tangent * square, polynomial_at(square, ATAN_TERMS[tangent.bits]), tangent)
    return where(is_steep, math.pi / 2 - angle, angle)


@routine
def atan(x: Value) -> Value:
    size = absolute(x)
    return flip_sign(quadrant_angle(where(size > 1, 1 / size, size), size > 1), float_bits(x))


@routine
def angle_of_point(y: Value, x: Value) -> Value:
    height, width = absolute(y), absolute(x)
    is_steep = height > width
    ratio = where(is_steep, width, height) / where(is_steep, height, width)
    # C defines 0 / 0 and inf / inf.
    angle = quadrant_angle(where(height == width, where(width == 0, width, 1), ratio), is_steep)
    return flip_sign(where(float_bits(x) < 0, math.pi - angle, angle), float_bits(y))


def atan2(y: Any, x: Any) -> Value:
    return angle_of_point(*unify(y, x))
