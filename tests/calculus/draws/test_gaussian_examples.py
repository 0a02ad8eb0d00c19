"""The examples with Gaussian draws run as programs, on small settings."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.datasets import load_breast_cancer
from test_examples import numbers_after, run

pytestmark = pytest.mark.program


def printed(name, folder, *arguments):
    text = run(name, *arguments, "--picture", folder / "picture.png")
    assert (folder / "picture.png").exists()
    return text


def test_dlgm_digits_beats_independent_pixels(tmp_path):
    text = printed("dlgm_digits", tmp_path, "--epochs", 4, "--samples", 20, "--backend", "numpy")
    labels = ("Independent pixels", "Free energy", "Importance-sampled -log p(v)")
    independent, bound, sampled = (numbers_after(label, text)[0] for label in labels)
    assert 80 < sampled < bound < independent - 20


def test_variational_logistic_matches_the_posterior_on_a_grid(tmp_path):
    text = printed("variational_logistic", tmp_path, "--columns", 1)
    table, axis = load_breast_cancer(), np.linspace(-6, 3, 181)
    radius = (table.data[:, 0] - table.data[:, 0].mean()) / table.data[:, 0].std()
    w = np.stack(np.meshgrid(axis, axis)).reshape(2, -1)
    fit = sum(-np.logaddexp(0, (1 - 2 * y) * (w[0] + w[1] * x)) for x, y in zip(radius, table.target, strict=True))
    log_joint = fit + norm.logpdf(w).sum(0)
    assert 0 < numbers_after("Free energy", text)[0] + logsumexp(log_joint) + 2 * np.log(0.05) < 0.01
    weights = np.exp(log_joint - log_joint.max())
    means, stds = np.average(w, 1, weights), np.sqrt(np.diag(np.cov(w, aweights=weights, bias=True)))
    for name, *want in zip(("intercept", "mean radius"), means, stds, strict=True):
        assert numbers_after(name, text)[:2] == pytest.approx(want, abs=0.003)


def test_estimator_errors_are_ranked_as_their_variances(tmp_path):
    text = printed("estimator_errors", tmp_path, "--digits", 4, "--backend", "numpy")
    error = {name: numbers_after(name, text)[1] for name in ("score", "reparam", "price", "quadrature", "exact")}
    assert max(error["exact"], error["quadrature"]) < 1e-8 < error["price"] < error["reparam"] < error["score"] < 0.03


def test_sampler_errors_are_least_for_sobols_points(tmp_path):
    text = printed("sampler_errors", tmp_path, "--power", 11, "--backend", "numpy")
    for model in "Growth", "Asian":
        random, sobol = (numbers_after(f"{model}, {name}", text)[1] for name in ("random", "sobol"))
        assert 8 * sobol < random < 0.2
