"""What the machine has to give: processors and memory."""

from __future__ import annotations

import os


def default_threads() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    chosen = os.environ.get("NUMBA_NUM_THREADS", "").strip()
    if chosen and not chosen.isdecimal():
        raise ValueError(f"NUMBA_NUM_THREADS must be a whole number, and is {chosen!r}")
    return max(1, int(chosen or allowed))


def require_memory(needed: float) -> None:
    """Unix grants memory that it does not have, and kills the process that then uses it."""
    if hasattr(os, "sysconf") and needed > (present := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise MemoryError(
            f"this call would need {needed / 2**30:.1f} GiB, and the machine has {present / 2**30:.1f} GiB: "
            "pass fewer examples or steps at a time"
        )
