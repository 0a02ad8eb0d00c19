"""Each mode and order of modes, on the scans of the recursions' own suite."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from ..harness.jax_forms import jitted
from ..harness.suite import Form, Forms
from ..recursions.with_jax import FILTERS
from .problem import Derivative, Logistic

Terms = Callable[..., Any]


def derivatives(what: str, terms: Terms, has_rows: bool) -> dict[str, Terms]:
    def loss(flat: Any, data: Any) -> Any:
        return terms(flat, data).sum()

    def times(slope: Terms) -> Terms:
        return lambda flat, data, vector: jax.jvp(lambda at: slope(at, data), (flat,), (vector,))[1]

    if what == "scores":
        return {"jacfwd": jax.jacfwd(terms)} | ({"vmap": jax.vmap(jax.grad(terms), (None, 0))} if has_rows else {})
    slopes = {"reverse": jax.grad(loss)} | ({} if has_rows else {"forward": jax.jacfwd(loss)})
    return {f"forward over {name}": (jax.jacfwd if what == "hessian" else times)(own) for name, own in slopes.items()}


def forms(case: Derivative) -> Forms:
    problem, data = case.problem, case.problem.data()
    flat, unravel = ravel_pytree(OrderedDict(problem.params()))

    def terms(unroll: int, flat: Any, data: Any) -> Any:
        if isinstance(problem, Logistic):
            return jax.nn.softplus(z := data["x"] @ flat) - data["y"] * z
        model = FILTERS[problem.model](data, **unravel(flat))
        start = tuple(map(jnp.asarray, model.start))
        _, kept = jax.lax.scan(lambda state, seen: model.step(*state, **seen), start, data, unroll=unroll)
        return model.term(*kept, **data)

    def build(function: Terms) -> Form:
        given = flat, data, *([ravel_pytree(OrderedDict(case.vector()))[0]] if case.what == "hvp" else [])
        return jitted(lambda *given: (function(*given),), *given, answer=lambda found: {case.what: found[0]})

    has_rows = isinstance(problem, Logistic)
    return {
        name if has_rows else f"{name}, unroll {unroll}": functools.partial(build, function)
        for unroll in ((1,) if has_rows else (1, 4))
        for name, function in derivatives(case.what, functools.partial(terms, unroll), has_rows).items()
    }
