"""The sampling estimators: their variances, Price's structure, and several draws together."""

import numpy as np
import pytest
import scipy.optimize
from expectations import POINT, assert_agrees, compiled, estimated, hermite_mean, scalar, step, with_slopes
from sampled_cases import crossed
from scipy.special import logsumexp, ndtr

import symgrad as sg
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.language.model import specification_of

QUARTIC = {"loss": 15.0625, "mu": 12.5, "C": 13.5}
ABSOLUTE = {"loss": 1.19817732446, "mu": 0.276326390168, "C": 0.265003532344}


@pytest.mark.parametrize("estimator", ["auto", "reparam", "price", "score", "quadrature", "exact"])
def test_reference_values(estimator):
    assert_agrees(estimated(scalar(lambda x: x**4, estimator), POINT, estimator, 400_000), QUARTIC, 1e-9)
    if estimator != "price":
        assert_agrees(estimated(scalar(abs, estimator), POINT, estimator), ABSOLUTE, 1e-7)


c, m, s = 1.5, 0.7, 1.2


@pytest.mark.parametrize(
    ("estimator", "name", "variance"),
    [
        ("price", "mu", c**2 * s**2),
        ("price", "sigma", 0),
        ("reparam", "sigma", 2 * c**2 * s**2 + c**2 * m**2),
        ("score", "mu", 2 * c**2 * m**2 + 2.5 * c**2 * s**2),
    ],
)
def test_the_variance_of_one_sample(estimator, name, variance):
    class Quadratic(sg.Model):
        mu, sigma = sg.data(), sg.data()
        xi = sg.normal(mu, std=sigma, estimator=estimator)
        loss = c * xi**2 / 2

    # Each example gives an independent estimate, from enough samples for its baseline to be close to the mean.
    examples, samples = 4000, 800
    inputs = {"mu": np.full(examples, m), "sigma": np.full(examples, s)}
    estimates = compiled(Quadratic).gradient({}, **inputs, wrt=name, samples=samples, seed=0).grad[name]
    assert estimates.var() * samples == pytest.approx(variance, rel=0.08, abs=1e-20)


W = np.array([[0.5, -0.3, 0.8], [0.2, 0.9, -0.4]])
INDEX = np.array([2, 0, 2])
#: A loss of a vector, for symgrad and for NumPy.
BENDS = {
    "neighbours": (lambda x, k: sg.sum((x[1:] - x[:-1] ** 2) ** 2), lambda x: ((x[1:] - x[:-1] ** 2) ** 2).sum()),
    "one entry with all": (lambda x, k: sg.sum(sg.sin(x * x[1])), lambda x: np.sin(x * x[1]).sum()),
    "repeated picks": (lambda x, k: sg.sum(sg.sin(x[k] * x)), lambda x: np.sin(x[INDEX] * x).sum()),
    "two layers": (
        lambda x, k: sg.sum(sg.tanh(W.T @ sg.tanh(W @ x)) * x),
        lambda x: np.tanh(W.T @ np.tanh(W @ x)) @ x,
    ),
    "softmax": (lambda x, k: -sg.log(sg.softmax(W @ x)[0]), lambda x: logsumexp(W @ x) - W[0] @ x),
    "joined": (
        lambda x, k: sg.logsumexp(sg.concat(W @ x, x[:2], sg.sum(x**2))),
        lambda x: logsumexp([*W @ x, *x[:2], x @ x]),
    ),
    "outer": (lambda x, k: sg.sum(sg.cos(sg.outer(x, x))), lambda x: np.cos(np.outer(x, x)).sum()),
    "smoothed kink": (lambda x, k: sg.sum(sg.relu(x) ** 2 * x[0]), lambda x: (np.maximum(x, 0) ** 2 * x[0]).sum()),
    "discarded": (
        lambda x, k: sg.sum(sg.where(k > 1, x**3, sg.log(x - 99))[:1]) + sg.sum(x**2),
        lambda x: x[0] ** 3 + x @ x,
    ),
}


def bent(f, form, estimator="price"):
    class Bent(sg.Model):
        mu, S, k = sg.param(3), sg.param(*[3] * (1 + (form == "cov"))), sg.data(3, index=3)
        xi = sg.normal(mu, estimator=estimator, **{form: S})
        loss = f(xi, k)

    return Bent


