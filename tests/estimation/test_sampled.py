"""`sg.estimate` on sampled models: minima with closed forms, and errors that cover them over many seeds."""

import contextlib
import pickle
from typing import Any, NamedTuple

import numpy as np
import pytest
from bending import call, phi, ramp
from modules import built
from scipy import optimize, stats

import symgrad as sg
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.calculus.residuals import residuals_entry_point


class Case(NamedTuple):
    model: Any
    start: dict
    truth: dict
    inputs: dict


Y = np.random.default_rng(0).normal(1, 2, 20)
STRIKES = np.array([0.8, 0.9, 1, 1.1, 1.25])
QUOTES = {"strikes": STRIKES, "market": call(0.05, 0.25, STRIKES)}


class Posterior(sg.Model):
    m, s, y = sg.param(), sg.param(lower=1e-3), sg.data(20)
    z = sg.normal(m, std=s)
    loss = sg.log_density(z) - sg.log_density(sg.normal(0, std=1), at=z) - sg.log_density(sg.normal(z, std=2), at=y)


class Landing(sg.Model):
    m, s, y = sg.param(), sg.param(lower=1e-3), sg.data(20)
    z, held = sg.normal(m, std=s), sg.normal(sg.stop_gradient(m), std=sg.stop_gradient(s))
    loss = sg.log_density(held, at=z) + z**2 / 2 - sg.log_density(sg.normal(z, std=2), at=y)


class Newsvendor(sg.Model):
    stock, demand = sg.param(), sg.normal(100, std=20)
    loss = sg.relu(stock - demand) + 3 * sg.relu(demand - stock)


class Threshold(sg.Model):
    m = sg.param()
    loss = sg.Heaviside(sg.normal(m, std=1)) + m**2 / 4


class Coin(sg.Model):
    p = sg.param(lower=0.01, upper=0.99)
    loss = sg.bernoulli(p=p) + 2 * (p - 0.8) ** 2


class Smile(sg.Model):
    m, vol, strikes, market = sg.param(), sg.param(lower=0), sg.data(5), sg.data(5)
    error = sg.output(sg.mean_over_samples(sg.relu(sg.exp(sg.normal(m, std=vol)) - strikes)) - market)
    loss = sg.sum(error**2)


class Moments(sg.Model):
    m, s, wanted = sg.param(), sg.param(lower=0), sg.data(3)
    error = sg.output(sg.mean_over_samples(sg.exp(np.array([-1, 0.5, 1]) * sg.normal(m, std=s))) - wanted)
    loss = sg.sum(error**2)


_POWERS, _POSTERIOR = np.array([-1, 0.5, 1]), {"m": Y.sum() / 24, "s": 6**-0.5}
_SMILE = Smile, {"m": -0.1, "vol": 0.5}, {"m": 0.05, "vol": 0.25}
CASES = {
    "smooth": Case(Posterior, {"m": 0, "s": 1}, _POSTERIOR, {"y": Y}),
    "held slopes": Case(Landing, {"m": 0, "s": 1}, _POSTERIOR, {"y": Y}),
    "kink": Case(Newsvendor, {"stock": 0}, {"stock": 100 + 20 * stats.norm.ppf(0.75)}, {}),
    "kink, Sobol": Case(Newsvendor, {"stock": 0}, {"stock": 100 + 20 * stats.norm.ppf(0.75)}, {"sampler": "sobol"}),
    "jump": Case(Threshold, {"m": 2}, {"m": optimize.brentq(lambda m: phi(m) + m / 2, -3, 0)}, {}),
    "coin": Case(Coin, {"p": 0.1}, {"p": 0.55}, {}),
    "calibration": Case(*_SMILE, QUOTES),
    "residuals": Case(*_SMILE, QUOTES | {"residuals": "error"}),
    "residuals, Sobol": Case(*_SMILE, QUOTES | {"residuals": "error", "sampler": "sobol"}),
    "smooth residuals": Case(
        Moments,
        {"m": 0, "s": 1},
        {"m": 0.2, "s": 0.5},
        {"wanted": np.exp(0.2 * _POWERS + _POWERS**2 / 8), "residuals": "error"},
    ),
}


def estimated(name, samples=2**13, seed=0, backend="numpy"):
    own = CASES[name]
    return sg.estimate(built(own.model, backend), own.start, **own.inputs, samples=samples, seed=seed)


def scores(name, found):
    return [(found.params[key] - want) / found.sampling_stderr[key] for key, want in CASES[name].truth.items()]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in ("smooth", "kink", "jump", "residuals")))
        for name in CASES
    ],
)
def test_the_minimum_is_that_of_the_mean_within_the_sampling_error(name):
    found = estimated(name)
    assert np.all(np.abs(scores(name, found)) < 4)
    assert all(found.sampling_stderr[key] < 0.1 * max(abs(want), 0.1) for key, want in CASES[name].truth.items())


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_sampling_errors_cover_the_truth_over_many_seeds(name):
    found = np.array([scores(name, estimated(name, seed=seed, backend="numba")) for seed in range(100)])
    assert np.mean(abs(found) < 2) > 0.85 and 0.6 < np.sqrt(np.mean(found**2)) < 1.4


