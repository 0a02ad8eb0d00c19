"""Solves and inverses from the factors of a matrix of any size, a panel of right-hand sides at a time."""

from __future__ import annotations

from typing import Any

from ..layouts.buffers import Buffer
from ..layouts.points import Point
from ..staging.memory import advanced, counts, fewer, register_lanes, store
from ..staging.values import BOOL, INT64, Value, Variable, loop, staged, when, where
from ..threads.teams import share_matrix
from .blocked_factors import copy_rows, exchange_rows, runs_between
from .small_factors import factored_inverse_in_lanes, factored_solve_in_lanes
from .small_stacks import each_large_matrix
from .squares import reflect
from .stacks import Factored, Triangle, each_matrix, factored_logdet_in_lanes, set_logdet
from .substitution import BY_DIAGONAL, BY_NAN, BY_ONE, NOT_SOLVING, substitute
from .tiles import outlined, panels_over
from .transposing import transpose_squares
from .vector_solves import solve_for_vector

#: What the right side is: any, or the identity, of whose solution all is wanted or only the lower half.
ANY_SIDE, IDENTITY, HALF_OF_INVERSE = range(3)


@outlined
def solve_panels(x: Value, row: Value, columns: Value, size: Value, side: Value, t: Value, *others: Value) -> None:
    """In place, forward with one triangle of `t` and backward with another. Each has two strides and a divisor.

    The panels are dealt to the parts back and forth, since those of an inverse get ever shorter.
    """
    lanes, (part, parts), turn = register_lanes(x.element.pointee), others[-2:], Variable(staged(0, INT64))
    for column, vectors in panels_over(columns, lanes):
        with when(fewer(turn.value, 2 * parts - 1 - turn.value) == part):
            first_given, first_wanted = where(side == ANY_SIDE, 0, column), where(side == HALF_OF_INVERSE, column, 0)
            for i in loop(where(side == ANY_SIDE, size, first_wanted), size):
                for run in runs_between(x, column, column + vectors * lanes):
                    store(x, run + i * row, run.indices() == i)
            for start, (*strides, how), backward in (
                (first_given, others[:3], False),
                (first_wanted, others[3:6], True),
            ):
                with when(how != NOT_SOLVING):
                    substitute(advanced(x, column), row, (t, *strides), (start, size), vectors, how, backward)
        turn.value = where(turn.value + 1 == 2 * parts, 0, turn.value + 1)


class BlockedSolver:
    def __init__(self, kernel: Any, factors: Factored) -> None:
        self.kernel, self.factors, self.size = kernel, factors, staged(factors.size, INT64)
        self.how = where(factors.is_singular(), BY_NAN, BY_DIAGONAL)

    def solve(self, x: Value, row: Value, columns: Any, side: Any = ANY_SIDE) -> None:
        """In place."""
        factors, size = self.factors, self.size
        exchanges = where(factors.is_symmetric, 0, size)
        for k in loop(0, exchanges) if factors.is_pivoted and not factors.is_transposed else ():
            exchange_rows(x, row, k, factors.pivot(k).to(INT64), columns)
        triangles = factors.stored.pointer, *self._described(factors.first), *self._described(factors.second)
        share_matrix(self.kernel, size * size // 3, columns, solve_panels, x, row, columns, size, side, *triangles)
        for k in loop(0, exchanges) if factors.is_pivoted and factors.is_transposed else ():
            exchange_rows(x, row, size - 1 - k, factors.pivot(size - 1 - k).to(INT64), columns)

    def _described(self, triangle: Triangle | None) -> list[Any]:
        if not triangle:
            return [0, 0, NOT_SOLVING]
        strides = triangle.matrix.strides
        if self.factors.is_pivoted and self.factors.is_transposed:
            # The other copy of a symmetric factor is read along its rows.
            strides = [where(self.factors.is_symmetric, b, a) for a, b in (strides, strides[::-1])]
        return [*strides, where(staged(triangle.is_unit, BOOL), BY_ONE, self.how)]


def factored_solve_in_blocks(
    kernel: Any, p: Point, result: Buffer, stored: Buffer, right: Buffer, *, rank: int, form: str, transposed: bool
) -> None:
    operands, options = (
        ((result, rank), (stored, 2), (right, rank)),
        {"rank": rank, "form": form, "transposed": transposed},
    )
    for x, matrix, b in each_large_matrix(kernel, p, factored_solve_in_lanes, *operands, **options):
        if rank == 1:
            solve_for_vector(kernel, x, Factored(matrix, form, transposed), b)
        else:
            copy_rows(*x.memory, *b.memory, *counts(x.rows, x.columns))
            BlockedSolver(kernel, Factored(matrix, form, transposed)).solve(*x.memory, x.columns)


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
        point = span.first_point()
        return factored_solve_in_blocks(
            kernel, point, result, stored, right, rank=rank, form=form, transposed=transposed
        )
    lanes, (x_row, b_row, count) = kernel.lanes, counts(result.point_stride, right.point_stride, span.count)
    for x, matrix, b in each_matrix(span.first_point(), (result, rank), (stored, 2), (right, rank)):
        kernel.stop_if_asked()
        solver = BlockedSolver(kernel, Factored(matrix, form, transposed))
        for first, vectors in panels_over(count, lanes):
            row, points = vectors * lanes, fewer(vectors * lanes, count - first)
            transpose_squares(panel.pointer, advanced(b.pointer, first * b_row), row, b_row, solver.size, points)
            solver.solve(panel.pointer, row, row)
            transpose_squares(advanced(x.pointer, first * x_row), panel.pointer, x_row, row, points, solver.size)


def factored_inverse_in_blocks(kernel: Any, p: Point, result: Buffer, stored: Buffer, *, form: str) -> None:
    """The transpose of the inverse. Of a symmetric one, only the lower half is solved for."""
    for x, matrix in each_large_matrix(kernel, p, factored_inverse_in_lanes, (result, 2), (stored, 2), form=form):
        solver = BlockedSolver(kernel, factors := Factored(matrix, form, transposed=True))
        solver.solve(*x.memory, solver.size, where(factors.is_symmetric, HALF_OF_INVERSE, IDENTITY))
        with when(factors.is_symmetric):
            reflect(*x.memory, solver.size, staged(0, BOOL), staged(0, BOOL))


def factored_logdet_in_blocks(kernel: Any, p: Point, result: Buffer, stored: Buffer, *, form: str) -> None:
    for answer, matrix in each_large_matrix(kernel, p, factored_logdet_in_lanes, (result, 0), (stored, 2), form=form):
        set_logdet(kernel, answer, Factored(matrix, form))
