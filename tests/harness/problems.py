"""Two models that use every kind of declaration, one for each layout, and the same two in plain NumPy."""

import dataclasses
from collections.abc import Callable

import numpy as np
from harness.references import sigmoid, softmax

import symgrad as sg


class Layers(sg.Model):
    """Two stacked layers. E is tied: it embeds the token, and reads the classes out."""

    D, H, K = sg.size(), sg.size(), sg.size()
    E, U, W, S, b = sg.param(K, H), sg.param(H, D), sg.param(H, H), sg.param(H, 2 * H), sg.param(H)
    x, token, label, gain = sg.series(D), sg.series(index=K), sg.series(index=K), sg.data()
    h, g = sg.state(H), sg.state(H)

    h.init = sg.tanh(b)
    h.next = sg.tanh(gain * (U @ x) + E[token] + W @ h + b)
    g.next = sg.sigmoid(S @ sg.concat(h.next, g))
    y = sg.output(sg.softmax(E @ g.next))
    loss = -sg.log(y[label])
    penalty = sg.sum(W**2) / 10


def layers(E, U, W, S, b, x, token, label, gain, h=None, g=None):
    h, g, loss, ys = np.tanh(b) if h is None else h, 0 * b if g is None else g, 0, []
    for t in range(len(x)):
        h = np.tanh(gain * (U @ x[t]) + E[token[t]] + W @ h + b)
        g = sigmoid(S @ np.concatenate([h, g]))
        ys.append(softmax(E @ g))
        loss -= np.log(ys[-1][label[t]])
    return loss, np.reshape(ys, (len(x), len(E))), {"h": h, "g": g}


class Filter(sg.Model):
    """Small enough to keep its state in registers."""

    E, W, b = sg.param(3), sg.param(2, 2), sg.param(2)
    x, token, label, gain = sg.series(2), sg.series(index=3), sg.series(), sg.data()
    h = sg.state(2)

    h.init = b * sg.mean_over_time(x)
    h.next = sg.tanh(W @ h + gain * x + E[token])
    y = sg.output(b * h.next)
    loss = (sg.sum(y) - label) ** 2
    penalty = sg.sum(W**2) / 10


def filter_(E, W, b, x, token, label, gain, h=None):
    h, loss, ys = b * x.sum(0) / max(len(x), 1) if h is None else h, 0, []
    for t in range(len(x)):
        h = np.tanh(W @ h + gain * x[t] + E[token[t]])
        ys.append(b * h)
        loss += (b @ h - label[t]) ** 2
    return loss, np.reshape(ys, (len(x), 2)), {"h": h}


SERIES = ("x", "token", "label")
_RANKS = {"x": 2, "token": 1, "label": 1, "gain": 0, "h": 1, "g": 1}


@dataclasses.dataclass
class Problem:
    """A model with random arguments. `state` is one that a call may start from."""

    model: type
    one_example: Callable
    params: dict
    inputs: dict
    state: dict

    def __post_init__(self):
        self.batch, self.steps = self.inputs["token"].shape

    def by_example(self, changed, lengths=None):
        """The loss, output and final state of each example. `changed` may replace any argument, or give a state."""
        for row in range(self.batch):
            own = {
                name: value[row] if np.ndim(value) > _RANKS.get(name, 2) else value
                for name, value in (self.params | self.inputs | changed).items()
            }
            cut = {name: own[name][: None if lengths is None else lengths[row]] for name in SERIES}
            loss, y, state = self.one_example(**own | cut)
            yield loss, np.pad(y, [(0, self.steps - len(y)), (0, 0)]), state

    def loss(self, changed, lengths=None):
        penalty = np.sum((self.params | changed)["W"] ** 2) / 10
        return sum(loss for loss, _, _ in self.by_example(changed, lengths)) + penalty

    def y(self, changed, lengths=None):
        return np.array([y for _, y, _ in self.by_example(changed, lengths)])

    def final(self, changed, lengths=None):
        states = [state for _, _, state in self.by_example(changed, lengths)]
        time = np.full(self.batch, self.steps) if lengths is None else np.asarray(lengths)
        return {name: np.array([state[name] for state in states]) for name in self.state} | {"time": time}

    def differentiable(self):
        """The parameters and the inputs that are real in both models."""
        return self.params | {name: self.inputs[name] for name in ("x", "gain")}

    def lengths(self):
        """Unequal and unsorted, from 0 up to all the steps."""
        return np.random.default_rng(0).permutation(np.linspace(self.steps, 0, self.batch).astype(int))


def normals(scale=1.0, **shapes):
    generator = np.random.default_rng([int(np.prod(shape)) for shape in shapes.values()])
    return {name: scale * generator.standard_normal(shape) for name, shape in shapes.items()}


def wide(batch=3, steps=5, D=3, H=11, K=4):
    token, label = np.random.default_rng(0).integers(K, size=(2, batch, steps))
    params = normals(0.8 / H**0.5, E=(K, H), U=(H, D), W=(H, H), S=(H, 2 * H), b=H)
    inputs = normals(x=(batch, steps, D), gain=batch) | {"token": token, "label": label}
    return Problem(Layers, layers, params, inputs, normals(h=(batch, H), g=(batch, H)))


def small(batch=3, steps=5):
    token = np.random.default_rng(0).integers(3, size=(batch, steps))
    inputs = normals(x=(batch, steps, 2), label=(batch, steps), gain=batch) | {"token": token}
    return Problem(Filter, filter_, normals(0.5, E=3, W=(2, 2), b=2), inputs, normals(h=(batch, 2)))


#: A problem for each thing that the lanes of a vector can run across.
LAYOUTS = {"entries": wide, "steps": small, "rows": lambda batch=19, steps=5: small(batch, steps)}
