"""The costs of a call with no Python in it."""

from __future__ import annotations

import ctypes
import functools
import statistics
from typing import Any

import numba
import numpy as np

import symgrad as sg

from ..cells.problem import Network
from ..harness.timing import median_seconds
from ..recursions.problem import Recursion
from .calls import module_for

CALLS = 2000


@numba.njit
def repeated(function: Any, *arguments: Any) -> float:
    total = 0.0
    for _ in range(CALLS):
        total += function(*arguments)
    return total


def microseconds(run: Any, calls: int = CALLS) -> float:
    run()
    return 1e6 * median_seconds(run, 0.05) / calls


def kernel_overhead(case: Network | Recursion, in_numba: bool) -> float:
    """Over the model's machine code alone, called in a loop on arguments that are already in place."""
    f = module_for(case).objective(case.params(), **case.data())
    x, script = f.x0.astype(f.plan.dtype), f.kernel.call.script
    grad, scratch = np.empty_like(x), np.empty(script.scratch_bytes + 64, np.uint8)
    address, _, *places = max(script.tasks, key=len)
    bases = np.array([0, -(-scratch.ctypes.data // 64) * 64, x.ctypes.data])
    words, bare = bases[places[::2]] + places[1::2], ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)
    alone = functools.partial(repeated, bare, words.ctypes.data)
    call = functools.partial(repeated, f.kernel, x, grad) if in_numba else functools.partial(f.kernel, x, grad)
    return statistics.median(microseconds(call, CALLS if in_numba else 1) - microseconds(alone) for _ in range(5))


def jitted_microseconds(case: Recursion) -> float:
    """A step of gradient descent, in a loop of them under one `jit`."""
    from ..harness.jax_forms import jax

    f, data = sg.to_jax(module_for(case)), case.data()

    def step(_: Any, params: Any) -> Any:
        return jax.tree.map(lambda own, slope: own - 1e-9 * slope, params, jax.grad(f.loss)(params, **data))

    with jax.enable_x64(True):
        descend = jax.jit(functools.partial(jax.lax.fori_loop, 0, CALLS, step))
        return microseconds(lambda: jax.block_until_ready(descend(case.params())))
