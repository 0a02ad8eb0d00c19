"""The bundled SDEs against known laws, and the examples."""

import numpy as np
import pytest
import sympy as sp
from expectations import assert_agrees, with_slopes
from modules import built
from sampled_cases import only
from scipy import stats
from test_examples import numbers_after, run

import symgrad as sg
from symgrad.checking import check
from symgrad.models.frame_bundle import FrameBundle
from symgrad.models.langevin import Langevin
from symgrad.models.riemannian_langevin import RiemannianLangevin

SPHERE = {"radius": 1.5, "start": np.array([1.2, 0.3])}


def test_the_frame_bundle_agrees_in_law_with_brownian_motion():
    class Direct(sg.Model):
        radius, start = sg.param(), sg.param(2)
        x, dW = sg.state(2), sg.wiener(2)
        x.init = start
        x.d = sg.Metric(x, [[radius**2, 0], [0, (radius * sp.sin(x[0])) ** 2]]).brownian(dW)

    options = {"duration": 0.1, "steps": 50, "samples": 400_000}
    rolled, direct = (
        built(m).forward(SPHERE, seed=k, **options).state["x"] for k, m in enumerate((FrameBundle, Direct))
    )
    for direction in ([1, 0], [0, 1], [1, 1]):
        assert stats.ks_2samp(rolled @ direction, direct @ direction).pvalue > 0.001
    # The test can tell a path with no drift, which the frame would give if it were not carried along.
    undrifted = 1.2 + np.sqrt(0.1) / 1.5 * np.random.default_rng(0).standard_normal(400_000)
    assert stats.ks_2samp(rolled[:, 0], undrifted).pvalue < 1e-20


def test_the_frame_bundle_has_the_known_height_and_slopes():
    result = built(FrameBundle).gradient(SPHERE, duration=0.1, steps=50, samples=400_000, seed=0, stderr=True)
    want = with_slopes(lambda radius, start: np.exp(-0.1 / radius**2) * np.cos(start[0]), SPHERE)
    assert_agrees(result, want, tolerance=1e-3, precision=1e-3)


def test_the_frame_stays_orthonormal_as_the_steps_shrink():
    def error(steps):
        state = built(FrameBundle).forward(SPHERE, duration=0.1, steps=steps, samples=500, seed=0).state
        unit = 1.5 * state["frame"] * np.stack([np.ones(500), np.sin(state["x"][:, 0])], axis=1)[..., None]
        return np.abs(unit.transpose(0, 2, 1) @ unit - np.eye(2)).mean()

    assert error(1600) < error(100) / 3 < 0.005


def test_langevin_dynamics_samples_the_posterior():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((6, 2)) @ [[1, 0.5], [0, 1]], rng.standard_normal(6)
    params, options = {"variance": 2.0, "prior": 0.5, "temperature": 0.7}, {"duration": 4, "steps": 2000, "seed": 0}

    def posterior(variance, prior, temperature):
        covariance = np.linalg.inv(X.T @ X / variance + np.eye(2) / prior)
        return covariance @ X.T @ y / variance, temperature * covariance

    def error(**params):
        mean, covariance = posterior(**params)
        return (((X @ mean - y) ** 2).sum() + np.trace(X @ covariance @ X.T)) / 6

    module, (mean, covariance) = built(Langevin), posterior(**params)
    weights = module.forward(params, X=X, y=y, samples=20_000, **options).state["w"]
    for direction in np.array([[1, 0], [0, 1], [1, 1]]):
        law = stats.norm(direction @ mean, np.sqrt(direction @ covariance @ direction))
        assert stats.kstest(weights @ direction, law.cdf).pvalue > 0.001
    result = module.gradient(params, X=X, y=y, samples=20_000, stderr=True, **options)
    assert_agrees(result, with_slopes(error, params), tolerance=0.005, precision=0.01)


def test_riemannian_langevin_dynamics_samples_the_posterior_under_jeffreys_prior():
    y = np.random.default_rng(0).normal(3, 2, 6)
    options = {"duration": 30, "steps": 3000, "samples": 10_000, "seed": 0}
    mean, log_scale = built(RiemannianLangevin).forward({"temperature": 1}, y=y, **options).state["x"].T
    scaled = 6 * y.var() * np.exp(-2 * log_scale)
    assert stats.kstest(scaled, stats.chi2(6).cdf).pvalue > 0.001
    assert stats.kstest(mean, stats.t(6, y.mean(), y.std() / np.sqrt(6)).cdf).pvalue > 0.001
    # Without the metric's own drift, the law would have one degree of freedom fewer.
    assert stats.kstest(scaled, stats.chi2(5).cdf).pvalue < 1e-20


@pytest.mark.parametrize("model", only([Langevin], [FrameBundle, Langevin, RiemannianLangevin]))
def test_a_bundled_sde_passes_its_check(model):
    assert check(model, "numpy").passed


@pytest.mark.parametrize("model", [FrameBundle, Langevin, RiemannianLangevin])
def test_a_bundled_sde_rests_on_proofs(model):
    assert set(sg.derive(model).rests_on.values()) == {"proved"}


def test_option_greeks_agree_with_black_and_scholes():
    text = run("option_greeks", "--paths", 400_000)
    labels = [f"{option} {greek}" for option in ("Call", "Digital") for greek in ("price", "delta", "vega", "rho")]
    found, error, exact = np.transpose([numbers_after(label, text) for label in labels])
    np.testing.assert_allclose(exact[[0, 1, 2, 4, 5]], [10.450584, 0.636831, 37.524035, 0.532325, 0.018762], atol=1e-5)
    assert np.all(np.abs(found - exact) < 4 * error + 1e-5)
    assert np.all(error < 0.02 * np.abs(exact))


def test_sphere_diffusion_is_drawn(tmp_path):
    found, error, exact = numbers_after("Mean height", run("sphere_diffusion", "--picture", tmp_path / "sphere.png"))
    assert abs(found - exact) < 4 * error < 0.02
    assert (tmp_path / "sphere.png").read_bytes().startswith(b"\x89PNG")
