"""The most multiply-adds that the processor can do: independent chains on whole registers, on every core."""

from __future__ import annotations

import functools
import timeit
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from symgrad.templates.support.staging import Target, Value, Variable, lanewise, loop, staged, staging

from ..harness.store import cores

#: Enough to hide the latency of two pipes, and few enough for sixteen registers.
CHAINS = 12
ROUNDS = 10**7


def peak(dtype: str) -> float:
    """GFLOP/s, at the best of several timings."""
    real, processor = getattr(numba, dtype), Target.of(cpu_target.target_context)
    lanes = processor.vector_bits // real.bitwidth

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        with staging(builder, processor):
            x = staged(Value(given[0]), given[0].type, lanes) + staged(list(range(lanes)), given[0].type) / 1000
            chains = [Variable(x + k) for k in range(CHAINS)]
            for _ in loop(0, ROUNDS):
                for chain in chains:
                    chain.value = lanewise("fmuladd", chain.value, x, x)
            total = sum(chain.value for chain in chains)
            return sum(total.lane(k) for k in range(lanes)).llvm

    multiply_add = intrinsic(lambda typing_context, x: (real(real), generate))
    kernel = numba.njit(real(real), nogil=True)(lambda x: multiply_add(x))
    with ThreadPoolExecutor(cores()) as pool:
        everywhere = functools.partial(pool.map, kernel, [0.5] * cores())
        seconds = min(timeit.repeat(lambda: list(everywhere()), number=1, repeat=10))
    return 2 * CHAINS * lanes * ROUNDS * cores() / seconds / 1e9