def test_a_smooth_loss_has_its_exact_minimum_on_those_draws():
    found, own = estimated("smooth"), CASES["smooth"]
    slopes = built(Posterior, "numpy").gradient(found.params, **own.inputs, samples=2**13, seed=0).grad
    assert all(abs(slopes[name] * found.stderr[name]) < 1e-7 for name in slopes)
    assert found.stderr["m"] == pytest.approx(6**-0.5, rel=1e-3)


def test_the_curvature_of_a_kinked_loss_is_that_of_its_mean():
    bend = 4 * phi(stats.norm.ppf(0.75)) / 20
    assert estimated("kink").stderr["stock"] == pytest.approx(bend**-0.5, rel=0.08)


def test_the_summary_keeps_the_two_errors_apart():
    found = pickle.loads(pickle.dumps(estimated("residuals")))
    text = str(found.summary())
    assert "sampling error" in text.splitlines()[1] and "do not count the sampling error" in text
    assert found.observations == 5 and f"{found.sampling_stderr['vol']:.2g}" in found._repr_html_()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"seed": None}, TypeError, "pass seed="),
        ({"samples": None}, TypeError, "needs samples="),
        ({"noise": {"demand": np.zeros(64)}}, TypeError, "noise="),
    ],
)
def test_the_draws_must_follow_from_a_seed(options, error, message):
    with pytest.raises(error, match=message):
        sg.estimate(built(Newsvendor, "numpy"), {"stock": 0}, **{"samples": 64, "seed": 0} | options)


def of_two(function, **settings):
    class Two(sg.Model, backend="numpy"):
        a, b, z = sg.param(**settings), sg.param(), sg.normal(0, std=1)
        loss = function(a, b, z)

    return sg.estimate(sg.compile(Two), {"a": 1, "b": 1}, samples=2**13, seed=0)


@pytest.mark.slow
def test_bounds_constraints_and_directions_that_nothing_determines():
    found = of_two(lambda a, b, z: sg.Abs(z - a) + sg.Abs(z - b + a), lower=0.5)
    assert found.params["a"] == 0.5 and found.reasons == {"a": "on a bound"} and abs(found.params["b"] - 0.5) < 0.05
    for joined in (lambda a, b: a + b, lambda a, b: a * b):
        found = of_two(lambda a, b, z, joined=joined: sg.Abs(z + 3 - joined(a, b)))
        assert abs(joined(*found.params.values()) - 3) < 0.05 and set(found.reasons) == {"a", "b"}
        assert np.isnan([*found.stderr.values(), *found.sampling_stderr.values()]).all()
    assert set(of_two(lambda a, b, z: sg.Abs(z - a) + 0 * b).reasons) == {"b"}

    class Shares(sg.Model, backend="numpy"):
        w, z = sg.param(2), sg.normal(0, std=np.array([1.0, 2.0]))
        whole = sg.constraint(sg.sum(w) == 1)
        loss = sg.Abs(w @ z)

    found = sg.estimate(sg.compile(Shares), {"w": [0.1, 0.1]}, samples=2**13, seed=0)
    assert (
        np.all(abs(found.params["w"] - [0.8, 0.2]) < 4 * found.sampling_stderr["w"])
        and found.sampling_stderr["w"][0] < 0.02
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss",
    [
        lambda a, b, z: sg.relu(z - a) + b**2,
        lambda a, b, z: 1 + sg.exp(-a) * sg.Abs(z - b),
        lambda a, b, z: sg.Abs(z - b) - a,
        lambda a, b, z: sg.relu(z - 100 - a**2 - b**2),
    ],
)
def test_a_loss_with_no_minimum_raises(loss):
    with pytest.raises(sg.ConvergenceError):
        of_two(loss)


@pytest.mark.parametrize(
    ("squares", "is_found"),
    [
        (lambda r, w: r @ r / 2, True),
        (lambda r, w: sg.mean(w * r**2) + 3 * sg.sum(sg.where(w > 1, (r / w) ** 2, 0)), True),
        (lambda r, w: sg.sum(r**2) + sg.sum(sg.Abs(r)), False),
    ],
)
def test_the_residuals_of_a_calibration_are_found_in_its_loss(squares, is_found):
    class Weighted(sg.Model):
        m, w = sg.param(), sg.data(5)
        loss = squares(sg.mean_over_samples(sg.relu(sg.normal(m, std=1) - STRIKES)) - 0.5, w)

    derived = derive_entry_points(Weighted.__specification__)
    assert (residuals_entry_point(derived) is not None) == is_found


@pytest.mark.slow
def test_weights_that_are_negative_are_no_squares():
    class Weighted(sg.Model, backend="numpy"):
        m, w = sg.param(), sg.data(2)
        loss = sg.sum(w * (sg.mean_over_samples(sg.relu(sg.normal(m, std=1))) - np.array([1, 2])) ** 2)

    for w, price in (([1, 3], 1.75), ([-1, 3], 2.5)):
        found = sg.estimate(sg.compile(Weighted), {"m": 0}, w=w, samples=2**12, seed=0)
        assert abs(ramp(found.params["m"], 1) - price) < 4 * found.sampling_stderr["m"] < 0.1


