"""What the elementary functions are built from: the bits of a float, polynomials and sums that keep their error."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from ..staging.values import INT32, Value, call_llvm, emitter, lanewise, shuffle, staged, target, unify, where

FRACTION_BITS = {32: 23, 64: 52}
EXPONENT_BIAS = {32: 127, 64: 1023}


def float_bits(x: Value) -> Value:
    return x.viewed_as(ir.IntType(x.bits))


def multiply_add(a: Any, b: Any, c: Any) -> Value:
    """a * b + c, with one rounding if the processor can. Unlike the operators, it says which product to fuse."""
    return lanewise("fmuladd", a, b, c)


def at_least(x: Value, bound: float) -> Value:
    """Keeps NaN, and is one instruction on x86."""
    return where(x < bound, bound, x)


def at_most(x: Value, bound: float) -> Value:
    return where(x > bound, bound, x)


def flip_sign(x: Value, top_bit: Value) -> Value:
    """-x where the integer `top_bit` is negative, else x."""
    return (float_bits(x) ^ (top_bit & -(1 << x.bits - 1))).viewed_as(x.element)


def polynomial_at(x: Value, coefficients: Sequence[float]) -> Value:
    """Constant term first. Estrin's scheme keeps the chain of dependent instructions short."""
    terms: list[Any] = list(coefficients)
    while len(terms) > 3:
        pairs = [multiply_add(x, high, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return horner_at(x, terms)


def horner_at(x: Value, coefficients: Sequence[Any]) -> Value:
    """Constant term first, in the fewest instructions."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = multiply_add(x, total, coefficient)
    return total


def nearest_multiple(x: Value, step: float, offset: int = 0) -> tuple[Value, Value]:
    """The whole number n nearest to x / step, and an integer that ends with the bits of n + offset.

    Adding a number so large that its last place is 1 does the rounding. |n| is below 2**22, or 2**51 in float64.
    """
    shifter = 1.5 * 2 ** FRACTION_BITS[x.bits] + offset
    shifted = multiply_add(x, 1 / step, shifter)
    return shifted - shifter, float_bits(shifted)


def from_exponent(biased: Value, element: ir.Type) -> Value:
    """The power of 2 whose exponent field holds the last bits of `biased`."""
    return (biased << FRACTION_BITS[biased.bits]).viewed_as(element)


def leading_half(x: Value) -> Value:
    """x cut to half of its precision, so that the product of two such numbers is exact."""
    return (float_bits(x) & -(1 << FRACTION_BITS[x.bits] // 2 + 1)).viewed_as(x.element)


def product_and_error(left: Any, right: Any) -> tuple[Value, Value]:
    """The rounded product, and what it lacks."""
    a, b = unify(left, right)
    # Without the `contract` flag, so that every use sees the same rounding.
    product = Value(emitter().fmul(a.llvm, b.llvm))
    if target().has_fma:
        return product, lanewise("fma", a, b, -product)
    a_high, b_high = leading_half(a), leading_half(b)
    a_low, b_low = a - a_high, b - b_high
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def sum_and_error(larger: Any, smaller: Any) -> tuple[Value, Value]:
    """The rounded sum, and what it lacks. `larger` may also be 0."""
    a, b = (x.llvm for x in unify(larger, smaller))
    total = emitter().fadd(a, b)
    return Value(total), Value(emitter().fsub(b, emitter().fsub(total, a)))


def suits_avx512(x: Value) -> bool:
    """Whether the AVX-512 helpers can take x: a scalar, or 1, 2, 4, … whole registers."""
    return target().has_avx512 and (x.lanes == 1 or (x.lanes * x.bits >= 512 and x.lanes.bit_count() == 1))


def by_register(function: Callable[..., Value], *operands: Value) -> Value:
    """Apply a function that takes at most 512 bits of each operand."""
    if operands[0].lanes * operands[0].bits <= 512:
        return function(*operands)
    lanes = list(range(operands[0].lanes))
    halves = lanes[: len(lanes) // 2], lanes[len(lanes) // 2 :]
    low, high = (by_register(function, *(shuffle(x, x, half) for x in operands)) for half in halves)
    return shuffle(low, high, lanes)


def avx512_lookup(table: list[float], index: Value, element: ir.Type) -> Value:
    """The entry that the last bits of each lane of `index` number, from a table that fills two registers."""
    low, high = (staged(half, element).llvm for half in (table[: len(table) // 2], table[len(table) // 2 :]))
    name = f"llvm.x86.avx512.vpermi2var.{'ps' if index.bits == 32 else 'pd'}.512"
    return by_register(lambda part: Value(call_llvm(name, low.type, low, part.llvm, high)), index)


def avx512_instruction(name: str, *operands: Value, immediate: int | None = None) -> Value:
    """`scalef`, `getexp` or `getmant`."""
    first = operands[0]
    if first.lanes * first.bits > 512:
        return by_register(lambda *parts: avx512_instruction(name, *parts, immediate=immediate), *operands)
    precision = "s" if first.bits == 32 else "d"
    if first.lanes == 1:
        # The scalar forms work on the first lane of a short vector, and always have two operands.
        form, registers = f"s{precision}", [staged(x, x.element, 128 // x.bits).llvm for x in (first, operands[-1])]
    else:
        form, registers = f"p{precision}.512", [x.llvm for x in operands]
    every_lane, current_rounding = ir.IntType(max(first.lanes, 8))(-1), INT32(4)
    options = [*([] if immediate is None else [INT32(immediate)]), registers[0], every_lane, current_rounding]
    result = Value(call_llvm(f"llvm.x86.avx512.mask.{name}.{form}", registers[0].type, *registers, *options))
    return result.lane(0) if first.lanes == 1 else result
