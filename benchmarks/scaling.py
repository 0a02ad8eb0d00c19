"""How symgrad's time and memory grow with the size of a job."""

from __future__ import annotations

import dataclasses
import functools
import runpy
import statistics
import tracemalloc
from collections.abc import Callable
from typing import Any

from .cells import with_symgrad as cells
from .cells.problem import Network
from .gaussian import with_symgrad as gaussian
from .gaussian.problem import Expectation
from .harness.symgrad_forms import BACKEND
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
#: A call of this many steps is long enough to compile the kernel with checkpoints that a longer one needs.
MOST_STEPS_TO_WARM_UP = 200_000


@functools.lru_cache(2)
def gradient_of(case: Any) -> functools.partial[Any]:
    return FORMS[type(case)](case)["gradient"]().run


def time_ratio(small: Any, large: Any) -> float:
    runs = [gradient_of(small), gradient_of(large)]
    for run in runs:
        run()
    return statistics.median(median_seconds(runs[1], 0.02) / median_seconds(runs[0], 0.02) for _ in range(2))


def working_megabytes(case: Any) -> float:
    """The peak of what a call allocates and keeps, in a copy of the module that no larger call has used."""
    is_long = getattr(case, "steps", 0) > MOST_STEPS_TO_WARM_UP
    first, run = (
        gradient_of(dataclasses.replace(case, steps=MOST_STEPS_TO_WARM_UP) if is_long else case),
        gradient_of(case),
    )
    gradient = runpy.run_path(run.func.__code__.co_filename)["gradient"]
    # The NumPy engine frees this block without touching it, and it would be counted.
    gradient.__globals__["MOST_RECYCLED_BYTES"] = 0
    tracemalloc.start()
    if BACKEND == "numba":
        gradient(*first.args, **first.keywords)
    # What is not an array by now is the compiler's.
    compiler = sum(trace.size for trace in tracemalloc.take_snapshot().traces if not trace.domain)
    tracemalloc.reset_peak()
    gradient(*run.args, **run.keywords)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - compiler) / 1e6