@pytest.mark.slow
def test_false_residuals_are_refused():
    class Sampled(sg.Model, backend="numpy"):
        a, z = sg.param(), sg.normal(0, std=1)
        each, mean = sg.output(z - a), sg.output(sg.mean_over_samples(sg.relu(z - a)))
        loss = mean**2 + a**2

    for name, message in (("each", "differs between samples"), ("mean", "and it is not")):
        with pytest.raises(ValueError, match=message):
            sg.estimate(sg.compile(Sampled), {"a": 1}, samples=64, seed=0, residuals=name)


def heston(estimator):
    class Heston(sg.Model):
        v0, level, k = sg.param(lower=1e-3), sg.param(lower=1e-3), sg.param(lower=0.1, upper=10)
        xi, rho = sg.param(lower=0.05, upper=3), sg.param(lower=-0.99, upper=0.99)
        strikes, market = sg.data(5), sg.data(5)
        x, v, dW = sg.state(), sg.state(), sg.wiener(2, estimator=estimator)
        v.init, spread = v0, sg.Max(v, 0)
        x.d = -spread / 2 * sg.dt + sg.sqrt(spread) * (rho * dW[0] + sg.sqrt(1 - rho**2) * dW[1])
        v.d = k * (level - spread) * sg.dt + xi * sg.sqrt(spread) * dW[0]
        error = sg.output(sg.mean_over_samples(sg.relu(sg.exp(x.final) - strikes)) - market)
        loss = sg.sum(error**2)

    return Heston


@pytest.mark.slow
@pytest.mark.parametrize(("estimator", "residuals"), [("difference", "error"), ("difference", None), ("auto", None)])
def test_hestons_model_is_calibrated_to_its_own_prices(estimator, residuals):
    truth, steps = {"v0": 0.04, "level": 0.06, "k": 1.5, "xi": 0.8, "rho": -0.7}, np.array([4, 12, 32])
    module, inputs = built(heston(estimator)), {"strikes": np.tile(STRIKES, (3, 1)), "lengths": steps, "duration": 2}
    market = module.forward(truth, **inputs, market=np.zeros(5), samples=2**20, seed=1).outputs["error"]
    start = {"v0": 0.09, "level": 0.03, "k": 3, "xi": 0.4, "rho": -0.2}
    found = sg.estimate(module, start, **inputs, market=market, samples=2**16, seed=0, residuals=residuals)
    for name, want in truth.items():
        assert abs(found.params[name] - want) < min(4 * found.sampling_stderr[name], abs(want) / 2)


@pytest.mark.slow
def test_a_weak_parameter_near_its_bound_does_not_draw_the_differences_away():
    truth = {"v0": 0.04, "level": 0.06, "k": 1.5, "xi": 0.8, "rho": -0.7}

    class Heston(sg.Model, backend="numpy"):
        v0, level, k, xi = (sg.param(lower=0) for _ in range(4))
        rho, strikes, market = sg.param(lower=-1, upper=1), sg.data(5), sg.series(5)
        x, v, dW = sg.state(), sg.state(), sg.wiener(2, estimator="difference")
        v.init, spread = v0, sg.Max(v, 0)
        x.d = -spread / 2 * sg.dt + sg.sqrt(spread) * (rho * dW[0] + sg.sqrt(1 - rho**2) * dW[1])
        v.d = k * (level - spread) * sg.dt + xi * sg.sqrt(spread) * dW[0]
        error = sg.output(sg.mean_over_samples(sg.relu(strikes - sg.exp(x.next))) - market)
        loss = sg.sum(error**2)

    module, inputs = sg.compile(Heston), {"strikes": STRIKES, "times": [0, 0.25, 1, 2], "substeps": 3}
    inputs["market"] = module.forward(truth, **inputs, market=np.zeros((3, 5)), samples=2**16, seed=9).outputs["error"]
    for seed, start in enumerate([(0.08, 0.1, 1, 0.4, -0.3), (0.2, 0.2, 0.5, 0.2, 0.3)]):
        draws = {"samples": 1024, "sampler": "sobol", "seed": seed}
        found = sg.estimate(module, dict(zip(truth, start, strict=True)), **inputs, **draws, residuals="error")
        assert found.loss < 2 * module.forward(truth, **inputs, **draws).loss


def test_a_bound_is_no_minimum_if_the_loss_dips_just_inside_it():
    class Dip(sg.Model, backend="numpy"):
        a, z = sg.param(lower=0), sg.normal(0, std=1)
        loss = sg.Abs(z + 1 + a) - sg.relu(1 - sg.Abs(a / 0.002 - 1))

    # The dip is narrower than the differences, so a refusal is right too.
    with contextlib.suppress(sg.ConvergenceError):
        found = sg.estimate(sg.compile(Dip), {"a": 1}, samples=1024, seed=0)
        assert found.params["a"] == pytest.approx(0.002, rel=0.1)
