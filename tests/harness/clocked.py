"""Models with several clocks or passes, and ragged examples for them."""

import numpy as np
from harness.references import assert_close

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


def assert_has(got, want, tolerance=1e-10):
    """`got` may hold more."""
    for name, value in want.items():
        assert_close(*(np.asarray(x.detach() if hasattr(x, "detach") else x) for x in (got[name], value)), tolerance)
