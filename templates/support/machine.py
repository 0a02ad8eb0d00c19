"""What the machine, or the container that this process is in, has to give: processors and memory."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

#: Where Linux keeps `proc` and `sys`.
SYSTEM_ROOT = Path("/")
#: Finding out what memory is free takes as long as filling a megabyte, so a need below this is simply granted.
MODEST_BYTES = 2**26


def system_text(path: str | PurePosixPath) -> str:
    """Empty where there is no such file."""
    with contextlib.suppress(OSError):
        return (SYSTEM_ROOT / path).read_text(errors="replace")
    return ""


def group_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in `files` for this process's control group and each one above it, in either version of cgroups."""
    for controllers, group in re.findall(r"^\d+:(.*?):/(.*)$", system_text("proc/self/cgroup"), re.MULTILINE):
        if not controllers or controller in controllers.split(","):
            mount = PurePosixPath("sys/fs/cgroup", controller if controllers else "")
            for folder in (PurePosixPath(group), *PurePosixPath(group).parents):
                words = " ".join(system_text(mount / folder / file) for file in files).split()
                # No limit is written as "max" or as -1.
                if words and all(map(str.isdecimal, words)):
                    yield list(map(int, words))


@functools.cache
def processor_quotas() -> list[int]:
    limits = group_limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return [math.ceil(quota / period) for quota, period in limits]


def default_threads() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    chosen = os.environ.get("NUMBA_NUM_THREADS", "").strip()
    if chosen and not chosen.isdecimal():
        raise ValueError(f"NUMBA_NUM_THREADS must be a whole number, and is {chosen!r}")
    return max(1, int(chosen or min([allowed, *processor_quotas()])))


def free_bytes() -> float:
    """On Linux, what the machine and the container have left. On another Unix, all that is installed."""
    figures = re.findall(r"(\w+):\s+(\d+) kB", system_text("proc/meminfo") + system_text("proc/self/status"))
    known = {name: int(kilobytes) * 1024 for name, kilobytes in figures}
    if "MemAvailable" not in known:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    limits = group_limits("memory", "memory.max", "memory.limit_in_bytes")
    left = [max(limit - known.get("RssAnon", 0), 0) for (limit,) in limits]
    return min([known["MemAvailable"] + known.get("SwapFree", 0), *left])


def require_memory(needed: float, what: str = "this call", fix: str = "pass fewer examples or steps at a time") -> None:
    """Unix grants memory that it does not have, and kills the process that then uses it."""
    if needed > MODEST_BYTES and needed > (free := free_bytes()):
        raise MemoryError(f"{what} would need {needed / 2**30:,.2f} GiB, and {free / 2**30:,.2f} GiB is free: {fix}")
