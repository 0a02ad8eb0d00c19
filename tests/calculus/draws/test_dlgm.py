"""The bundled deep latent Gaussian model, against PyTorch and against linear cases that are known exactly."""

import numpy as np
import pytest
import torch
from modules import built
from scipy.special import expit
from scipy.stats import multivariate_normal
from torch.distributions import Bernoulli, MultivariateNormal, Normal, kl_divergence

import symgrad as sg
from symgrad.models import dlgm

LINEAR = dlgm.variant(2, "rank-one", "gaussian", kappa=1e9, activation=lambda x: x)


def random_params(module, **sizes):
    generator = np.random.default_rng(0)
    return {name: generator.normal(0, 0.5, value.shape) for name, value in module.init(**sizes).items()}


def reference(p, v, noise, kappa):
    """The free energy and the log weights, with dense covariances and PyTorch's own distributions."""

    def affine(name, x):
        return x @ p[f"W_{name}"].T + p[f"b_{name}"]

    features, above, divergence, log_ratio = affine("features", v).relu(), 0, 0, 0
    for l in range(len(noise), 0, -1):
        mu, d = affine(f"mu{l}", features), affine(f"d{l}", features).exp()
        u = affine(f"u{l}", features) if f"W_u{l}" in p else 0 * d
        q = MultivariateNormal(mu, precision_matrix=d.diag_embed() + u[..., None] * u[..., None, :])
        prior = MultivariateNormal(0 * mu, torch.eye(mu.shape[-1], dtype=mu.dtype))
        # Rezende et al.'s factor of the covariance, which fixes what each noise stands for.
        eta = 1 / (1 + (u * u / d).sum(-1))[..., None, None]
        R = d.rsqrt().diag_embed() - eta / (1 + eta.sqrt()) * (u / d)[..., None] * (u * d.rsqrt())[..., None, :]
        xi = mu + (R @ torch.tensor(noise[f"xi{l}"])[..., None])[..., 0]
        divergence += kl_divergence(q, prior).sum()
        log_ratio += prior.log_prob(xi) - q.log_prob(xi)
        above = affine(f"out{l}", affine(f"in{l}", above + xi @ p[f"G{l}"].T).relu())
    law = Normal(above, p["log_std"].exp()) if "log_std" in p else Bernoulli(logits=above)
    fit = law.log_prob(v).sum(-1)
    squares = sum((value**2).sum() for name, value in p.items() if name[0] in "Gl" or name[2:4] in ("in", "ou"))
    return divergence - fit.mean(1).sum() + squares / (2 * kappa), fit + log_ratio


@pytest.mark.parametrize(
    ("model", "layers", "kappa", "backend"),
    [
        (dlgm.DLGM, 2, 1, "numba"),
        (dlgm.variant(3, "rank-one", "gaussian", kappa=4).free_energy, 3, 4, "numpy"),
    ],
)
def test_free_energy_gradient_and_weights_match_pytorch(model, layers, kappa, backend):
    module, generator = built(model, backend), np.random.default_rng(1)
    params = random_params(module, D=11, H=6, **{f"K{l}": 5 - l for l in range(1, layers + 1)})
    v = generator.integers(0, 2, (4, 11)).astype(float)
    noise = {f"xi{l}": generator.normal(size=(4, 3, 5 - l)) for l in range(1, layers + 1)}
    tensors = {name: torch.tensor(value, requires_grad=True) for name, value in params.items()}
    loss, log_weights = reference(tensors, torch.tensor(v)[:, None], noise, kappa)
    loss.backward()

    result = module.gradient(params, v=v, noise=noise)
    assert result.loss == pytest.approx(loss.item(), rel=1e-10)
    for name, tensor in tensors.items():
        np.testing.assert_allclose(result.grad[name], tensor.grad, rtol=1e-8, atol=1e-9, err_msg=name)
    outputs = module.forward(params, v=v, noise=noise).outputs
    np.testing.assert_allclose(outputs["log_weight"], log_weights.detach(), rtol=1e-10)


def linear_law(p):
    """With no activation, v is Gaussian."""
    lower, upper = p["W_out1"] @ p["W_in1"], p["W_out2"] @ p["W_in2"]
    mean = lower @ (p["W_out2"] @ p["b_in2"] + p["b_out2"]) + p["W_out1"] @ p["b_in1"] + p["b_out1"]
    factor = np.hstack([lower @ p["G1"], lower @ upper @ p["G2"], np.diag(np.exp(p["log_std"]))])
    return multivariate_normal(mean, factor @ factor.T, seed=0)


