"""Noise that is a pure function of a counter and a seed: Philox4x32-10, and for normals Box and Muller's transform.

Philox is from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

from __future__ import annotations

import math

from llvmlite import ir

from ..staging.values import FLOAT32, INT32, Value, emitter, shuffle, staged, unify
from .coefficients import HALF_TURN_COS_TERMS, HALF_TURN_SIN_TERMS, LOG_TERMS
from .elementary import normal_log_parts, sqrt
from .floats import FRACTION_BITS, at_most, flip_sign, float_bits, horner_at, multiply_add

PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def upper_word(x: Value) -> Value:
    a, shift = unify(x, 32)
    return Value(emitter().lshr(a.llvm, shift.llvm))


def philox(counter: list[Value], key: list[Value]) -> list[Value]:
    """Four random words from a counter of four and a key of two.

    A word is the lower half of an int64 lane, whose upper half means nothing. The processor's widening multiply reads
    just that half, so the rounds move nothing between lanes. Scalars stay scalar until they meet a vector.
    """
    a, b, c, d = counter
    for _ in range(10):
        first, second = ((word & 0xFFFFFFFF) * factor for word, factor in zip((a, c), PHILOX_MULTIPLIERS, strict=True))
        a, b, c, d = upper_word(second) ^ (b ^ key[0]), second, upper_word(first) ^ (d ^ key[1]), first
        key = [word + step for word, step in zip(key, PHILOX_KEY_STEPS, strict=True)]
    return [a, b, c, d]


def box_muller(uniform: Value, angle_bits: Value) -> list[Value]:
    """Two normals from a number in (0, 2**bits] and a random integer, of which it reads the sign and fraction bits."""
    bits, element = uniform.bits, uniform.element
    m, k = normal_log_parts(uniform, scale=bits)
    s = (m - 1) / (m + 1)
    series = horner_at(s * s, [-4, *(-2 * term for term in LOG_TERMS[bits])])
    # A uniform that rounded up to 1 gets the mean of the squares that it stands for, not a radius of 0.
    square = multiply_add(s, series, multiply_add(k, 2 * math.log(2), 2.0 ** -(FRACTION_BITS[bits] + 2)))
    # The sign of the radius picks a half of the circle. An odd last bit centres the angles, off the axes.
    radius = flip_sign(sqrt(square), angle_bits)
    one_to_two = (angle_bits & (1 << FRACTION_BITS[bits]) - 1) | (float_bits(staged(1, element)) | 1)
    t = one_to_two.viewed_as(element) - 1.5
    t_squared = t * t
    return [
        radius * horner_at(t_squared, HALF_TURN_COS_TERMS[bits]),
        radius * (t * horner_at(t_squared, HALF_TURN_SIN_TERMS[bits])),
    ]


def from_unsigned(x: Value, element: ir.Type) -> Value:
    return Value(emitter().uitofp(x.llvm, staged(0, element, x.lanes).llvm.type))


def packed_words(words: Value) -> Value:
    """The lower halves as int32 lanes."""
    if words.lanes < 4:
        return words.to(INT32)
    # LLVM truncates each register apart and then joins them, where one permutation of the two is enough.
    lanes = list(range(words.lanes))
    halves = lanes[: len(lanes) // 2], lanes[len(lanes) // 2 :]
    low, high = (shuffle(words, words, half).viewed_as(INT32) for half in halves)
    return shuffle(low, high, [2 * lane for lane in lanes])


def joined_words(words: list[Value]) -> list[Value]:
    return [(high << 32) | (low & 0xFFFFFFFF) for high, low in (words[:2], words[2:])]


def normals_from_words(words: list[Value], element: ir.Type) -> list[Value]:
    """Four float32 normals, which reach beyond 7 standard deviations, or two float64 ones, which reach beyond 9."""
    if element != FLOAT32:
        radius_bits, angle_bits = joined_words(words)
        return box_muller(from_unsigned(radius_bits | 1, element), angle_bits)
    normals = []
    for radius_bits, angle_bits in (map(packed_words, words[:2]), map(packed_words, words[2:])):
        # The 8 bits that the angle leaves unused lead the fraction, which tells only far out in the tail.
        fraction = ((angle_bits & 0x7FFFFFFF) | 1).to(element)
        normals += box_muller(multiply_add(fraction, 2.0**-31, from_unsigned(radius_bits, element)), angle_bits)
    return normals


def uniforms_from_words(words: list[Value], element: ir.Type) -> list[Value]:
    """Four float32 numbers from 32 bits each, or two float64 ones from 64. Small ones keep their last bits."""
    integers = list(map(packed_words, words)) if element == FLOAT32 else joined_words(words)
    bits = integers[0].bits
    below_one = 1 - 2.0 ** -(FRACTION_BITS[bits] + 1)
    return [at_most(from_unsigned(integer | 1, element) * 2.0**-bits, below_one) for integer in integers]


def random_words(row: Value, block: Value, stream: int, seed: Value) -> list[Value]:
    """`row` (below 2**64) and `block` (below 2**56) are int64, and either may be a vector. `stream` is below 256."""
    # With this order, if one of row and block is a scalar and the other is fixed in a loop, then the first two rounds
    # leave no vector multiply inside it.
    counter = [row, upper_word(block) | stream << 24, block, upper_word(row)]
    return philox(counter, [seed, upper_word(seed)])


def standard_normals(row: Value, block: Value, stream: int, seed: Value, element: ir.Type) -> list[Value]:
    """Independent N(0, 1) values: four in float32, two in float64."""
    return normals_from_words(random_words(row, block, stream, seed), element)


def standard_uniforms(row: Value, block: Value, stream: int, seed: Value, element: ir.Type) -> list[Value]:
    """As many independent values that are uniform between 0 and 1, and are neither."""
    return uniforms_from_words(random_words(row, block, stream, seed), element)
