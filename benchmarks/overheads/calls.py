"""The costs of a call to a module that is already compiled."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from ..cells import with_symgrad as cells
from ..cells.problem import Network
from ..harness.timing import median_seconds
from ..recursions import with_symgrad as recursions
from ..recursions.problem import Recursion


def module_for(case: Network | Recursion) -> Any:
    return cells.module_for(case) if isinstance(case, Network) else recursions.module_for(case)


def gradient_of(case: Network | Recursion) -> Callable[..., Any]:
    return functools.partial(module_for(case).gradient, case.params())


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
