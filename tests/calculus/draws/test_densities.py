"""`sg.log_density` and `sg.kl`, against SciPy."""

import itertools

import numpy as np
import pytest
from expectations import assert_agrees, compiled, with_slopes
from scipy import special, stats

import symgrad as sg
from symgrad.calculus.draws import discrete, gaussians, laws
from symgrad.ir.operations.elementwise import multiply
from symgrad.proofs.catalogue import CLAIMS

RUN = {"samples": 40_000, "seed": 0, "stderr": True}
#: For each kind of scale, from a 3 x 4 matrix: the keyword and its value, and the covariance.
SCALES = {
    "std": (lambda S: {"std": S[0, :3]}, lambda S: np.diag(S[0, :3] ** 2)),
    "var": (lambda S: {"var": sg.exp(S[0, 0])}, lambda S: np.exp(S[0, 0]) * np.eye(3)),
    "cov": (lambda S: {"cov": S @ S.T}, lambda S: S @ S.T),
    "square": (lambda S: {"factor": S[:, :3]}, lambda S: S[:, :3] @ S[:, :3].T),
    "wide": (lambda S: {"factor": S}, lambda S: S @ S.T),
    "precision": (
        lambda S: {"precision": (sg.exp(S[0, :3]), S[1, :3])},
        lambda S: np.linalg.inv(np.diag(np.exp(S[0, :3])) + np.outer(S[1, :3], S[1, :3])),
    ),
}
_rng = np.random.default_rng(0)
POINT = {"m": _rng.normal(size=3), "S": np.eye(3, 4) + _rng.uniform(0.2, 0.6, (3, 4))}
OTHER = {"n": _rng.normal(size=(2, 3)), "T": np.eye(3, 4) - _rng.uniform(0.2, 0.4, (3, 4))}


def assert_exact(result, reference, params):
    want = with_slopes(reference, params)
    for name, value in want.items():
        np.testing.assert_allclose(result.loss if name == "loss" else result.grad[name], value, rtol=1e-5, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CLAIMS if name.startswith(("density-", "divergence-"))])
def test_proved(name):
    result = CLAIMS[name].check()
    assert result.status == "proved", result.reason


@pytest.mark.parametrize(
    ("owner", "method", "claim"),
    [
        *((law, "log_density", f"density-{form}") for form, law in laws.LAWS.items()),
        *((law, "distance", f"density-{form}") for form, law in gaussians.GAUSSIANS.items()),
        *((law, "relative_spread", f"divergence-std-{form}") for form, law in gaussians.GAUSSIANS.items()),
        *((law, "trace_with", f"divergence-{form}-cov") for form, law in gaussians.GAUSSIANS.items()),
        *((law, "whitened", f"density-{form}") for form, law in gaussians.GAUSSIANS.items()),
        (gaussians.Gaussian, "own_distance", "density-std"),
        (discrete, "_on_support", "density-poisson"),
    ],
)
def test_a_doubled_formula_fails_its_proof(monkeypatch, owner, method, claim):
    plain = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *arguments: multiply(2, plain(*arguments)))
    assert CLAIMS[claim].check().status == "failed"


@pytest.mark.parametrize("kind", [pytest.param(x, marks=[pytest.mark.slow] * (x != "wide")) for x in SCALES])
def test_a_gaussian_density_at_a_stack_of_points_takes_no_samples(kind):
    class Likelihood(sg.Model):
        m, S, n = sg.param(3), sg.param(3, 4), sg.param(2, 3)
        loss = sg.log_density(sg.normal(m, **SCALES[kind][0](S)), at=n)

    params = POINT | {"n": OTHER["n"]}
    result = compiled(Likelihood).gradient(params)
    assert_exact(result, lambda m, S, n: stats.multivariate_normal(m, SCALES[kind][1](S)).logpdf(n).sum(), params)


PAIRS = list(itertools.product(SCALES, SCALES))


