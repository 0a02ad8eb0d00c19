"""How symgrad's time and memory grow with the size of a call."""

from __future__ import annotations

import functools
import importlib
import statistics
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
from symgrad.templates.support.threads.pool import Pool, once_in_process

import symgrad as sg

from .cells import with_symgrad as cells
from .cells.problem import Network
from .harness.symgrad_forms import BACKEND, module_of
from .harness.timing import median_seconds


class Independent(sg.Model):
    """A cell whose units feed only themselves. A dense one stores as much, and takes half a minute longer."""

    H = sg.size()
    u, w, x, h = sg.param(H), sg.param(H), sg.series(), sg.state(H)
    h.next = sg.tanh(u * x + w * h)
    loss = (sg.mean(h.next) - x) ** 2


def gradient_of(case: Any) -> Callable[[], Any]:
    """The first form in the folder of the case."""
    forms = importlib.import_module("..with_symgrad", type(case).__module__).forms
    first, *_ = (cells.forms(case, backend=BACKEND) if isinstance(case, Network) else forms(case)).values()
    return first().run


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


def _megabytes(run: Callable[[], Any]) -> float:
    """The peak of what a call allocates, results included, once the memory that earlier calls left is given up."""
    run()
    for pool in (once_in_process(name, Pool) for name in ("pool", "recycled")):
        for shelf in (*pool.shelves, pool.small_workspaces):
            shelf.clear()
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6
