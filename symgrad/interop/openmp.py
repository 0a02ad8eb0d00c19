"""Puts PyTorch's OpenMP threads to sleep while a kernel runs.

After each parallel operation they spin for milliseconds, on the cores that the kernel's threads need. So the kernel
runs inside a parallel region whose other threads wait on a semaphore. No setting changes, and no thread ends.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

#: Linux's flag for a process that was forked and has not run another program since.
_FORKED = 0x40
#: Threads that share a core take a time slice to end a region. After such a wait, none starts for a while.
_STALL_SECONDS, _REST_PER_STALL = 2e-3, 20
_resting_until = 0.0


@functools.cache
def _runtime(library: str, process: int) -> Any:
    """The OpenMP and C functions that `library` is linked to. None where they are missing, or unsafe."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        runtime = ctypes.CDLL(library)
        for name in ("GOMP_parallel_start", "GOMP_parallel_end", "omp_get_num_threads", "sem_init"):
            getattr(runtime, name)
    except (OSError, AttributeError):
        return None
    # A forked child lacks its parent's threads, and a parallel region would wait for them for ever.
    return None if flags & _FORKED else runtime


@contextlib.contextmanager
def asleep(library: str) -> Iterator[None]:
    global _resting_until
    runtime = _runtime(library, os.getpid())
    if runtime is None or time.monotonic() < _resting_until:
        yield
        return
    semaphore = (ctypes.c_int64 * 16)()
    runtime.sem_init(semaphore, 0, 0)
    runtime.GOMP_parallel_start(runtime.sem_wait, semaphore, 0)
    try:
        yield
    finally:
        ending = time.monotonic()
        for _ in range(runtime.omp_get_num_threads() - 1):
            runtime.sem_post(semaphore)
        runtime.GOMP_parallel_end()
        if (wait := time.monotonic() - ending) > _STALL_SECONDS:
            _resting_until = ending + _REST_PER_STALL * wait
