"""Solves for one vector, whose entries fill the lanes."""

from __future__ import annotations

import math
from typing import Any

from ..staging.memory import Ramp, interleaved, lanes_below, load, parts_of, register_lanes, store
from ..staging.values import BOOL, INT64, Value, Variable, loop, shuffle, staged, where
from .small_factors import exchange_in_lanes
from .squares import lines_of_square, load_square
from .stacks import Factored, MatrixView
from .tiles import outlined, pairwise_sum

#: Independent sums, which hide the latency of a multiply-add.
SUMS_OF_COLUMNS = 4


@outlined
def substitute_vector(
    x: Value, t: Value, row: Value, size: Value, is_unit: Value, above: Value, *, backward: bool, by_columns: bool
) -> None:
    """Solves in place with a lower triangle, or `backward` with an upper one, whose rows or columns lie in order."""
    element = x.element.pointee
    lanes = register_lanes(element)
    blocks, lane = parts_of(size, lanes), staged(list(range(lanes)), INT64)
    for turn in loop(0, blocks):
        first = (blocks - 1 - turn if backward else turn) * lanes
        sums = [Variable(staged(0, element, lanes)) for _ in range(SUMS_OF_COLUMNS if by_columns else lanes)]
        rows = lines_of_square(t, row, size, first, staged(0, INT64))
        for earlier in loop(0, turn):
            start = (blocks - 1 - earlier if backward else earlier) * lanes
            if by_columns:
                # Past the end, x holds zeros.
                for k, column in enumerate(load_square(t, row, size, start, first)):
                    sums[k % len(sums)].value += column * load(x, start + k)
            else:
                solved, mask = load(x, Ramp(start, lanes)), lanes_below(size - start, lanes) if backward else None
                for so_far, line in zip(sums, rows, strict=True):
                    so_far.value += load(t, line + start, mask) * solved
        terms, corner = [so_far.value for so_far in sums], load_square(t, row, size, first, first)
        if not by_columns:
            terms, corner = interleaved(terms), interleaved(corner)
        is_present, diagonal = lane < size - first, corner[0]
        for k in range(1, lanes):
            diagonal = where(lane == k, corner[k], diagonal)
        reciprocals = where(is_unit, 1, above / diagonal)
        rest = load(x, Ramp(first, lanes)) - pairwise_sum(terms)
        for k in range(lanes - 1, 0, -1) if backward else range(lanes - 1):
            scaled, is_later = rest * reciprocals, lane < k if backward else lane > k
            rest = where(is_later & (first + k < size), rest - corner[k] * shuffle(scaled, scaled, [k] * lanes), rest)
        store(x, Ramp(first, lanes), where(is_present, rest * reciprocals, 0))


def solve_for_vector(kernel: Any, x: MatrixView, factors: Factored, b: MatrixView) -> None:
    size, above = staged(x.rows, INT64), where(factors.is_singular(), math.nan, x.number(1))
    exchanges = where(factors.is_symmetric, 0, size)
    for run in kernel.along(x.rows):
        x[run, 0] = b[run, 0]
    for k in loop(0, exchanges) if factors.is_pivoted and not factors.is_transposed else ():
        exchange_in_lanes(x, k, factors.pivot(k), size)
    for triangle, backward in ((factors.first, False), (factors.second, True)):
        if triangle:
            options = {"backward": backward, "by_columns": triangle.matrix.is_transposed != backward}
            substitute_vector(x.pointer, *factors.stored.memory, size, staged(triangle.is_unit, BOOL), above, **options)
    for k in loop(0, exchanges) if factors.is_pivoted and factors.is_transposed else ():
        exchange_in_lanes(x, size - 1 - k, factors.pivot(size - 1 - k), size)
