"""Eager, and for a large case compiled too. A recurrence is a Python loop, so only a short one is tried."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from ..harness.suite import Form, Forms
from ..harness.torch_forms import compiled, differentiated, leaves_of
from .problem import Ordinary

MOST_STEPS = 50
#: With less data than this, a compiled call's own overhead is longer than JAX's whole call.
FEWEST_NUMBERS_TO_COMPILE = 30_000


class Namespace:
    softplus, loggamma = staticmethod(functional.softplus), staticmethod(torch.lgamma)
    max, stop_gradient = staticmethod(torch.amax), staticmethod(torch.detach)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def rows(self, table: Any, places: Any) -> Any:
        return table.index_select(0, places.reshape(-1)).unflatten(0, places.shape)

    def pick(self, scores: Any, labels: Any) -> Any:
        return scores.gather(-1, labels[..., None])[..., 0]

    def cross_entropy(self, scores: Any, labels: Any) -> Any:
        return functional.cross_entropy(scores.flatten(0, -2), labels.flatten(), reduction="sum")

    def attend(self, *arrays: Any) -> Any:
        return functional.scaled_dot_product_attention(*(array[:, None] for array in arrays))[:, 0]

    def sum_over_time(self, terms: Any) -> Any:
        return terms.sum(0)

    def scan(self, step: Callable[..., Any], states: list[Any], *series: Any) -> Any:
        seen = []
        for now in zip(*series, strict=True):
            states, own = step(*states, *now)
            seen.append(own)
        return states, None if seen[0] is None else torch.stack(seen)


def forms(case: Ordinary) -> Forms:
    if case.sizes.get("steps", 0) > MOST_STEPS:
        return {}
    kind, xp, samples = case.kind, Namespace(), case.sizes.get("samples", 1)
    p, data = leaves_of(case.params()), {name: torch.from_numpy(array) for name, array in case.data().items()}

    def build(how: Callable[..., Form], **options: bool) -> Form:
        return how(lambda: kind.loss(xp, **p, **data, **options).sum() / samples, p)

    found: Forms = {"eager": functools.partial(build, differentiated)}
    if kind.rewrite:
        found[kind.rewrite.replace("_", " ")] = functools.partial(build, differentiated, **{kind.rewrite: True})
    if "steps" not in case.sizes and sum(map(torch.numel, data.values())) >= FEWEST_NUMBERS_TO_COMPILE:
        found["compiled"] = functools.partial(build, compiled)
    return found
