"""A framework's graph holds only arrays, so a tape lies here under a number, as long as the array with that does."""

from __future__ import annotations

import contextlib
import itertools
import math
import secrets
import threading
import weakref
from collections import deque
from typing import Any

import numpy as np

from ..templates.support.interface.tape import MOST_KEPT_BYTES
from ..templates.support.threads.pool import Pool

#: Each tape, with the plan of the call that filled it.
_TAPES: dict[int, tuple[Any, Any]] = {}
#: A number that was stored by another process names no tape here.
_NUMBERS = itertools.count(1 + secrets.randbits(62))


def ticket_for(plan: Any, tape: Any) -> np.ndarray:
    ticket = np.zeros((), np.int64)
    if tape is not None:
        ticket[()] = number = next(_NUMBERS)
        _TAPES[number] = plan, tape
        weakref.finalize(ticket, _TAPES.pop, number).atexit = False
    return ticket


def tape_for(plan: Any, ticket: np.ndarray) -> Any:
    """None if it has gone, as it does when only a copy of the ticket is left. The pullback then starts afresh."""
    filled_by, tape = _TAPES.get(ticket.item(), (None, None))
    return tape if filled_by is plan else None


class Cloakroom:
    """Holds tickets for a framework that keeps only copies of arrays, and never says when it has done with them.

    A ticket stays until its stubs come back, it has lain idle for a moment, or newer tapes need its room.
    """

    def __init__(self) -> None:
        self.pool, self.lock, self.next = Pool(), threading.Lock(), 1 + secrets.randbits(30)
        self.shelf: deque[tuple[float, Any]] = deque(maxlen=1024)
        self.pool.shelves.append(self.shelf)

    def stubs_for(self, ticket: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """An int32 for each of the mapped calls that share the tape, or 0 if there is no tape."""
        if ticket.ndim or ticket.item() not in _TAPES:
            return np.zeros(shape, np.int32)
        with self.lock, contextlib.suppress(IndexError):
            count, size = math.prod(shape), _TAPES[ticket.item()][1].size
            first = self.next if self.next + count < 2**31 else 1
            self.next, stubs = first + count, np.arange(first, first + count, dtype=np.int32)
            self.pool.leave(self.shelf, (stubs.tobytes(), ticket, size))
            while sum(own[2] for _, own in self.shelf.copy()) > 2 * MOST_KEPT_BYTES:
                self.shelf.popleft()
        return stubs.reshape(shape)

    def ticket_for(self, stubs: np.ndarray) -> np.ndarray:
        """Only for all the stubs of one tape, in their order."""
        wanted = stubs.astype(np.int32).tobytes()
        with self.lock:
            for held in reversed(self.shelf.copy()):
                if held[1][0] == wanted:
                    with contextlib.suppress(ValueError):
                        self.shelf.remove(held)
                    return held[1][1]
        return np.zeros((), np.int64)