@pytest.mark.parametrize(
    ("first", "second"),
    [pytest.param(*own, marks=[pytest.mark.slow] * (k != 17)) for k, own in enumerate(PAIRS)],
)
def test_the_divergence_between_any_two_scales(first, second):
    # Only a precision draws no stack.
    rows = 0 if second == "precision" else slice(2)

    class Divergence(sg.Model):
        m, S, n, T = sg.param(3), sg.param(3, 4), sg.param(2, 3), sg.param(3, 4)
        loss = sg.kl(sg.normal(m, **SCALES[first][0](S)), sg.normal(n[rows], **SCALES[second][0](T)))

    def reference(m, S, n, T):
        C, P = SCALES[first][1](S), np.linalg.inv(SCALES[second][1](T))
        return (
            sum(np.trace(P @ C) + x @ P @ x - 3 - np.linalg.slogdet(P @ C)[1] for x in np.atleast_2d(n[rows] - m)) / 2
        )

    assert_exact(compiled(Divergence).gradient(POINT | OTHER), reference, POINT | OTHER)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "estimator"),
    [("std", "reparam"), ("cov", "auto"), ("wide", "auto"), ("precision", "score"), ("std", "price")],
)
def test_the_mean_of_a_draws_own_density_is_minus_its_entropy(kind, estimator):
    class Entropy(sg.Model):
        m, S = sg.param(3), sg.param(3, 4)
        loss = -sg.log_density(sg.normal(m, estimator=estimator, **SCALES[kind][0](S)))

    want = with_slopes(lambda m, S: stats.multivariate_normal(m, SCALES[kind][1](S)).entropy(), POINT)
    assert_agrees(compiled(Entropy).gradient(POINT, **RUN), want, tolerance=1e-6, precision=0.2)


def test_a_narrow_draw_far_from_0_keeps_the_digits_of_its_own_density():
    class Narrow(sg.Model, dtype="float32"):
        m, s = sg.param(), sg.param()
        z = sg.normal(m, std=sg.exp(s))
        loss = sg.log_density(z)

    result = sg.compile(Narrow, backend="numpy").gradient({"m": 1000, "s": -20}, noise={"z": [0.5]})
    assert result.loss == pytest.approx(stats.norm.logpdf(0.5) + 20) and result.grad == {"m": 0, "s": -1}


class Others(sg.Model):
    a, x, k = sg.param(3), sg.data(), sg.data(index=3)
    flat = sg.output(sg.log_density(sg.uniform(a[0], 2 + a[1]), at=x))
    coin = sg.output(sg.log_density(sg.bernoulli(logits=a), at=x))
    chance = sg.output(sg.log_density(sg.bernoulli(p=a[1]), at=x > 0.5))
    count = sg.output(sg.log_density(sg.poisson(sg.exp(a[2])), at=x))
    place = sg.output(sg.log_density(sg.categorical(logits=a), at=k))
    places = sg.output(sg.log_density(sg.categorical(p=sg.stack([a, a**2])), at=k))
    loss = count + place


@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
def test_the_other_laws(backend):
    a, x, k = np.array([0.1, 0.3, 40]), np.array([-1, 0, 1, 2, 3]), np.array([0, 1, 2, 1, 0])
    found = sg.compile(Others, backend=backend).forward({"a": a}, x=x, k=k).outputs
    want = {
        "flat": stats.uniform(0.1, 2.2).logpdf(x),
        "coin": np.where(np.isin(x, [0, 1]), special.log_expit(np.outer(2 * x - 1, a)).sum(1), -np.inf),
        "chance": stats.bernoulli(0.3).logpmf(x > 0.5),
        "count": stats.poisson(np.exp(40)).logpmf(x),
        "place": special.log_softmax(a)[k],
        "places": np.log(a[k] ** 3 / a.sum() / (a @ a)),
    }
    for name, values in want.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-12, atol=1e-15, err_msg=name)