@pytest.fixture(scope="module")
def linear():
    module = built(LINEAR.free_energy, "numpy")
    return module, random_params(module, D=3, H=4, K1=2, K2=1)


def test_importance_sampling_finds_the_exact_likelihood_where_the_bound_does_not(linear):
    module, params = linear
    # A wide q keeps the variance of the weights finite.
    params = {name: value * (0.2 if name[2:3] in "mdu" else 1) for name, value in params.items()}
    params |= {"b_d1": np.full(2, -1.0), "b_d2": np.full(1, -1.0)}
    law = linear_law(params)
    v = law.rvs(3)
    estimate = dlgm.log_likelihood(module, params, v, samples=100_000, seed=0)
    np.testing.assert_allclose(estimate, law.logpdf(v), atol=0.02)
    assert -module.forward(params, v=v, samples=10_000, seed=0).loss < law.logpdf(v).sum() - 1
    assert dlgm.log_likelihood(module, params, v[0], 100_000, seed=1) == pytest.approx(law.logpdf(v[0]), abs=0.02)


def test_descent_reaches_the_likelihood_of_the_best_gaussian(linear):
    module, params = linear
    v = linear_law(params).rvs(200)
    best = multivariate_normal(v.mean(0), np.cov(v.T, bias=True)).logpdf(v).mean()
    start = module.init(D=3, H=4, K1=2, K2=1, seed=0)
    options = {"method": "rmsprop", "updates": 1000, "rate": lambda done: 0.02 * (1 - done), "progress": False}
    trained = sg.fit(module, start, v=v, samples=1, seed=0, batch_size=50, **options).params
    assert linear_law(start).logpdf(v).mean() < best - 0.2
    assert best - 0.05 < -module.forward(trained, v=v, samples=500, seed=1).loss / len(v) < best


def test_gaussian_samples_have_the_models_law(linear):
    law = linear_law(linear[1])
    v = built(LINEAR.sampler, "numpy").forward(linear[1], samples=100_000, seed=0).outputs["v"]
    white = np.linalg.solve(np.linalg.cholesky(law.cov), (v - law.mean).T)
    np.testing.assert_allclose(white.mean(1), 0, atol=0.015)
    np.testing.assert_allclose(np.cov(white), np.eye(3), atol=0.02)


def test_bernoulli_samples_have_the_frequencies_of_an_integral_over_the_latent():
    sampler = built(dlgm.variant(layers=1).sampler, "numpy")
    p = {name: 3 * value for name, value in random_params(sampler, D=2, H=4, K1=1).items()}
    xi = np.linspace(-8, 8, 4001)
    on = expit(np.maximum(np.outer(xi, p["W_in1"] @ p["G1"]) + p["b_in1"], 0) @ p["W_out1"].T + p["b_out1"])
    weights = np.exp(-(xi**2) / 2)
    want = np.average(np.column_stack([on, on.prod(1)]), axis=0, weights=weights)
    v = sampler.forward(p, samples=100_000, seed=0).outputs["v"]
    np.testing.assert_allclose(np.column_stack([v, v.prod(1)]).mean(0), want, atol=0.006)


@pytest.mark.parametrize("option", [{"layers": 0}, {"covariance": "full"}, {"observations": "counts"}, {"kappa": 0}])
def test_a_bad_variant_is_refused_by_name(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        dlgm.variant(**option)


def test_the_importance_weighted_bound_is_that_of_the_log_weights():
    module, generator = (
        built(dlgm.variant(1, bound="importance-weighted").free_energy, "numpy"),
        np.random.default_rng(1),
    )
    params, noise = random_params(module, D=5, H=4, K1=3), {"xi1": generator.normal(size=(4, 6, 3))}
    v = generator.integers(0, 2, (4, 5)).astype(float)
    tensors = {name: torch.tensor(value, requires_grad=True) for name, value in params.items()}
    (with_prior, log_weights), (without, _) = (
        reference(tensors, torch.tensor(v)[:, None], noise, k) for k in (1, np.inf)
    )
    loss = (np.log(6) - log_weights.logsumexp(1)).sum() + with_prior - without
    loss.backward()

    result = module.gradient(params, v=v, noise=noise)
    assert result.loss == pytest.approx(loss.item(), rel=1e-10)
    for name, tensor in tensors.items():
        np.testing.assert_allclose(result.grad[name], tensor.grad, rtol=1e-8, atol=1e-9, err_msg=name)
