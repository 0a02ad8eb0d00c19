"""The parameters and their moments, each end to end in one vector, and the update of a small model in NumPy."""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..templates.support.interface.starts import broadcast_setting
from ..templates.support.threads.machine import require_memory
from .rules import Factors, Rule, negligible
from .slopes import Place, Slopes, aligned_zeros

Places = tuple[Place, ...]
#: NumPy passes over the parameters many times in an update, so it takes as many as stay in cache.
_NUMBERS_AT_ONCE = 2**15
#: A longer product could wake the threads of BLAS, which then spin on the cores that the module needs.
_MOST_FOR_BLAS = 2**12
#: In so many updates, a moment that was not negligible either stays normal or soon decays to 0.
_UPDATES_BETWEEN_FLUSHES = 32


class Optimiser:
    """Parameters are kept within their bounds. Each counts its own updates, since `wrt` may leave it out of some."""

    #: Each parameter starts at a multiple of this.
    alignment = 1
    #: Whether the norm of the gradient is found before an update: to clip it, or to see that it is finite.
    needs_norm = True

    def __init__(self, model: Any, start: Mapping[str, np.ndarray], rule: Rule) -> None:
        self.rule, self.terms, self.dtype = rule, rule.terms, np.dtype(model.dtype)
        rooms = (-(-array.size // self.alignment) * self.alignment for array in start.values())
        *starts, length = itertools.accumulate(rooms, initial=0)
        self.starts, self.counts = dict(zip(start, starts, strict=True)), dict.fromkeys(start, 0)
        present = True, self.terms.total, self.terms.squares
        require_memory(sum(present) * length * self.dtype.itemsize, "training", "choose smaller sizes")
        zeros = aligned_zeros if self.alignment > 1 else np.zeros
        self.flats = [zeros(length * is_present, self.dtype) for is_present in present]
        #: By name: the values, and the decaying sums of their slopes and of the squares of those.
        self.params, self.totals, self.squares = (
            {
                name: flat[self.starts[name] :][: array.size].reshape(array.shape)
                for name, array in start.items()
                if is_present
            }
            for flat, is_present in zip(self.flats, present, strict=True)
        )
        self.bounds: dict[str, dict[Any, np.ndarray]] = defaultdict(dict)
        for name, array in self.params.items():
            array[...] = start[name]
            for side, keep in [("lower", np.maximum), ("upper", np.minimum)]:
                if (bound := getattr(model.fields[name], side)) is not None:
                    broadcast_setting(name, side, bound, array.shape)
                    self.bounds[name][keep] = np.array(bound, self.dtype)
        self.pieces: dict[Places, Any] = {}

    def step(self, slopes: Slopes, points: int, rate: float, threads: int) -> bool:
        """One update, from the gradient of the total over so many `points`. False if that is not finite."""
        scale, counts = 1 / (points * slopes.divisor), self.counts
        if self.needs_norm:
            if not math.isfinite(norm := scale * math.sqrt(self.squared_norm(slopes, threads))):
                return False
            scale *= self.rule.clip / norm if norm > self.rule.clip else 1
        groups: dict[int, list[Place]] = {}
        for place in slopes.places:
            counts[place.name] = count = counts[place.name] + 1
            groups.setdefault(count, []).append(place)
        for count, places in groups.items():
            if not self.update(slopes, tuple(places), count, self.rule.factors(count, rate, scale), threads):
                return False
        for name, sides in self.bounds.items():
            if any(place.name == name for place in slopes.places):
                for keep, bound in sides.items():
                    keep(self.params[name], bound, out=self.params[name])
        return True

    def catch_up(self, inputs: Mapping[str, np.ndarray] | None = None) -> None:
        """Called before `params` or the moments are read: by a gradient with these checked `inputs`, or in full."""

    def pieces_of(self, places: Places) -> Any:
        if (pieces := self.pieces.get(places)) is None:
            pieces = self.pieces[places] = self.cut(places)
        return pieces

    def cut(self, places: Places) -> Any:
        """The slopes' slice, then views of the `flats`: joined where they are neighbours, and cut if they are long."""
        runs: list[list[int]] = []
        for name, start, _ in places:
            first, shift = self.starts[name], start - self.starts[name]
            is_joined = runs and runs[-1][1:] == [first, shift]
            runs.append([runs.pop()[0] if is_joined else first, first + self.params[name].size, shift])
        return [
            (slice(k + shift, stop + shift), *(flat[k:stop] for flat in self.flats))
            for first, last, shift in runs
            for k in range(first, last, _NUMBERS_AT_ONCE)
            for stop in [min(k + _NUMBERS_AT_ONCE, last)]
        ]

    def squared_norm(self, slopes: Slopes, threads: int) -> float:
        total = 0.0
        for piece in self.pieces_of(slopes.places):
            part = slopes.numbers[piece[0]]
            total += float(np.vdot(part, part) if len(part) <= _MOST_FOR_BLAS else np.einsum("i,i", part, part))
        return total

    @functools.cached_property
    def _factors(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """A vector, and views of its entries. NumPy takes twice as long over a Python number."""
        vector = np.zeros(len(Factors._fields), self.dtype)
        return vector, [vector[k, ...] for k in range(len(vector))]

    def update(self, slopes: Slopes, places: Places, count: int, factors: Factors, threads: int) -> bool:
        """The slopes are overwritten."""
        vector, (scale, pull, kept, remembered, floor, length, shrink) = self._factors
        vector[:], terms = factors, self.terms
        for place, value, total, squares in self.pieces_of(places):
            slope = slopes.numbers[place]
            slope *= scale
            if terms.pull:
                slope += pull * value
            if terms.total:
                total *= kept
                total += slope
            direction = total if terms.total else slope
            if terms.squares:
                root = np.multiply(slope, slope, slope if terms.total else None)
                squares *= remembered
                squares += root
                np.sqrt(squares, root)
                root += floor
                direction = np.divide(direction, root, slope)
            if terms.shrink:
                value *= shrink
            value -= np.multiply(direction, length, slope)
            for moment in () if count % _UPDATES_BETWEEN_FLUSHES else (total, squares):
                moment[np.abs(moment) < negligible(self.dtype)] = 0
        return True
