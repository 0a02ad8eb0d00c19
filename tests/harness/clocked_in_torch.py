"""The equations of the models in `clocked.py`, for one example at a time and with no padding."""

import numpy as np
import torch
from harness.clocked import Attending, Relay, TwoLayers, each_example, own_part


def relay(E, U, W, rate, word, y, sound):
    def stacked(rows, *shape):
        return torch.stack(rows) if rows else torch.zeros(0, *shape, dtype=W.dtype)

    level, ahead, back, heard, aheads, backs = 0 * rate, 0 * W[0], 0 * W[0], [], [], []
    for t, x in enumerate(sound):
        heard.append(level := rate * level + x * np.cos(t))
    for k in word:
        aheads.append(ahead := (W @ ahead + E[k]).tanh())
    for own in reversed(aheads):
        backs.insert(0, back := (W @ back + level * own).tanh())
    h, loss = ahead + sum(backs) / 4, 0 * rate
    for x in y:
        before, h = h, (W @ h + U @ x + back / (1 + len(word))).tanh()
        loss = loss + (h**2).mean() + level * before[0]
    states = {"ahead": ahead, "back": back, "h": h, "level": level}
    return loss, {"scores": stacked(backs, len(W)) * h, "heard": stacked(heard)}, states


def two_layers(U, V, W, x):
    def scan(matrix, inputs):
        path = [0 * W[0]]
        for row in inputs:
            path.append((matrix @ path[-1] + row).tanh())
        return torch.stack(path)[1:], path[-1]

    (forward, a), (backward, b) = scan(W, x @ U.T), scan(W.T, x.flip(0) @ U.T)
    both = torch.cat([forward, backward.flip(0)], 1) @ V.T
    (forward, c), (backward, d) = scan(W, both), scan(W.T, both.flip(0) + a)
    y = forward * backward.flip(0)
    return ((y - b) ** 2).mean(1).sum(), {"y": y}, {"a": a, "b": b, "c": c, "d": d}


def attending(W, x, y, prior, pointer):
    memory = (x @ W.T).tanh()
    weights = (y @ W.T @ memory.T + prior).softmax(1)
    loss = ((memory[1] - memory.mean(0)) ** 2).sum() - weights[range(len(y)), pointer].log().sum()
    return loss, {"weights": weights}, {}


REFERENCES = {Relay: relay, TwoLayers: two_layers, Attending: attending}


def by_torch(written, model, params, inputs, lengths):
    """Each example's loss, the padded outputs and the final states, from dicts of tensors."""
    losses, outputs, states = [], {}, {}
    for k, own in enumerate(each_example(lengths)):
        parts = {name: array[k][own_part(model, name, own)] for name, array in inputs.items()}
        loss, values, finals = REFERENCES[written](**params, **parts)
        losses.append(loss)
        for name, value in (values | finals).items():
            (outputs if name in values else states).setdefault(name, []).append(value)

    def padded(name, values):
        steps = {model.fields[key].clock: inputs[key].shape[1] for key in model.named("series")}
        room = [part.stop or n for part, n in zip(own_part(model, name, steps), values[0].shape, strict=True)]
        whole = torch.zeros(len(values), *room, dtype=torch.float64)
        for k, value in enumerate(values):
            whole[k, *map(slice, value.shape)] = value
        return whole

    outputs = {name: padded(name, values) for name, values in outputs.items()}
    return torch.stack(losses), outputs, {name: torch.stack(values) for name, values in states.items()}


def tensors(arrays):
    return {name: torch.tensor(array, requires_grad=array.dtype.kind == "f") for name, array in arrays.items()}


def slopes(value, leaves):
    leaves = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
    found = torch.autograd.grad(value, list(leaves.values()), retain_graph=True, materialize_grads=True)
    return {name: slope.numpy() for name, slope in zip(leaves, found, strict=True)}
