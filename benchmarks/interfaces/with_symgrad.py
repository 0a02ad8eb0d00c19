from __future__ import annotations

import functools
from typing import Any

import numpy as np

import symgrad as sg

from ..harness.suite import Form, Forms
from ..harness.symgrad_forms import answer_of, module_of
from . import equations
from .problem import RATE, UPDATES, Use


class Layers(sg.Model):
    D, H = sg.size(), sg.size()
    U, W, L, R = sg.param(H, D), sg.param(H, H), sg.param(H, H), sg.param(H, H)
    gain, V = sg.param(H), sg.param(D, H)
    x, low, high = sg.series(D), sg.state(H), sg.state(H)

    (low.next, high.next), seen = equations.Layers.step(sg, equations.Layers.drive(sg, U, x), low, high, W, L, R, gain)
    guess, loss = equations.Layers.result(sg, seen, V, x)
    y = sg.output(guess)


class Markov(sg.Model):
    D, H = sg.size(), sg.size()
    A, mu, x, belief = sg.param(H, H), sg.param(H, D), sg.series(D), sg.state(H)

    (belief.next,), seen = equations.Markov.step(sg, equations.Markov.drive(sg, mu, x), belief, A)
    evidence, loss = equations.Markov.result(sg, seen)
    y = sg.output(evidence)


class Mixture(sg.Model):
    D, H = sg.size(), sg.size()
    w, mu, s, x = sg.param(H), sg.param(H, D), sg.param(H, D), sg.data(D)

    evidence, loss = equations.Mixture.result(sg, equations.Mixture.drive(sg, w, mu, s, x))
    y = sg.output(evidence)


MODELS = {"layers": Layers, "markov": Markov, "mixture": Mixture}


def vjp(module: Any, params: Any, x: np.ndarray) -> Form:
    def run() -> dict[str, Any]:
        result, pullback = module.vjp(params, x=x)
        return pullback(result.outputs)

    return Form(run, dict)


def objective(module: Any, params: Any, x: np.ndarray) -> Form:
    f = module.objective(params, x=x)
    return Form(functools.partial(f, f.x0), lambda result: {"loss": result[0], **f.unpack(result[1])})


def to_torch(module: Any, params: Any, x: np.ndarray) -> Form:
    from ..harness.torch_forms import differentiated, leaves_of, torch

    f, leaves, tensor = sg.to_torch(module), leaves_of(params), torch.from_numpy(x)
    return differentiated(lambda: f.loss(leaves, x=tensor), leaves)


def to_jax(module: Any, params: Any, x: np.ndarray) -> Form:
    from ..harness.jax_forms import jax, jitted

    jax.config.update("jax_enable_x64", x.dtype == np.float64)
    f = sg.to_jax(module)
    return jitted(jax.value_and_grad(lambda p, x: f.loss(p, x=x)), params, x, has_callback=True)


def form_of(case: Use) -> Form:
    module = module_of(MODELS[case.problem.model], case.problem.dtype)
    params, x = case.problem.params(), case.problem.x()
    if composite := {f.__name__: f for f in (vjp, objective, to_torch, to_jax)}.get(case.interface):
        return composite(module, params, x)
    fit = functools.partial(sg.fit, module, updates=UPDATES, rate=RATE, progress=False)
    function, answer = {
        "forward": (module.forward, lambda result: {"loss": result.loss, **result.outputs}),
        "gradient": (module.gradient, answer_of),
        "per_example": (functools.partial(module.gradient, per_example=True), answer_of),
        "wrt=x": (functools.partial(module.gradient, wrt="x"), answer_of),
        "hessian": (module.hessian, lambda matrix: {"hessian": matrix}),
        "hvp": (functools.partial(module.hvp, vector=params), dict),
        "fit": (fit, lambda fitted: {name: fitted.params[name] - params[name] for name in params}),
    }[case.interface]
    return Form(functools.partial(function, params, x=x), answer)


def forms(case: Use) -> Forms:
    return {case.interface: lambda: form_of(case)._replace(is_cold=True)}
