"""The staged kernels that pass once over a large model: to update it, and to find the norm of its gradient.

Both add up the threads' shares of the gradient as they go, and read no row of a table that no thread has touched.
"""

from __future__ import annotations

import functools
import hashlib
import operator
from collections.abc import Callable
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
    register_lanes,
    store,
)
from ..templates.support.staging.values import (
    BOOL,
    FLOAT64,
    INT64,
    Value,
    Variable,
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


class Piece(NamedTuple):
    """Some rows of a parameter: where they start among the values and the slopes, and where their marks do, or 0."""

    values: Any
    slopes: Any
    marks: Any
    rows: Any
    columns: Any


class Settings(NamedTuple):
    shares: Any
    stride: Any
    is_backward: Any


class Arrays(NamedTuple):
    """What a kernel takes. For each piece, `bounds` has two numbers, and `norms` gets the sum of its squared slopes."""

    values: Any
    totals: Any
    squares: Any
    slopes: Any
    factors: Any
    bounds: Any
    pieces: Any
    settings: Any
    norms: Any


@functools.cache
def source_digest() -> str:
    """Of all the code that is staged here, by which the machine code is known on disk."""
    root = Path(support.__file__).parent
    paths = [Path(__file__), Path(__file__).with_name("rules.py"), root / "threads" / "mailboxes.py"]
    paths += sorted((root / "staging").glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


@functools.cache
def compiled(dtype: str, terms: Terms | None) -> Callable[..., int]:
    """A function of the `Arrays` with a workspace and a mailbox, the first piece and their number.

    With no `terms`, it only finds the norms.
    """

    def run(*values: Value) -> None:
        *pointers, _workspace, _available, first, count = values
        _Pass(Arrays(*pointers), terms, negligible(dtype)).over(first, count)

    dtypes = [*Arrays(dtype, dtype, dtype, dtype, dtype, dtype, "int64", "int64", "float64"), "uint8", "int64"]
    return compile_staged(functools.partial(run_or_post, run), dtypes, f"update_{source_digest()}", (dtype, terms))


class _Pass:
    def __init__(self, arrays: Arrays, terms: Terms | None, least: float) -> None:
        self.arrays, self.terms, self.least = arrays, terms, least
        self.settings = Settings(*(load(arrays.settings, k) for k in range(len(Settings._fields))))
        self.factors = Factors(*(load(arrays.factors, k) for k in range(len(Factors._fields))))
        self.element = arrays.values.element.pointee
        self.lanes = register_lanes(self.element)
        #: Where the piece starts in each share that has the rows in hand, and how many do.
        self.sources = pointer_to(emitter().alloca(INT64, self.settings.shares.llvm), INT64)
        self.found = Variable(staged(0, INT64))
        # An update needs its norm only to see that it is finite.
        self.norm = Variable(staged(0, self.element if terms else FLOAT64, self.lanes))

    def over(self, first: Value, count: Value) -> None:
        arrays, width = self.arrays, len(Piece._fields)
        for turn in loop(0, count):
            number = first + where(self.settings.is_backward != 0, count - 1 - turn, turn)
            self.piece = Piece(*(load(arrays.pieces, number * width + k) for k in range(width)))
            self.lower, self.upper = (load(arrays.bounds, 2 * number + side) for side in (0, 1))
            self.norm.value = 0
            self._over_rows()
            store(arrays.norms, number, fold_lanes(self.norm.value, operator.add))

    def _is_marked(self, share: Value, row: Value) -> Value:
        marks = self.piece.marks
        return (marks == 0) | (load(self.arrays.slopes, share * self.settings.stride + marks + row) != 0)

    def _is_untouched(self, row: Value) -> Value:
        is_touched = Variable(staged(0, BOOL))
        for share in loop(0, self.settings.shares):
            is_touched.value |= self._is_marked(share, fewer(row, self.piece.rows - 1))
        return (row < self.piece.rows) & ~is_touched.value

    def _over_rows(self) -> None:
        piece, found, row = self.piece, self.found, Variable(staged(0, INT64))
        for _ in repeat(lambda: row.value < piece.rows):
            first, found.value = row.value, 0
            for share in loop(0, self.settings.shares):
                with when(self._is_marked(share, first)):
                    store(self.sources, found.value, share * self.settings.stride + piece.slopes)
                    found.value += 1
            row.value = first + 1
            with when(found.value == 0):
                for _ in repeat(lambda: self._is_untouched(row.value)):
                    row.value += 1
            with when((found.value > 0) | any(self.terms or ())):
                start, stop = first * piece.columns, row.value * piece.columns
                whole = stop - (stop - start) % self.lanes
                for entry in loop(start, whole, self.lanes):
                    self._vector(Ramp(entry, self.lanes))
                with when(whole < stop):
                    self._vector(Ramp(whole, self.lanes, lanes_below(stop - whole, self.lanes)))

    def _vector(self, run: Ramp) -> None:
        summed = Variable(staged(0, self.element, self.lanes))
        for k in loop(0, self.found.value):
            summed.value += load(self.arrays.slopes, run + load(self.sources, k), run.mask)
        slope = summed.value * self.factors.scale if self.terms else summed.value.to(FLOAT64)
        self.norm.value += slope * slope
        if self.terms:
            self._update(self.terms, run + self.piece.values, Value(slope.llvm))

    def _update(self, terms: Terms, run: Ramp, slope: Value) -> None:
        arrays, factors = self.arrays, self.factors

        def decayed(moments: Value, decay: Value, term: Value) -> Value:
            moment = term + decay * load(moments, run, run.mask)
            moment = where(lanewise("fabs", moment) < self.least, 0, moment)
            store(moments, run, moment, run.mask)
            return moment

        value = load(arrays.values, run, run.mask)
        slope = slope + factors.pull * value if terms.pull else slope
        direction = decayed(arrays.totals, factors.kept, slope) if terms.total else slope
        if terms.squares:
            direction /= lanewise("sqrt", decayed(arrays.squares, factors.remembered, slope * slope)) + factors.floor
        value = (value * factors.shrink if terms.shrink else value) - factors.length * direction
        value = where(value < self.lower, self.lower, where(value > self.upper, self.upper, value))
        store(arrays.values, run, value, run.mask)