@pytest.mark.slow
def test_the_entropy_of_discrete_and_uniform_draws():
    class Entropy(sg.Model):
        a = sg.param(3)
        draws = [sg.categorical(logits=a), sg.bernoulli(logits=a[0]), sg.poisson(a[1]), sg.uniform(0, a[2])]
        loss = -sum(map(sg.log_density, draws))

    def entropy(a):
        laws = stats.bernoulli(special.expit(a[0])), stats.poisson(a[1]), stats.uniform(0, a[2])
        return stats.entropy(special.softmax(a)) + sum(law.entropy() for law in laws)

    params = {"a": np.array([0.3, 1.5, 0.7])}
    assert_agrees(compiled(Entropy).gradient(params, **RUN), with_slopes(entropy, params), precision=0.1)


def test_a_law_may_read_an_integrated_draw():
    class Bound(sg.Model):
        m, s = sg.param(), sg.param()
        z = sg.normal(m, std=sg.exp(s), estimator="exact")
        loss = -sg.log_density(sg.poisson(sg.exp(z)), at=3) - sg.log_density(sg.normal(z, std=2), at=1)

    def mean(m, s):
        return np.exp(m + np.exp(2 * s) / 2) - 3 * m + np.log(6) - stats.norm(m, 2).logpdf(1) + np.exp(2 * s) / 8

    assert_exact(compiled(Bound).gradient(params := {"m": 0.3, "s": -0.5}), mean, params)


def test_the_slope_of_a_density_may_drive_an_sde():
    class Langevin(sg.Model):
        m, x, dW = sg.param(), sg.state(), sg.wiener()
        x.d = sg.grad(sg.log_density(sg.normal(m, var=2), at=x), x) * sg.dt + dW
        loss = x.final

    result = compiled(Langevin).gradient({"m": 1}, duration=1, steps=4, samples=2, seed=0)
    assert result.grad["m"] == pytest.approx(1 - (7 / 8) ** 4)


def test_a_law_at_each_step_is_counted_at_each():
    class Steps(sg.Model):
        m = sg.param()
        loss = sg.kl(sg.normal(m, std=1, per_step=True), sg.normal(0, std=1))

    assert compiled(Steps).gradient({"m": 2}, steps=5).loss == pytest.approx(10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("law", "message"),
    [
        (lambda v: sg.normal(0, std=v - 1), "p has no spread"),
        (lambda v: sg.normal(0, factor=sg.outer(v, v) + (v[0] - 1) * sg.eye(2)), "has no spread"),
        (lambda v: sg.normal(0, var=v - 2), "negative variance"),
        (lambda v: sg.poisson(v - 2), "negative rate"),
        (lambda v: sg.bernoulli(p=v), "outside"),
    ],
)
def test_arguments_that_give_no_density_raise(law, message):
    class Faulty(sg.Model):
        v = sg.param(2)
        p = law(v)
        loss = sg.log_density(p, at=0)

    with pytest.raises(ValueError, match=message):
        compiled(Faulty).forward({"v": [1, 3]})


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda v, y: sg.log_density(v), "takes a draw"),
        (lambda v, y: sg.log_density(sg.normal(v, std=1), at=v[:, None]), r"the shapes \(3,\) and \(3, 1\)"),
        (lambda v, y: sg.log_density(sg.normal(v[:1], cov=sg.eye(1)), at=v), "the shapes"),
        (lambda v, y: sg.log_density(sg.categorical(logits=v), at=y), "index=K"),
        (lambda v, y: sg.kl(sg.normal(v, std=1), sg.uniform()), "Gaussian draw"),
        (lambda v, y: sg.kl(sg.normal(v, std=1), sg.normal(v[:2], std=1)), "the shapes"),
        (lambda v, y: y + sg.log_density(sg.normal(0, std=1), at=v), "at every step"),
    ],
)
def test_mistakes_are_named(term, message):
    with pytest.raises(sg.ModelError, match=message):

        class Faulty(sg.Model):
            v, y = sg.param(3), sg.series()
            loss = term(v, y)
