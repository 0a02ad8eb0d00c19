"""The fitted filters among the examples, against statsmodels or, where it lacks the model, Jacobians by hand."""

import runpy

import numpy as np
import pytest
from arch.data import sp500
from statsmodels.datasets import elec_equip
from statsmodels.tools.numdiff import approx_fprime, approx_hess
from statsmodels.tsa.api import SARIMAX, MarkovRegression
from test_examples import EXAMPLES, numbers_after, run

pytestmark = pytest.mark.program


def printed_by(name, tmp_path):
    text = run(name, "--picture", tmp_path / "a picture.png")
    assert (tmp_path / "a picture.png").stat().st_size > 20_000
    return text


def table_in(text, *names):
    """The estimates and their standard errors."""
    return np.transpose([numbers_after(name, text)[:2] for name in names])


@pytest.mark.slow
def test_seasonal_arima_agrees_with_statsmodels(tmp_path):
    text, levels = printed_by("seasonal_arima", tmp_path), 100 * np.log(elec_equip.load().data.to_numpy().ravel())
    orders = {"order": (2, 1, 0), "seasonal_order": (0, 1, 1, 12)}
    peer = SARIMAX(levels, **orders, simple_differencing=True).fit(disp=False, cov_type="approx")
    table = table_in(text, "ar[0]", "ar[1]", "seasonal_ma", "variance")
    np.testing.assert_allclose(table, [peer.params, peer.bse], rtol=2e-3, atol=1e-4)
    np.testing.assert_allclose(numbers_after("Log-likelihood", text), peer.llf, atol=1e-3)
    future = SARIMAX(levels, **orders, use_exact_diffuse=True).filter(table[0]).forecast(24)
    np.testing.assert_allclose(numbers_after("Forecast for two years on", text), np.exp(future[-1] / 100), rtol=1e-4)


@pytest.mark.slow
def test_markov_switching_agrees_with_statsmodels(tmp_path):
    text = printed_by("markov_switching", tmp_path)
    y = 100 * np.log(sp500.load()["Adj Close"].resample("W-FRI").last()).diff().dropna()
    peer = MarkovRegression(y, 2, switching_variance=True).fit()
    estimates, errors = table_in(text, *(f"{name}[{k}]" for name in ("stay", "mean", "variance") for k in (0, 1)))
    estimates[1] = 1 - estimates[1]
    np.testing.assert_allclose([estimates, errors], [peer.params, peer.bse], rtol=2e-3)
    np.testing.assert_allclose(numbers_after("Log-likelihood", text), peer.llf, atol=1e-3)
    for kind in ("filtered", "smoothed"):
        want = getattr(peer, f"{kind}_marginal_probabilities").loc["2007-07-20", 1]
        np.testing.assert_allclose(numbers_after(f"Chance of turbulence on 2007-07-20, {kind}", text), want, atol=2e-4)
    expected = peer.smoothed_marginal_probabilities[1].sum()
    np.testing.assert_allclose(numbers_after("Turbulent weeks, expected", text)[0], expected, rtol=1e-3)


def test_extended_kalman_agrees_with_a_filter_by_hand(tmp_path):
    text, example = printed_by("extended_kalman", tmp_path), runpy.run_path(EXAMPLES / "extended_kalman.py")
    truth, dt, gravity = example["TRUTH"], example["DT"], example["GRAVITY"]
    _, record = example["simulate"](**truth)

    def loss(params):
        (length, friction, push, noise), m, P, total = params, np.array([2.0, 0]), 0.01 * np.eye(2), 0
        for y in record:
            H, surprise = np.array([length * np.cos(m[0]), 0]), y - length * np.sin(m[0])
            spread = H @ P @ H + noise**2
            m, P = m + P @ H * surprise / spread, P - np.outer(P @ H, P @ H) / spread
            of_rate = np.array([-dt * gravity / length * np.cos(m[0]), 1 - dt * friction])
            F = np.array([[1, 0] + dt * of_rate, of_rate])
            m, P = np.array(example["swung"](*m, length, friction, np.sin)), F @ P @ F.T + np.diag([0, push**2 * dt])
            total += (np.log(2 * np.pi * spread) + surprise**2 / spread) / 2
        return total

    estimates, errors = table_in(text, *truth)
    covariance = np.linalg.inv(approx_hess(estimates, loss))
    np.testing.assert_allclose(numbers_after("Log-likelihood", text), -loss(estimates), atol=1e-3)
    np.testing.assert_allclose(errors, np.diag(covariance) ** 0.5, rtol=5e-3)
    assert (abs(covariance @ approx_fprime(estimates, loss, centered=True)) < 0.01 * errors).all()
    assert (abs(estimates - list(truth.values())) < 3 * errors).all()
