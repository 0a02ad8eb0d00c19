"""Small dense factorisations, in place and free of branches, so that each lane can hold a matrix of its own."""

from __future__ import annotations

import math
from typing import Any

from ..functions.elementary import absolute, log, sqrt
from ..layouts.buffers import Buffer
from ..layouts.points import Point
from ..staging.memory import counted
from ..staging.values import Value, Variable, staged, where


def row_entries(kernel: Any, buffer: Buffer) -> Any:
    """A loop over the rest of an index whose first axis is given."""
    return [()] if len(buffer.shape) == 1 else ((column,) for column in kernel.along(buffer.shape[1]))


def eliminate(kernel: Any, p: Point, matrix: Buffer, *sides: Buffer) -> Value:
    """Make `matrix` upper triangular by row operations with pivoting, done to `sides` too. Gives their sign."""
    size, parity = matrix.shape[0], Variable(staged(1, matrix.element, p.lanes))
    for k in counted(0, size):
        for i in counted(k + 1, size):
            is_larger = absolute(matrix[p, i, k]) > absolute(matrix[p, k, k])
            parity.value = where(is_larger, -parity.value, parity.value)
            for buffer in (matrix, *sides):
                for rest in row_entries(kernel, buffer):
                    upper, lower = buffer[p, k, *rest], buffer[p, i, *rest]
                    buffer[p, k, *rest] = where(is_larger, lower, upper)
                    buffer[p, i, *rest] = where(is_larger, upper, lower)
        for i in counted(k + 1, size):
            ratio = where(matrix[p, i, k] == 0, 0, matrix[p, i, k] / matrix[p, k, k])
            for buffer in (matrix, *sides):
                for rest in row_entries(kernel, buffer):
                    buffer[p, i, *rest] -= ratio * buffer[p, k, *rest]
    return parity.value


def solve_in_place(kernel: Any, p: Point, right: Buffer, matrix: Buffer) -> None:
    size = matrix.shape[0]
    eliminate(kernel, p, matrix, right)
    for from_end in counted(0, size):
        k = size - 1 - from_end
        inverse = 1 / matrix[p, k, k]
        for rest in row_entries(kernel, right):
            right[p, k, *rest] = solved = right[p, k, *rest] * inverse
            for i in counted(0, k):
                right[p, i, *rest] -= matrix[p, i, k] * solved


def logdet_in_place(kernel: Any, p: Point, result: Buffer, matrix: Buffer) -> None:
    parity = Variable(eliminate(kernel, p, matrix))
    total = Variable(staged(0, matrix.element, p.lanes))
    for k in counted(0, matrix.shape[0]):
        pivot = matrix[p, k, k]
        parity.value = where(pivot == 0, 0, where(pivot < 0, -parity.value, parity.value))
        total.value += log(absolute(pivot))
    result[p] = where(parity.value < 0, math.nan, total.value)


def cholesky_in_place(kernel: Any, p: Point, factor: Buffer, matrix: Buffer) -> None:
    """The lower factor of the symmetric part of `matrix`. It holds NaN if that is not positive definite."""
    for i in counted(0, matrix.shape[0]):
        for j in counted(0, i + 1):
            rest = Variable(staged((matrix[p, i, j] + matrix[p, j, i]) * 0.5, matrix.element, p.lanes))
            for k in counted(0, j):
                rest.value -= factor[p, i, k] * factor[p, j, k]
            factor[p, i, j] = where(kernel.index(i) == j, sqrt(rest.value), rest.value / factor[p, j, j])
        for j in counted(i + 1, matrix.shape[0]):
            factor[p, i, j] = 0
