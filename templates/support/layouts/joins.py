"""Finds the state from which each stretch of a series starts, and judges whether the stretches meet.

Every start but the first is a guess, and nothing rests on a guess: a run counts only if each stretch ends, to within
rounding, where the next one began. Two short trials show how fast the recurrence forgets, and then:

- If it forgets within a stretch, a warm-up on the last steps of each stretch gives its end.
- If not, and its step is affine, so is a whole stretch. Probes give each stretch's matrix, and those are chained.
- Otherwise, and after any run that is not accepted, each stretch starts again from the end of the one before. Every
  such round settles at least one more stretch, so all of them together are the plain loop.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from ..functions.elementary import absolute, log, sqrt
from ..functions.floats import EXPONENT_BIAS, FRACTION_BITS
from ..matrices.tiles import each_case, outlined
from ..staging.memory import Ramp, advanced, fewer, fold_lanes, load, more, parts_of, register_lanes, store
from ..staging.values import BOOL, INT64, Value, Variable, any_lane, loop, staged, when, where
from .buffers import Buffer
from .lanes import LANE_POINTS_IN_BLOCK
from .points import SHARED

#: The run that has just been made, or that comes next.
BEFORE_RUNS, FIRST_TRIAL, SECOND_TRIAL, WARM_UP, ZERO_START, PROBE, NEW_ROUND, REAL_RUN, ALL_MET = range(9)
#: What a sweep's progress holds. Stretches are ranked in the order of the sweep. Up to the rank SETTLED_RANK no round
#: changes a start, and up to the rank ACCEPTED_RANK no real run does.
(
    LATEST_RUN,
    BLOCKS_TO_RUN,
    PROBES_MADE,
    SETTLED_RANK,
    ACCEPTED_RANK,
    IS_CHAINED,
    STRETCH_BLOCKS,
    LAST_LANE,
    STATE_ENTRIES,
    SENSE,
    MATRIX_KIND,
) = range(11)
#: The tables, each of which has a vector for every entry of the states. The columns of the matrices come last.
FIRST_STATES, STARTS, ENDS, ENDS_FROM_ZERO, PROBED_COLUMNS = range(5)
KINDS_OF_MATRIX = {"": 0, "constant": 1, "varying": 2}
MOST_PROBED_ENTRIES = 32
#: Stretches meet within so many roundings of the entry's largest value at any join, and within the second number
#: times that of the entry itself. After chaining, the first grows as a stretch's own roundings do.
ROUNDINGS_AT_A_JOIN, MOST_CANCELLATION = 4, 64
#: A warm-up forgets so many more bits than a float has.
SPARE_BITS = 6
#: Trials that promise no short warm-up are made so many times as long, while a stretch holds the second number of them.
TRIAL_GROWTH, TRIALS_IN_STRETCH = 4, 24


def probed_slope(end: Any, end_from_zero: Any, size: Any) -> Any:
    """An entry of a stretch's matrix, from a start that is `size` in one entry and 0 in the others."""
    return (end - end_from_zero) / size


def with_column(end: Any, slope: Any, start: Any) -> Any:
    """Summed over the entries of the start, this takes the end from zero to the true end."""
    return end + slope * start


class Joins:
    """A kernel's side of it. The choices are made by one routine, which all models share."""

    def __init__(self, kernel: Any, states: Sequence[Buffer]) -> None:
        self.lanes, entries = kernel.lanes, sum(math.prod(state.shape) for state in states)
        vectors = PROBED_COLUMNS * entries + fewer(entries, MOST_PROBED_ENTRIES) * fewer(entries, MOST_PROBED_ENTRIES)
        self.tables = kernel.reserve(SHARED, (vectors * self.lanes,), kernel.real_type)
        self.progress = kernel.reserve(SHARED, (MATRIX_KIND + 1,), INT64)

    def begin(self, states: Sequence[Buffer], blocks: Value, last_lane: Value, backward: bool, affine: str) -> None:
        self.entries = sum(math.prod(state.shape) for state in states)
        known = {
            STRETCH_BLOCKS: blocks,
            LAST_LANE: last_lane,
            STATE_ENTRIES: self.entries,
            SENSE: -1 if backward else 1,
        }
        known[MATRIX_KIND] = KINDS_OF_MATRIX[affine]
        for field in range(MATRIX_KIND + 1):
            store(self.progress.pointer, field, known.get(field, 0))
        self.move(states, is_start=False)

    def move(self, states: Sequence[Buffer], is_start: bool) -> None:
        """The starts into the states, or the states into the ends."""
        table = advanced(self.tables.pointer, (STARTS if is_start else ENDS) * self.entries * self.lanes)
        for state in states:
            source, destination = (table, state.pointer) if is_start else (state.pointer, table)
            for run in state.runs(self.lanes):
                store(destination, run, load(source, run))
            table = advanced(table, state.length)

    def has_next_run(self) -> Value:
        """Once there is none, the starts hold the final states."""
        choose_run(self.tables.pointer, self.progress.pointer)
        return load(self.progress.pointer, LATEST_RUN) != ALL_MET

    def is_real(self) -> Value:
        return load(self.progress.pointer, LATEST_RUN) == REAL_RUN

    def blocks_to_run(self) -> Value:
        """A rehearsal runs so many of each stretch's last blocks."""
        return load(self.progress.pointer, BLOCKS_TO_RUN)


