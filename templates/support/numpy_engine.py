"""Runs a plan on NumPy, a group of rows at a time. Values have the axes (step, row, *shape), as far as they vary."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .description import PER_CALL, PER_ROW, PER_STEP, Description, formula_value
from .machine import require_memory
from .numpy_arrays import long_sum, sums_by_index
from .planning import Plan
from .variants import Window

#: A group has as many rows as compute the first amount, but at least enough for BLAS, within the second amount.
GROUP_NUMBERS, ROWS_FOR_BLAS, MOST_GROUP_NUMBERS = 2**22, 128, 2**27
#: Down to this many rows, it is better to compute so few bytes that the allocator recycles those that are held at once.
FEWEST_ROWS_FOR_RECYCLING, GROUP_BYTES = 32, 2**27
#: Fewer steps than this do not repay a copy of a matrix.
STEPS_FOR_PACKING = 8
#: Once glibc has freed a block of up to this size, it keeps twice as much for reuse, which spares the page faults.
MOST_RECYCLED_BYTES = 2**25 - 2**16


class RowGroup:
    """What the equations read their inputs from, and write their results to. The longest rows come first."""

    def __init__(
        self, plan: Plan, arrays: dict[str, Any], results: dict[str, Any], examples: np.ndarray, samples: np.ndarray
    ) -> None:
        self.plan, self.arrays, self.results = plan, arrays, results
        self.examples, self.samples, self.rows = examples, samples, len(examples)
        self.real, self.sizes = plan.dtype.type, [plan.sizes[name] for name in plan.model.sizes]
        self.sums = np.zeros(plan.sums_length, plan.dtype)
        self.lengths = arrays["lengths"][self.examples] if "lengths" in arrays else np.full(self.rows, plan.steps)
        self.steps = int(self.lengths.max(initial=0))
        is_ragged = "lengths" in arrays and self.lengths.min(initial=self.steps) < self.steps
        self.running = np.arange(self.steps)[:, None] < self.lengths if is_ragged else None
        self.is_consecutive = (
            self.rows > 0
            and "lengths" not in arrays
            and (examples[-1] - examples[0], samples[-1]) == (self.rows - 1, samples[0])
        )
        self.axes = {PER_CALL: (), PER_ROW: (self.rows,), PER_STEP: (self.steps, self.rows)}

    def _by_row(self, array: np.ndarray, key: str, per: str) -> tuple[np.ndarray, tuple[Any, ...]]:
        """`array` with the axes (example, sample, …), and the index of this group's rows in it."""
        by_example, by_sample = map(bool, self.plan.strides[key])
        samples = array.size if key.startswith("rule:") else self.plan.samples
        counts = (self.plan.examples if by_example else 1, samples if by_sample else 1)
        shape = self.plan.row_shape(key, per)
        whole = array.reshape(counts + shape) if array.size else np.zeros(counts + shape, array.dtype)
        rows: tuple[Any, ...] = (self.examples * by_example, self.samples * by_sample)
        if by_example and self.is_consecutive:
            rows = (slice(self.examples[0], self.examples[-1] + 1), rows[1][0])
        return whole, (*rows, *[slice(self.steps)] * (per == PER_STEP))

    def read(self, key: str) -> np.ndarray:
        per = self.plan.job.inputs[key]
        if per == PER_CALL:
            return self.arrays[key]
        whole, index = self._by_row(self.arrays[key], key, per)
        if per == PER_ROW:
            return whole[index]
        rows = whole[index].swapaxes(0, 1).copy()
        if self.running is not None:
            rows[~self.running] = 0
        return rows

    def draw(self, key: str, stream: int) -> np.ndarray:
        """Standard normals that the seed, the draw and this group's first row fix."""
        if key in self.plan.given:
            return self.read(key)
        window, shape = Window(*self.arrays["call:window"].tolist()), self.plan.model.shape_of(key, self.plan.sizes)
        rows = window.first_row + self.examples[:1] * window.rows_per_example + self.samples[:1]
        generator = np.random.default_rng([window.seed % 2**64, stream, *rows.tolist()])
        return generator.standard_normal(self.axes[self.plan.job.inputs[key]] + shape, self.real)

    def wants(self, key: str) -> bool:
        return key in self.results

    def write(self, key: str, value: Any) -> None:
        if key in self.plan.sums:
            place, shape = self.plan.sums[key]
            self.sums[place].reshape(shape)[...] = value
            return
        per = self.plan.job.results[key]
        whole, index = self._by_row(self.results[key], key, per)
        rows = self.full(np.asarray(value), per, self.plan.model.shape_of(key, self.plan.sizes))
        rows = self.alive(rows).swapaxes(0, 1) if per == PER_STEP else rows
        if key not in self.plan.pooled:
            whole[index] = rows
        elif self.is_consecutive and self.plan.strides[key][0]:
            whole[index] += rows
        else:
            # `add.at` is slow, so each run of rows that meet in one place is summed first.
            starts = np.flatnonzero(np.diff(index[0], prepend=-1) | np.diff(index[1], prepend=-1))
            runs = np.add.reduceat(rows, starts, dtype=np.float64).astype(self.real)
            np.add.at(whole, (index[0][starts], index[1][starts], *index[2:]), runs)

    def full(self, value: Any, per: str, shape: tuple[int, ...] = ()) -> np.ndarray:
        """`value`, with all the axes of a row or a step."""
        shape = self.axes[per] + shape
        return value if value.shape == shape else np.broadcast_to(value, shape)

    def for_each_row(self, value: Any, *shape: int) -> np.ndarray:
        return np.full((self.rows, *shape), value, self.real)

    def packed(self, matrix: np.ndarray) -> np.ndarray:
        """`matrix` in the order in which BLAS reads it fastest."""
        return matrix if self.steps < STEPS_FOR_PACKING else np.ascontiguousarray(matrix)

    def history(self, *shape: int, dtype: Any = None) -> np.ndarray:
        return np.empty(self.axes[PER_STEP] + shape, dtype or self.real)

    def path(self, start: Any, *shape: int) -> np.ndarray:
        """A place for a state before and after every step. It may start from either end."""
        path = np.empty((self.steps + 1, self.rows, *shape), self.real)
        path[0] = path[-1] = start
        return path

    def relay(self, start: Any, *shape: int) -> list[np.ndarray]:
        """A path of which only the end is needed, so that two arrays can take turns."""
        pair = [self.for_each_row(start, *shape) for _ in range(2)]
        return (pair * (self.steps // 2 + 1))[: self.steps + 1]

    def forward(self, paths: list[Any], *histories: np.ndarray, order: int = 1) -> Iterator[Any]:
        """For each step, the places of each state before and after it, and then its part of each history."""
        pairs = [itertools.pairwise(path[::order]) for path in paths]
        steps = zip(*pairs, *(history[::order] for history in histories), strict=True)
        return steps if self.running is None else self._holding(steps, len(paths), self.running[::order])

    def backward(self, paths: list[Any], *histories: np.ndarray) -> Iterator[Any]:
        return self.forward(paths, *histories, order=-1)

    def _holding(self, steps: Iterator[Any], states: int, running: np.ndarray) -> Iterator[Any]:
        """Undoes each step for the states of the rows that do not take it."""
        for step, count in zip(steps, running.sum(1).tolist(), strict=True):
            yield step
            for before, after in step[:states] if count < self.rows else ():
                after[count:] = before[count:]

    def step_numbers(self) -> np.ndarray:
        return self.full(np.arange(self.steps, dtype=self.real)[:, None], PER_STEP)

    def step_counts(self) -> np.ndarray:
        return self.lengths.astype(self.real)

    def alive(self, value: np.ndarray, otherwise: Any = 0) -> np.ndarray:
        """`value` at the steps that each row takes."""
        if self.running is None:
            return value
        return np.where(self.running.reshape(self.running.shape + (1,) * (value.ndim - 2)), value, otherwise)

    def points(self, value: np.ndarray, over: str) -> np.ndarray:
        """`value` with one leading axis, for all rows or for all the steps that they take."""
        if over == PER_ROW:
            return value
        return value.reshape(self.steps * self.rows, *value.shape[2:]) if self.running is None else value[self.running]

    def total(self, value: np.ndarray, over: str, to: str) -> np.ndarray:
        return long_sum(self.alive(value) if to == PER_ROW else self.points(value, over)).astype(self.real)

    def outer_total(self, left: np.ndarray, right: np.ndarray, over: str, to: str) -> np.ndarray:
        if to == PER_ROW:
            return self.alive(left).transpose(1, 2, 0) @ self.alive(right).swapaxes(0, 1)
        return self.points(left, over).T @ self.points(right, over)

    def scatter_total(self, value: np.ndarray, index: np.ndarray, length: int, over: str, to: str) -> np.ndarray:
        if to == PER_CALL:
            return sums_by_index(self.points(value, over), self.points(index, over), length).astype(self.real)
        starts = length * np.arange(self.rows).reshape(-1, *[1] * (index.ndim - 2))
        sums = sums_by_index(self.alive(value), starts + index, self.rows * length)
        return sums.reshape(self.rows, length, *sums.shape[1:]).astype(self.real)

    def first(self, value: np.ndarray) -> np.ndarray:
        return self.alive(value)[:1].sum(0)

    def peak(self, value: np.ndarray) -> np.ndarray:
        return self.alive(value, -np.inf).max(0, initial=-np.inf)


class NumpyEngine:
    def __init__(self, model: Description) -> None:
        self.model, self.recycled = model, 0

    def run(self, plan: Plan, arrays: dict[str, Any], results: dict[str, Any], order: np.ndarray | None) -> np.ndarray:
        """Fills `results` and gives the sums, for the examples in `order` (longest first) or else for all."""
        per_row = int(formula_value(plan.job.footprint, plan.sizes)) * max(plan.steps, 1) + 1
        row_bytes = per_row * plan.dtype.itemsize
        size = max(GROUP_NUMBERS // per_row, min(ROWS_FOR_BLAS, MOST_GROUP_NUMBERS // per_row), 1)
        if GROUP_BYTES // row_bytes >= FEWEST_ROWS_FOR_RECYCLING:
            size = min(size, GROUP_BYTES // row_bytes)
        samples, first_sample = arrays["call:window"][:2].tolist() if "call:window" in arrays else (1, 0)
        require_memory(plan.result_bytes + row_bytes)
        count = (plan.examples if order is None else len(order)) * samples
        size = math.ceil(count / math.ceil(count / size)) if count else 1
        if (recycled := min(size * row_bytes, MOST_RECYCLED_BYTES)) > self.recycled:
            self.recycled = np.empty(recycled, np.uint8).size
        sums = None
        for start in range(0, max(count, 1), size):
            examples, own = np.divmod(np.arange(start, min(start + size, count)), max(samples, 1))
            group = RowGroup(plan, arrays, results, examples if order is None else order[examples], first_sample + own)
            # A branch that `where` discards may overflow, and what is really NaN shows in the results.
            with np.errstate(all="ignore"):
                plan.job.kernels["arrays"](group)
                sums = group.sums if sums is None else np.add(sums, group.sums, dtype=np.float64)
            arrays = arrays | {"weight:penalty": np.zeros((), plan.dtype)}
        return np.asarray(sums, plan.dtype)
