"""On NumPy, a ragged batch of stacks must give what its examples give one at a time, where there is no padding."""

import numpy as np
import pytest

import symgrad as sg


def attention(memory, query, P):
    scores = sg.log(sg.softmax(memory @ query))
    return sg.exp(scores) @ memory / sg.sqrt(sg.mean(memory**2, axis=0)) + sg.max(memory, axis=0), scores


def positions(memory, query, P):
    placed = sg.cumsum(memory * P[: memory.shape[0]], axis=0)
    return sg.sum(placed[1:] / memory[1:], axis=0) * query, placed @ memory.T


def ends(memory, query, P):
    return memory[-1] * query + sg.sum(memory[:-1] * memory[::-1][1:], axis=0), sg.concat(memory[:, 0], query)


def factors(memory, query, P):
    gram = memory @ memory.T + sg.eye(memory.shape[0])
    return sg.solve(gram, memory @ query) @ memory, sg.diag(gram)


@pytest.mark.parametrize(("use", "is_masked"), [(attention, True), (positions, True), (ends, False), (factors, False)])
def test_padding_reaches_nothing(use, is_masked):
    class Reader(sg.Model, backend="numpy"):
        source = sg.clock()
        W, P, x, y = sg.param(3, 3), sg.param(6, 3), sg.series(3, clock=source), sg.series(3)
        value, picture = use(sg.stack_over_time(sg.exp(W @ x)), W @ y, P)
        shown = sg.output(picture)
        loss = sg.sum(sg.sin(value))

    module, rng = sg.compile(Reader), np.random.default_rng(0)
    with open(module.__file__, encoding="utf-8") as file:
        assert ("alike=True" not in file.read()) == is_masked
    params, lengths = module.init(seed=0), {"source": [2, 6, 4, 4], "time": [3, 1, 0, 2]}
    x, y = np.full((4, 8, 3), np.nan), np.full((4, 3, 3), np.nan)
    singles = [
        {"x": rng.normal(size=(m, 3)), "y": rng.normal(size=(n, 3))} for m, n in zip(*lengths.values(), strict=True)
    ]
    expected = np.zeros_like(module.forward(params, x=np.ones_like(x), y=y, lengths=lengths).outputs["shown"])
    for k, single in enumerate(singles):
        x[k, : len(single["x"])], y[k, : len(single["y"])] = single.values()
        own = module.forward(params, **single).outputs["shown"]
        expected[k, *map(slice, own.shape)] = own
    shown = module.forward(params, x=x, y=y, lengths=lengths).outputs["shown"]
    np.testing.assert_allclose(shown, expected, rtol=1e-10)
    whole, parts = (
        module.gradient(params, x=x, y=y, lengths=lengths),
        [module.gradient(params, **own) for own in singles],
    )
    np.testing.assert_allclose(whole.loss, sum(part.loss for part in parts))
    for name, gradient in whole.grad.items():
        np.testing.assert_allclose(gradient, sum(part.grad[name] for part in parts), atol=1e-10)


@pytest.mark.parametrize("lengths", [[3, 3], [3, 1, 2]])
def test_a_constant_as_long_as_a_stack_joins_it_and_is_a_result(lengths):
    class Trend(sg.Model, backend="numpy"):
        w, x = sg.param(3), sg.series(2)
        design = sg.stack([sg.stack_over_time(x)[:, 0], sg.arange(sg.steps), sg.ones(sg.steps)], axis=1)
        ramp = sg.output(sg.arange(sg.steps) * w[1])
        loss = sg.sum(sg.pad(design @ w, (1, 0)) ** 2) / 2

    module, w = sg.compile(Trend), np.array([0.5, -1, 2])
    series = [np.random.default_rng(n).normal(size=(n, 2)) for n in lengths]
    design = np.concatenate([np.c_[x[:, 0], np.arange(len(x)), np.ones(len(x))] for x in series])
    result = module.gradient({"w": w}, x=series, wrt=["w", "x"])
    np.testing.assert_allclose(result.grad["w"], design.T @ design @ w)
    np.testing.assert_allclose(result.grad["x"][0], np.outer(design[:3] @ w, [w[0], 0]))
    assert module.forward({"w": w}, x=series).outputs["ramp"][0].tolist() == [0, -1, -2]
