"""What the machine, or the container that this process is in, has to give: processors and memory."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

#: Where Linux keeps `proc` and `sys`.
SYSTEM_ROOT = Path("/")
#: Finding out what memory is free takes as long as filling a megabyte, so a need below this is simply granted.
MODEST_BYTES = 2**26
#: Shared memory and tmpfs count as files in a group's other figures, but not in these.
RECLAIMABLE = ("active_file", "inactive_file", "slab_reclaimable")
#: Once glibc has freed a block of up to this size, it keeps twice as much for reuse, which spares the page faults.
MOST_RECYCLED_BYTES = 2**25 - 2**16
#: So many calls save what it costs to write a script.
CALLS_TO_A_SCRIPT = 62


def system_text(path: str | PurePosixPath) -> str:
    """Empty where there is no such file."""
    with contextlib.suppress(OSError):
        return (SYSTEM_ROOT / path).read_text(errors="replace")
    return ""


def system_figures(*paths: str | PurePosixPath) -> dict[str, int]:
    """The numbers in files whose lines each have a name and a number, with kilobytes as bytes."""
    lines = re.findall(r"^(\w+):?\s+(\d+)( kB)?$", "\n".join(map(system_text, paths)), re.MULTILINE)
    return {name: int(number) * (1024 if unit else 1) for name, number, unit in lines}


def control_groups(controller: str) -> Iterator[PurePosixPath]:
    """The folders of this process's control group and each one above it, in either version of cgroups."""
    mounts = re.findall(
        r"^\S+ \S+ \S+ (\S+) /(\S+) .* - (cgroup2?) \S+ (\S+)$", system_text("proc/self/mountinfo"), re.MULTILINE
    )
    for controllers, group in re.findall(r"^\d+:(.*?):(/.*)$", system_text("proc/self/cgroup"), re.MULTILINE):
        if controllers and controller not in controllers.split(","):
            continue
        top, own = PurePosixPath("sys/fs/cgroup", controller if controllers else ""), PurePosixPath(group[1:])
        # A container may mount a group other than the root, and anywhere.
        for root, point, version, options in mounts:
            has_controller = controller in options.split(",") if controllers else version == "cgroup2"
            if has_controller and PurePosixPath(group).is_relative_to(root):
                top, own = PurePosixPath(point), PurePosixPath(group).relative_to(root)
        yield from (top / folder for folder in (own, *own.parents))


def group_numbers(group: PurePosixPath, *files: str) -> list[int]:
    """Empty where there is no limit, which is written as "max" or as -1."""
    words = " ".join(system_text(group / file) for file in files).split()
    return list(map(int, words)) if all(map(str.isdecimal, words)) else []


@functools.cache
def processor_quotas() -> list[int]:
    limits = (
        group_numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for group in control_groups("cpu")
    )
    return [math.ceil(quota / period) for quota, period in filter(None, limits)]


def allowed_processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    chosen = os.environ.get("NUMBA_NUM_THREADS", "").strip()
    if chosen and not chosen.isdecimal():
        raise ValueError(f"NUMBA_NUM_THREADS must be a whole number, and is {chosen!r}")
    return max(1, int(chosen or min([allowed_processors(), *processor_quotas()])))


def left_in_group(group: PurePosixPath, own_bytes: int) -> float:
    """Its limit, less what all its processes use. The page cache of files is given back on demand, so it is free."""
    if not (limits := group_numbers(group, "memory.max", "memory.limit_in_bytes")):
        return math.inf
    figures = system_figures(group / "memory.stat")
    # Version 1 also tells of limits above the groups that a container can see, and has totals for the groups below.
    limit = min(*limits, figures.get("hierarchical_memory_limit", math.inf))
    reclaimable = sum(figures.get(f"total_{name}", figures.get(name, 0)) for name in RECLAIMABLE)
    # Version 1 does not break down the kernel's memory, which is mostly its cache of names of files.
    reclaimable += sum(group_numbers(group, "memory.kmem.usage_in_bytes"))
    used = sum(group_numbers(group, "memory.current", "memory.usage_in_bytes")) - reclaimable
    return max(limit - max(used, own_bytes), 0)


def free_bytes() -> float:
    """On Linux, what the machine and the container have left. On another Unix, all that is installed."""
    known = system_figures("proc/meminfo", "proc/self/status")
    if "MemAvailable" not in known:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    left = [left_in_group(group, known.get("RssAnon", 0)) for group in control_groups("memory")]
    return min([known["MemAvailable"] + known.get("SwapFree", 0), *left])


def require_memory(needed: float, what: str = "this call", fix: str = "pass fewer examples or steps at a time") -> None:
    """Unix grants memory that it does not have, and kills the process that then uses it."""
    if needed > MODEST_BYTES and needed > (free := free_bytes()):
        raise MemoryError(f"{what} would need {needed / 2**30:,.2f} GiB, and {free / 2**30:,.2f} GiB is free: {fix}")


def keep_pages(size: int) -> None:
    """For arrays of so many bytes that each call makes anew, whose pages would cost as much as the kernels."""
    np.empty(min(size, MOST_RECYCLED_BYTES), np.uint8)
