"""The discrete Lyapunov equation, by Smith's doubling: k squarings of A sum 2**k terms of Q + A Q Aᵀ + A² Q A²ᵀ + …

That the powers vanish shows that A is stable. Squaring can lose digits where roots lie close together near the unit
circle, so the same series of the residual corrects the sum. Unless a correction is small, the result is NaN.
A residual can round to 0 though the sum is far off. So each gets one rounding of the diagonal, up and down in turn.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from ..functions.elementary import absolute
from ..layouts.buffers import Buffer
from ..layouts.points import Point
from ..layouts.variants import CORRECTIONS, MOST_DOUBLINGS, SETTLED_CORRECTION
from ..staging.values import BOOL, INT64, Value, Variable, any_lane, bit_width, loop, repeat, staged, where
from .exponentials import product_in_lanes, product_in_tiles
from .stacks import MatrixView, each_matrix


class Lyapunov:
    """The products read rows, so `work` holds each power and its transpose."""

    def __init__(self, kernel: Any, p: Point, work: Buffer, product: Callable[..., None]) -> None:
        self.kernel, self.p, self.product, self.bits = kernel, p, product, bit_width(work.element)
        self.spacing = 2.0**-23 if self.bits == 32 else 2.0**-52
        self.power, self.turned, self.total, self.half, self.spare, self.solution = (
            MatrixView(work, p, (k,)) for k in range(6)
        )

    def entries(self) -> Iterator[tuple[Any, Any]]:
        return ((i, j) for i in loop(0, self.power.rows) for j in self.kernel.along(self.power.rows))

    def size_of(self, matrix: MatrixView) -> Value:
        size = self.kernel.running(self.p, "sum")
        for i, j in self.entries():
            size.add(absolute(matrix[i, j]), j)
        return size.value

    def is_any(self, condition: Value) -> Value:
        return any_lane(condition if self.p.mask is None else condition & self.p.mask)

    def take_power(self, source: MatrixView) -> None:
        for entry in self.entries():
            self.power[entry] = source[entry]
        for i in loop(0, source.rows):
            for j in loop(0, source.rows):
                self.turned[j, i] = self.power[i, j]

    def add_moved(self, matrix: MatrixView) -> None:
        """Adds the power times a matrix times the power's transpose."""
        self.product(self.half, self.power, matrix, staged(False, BOOL))
        self.product(self.total, self.half, self.turned, staged(True, BOOL))

    def sum_series(self) -> Value:
        """Gives whether the powers vanished."""
        size, turns = Variable(self.power.number(1)), Variable(staged(0, INT64))
        for _ in repeat(lambda: self.is_any(size.value > self.spacing) & (turns.value < MOST_DOUBLINGS[self.bits])):
            self.add_moved(self.total)
            self.product(self.spare, self.power, self.power, staged(False, BOOL))
            self.take_power(self.spare)
            size.value, turns.value = self.size_of(self.power), turns.value + 1
        return size.value <= self.spacing

    def solve(self, answer: MatrixView, matrix: MatrixView, noise: MatrixView) -> None:
        """The first turn corrects a solution of 0."""
        for entry in self.entries():
            self.solution[entry] = 0
        is_open, is_settled = (Variable(staged(start, BOOL, self.p.lanes)) for start in (True, False))
        turns = Variable(staged(0, INT64))
        for _ in repeat(lambda: self.is_any(is_open.value) & (turns.value <= CORRECTIONS)):
            self.take_power(matrix)
            for entry in self.entries():
                self.total[entry] = noise[entry] - self.solution[entry]
            self.add_moved(self.solution)
            rounding = self.kernel.real(2 * (turns.value & 1) - 1) * self.spacing
            for i in loop(0, matrix.rows):
                self.total[i, i] += absolute(self.solution[i, i]) * rounding
            is_open.value &= self.sum_series()
            for entry in self.entries():
                self.solution[entry] += where(is_open.value, self.total[entry], 0)
            allowed = self.size_of(self.solution) * SETTLED_CORRECTION[self.bits]
            is_settled.value |= is_open.value & (self.size_of(self.total) <= allowed) & (allowed < math.inf)
            is_open.value &= ~is_settled.value
            turns.value += 1
        for entry in self.entries():
            answer[entry] = where(is_settled.value, self.solution[entry], math.nan)


def lyapunov_in_lanes(kernel: Any, p: Point, result: Buffer, matrix: Buffer, noise: Buffer, work: Buffer) -> None:
    for views in each_matrix(p, (result, 2), (matrix, 2), (noise, 2)):
        Lyapunov(kernel, p, work, product_in_lanes).solve(*views)


def lyapunov_in_blocks(kernel: Any, p: Point, result: Buffer, matrix: Buffer, noise: Buffer, work: Buffer) -> None:
    for views in each_matrix(p, (result, 2), (matrix, 2), (noise, 2)):
        Lyapunov(kernel, p, work, product_in_tiles).solve(*views)
