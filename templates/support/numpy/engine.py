"""Runs a plan on NumPy. The equations go through a group of examples some rows at a time."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..interface.clocks import lengths_table
from ..interface.description import PER_STEP, Description
from ..interface.planning import Plan
from ..interface.samplers import own_noises, sampler_of
from ..layouts.variants import ORDINARY, Window
from ..threads.machine import MOST_RECYCLED_BYTES, require_memory
from ..threads.pool import Pool, once_in_process
from .noise import NoiseTiles, RowNoise
from .partition import Footprint, Partition, partition
from .points import Folds
from .sampled_points import CountedNoise
from .sweeps import Rows


class ExampleGroup:
    """What the equations read their parameters from and write their sums to. A row is one sample of one example."""

    def __init__(
        self, engine: NumpyEngine, plan: Plan, arrays: dict[str, Any], results: dict[str, Any], order: np.ndarray | None
    ) -> None:
        self.engine, self.plan, self.arrays, self.results, self.order = engine, plan, arrays, results, order
        self.real, self.sizes, self.phase = plan.dtype.type, plan.kernel_sizes, plan.phase
        self.window = Window(*arrays["call:window"].tolist() if "call:window" in arrays else (1, 0, 0, 1, 0))
        self.count = (plan.examples if order is None else len(order)) * self.window.samples
        self.sums, self.folds = np.empty(plan.sums_length, plan.dtype), Folds()
        self.noises: dict[str, Any] = {}
        self.sampler = sampler_of(arrays) if plan.model.is_random else ORDINARY

    def read(self, key: str) -> np.ndarray:
        return self.arrays[key]

    def save(self, name: Any, value: Any) -> None:
        """For the backward phase of a pullback."""
        self.arrays["call:tape"].save(name, value)

    def saved(self, name: Any) -> Any:
        return self.arrays["call:tape"].values[name]

    def wants(self, key: str) -> bool:
        return key in self.results or key in self.plan.sums

    def folded(self, name: str) -> Any:
        return self.folds[name].astype(self.real, copy=False)

    def write(self, key: str, value: Any) -> None:
        place, shape = self.plan.sums[key]
        self.sums[place].reshape(shape)[...] = value

    def cut(self, alike: bool = False, **footprint: int) -> Iterator[Rows]:
        """The rows, some at a time, for equations of this `Footprint`. There is at least one part.

        With `alike`, the rows of a part have stacks of one length.
        """
        if (parts := self.plan.launches.get(self.count)) is None:
            parts = self.plan.launches[self.count] = self.engine.reserve(self.plan, Footprint(**footprint), self.count)
        require_memory(self.plan.result_bytes + parts.working_bytes)
        starts: Iterable[int] = range(0, max(self.count, 1), parts.rows)
        if self.plan.model.stacked_clocks and alike and self.order is not None:
            starts = sorted({*starts, *self._changes_of_length(self.order)})
        for start, stop in itertools.pairwise([*starts, self.count]):
            rows = Rows(self, range(start, stop), parts)
            yield rows
            if rows.tape_bytes > MOST_RECYCLED_BYTES:
                # glibc gives back only the top of its heap. While this lies there, the next tape needs no new pages.
                pool = self.engine.pool
                pool.leave(pool.last_tape, next((tape for tape, _ in reversed(rows.records.values()) if tape), None))
            # The sweeps that these hold refer back to the rows, and the tape should not wait for the collector.
            rows.records.clear()
            rows.keepers.clear()

    def _changes_of_length(self, order: np.ndarray) -> list[int]:
        """The rows whose stacks differ in length from those of the row before."""
        model = self.plan.model
        stacked = lengths_table(self.plan, self.arrays)[order][:, list(map(model.clocks.index, model.stacked_clocks))]
        return ((np.flatnonzero(np.diff(stacked, axis=0).any(1)) + 1) * self.window.samples).tolist()

    def places(self, span: range) -> tuple[Any, Any]:
        """The example and the sample of each row: as a number and a slice where those can say it."""
        samples, first = self.window[:2]
        if span and samples == 1 and self.order is None:
            return slice(span.start, span.stop), first
        if span and span.start // samples == span[-1] // samples:
            example, sample = divmod(span.start, samples)
            example = example if self.order is None else int(self.order[example])
            return example, slice(first + sample, first + sample + len(span))
        examples, own = np.divmod(np.arange(span.start, span.stop), max(samples, 1))
        return examples if self.order is None else self.order[examples], first + own

    def by_row(self, array: np.ndarray, key: str, per: str) -> np.ndarray:
        """`array` with the axes (example, sample, …), which have length 1 where it lacks them."""
        plan, (by_example, by_sample) = self.plan, self.plan.strides[key]
        if (own := plan.launches.get(key)) is None:
            own = plan.launches[key] = plan.row_shape(key, per)
        samples = array.size if key.startswith("rule:") else plan.samples
        shape = (plan.examples if by_example else 1, samples if by_sample else 1, *own)
        return array.reshape(shape) if array.size else np.zeros(shape, array.dtype)

    def noise(self, key: str, stream: int) -> NoiseTiles | CountedNoise | RowNoise:
        if key not in self.noises:
            field = self.plan.model.field_of(key)
            steps = max(self.plan.steps_on[field.clock], 1) if field.per == PER_STEP else 1
            shape = self.plan.model.shape_of(key, self.plan.sizes)
            if self.sampler != ORDINARY and key in own_noises(self.plan.model):
                return self.noises.setdefault(key, CountedNoise(self, key, stream, steps, shape))
            if self.plan.model.is_adaptive and field.per != PER_STEP:
                noise = RowNoise(self.window, self.order, stream, shape, self.real, field.uniform)
                return self.noises.setdefault(key, noise)
            name = functools.partial(name_of_row, self.window, self.order, stream)
            self.noises[key] = NoiseTiles(
                steps, self.count, shape, self.real, name, self.plan.model.fields[key].uniform
            )
        return self.noises[key]


def name_of_row(window: Window, order: np.ndarray | None, stream: int, row: int) -> str:
    example, sample = divmod(row, window.samples)
    example = example if order is None else order[example]
    return (
        f"{window.seed} {stream} {window.first_row + example * window.rows_per_example + window.first_sample + sample}"
    )


class NumpyEngine:
    def __init__(self, model: Description) -> None:
        self.model, self.recycled, self.pool = model, 0, once_in_process("pool", Pool)

    def reserve(self, plan: Plan, footprint: Footprint, rows: int) -> Partition:
        parts = partition(footprint, rows, plan.steps, plan.dense_length, plan.dtype.itemsize)
        if (recycled := min(2 * plan.result_bytes + parts.working_bytes, MOST_RECYCLED_BYTES)) > self.recycled:
            self.recycled = np.empty(recycled, np.uint8).size
        return parts

    def is_worth_a_tape(self, plan: Plan) -> bool:
        """The tape itself finds out if it outgrows its room."""
        return True

    def run(self, plan: Plan, arrays: dict[str, Any], results: dict[str, Any], order: np.ndarray | None) -> np.ndarray:
        """Fills `results` and gives the sums, for the examples in `order` (longest first) or else for all."""
        group = ExampleGroup(self, plan, arrays, results, order)
        # A branch that `where` discards may overflow, and what is really NaN shows in the results.
        with np.errstate(all="ignore"):
            plan.entry_point.kernels["arrays"](group)
        return group.sums
