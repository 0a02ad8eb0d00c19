"""The matrices of a stack, one at a time, and the triangles that a factored matrix is the product of."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..functions.elementary import absolute, log
from ..layouts.buffers import Buffer
from ..layouts.points import Point
from ..staging.memory import advanced, counted, counts
from ..staging.values import BOOL, FLOAT64, Value, Variable, loop, staged, where


class MatrixView:
    """The matrix at a `place` in a buffer's stack. A vector is a matrix of one column."""

    def __init__(self, buffer: Buffer, point: Point, place: tuple[Any, ...], is_transposed: bool = False) -> None:
        self.buffer, self.point, self.place, self.is_transposed = buffer, point, place, is_transposed
        self.rank = len(buffer.shape) - len(place)
        self.rows, self.columns = (*buffer.shape[len(place) :], 1, 1)[:2]

    def transposed(self) -> MatrixView:
        return MatrixView(self.buffer, self.point, self.place, not self.is_transposed)

    def _key(self, entry: tuple[Any, Any]) -> tuple[Any, ...]:
        return self.point, *self.place, *(entry[::-1] if self.is_transposed else entry)[: self.rank]

    def __getitem__(self, entry: tuple[Any, Any]) -> Value:
        return self.buffer[self._key(entry)]

    def __setitem__(self, entry: tuple[Any, Any], number: Any) -> None:
        self.buffer[self._key(entry)] = number

    def number(self, value: Any) -> Value:
        """In the type of its entries, and in the lanes of its point."""
        return staged(value, self.buffer.element, self.point.lanes)

    @property
    def pointer(self) -> Value:
        return advanced(self.buffer.pointer, self.buffer.offset(self.point, (*self.place, *[0] * self.rank)))

    @property
    def strides(self) -> list[Value]:
        """In the wide layout, the distances between its rows and between its columns."""
        return counts(self.buffer.strides[len(self.place)], 1)[:: -1 if self.is_transposed else 1]

    @property
    def memory(self) -> tuple[Value, Value]:
        return self.pointer, self.strides[0]


def places_in(stack: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    if not stack:
        yield ()
        return
    for k in [0] if isinstance(stack[0], int) and stack[0] == 1 else loop(0, stack[0]):
        yield from ((k, *rest) for rest in places_in(stack[1:]))


def each_matrix(p: Point, *operands: tuple[Buffer, int]) -> Iterator[list[MatrixView]]:
    """A loop over the stack of the first buffer, against which the others broadcast. Each comes with its own rank."""
    stacks = [buffer.shape[: len(buffer.shape) - rank] for buffer, rank in operands]
    for place in places_in(stacks[0]):
        views = []
        for (buffer, _), stack in zip(operands, stacks, strict=True):
            axes = zip(place[len(place) - len(stack) :], stack, strict=True)
            views.append(MatrixView(buffer, p, tuple(0 if isinstance(n, int) and n == 1 else k for k, n in axes)))
        yield views


class Triangle(NamedTuple):
    """The lower triangle of a matrix. If it `is_unit`, ones stand in for its diagonal."""

    matrix: MatrixView
    is_unit: Any = False


class Factored:
    """A matrix as Pᵀ · `first` · `second`ᵀ, of which a triangular one has only one part. What is stored has a `form`:

    - "lower" or "upper": the matrix itself;
    - "cholesky": L, for L Lᵀ;
    - "pivoted": L below the diagonal and U from it on, and then a row with the row that each was exchanged for.
      That row is negative if they are Cholesky's factors, which share the diagonal.
    """

    def __init__(self, stored: MatrixView, form: str, transposed: bool = False) -> None:
        self.stored, self.size, self.is_transposed = stored, stored.columns, transposed
        self.is_pivoted = form == "pivoted"
        self.is_symmetric = self.pivot(0) < 0 if self.is_pivoted else staged(form == "cholesky", BOOL)
        lower, upper = Triangle(stored), Triangle(stored.transposed())
        parts = {"lower": (lower, None), "upper": (None, upper), "cholesky": (lower, lower)}
        self.first, self.second = parts.get(form, (Triangle(stored, ~self.is_symmetric), upper))[
            :: -1 if transposed else 1
        ]

    def pivot(self, k: Any) -> Value:
        return self.stored[self.size, k]

    def is_singular(self) -> Value:
        """NaN counts as singular, so that no part of a solution looks valid."""
        found = Variable(~(absolute(self.stored[0, 0]) > 0))
        for k in counted(1, self.size):
            found.value |= ~(absolute(self.stored[k, k]) > 0)
        return found.value


def set_logdet(kernel: Any, answer: MatrixView, factors: Factored) -> None:
    """-inf for a singular matrix, and NaN for a negative determinant."""
    sign, total = Variable(answer.number(1)), Variable(answer.number(0).to(FLOAT64))
    for k in counted(0, factors.size):
        entry = factors.stored[k, k]
        is_flipped = (entry < 0) ^ (factors.pivot(k) > kernel.real(k)) if factors.is_pivoted else entry < 0
        sign.value = where(entry == 0, 0, where(is_flipped, -sign.value, sign.value))
        total.value += log(absolute(entry)).to(FLOAT64)
    logarithm = where(factors.is_symmetric, total.value * 2, total.value).to(answer.buffer.element)
    answer[0, 0] = where(sign.value < 0, math.nan, logarithm)


def factored_logdet_in_lanes(kernel: Any, p: Point, result: Buffer, stored: Buffer, *, form: str) -> None:
    for answer, matrix in each_matrix(p, (result, 0), (stored, 2)):
        set_logdet(kernel, answer, Factored(matrix, form))