@outlined
def choose_run(tables: Value, progress: Value) -> None:
    """From the ends of the run just made, the next run and its starts."""
    search = JoinSearch(tables, progress)
    after = {
        BEFORE_RUNS: search.start,
        FIRST_TRIAL: search.try_again,
        SECOND_TRIAL: search.choose_route,
        WARM_UP: search.after_warm_up,
        ZERO_START: search.probe,
        PROBE: search.after_probe,
        NEW_ROUND: search.after_round,
        REAL_RUN: search.after_real_run,
    }
    for run in each_case(search.get(LATEST_RUN), after):
        after[run]()


def larger(a: Value, b: Value) -> Value:
    """Passes over a NaN in `b`."""
    return where(b > a, b, a)


def largest_of(x: Value, mask: Value) -> Value:
    return fold_lanes(where(mask & (x == x), absolute(x), 0), larger)


class JoinSearch:
    def __init__(self, tables: Value, progress: Value) -> None:
        self.tables, self.progress, self.element = tables, progress, tables.element.pointee
        self.lanes, self.bits = register_lanes(self.element), staged(0, self.element).bits
        self.blocks, self.last, self.entries, self.sense = map(
            self.get, (STRETCH_BLOCKS, LAST_LANE, STATE_ENTRIES, SENSE)
        )
        lane = Ramp(0, self.lanes).indices()
        self.rank = where(self.sense < 0, self.last - lane, lane)
        #: The stretches that follow another, and those that also lead to one. Those are all whole.
        self.follows = (self.rank > 0) & (self.rank <= self.last)
        self.is_inner = self.follows & (self.rank < self.last)
        #: So large a probe leaves no trace of the inputs' rounding in a slope, and dividing by it is exact.
        self.size_of_probe = 2.0 ** (EXPONENT_BIAS[self.bits] // 2)
        self.is_constant = self.get(MATRIX_KIND) == KINDS_OF_MATRIX["constant"]
        #: With one matrix for all the stretches, each lane probes another column.
        self.columns_at_once = where(self.is_constant, more(self.last - 1, 1), 1)

    def get(self, field: int) -> Value:
        return load(self.progress, field)

    def read(self, table: Any, entry: Value, shift: Any = 0) -> Value:
        return load(self.tables, Ramp((table * self.entries + entry) * self.lanes + shift, self.lanes))

    def write(self, table: Any, entry: Value, vector: Any) -> None:
        store(self.tables, Ramp((table * self.entries + entry) * self.lanes, self.lanes), vector)

    def end_before(self, entry: Value) -> Value:
        """In each lane, that of the stretch before."""
        return self.read(ENDS, entry, -self.sense)

    def each_entry(self) -> Iterator[Value]:
        return loop(0, self.entries)

    def run_next(self, run: Any, blocks: Any = None) -> None:
        store(self.progress, LATEST_RUN, run)
        store(self.progress, BLOCKS_TO_RUN, self.blocks if blocks is None else blocks)

    def start_from(self, table: int) -> None:
        for entry in self.each_entry():
            self.write(STARTS, entry, self.read(table, entry))

    def follow_on(self, moved: Value) -> None:
        for entry in self.each_entry():
            self.write(STARTS, entry, where(moved, self.end_before(entry), self.read(STARTS, entry)))

    def start(self) -> None:
        for entry in self.each_entry():
            self.write(FIRST_STATES, entry, self.read(ENDS, entry).lane(0))
        self.start_from(FIRST_STATES)
        self.run_next(where(self.last > 0, FIRST_TRIAL, REAL_RUN), 1)

    def try_again(self) -> None:
        self.start_from(ENDS)
        self.run_next(SECOND_TRIAL, self.get(BLOCKS_TO_RUN))

    def choose_route(self) -> None:
        """The trials ran the same steps from two starts, so their ends show what those leave of a difference."""
        left, is_whole = Variable(staged(0, self.element)), Ramp(0, self.lanes).indices() < self.last
        rounding = 2.0 ** -FRACTION_BITS[self.bits]
        for entry in self.each_entry():
            first, second, third = (self.read(table, entry) for table in (FIRST_STATES, STARTS, ENDS))
            before = largest_of(second - first, is_whole) + math.sqrt(rounding) * largest_of(second, is_whole)
            left.value = larger(left.value, largest_of(third - second, is_whole) / before)
        tried = self.get(BLOCKS_TO_RUN)
        needed = tried.to(self.element) * math.log(rounding * 2.0**-SPARE_BITS) / log(left.value)
        forgets = (left.value < 1) & (needed < self.blocks.to(self.element))
        passes = 1 + parts_of(self.entries, self.columns_at_once)
        is_probed = (
            (self.get(MATRIX_KIND) != 0) & (self.entries <= MOST_PROBED_ENTRIES) & (passes < self.last) & ~forgets
        )
        for entry in self.each_entry():
            self.write(STARTS, entry, where(is_probed & self.follows, 0, self.read(FIRST_STATES, entry)))
        blocks = where(forgets, where(forgets, needed, 0).to(INT64) + 1, self.blocks)
        self.run_next(where(forgets, WARM_UP, where(is_probed, ZERO_START, NEW_ROUND)), blocks)
        # A difference may grow for a while before it fades.
        with when((4 * blocks > self.blocks) & (tried * TRIAL_GROWTH * TRIALS_IN_STRETCH <= self.blocks)):
            self.start_from(FIRST_STATES)
            self.run_next(FIRST_TRIAL, tried * TRIAL_GROWTH)

    def after_warm_up(self) -> None:
        self.follow_on(self.follows)
        self.run_next(REAL_RUN)

    def probe(self) -> None:
        """The first stretch has run from its true start, and the others from zero."""
        for entry in self.each_entry():
            self.write(ENDS_FROM_ZERO, entry, self.read(ENDS, entry))
        self._start_probes()

    def _probed_columns(self) -> Value:
        return self.get(PROBES_MADE) + where(self.is_constant, self.rank - 1, 0)

    def _start_probes(self) -> None:
        for entry in self.each_entry():
            self.write(STARTS, entry, (self._probed_columns() == entry).to(self.element) * self.size_of_probe)
        self.run_next(PROBE)

    def after_probe(self) -> None:
        first = self.get(PROBES_MADE)
        for column in loop(first, stop := fewer(first + self.columns_at_once, self.entries)):
            is_probed = self.is_inner & (self._probed_columns() == column)
            for entry in self.each_entry():
                slope = probed_slope(self.read(ENDS, entry), self.read(ENDS_FROM_ZERO, entry), self.size_of_probe)
                slope = where(is_probed, slope, 0)
                shared = where(self.is_inner, fold_lanes(slope, operator.add), 0)
                self.write(PROBED_COLUMNS + column, entry, where(self.is_constant, shared, slope))
        store(self.progress, PROBES_MADE, stop)
        with when(stop < self.entries):
            self._start_probes()
        with when(stop == self.entries):
            self._chain()

    def _chain(self) -> None:
        self.start_from(FIRST_STATES)
        for _ in loop(0, self.last):
            for entry in self.each_entry():
                end = Variable(self.read(ENDS_FROM_ZERO, entry))
                for column in self.each_entry():
                    slope, start = self.read(PROBED_COLUMNS + column, entry), self.read(STARTS, column)
                    # A matrix may overflow where the state is 0, and one state where another does not read it.
                    end.value = where((slope == 0) | (start == 0), end.value, with_column(end.value, slope, start))
                self.write(ENDS, entry, end.value)
            self.follow_on(self.follows)
        store(self.progress, IS_CHAINED, 1)
        self.run_next(REAL_RUN)

    def _mend(self, known: int) -> Value:
        """Restarts the stretches that do not meet the one before, past the rank in this field. Gives the first."""
        grown = sqrt(self.blocks.to(self.element) * (LANE_POINTS_IN_BLOCK // self.lanes)) / 2
        roundings = ROUNDINGS_AT_A_JOIN * where(self.get(IS_CHAINED) != 0, grown, 1) * 2.0 ** -FRACTION_BITS[self.bits]
        apart = Variable(staged(0, BOOL, self.lanes))
        for entry in self.each_entry():
            start, end = self.read(STARTS, entry), self.end_before(entry)
            scale, own = largest_of(end, self.follows), MOST_CANCELLATION * absolute(end)
            allowed = roundings * where(own < scale, own, scale)
            is_close = (absolute(start - end) <= allowed) & (allowed < math.inf)
            apart.value |= ~(is_close | (start == end) | ((start != start) & (end != end)))
        moved = apart.value & self.follows & (self.rank > self.get(known))
        self.follow_on(moved)
        first = fold_lanes(where(moved, self.rank, self.lanes), fewer)
        with when(any_lane(moved)):
            store(self.progress, known, first)
            store(self.progress, SETTLED_RANK, first)
        return first

    def after_round(self) -> None:
        self.run_next(where(self._mend(SETTLED_RANK) >= self.last, REAL_RUN, NEW_ROUND))

    def after_real_run(self) -> None:
        first = self._mend(ACCEPTED_RANK)
        self.run_next(where(first > self.last, ALL_MET, where(first == self.last, REAL_RUN, NEW_ROUND)))
        with when(first > self.last):
            for entry in self.each_entry():
                self.write(STARTS, entry, self.read(ENDS, entry).lane(where(self.sense < 0, 0, self.last)))
