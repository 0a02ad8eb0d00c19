"""Keeps Python's search for garbage away from work that makes none."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator

_OBJECTS_BETWEEN_COLLECTIONS = 500_000
_MANY_MODULES = 20


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """Nearly all that an import or a compiler makes lives to its end, so a frequent search only costs time."""
    usual, modules = gc.get_threshold(), len(sys.modules)
    is_outermost = 0 < usual[0] < _OBJECTS_BETWEEN_COLLECTIONS
    if is_outermost:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        if is_outermost:
            # After a large import it all joins the oldest generation at once, which spares it two searches.
            if len(sys.modules) - modules > _MANY_MODULES and not gc.get_freeze_count():
                gc.freeze()
                gc.unfreeze()
            gc.set_threshold(*usual)
