"""The matrix exponential and its derivatives of any order, by a Taylor series and repeated squaring.

A derivative in some directions is computed on a jet: one matrix for each subset of them, numbered by its bits.
The scaling depends on the matrix alone, at each point. What is squared is a diagonal of ones and zeros plus the rest,
and a one is kept apart for as long as its entry is near 1. So many squarings lose no digits of a slow mode beside a
fast one, and a result that is tiny keeps its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from ..functions.elementary import absolute, maximum
from ..layouts.buffers import Buffer
from ..layouts.points import Point
from ..layouts.variants import NORM_OF_SERIES, TERMS_OF_SERIES
from ..staging.memory import advanced, as_index, counted, counts, register_lanes
from ..staging.values import Value, Variable, any_lane, bit_width, loop, repeat, when, where
from .stacks import MatrixView, each_matrix
from .tiles import panel_product, panels_over

#: The jets in the workspace: the first three powers, the sum so far, and a product.
POWERS, SO_FAR, PRODUCT = 3, 3, 4


def product_in_lanes(c: MatrixView, a: MatrixView, b: MatrixView, adding: Value) -> None:
    for i in loop(0, c.rows):
        for j in counted(0, c.rows):
            total = Variable(where(adding, c[i, j], 0))
            for k in counted(0, c.rows):
                total.value += a[i, k] * b[k, j]
            c[i, j] = total.value


def product_in_tiles(c: MatrixView, a: MatrixView, b: MatrixView, adding: Value) -> None:
    for column, vectors in panels_over(as_index(c.rows), register_lanes(c.buffer.element)):
        factors = a.pointer, *a.strides, advanced(b.pointer, column), b.strides[0]
        panel_product(advanced(c.pointer, column), c.strides[0], *factors, *counts(c.rows, c.rows), vectors, adding)


class Exponential:
    """`work` holds the jets, and `ones` the diagonal that is kept apart."""

    def __init__(self, kernel: Any, p: Point, work: Buffer, ones: Buffer, product: Callable[..., None]) -> None:
        self.kernel, self.p, self.work, self.ones, self.product = kernel, p, work, ones, product
        _, self.parts, self.size, _ = work.shape

    def part(self, jet: Any, subset: Any) -> MatrixView:
        return MatrixView(self.work, self.p, (jet, subset))

    def entries(self) -> Iterator[tuple[Any, Any]]:
        return ((i, j) for i in loop(0, self.size) for j in self.kernel.along(self.size))

    def multiply(self, result: Any, left: Any, right: Any) -> None:
        """Leibniz's rule."""
        for subset in counted(0, self.parts, unrolled=1):
            for own in counted(0, subset + 1, unrolled=1):
                with when(as_index(own & subset) == own):
                    factors = self.part(left, own), self.part(right, subset - own)
                    self.product(self.part(result, subset), *factors, as_index(own) > 0)

    def scale_for(self, matrix: MatrixView) -> Value:
        """A power of two that makes the matrix small enough for the series, or NaN if it is not finite."""
        norm, scale = Variable(matrix.number(0)), Variable(matrix.number(1))
        for i in loop(0, self.size):
            total = self.kernel.running(self.p, "sum")
            for j in self.kernel.along(self.size):
                total.add(absolute(matrix[i, j]), j)
            norm.value = maximum(norm.value, total.value)
        is_finite = norm.value < math.inf
        is_needed = is_finite if self.p.mask is None else is_finite & self.p.mask

        def is_large() -> Value:
            return is_needed & (norm.value * scale.value > NORM_OF_SERIES)

        for _ in repeat(lambda: any_lane(is_large())):
            scale.value = where(is_large(), scale.value * 0.5, scale.value)
        return where(is_finite, scale.value, math.nan)

    def sum_series(self) -> None:
        """exp(X) - 1 by Horner's rule in the cube, as X + (X² + (X³ + …) / 3) / 2."""
        for power in loop(1, POWERS):
            self.multiply(power, power - 1, 0)
        terms = TERMS_OF_SERIES[bit_width(self.work.element)]
        for turn in loop(0, terms // POWERS):
            with when(turn > 0):
                self.multiply(PRODUCT, POWERS - 1, SO_FAR)
            ratios = [1 / self.kernel.real(terms - turn * POWERS - k) for k in range(POWERS)]
            for subset in counted(0, self.parts, unrolled=1):
                for entry in self.entries():
                    total = where(turn > 0, self.part(PRODUCT, subset)[entry], 0)
                    for k, ratio in enumerate(ratios):
                        total = (total + self.part(POWERS - 1 - k, subset)[entry]) * ratio
                    self.part(SO_FAR, subset)[entry] = total

    def square(self, is_due: Value) -> None:
        p, rest = self.p, self.part(SO_FAR, 0)
        for i in loop(0, self.size):
            joins = is_due & (rest[i, i] < -0.5)
            rest[i, i] += where(joins, self.ones[p, i], 0)
            self.ones[p, i] = where(joins, 0, self.ones[p, i])
        self.multiply(PRODUCT, SO_FAR, SO_FAR)
        for subset in range(self.parts):
            own, product = self.part(SO_FAR, subset), self.part(PRODUCT, subset)
            for i, j in self.entries():
                # The directions are scaled a step at a time, since all at once could make them underflow.
                squared = (product[i, j] + (self.ones[p, i] + self.ones[p, j]) * own[i, j]) * 0.5 ** subset.bit_count()
                own[i, j] = where(is_due, squared, own[i, j])

    def compute(self, result: Buffer, operands: list[Buffer]) -> None:
        for answer, matrix, *directions in each_matrix(self.p, *((buffer, 2) for buffer in (result, *operands))):
            scale = Variable(self.scale_for(matrix))
            given = {1 << k: direction for k, direction in enumerate(directions)}
            for entry in self.entries():
                self.part(0, 0)[entry] = matrix[entry] * scale.value
                for subset in range(1, self.parts):
                    self.part(0, subset)[entry] = given[subset][entry] if subset in given else 0
            for i in self.kernel.along(self.size):
                self.ones[self.p, i] = 1
            self.sum_series()
            for _ in repeat(lambda: any_lane(scale.value < 1)):  # noqa: B023
                self.square(scale.value < 1)
                scale.value *= 2
            for i, j in self.entries():
                one = 0 if directions else where(as_index(j) == i, self.ones[self.p, i], 0)
                answer[i, j] = self.part(SO_FAR, self.parts - 1)[i, j] + one


def expm_in_lanes(kernel: Any, p: Point, result: Buffer, *operands_and_work: Buffer) -> None:
    *operands, work, ones = operands_and_work
    Exponential(kernel, p, work, ones, product_in_lanes).compute(result, operands)


def expm_in_blocks(kernel: Any, p: Point, result: Buffer, *operands_and_work: Buffer) -> None:
    *operands, work, ones = operands_and_work
    Exponential(kernel, p, work, ones, product_in_tiles).compute(result, operands)
