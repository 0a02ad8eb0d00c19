from __future__ import annotations

from typing import Any

import jax

from ..harness.jax_forms import sampled_forms
from ..harness.suite import Forms
from .problem import Expectation


def forms(case: Expectation) -> Forms:
    def loss(samples: int, mode: str, p: dict[str, Any], key: Any) -> Any:
        xi = case.draws(p, jax.random.normal(key, (case.dimensions, samples)))
        return case.terms(xi, jax.nn.softplus).sum() / samples

    return sampled_forms({"jit": loss}, case.params(), case.samples, (2000, 10_000, 100_000))
