"""Products whose factors are rounded to bfloat16, and summed in float32.

Two consecutive terms share the 32 bits of one number, and one instruction multiplies and adds both. So these are the
usual tiles on half as many terms, once both factors have been copied as pairs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..layouts.points import SHARED
from ..staging.instructions import target
from ..staging.memory import Ramp, advanced, counts, fewer, load, more, parts_of, register_lanes, store
from ..staging.values import INT32, INT64, Value, call_llvm, loop, shuffle, staged, vector_of, when, where
from .terms import BFLOAT16, Terms
from .tiles import outlined


def to_bfloat16(first: Value, second: Value) -> Value:
    """Both vectors in one, each entry rounded to the nearest. A subnormal number becomes 0."""
    kind = vector_of(BFLOAT16, 2 * first.lanes)
    return Value(call_llvm("llvm.x86.avx512bf16.cvtne2ps2bf16.512", kind, second.llvm, first.llvm, is_pure=True))


class Pairs(Terms):
    """After an odd number of terms comes a 0."""

    in_number = 2

    def element_for(self, real: Any) -> Any:
        return INT32

    def along(self, matrix: Value, start: Any, k: Any, terms: Any, present: Value | None = None) -> Value:
        lanes = register_lanes(INT32)
        halves = (Terms.along(self, matrix, start, 2 * k + half, terms, present) for half in (0, lanes))
        return to_bfloat16(*halves).viewed_as(INT32)

    def across(self, read: Callable[[Any], Value], k: Any, terms: Any) -> Value:
        second = where(2 * k + 1 < terms, read(fewer(2 * k + 1, terms - 1)), 0)
        return interleaved_halves(to_bfloat16(read(2 * k), second))

    def reserve(self, kernel: Any) -> None:
        """All the products of a kernel take turns with one buffer."""
        points, lanes = kernel.block_points, kernel.lanes
        sizes = [points * pitch_of(self.numbers(matrix.inputs), lanes) for matrix in kernel.matrices]
        for outer in kernel.outer_sums:
            sizes.append(self.numbers(points) * sum(pitch_of(length, lanes) for length in outer.shape))
        most: Any = 1
        for size in sizes:
            most = more(most, size)
        self.copies = kernel.reserve(SHARED, (most,), INT32)

    def rows(self, a: Value, a_row: Value, rows: Value, terms: Value) -> tuple[Value, Value]:
        pitch = pitch_of(self.numbers(terms), register_lanes(INT32))
        pair_along(self.copies.pointer, pitch, a, a_row, rows, terms)
        return self.copies.pointer, pitch

    def columns(self, sides: list[tuple[Any, ...]], terms: Any) -> list[Value]:
        to, found = self.copies.pointer, []
        for a, a_row, columns in sides:
            pair_across(to, pitch := pitch_of(columns, register_lanes(INT32)), a, *counts(a_row, terms, columns))
            found += [to, pitch]
            to = advanced(to, pitch * self.numbers(terms))
        return found


def interleaved_halves(both: Value) -> Value:
    half = both.lanes // 2
    return shuffle(both, both, [lane + side for lane in range(half) for side in (0, half)]).viewed_as(INT32)


def pitch_of(numbers: Any, lanes: int) -> Value:
    """An odd number of vectors spreads the rows over the sets of the cache."""
    return (staged(parts_of(numbers, lanes), INT64) | 1) * lanes


@outlined
def pair_along(to: Value, to_row: Value, a: Value, a_row: Value, rows: Value, terms: Value) -> None:
    """Each row of A holds the terms of one sum."""
    lanes = register_lanes(INT32)
    whole = terms // (2 * lanes) * lanes
    for row in loop(0, rows):
        for k in loop(0, whole, lanes):
            halves = (load(a, Ramp(row * a_row + 2 * k + half, lanes)) for half in (0, lanes))
            store(to, Ramp(row * to_row + k, lanes), to_bfloat16(*halves).viewed_as(INT32))
        with when(2 * whole < terms):
            store(to, Ramp(row * to_row + whole, lanes), Pairs().along(a, row * a_row, whole, terms))


@outlined
def pair_across(to: Value, to_row: Value, a: Value, a_row: Value, terms: Value, columns: Value) -> None:
    """Each row of A, which has whole vectors, is one term of many sums."""
    lanes = register_lanes(INT32)

    def read(column: Value, term: Value) -> Value:
        return load(a, Ramp(term * a_row + column, lanes))

    for k in loop(0, parts_of(terms, 2)):
        for n in loop(0, columns, lanes):
            store(to, Ramp(k * to_row + n, lanes), Pairs().across(functools.partial(read, n), k, terms))


def allow_bfloat16(kernel: Any) -> None:
    """For the products with shared matrices, and their gradients, if the processor has the instruction."""
    if target().has_bfloat16:
        kernel.terms = Pairs()
