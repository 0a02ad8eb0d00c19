"""The examples on the first axis or the last, scans unrolled or not, and forward mode for few parameters."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..harness.jax_forms import FEW_PARAMETERS, MODES, jitted
from ..harness.suite import Form, Forms
from .problem import Ordinary


class Namespace:
    loggamma, stop_gradient = staticmethod(jax.lax.lgamma), staticmethod(jax.lax.stop_gradient)

    def __init__(self, unroll: int) -> None:
        self.unroll = unroll

    def __getattr__(self, name: str) -> Any:
        return getattr(jnp if hasattr(jnp, name) else jax.nn, name)

    def rows(self, table: Any, places: Any) -> Any:
        return table.at[places].get(mode="promise_in_bounds")

    def pick(self, scores: Any, labels: Any) -> Any:
        return jnp.where(labels[..., None] == jnp.arange(scores.shape[-1]), scores, 0).sum(-1)

    def cross_entropy(self, scores: Any, labels: Any) -> Any:
        return jax.nn.logsumexp(scores, -1) - self.pick(scores, labels)

    def attend(self, query: Any, key: Any, value: Any) -> Any:
        return jax.nn.softmax(query * key.shape[-1] ** -0.5 @ key.mT) @ value

    def sum_over_time(self, terms: Any) -> Any:
        return terms.sum(0)

    def scan(self, step: Callable[..., Any], starts: list[Any], *series: Any) -> Any:
        """Only the states that read data get an axis of examples."""
        following, _ = jax.eval_shape(step, *starts, *(own[0] for own in series))
        starts = [jnp.broadcast_to(start, own.shape) for start, own in zip(starts, following, strict=True)]
        return jax.lax.scan(lambda states, now: step(*states, *now), starts, series, unroll=self.unroll)


def forms(case: Ordinary) -> Forms:
    kind, params, data = case.kind, case.params(), case.data()

    def build(mode: str, examples: str, unroll: int, rewrite: str) -> Form:
        def terms(p: dict[str, Any], inputs: dict[str, Any]) -> Any:
            return kind.loss(Namespace(unroll), **p, **inputs, **({rewrite: True} if rewrite else {}))

        def loss(p: dict[str, Any], inputs: dict[str, Any]) -> Any:
            mapped = jax.vmap(terms, (None, -1), -1) if examples == "last" else terms
            return mapped(p, inputs).sum() / case.sizes.get("samples", 1)

        axis = int("steps" in case.sizes)
        inputs = {name: np.moveaxis(own, axis, -1).copy() for name, own in data.items()} if examples == "last" else data
        with jax.enable_x64(kind.dtype == "float64"):
            return jitted(MODES[mode](loss), params, inputs)

    def label(mode: str, examples: str, unroll: int, rewrite: str) -> str:
        parts = [mode, examples and f"examples {examples}", f"unroll {unroll}" if unroll > 1 else "", rewrite]
        return ", ".join(filter(None, parts)).replace("_", " ")

    choices = itertools.product(
        MODES if sum(array.size for array in params.values()) <= FEW_PARAMETERS else ["reverse"],
        ("first", "last") if "rows" in case.sizes else [""],
        (1, 4) if "steps" in case.sizes else [1],
        dict.fromkeys(["", kind.rewrite]),
    )
    return {label(*choice): functools.partial(build, *choice) for choice in choices}
