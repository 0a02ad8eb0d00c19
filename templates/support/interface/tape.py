"""What the forward phase of a pullback keeps for its backward phase."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..threads.machine import MODEST_BYTES, free_bytes
from ..threads.recycling import recycled

#: A call whose tape would be larger keeps none, and its pullback computes the values again.
MOST_KEPT_BYTES = 256 * 2**20


def has_room_for_tape(size: int) -> bool:
    """It leaves half of the free memory for all else."""
    return size <= MOST_KEPT_BYTES and (size <= MODEST_BYTES or 2 * size <= free_bytes())


class Tape:
    """Once it is written it is only read, so any number of pullbacks may use it, and at once.

    A kernel's is flat memory with no addresses in it. NumPy's is a dict of arrays.
    """

    def __init__(self, is_valid: bool = True) -> None:
        #: A tape that outgrew its room holds nothing.
        self.is_valid, self.size = is_valid, 0
        #: The rows that each thread took, and its part of the memory.
        self.shares: list[tuple[int, int]] = []
        self.parts: list[np.ndarray] = []
        self.values: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # Another machine would lay it out in another way.
        return Tape, (False,)

    def reserve(self, shares: list[tuple[int, int]], sizes: list[int]) -> None:
        self.shares, self.parts, self.size = shares, list(map(recycled, sizes)), sum(sizes)

    def save(self, key: Any, value: Any) -> None:
        if self.is_valid:
            self.values[key], before = value, self.size
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
                self.size += value.nbytes
            # Asking what is free takes long, so that is done once for each so many bytes.
            is_due = self.size > MOST_KEPT_BYTES or self.size // MODEST_BYTES > before // MODEST_BYTES
            if is_due and not has_room_for_tape(self.size):
                self.is_valid, self.values = False, {}
