"""Small models for the tests of inputs as people give them, and every way to call a module."""

import numpy as np
from modules import built

import symgrad as sg


class Regression(sg.Model):
    w, x, y = sg.param(2), sg.data(2), sg.data()
    fitted = sg.output(w @ x)
    loss = (y - fitted) ** 2


class Filter(sg.Model):
    D, K = sg.size(), sg.size()
    w, shift = sg.param(D), sg.param(K)
    x, y, kind, gain = sg.series(D), sg.series(), sg.series(index=K), sg.data()
    h = sg.state()
    h.next = h / 2 + gain * (w @ x) + shift[kind]
    path = sg.output(h.next)
    loss = (y - h.next) ** 2


class Gaps(sg.Model):
    a, t, before = sg.param(), sg.series(), sg.state()
    before.init, before.next = sg.first(t), t
    loss = a * (t - before) ** 2


class Walk(sg.Model):
    a, y, h = sg.param(), sg.series(), sg.state()
    kick = sg.normal(a, std=1, per_step=True)
    h.next = h + kick
    loss = (y - h.next) ** 2


def on_numpy(model, dtype="float64"):
    """Both back ends share the code that reads arguments."""
    return built(model, "numpy", dtype)


def through_objective(module, params, inputs):
    f = module.objective(params, **inputs)
    return f(f.x0)[1]


def flat(named):
    return np.concatenate(list(named.values()), axis=None)


def fitted(module, params, *batches, **options):
    return flat(sg.fit(module, params, *batches, epochs=2, rate=0.1, progress=False, **options).params)


DOORS = {
    "forward": lambda module, params, inputs: module.forward(params, **inputs).loss,
    "gradient": lambda module, params, inputs: flat(module.gradient(params, **inputs).grad),
    "vjp": lambda module, params, inputs: flat(module.vjp(params, **inputs)[1]({"loss": 2})),
    "hessian": lambda module, params, inputs: module.hessian(params, **inputs),
    "objective": through_objective,
    "fit": lambda module, params, inputs: fitted(module, params, **inputs),
    "minibatches": lambda module, params, inputs: fitted(module, params, batch_size=2, shuffle_seed=0, **inputs),
    "batches": lambda module, params, inputs: fitted(module, params, [inputs]),
}
FILTER_PARAMS = {"w": np.array([0.5, -1.0]), "shift": np.array([0.25, 1.0, -2.0])}


def unequal_series(lengths=(3, 1, 4)):
    """The inputs of `Filter` as lists, and as padded arrays with `lengths`."""
    generator, steps = np.random.default_rng(0), max(lengths)
    padded = {
        "x": generator.normal(size=(len(lengths), steps, 2)),
        "y": generator.normal(size=(len(lengths), steps)),
        "kind": generator.integers(3, size=(len(lengths), steps)),
    }
    listed = {name: [row[:n] for row, n in zip(array, lengths, strict=True)] for name, array in padded.items()}
    gain = {"gain": generator.normal(size=len(lengths))}
    return listed | gain, padded | gain | {"lengths": np.array(lengths)}
