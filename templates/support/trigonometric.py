"""The circular functions and their inverses, on lanes: within 4 ulp for every argument."""

from __future__ import annotations

import functools
import math
from typing import Any

from .coefficients import ASIN_TERMS, ATAN_TERMS, COS_TERMS, COT_TERMS, HALF_PI_PIECES, HALF_PI_SHORT_PIECES, SIN_TERMS
from .elementary import absolute, sqrt
from .floats import flip_sign, float_bits, multiply_add, nearest_multiple, polynomial_at
from .staging import (
    FLOAT64,
    Value,
    Variable,
    any_lane,
    emitter,
    lanewise,
    loop,
    routine,
    staged,
    target,
    unify,
    when,
    where,
)


def quarter_turns(x: Value) -> tuple[Value, Value]:
    """r in [-π/4, π/4] and an integer that ends with the bits of n, where x = r + n π / 2."""
    n, turns = nearest_multiple(x, math.pi / 2)
    for piece in (HALF_PI_PIECES if target().has_fma else HALF_PI_SHORT_PIECES)[x.bits]:
        x = multiply_add(n, -piece, x)
    return x, turns


@functools.partial(routine, inlining="noinline")
def lanes_from_c_library(result: Value, x: Value, is_far: Value, *, name: str) -> Value:
    mended = Variable(result)
    for lane in loop(0, x.lanes):
        with when(is_far.lane(lane)):
            exact = lanewise(name, x.lane(lane).to(FLOAT64)).to(x.element)
            mended.value = (
                exact if x.lanes == 1 else Value(emitter().insert_element(mended.value.llvm, exact.llvm, lane.llvm))
            )
    return mended.value


def mend_far_angles(result: Value, x: Value, name: str) -> Value:
    """The result, with the C library's in lanes where the pieces of π are too few. It is already NaN for inf."""
    reach = {32: 2.0**17, 64: 2.0**36} if target().has_fma else {32: 2.0**12, 64: 2.0**20}
    is_far = absolute(x) > reach[x.bits]
    mended = Variable(result)
    with when(any_lane(is_far), likely=False):
        mended.value = lanes_from_c_library(result, x, is_far, name=name)
    return mended.value


def shifted_sin(x: Value, shift: int) -> Value:
    """sin(x + shift π / 2). All but the last choice is common to sin and cos, so the second of them is cheap."""
    r, turns = quarter_turns(x)
    square = r * r
    sine = multiply_add(r * square, polynomial_at(square, SIN_TERMS[x.bits]), r)
    cosine = multiply_add(square, polynomial_at(square, COS_TERMS[x.bits]), 1)
    turns += shift
    return flip_sign(where(turns & 1 == 0, sine, cosine), turns << x.bits - 2)


@routine
def sin(x: Value) -> Value:
    return mend_far_angles(where(x == 0, x, shifted_sin(x, 0)), x, "sin")


@routine
def cos(x: Value) -> Value:
    return mend_far_angles(shifted_sin(x, 1), x, "cos")


@routine
def tan(x: Value) -> Value:
    r, turns = quarter_turns(x)
    square = r * r
    r_cot_r = multiply_add(square, polynomial_at(square, COT_TERMS[x.bits]), 1)
    is_even = turns & 1 == 0
    return mend_far_angles(where(x == 0, x, where(is_even, r, r_cot_r) / where(is_even, r_cot_r, -r)), x, "tan")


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
