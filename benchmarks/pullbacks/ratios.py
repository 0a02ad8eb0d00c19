"""Each way pulls a cotangent of every output back to all the parameters, and is timed in turn with `gradient`."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import symgrad as sg

from ..harness.suite import ROUNDING
from ..harness.symgrad_forms import module_of
from ..harness.timing import median_seconds
from .models import MODELS
from .problem import Pullback

Arrays = dict[str, Any]
ROUNDS, SECONDS_IN_ROUND = 5, 0.03


def arguments_of(case: Pullback, module: Any) -> tuple[Arrays, Arrays]:
    model, rng = module.DESCRIPTION, np.random.default_rng(0)
    sizes, inputs = dict(zip(model.sizes, case.sizes, strict=True)), dict[str, Any]()
    for name in model.named("data", "series"):
        field = model.fields[name]
        shape = (case.batch, *([case.steps] if field.role == "series" else []), *model.shape_of(name, sizes))
        inputs[name] = (
            rng.integers(sizes[field.index], size=shape) if field.index else rng.standard_normal(shape, case.dtype)
        )
    if case.is_ragged:
        inputs["lengths"] = rng.integers(case.steps // 4, case.steps + 1, case.batch)
    params = module.init(seed=0, **sizes)
    if case.model == "GaussianProcess":
        params = {name: value + 1 for name, value in params.items()}
    return params, inputs | ({"samples": 1, "seed": 0} if model.is_random else {})


def by_vjp(module: Any, params: Arrays, inputs: Arrays) -> Callable[[Arrays], Arrays]:
    return lambda cotangents: module.vjp(params, **inputs)[1](cotangents)


def by_torch(module: Any, params: Arrays, inputs: Arrays) -> Callable[[Arrays], Arrays]:
    from ..harness.torch_forms import leaves_of, torch

    f, leaves = sg.to_torch(module), leaves_of(params)
    tensors = {name: torch.from_numpy(x) if isinstance(x, np.ndarray) else x for name, x in inputs.items()}

    def run(cotangents: Arrays) -> Arrays:
        values, seeds = f(leaves, **tensors), list(map(torch.from_numpy, cotangents.values()))
        return dict(
            zip(
                leaves,
                torch.autograd.grad([values[name] for name in cotangents], [*leaves.values()], seeds),
                strict=True,
            )
        )

    return run


def by_jax(module: Any, params: Arrays, inputs: Arrays) -> Callable[[Arrays], Arrays]:
    from ..harness.jax_forms import jax

    jax.config.update("jax_enable_x64", True)
    f, arrays = sg.to_jax(module), {name: x for name, x in inputs.items() if isinstance(x, np.ndarray)}
    given, placed = jax.device_put((params, arrays)), {}

    @jax.jit
    def both_ways(params: Arrays, arrays: Arrays, cotangents: Arrays) -> tuple[Arrays, Arrays]:
        values, pullback = jax.vjp(
            lambda p: {k: v for k, v in f(p, **inputs | arrays).items() if k in cotangents}, params
        )
        return values, pullback(cotangents)[0]

    def run(cotangents: Arrays) -> Arrays:
        if (names := tuple(cotangents)) not in placed:
            placed[names] = jax.device_put(cotangents)
        grad = both_ways(*given, placed[names])[1]
        return {name: grad[name].block_until_ready() for name in params}

    return run


class Way(NamedTuple):
    build: Callable[..., Callable[[Arrays], Arrays]]

    def over_gradient(self, case: Pullback) -> float:
        module = module_of(MODELS[case.model], case.dtype)
        params, inputs = arguments_of(case, module)
        pulled_back, of_loss = self.build(module, params, inputs), {"loss": np.ones((), case.dtype)}
        for got, want in zip(
            pulled_back(of_loss).values(), module.gradient(params, **inputs).grad.values(), strict=True
        ):
            if not np.linalg.norm(np.asarray(got) - want) <= ROUNDING[case.dtype] * np.linalg.norm(want):
                raise ArithmeticError(f"the pullback of the loss is not its gradient in {case.name}")
        pulled_back(cotangents := module.forward(params, **inputs).outputs or of_loss)
        return statistics.median(
            median_seconds(lambda: pulled_back(cotangents), SECONDS_IN_ROUND)
            / median_seconds(lambda: module.gradient(params, **inputs), SECONDS_IN_ROUND)
            for _ in range(ROUNDS)
        )


VJP, TO_TORCH, TO_JAX = Way(by_vjp), Way(by_torch), Way(by_jax)
