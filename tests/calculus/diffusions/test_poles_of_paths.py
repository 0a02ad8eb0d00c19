"""Poles and narrow turns in the payoff or the drift of a path."""

import numpy as np
import pytest
from expectations import assert_agrees, compiled, of_a_scalar
from scipy.stats import norm

import symgrad as sg
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.language.model import specification_of

RUN = {"samples": 20_000, "seed": 0, "stderr": True}


def derived(model):
    return derive_entry_points(specification_of(model))


def test_a_floor_that_is_a_precaution_changes_nothing():
    class Kelly(sg.Model):
        f = sg.param()
        wealth, dW = sg.state(), sg.wiener()
        wealth.init, wealth.d = 1, f * wealth * (0.05 * sg.dt + 0.2 * dW)
        loss = -sg.log(sg.Max(wealth.final, 1e-8))

    assert_agrees(compiled(Kelly).gradient({"f": 0}, duration=1, steps=10, **RUN), {"f": -0.05}, precision=0.002)


def test_a_diffusion_with_a_clamp_is_not_scored_for_a_pole():
    class Rate(sg.Model):
        k = sg.param()
        r, x, dW = sg.state(), sg.state(), sg.wiener(2)
        r.init, r.d = 1, k * (1 - r) * sg.dt + sg.sqrt(sg.Max(r, 0)) * dW[0]
        x.init, x.d = 50, r * sg.dt + dW[1]
        loss = sg.atan(1 / x.final)

    assert "scheme-transition" not in derived(Rate).theorems


def test_a_bearing_of_a_path_takes_the_transition_density():
    class Drifting(sg.Model):
        a = sg.param()
        x, dW = sg.state(), sg.wiener()
        x.d = a * sg.dt + dW
        loss = sg.atan(1 / x.final)

    want = of_a_scalar(lambda x: np.arctan(1 / x), mu=0.3, C=1)["mu"]
    assert_agrees(compiled(Drifting).gradient({"a": 0.3}, duration=1, steps=3, **RUN), {"a": want})


def test_a_price_keeps_clear_of_0_and_is_followed():
    class Inverse(sg.Model):
        s = sg.param()
        S, dW = sg.state(), sg.wiener()
        S.init, S.d = 1, s * S * dW
        loss = sg.tanh(1 / S.final)

    assert "scheme-transition" not in derived(Inverse).theorems
    assert compiled(Inverse).gradient({"s": 0.2}, duration=1, steps=20, **RUN).stderr["s"] < 0.005


@pytest.mark.parametrize(
    "payoff",
    [
        lambda S, K, k: sg.sigmoid(k * (S - K)),
        lambda S, K, k: sg.sigmoid((S - K) / 0.01),
        lambda S, K, k: (sg.relu(S - (K - 0.01)) - sg.relu(S - (K + 0.01))) * 50,
    ],
)
def test_a_smoothed_digital_is_judged_in_the_units_of_its_path(payoff):
    class Digital(sg.Model):
        s, K, k = sg.param(), sg.param(), sg.data()
        S, dW = sg.state(), sg.wiener()
        S.d = s * dW
        loss = payoff(S.final, K, k)

    module, run = compiled(Digital), {"k": 100, "duration": 1, "steps": 2, **RUN}
    assert_agrees(module.gradient({"s": 1, "K": 0}, **run), {"K": -norm.pdf(0)}, precision=0.04)
    with pytest.raises(ValueError, match="pass over a pole or a sharp turn"):
        module.gradient({"s": 1e4, "K": 0}, **run)


@pytest.mark.parametrize(
    "book",
    [
        lambda S, K, w: w @ sg.Max(S - K, 0),
        lambda S, K, w: w[0] * sg.relu(S - K[0]) + w[1] * sg.relu(S - K[1]),
        lambda S, K, w: w @ (sg.Max(S, K) - K),
    ],
)
def test_inputs_may_make_a_step_of_a_book_of_options(book):
    class Book(sg.Model):
        start, K, w = sg.param(), sg.data(2), sg.data(2)
        S, dW = sg.state(), sg.wiener()
        S.init, S.d = start, dW
        loss = book(S.final, K, w)

    module, run = compiled(Book), {"duration": 1, "steps": 2, **RUN}
    wide = module.gradient({"start": 0}, K=[-1, 1], w=[1, -1], **run)
    assert_agrees(wide, {"start": norm.cdf(1) - norm.cdf(-1)})
    with pytest.raises(ValueError, match="sharp turn"):
        module.gradient({"start": 0}, K=[-1e-5, 1e-5], w=[5e4, -5e4], **run)


def test_a_call_and_a_put_at_one_strike_make_no_ramp():
    class Straddle(sg.Model):
        s, call, put = sg.param(), sg.data(), sg.data()
        S, dW = sg.state(), sg.wiener()
        S.init, S.d = 1, s * dW
        loss = (sg.relu(S.final - call) + sg.relu(put - S.final)) / call

    result = compiled(Straddle).gradient({"s": 0.2}, call=1, put=1, duration=1, steps=2, **RUN)
    assert_agrees(result, {"s": 2 * norm.pdf(0)})


def test_a_path_may_not_step_over_a_pole_of_its_drift():
    class Repelled(sg.Model):
        start = sg.param()
        x, dW = sg.state(), sg.wiener()
        x.init, x.d = start, sg.dt / x + dW
        loss = sg.tanh(x.final)

    module, run = compiled(Repelled), {"duration": 1, "steps": 4, **RUN}
    assert module.gradient({"start": 8}, **run).grad["start"] > 0
    with pytest.raises(ValueError, match="pass over a pole"):
        module.gradient({"start": 0.5}, **run)
