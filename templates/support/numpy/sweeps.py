"""NumPy's sweeps over time. Each is a function of a block of steps, and keeps a tape of what later sweeps read."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..interface.description import OWN_STEPS, PER_ROW, PER_STEP
from ..layouts.variants import LONG_SUM
from .partition import FEWEST_STEPS, MOST_TAPE_BYTES, Partition
from .points import Folds, Points
from .sums import matrix_product, narrow_dot


class Rows(Points):
    """Rows that go through the sweeps together. If there is one clock, the longest come first."""

    per = PER_ROW

    def __init__(self, group: Any, span: range, parts: Partition) -> None:
        self.group, self.span, self.axes, self.places = group, span, (len(span),), group.places(span)
        self.is_narrow, self.block_steps, self.folds = parts.is_narrow, parts.steps, Folds()
        self.dot = narrow_dot if self.is_narrow else matrix_product if parts.longest_axis > LONG_SUM else np.ndarray.dot
        #: On each clock: the steps of each row, if there are lengths, and the most of them.
        self.lengths: dict[str, np.ndarray] = {}
        self.longest = group.plan.steps_on
        if (lengths := group.arrays.get("lengths")) is not None:
            columns = zip(self.longest, lengths.reshape(len(lengths), len(self.longest)).T, strict=True)
            self.lengths = {clock: self.full(column[self.places[0]]) for clock, column in columns}
            self.longest = {clock: int(own.max(initial=0)) for clock, own in self.lengths.items()}
        if group.plan.model.stacked_clocks:
            own = {OWN_STEPS + clock: self.stack_length(clock) for clock in group.plan.model.stacked_clocks}
            self.sizes = group.plan.sizes | own
        #: Each state, after the blocks that its sweep has run so far.
        self.states: dict[str, np.ndarray] = {}
        #: The sweep that keeps each value. For a sweep and a block, its tape or else the states that entered it.
        self.keepers: dict[str, Callable[[Block], None]] = {}
        self.records: dict[tuple[Any, int], tuple[dict[str, np.ndarray], dict[str, np.ndarray]]] = {}
        self.tape_bytes = 0

    def sweep(
        self, function: Callable[[Block], None], backward: bool = False, clock: str = "time", until: str = ""
    ) -> None:
        """It ends early once the state `until` is set in every row."""
        states: dict[str, np.ndarray] = {}
        self.block_steps = min(self.block_steps, FEWEST_STEPS) if until else self.block_steps
        starts = range(0, max(self.longest[clock], 1), self.block_steps)
        for start in reversed(starts) if backward else starts:
            block = Block(self, clock, start, states, {})
            function(block)
            if block.tape:
                self.keepers.update(dict.fromkeys(block.tape, function))
                self.tape_bytes += bytes_behind(block.tape, self.group.arrays) if len(starts) > 1 else 0
                self.records[function, start] = (block.tape, {}) if self.tape_bytes <= MOST_TAPE_BYTES else ({}, states)
            states = {name: path[0 if backward else -1].copy("K") for name, path in block.paths.items()}
            if until and states[until].all():
                break
        self.states |= states

    def stack_length(self, clock: str) -> int:
        return self.longest[clock] or self.group.plan.steps_on[clock]

    def final(self, name: str) -> np.ndarray:
        return self.states[name]

    def folded(self, name: str) -> np.ndarray:
        return self.folds[name].astype(self.group.real, copy=False)

    def step_counts(self, dtype: Any = None, clock: str = "time") -> np.ndarray:
        return np.full(self.axes, (self.lengths or self.longest)[clock], dtype or self.group.real)

    def for_each_row(self, value: Any, *shape: int, dtype: Any = None) -> np.ndarray:
        rows = self.empty(self.axes, shape, dtype)
        rows[...] = value
        return rows

    def spread(self, value: np.ndarray, *shape: int) -> np.ndarray:
        """A shared array as an operand that keeps a result narrow, since NumPy lays that out like its operands."""
        return self.for_each_row(value, *shape) if self.is_narrow else value

    def packed(self, matrix: np.ndarray) -> np.ndarray:
        """`matrix` in the order in which BLAS reads it fastest, if there are steps enough to repay the copy."""
        return matrix if max(self.longest.values()) < FEWEST_STEPS else np.ascontiguousarray(matrix)


def bytes_behind(tape: dict[str, np.ndarray], given: dict[str, np.ndarray]) -> int:
    """What a tape keeps alive, apart from the arrays of the caller."""

    def owners(arrays: dict[str, Any]) -> dict[int, np.ndarray]:
        found = (base if isinstance(base := getattr(own, "base", None), np.ndarray) else own for own in arrays.values())
        return {id(owner): owner for owner in found}

    held = owners(tape)
    return sum(held[key].nbytes for key in held.keys() - owners(given).keys())


class Block(Points):
    """`entering` has the states that the sweep's previous block left, and `recalled` the tapes of earlier sweeps."""

    per = PER_STEP

    def __init__(self, rows: Rows, clock: str, start: int, entering: dict[str, Any], recalled: dict[str, Any]) -> None:
        self.rows, self.clock, self.entering, self.recalled = rows, clock, entering, recalled
        self.group, self.span, self.places = rows.group, rows.span, rows.places
        self.is_narrow, self.folds = rows.is_narrow, rows.folds
        if self.group.plan.model.stacked_clocks:
            self.sizes = rows.sizes
        self.steps = range(start, stop := min(start + rows.block_steps, rows.longest[clock]))
        self.axes, self.times = (stop - start, *rows.axes), (slice(start, stop),)  # type: ignore[assignment]
        if rows.lengths and rows.lengths[clock].min(initial=stop) < stop:
            self.running = np.arange(start, stop)[:, None] < rows.lengths[clock]
        self.tape: dict[str, np.ndarray] = {}
        self.paths: dict[str, Any] = {}

    def keep(self, name: str, value: np.ndarray) -> None:
        self.tape[name] = value

    def recall(self, name: str) -> np.ndarray:
        if name not in self.recalled:
            function = self.rows.keepers[name]
            tape, states = self.rows.records[function, self.steps.start]
            if not tape:
                replay = Block(self.rows, self.clock, self.steps.start, states, self.recalled)
                replay.is_replay, tape = True, replay.tape
                function(replay)
            self.recalled.update(tape)
        return self.recalled[name]

    def history(self, *shape: int, dtype: Any = None) -> np.ndarray:
        return self.empty(self.axes, shape, dtype)

    def path(self, name: str, start: Any, *shape: int, dtype: Any = None) -> np.ndarray:
        """A place for a state before and after every step. It may start from either end."""
        self.paths[name] = path = self.empty((len(self.steps) + 1, len(self.span)), shape, dtype)
        path[0] = path[-1] = self.entering.get(name, start)
        return path

    def relay(self, name: str, start: Any, *shape: int, dtype: Any = None) -> list[np.ndarray]:
        """A path of which only the end is needed, so that two arrays can take turns."""
        pair = [self.rows.for_each_row(self.entering.get(name, start), *shape, dtype=dtype) for _ in range(2)]
        self.paths[name] = path = (pair * (len(self.steps) // 2 + 1))[: len(self.steps) + 1]
        return path

    def forward(self, paths: list[Any], *histories: np.ndarray, order: int = 1) -> Iterator[Any]:
        """For each step, the places of each state before and after it, and then its part of each history."""
        pairs = [itertools.pairwise(path[::order]) for path in paths]
        steps = zip(*pairs, *(history[::order] for history in histories), strict=True)
        return steps if self.running is None else self._holding(steps, len(paths), self.running[::order])

    def backward(self, paths: list[Any], *histories: np.ndarray) -> Iterator[Any]:
        return self.forward(paths, *histories, order=-1)

    def _holding(self, steps: Iterator[Any], states: int, running: np.ndarray) -> Iterator[Any]:
        """Undoes each step for the states of the rows that do not take it."""
        is_sorted = not self.group.plan.model.has_several_clocks
        for step, is_taken, count in zip(steps, running, running.sum(1).tolist(), strict=True):
            yield step
            idle = slice(count, None) if is_sorted else ~is_taken
            for before, after in step[:states] if count < len(self.span) else ():
                after[idle] = before[idle]

    def step_numbers(self, dtype: Any = None) -> np.ndarray:
        return self.full(np.arange(self.steps.start, self.steps.stop).astype(dtype or self.group.real)[:, None])

    def first(self, name: str, value: np.ndarray) -> None:
        if not (self.steps.start or self.is_replay):
            self.folds[name] = self.alive(value)[:1].sum(0)

    def stack_over_time(self, name: str, value: np.ndarray) -> None:
        if not self.is_replay:
            if name not in self.folds:
                shape = (self.rows.stack_length(self.clock), *value.shape[2:])
                self.folds[name] = self.empty(self.rows.axes, shape, value.dtype)
            self.folds[name][:, *self.times] = value.swapaxes(0, 1)

    def peak(self, name: str, value: np.ndarray) -> None:
        if not self.is_replay:
            highest = self.alive(value, -np.inf).max(0, initial=-np.inf)
            self.folds[name] = np.maximum(highest, self.folds.get(name, highest))
