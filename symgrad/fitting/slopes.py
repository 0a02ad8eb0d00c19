"""The gradient of a batch, left where the kernel wrote it."""

from __future__ import annotations

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from ..templates.support.layouts.variants import ACROSS_ENTRIES
from ..templates.support.threads.machine import require_memory

_CACHE_LINE = 64


class Place(NamedTuple):
    """Where a parameter's gradient starts. That of a table has `marks`, which are 0 for the rows left unwritten."""

    name: str
    start: int
    marks: int


class Slopes(NamedTuple):
    """The gradient is the sum of `shares` vectors that lie `stride` apart in `numbers`, over `divisor`."""

    numbers: np.ndarray
    places: tuple[Place, ...]
    shares: int = 1
    stride: int = 0
    divisor: int = 1


def aligned_zeros(count: int, dtype: np.dtype) -> np.ndarray:
    spare = np.zeros(count + _CACHE_LINE // dtype.itemsize, dtype)
    return spare[-spare.ctypes.data % _CACHE_LINE // dtype.itemsize :][:count]


def places_in(plan: Any) -> tuple[Place, ...]:
    """Those of the parameters that `wrt` names."""
    keys = {name: f"grad:{name}" for name in plan.model.named("param") if name in plan.wrt}
    if not keys:
        raise ValueError("wrt names no parameter, so there is nothing to train")
    return tuple(Place(name, plan.sums[key][0].start, plan.marks.get(key, 0)) for name, key in keys.items())


def in_parts(plan: Any) -> Any:
    """The same call, in which no gradient is added up over threads, or divided by the samples.

    Each thread writes a part: the other sums, then the gradients. A table's is followed by its marks.
    """
    if (twin := plan.others.get("in parts")) is None:
        twin, end, line = copy.copy(plan), 0, _CACHE_LINE // plan.dtype.itemsize
        twin.sums, twin.marks, twin.gradients = {}, {}, []
        for key in sorted(plan.sums, key=lambda key: key.startswith("grad:")):
            shape, is_apart = plan.sums[key][1], key.startswith("grad:")
            start = end + -end % line if is_apart else end
            twin.sums[key] = slice(start, end := start + math.prod(shape)), shape
            twin.sums_length = twin.sums_length if is_apart else end
            if key in (plan.entry_point.lookups or ()) and plan.across == ACROSS_ENTRIES:
                twin.marks[key], twin.dense_length, end = end, twin.dense_length - math.prod(shape), end + shape[0]
        moved = {place.start: twin.sums[key][0].start for key, (place, _) in plan.sums.items()}
        twin.checks = [(moved[place], text) for place, text in plan.checks]
        twin.part_length, plan.others["in parts"] = end + -end % line, twin
    return twin


class Parts:
    """The memory into which each thread writes its share of a gradient. All the updates use it, so no page is new."""

    def __init__(self) -> None:
        self.numbers, self.shares = np.zeros(0), 0
        self.layout: Any = None

    def take(self, plan: Any, shares: int) -> list[np.ndarray]:
        """What the engine calls: for each share, the short sums at the head of its part."""
        length, layout = plan.part_length, (plan.part_length, plan.sums, plan.marks)
        if shares * length > len(self.numbers):
            require_memory(shares * length * plan.dtype.itemsize, "the gradients of the threads", "pass fewer threads")
            self.numbers, self.layout = aligned_zeros(shares * length, plan.dtype), None
        if layout != self.layout:
            # A kernel that writes a whole table leaves its marks alone.
            for key, start in plan.marks.items():
                for first in range(start, len(self.numbers) - length + start + 1, length):
                    self.numbers[first : first + plan.sums[key][1][0]] = 1
        self.shares, self.layout = shares, layout
        return [self.numbers[share * length :][: plan.sums_length] for share in range(shares)]
