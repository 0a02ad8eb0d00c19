"""The costs of a call to a module that is already compiled."""

from __future__ import annotations

import functools
import multiprocessing
import statistics
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from ..cells import with_symgrad as cells
from ..cells.problem import Network
from ..harness.timing import median_seconds
from ..recursions import with_symgrad as recursions
from ..recursions.problem import Recursion


def gradient_of(case: Network | Recursion) -> Callable[..., Any]:
    module = cells.module_for(case) if isinstance(case, Network) else recursions.module_for(case)
    return functools.partial(module.gradient, case.params())


def call_microseconds(case: Network | Recursion) -> float:
    run = functools.partial(gradient_of(case), **case.data())
    run()
    return 1e6 * median_seconds(run, 0.1)


def ragged_ratio(case: Network | Recursion) -> float:
    """Lengths spread evenly up to the case's steps, in random order, against a full batch of half those steps."""
    gradient, data = gradient_of(case), case.data()
    lengths = np.linspace(1, case.steps - 1, len(next(iter(data.values()))) // 2).astype(int)
    lengths = np.random.default_rng(0).permutation([*lengths, *(case.steps - lengths)])
    ragged = functools.partial(gradient, **data, lengths=lengths)
    full = functools.partial(gradient, **{name: array[:, : case.steps // 2].copy() for name, array in data.items()})
    return statistics.median(median_seconds(ragged, 0.02) / median_seconds(full, 0.02) for _ in range(5))


def working_megabytes(case: Network) -> float:
    """The peak of what one call allocates, in a new process, which has kept no workspace from a larger call."""
    # This call fills Numba's cache, so that the compiler's memory is not counted.
    gradient_of(case)(**case.data())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_traced_peak, case).result() / 1e6


def _traced_peak(case: Network) -> int:
    gradient, data = gradient_of(case), case.data()
    gradient(**{name: array[:1, :1] for name, array in data.items()})
    tracemalloc.start()
    gradient(**data)
    return tracemalloc.get_traced_memory()[1]
