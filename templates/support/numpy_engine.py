"""Runs a plan on NumPy, a group of rows at a time. Values have the axes (step, row, *shape), as far as they vary."""

from __future__ import annotations

from typing import Any

import numpy as np

from .description import PER_CALL, PER_ROW, PER_STEP, Description, formula_value
from .machine import require_memory
from .planning import Plan
from .variants import Window

#: A group has as many rows as compute the first amount, but at least enough for BLAS, within the second amount.
GROUP_NUMBERS, ROWS_FOR_BLAS, MOST_GROUP_NUMBERS = 2**22, 128, 2**27


class RowGroup:
    """What the equations read their inputs from, and write their results to."""

    def __init__(
        self, plan: Plan, arrays: dict[str, Any], results: dict[str, Any], examples: np.ndarray, samples: np.ndarray
    ) -> None:
        self.plan, self.arrays, self.results = plan, arrays, results
        self.examples, self.samples, self.rows = examples, samples, len(examples)
        self.real, self.sizes = plan.dtype.type, [plan.sizes[name] for name in plan.model.sizes]
        self.sums = np.zeros(plan.sums_length, plan.dtype)
        self.lengths = arrays["lengths"][self.examples] if "lengths" in arrays else np.full(self.rows, plan.steps)
        self.steps = int(self.lengths.max(initial=0))
        self.running = np.arange(self.steps)[:, None] < self.lengths if "lengths" in arrays else None
        self.axes = {PER_CALL: (), PER_ROW: (self.rows,), PER_STEP: (self.steps, self.rows)}

    def _by_row(self, array: np.ndarray, key: str, per: str) -> tuple[np.ndarray, tuple[Any, ...]]:
        """`array` with the axes (example, sample, …), and the index of this group's rows in it."""
        by_example, by_sample = map(bool, self.plan.strides[key])
        samples = array.size if key.startswith("rule:") else self.plan.samples
        counts = (self.plan.examples if by_example else 1, samples if by_sample else 1)
        shape = self.plan.row_shape(key, per)
        whole = array.reshape(counts + shape) if array.size else np.zeros(counts + shape, array.dtype)
        return whole, (self.examples * by_example, self.samples * by_sample, *[slice(self.steps)] * (per == PER_STEP))

    def read(self, key: str) -> np.ndarray:
        per = self.plan.job.inputs[key]
        if per == PER_CALL:
            return self.arrays[key]
        whole, index = self._by_row(self.arrays[key], key, per)
        if per == PER_ROW:
            return whole[index]
        rows = np.moveaxis(whole[:, :, : self.steps], 2, 0)[:, index[0], index[1]]
        return np.ascontiguousarray(self.alive(rows))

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
        rows = self.full(value, per, self.plan.model.shape_of(key, self.plan.sizes))
        rows = self.alive(rows).swapaxes(0, 1) if per == PER_STEP else rows
        if key in self.plan.pooled:
            np.add.at(whole, index, rows)
        else:
            whole[index] = rows

    def full(self, value: Any, per: str, shape: tuple[int, ...] = ()) -> np.ndarray:
        """`value`, with all the axes of a row or a step."""
        return np.broadcast_to(value, self.axes[per] + shape)

    def history(self, *shape: int, dtype: Any = None) -> np.ndarray:
        return np.empty(self.axes[PER_STEP] + shape, dtype or self.real)

    def step_numbers(self) -> np.ndarray:
        return self.full(np.arange(self.steps, dtype=self.real)[:, None], PER_STEP)

    def step_counts(self) -> np.ndarray:
        return self.lengths.astype(self.real)

    def alive(self, value: np.ndarray, otherwise: Any = 0, step: Any = ...) -> np.ndarray:
        """`value` in the rows that have not ended, at one step or at each."""
        if self.running is None:
            return value
        running = self.running[step]
        return np.where(running.reshape(running.shape + (1,) * (value.ndim - running.ndim)), value, otherwise)

    def total(self, value: np.ndarray, over: str, to: str) -> np.ndarray:
        axes = tuple(range(len(self.axes[over]) - len(self.axes[to])))
        return (self.alive(value) if over == PER_STEP else value).sum(axes, np.float64).astype(self.real)

    def outer_total(self, left: np.ndarray, right: np.ndarray, over: str, to: str) -> np.ndarray:
        left, right = (self.alive(left), self.alive(right)) if over == PER_STEP else (left, right)
        if to == PER_ROW:
            return left.transpose(1, 2, 0) @ right.swapaxes(0, 1)
        return left.reshape(-1, left.shape[-1]).T @ right.reshape(-1, right.shape[-1])

    def scatter_total(self, value: np.ndarray, index: np.ndarray, length: int, over: str, to: str) -> np.ndarray:
        sums = np.zeros((*self.axes[to], length, *value.shape[index.ndim :]))
        rows = np.arange(self.rows).reshape(-1, *[1] * (index.ndim - len(self.axes[over])))
        np.add.at(sums, (rows, index) if to == PER_ROW else index, self.alive(value) if over == PER_STEP else value)
        return sums.astype(self.real)

    def first(self, value: np.ndarray) -> np.ndarray:
        return self.alive(value)[:1].sum(0)

    def peak(self, value: np.ndarray) -> np.ndarray:
        return self.alive(value, -np.inf).max(0, initial=-np.inf)


class NumpyEngine:
    def __init__(self, model: Description) -> None:
        self.model = model

    def run(self, plan: Plan, arrays: dict[str, Any], results: dict[str, Any], order: np.ndarray | None) -> np.ndarray:
        """Fills `results` and gives the sums, for the examples in `order` (longest first) or else for all."""
        per_row = int(formula_value(plan.job.footprint, plan.sizes)) * max(plan.steps, 1) + 1
        size = max(GROUP_NUMBERS // per_row, min(ROWS_FOR_BLAS, MOST_GROUP_NUMBERS // per_row), 1)
        samples, first_sample = arrays["call:window"][:2].tolist() if "call:window" in arrays else (1, 0)
        require_memory(plan.result_bytes + per_row * plan.dtype.itemsize)
        count = (plan.examples if order is None else len(order)) * samples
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
