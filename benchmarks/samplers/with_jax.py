"""JAX on SciPy's Sobol points, with the samples on the last axis, and on its own draws."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfinv
from scipy.stats import qmc

from ..harness.jax_forms import FEW_PARAMETERS, MODES, averaged, named, sampled_forms
from ..harness.suite import Form, Forms
from .problem import Accuracy, bridge, components, random_samples, sobol_samples

CHUNKS = (2**10, 2**13)


def loss_of(case: Accuracy, path_of: Callable[[Any], Any], p: dict[str, Any], noise: Any) -> Any:
    """`noise` has the axes (dimension, sample)."""
    if case.kind == "smooth":
        return jnp.mean(jax.nn.softplus((jnp.sum(p["mu"]) + p["std"] @ noise) / case.dimensions**0.5))
    times = jnp.arange(1, case.dimensions + 1)[:, None] / case.dimensions
    prices = jnp.exp((p["rate"] - p["vol"] ** 2 / 2) * times + p["vol"] * path_of(noise))
    return jnp.exp(-p["rate"]) * jnp.mean(jax.nn.relu(p["spot"] * prices.mean(0) - 1))


def sobol_forms(case: Accuracy, keeps_points: bool = False) -> Forms:
    """The generator is scrambled beforehand. If it `keeps_points`, they are made and placed beforehand too."""
    params = jax.device_put(case.params())
    paths = {"bridge": bridge, "components": components} if case.kind == "asian" else {"plain": np.eye}

    @functools.cache
    def program(path: str, mode: str, chunk: int) -> Callable[..., Any]:
        matrix = jnp.asarray(paths[path](case.dimensions), "float32")
        gradient = MODES[mode](functools.partial(loss_of, case, lambda noise: matrix @ noise))

        def of_chunk(p: Any, points: Any) -> Any:
            return gradient(p, 2**0.5 * erfinv(jnp.clip(2 * points.T - 1, 2**-24 - 1, 1 - 2**-24)))

        def whole(p: Any, points: Any) -> Any:
            chunks = points.reshape(-1, min(chunk, len(points)), case.dimensions)
            return jax.tree.map(lambda own: own.mean(0), jax.lax.map(functools.partial(of_chunk, p), chunks))

        return jax.jit(whole)

    @functools.cache
    def samples_for(path: str) -> int:
        def gradient(samples: int, seed: int) -> Any:
            points = qmc.Sobol(case.dimensions, seed=seed).random(samples)
            return program(path, "reverse", CHUNKS[0])(params, points.astype("float32"))[1]

        return sobol_samples(gradient, case)

    def build(path: str, mode: str, chunk: int) -> Form:
        engine, samples, compiled = qmc.Sobol(case.dimensions, seed=0), samples_for(path), program(path, mode, chunk)

        def points() -> Any:
            return engine.reset().random(samples).astype("float32")

        kept = jax.device_put(points())
        return Form(lambda: jax.block_until_ready(compiled(params, kept if keeps_points else points())), named, True)

    modes = MODES if sum(array.size for array in params.values()) <= FEW_PARAMETERS else ["reverse"]
    return {
        f"{path}, {samples_for(path)} samples, {mode}, chunks of {chunk}": functools.partial(build, path, mode, chunk)
        for path, mode, chunk in itertools.product(paths, modes, CHUNKS)
    }


def kept_forms(case: Accuracy) -> Forms:
    return sobol_forms(case, keeps_points=True)


def random_forms(case: Accuracy) -> Forms:
    def loss(samples: int, mode: str, p: dict[str, Any], key: Any) -> Any:
        steps = jnp.tril(jnp.full((case.dimensions, case.dimensions), case.dimensions**-0.5))
        return loss_of(case, lambda noise: steps @ noise, p, jax.random.normal(key, (case.dimensions, samples)))

    chunk = CHUNKS[-1]
    gradient = jax.jit(functools.partial(averaged, jax.grad(functools.partial(loss, chunk, "reverse")), 1))
    samples = random_samples(lambda _, seed: gradient(case.params(), jax.random.key(seed)), case, chunk)
    forms = sampled_forms({f"{samples} samples": loss}, case.params(), samples, [chunk])
    # The other generator and mode are several times slower here, where a call takes seconds.
    return {name: form for name, form in forms.items() if "reverse, threefry" in name}
