"""Halves intervals until each passes a test, many at a time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

#: More intervals than this are not followed.
MOST_INTERVALS = 200_000
#: One test sees about this many intervals times cells.
_BATCH = 2**14


class UnresolvedError(ValueError):
    """Too many intervals still fail, and half of them lie before `place`."""

    def __init__(self, place: float) -> None:
        super().__init__(place)
        self.place = place


def in_batches(measure: Callable[[np.ndarray], np.ndarray], ends: np.ndarray, cells: int) -> np.ndarray:
    step = max(1, _BATCH // cells)
    return np.concatenate([measure(ends[:, k : k + step]) for k in range(0, ends.shape[1], step)], -1)


def bisected(ends: np.ndarray, fails: Callable[[np.ndarray], np.ndarray], cells: int) -> tuple[np.ndarray, np.ndarray]:
    """The intervals in order, as starts over stops, and which of them still fail but are too short to halve."""
    # Near 0, floats would go on halving a thousand times.
    shortest = np.ptp(ends) * 2.0**-100
    done, stuck = [], []
    while ends.size:
        starts, stops = ends
        middles, failing = starts + (stops - starts) / 2, in_batches(fails, ends, cells)
        is_halved = failing & (starts < middles) & (middles < stops) & (stops - starts > shortest)
        done.append(ends[:, ~is_halved])
        stuck.append(failing[~is_halved])
        ends = np.stack([[starts, middles], [middles, stops]], -1)[:, is_halved].reshape(2, -1)
        if ends.shape[1] + sum(map(len, stuck)) > MOST_INTERVALS:
            raise UnresolvedError(float(np.median(ends)))
    intervals = np.concatenate(done, 1)
    order = intervals[0].argsort()
    return intervals[:, order], np.concatenate(stuck)[order]
