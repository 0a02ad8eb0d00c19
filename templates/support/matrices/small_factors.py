"""Small dense factorisations, free of branches, so that each lane can hold a matrix of its own."""

from __future__ import annotations

import math
from typing import Any

from ..functions.elementary import absolute, sqrt
from ..layouts.buffers import Buffer
from ..layouts.points import Point
from ..staging.memory import as_index, counted, more
from ..staging.values import INT64, Value, Variable, staged, where
from .stacks import Factored, MatrixView, Triangle, each_matrix


def cholesky_in_lanes(kernel: Any, p: Point, result: Buffer, operand: Buffer) -> None:
    """The lower factor of the symmetric part. It holds NaN if that is not positive definite."""
    for factor, matrix in each_matrix(p, (result, 2), (operand, 2)):
        for i in counted(0, matrix.rows):
            for j in counted(0, i + 1):
                rest = Variable(factor.number((matrix[i, j] + matrix[j, i]) * 0.5))
                for k in counted(0, j):
                    rest.value -= factor[i, k] * factor[j, k]
                factor[i, j] = where(as_index(i) == j, sqrt(rest.value), rest.value / factor[j, j])
            for j in counted(i + 1, matrix.rows):
                factor[i, j] = 0


def copy_entries(result: MatrixView, source: MatrixView) -> None:
    for i in counted(0, source.rows):
        for j in counted(0, source.columns):
            result[i, j] = source[i, j]


def exchange_in_lanes(matrix: MatrixView, k: Any, pivot: Value, size: Any) -> None:
    """Row k for the row `pivot`. Fixed rows can stay in registers, and lanes can differ, so both try each row."""
    if pivot.lanes == 1 and not isinstance(k, int):
        other = more(pivot.to(INT64), k)
        for j in counted(0, matrix.columns):
            matrix[k, j], matrix[other, j] = matrix[other, j], matrix[k, j]
        return
    for i in counted(k + 1, size):
        is_chosen = pivot == as_index(i).to(pivot.element)
        for j in counted(0, matrix.columns):
            upper, lower = matrix[k, j], matrix[i, j]
            matrix[k, j], matrix[i, j] = where(is_chosen, lower, upper), where(is_chosen, upper, lower)


def factors_in_lanes(kernel: Any, p: Point, result: Buffer, operand: Buffer, *_: Buffer) -> None:
    """LU with partial pivoting."""
    for factors, matrix in each_matrix(p, (result, 2), (operand, 2)):
        size = matrix.rows
        copy_entries(factors, matrix)
        for k in counted(0, size):
            largest, pivot = Variable(absolute(factors[k, k])), Variable(factors.number(kernel.real(k)))
            for i in counted(k + 1, size):
                is_larger = absolute(factors[i, k]) > largest.value
                largest.value = where(is_larger, absolute(factors[i, k]), largest.value)
                pivot.value = where(is_larger, kernel.real(i), pivot.value)
            factors[size, k] = pivot.value
            exchange_in_lanes(factors, k, pivot.value, size)
            for i in counted(k + 1, size):
                factors[i, k] = ratio = where(factors[i, k] == 0, 0, factors[i, k] / factors[k, k])
                for j in counted(k + 1, size):
                    factors[i, j] -= ratio * factors[k, j]


def substitute_in_lanes(x: MatrixView, triangle: Triangle, above: Value, backward: bool) -> None:
    """Solves with a triangle, or `backward` with its transpose. `above` is 1, or NaN to spoil the solution."""
    matrix, size = triangle.matrix.transposed() if backward else triangle.matrix, x.rows
    for turn in counted(0, size):
        i = size - 1 - turn if backward else turn
        # Only the blocked factorisation ever leaves out the pivoting, so here L is sure to have a unit diagonal.
        reciprocal = 1 if triangle.is_unit is not False else above / matrix[i, i]
        for j in counted(0, x.columns):
            rest = Variable(x[i, j])
            for earlier in counted(0, turn):
                k = size - 1 - earlier if backward else earlier
                rest.value -= matrix[i, k] * x[k, j]
            x[i, j] = rest.value * reciprocal


def solve_view_in_lanes(x: MatrixView, factors: Factored) -> None:
    size, above = factors.size, where(factors.is_singular(), math.nan, staged(1, x.buffer.element))
    for k in counted(0, size) if factors.is_pivoted and not factors.is_transposed else ():
        exchange_in_lanes(x, k, factors.pivot(k), size)
    for triangle, backward in ((factors.first, False), (factors.second, True)):
        if triangle:
            substitute_in_lanes(x, triangle, above, backward)
    for k in counted(0, size) if factors.is_pivoted and factors.is_transposed else ():
        exchange_in_lanes(x, size - 1 - k, factors.pivot(size - 1 - k), size)


def factored_solve_in_lanes(
    kernel: Any, p: Point, result: Buffer, stored: Buffer, right: Buffer, *, rank: int, form: str, transposed: bool
) -> None:
    for x, matrix, b in each_matrix(p, (result, rank), (stored, 2), (right, rank)):
        copy_entries(x, b)
        solve_view_in_lanes(x, Factored(matrix, form, transposed))


def factored_inverse_in_lanes(kernel: Any, p: Point, result: Buffer, stored: Buffer, *, form: str) -> None:
    """The transpose of the inverse."""
    for x, matrix in each_matrix(p, (result, 2), (stored, 2)):
        for i in counted(0, x.rows):
            for j in counted(0, x.rows):
                x[i, j] = (as_index(i) == j).to(result.element)
        solve_view_in_lanes(x, Factored(matrix, form, transposed=True))
