"""Running sums along an axis of a buffer."""

from __future__ import annotations

from typing import Any

from ..staging.memory import Ramp, counted
from ..staging.values import FLOAT64, Variable, staged
from .buffers import Buffer
from .fetching import entries_of
from .points import Point


def cumsum_in_place(kernel: Any, p: Point, sums: Buffer, axis: int, backward: bool) -> None:
    """The sum so far is in float64, so each entry is rounded once."""
    length, others = sums.shape[axis], (*sums.shape[:axis], *sums.shape[axis + 1 :])
    # The lanes of a vector must not run across the rows of an array whose last axis is the one that is summed.
    for entry in entries_of(kernel, others, is_along=axis < len(others)):
        lanes = max([p.lanes, *(index.lanes for index in entry if isinstance(index, Ramp))])
        so_far = Variable(staged(-0.0, FLOAT64, lanes))
        for turn in counted(0, length):
            place = (*entry[:axis], length - 1 - turn if backward else turn, *entry[axis:])
            so_far.value += sums[p, *place].to(FLOAT64)
            sums[p, *place] = so_far.value.to(sums.element)
