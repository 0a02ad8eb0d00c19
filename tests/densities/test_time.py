"""`sg.density` with coefficients that switch or vary in time. A drift with no x moves the mean by its integral."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.stats import norm

import symgrad as sg
from symgrad.densities import bisection
from symgrad.densities.rates import rates
from symgrad.densities.walls import Axis

X = np.linspace(-6, 6, 201)
PI = np.pi


def forced(drift, diffusion=lambda x, t: 1):
    class Forced(sg.Model):
        x, dW = sg.state(), sg.wiener()
        x.d = drift(x, sg.time) * sg.dt + diffusion(x, sg.time) * dW

    return Forced


def solved(model, params=None, duration=1, **data):
    return sg.density(model, params or {}, grid={"x": X}, initial=norm.pdf(X, 0, 0.3), duration=duration, **data)


def moments(p):
    mean = np.average(X, weights=p)
    return mean, np.average((X - mean) ** 2, weights=p)


def between(t, start, stop):
    return (t > start) & (t < stop)


PULSES = {
    "where": (lambda t: sg.where(between(t, 0.5013, 0.5014), 10, 0), 1e-3),
    "Piecewise": (lambda t: sg.Piecewise((0, t <= 0.3), (10, t <= 0.3001), (0, True)), 1e-3),
    "Heaviside": (lambda t: 10 * sg.Heaviside(t - 0.3) * sg.Heaviside(0.3001 - t), 1e-3),
    "sign": (lambda t: 5 + 5 * sg.sign(1e-8 - (t - 0.3) ** 2), 2e-3),
    "tent": (lambda t: 10 * sg.Max(0, 1 - sg.Abs(t - 0.3) / 1e-4), 1e-3),
    "Min": (lambda t: -10 * sg.Min(0, sg.Max(0.3 - t, t - 0.3002) * 1e4), 1e-3),
    "periodic": (lambda t: sg.where(sg.sin(20 * PI * t) > 0.999, 10, 0), 10 * np.arccos(0.999) / PI),
    "nested": (
        lambda t: sg.where(sg.where(sg.cos(2 * PI * t) < -0.9999, 2, 0) > 1, 10, 0),
        10 * np.arccos(0.9999) / PI,
    ),
    "tie": (lambda t: sg.where(sg.Max(t, 0.3) > t, 1, 0), 0.3),
    "touch": (lambda t: sg.where(sg.Eq(t, 0.3) | (sg.cos(9 * t) > 1), 10, 0), 0),
    "sawtooth": (lambda t: sg.atan2(sg.sin(7 * t), sg.cos(7 * t)), (7 - 2 * PI) ** 2 / 14),
    "Gaussian": (lambda t: 10 * sg.exp(-(((t - 0.51) / 1e-4) ** 2)), 1e-3 * PI**0.5),
    "expanded": (lambda t: 10 * sg.exp(-(t * t - t + 0.25) / 1e-8), 1e-3 * PI**0.5),
    "on a slope": (lambda t: 3 * t**2 - t + sg.exp(-(((t - 0.51) / 1e-4) ** 2)), 0.5 + 1e-4 * PI**0.5),
    "sigmoids": (lambda t: 10 * sg.sigmoid((t - 0.3) * 1e6) * sg.sigmoid((0.3001 - t) * 1e6), 1e-3),
    "tanh": (lambda t: 5 * (sg.tanh((t - 0.3) * 1e6) - sg.tanh((t - 0.3001) * 1e6)), 1e-3),
    "Lorentzian": (lambda t: 10 / (1 + ((t - 0.3) / 1e-5) ** 2), 1e-4 * (np.arctan(3e4) + np.arctan(7e4))),
    "power": (lambda t: 10 * sg.sin(PI * t + 0.1) ** 10**8, 10 * (2e-8 / PI) ** 0.5),
    "softplus": (lambda t: sg.softplus(1e4 * (t - 0.3)) / 1e4, 0.245 + PI**2 / 6e8),
    "table": (lambda t: sg.sum(sg.exp(-sg.Abs(1e4 * t - sg.ones(2) * [3e3, 7e3])) * [5, 0.1]), 1.02e-3),
    "outside a domain": (lambda t: sg.where(sg.sqrt(t - 0.5) < 0.01, 10, 0), 1e-3),
    "guarded": (lambda t: sg.where(t > 0, sg.sin(t) / t, 1) / 2, 0.946083070367 / 2),
    "root": (lambda t: sg.sqrt(t) / 2, 1 / 3),
}


@pytest.mark.parametrize("name", PULSES)
def test_no_pulse_is_stepped_over(name):
    drift, integral = PULSES[name]
    assert moments(solved(forced(lambda x, t: drift(t))))[0] == pytest.approx(integral, abs=3e-7)


def test_switches_come_from_parameters_and_data_through_named_lines():
    class Dosed(sg.Model):
        N = sg.size()
        width, given_at, doses = sg.param(), sg.data(N), sg.data(N)
        x, dW = sg.state(), sg.wiener()
        since = sg.time - given_at
        is_on = (since >= 0) & (since < width)
        rate = sg.sum(sg.where(is_on, doses / width, 0))
        x.d = rate * sg.dt + sg.sqrt(rate / 10) * dW

    p = solved(Dosed, {"width": 1e-6}, 1000, given_at=[0, 5.013, 777.7, np.inf, np.nan], doses=[0.5, 0.25, 0.125, 9, 9])
    assert moments(p) == pytest.approx((0.875, 0.09 + 0.0875), abs=1e-6)


def test_a_switch_that_reaches_each_cell_at_its_own_time():
    x = np.linspace(-2, 2, 21)
    model = forced(lambda x, t: sg.where(between(t, 0.3, 0.3 + (x + 3) / 1e4), 100, 0), lambda x, t: 5 * (t > 0.3))
    want = start = norm.pdf(x, 0, 0.5)
    for stop, length in zip((x + 3) / 1e4, np.diff((x + 3) / 1e4, prepend=0), strict=True):
        drift = np.where((x + 3) / 1e4 >= stop, 100.0, 0)
        want = expm(length * rates([Axis(x)], drift[None], np.full((1, 1, 21), 25.0)).matrix().toarray()) @ want
    np.testing.assert_allclose(sg.density(model, {}, grid={"x": x}, initial=start, duration=0.3005), want, atol=1e-6)


def test_a_long_rest_after_a_pulse():
    model = forced(lambda x, t: -x + sg.exp(-((t - 1) ** 2)) + sg.where(t > 1e9 - 1, 1, 0))
    assert moments(solved(model, duration=1e9))[0] == pytest.approx(1 - np.exp(-1), abs=1e-5)


def test_a_chain_of_lines_that_read_the_last_twice():
    def drift(x, t):
        for _ in range(24):
            t = sg.where(t > 2, t / 2, t) * sg.cos(1e-9 * t)
        return t

    assert moments(solved(forced(drift), duration=0.5))[0] == pytest.approx(0.125, abs=1e-7)


@pytest.mark.parametrize(
    ("drift", "words"),
    [
        (lambda t: 1 / (t - 0.3) ** 2, "near time 0.3, .* not finite"),
        (lambda t: sg.where(between(t, 0.3, 0.3 + 1e-15), 1e15, 0), "faster than float64"),
        (lambda t: sg.where(sg.sin(1e9 * t) > 0, 1, 0), "changes too often"),
        # The diffusion that the grid would add in so short a time is far more than the model's.
        (lambda t: sg.where(between(t, 0.3, 0.3001), 1e4, 0), "at time 0.3.* outweighs its noise"),
    ],
)
def test_what_cannot_be_followed_is_refused(drift, words, monkeypatch):
    monkeypatch.setattr(bisection, "MOST_INTERVALS", 5000)
    with pytest.raises(ValueError, match=words):
        solved(forced(lambda x, t: drift(t)))


@pytest.mark.parametrize(
    ("noise", "cells", "duration", "turns"), [(0, 400, 1e-3, 5), (1, 400, 1e-6, 5), (0, 1600, 0.01, 30)]
)
def test_the_time_error_is_below_the_grid_error_over_a_short_duration(noise, cells, duration, turns):
    x, pace = np.linspace(-4, 4, cells), turns / duration
    start, covariance = norm.pdf(x, 0, 0.5), np.full((1, 1, cells), float(noise))
    model = forced(lambda x, t: sg.cos(pace * t), lambda x, t: noise)
    p = sg.density(model, {}, grid={"x": x}, initial=start, duration=duration)

    def slope(t, change):
        return rates([Axis(x)], np.full((1, cells), np.cos(pace * t)), covariance).change(start + change)

    exact_in_time = start + solve_ivp(slope, (0, duration), 0 * x, "DOP853", rtol=1e-9, atol=1e-16).y[:, -1]
    truth = norm.pdf(x, np.sin(turns) / pace, np.sqrt(0.25 + noise * duration))
    assert abs(p - exact_in_time).max() < abs(exact_in_time - truth).max() / 4
