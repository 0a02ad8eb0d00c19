"""Models with several clocks or passes, and the same equations in PyTorch for one example with no padding."""

import numpy as np
import torch

import symgrad as sg


class Relay(sg.Model):
    """Three clocks. Each reads what the others leave, and the first is swept again after the last."""

    H, source, audio = sg.size(), sg.clock(), sg.clock()
    E, U, W, rate = sg.param(5, H), sg.param(H, 2), sg.param(H, H), sg.param(init=0.5)
    word, y, sound = sg.series(index=5, clock=source), sg.series(2), sg.series(clock=audio)
    ahead, back = sg.state(H, clock=source), sg.state(H, clock=source, reverse=True)
    h, level = sg.state(H), sg.state(clock=audio)

    level.next = rate * level + sound * sg.cos(audio.time)
    ahead.next = sg.tanh(W @ ahead + E[word])
    back.next = sg.tanh(W @ back + level.final * ahead.next)
    h.init = ahead.final + sg.sum_over_time(back.next) / 4
    h.next = sg.tanh(W @ h + U @ y + back.final / (1 + source.steps))
    scores, heard = sg.output(back.next * h.final), sg.output(level.next)
    loss = sg.mean(h.next**2) + level.final * h[0]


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


class TwoLayers(sg.Model):
    """Two bidirectional layers, on one clock that is not the default."""

    H, position = sg.size(), sg.clock()
    U, V, W, x = sg.param(H, 2), sg.param(H, 2 * H), sg.param(H, H), sg.series(2, clock=position)
    a, b = sg.state(H, clock=position), sg.state(H, clock=position, reverse=True)
    c, d = sg.state(H, clock=position), sg.state(H, clock=position, reverse=True)

    a.next, b.next = sg.tanh(W @ a + U @ x), sg.tanh(W.T @ b + U @ x)
    both = V @ sg.concat(a.next, b.next)
    c.next, d.next = sg.tanh(W @ c + both), sg.tanh(W.T @ d + both + a.final)
    y = sg.output(c.next * d.next)
    loss = sg.mean((y - b.final) ** 2)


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


class NoisyClocks(sg.Model):
    """Draws on each of two clocks, and once for each sample."""

    N, source = sg.size(), sg.clock()
    W, s = sg.param(N, N), sg.param(init=0.5)
    x, y, u, v = sg.series(N, clock=source), sg.series(), sg.state(N, clock=source), sg.state(N)

    start, kick, jolt = sg.normal(W[0], std=s), sg.normal(x, std=s), sg.normal(y, std=s)
    u.init = start
    u.next = sg.tanh(W @ u + kick)
    v.next = sg.tanh(W @ v + jolt * u.final)
    loss = sg.mean(v.next**2)


class Attending(sg.Model):
    """An output, an input and an index whose lengths are each example's own."""

    H, source = sg.size(), sg.clock()
    W, x, y = sg.param(H, 2), sg.series(2, clock=source), sg.series(2)
    prior, pointer = sg.data(source.steps), sg.series(index=source.steps)

    memory = sg.stack_over_time(sg.tanh(W @ x))
    weights = sg.output(sg.softmax(memory @ (W @ y) + prior))
    loss = sg.sum((memory[1] - sg.mean(memory, 0)) ** 2) - sg.sum_over_time(sg.log(weights[pointer]))


def attending(W, x, y, prior, pointer):
    memory = (x @ W.T).tanh()
    weights = (y @ W.T @ memory.T + prior).softmax(1)
    loss = ((memory[1] - memory.mean(0)) ** 2).sum() - weights[range(len(y)), pointer].log().sum()
    return loss, {"weights": weights}, {}


REFERENCES = {Relay: relay, TwoLayers: two_layers, Attending: attending}


def own_part(model, name, lengths):
    """The slices that take one example's padding off an array."""
    field = model.fields[name]
    axes = [f"__steps_on_{field.clock}"] * (field.per == "step") + list(field.shape)
    return tuple(slice(lengths.get(axis.removeprefix("__steps_on_"))) for axis in axes)


def examples_of(module, lengths, steps, size=3, seed=0):
    """Parameters, and inputs whose padding is poison."""
    model, rng = module.DESCRIPTION, np.random.default_rng(seed)
    sizes = {"H": size} | {f"__steps_on_{clock}": count for clock, count in steps.items()}
    inputs = {}
    for name in model.named("data", "series"):
        field = model.fields[name]
        shape = (*[steps[field.clock]] * (field.per == "step"), *model.shape_of(name, sizes))
        inputs[name] = np.full((len(lengths[field.clock]), *shape), -1 if field.index else np.nan)
        for array, own in zip(inputs[name], each_example(lengths), strict=True):
            part, bound = array[own_part(model, name, own)], field.index and field.index.removeprefix("__steps_on_")
            part[...] = (
                rng.integers(int(own.get(bound, bound)), size=part.shape) if bound else rng.normal(size=part.shape)
            )
    return module.init(H=size, seed=seed), inputs


def each_example(lengths):
    return [dict(zip(lengths, map(int, own), strict=True)) for own in zip(*lengths.values(), strict=True)]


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


def assert_all_close(got, want, tolerance=1e-10):
    for name, value in want.items():
        value = value.detach().numpy() if isinstance(value, torch.Tensor) else value
        assert np.shape(got[name]) == np.shape(value), name
        np.testing.assert_allclose(got[name], value, tolerance, tolerance * np.abs(value).max(), False, name)
