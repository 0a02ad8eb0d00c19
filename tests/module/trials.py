"""Calls of any generated module on random arguments of chosen sizes, made from the module's own description."""

import functools
import math
from typing import NamedTuple

import numpy as np
from staged_kernels import ELEMENTS, Kernel
from symgrad.templates.support.philox import standard_normals


class Trial(NamedTuple):
    """`sizes` has the model's, and batch, steps, samples and threads. `words` name a job and then its options.

    ragged: with lengths, and poison past them.      inputs: the gradient is also for inputs and states.
    shared: every other input has no batch axis.     state: from a given state.
    noise: the noise is given, and not seeded.       stderr, checkpointed: as they say.
    """

    words: str
    sizes: dict
    seed: int = 0

    def has(self, word):
        return word in self.words.split()


def draws_of(model):
    return [key for key in model.named("noise") if "." not in key]


def arguments_of(model, trial):
    """The parameters, and the keywords. Every real number is a float32, so both dtypes get the same."""
    generator, sizes = np.random.default_rng(trial.seed), trial.sizes
    batch, steps = sizes["batch"], sizes["steps"]

    def random(key, *axes):
        field = model.fields[key]
        shape = (*axes, *[steps] * (field.per == "step" and field.role != "state"), *model.shape_of(key, sizes))
        if field.index:
            return generator.integers(eval(field.index, dict(sizes)), size=shape)
        values = generator.standard_normal(shape)
        if field.role == "param":
            values *= 0.6 / math.sqrt(max(shape) if len(shape) == 2 else 1)
            values = values if field.init is None else field.init * (1 + np.tanh(values) / 10)
        return np.array(values.astype(np.float32), model.dtype)

    params, names = {name: random(name) for name in model.named("param")}, model.named("data", "series")
    shared = names[1::2] if trial.has("shared") else ()
    keywords = {name: random(name, *[batch] * (name not in shared)) for name in names}
    if model.has_time:
        keywords |= {"steps": steps} | ({"duration": 0.01 * steps} if model.has_duration else {})
        if trial.has("ragged"):
            keywords["lengths"] = generator.integers(steps + 1, size=batch)
            for name in set(model.named("series")) - set(shared):
                is_index = model.fields[name].index
                keywords[name][np.arange(steps) >= keywords["lengths"][:, None]] = 2**40 if is_index else np.nan
        elif steps == 1:
            keywords["lengths"] = None if batch == 1 or not names else np.ones(batch, int)
        if trial.has("state"):
            keywords["state"] = {name: abs(random(name, batch)) for name in model.named("state")}
            keywords["state"] |= {"time": np.arange(batch) % 3}
    if model.is_random:
        keywords |= {"samples": sizes["samples"], "seed": trial.seed}
        if trial.has("noise"):
            keywords["noise"] = {key.partition(":")[2]: random(key, batch, sizes["samples"]) for key in draws_of(model)}
    if trial.has("inputs"):
        fields = {name: model.fields[name] for name in (*params, *names, *model.named("state"))}
        keywords["wrt"] = [name for name, field in fields.items() if not (field.index or field.no_gradient)]
    return params, keywords | {"threads": sizes["threads"]} | ({"stderr": True} if trial.has("stderr") else {})


@functools.cache
def generator_of(dtype):
    return Kernel(lambda *words: standard_normals(*words, ELEMENTS[dtype]), [("int64", 4)] * 4)


def seeded_noise(module, trial):
    """The draws that a Numba module should make, placed by plain indexing. The generator has tests of its own."""
    model, sizes, noise = module.DESCRIPTION, trial.sizes, {}
    _, keywords = arguments_of(model, trial)
    seed = module.INTERFACE.key_for(trial.seed, keywords.get("state", {}).get("time"))
    has_batch = model.named("data", "series") or "state" in keywords or keywords.get("lengths") is not None
    rows = (sizes["batch"], sizes["samples"]) if has_batch else (sizes["samples"],)
    each = 16 // np.dtype(model.dtype).itemsize
    for key in draws_of(model):
        shape, steps = model.shape_of(key, sizes), (sizes["steps"],) * (model.fields[key].per == "step")
        height, width = (1, 1, *shape)[-2:]
        row, t, i, j = np.indices((math.prod(rows), math.prod(steps), height, width)).reshape(4, -1)
        counter, which = ((t // each * height + i) * width + j, t) if steps else (i * -(-width // each) + j // each, j)
        normals = generator_of(model.dtype)(row, counter, sorted(model.named("noise")).index(key), seed)
        noise[key.partition(":")[2]] = normals[which % each, np.arange(len(row))].reshape(*rows, *steps, *shape)
    return noise


def outcome(module, trial, **changes):
    """All that the call gives, as one flat dict."""
    params, keywords = arguments_of(module.DESCRIPTION, trial)
    keywords |= changes
    if trial.has("hessian"):
        return {"hessian": module.hessian(params, **keywords)}
    if trial.has("forward"):
        result = module.forward(params, **keywords)
    elif trial.has("pullback"):
        result, pullback = module.vjp(params, **keywords)
        cotangents = {name: np.cos(np.arange(y.size)).reshape(y.shape) for name, y in result.outputs.items()}
        result.grad = pullback(cotangents | ({} if result.loss is None else {"loss": 0.5}))
    else:
        result = module.gradient(params, **keywords, per_example=trial.has("per_example"))
    parts = {part: getattr(result, part) or {} for part in ("grad", "outputs", "state", "stderr")}
    flat = {f"{part}[{name}]": value for part, values in parts.items() for name, value in values.items()}
    return flat | ({} if result.loss is None else {"loss": result.loss})


def expected(module, reference, trial):
    """What `reference`, the NumPy back end, gives for the same draws.

    An estimator's own draws cannot be given. Then the gradient is that of `module` itself, on one thread.
    """
    model = module.DESCRIPTION
    if not model.is_random:
        return outcome(reference, trial)
    want = outcome(reference, trial, **({} if trial.has("noise") else {"noise": seeded_noise(module, trial)}))
    if "pilot" in model.jobs or len(draws_of(model)) < len(model.named("noise")):
        own = outcome(module, trial, threads=1)
        want |= {key: own[key] for key in own if key.startswith(("grad", "stderr")) and key != "stderr[loss]"}
    return want


def differences(got, want, tolerance):
    """A line for each array that has a NaN, or is off by over `tolerance` times its largest entry, or 1."""
    assert got.keys() == want.keys()
    lines = []
    for key in want:
        assert np.shape(got[key]) == np.shape(want[key]), key
        gaps = np.subtract(got[key], want[key], out=np.zeros(np.shape(want[key])), where=got[key] != want[key])
        error = np.max(np.abs(gaps), initial=0) / np.max(np.abs(want[key]), initial=1, where=np.isfinite(want[key]))
        lines += [] if error <= tolerance else [f"{key} is off by {error:.2g}"]
    return lines
