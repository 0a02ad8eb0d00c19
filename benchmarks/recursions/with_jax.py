"""A scan over time-major data, with the parameters in one vector and small matrices written out by entries."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from ..harness.jax_forms import MODES, jitted
from ..harness.suite import Form, Forms
from .problem import Recursion

jax.config.update("jax_enable_x64", True)

Arrays = dict[str, Any]


class Filter(NamedTuple):
    start: tuple[Any, ...]
    #: From the state and one observation, the next state and the arguments of `term`.
    step: Callable[..., Any]
    #: The loss of one step, or of all at once.
    term: Callable[..., Any]


def surprise(error: Any, variance: Any) -> Any:
    return (jnp.log(2 * jnp.pi * variance) + error**2 / variance) / 2


def garch(data: Arrays, mu: Any, omega: Any, alpha: Any, beta: Any) -> Filter:
    def step(h: Any, y: Any) -> Any:
        return (omega + alpha * (y - mu) ** 2 + beta * h,), (h,)

    start = omega + (alpha + beta) * jnp.mean((data["y"] - mu) ** 2, 0)
    return Filter((start,), step, lambda h, y: surprise(y - mu, h))


def kalman(data: Arrays, r: Any, q: Any) -> Filter:
    def step(a: Any, P: Any, started: Any, y: Any) -> Any:
        seen = ~jnp.isnan(y)
        v, F = jnp.where(seen, y, 0) - a, P + r
        gain = jnp.where(started, P / F, 1)
        return (jnp.where(seen, a + gain * v, a), jnp.where(seen, gain * r, P) + q, started | seen), (v, F, started)

    return Filter(
        (0.0, 0.0, False), step, lambda v, F, started, y: jnp.where(started & ~jnp.isnan(y), surprise(v, F), 0)
    )


def kalman2x2(data: Arrays, T: Any, q: Any, r: Any) -> Filter:
    ((t00, t01), (t10, t11)), (q0, q1) = T, q

    def moved(first: Any, second: Any) -> tuple[Any, Any]:
        return t00 * first + t01 * second, t10 * first + t11 * second

    def step(a0: Any, a1: Any, p00: Any, p01: Any, p11: Any, y: Any) -> Any:
        v, F = y - a0, p00 + r
        k0, k1 = p00 / F, p01 / F
        p00, p01, p11 = p00 - k0 * p00, p01 - k0 * p01, p11 - k1 * p01
        (m00, m10), (m01, m11) = moved(p00, p01), moved(p01, p11)
        (p00, p01), (_, p11) = moved(m00, m01), moved(m10, m11)
        return (*moved(a0 + k0 * v, a1 + k1 * v), p00 + q0, p01, p11 + q1), (v, F)

    return Filter((0.0, 0.0, 1.0, 0.0, 1.0), step, lambda v, F, y: surprise(v, F))


def biquad(data: Arrays, b0: Any, b1: Any, b2: Any, a1: Any, a2: Any) -> Filter:
    def step(s1: Any, s2: Any, x: Any, y: Any) -> Any:
        response = b0 * x + s1
        return (b1 * x - a1 * response + s2, b2 * x - a2 * response), (response,)

    return Filter((0.0, 0.0), step, lambda response, x, y: (response - y) ** 2)


FILTERS: dict[str, Callable[..., Filter]] = {"garch": garch, "kalman": kalman, "kalman2x2": kalman2x2, "biquad": biquad}


def loss_of(model: Filter, data: Arrays, inside: bool, unroll: int) -> Any:
    """The terms of the loss are either summed `inside` the scan, or computed for all steps after it."""

    def step(carry: Any, observed: Arrays) -> Any:
        total, (state, kept) = carry[0], model.step(*carry[1], **observed)
        return ((total + model.term(*kept, **observed), state), None) if inside else ((None, state), kept)

    shape = data["y"].shape[1:]
    start = jnp.zeros(shape) if inside else None, tuple(jnp.broadcast_to(value, shape) for value in model.start)
    (total, _), kept = jax.lax.scan(step, start, data, unroll=unroll)
    return jnp.sum(total if inside else model.term(*kept, **data))


def forms(case: Recursion) -> Forms:
    flat, unravel = ravel_pytree(case.params())
    data = jax.device_put({name: array.T.copy() for name, array in case.data().items()})

    def build(mode: str, place: str, unroll: int) -> Form:
        def loss(flat: Any, data: Arrays) -> Any:
            return loss_of(FILTERS[case.model](data, **unravel(flat)), data, place == "inside", unroll)

        return jitted(MODES[mode](loss), flat, data, answer=lambda result: {"loss": result[0], **unravel(result[1])})

    choices = itertools.product(MODES, ("inside", "outside"), (1, 4))
    return {"{}, loss {}, unroll {}".format(*choice): functools.partial(build, *choice) for choice in choices}
