"""A stack of means or of matrices under `cov=` and `factor=` draws independent vectors."""

import numpy as np
import pytest
from expectations import assert_agrees, compiled, with_slopes

import symgrad as sg

RUN = {"samples": 60_000, "seed": 0, "stderr": True}
WEIGHTS = np.array([[0.5, -0.3], [0.2, 0.6]])
#: The form and the shapes of the mean and of R. The stack is as long as a vector, so that a swap of axes would fit.
CASES = [("cov", (2, 2), (2, 2, 2)), ("cov", (2, 2), (2, 2)), ("factor", (2,), (2, 2, 3)), ("factor", (2, 2), (2, 2))]


def stacked(form, means, roots, estimator):
    class Stacked(sg.Model):
        mu, R = sg.param(*means), sg.param(*roots)
        z = sg.normal(mu, estimator=estimator, **{form: R @ R.mT if form == "cov" else R})
        loss = sg.cos(sg.sum(WEIGHTS * z)) + sg.cos(z[1, 0] - z[1, 1]) + sg.sum(sg.sin(z)) + sg.kl(z) / 10

    return Stacked


def mean_loss(mu, R):
    mu, C = np.broadcast_to(mu, (2, 2)), np.broadcast_to(R @ R.swapaxes(-1, -2), (2, 2, 2))
    wave = np.cos(np.sum(WEIGHTS * mu)) * np.exp(-np.einsum("ki,kij,kj", WEIGHTS, C, WEIGHTS) / 2)
    wave += np.cos(mu[1, 0] - mu[1, 1]) * np.exp(C[1, 0, 1] - np.trace(C[1]) / 2)
    divergence = (np.einsum("kii", C).sum() + np.sum(mu**2) - 4 - np.linalg.slogdet(C)[1].sum()) / 2
    return wave + np.sum(np.sin(mu) * np.exp(-np.einsum("kii->ki", C) / 2)) + divergence / 10


def point(means, roots):
    rng = np.random.default_rng(0)
    return {"mu": rng.uniform(-1, 1, means), "R": np.eye(*roots[-2:]) + rng.uniform(-0.4, 0.4, roots)}


@pytest.mark.parametrize(
    ("case", "estimator"),
    [*((case, "score") for case in CASES), *((CASES[0], own) for own in ("reparam", "price", "exact", "quadrature"))],
)
def test_each_estimator_gives_the_closed_form(case, estimator):
    params, options = point(*case[1:]), {} if estimator in ("exact", "quadrature") else RUN
    result = compiled(stacked(*case, estimator)).gradient(params, **options)
    assert_agrees(result, with_slopes(mean_loss, params), tolerance=1e-6, precision=0.2)


def test_a_product_with_correlated_vectors_is_not_taken_for_one_with_independent_entries():
    class Layer(sg.Model):
        R = sg.param(2, 2, 2)
        W = sg.normal(0, factor=R, estimator="price")
        loss = sg.sum((W @ np.ones(2)) ** 2)

    params = {"R": point((), (2, 2, 2))["R"]}
    assert_agrees(compiled(Layer).gradient(params, **RUN), with_slopes(lambda R: np.sum(R.sum(1) ** 2), params))


def test_one_bad_covariance_in_a_stack_is_refused():
    class Given(sg.Model):
        K = sg.size()
        mu, C = sg.param(2), sg.data(K, 2, 2)
        z = sg.normal(mu, cov=C)
        y = sg.output(z)

    module = compiled(Given)
    assert module.forward({"mu": [0, 0]}, C=[np.eye(2)] * 3, samples=5).outputs["y"].shape == (5, 3, 2)
    for bad in ([[1, 2], [2, 1]], [[1, 0.5], [0, 1]]):
        with pytest.raises(ValueError, match="not symmetric positive definite"):
            module.forward({"mu": [0, 0]}, C=[np.eye(2), np.eye(2), bad], samples=5)


@pytest.mark.parametrize("means", [(2, 1), (4, 2)])
def test_means_that_do_not_fit_are_refused(means):
    with pytest.raises(sg.ModelError, match="the mean has the shape"):
        stacked("cov", means, (2, 2, 2), "auto")
