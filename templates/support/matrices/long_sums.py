"""Float32 sums of many terms, which are added a part at a time and gathered in float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ..layouts.variants import TERMS_IN_PART
from ..staging.memory import Ramp, advanced, fewer, load, parts_of, pointer_to, register_lanes, store
from ..staging.values import BOOL, FLOAT64, Value, Variable, emitter, loop, staged, where
from .tiles import TILE_ROWS, balanced_cuts, outlined, panel_product, widest_panel

#: The tiles whose float64 totals are kept at once, and the parts of a panel that fit a core's cache twice over.
TILES_IN_BAND, PARTS_IN_STRETCH = 16, 3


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
    """C = A B for one panel of B, as `panel_product` has it. A stretch of B stays in the cache for a band of tiles."""
    lanes, most_rows = register_lanes(c.element.pointee), TILES_IN_BAND * TILE_ROWS
    totals = pointer_to(emitter().alloca(ir.ArrayType(FLOAT64, most_rows * widest_panel() * lanes)), FLOAT64)
    parts = parts_of(inner, TERMS_IN_PART)
    for band, band_rows in balanced_cuts(rows, most_rows):
        tiles = parts_of(band_rows, TILE_ROWS)
        for stretch in loop(0, stretches := parts_of(parts, PARTS_IN_STRETCH)):
            for offset, height in balanced_cuts(band_rows, TILE_ROWS):
                first, tile = band + offset, advanced(c, (band + offset) * c_row)
                for start, terms in balanced_cuts(inner, TERMS_IN_PART, None, stretch, stretches):
                    left, right = advanced(a, first * a_row + start * a_inner), advanced(b, start * b_row)
                    if prefetcher:
                        ahead = (
                            advanced(prefetcher[0], prefetcher[1] * (first // TILE_ROWS * inner + start)),
                            prefetcher[1],
                        )
                    else:
                        # Each tile fetches its share of the same part of the next stretch.
                        pace = parts_of(vectors * lanes, tiles) * where(b_row < 0, -1, 1)
                        skipped = PARTS_IN_STRETCH * TERMS_IN_PART * b_row + offset // TILE_ROWS * pace * terms
                        ahead = advanced(right, skipped), pace
                    factors = left, a_row, a_inner, right, b_row
                    panel_product(tile, c_row, *factors, height, terms, vectors, staged(0, BOOL), *ahead)
                    for row in loop(0, height):
                        for n in loop(0, vectors):
                            own = Ramp(row * c_row + n * lanes, lanes)
                            kept = Ramp(((offset + row) * vectors + n) * lanes, lanes)
                            total = where(start > 0, load(totals, kept), 0) + load(tile, own).to(FLOAT64)
                            store(totals, kept, total)
                            store(tile, own, total)


def set_panel(*arguments: Value, prefetcher: tuple[Value, ...] = (), is_long: bool) -> None:
    """C = A B for one panel of B."""
    if is_long:
        long_panel_product(*arguments, *prefetcher)
    else:
        panel_product(*arguments, staged(0, BOOL), *prefetcher)
