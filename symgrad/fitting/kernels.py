"""The staged kernels that pass once over a large model: to update it, or to find the norm of its gradient.

They add up the threads' shares of the gradient as they go, and read no row of it that no thread has touched. A table
may leave its untouched rows behind. Such a row later takes all the updates that it missed at once, in registers.
"""

from __future__ import annotations

import functools
import hashlib
import math
import operator
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..templates import support
from ..templates.support.staging.compiling import compile_staged
from ..templates.support.staging.memory import (
    Ramp,
    fewer,
    fold_lanes,
    lanes_below,
    load,
    pointer_to,
    prefetch,
    register_lanes,
    store,
)
from ..templates.support.staging.values import (
    BOOL,
    FLOAT64,
    INT64,
    Value,
    Variable,
    any_lane,
    emitter,
    lanewise,
    loop,
    repeat,
    staged,
    when,
    where,
)
from ..templates.support.threads.mailboxes import run_or_post
from .rules import Factors, Terms, negligible

# What a pass does.
MEASURE, UPDATE, CATCH_UP = "measure", "update", "catch_up"
#: The place of the stamps of a parameter whose rows are never left behind.
NO_STAMPS = -1


class Piece(NamedTuple):
    """Some rows of a parameter, and where they start: among the values, the slopes, the marks (or 0) and the stamps."""

    values: Any
    slopes: Any
    marks: Any
    stamps: Any
    rows: Any
    columns: Any


class Settings(NamedTuple):
    """`missed` is the length of the history."""

    shares: Any
    stride: Any
    is_backward: Any
    missed: Any


class Arrays(NamedTuple):
    """What a kernel takes. For each piece, `bounds` has two numbers, and `norms` gets the sum of its squared slopes.

    `history` has the factors of the updates that rows may have missed. For each such row, `stamps` has how many of
    those it has had, and `wanted` whether it is to catch up.
    """

    values: Any
    totals: Any
    squares: Any
    slopes: Any
    factors: Any
    history: Any
    bounds: Any
    pieces: Any
    settings: Any
    stamps: Any
    wanted: Any
    norms: Any


