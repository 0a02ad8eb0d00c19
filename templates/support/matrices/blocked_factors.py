"""Cholesky's and the LU factorisation of a matrix of any size, a panel of columns at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..functions.elementary import absolute, sqrt
from ..layouts.buffers import Buffer
from ..layouts.points import Point
from ..layouts.variants import ROUNDINGS_IN_PIVOT
from ..staging.memory import Ramp, advanced, counts, fewer, load, more, parts_of, register_lanes, store
from ..staging.values import BOOL, INT64, Value, Variable, loop, staged, when, where
from ..threads.teams import share_matrix
from .small_factors import cholesky_in_lanes, factors_in_lanes
from .small_stacks import SMALL_MATRIX, each_large_matrix
from .squares import reflect, spacing_of, symmetrise
from .substitution import BY_DIAGONAL, BY_ONE, eliminate_panel, substitute, take_off
from .tiles import TILE_ROWS, outlined, panels_over, share_of, widest_panel
from .transposing import transpose_squares


def runs_between(pointer: Value, start: Any, stop: Any) -> Iterator[Ramp]:
    """A loop over the whole vectors of a row that hold these columns."""
    lanes = register_lanes(pointer.element.pointee)
    return (Ramp(column, lanes) for column in loop(start & -lanes, stop, lanes))


@outlined
def rows_above(u: Value, row: Value, top: Value, panels: Value, part: Value, parts: Value) -> None:
    """Some of the whole `panels` of U from the column `top` on, down to that row."""
    width = widest_panel() * register_lanes(u.element.pointee)
    for k in loop(*share_of(panels, part, parts)):
        substitute(advanced(u, top + k * width), row, (u, *counts(1), row), (0, top), widest_panel(), BY_DIAGONAL)


@outlined
def finish_panel(u: Value, row: Value, top: Value, column: Value, stop: Value) -> None:
    """The columns of U from `column` to `stop`, from the row `top` on."""
    lanes, lower = register_lanes(u.element.pointee), (u, *counts(1), row)
    eliminate_panel(advanced(u, column), row, *lower, *counts(top, column, parts_of(stop - column, lanes), BY_DIAGONAL))
    for first in loop(column, stop, TILE_ROWS):
        left, last = first & -lanes, fewer(first + TILE_ROWS, stop)
        take_off(advanced(u, left), row, lower, first, last, parts_of(stop - left, lanes))
        for k in loop(first, last):
            root = sqrt(load(u, k * row + k))
            for run in runs_between(u, k, stop):
                store(u, run + k * row, where(run.indices() == k, root, load(u, run + k * row) * (1 / root)))
            for i in loop(k + 1, last):
                factor = load(u, k * row + i)
                for run in runs_between(u, i, stop):
                    store(u, run + i * row, load(u, run + i * row) - factor * load(u, run + k * row))


def upper_cholesky(kernel: Any, u: Value, row: Value, size: Value) -> None:
    """U with Uᵀ U = A, in place of the upper triangle of A. A team takes two panels at once."""
    width, panels = widest_panel() * kernel.lanes, 2 if kernel.variant.team else 1
    end, step = parts_of(size, kernel.lanes) * kernel.lanes, panels * width
    # The first panel has the least to do, so it is the narrow one.
    for start in loop(end - parts_of(end, step) * step, end, step):
        kernel.stop_if_asked()
        top = more(start, 0)
        with when(top > 0):
            share_matrix(kernel, top * top, step, rows_above, u, row, top, panels)
        for column in loop(start, start + step, width):
            with when(column + width > 0):
                finish_panel(u, row, top, more(column, 0), fewer(column + width, size))


def exchange_rows(x: Value, row: Value, k: Value, other: Value, columns: Any) -> None:
    """Unless the `other` comes no later."""
    with when(other > k):
        for run in runs_between(x, 0, columns):
            upper, lower = load(x, run + k * row), load(x, run + other * row)
            store(x, run + k * row, lower)
            store(x, run + other * row, upper)


@outlined
def pivoted_lu(a: Value, row: Value, size: Value) -> None:
    """L and U in place of A, and the pivots in the row after them."""
    element, one = a.element.pointee, staged(1, INT64)
    lanes = register_lanes(element)
    for column, vectors in panels_over(size, lanes):
        stop = fewer(column + vectors * lanes, size)
        with when(column > 0):
            substitute(advanced(a, column), row, (a, row, one), (0, column), vectors, BY_ONE)
            take_off(advanced(a, column), row, (a, row, one), column, size, vectors)
        for k in loop(column, stop):
            largest, chosen = Variable(absolute(load(a, k * row + k))), Variable(k)
            for i in loop(k + 1, size):
                magnitude = absolute(load(a, i * row + k))
                chosen.value = where(magnitude > largest.value, i, chosen.value)
                largest.value = where(magnitude > largest.value, magnitude, largest.value)
            store(a, size * row + k, chosen.value)
            exchange_rows(a, row, k, chosen.value, size)
            pivot, own = load(a, k * row + k), Ramp(k & -lanes, lanes)
            line, is_pivot, is_right = load(a, own + k * row), own.indices() == k, own.indices() > k
            for i in loop(k + 1, size):
                entry, before = load(a, i * row + k), load(a, own + i * row)
                ratio = where(entry == 0, 0, entry / pivot)
                store(a, own + i * row, where(is_right, before - ratio * line, where(is_pivot, ratio, before)))
                for run in runs_between(a, own.start + lanes, stop):
                    store(a, run + i * row, load(a, run + i * row) - ratio * load(a, run + k * row))


@outlined
def copy_rows(result: Value, r_row: Value, source: Value, s_row: Value, rows: Value, columns: Value) -> None:
    for i in loop(0, rows):
        for run in runs_between(source, 0, columns):
            store(result, run + i * r_row, load(source, run + i * s_row))


def cholesky_in_blocks(kernel: Any, p: Point, result: Buffer, operand: Buffer) -> None:
    """The lower factor of the symmetric part. It holds NaN if that is not positive definite."""
    for factor, matrix in each_large_matrix(kernel, p, cholesky_in_lanes, (result, 2), (operand, 2)):
        size, yes = staged(matrix.rows, INT64), staged(1, BOOL)
        symmetrise(size, *factor.memory, *matrix.memory)
        upper_cholesky(kernel, *factor.memory, size)
        reflect(*factor.memory, size, yes, yes)


def factors_in_blocks(kernel: Any, p: Point, result: Buffer, operand: Buffer, *cholesky: Buffer) -> None:
    """Cholesky's if the matrix is symmetric and clearly definite, and else LU. The model may have the first anyway."""
    operands = [(buffer, 2) for buffer in (result, operand, *cholesky)]
    for factors, matrix, *known in each_large_matrix(kernel, p, factors_in_lanes, *operands):
        size, is_done = staged(matrix.rows, INT64), Variable(staged(0, BOOL))
        with when(size > SMALL_MATRIX), when(symmetrise(size, *factors.memory, *matrix.memory) != 0):
            if known:
                transpose_squares(
                    factors.pointer, known[0].pointer, factors.strides[0], known[0].strides[0], size, size
                )
            else:
                upper_cholesky(kernel, *factors.memory, size)
            is_done.value = 1
            for k in loop(0, size):
                least = matrix[k, k] * (ROUNDINGS_IN_PIVOT * spacing_of(result.pointer))
                is_done.value &= factors[k, k] * factors[k, k] > least
                factors[size, k] = -1
            reflect(*factors.memory, size, staged(1, BOOL), staged(0, BOOL))
        with when(~is_done.value):
            copy_rows(*factors.memory, *matrix.memory, size, size)
            pivoted_lu(*factors.memory, size)
