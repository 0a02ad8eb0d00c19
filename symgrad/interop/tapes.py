"""A framework's graph holds only arrays, so a tape lies here under a number, as long as the array with that does."""

from __future__ import annotations

import itertools
import secrets
import weakref
from typing import Any

import numpy as np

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
