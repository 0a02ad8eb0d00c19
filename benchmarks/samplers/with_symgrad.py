from __future__ import annotations

import functools
import timeit
from typing import Any

import numpy as np

import symgrad as sg

from ..harness.suite import Forms
from ..harness.symgrad_forms import gradient_forms, module_of
from .problem import Accuracy, sobol_samples


class Asian(sg.Model):
    spot, vol, rate = sg.param(), sg.param(), sg.param()
    x, dW = sg.state(), sg.wiener()
    x.init = sg.log(spot)
    x.d = (rate - vol**2 / 2) * sg.dt + vol * dW
    loss = sg.exp(-rate) * sg.relu(sg.sum_over_time(sg.exp(x.next) * sg.dt) - 1)


@functools.cache
def smooth(dimensions: int) -> type[sg.Model]:
    class Smooth(sg.Model):
        mu, std, shift = sg.param(dimensions), sg.param(dimensions), sg.data()
        loss = sg.softplus(sg.sum(sg.normal(mu, std=std)) / dimensions**0.5 + shift)

    return Smooth


def call_of(case: Accuracy, dtype: str, examples: int = 0) -> tuple[Any, dict[str, Any]]:
    if case.kind == "asian":
        return module_of(Asian, dtype), {"duration": 1, "steps": case.dimensions}
    return module_of(smooth(case.dimensions), dtype), {"shift": np.zeros(examples or (), dtype)}


def forms(case: Accuracy) -> Forms:
    (module, inputs), params = call_of(case, "float32"), case.params()

    def gradient(samples: int, seed: int) -> Any:
        return module.gradient(params, samples=samples, seed=seed, sampler="sobol", **inputs).grad

    samples = sobol_samples(gradient, case)
    (form,) = gradient_forms(module, params, samples=samples, seed=0, sampler="sobol", **inputs).values()
    return {f"{samples} samples": form}


def cost(sampler: str, kind: str, dimensions: int, dtype: str, examples: int = 0) -> float:
    """The time of a gradient on one thread, over that with ordinary draws. They take turns, and keep their best."""
    case = Accuracy(kind, dimensions, 0)
    module, inputs = call_of(case, dtype, examples)
    params = {name: value.astype(dtype) for name, value in case.params().items()}
    inputs |= {"samples": 2**21 // dimensions // max(examples, 1) // 64 * 64, "seed": 0, "threads": 1}
    own, ordinary = (functools.partial(module.gradient, params, sampler=name, **inputs) for name in (sampler, "random"))
    times = np.min([[timeit.timeit(call, number=1) for call in (own, ordinary)] for _ in range(60)], 0)
    return float(times[0] / times[1])
