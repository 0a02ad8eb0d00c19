"""What the processor can do at most: multiply-adds on every core, and reads from the cache of one."""

from __future__ import annotations

import operator
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from symgrad.templates.support.staging.compiling import compile_staged
from symgrad.templates.support.staging.instructions import Target
from symgrad.templates.support.staging.machine_code import chosen_processor
from symgrad.templates.support.staging.memory import Ramp, advanced, fold_lanes, load
from symgrad.templates.support.staging.values import INT64, Value, Variable, emitter, lanewise, loop

from ..harness.store import cores

#: Enough to hide the latency of two pipes, and few enough for sixteen registers.
CHAINS = 12
ROUNDS = 10**7
CACHED_BYTES, PASSES = 2**18, 10**4


def peak(dtype: str) -> float:
    """GFLOP/s of independent chains on whole registers, at the best of several timings."""

    def multiply_add(data: Value, lanes: int) -> Any:
        x = load(data, Ramp(0, lanes))
        chains = [Variable(x + k) for k in range(CHAINS)]
        for _ in loop(0, ROUNDS):
            for chain in chains:
                chain.value = lanewise("fmuladd", chain.value, x, x)
        return sum(chain.value for chain in chains)

    run, lanes = compiled(multiply_add, np.linspace(0.4, 0.6, 16, dtype=dtype))
    with ThreadPoolExecutor(cores()) as pool:
        seconds = min(timeit.repeat(lambda: list(pool.map(run, range(cores()))), number=1, repeat=10))
    return 2 * CHAINS * lanes * ROUNDS * cores() / seconds / 1e9


def cache_bandwidth() -> float:
    """GB/s at which one core reads an array that fits its second-level cache."""
    count = CACHED_BYTES // 4

    def add_up(data: Value, lanes: int) -> Any:
        aligned = advanced(data, (0 - Value(emitter().ptrtoint(data.llvm, INT64)) >> 2) & 15)
        sums = [Variable(load(aligned, Ramp(0, lanes))) for _ in range(8)]
        for _ in loop(0, PASSES):
            for start in loop(0, count, len(sums) * lanes):
                for k, so_far in enumerate(sums):
                    so_far.value += load(aligned, Ramp(start + k * lanes, lanes))
        return sum(so_far.value for so_far in sums)

    run, _ = compiled(add_up, np.ones(count + 16, np.float32))
    return CACHED_BYTES * PASSES / min(timeit.repeat(lambda: run(0), number=1, repeat=10)) / 1e9


def compiled(body: Callable[[Value, int], Any], data: np.ndarray) -> tuple[Callable[[int], int], int]:
    """A function that runs `body` on `data` and whole vectors, and how many lanes those have."""
    lanes = Target.of(*chosen_processor()).vector_bits // (8 * data.itemsize)

    def staged_body(pointers: list[Value], *_: Any) -> Value:
        return fold_lanes(body(pointers[0], lanes), operator.add).to(INT64)

    kernel = compile_staged(
        staged_body, [data.dtype.name], body.__name__, (data.dtype.name, Path(__file__).read_text())
    )
    return lambda number: kernel((data,), number, 0), lanes
