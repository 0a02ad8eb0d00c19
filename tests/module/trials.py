"""Calls of any generated module on random arguments of chosen sizes, made from the module's own description."""

import math
from typing import NamedTuple

import numpy as np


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


def outcome(module, trial):
    """All that the call gives, as one flat dict."""
    params, keywords = arguments_of(module.DESCRIPTION, trial)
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


def differences(got, want, tolerance):
    """A line for each array that is not finite, or is off by over `tolerance` times its largest entry, or 1."""
    assert got.keys() == want.keys()
    lines = []
    for key in want:
        assert np.shape(got[key]) == np.shape(want[key]), key
        error = np.max(np.abs(got[key] - want[key]), initial=0) / np.max(np.abs(want[key]), initial=1)
        lines += [] if error <= tolerance else [f"{key} is off by {error:.2g}"]
    return lines
