"""The update of a large model: one pass of a compiled kernel over its parameters and moments, on all threads.

A large table whose rows are picked by inputs needs less than that. Its untouched rows are left behind, and catch up
just before a batch reads them, or when the history is full. That costs their arithmetic, and spares the memory.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..templates.support.threads.launches import NO_MAILBOX, NO_WORKSPACE
from ..templates.support.threads.machine import allowed_processors
from ..templates.support.threads.running import Threads
from .kernels import CATCH_UP, MEASURE, NO_STAMPS, UPDATE, Arrays, Piece, Settings, compiled, source_digest
from .optimiser import Optimiser, Places
from .rules import Factors, Rule, Terms
from .slopes import Slopes

#: The numbers in a piece, and those that outweigh handing work to another thread.
_NUMBERS_IN_PIECE, _NUMBERS_FOR_A_THREAD = 2**14, 2**15
#: A table leaves rows behind if it outgrows the cores' own caches, and its rows fill the vectors.
_FEWEST_IN_TABLE, _FEWEST_COLUMNS = 2**18, 32
#: The most updates that a row misses.
_LONGEST_HISTORY = 64


class FusedOptimiser(Optimiser):
    """Who takes a piece, and when, does not change its result: the bits are those of a dense update on one thread."""

    alignment = 16

    def __init__(self, model: Any, start: Mapping[str, np.ndarray], rule: Rule) -> None:
        super().__init__(model, start, rule)
        self.threads, self.processors = Threads(model._replace(fingerprint=source_digest())), allowed_processors()
        #: The kernel keeps to the bounds that are single numbers.
        self.limits = {name: [-math.inf, math.inf] for name in self.params}
        for name, sides in list(self.bounds.items()):
            for side, keep in enumerate([np.maximum, np.minimum]):
                if keep in sides and sides[keep].size == 1:
                    self.limits[name][side] = sides.pop(keep).item()
            if not sides:
                del self.bounds[name]
        #: For each table that may leave rows behind: the places of its stamps, and the inputs that pick its rows.
        self.tables: dict[str, tuple[slice, tuple[str, ...]]] = {}
        rows, lookups = 0, model.entry_points["gradient"].lookups or {}
        for name, array in self.params.items():
            inputs = lookups.get(f"grad:{name}") if any(self.terms) and name not in self.bounds else ()
            if inputs and array.size >= _FEWEST_IN_TABLE and array.size // len(array) >= _FEWEST_COLUMNS:
                self.tables[name] = slice(rows, rows := rows + len(array)), inputs
        self.stamps, self.wanted = np.zeros(rows, np.int64), np.zeros(rows, np.uint8)
        self.history = np.zeros((_LONGEST_HISTORY, len(Factors._fields)), self.dtype)
        #: The length of the history, and what its updates were given.
        self.missed, self.behind, self.threads_behind = 0, Places(), 1
        self.kernels = {UPDATE: compiled(UPDATE, model.dtype, self.terms)}
        self.needs_norm = rule.clip < math.inf
        if self.needs_norm:
            self.kernels[MEASURE] = compiled(MEASURE, model.dtype, Terms(False, False, False, False))
        if self.tables:
            self.kernels[CATCH_UP] = compiled(CATCH_UP, model.dtype, self.terms)

    def _pieces(self, name: str, start: int, marks: int) -> Iterator[Piece]:
        array, first = self.params[name], self.starts[name]
        if marks:
            rows, columns = len(array), array.size // len(array)
            for row in range(0, rows, most := max(_NUMBERS_IN_PIECE // columns, 1)):
                stamps = self.tables[name][0].start + row if name in self.tables else NO_STAMPS
                before = row * columns
                yield Piece(first + before, start + before, marks + row, stamps, min(most, rows - row), columns)
        else:
            for k in range(0, array.size, _NUMBERS_IN_PIECE):
                yield Piece(first + k, start + k, 0, NO_STAMPS, 1, min(_NUMBERS_IN_PIECE, array.size - k))

    def cut(self, places: Places) -> Any:
        """The kernel's pieces and bounds. For each task, the work that comes before each piece and after the last."""
        named = [(place.name, piece) for place in places for piece in self._pieces(*place)]
        pieces, bounds = np.array([piece for _, piece in named], np.int64), [self.limits[name] for name, _ in named]
        own = Piece(*pieces.T)
        numbers, is_behind = own.rows * own.columns, own.stamps != NO_STAMPS
        work = {
            MEASURE: np.where(own.marks, 4 * own.rows, numbers),
            UPDATE: np.where(is_behind, 4 * own.rows, numbers),
            CATCH_UP: numbers * is_behind,
        }
        edges = {task: np.cumsum([0, *each]) for task, each in work.items()}
        return pieces.ravel(), np.array(bounds, self.dtype).ravel(), edges

    def squared_norm(self, slopes: Slopes, threads: int) -> float:
        return self._pass(MEASURE, slopes, slopes.places, threads)

    def update(self, slopes: Slopes, places: Places, count: int, factors: Factors, threads: int) -> bool:
        tables = [place for place in places if place.name in self.tables]
        if tables and (places != self.behind or self.missed == _LONGEST_HISTORY):
            self.catch_up()
        # Every other update starts from the end, which is still in the cache.
        norm = self._pass(UPDATE, slopes, places, threads, factors, is_backward=count % 2 == 0)
        if any(place.marks for place in tables):
            self.history[self.missed] = factors
            self.missed, self.behind, self.threads_behind = self.missed + 1, places, threads
        return math.isfinite(norm)

    def catch_up(self, inputs: Mapping[str, np.ndarray] | None = None) -> None:
        if not self.missed:
            return
        if inputs is None:
            self.wanted[:] = 1
        else:
            for rows, keys in self.tables.values():
                for key in keys:
                    # Padding may hold any number.
                    self.wanted[rows].put(inputs[key], 1, mode="clip")
        self._pass(CATCH_UP, Slopes(self.history[0], ()), self.behind, self.threads_behind)
        if inputs is None:
            self.stamps[:] = self.missed = 0

    def _pass(
        self, task: str, slopes: Slopes, places: Places, threads: int, factors: Any = None, is_backward: bool = False
    ) -> float:
        pieces, bounds, work = self.pieces_of(places)
        edges, (values, totals, squares) = work[task], self.flats
        factors = self.history[0] if factors is None else np.array(factors, self.dtype)
        settings = np.array(Settings(slopes.shares, slopes.stride, is_backward, self.missed), np.int64)
        read = slopes.numbers, factors, self.history.ravel(), bounds, pieces, settings
        arrays = Arrays(values, totals, squares, *read, self.stamps, self.wanted, np.zeros(len(edges) - 1))
        threads = max(1, min(threads, self.processors, edges.item(-1) // _NUMBERS_FOR_A_THREAD))
        cuts = edges.searchsorted([edges.item(-1) * k // threads for k in range(threads + 1)]).tolist()
        own, *others = ((first, stop - first) for first, stop in itertools.pairwise(cuts))
        workers, pool, kernel = [self.threads.free_worker() for _ in others], self.threads.pool, self.kernels[task]
        for worker, share in zip(workers, others, strict=True):
            worker.post(kernel, list(arrays), *share, ())
        kernel((*arrays, NO_WORKSPACE, NO_MAILBOX), *own)
        for worker in reversed(workers):
            worker.join(may_take_over=True)
            if worker.has_thread:
                pool.leave(pool.workers, worker)
        return sum(arrays.norms.tolist())
