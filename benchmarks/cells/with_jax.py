"""A scan over time-major data, with the input product and the read-out outside it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.nn import sigmoid

from ..harness.jax_forms import jitted
from ..harness.suite import Form, Forms
from .problem import Network

Arrays = dict[str, Any]
#: Multiplies a batch of vectors by the recurrent weight of that name.
Product = Callable[[str, Any], Any]
RECURRENT = ("W", "R")


def rnn(p: Arrays, times: Product, x: Any, h: Any) -> tuple[Any, ...]:
    return (jnp.tanh(x + times("W", h)),)


def gru(p: Arrays, times: Product, x: Any, h: Any) -> tuple[Any, ...]:
    (x_r, x_z, x_n), (h_r, h_z, h_n) = jnp.split(x, 3, -1), jnp.split(times("W", h) + p["A"], 3, -1)
    n = jnp.tanh(x_n + sigmoid(x_r + h_r) * h_n)
    return (n + sigmoid(x_z + h_z) * (h - n),)


def lstm(p: Arrays, times: Product, x: Any, h: Any, c: Any) -> tuple[Any, ...]:
    i, f, g, o = jnp.split(x + times("W", h), 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
    return sigmoid(o) * jnp.tanh(c), c


def mgu(p: Arrays, times: Product, x: Any, h: Any) -> tuple[Any, ...]:
    x_f, x_n = jnp.split(x, 2, -1)
    f = sigmoid(x_f + times("W", h))
    return (h + f * (jnp.tanh(x_n + times("R", f * h)) - h),)


CELLS: dict[str, Callable[..., Any]] = {"rnn": rnn, "gru": gru, "lstm": lstm, "mgu": mgu}


def product(case: Network, spec: str, a: Any, b: Any) -> Any:
    if case.products == "bfloat16":
        a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return jnp.einsum(spec, a, b, preferred_element_type=case.dtype)


def loss_of(case: Network, unroll: int, p: Arrays, offsets: Arrays, data: Arrays) -> tuple[Any, Arrays]:
    """`offsets` are added to the recurrent products. Also gives what each of those multiplied."""

    dot = functools.partial(product, case, "...i,io->...o")

    def step(state: Any, given: Any) -> Any:
        (x, offset), operands = given, {}

        def times(name: str, vectors: Any) -> Any:
            operands[name] = vectors
            return dot(vectors, p[name]) + offset[name] if offset else dot(vectors, p[name])

        state = CELLS[case.cell](p, times, x, *state)
        return state, (state[0], operands)

    start = (jnp.zeros((case.batch, case.hidden), case.dtype),) * (2 if case.cell == "lstm" else 1)
    _, (h, operands) = jax.lax.scan(step, start, (dot(data["x"], p["U"]) + p["B"], offsets), unroll=unroll)
    return jnp.sum((dot(h, p["V"]) + p["C"] - data["target"]) ** 2), operands


def plain(case: Network, unroll: int, p: Arrays, data: Arrays) -> tuple[Any, Arrays]:
    return jax.value_and_grad(lambda p: loss_of(case, unroll, p, {}, data)[0])(p)


def hoisted(case: Network, unroll: int, p: Arrays, data: Arrays) -> tuple[Any, Arrays]:
    """Each recurrent weight's gradient as one product after the scan, where `jax.grad` adds one at every step."""
    held = {name: p[name] for name in RECURRENT if name in p}
    zeros = {name: jnp.zeros((case.steps, case.batch, w.shape[1]), case.dtype) for name, w in held.items()}
    both = jax.value_and_grad(lambda p, offsets: loss_of(case, unroll, p | held, offsets, data), (0, 1), has_aux=True)
    (loss, operands), (grad, deltas) = both(p, zeros)
    return loss, grad | {name: product(case, "tbi,tbo->io", operands[name], deltas[name]) for name in held}


def all_in_bfloat16(case: Network, unroll: int, p: Arrays, data: Arrays) -> tuple[Any, Arrays]:
    """States and gradients too. The targets keep the loss in float32."""
    p = {name: array.astype(jnp.bfloat16) for name, array in p.items()}
    return hoisted(dataclasses.replace(case, dtype="bfloat16"), unroll, p, data)


def gradients(case: Network) -> dict[str, Callable[..., Any]]:
    """The ways to take the loss and gradient from `arguments(case)`."""
    ways = {"scan": plain, "scan, weight gradient hoisted": hoisted}
    full = dataclasses.replace(case, products="full")
    found = {f"{name}, unroll {n}": functools.partial(way, full, n) for name, way in ways.items() for n in (1, 4)}
    if case.products == "bfloat16":
        found |= {f"{name}, factors in bfloat16": functools.partial(way, case, 1) for name, way in ways.items()}
        found["scan, weight gradient hoisted, all in bfloat16"] = functools.partial(all_in_bfloat16, case, 1)
    return found


def arguments(case: Network) -> tuple[Arrays, Arrays]:
    """The weights are laid out (inputs, outputs), as in Flax."""
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    return {name: array.T.copy() for name, array in case.params().items()}, case.data(time_first=True)


def answer(result: Any) -> Arrays:
    return {"loss": result[0]} | {name: array.T for name, array in result[1].items()}


def forms(case: Network) -> Forms:
    given = arguments(case)

    def build(gradient: Callable[..., Any]) -> Form:
        return jitted(gradient, *given, answer=answer)

    return {name: functools.partial(build, gradient) for name, gradient in gradients(case).items()}
