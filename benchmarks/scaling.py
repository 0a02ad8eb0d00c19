"""How symgrad's time and memory grow with the size of a entry_point."""

from __future__ import annotations

import functools
import gc
import runpy
import statistics
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

import symgrad as sg

from .cells import with_symgrad as cells
from .cells.problem import Network
from .gaussian import with_symgrad as gaussian
from .gaussian.problem import Expectation
from .harness.symgrad_forms import BACKEND, module_of
from .harness.timing import median_seconds
from .recursions import with_symgrad as recursions
from .recursions.problem import Recursion
from .sde import with_symgrad as sde
from .sde.problem import Diffusion

FORMS: dict[type, Callable[..., Any]] = {
    Network: functools.partial(cells.forms, backend=BACKEND),
    Recursion: recursions.forms,
    Expectation: gaussian.forms,
    Diffusion: sde.forms,
}


class Independent(sg.Model):
    """A cell whose units feed only themselves. A dense one stores as much, and takes half a minute longer."""

    H = sg.size()
    u, w, x, h = sg.param(H), sg.param(H), sg.series(), sg.state(H)
    h.next = sg.tanh(u * x + w * h)
    loss = (sg.mean(h.next) - x) ** 2


def gradient_of(case: Any) -> functools.partial[Any]:
    return FORMS[type(case)](case)["gradient"]().run


def time_ratio(small: Any, large: Any) -> float:
    runs = [gradient_of(small), gradient_of(large)]
    for run in runs:
        run()
    return statistics.median(median_seconds(runs[1], 0.02) / median_seconds(runs[0], 0.02) for _ in range(2))


def working_megabytes(case: Any) -> float:
    return _megabytes(gradient_of(case))


def long_megabytes(steps: int, hidden: int) -> float:
    params, x = dict.fromkeys("uw", np.full(hidden, 0.5)), np.random.default_rng(0).standard_normal(steps)
    return _megabytes(functools.partial(module_of(Independent, "float64").gradient, params, x=x))


def _megabytes(run: functools.partial[Any]) -> float:
    """The peak of what a call allocates or has kept, in a copy of the module that no larger call has used."""
    gradient = runpy.run_path(run.func.__code__.co_filename)["gradient"]
    # The NumPy engine frees a block of this size without touching it, which would be counted.
    gradient.__globals__["MOST_RECYCLED_BYTES"] = 0
    if BACKEND == "numba":
        run()
    tracemalloc.start()
    if BACKEND == "numba":
        gradient(*run.args, **run.keywords)
    # What is not an array by now came with the machine code.
    gc.collect()
    loaded = sum(trace.size for trace in tracemalloc.take_snapshot().traces if not trace.domain)
    tracemalloc.reset_peak()
    gradient(*run.args, **run.keywords)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - loaded) / 1e6
