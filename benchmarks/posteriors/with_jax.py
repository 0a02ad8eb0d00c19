from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ..harness.suite import Forms
from .problem import Posterior
from .sampling import chain


def prior(p: Any) -> Any:
    return sum(jnp.sum(value**2) for value in p.values()) / 2


def groups(p: Any, group: Any, x: Any, y: Any) -> Any:
    errors = y - p["mu"] - jnp.exp(p["log_tau"]) * p["z"][group] - p["slope"] * x
    return jnp.sum((errors * jnp.exp(-p["log_sigma"])) ** 2 / 2 + p["log_sigma"]) + prior(p)


def scanned(memory: Any, shocks: Any, unroll: int) -> Any:
    return jax.lax.scan(lambda h, shock: (memory * h + shock,) * 2, 0.0, shocks, unroll=unroll)[1]


def associative(memory: Any, shocks: Any) -> Any:
    pairs = jnp.full_like(shocks, memory), shocks
    return jax.lax.associative_scan(lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), pairs)[1]


def volatility(filtered: Callable[..., Any], p: Any, y: Any) -> Any:
    h = p["mu"] + filtered(jnp.tanh(p["memory"]), jnp.exp(p["log_tau"]) * p["z"])
    return jnp.sum(h + y**2 * jnp.exp(-h)) / 2 + prior(p)


def forms(case: Posterior) -> Forms:
    if case.model == "groups":
        return {"arrays": functools.partial(chain, case, groups)}
    ways = {f"scan, unroll {n}": functools.partial(scanned, unroll=n) for n in (1, 4)} | {
        "associative scan": associative
    }
    return {name: functools.partial(chain, case, functools.partial(volatility, way)) for name, way in ways.items()}
