"""A scan with all that needs no state outside it, mapped over a batch that is the first axis or the last."""

from __future__ import annotations

import functools
import math
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..harness.jax_forms import jitted, named
from ..harness.suite import Form, Forms
from . import equations
from .problem import RATE, UPDATES, Problem, Use

Arrays = dict[str, Any]
LIBRARY = SimpleNamespace(**vars(jnp), log_softmax=jax.nn.log_softmax, logsumexp=jax.nn.logsumexp)
#: For each form: the axis of the batch in the data, and how many steps are unrolled.
LAYOUTS = {"batch first": (0, 1), "batch first, unroll 4": (0, 4), "batch last": (-1, 1)}


def one_example(problem: Problem, unroll: int, p: Arrays, x: Any) -> tuple[Any, Any]:
    """The loss and the output."""
    model: Any = getattr(equations, problem.model.title())
    each_step = jax.vmap if problem.steps else lambda function: function
    seen = each_step(lambda x: model.drive(LIBRARY, x=x, **p))(x)
    if problem.steps:
        start = (jnp.zeros(problem.width, x.dtype),) * (2 if problem.model == "layers" else 1)
        _, seen = jax.lax.scan(lambda state, drive: model.step(LIBRARY, drive, *state, **p), start, seen, unroll=unroll)
    y, loss = each_step(lambda seen, x: model.result(LIBRARY, seen, x=x, **p))(seen, x)
    return loss.sum(), y


def training(problem: Problem, loss: Any, start: Arrays, x: Any) -> Form:
    """Each update is one jitted call, on the mean over examples and steps, as in `fit`."""
    optimiser, points = optax.adam(RATE), problem.batch * max(problem.steps, 1)

    @jax.jit
    def update(p: Arrays, state: Any, x: Any) -> tuple[Arrays, Any]:
        changes, state = optimiser.update(jax.grad(lambda p: loss(p, x) / points)(p), state)
        return optax.apply_updates(p, changes), state

    first, x = jax.device_put(((start, optimiser.init(start)), x))

    def run() -> Arrays:
        return jax.block_until_ready(functools.reduce(lambda held, _: update(*held, x), range(UPDATES), first)[0])

    return Form(run, lambda p: {name: p[name] - start[name] for name in p}, is_cold=True)


@functools.cache
def build(interface: str, problem: Problem, axis: int, unroll: int) -> Form:
    jax.config.update("jax_enable_x64", problem.dtype == "float64")
    one, params = functools.partial(one_example, problem, unroll), problem.params()
    x, mapped = np.moveaxis(problem.x(), 0, axis).copy(), functools.partial(jax.vmap, in_axes=(None, axis))

    def forward(p: Arrays, x: Any) -> tuple[Any, Arrays]:
        losses, y = mapped(one, out_axes=axis)(p, x)
        return losses.sum(), {"y": y}

    def loss(p: Arrays, x: Any) -> Any:
        return forward(p, x)[0]

    def per_example(p: Arrays, x: Any) -> tuple[Any, Arrays]:
        losses, grad = mapped(jax.value_and_grad(lambda p, x: one(p, x)[0]), out_axes=axis)(p, x)
        return losses.sum(), grad

    def for_x(p: Arrays, x: Any) -> tuple[Any, Arrays]:
        return jax.value_and_grad(lambda given: loss(p, given["x"]))({"x": x})

    def vjp(p: Arrays, x: Any) -> tuple[Any, Arrays]:
        y, pullback = jax.vjp(lambda p: forward(p, x)[1]["y"], p)
        return y, pullback(y)[0]

    def hessian(p: Arrays, x: Any) -> tuple[Any]:
        ends = np.cumsum([math.prod(array.shape) for array in params.values()])[:-1]

        def of_flat(flat: Any) -> Any:
            parts = zip(params, jnp.split(flat, ends), strict=True)
            return loss({name: part.reshape(p[name].shape) for name, part in parts}, x)

        return (jax.hessian(of_flat)(jnp.concatenate([p[name].ravel() for name in params])),)

    def hvp(p: Arrays, x: Any) -> tuple[Any, Arrays]:
        return jax.jvp(lambda at: jax.value_and_grad(loss)(at, x), (p,), (p,))[1]

    def batch_first(result: Any) -> Arrays:
        return named((result[0], {name: np.moveaxis(array, axis, 0) for name, array in result[1].items()}))

    if interface == "fit":
        return training(problem, loss, params, x)
    function, answer = {
        "forward": (forward, batch_first),
        "gradient": (jax.value_and_grad(loss), named),
        "per_example": (per_example, batch_first),
        "wrt=x": (for_x, batch_first),
        "vjp": (vjp, lambda result: result[1]),
        "hvp": (hvp, lambda result: result[1]),
        "hessian": (hessian, lambda result: {"hessian": result[0]}),
    }[interface]
    return jitted(function, params, x, answer=answer)


def forms(case: Use) -> Forms:
    interface = "gradient" if case.interface in ("objective", "to_torch", "to_jax") else case.interface
    layouts = {name: layout for name, layout in LAYOUTS.items() if case.problem.steps or layout[1] == 1}
    return {name: functools.partial(build, interface, case.problem, *layout) for name, layout in layouts.items()}
