"""Cuts time where the coefficients switch, and limits the steps between so that none passes over a sharp feature."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .bisection import MOST_INTERVALS, UnresolvedError, bisected, in_batches
from .enclosures import Enclosure
from .fields import Fields

#: What an interval may hide: a shift of this many cells, or a variance of this many cells².
NEGLIGIBLE = 1e-12
#: What the rounding of the time itself may add up to, in the same units, over intervals of only a few floats.
MOST_ROUNDED, FEW_FLOATS = 1e-3, 2**20
#: Steps across each resolved interval, and across each piece, since a polynomial is resolved at any length.
STEPS_AN_INTERVAL, STEPS_A_PIECE = 2, 16
SAMPLES_A_PIECE = 8
_CUT, _CONSTANT, _VARYING = range(3)


class Piece(NamedTuple):
    """From `start` to `stop` no coefficient switches. They are resolved between `edges`, and read only within them."""

    start: float
    stop: float
    edges: np.ndarray
    varies: bool

    def time_at(self, elapsed: float) -> float:
        """Where the coefficients are read. It stays clear of the ends, where a switch could round either way."""
        first, last = self.edges[0], self.edges[-1]
        margin = min(4 * np.spacing(last), (last - first) / 2) if self.varies else (last - first) / 2
        return float(min(max(self.start + elapsed, first + margin), last - margin))

    def samples(self) -> list[tuple[float, float]]:
        """A few elapsed times and weights, for a rough integral over the piece. They crowd where the edges do."""
        count = SAMPLES_A_PIECE if self.varies else 1
        # Uneven shares, so that a period cannot bring each sample to the same phase.
        shares = np.linspace(0, 1, count + 1) ** 1.1
        bounds = np.interp(shares, np.linspace(0, 1, len(self.edges)), self.edges) - self.start
        return [((a + b) / 2, b - a) for a, b in itertools.pairwise(bounds)]

    def longest_step(self, elapsed: float) -> float:
        """A power of two times the piece's length, so that it changes seldom."""
        if not self.varies:
            return np.inf
        edges, now, length = self.edges, self.start + elapsed, self.stop - self.start
        k = int(np.clip(edges.searchsorted(now, "right") - 1, 0, len(edges) - 2))
        step = (edges[k + 1] - edges[k]) / STEPS_AN_INTERVAL
        if k + 2 < len(edges):
            step = min(step, max(edges[k + 1] - now, 0) + (edges[k + 2] - edges[k + 1]) / STEPS_AN_INTERVAL)
        # The solver cannot take a step that the elapsed time would round away.
        step = max(min(step, length / STEPS_A_PIECE), 64 * np.spacing(elapsed))
        return length * 2.0 ** math.floor(math.log2(step / length) + 1e-6)


def pieces_of(fields: Fields, duration: float) -> list[Piece]:
    """Pieces that cover the duration. Raises if the coefficients cannot be resolved."""
    spacings = [np.diff(axis).min() for axis in fields.axes]
    units = {
        entry: math.prod(spacings[k] for k in axes)
        for axes, entry in reversed(fields.sde.moments().items())
        if fields.sde.time in fields.sde.lines.read_by([entry])
    }
    if not units:
        return [Piece(0.0, duration, np.array([0.0, duration]), False)]
    cells = math.prod(fields.shape)

    def largest(measure: Callable[[Enclosure], Any], ends: np.ndarray) -> np.ndarray:
        """Over all cells and coefficients, for each interval."""
        found = np.zeros(ends.shape[1])
        for enclosure, unit in zip(fields.enclosures([*units], fields.sde.time, ends), units.values(), strict=True):
            values = np.asarray(measure(enclosure) / unit)
            found = np.maximum(found, values.reshape(len(values) if values.ndim > len(spacings) else 1, -1).max(1))
        return found

    def fails(ends: np.ndarray) -> np.ndarray:
        return ~(largest(_doubt, ends) * (ends[1] - ends[0]) <= NEGLIGIBLE)

    try:
        ends, is_cut = _between_cuts(functools.partial(bisected, fails=fails, cells=cells), duration)
    except UnresolvedError as error:
        raise ValueError(
            f"near time {error.place:.6g}, the drift or the diffusion cannot be resolved in {MOST_INTERVALS:,} "
            "intervals: it changes too often, is not finite, or compares values that stay equal. Shorten the "
            "duration, or simplify what reads `sg.time`"
        ) from None

    change = in_batches(functools.partial(largest, lambda found: found.value.width), ends, cells)
    # Between neighbouring floats there is no time at which to be unbounded.
    for k in np.flatnonzero(~np.isfinite(change)):
        change[k] = largest(lambda found: abs(np.subtract(*found.ends)) if found.degree else 0, ends[:, [k]])[0]
    lengths, spacing = ends[1] - ends[0], np.spacing(ends[1])
    rounded = np.where(is_cut | (lengths < FEW_FLOATS * spacing), change * np.where(is_cut, lengths, spacing), 0)
    if not rounded.sum() <= MOST_ROUNDED:
        raise ValueError(
            f"near time {ends[0, rounded.argmax()]:.6g}, the drift or the diffusion is not finite, or changes faster "
            "than float64 can tell times apart. Guard it with `sg.where`, widen the pulse, or move it nearer to time 0"
        )

    kinds = np.where(is_cut, _CUT, np.where(change * duration > NEGLIGIBLE, _VARYING, _CONSTANT))
    runs = [(a, b) for a, b in _runs(kinds) if kinds[a] != _CUT] or [(0, len(kinds))]
    bounds = [0.0, *(float(ends[0, a]) for a, _ in runs[1:]), duration]
    return [
        Piece(start, stop, np.append(ends[0, a:b], ends[1, b - 1]), bool(kinds[a] == _VARYING))
        for (a, b), start, stop in zip(runs, bounds, bounds[1:], strict=False)
    ]


def _doubt(enclosure: Enclosure) -> np.ndarray:
    """A switch is followed down to neighbouring floats, however little it does."""
    return np.where(enclosure.switches, np.inf, enclosure.doubt)


def _between_cuts(bisect: Callable[[np.ndarray], Any], duration: float) -> tuple[np.ndarray, np.ndarray]:
    """Intervals that cover the duration, and which of them are cuts."""
    ends, is_cut = bisect(np.array([[0.0], [duration]]))
    if is_cut.all() or not is_cut.any():
        return ends, is_cut
    # The search leaves a trail of ever shorter intervals on both sides of a cut, which no step need follow.
    between, is_stuck = bisect(np.array([[ends[0, a], ends[1, b - 1]] for a, b in _runs(is_cut) if not is_cut[a]]).T)
    ends, is_cut = np.concatenate([between, ends[:, is_cut]], 1), np.append(is_stuck, is_cut[is_cut])
    order = ends[0].argsort()
    return ends[:, order], is_cut[order]


def _runs(kinds: np.ndarray) -> list[tuple[int, int]]:
    """Where each run of equal entries starts and stops."""
    return list(itertools.pairwise([0, *np.flatnonzero(kinds[1:] != kinds[:-1]) + 1, len(kinds)]))
