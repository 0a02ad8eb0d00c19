"""A whole chain under one `jit`, its warm-up included."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
from numpyro.infer import NUTS

from ..harness.jax_forms import jitted, named
from ..harness.suite import Form
from .problem import Posterior

jax.config.update("jax_enable_x64", True)


def chain(case: Posterior, potential: Callable[..., Any]) -> Form:
    """Rounding soon parts two chains, so the answer that is compared is the gradient at the start."""

    def run(start: Any, data: Any) -> tuple[Any, ...]:
        kernel = NUTS(potential_fn=lambda params: potential(params, **data))
        first = kernel.init(jax.random.key(0), case.draws, start, (), {})

        def step(state: Any, _: None) -> Any:
            state = kernel.sample(state, (), {})
            return state, (state.z, state.num_steps)

        return first.potential_energy, first.z_grad, *jax.lax.scan(step, first, length=2 * case.draws)[1]

    return jitted(run, case.start(), case.data(), answer=lambda result: named(result[:2]))