@pytest.mark.parametrize(("form", "name"), crossed(["var", "cov"], BENDS))
def test_price_gives_half_the_hessian_at_each_sample(name, form):
    (f, reference), mu, eps = BENDS[name], np.array([0.3, -0.5, 0.2]), np.array([0.4, -1.1, 0.9])
    C = W.T @ W + np.eye(3) if form == "cov" else np.diag([0.5, 1.5, 0.8])
    x, moves = mu + np.linalg.cholesky(C) @ eps, 1e-4 * np.eye(3)
    slopes = [[with_slopes(reference, {"x": x + sense * move}, 1e-4)["x"] for move in moves] for sense in (1, -1)]
    half = np.subtract(*slopes) / 4e-4
    want = {"mu": with_slopes(reference, {"x": x})["x"], "S": half if form == "cov" else np.diag(half)}
    params = {"mu": mu, "S": C if form == "cov" else np.diag(C)}
    assert_agrees(compiled(bent(f, form)).gradient(params, k=INDEX, noise={"xi": eps[None]}), want, 1e-5)


def test_price_of_local_terms_forms_no_matrix_at_any_size():
    class Chain(sg.Model):
        K = sg.size()
        mu, v = sg.param(K), sg.param(K)
        xi = sg.normal(mu, var=v, estimator="price")
        loss = sg.sum((xi[1:] - xi[:-1]) ** 2) + sg.sum(xi) ** 2

    nodes = derive_entry_points(specification_of(Chain)).entry_points["gradient"].order()
    assert max(node.rank for node in nodes) == 1
    slopes = compiled(Chain).gradient({"mu": np.zeros(50_000), "v": np.ones(50_000)}, samples=1, seed=0).grad["v"]
    np.testing.assert_array_equal(slopes, [2, *[3] * 49_998, 2])


def test_price_of_a_hessian_with_no_structure_is_unbiased():
    def mean(mu, S):
        return hermite_mean(lambda x: np.log(1 + (x**2).sum(0)), mu, (S + S.T) / 2, 40)

    params = {"mu": np.array([0.3, -0.5, 0.2]), "S": (W.T @ W + np.eye(3)) / 8}
    model = bent(lambda x, k: sg.logdet(sg.eye(3) + sg.outer(x, x)), "cov")
    assert_agrees(estimated(model, params, k=INDEX, samples=30_000), with_slopes(mean, params))


@pytest.mark.parametrize("estimator", ["reparam", "price", "score", "exact", "quadrature"])
def test_a_matrix_draw(estimator):
    class Weights(sg.Model):
        M, V, x = sg.param(2, 3), sg.param(2, 3), sg.data(3)
        w = sg.normal(M, var=V, estimator=estimator)
        loss = sg.sum(sg.cos(w @ x))

    x, params = np.array([0.5, -1, 0.3]), {"M": W, "V": W**2 + 0.2}
    want = with_slopes(lambda M, V: np.cos(M @ x) @ np.exp(-V @ x**2 / 2), params)
    assert_agrees(estimated(Weights, params, estimator, x=x), want)


@pytest.mark.parametrize(("first", "second"), [("auto", "auto"), ("reparam", "exact"), ("score", "score")])
def test_a_jump_after_two_draws(first, second):
    class Layers(sg.Model):
        mu, a, v = sg.param(), sg.param(), sg.param()
        top = sg.normal(mu, var=v, estimator=first)
        bottom = sg.normal(a * top, std=0.5, estimator=second)
        loss = step(bottom) + sg.kl(bottom)

    def mean(mu, a, v):
        return ndtr(a * mu / np.sqrt(a * a * v + 0.25)) + (0.25 + a * a * (mu * mu + v) - 1 - np.log(0.25)) / 2

    params = {"mu": 0.4, "a": 0.8, "v": 0.6}
    assert_agrees(estimated(Layers, params), with_slopes(mean, params))
    if first == "auto":
        assert {"estimator-reparam", "estimator-score"} <= set(sg.derive(Layers).rests_on)


