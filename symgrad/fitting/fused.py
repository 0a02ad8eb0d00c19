"""The update of a large model: one pass of a compiled kernel over its parameters and moments, on all threads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..templates.support.threads.launches import NO_MAILBOX, NO_WORKSPACE
from ..templates.support.threads.machine import allowed_processors
from ..templates.support.threads.running import Threads
from .kernels import Arrays, Piece, Settings, compiled, source_digest
from .optimiser import Optimiser, Places
from .rules import Factors, Rule
from .slopes import Slopes

#: The numbers in a piece, and those that outweigh handing work to another thread.
_NUMBERS_IN_PIECE, _NUMBERS_FOR_A_THREAD = 2**14, 2**15


class FusedOptimiser(Optimiser):
    """Who takes a piece does not change its result, so the update has the same bits on any number of threads."""

    alignment = 16

    def __init__(self, model: Any, start: Mapping[str, np.ndarray], rule: Rule) -> None:
        super().__init__(model, start, rule)
        self.threads, self.processors = Threads(model._replace(fingerprint=source_digest())), allowed_processors()
        self.updating = compiled(model.dtype, self.terms)
        self.measuring = compiled(model.dtype, None) if self.needs_norm() else None
        #: The kernel keeps to the bounds that are single numbers.
        self.limits = {name: [-math.inf, math.inf] for name in self.params}
        for name, sides in self.bounds.items():
            for side, keep in enumerate([np.maximum, np.minimum]):
                if keep in sides and sides[keep].size == 1:
                    self.limits[name][side] = sides.pop(keep).item()

    def needs_norm(self) -> bool:
        return self.rule.clip < math.inf

    def _pieces(self, name: str, start: int, marks: int) -> Iterator[Piece]:
        array, first = self.params[name], self.starts[name]
        if marks:
            rows, columns = array.shape
            for row in range(0, rows, most := max(_NUMBERS_IN_PIECE // columns, 1)):
                yield Piece(first + row * columns, start + row * columns, marks + row, min(most, rows - row), columns)
        else:
            for k in range(0, array.size, _NUMBERS_IN_PIECE):
                yield Piece(first + k, start + k, 0, 1, min(_NUMBERS_IN_PIECE, array.size - k))

    def cut(self, places: Places) -> Any:
        """The kernel's pieces and bounds, and the numbers that come before each piece and after the last."""
        named = [(place.name, piece) for place in places for piece in self._pieces(*place)]
        bounds = np.array([self.limits[name] for name, _ in named], self.dtype)
        edges = np.cumsum([0, *(piece.rows * piece.columns for _, piece in named)])
        return np.array([piece for _, piece in named], np.int64).ravel(), bounds.ravel(), edges

    def squared_norm(self, slopes: Slopes, threads: int) -> float:
        assert self.measuring
        return self._pass(self.measuring, slopes, slopes.places, [0] * len(Factors._fields), False, threads)

    def update(self, slopes: Slopes, places: Places, count: int, factors: Factors, threads: int) -> bool:
        # Every other update starts from the end, which is still in the cache.
        return math.isfinite(self._pass(self.updating, slopes, places, factors, count % 2 == 0, threads))

    def _pass(
        self, kernel: Callable[..., int], slopes: Slopes, places: Places, factors: Any, is_backward: bool, threads: int
    ) -> float:
        pieces, bounds, edges = self.pieces_of(places)
        settings, norms = (
            np.array(Settings(slopes.shares, slopes.stride, is_backward), np.int64),
            np.empty(len(edges) - 1),
        )
        values, totals, squares = self.flats
        factors = np.array(factors, self.dtype)
        arrays = Arrays(values, totals, squares, slopes.numbers, factors, bounds, pieces, settings, norms)
        threads = max(1, min(threads, self.processors, edges.item(-1) // _NUMBERS_FOR_A_THREAD))
        cuts = edges.searchsorted([edges.item(-1) * k // threads for k in range(threads + 1)]).tolist()
        own, *others = ((first, stop - first) for first, stop in itertools.pairwise(cuts))
        workers, pool = [self.threads.free_worker() for _ in others], self.threads.pool
        for worker, share in zip(workers, others, strict=True):
            worker.post(kernel, list(arrays), *share, ())
        kernel((*arrays, NO_WORKSPACE, NO_MAILBOX), *own)
        for worker in reversed(workers):
            worker.join(may_take_over=True)
            if worker.has_thread:
                pool.leave(pool.workers, worker)
        return sum(norms.tolist())
