"""Where a draw can reach an unbounded slope, a gradient that a few paths make is refused."""

import numpy as np
import pytest
from expectations import POINT, assert_agrees, compiled, estimated, of_a_scalar, scalar

import symgrad as sg

YEAR = {"duration": 1, "steps": 50, "samples": 10_000, "seed": 0}
SWAMPED = "a few paths swamp the gradient"


class Heston(sg.Model):
    spot, v0, xi = sg.param(), sg.param(), sg.data()
    x, v, dW = sg.state(), sg.state(), sg.wiener(2)
    x.init, v.init = sg.log(spot), v0
    volatility = sg.sqrt(sg.Max(v, 0))
    x.d = -sg.Max(v, 0) / 2 * sg.dt + volatility * dW[0]
    v.d = 1.5 * (0.04 - sg.Max(v, 0)) * sg.dt + xi * volatility * dW[1]
    loss = sg.relu(sg.exp(x.final) - 100)
    price = sg.output(sg.exp(x.final))


START = {"spot": 100, "v0": 0.04}


def difference(module, name, h, **inputs):
    ahead, behind = (module.forward(START | {name: START[name] + move}, **inputs, **YEAR).loss for move in (h, -h))
    return (ahead - behind) / (2 * h)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_vega_is_right_or_refused_and_delta_stays(backend, dtype):
    module = compiled(Heston, backend, dtype=dtype)
    assert module.gradient(START, xi=0.2, **YEAR).grad["v0"] == pytest.approx(
        difference(module, "v0", 1e-3, xi=0.2), 0.01
    )
    with pytest.raises(ValueError, match=f"(?s)`volatility`.*{SWAMPED} for v0.*`sqrt`"):
        module.gradient(START, xi=0.9, **YEAR)
    delta = module.gradient(START, xi=0.9, wrt="spot", **YEAR).grad["spot"]
    assert delta == pytest.approx(difference(module, "spot", 0.1, xi=0.9), 0.01)


@pytest.mark.parametrize(
    "call",
    [
        lambda module: module.gradient(START, xi=0.9, stderr=True, **YEAR),
        lambda module: module.gradient(START, xi=[0.1, 0.9], per_example=True, **YEAR),
        lambda module: module.gradient(START, xi=[0.1, 0.9], wrt="xi", **YEAR),
        lambda module: module.gradient(START, xi=0.9, wrt="v", **YEAR),
        lambda module: module.gradient(START, xi=[0.9, 0.9], lengths=[50, 0], **YEAR),
        lambda module: module.vjp(START, xi=0.9, **YEAR)[1]({"price": np.ones(10_000)}),
        lambda module: module.vjp(START, xi=0.9, **YEAR)[1]({"loss": 1}),
        lambda module: (f := module.objective(START, xi=0.9, **YEAR))(f.x0),
        lambda module: sg.fit(module, START, xi=[0.9], batch_size=1, progress=False, **YEAR),
    ],
)
def test_every_way_to_a_gradient_is_watched(call):
    with pytest.raises(ValueError, match=SWAMPED):
        call(compiled(Heston))


def test_examples_of_very_different_sizes_are_no_fault():
    class Scaled(sg.Model):
        mu, weight = sg.param(), sg.data()
        x = sg.normal(mu, std=1)
        loss = weight * sg.sqrt(x + 10)

    for samples in 1, 100:
        result = compiled(Scaled).gradient({"mu": 6}, weight=10.0 ** -np.arange(30), samples=samples, seed=0)
        assert result.grad["mu"] == pytest.approx(1 / 8 / 0.9, 0.1)


def test_a_root_whose_slope_has_a_mean_is_followed():
    want = of_a_scalar(lambda x: np.sqrt(max(x, 0)))
    assert_agrees(estimated(scalar(lambda x: sg.sqrt(sg.relu(x))), POINT), want)


@pytest.mark.parametrize("f", [lambda x: abs(x) ** 0.05, lambda x: 1 / x, lambda x: sg.relu(x) ** 1e-6, sg.tan])
def test_a_slope_with_a_heavy_tail_is_refused(f):
    with pytest.raises(ValueError, match=SWAMPED):
        estimated(scalar(f), POINT)


def test_the_root_in_a_law_is_watched():
    class Discrete(sg.Model):
        v0, v = sg.param(), sg.state()
        v.init = v0
        moved = sg.normal(v + 0.03 * (0.04 - sg.relu(v)), var=0.02 * sg.relu(v))
        v.next = moved
        loss = sg.relu(v.final)

    with pytest.raises(ValueError, match=SWAMPED):
        compiled(Discrete).gradient({"v0": 0.04}, steps=50, samples=10_000, seed=0)


def test_a_floor_that_is_small_in_the_units_of_the_state_is_watched():
    class InBasisPoints(sg.Model):
        v0, v, dW = sg.param(), sg.state(), sg.wiener()
        v.init, v.d = v0, 1.5 * (400 - sg.relu(v)) * sg.dt + 90 * sg.sqrt(sg.Max(v, 0.001)) * dW
        loss = sg.relu(v.final)

    with pytest.raises(ValueError, match=SWAMPED):
        compiled(InBasisPoints).gradient({"v0": 400}, **YEAR)


def test_the_divide_between_two_attractors_is_watched():
    class Bistable(sg.Model):
        mu, x = sg.param(), sg.state()
        start = sg.normal(mu, std=0.3)
        x.init, x.d = start, (x - x**3) * sg.dt
        loss = x.final

    module, run = compiled(Bistable), {"steps": 100, "samples": 4000, "seed": 0}
    ahead, behind = (module.forward({"mu": mu}, duration=1, **run).loss for mu in (0.1001, 0.0999))
    assert module.gradient({"mu": 0.1}, duration=1, **run).grad["mu"] == pytest.approx((ahead - behind) / 2e-4)
    with pytest.raises(ValueError, match=f"{SWAMPED} for mu: the steps of `x`"):
        module.gradient({"mu": 0.1}, duration=20, **run)


def test_the_gradient_of_a_matrix_is_watched(backend):
    class Network(sg.Model):
        D = sg.size()
        W, z = sg.param(D, D), sg.normal(sg.zeros(D), std=1)
        loss = sg.sum(abs(W @ z) ** 0.05)

    with pytest.raises(ValueError, match=f"{SWAMPED} for W"):
        compiled(Network, backend).gradient({"W": np.eye(3) + 0.5}, samples=10_000, seed=0)
