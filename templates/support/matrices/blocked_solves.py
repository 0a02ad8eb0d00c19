"""Solves and inverses from the factors of a matrix of any size, a panel of right-hand sides at a time."""

from __future__ import annotations

from typing import Any

from ..layouts.buffers import Buffer
from ..layouts.points import Point
from ..staging.memory import advanced, counts, fewer, register_lanes, store
from ..staging.values import BOOL, INT64, Value, loop, staged, when, where
from .blocked_factors import copy_rows, exchange_rows, runs_between
from .squares import reflect, transpose_into
from .stacks import Factored, Triangle, each_matrix
from .substitution import BY_DIAGONAL, BY_NAN, BY_ONE, substitute
from .tiles import panels_over
from .vector_solves import solve_for_vector


class PanelSolver:
    def __init__(self, factors: Factored) -> None:
        self.factors, self.size = factors, staged(factors.size, INT64)
        self.how = where(factors.is_singular(), BY_NAN, BY_DIAGONAL)

    def solve(self, x: Value, row: Value, vectors: Value, first_given: Any = 0, first_wanted: Any = 0) -> None:
        """In place. The right side is 0 above the row `first_given`."""
        factors = self.factors
        for k in loop(0, self.size) if factors.is_pivoted and not factors.is_transposed else ():
            self._exchange(x, row, k, vectors)
        if factors.first:
            self._substitute(x, row, factors.first, first_given, vectors, backward=False)
        if factors.second:
            self._substitute(x, row, factors.second, first_wanted, vectors, backward=True)
        for k in loop(0, self.size) if factors.is_pivoted and factors.is_transposed else ():
            self._exchange(x, row, self.size - 1 - k, vectors)

    def _exchange(self, x: Value, row: Value, k: Value, vectors: Value) -> None:
        exchange_rows(x, row, k, self.factors.pivot(k).to(INT64), vectors * register_lanes(x.element.pointee))

    def _substitute(self, x: Value, row: Value, triangle: Triangle, start: Any, vectors: Value, backward: bool) -> None:
        how, strides = where(staged(triangle.is_unit, BOOL), BY_ONE, self.how), triangle.matrix.strides
        if self.factors.is_pivoted and self.factors.is_transposed:
            # The other copy of a symmetric factor is read along its rows.
            strides = [where(self.factors.is_symmetric, b, a) for a, b in (strides, strides[::-1])]
        substitute(x, row, (triangle.matrix.pointer, *strides), (start, self.size), vectors, how, backward)


def factored_solve_in_blocks(
    kernel: Any, p: Point, result: Buffer, stored: Buffer, right: Buffer, *, rank: int, form: str, transposed: bool
) -> None:
    if rank == 1:
        return solve_for_vector(kernel, p, result, stored, right, form, transposed)
    for x, matrix, b in each_matrix(p, (result, rank), (stored, 2), (right, rank)):
        solver = PanelSolver(Factored(matrix, form, transposed))
        copy_rows(*x.memory, *b.memory, *counts(x.rows, x.columns))
        for column, vectors in panels_over(x.columns, kernel.lanes):
            solver.solve(advanced(x.pointer, column), x.strides[0], vectors)


def factored_solve_for_points(
    kernel: Any,
    span: Any,
    result: Buffer,
    stored: Buffer,
    right: Buffer,
    panel: Buffer,
    *,
    rank: int,
    form: str,
    transposed: bool,
) -> None:
    """For a shared matrix. The vectors of all the points of `span` become the columns of panels."""
    if isinstance(span.count, int):
        return solve_for_vector(kernel, span.first_point(), result, stored, right, form, transposed)
    lanes, (x_row, b_row, count) = kernel.lanes, counts(result.point_stride, right.point_stride, span.count)
    for x, matrix, b in each_matrix(span.first_point(), (result, rank), (stored, 2), (right, rank)):
        kernel.stop_if_asked()
        solver = PanelSolver(Factored(matrix, form, transposed))
        for first, vectors in panels_over(count, lanes):
            row, points = vectors * lanes, fewer(vectors * lanes, count - first)
            transpose_into(panel.pointer, row, advanced(b.pointer, first * b_row), b_row, points, solver.size)
            solver.solve(panel.pointer, row, vectors)
            transpose_into(advanced(x.pointer, first * x_row), x_row, panel.pointer, row, solver.size, points)


def factored_inverse_in_blocks(kernel: Any, p: Point, result: Buffer, stored: Buffer, *, form: str) -> None:
    """The transpose of the inverse. Of a symmetric one, only the lower half is solved for."""
    for x, matrix in each_matrix(p, (result, 2), (stored, 2)):
        solver, (pointer, row) = PanelSolver(factors := Factored(matrix, form, transposed=True)), x.memory
        for column, vectors in panels_over(solver.size, kernel.lanes):
            top = where(factors.is_symmetric, column, 0)
            for i in loop(top, solver.size):
                for run in runs_between(pointer, column, column + vectors * kernel.lanes):
                    store(pointer, run + i * row, run.indices() == i)
            solver.solve(advanced(pointer, column), row, vectors, column, top)
        with when(factors.is_symmetric):
            reflect(pointer, row, solver.size, staged(0, BOOL), staged(0, BOOL))