def test_price_beside_score():
    class Both(sg.Model):
        mu, v = sg.param(), sg.param()
        gate = sg.normal(mu, var=v)
        xi = sg.normal(mu * step(gate), var=v, estimator="price")
        loss = xi**2 * step(gate)

    params = {"mu": 0.4, "v": 0.6}
    assert_agrees(estimated(Both, params), with_slopes(lambda mu, v: ndtr(mu / np.sqrt(v)) * (mu**2 + v), params))


def test_a_mask_of_a_fixed_law_needs_no_baseline():
    class Dropout(sg.Model):
        w = sg.param()
        xi = sg.normal(0, std=1)
        loss = (2 * step(xi) * w - 1) ** 2

    assert "pilot" not in derive_entry_points(specification_of(Dropout)).entry_points
    assert_agrees(estimated(Dropout, {"w": 2.0}), {"loss": 5, "w": 6})


@pytest.mark.parametrize("form", ["factor", "std"])
def test_the_linear_latent_model_trains_to_its_likelihood(form):
    class Linear(sg.Model):
        mu, R = sg.param(2), sg.param(2, 2, init=np.eye(2))
        v = sg.data(3)
        xi = sg.normal(mu, **{form: R if form == "factor" else sg.diag(R)})
        residual = v - np.array([[1, 0], [1, 1], [0, 2]]) @ xi
        loss = sg.kl(xi) + sg.sum(residual**2) + 1.5 * np.log(np.pi)

    # These four points have the first two moments of the noise, which is all that a quadratic reads.
    module, noise = compiled(Linear), {"xi": np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])}
    f = module.objective(module.init(), v=[1, 2, -1], noise=noise)
    best = scipy.optimize.minimize(f, f.x0, jac=True, tol=1e-10)
    assert best.fun == pytest.approx(5.80065470396 + 0.0377537762541 * (form == "std"), abs=1e-9)
    found = f.unpack(best.x)
    np.testing.assert_allclose(found["mu"], np.array([22, -4]) / 17, atol=1e-6)
    if form == "factor":
        np.testing.assert_allclose(found["R"] @ found["R"].T, np.array([[11, -2], [-2, 5]]) / 51, atol=1e-6)


def test_the_kl_of_shared_weights_can_be_the_penalty():
    class Regression(sg.Model):
        mu, x = sg.param(), sg.data()
        w = sg.normal(mu, std=1, estimator="exact")
        loss = (w * x) ** 2
        penalty = sg.kl(w)

    assert_agrees(compiled(Regression).gradient({"mu": 2.0}, x=[1, 2, 3]), {"loss": 14 * 5 + 2, "mu": 14 * 4 + 2})


#: Standard deviations that a stable form or an expansion rewrites.
REWRITTEN = {
    "softplus": lambda s: sg.log(1 + sg.exp(s)),
    "softmax": lambda s: sg.softmax(sg.concat(s, 0))[0],
    "outer": lambda s: sg.outer(sg.concat(s, 1), sg.concat(s, 1))[0, 1],
}


@pytest.mark.parametrize("estimator", ["price", "score", "exact"])
@pytest.mark.parametrize("name", REWRITTEN)
def test_a_draw_stays_one_draw_when_its_arguments_are_rewritten(name, estimator):
    class Twice(sg.Model):
        s, a = sg.param(), sg.param()
        std = sg.output(REWRITTEN[name](s))
        xi = sg.normal(0, std=std, estimator=estimator)
        loss = xi * sg.grad(a * xi, a)

    def mean(s):
        return (
            compiled(Twice).forward({"s": s, "a": 1}, **({} if estimator == "exact" else {"samples": 1})).outputs["std"]
            ** 2
        )

    assert_agrees(estimated(Twice, {"s": 0.5, "a": 1}, estimator), with_slopes(mean, {"s": 0.5}))


def test_price_for_a_draw_from_a_final_state():
    class Encoded(sg.Model):
        s, y, h = sg.param(), sg.series(), sg.state()
        h.next = h + s * y
        xi = sg.normal(0, std=h.final, estimator="price")
        loss = xi**2

    assert_agrees(estimated(Encoded, {"s": 0.5}, y=[1, 2]), {"loss": 2.25, "s": 9})
