"""JAX at its best: compiled ahead, with its data in place and no hand-over to a dispatching thread."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax

from .store import CACHE
from .suite import Form, Forms

# XLA reads these when it first computes. By default it keeps to 256-bit vectors, and makes one kernel of a loop only
# if the loop is tiny: a Kalman filter of two states is already too large, and runs many times slower.
os.environ["XLA_FLAGS"] = (
    "--xla_cpu_prefer_vector_width=512 --xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=65536"
)
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_cpu_enable_async_dispatch", False)
jax.config.update("jax_compilation_cache_dir", str(CACHE / "jax"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def forward_mode(loss: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.value_and_grad`, by one pass that carries a tangent for each parameter."""
    return lambda *arguments: jax.jacfwd(lambda *given: (loss(*given),) * 2, has_aux=True)(*arguments)[::-1]


MODES = {"reverse": jax.value_and_grad, "forward": forward_mode}
#: Forward mode is tried up to this many parameters.
FEW_PARAMETERS = 8
GENERATORS = ("threefry2x32", "rbg")


def averaged(gradient: Callable[..., Any], chunks: int, params: Any, key: Any) -> Any:
    """The mean of `gradient(params, key)` over `chunks` keys, taken in turn so that each chunk stays in cache."""
    if chunks == 1:
        return gradient(params, key)
    results = jax.lax.map(functools.partial(gradient, params), jax.random.split(key, chunks))
    return jax.tree.map(lambda stacked: stacked.mean(0), results)


def sampled_forms(
    losses: Mapping[str, Callable[..., Any]], params: Mapping[str, Any], samples: int, chunks: Iterable[int]
) -> Forms:
    """Each `loss(samples, mode, params, key)`, a mean over samples, with each mode, generator and size of chunk."""

    def build(name: str, mode: str, generator: str, chunk: int) -> Form:
        gradient = MODES[mode](functools.partial(losses[name], chunk, mode))
        key = jax.random.key(0, impl=generator)
        return jitted(functools.partial(averaged, gradient, samples // chunk), params, key)

    modes = MODES if sum(array.size for array in params.values()) <= FEW_PARAMETERS else ["reverse"]
    choices = itertools.product(losses, modes, GENERATORS, sorted({math.gcd(samples, chunk) for chunk in chunks}))
    return {"{}, {}, {}, chunks of {}".format(*choice): functools.partial(build, *choice) for choice in choices}


def named(result: Any) -> Mapping[str, Any]:
    loss, grad = result
    return {"loss": loss, **grad}


def jitted(
    function: Callable[..., Any],
    *arguments: Any,
    answer: Callable[[Any], Mapping[str, Any]] = named,
    has_callback: bool = False,
) -> Form:
    """With a callback, only `jit` itself has a fast path for the call, and what is compiled ahead has none."""
    placed = jax.device_put(arguments)
    compiled = jax.jit(function) if has_callback else jax.jit(function).lower(*placed).compile()

    def run() -> Any:
        result = compiled(*placed)
        # All the results of one program are ready together, and the first is the loss.
        result[0].block_until_ready()
        return result

    return Form(run, answer, is_cold=has_callback)
