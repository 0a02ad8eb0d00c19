"""The step with Optax, all under one `jit`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import optax

import symgrad as sg

from ..cells import with_jax
from ..cells.problem import Network
from ..cells.with_jax import Arrays
from ..cells.with_symgrad import module_for
from ..harness.jax_forms import jitted, named
from ..harness.suite import Form, Forms
from . import RATE


def training(
    gradient: Callable[..., Any], params: Arrays, data: Arrays, answer: Callable[[Any], Any], **options: bool
) -> Form:
    optimiser = optax.sgd(RATE)

    def step(params: Arrays, state: Any, data: Arrays) -> tuple[Any, ...]:
        loss, grad = gradient(params, data)
        updates, state = optimiser.update(grad, state)
        return loss, grad, optax.apply_updates(params, updates), state

    return jitted(step, params, optimiser.init(params), data, answer=lambda result: answer(result[:2]), **options)


def native(case: Network) -> Forms:
    given, ways = with_jax.arguments(case), with_jax.gradients(case)
    return {name: functools.partial(training, way, *given, with_jax.answer) for name, way in ways.items()}


def adapted(case: Network) -> Forms:
    f = sg.to_jax(module_for(case))
    gradient = jax.value_and_grad(lambda p, data: f(p, **data)["loss"])
    return {"to_jax": lambda: training(gradient, case.params(), case.data(), named, has_callback=True)}
