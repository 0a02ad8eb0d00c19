"""Keeps BLAS to one thread while many small matrices are factorised."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import threadpoolctl


@functools.cache
def _libraries() -> list[Any]:
    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Its threads spin while they wait for each other, which on a busy machine makes such work many times slower."""
    with contextlib.ExitStack() as usual:
        for library in _libraries():
            # A count of 1 may be another thread's doing. `threadpool_limits` would put it back last, and so for good.
            if ((count := library.get_num_threads()) or 1) > 1:
                usual.callback(library.set_num_threads, count)
                library.set_num_threads(1)
        yield
