"""Float32 sums of many terms, which are added a part at a time and gathered in float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ..layouts.variants import TERMS_IN_PART
from ..staging.memory import Ramp, advanced, fewer, load, pointer_to, register_lanes, store
from ..staging.values import BOOL, FLOAT64, Value, Variable, emitter, loop, staged, where
from .tiles import TILE_ROWS, balanced_cuts, outlined, panel_product, widest_panel


def in_parts(
    terms: Value, sums_of: Callable[[Any, Value], list[Value]], count: int, lanes: int, chains: int = 1
) -> list[Value]:
    """The `count` vectors of `sums_of(0, terms)`, which deals the terms out to so many `chains` of additions."""
    totals = [Variable(staged(0, FLOAT64, lanes)) for _ in range(count)]
    for start in loop(0, terms, TERMS_IN_PART * chains):
        parts = sums_of(start, fewer(start + TERMS_IN_PART * chains, terms))
        for total, part in zip(totals, parts, strict=True):
            total.value += part.to(FLOAT64)
    return [total.value.to(part.element) for total, part in zip(totals, parts, strict=True)]


@outlined
def long_panel_product(
    c: Value,
    c_row: Value,
    a: Value,
    a_row: Value,
    a_inner: Value,
    b: Value,
    b_row: Value,
    rows: Value,
    inner: Value,
    vectors: Value,
    *prefetcher: Value,
) -> None:
    """C = A B for one panel of B, as `panel_product` has it."""
    lanes = register_lanes(c.element.pointee)
    totals = pointer_to(emitter().alloca(ir.ArrayType(FLOAT64, TILE_ROWS * widest_panel() * lanes)), FLOAT64)
    for first, height in balanced_cuts(rows, TILE_ROWS):
        tile = advanced(c, first * c_row)
        for start, terms in balanced_cuts(inner, TERMS_IN_PART):
            left, right = advanced(a, first * a_row + start * a_inner), advanced(b, start * b_row)
            ahead = (
                (advanced(prefetcher[0], prefetcher[1] * (first // TILE_ROWS * inner + start)), prefetcher[1])
                if prefetcher
                else ()
            )
            factors = left, a_row, a_inner, right, b_row
            panel_product(tile, c_row, *factors, height, terms, vectors, staged(0, BOOL), *ahead)
            for row in loop(0, height):
                for n in loop(0, vectors):
                    own, kept = Ramp(row * c_row + n * lanes, lanes), Ramp((row * vectors + n) * lanes, lanes)
                    total = where(start > 0, load(totals, kept), 0) + load(tile, own).to(FLOAT64)
                    store(totals, kept, total)
                    store(tile, own, total)


def set_panel(*arguments: Value, prefetcher: tuple[Value, ...] = (), is_long: bool) -> None:
    """C = A B for one panel of B."""
    if is_long:
        long_panel_product(*arguments, *prefetcher)
    else:
        panel_product(*arguments, staged(0, BOOL), *prefetcher)