@functools.cache
def source_digest() -> str:
    """Of all the code that is staged here, by which the machine code is known on disk."""
    root = Path(support.__file__).parent
    paths = [Path(__file__), Path(__file__).with_name("rules.py"), root / "threads" / "mailboxes.py"]
    paths += sorted((root / "staging").glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


@functools.cache
def compiled(task: str, dtype: str, terms: Terms) -> Callable[..., int]:
    """A function of the `Arrays` with a workspace and a mailbox, the first piece and their number."""

    def run(*values: Value) -> None:
        *pointers, _workspace, _available, first, count = values
        _Pass(task, Arrays(*pointers), terms, negligible(dtype)).over(first, count)

    others = {"pieces": "int64", "settings": "int64", "stamps": "int64", "wanted": "uint8", "norms": "float64"}
    dtypes = [*(others.get(name, dtype) for name in Arrays._fields), "uint8", "int64"]
    return compile_staged(functools.partial(run_or_post, run), dtypes, f"{task}_{source_digest()}", (dtype, terms))


def _record(kind: Any, pointer: Value, number: Any = 0) -> Any:
    """One of the named tuples that lie end to end in an array."""
    return kind(*(load(pointer, number * len(kind._fields) + k) for k in range(len(kind._fields))))


def _runs(start: Value, stop: Value, lanes: int) -> Iterator[Ramp]:
    """A loop over the entries, in which only the last vector has a mask."""
    whole = stop - (stop - start) % lanes
    yield from (Ramp(entry, lanes) for entry in loop(start, whole, lanes))
    with when(whole < stop):
        yield Ramp(whole, lanes, lanes_below(stop - whole, lanes))


class _Pass:
    def __init__(self, task: str, arrays: Arrays, terms: Terms, least: float) -> None:
        self.task, self.arrays, self.terms, self.least = task, arrays, terms, least
        self.settings, self.factors = _record(Settings, arrays.settings), _record(Factors, arrays.factors)
        self.element = arrays.values.element.pointee
        self.lanes = register_lanes(self.element)
        #: The arrays that the rule changes.
        self.held = [
            arrays.values,
            *([arrays.totals] if terms.total else []),
            *([arrays.squares] if terms.squares else []),
        ]
        #: Where the piece starts in each share that has the rows in hand, and how many do.
        self.sources = pointer_to(emitter().alloca(INT64, self.settings.shares.llvm), INT64)
        self.found = Variable(staged(0, INT64))
        # An update needs its norm only to see that it is finite.
        self.norm = Variable(staged(0, FLOAT64 if task == MEASURE else self.element, self.lanes))

    def over(self, first: Value, count: Value) -> None:
        arrays = self.arrays
        for turn in loop(0, count):
            number = first + where(self.settings.is_backward != 0, count - 1 - turn, turn)
            self.piece = _record(Piece, arrays.pieces, number)
            self.lower, self.upper = (load(arrays.bounds, 2 * number + side) for side in (0, 1))
            self.norm.value = 0
            if self.task == CATCH_UP:
                self._over_wanted_rows()
            else:
                self._over_rows()
            store(arrays.norms, number, fold_lanes(self.norm.value, operator.add))

    def _over_wanted_rows(self) -> None:
        stamps = self.piece.stamps
        for row in loop(0, where(stamps == NO_STAMPS, 0, self.piece.rows)):
            with when(load(self.arrays.wanted, stamps + row) != 0):
                store(self.arrays.wanted, stamps + row, 0)
                self._catch_up(row)
                store(self.arrays.stamps, stamps + row, self.settings.missed)

    def _is_marked(self, share: Value, row: Value) -> Value:
        marks = self.piece.marks
        return (marks == 0) | (load(self.arrays.slopes, share * self.settings.stride + marks + row) != 0)

    def _is_untouched(self, row: Value) -> Value:
        is_touched = Variable(staged(0, BOOL))
        for share in loop(0, self.settings.shares):
            is_touched.value |= self._is_marked(share, fewer(row, self.piece.rows - 1))
        return (row < self.piece.rows) & ~is_touched.value

    def _are_untouched(self, first: Value) -> Value:
        """Whether a whole vector of rows is, from this one on."""
        is_whole, is_touched = first + self.lanes <= self.piece.rows, Variable(staged(0, BOOL))
        for share in loop(0, where(is_whole, self.settings.shares, 0)):
            marks = Ramp(share * self.settings.stride + self.piece.marks + first, self.lanes)
            is_touched.value |= any_lane(load(self.arrays.slopes, marks) != 0)
        return is_whole & ~is_touched.value

    def _over_rows(self) -> None:
        """A touched row at a time, and untouched neighbours together."""
        piece, found, row = self.piece, self.found, Variable(staged(0, INT64))
        for _ in repeat(lambda: row.value < piece.rows):
            first, found.value = row.value, 0
            for share in loop(0, self.settings.shares):
                with when(self._is_marked(share, first)):
                    store(self.sources, found.value, share * self.settings.stride + piece.slopes)
                    found.value += 1
            row.value, is_due = first + 1, found.value > 0
            with when(~is_due):
                for _ in repeat(lambda: self._are_untouched(row.value)):
                    row.value += self.lanes
                for _ in repeat(lambda: self._is_untouched(row.value)):
                    row.value += 1
            if self.task == UPDATE and any(self.terms):
                with when(is_due & (piece.stamps != NO_STAMPS)):
                    self._catch_up(first)
                    store(self.arrays.stamps, piece.stamps + first, self.settings.missed + 1)
                is_due |= piece.stamps == NO_STAMPS
            with when(is_due):
                for run in _runs(first * piece.columns, row.value * piece.columns, self.lanes):
                    self._vector(run)

    def _vector(self, run: Ramp) -> None:
        summed = Variable(staged(0, self.element, self.lanes))
        for k in loop(0, self.found.value):
            summed.value += load(self.arrays.slopes, run + load(self.sources, k), run.mask)
        slope = summed.value.to(FLOAT64) if self.task == MEASURE else Value((summed.value * self.factors.scale).llvm)
        self.norm.value += slope * slope
        if self.task == UPDATE:
            run += self.piece.values
            stepped = self._stepped(self.factors, slope, *(load(array, run, run.mask) for array in self.held))
            for array, new in zip(self.held, stepped, strict=True):
                store(array, run, new, run.mask)

    def _catch_up(self, row: Value) -> None:
        """With the arithmetic of the updates that it missed, and so their bits."""
        piece, missed = self.piece, self.settings.missed
        with when((had := load(self.arrays.stamps, piece.stamps + row)) < missed):
            start = piece.values + row * piece.columns
            for entry in loop(start, start + piece.columns, self.lanes):
                for array in self.held:
                    prefetch(array, entry)
            # An update waits for the one before it, so two registers go side by side.
            for run in _runs(start, start + piece.columns, 2 * self.lanes):
                held = [Variable(load(array, run, run.mask)) for array in self.held]
                is_moving = staged(self.terms.pull, BOOL)
                if self.terms.total:
                    is_moving |= any_lane(held[1].value != 0)
                history = functools.partial(_record, Factors, self.arrays.history)
                with when(is_moving):
                    for factors in map(history, loop(had, missed)):
                        stepped = self._stepped(factors, staged(0, self.element, run.lanes), *(x.value for x in held))
                        for own, new in zip(held, stepped, strict=True):
                            own.value = new
                with when(~is_moving):
                    # Bounds would more than double the wait of each update for the one before it.
                    with when(is_free := (self.lower == -math.inf) & (self.upper == math.inf)):
                        self._decay(map(history, loop(had, missed)), held[0], held[-1], is_bounded=False)
                    with when(~is_free):
                        self._decay(map(history, loop(had, missed)), held[0], held[-1], is_bounded=True)
                for array, own in zip(self.held, held, strict=True):
                    store(array, run, own.value, run.mask)

    def _decay(self, history: Iterator[Factors], value: Variable, squares: Variable, is_bounded: bool) -> None:
        """Updates with no slope and no momentum, which need no root and no division."""
        for factors in history:
            shrunk = value.value * factors.shrink
            value.value = self._bounded(shrunk) if is_bounded else shrunk
            if self.terms.squares:
                squares.value *= factors.remembered
        if self.terms.squares:
            squares.value = self._flushed(squares.value)

    def _flushed(self, moment: Value) -> Value:
        return where(lanewise("fabs", moment) < self.least, 0, moment)

    def _bounded(self, value: Value) -> Value:
        value = where(value < self.lower, self.lower, value)
        return where(value > self.upper, self.upper, value)

    def _stepped(self, factors: Factors, slope: Value, value: Value, *moments: Value) -> list[Value]:
        """What is `held`, after one update."""
        terms, new = self.terms, list[Value]()

        def decayed(decay: Value, term: Value) -> Value:
            new.append(self._flushed(term + decay * moments[len(new)]))
            return new[-1]

        slope = slope + factors.pull * value if terms.pull else slope
        direction = decayed(factors.kept, slope) if terms.total else slope
        if terms.squares:
            direction /= lanewise("sqrt", decayed(factors.remembered, slope * slope)) + factors.floor
        value = (value * factors.shrink if terms.shrink else value) - factors.length * direction
        return [self._bounded(value), *new]
