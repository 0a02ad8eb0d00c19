"""The estimators that take no samples: closed forms and quadrature."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
from expectations import POINT, assert_agrees, compiled, hermite_mean, of_a_scalar, scalar, step, with_slopes
from symgrad.templates.support.interface.quadrature import integrate

import symgrad as sg

SCALARS = {
    "polynomial": (lambda x: (x**2 - x) ** 3 / 7, lambda x: (x**2 - x) ** 3 / 7),
    "exponentials": (lambda x: x * 2**x / sg.exp(x) + sg.cosh(x), lambda x: x * 2**x / np.exp(x) + np.cosh(x)),
    "waves": (
        lambda x: x * sg.cos(x) * sg.sin(2 * x + 1) * sg.exp(-x),
        lambda x: x * np.cos(x) * np.sin(2 * x + 1) * np.exp(-x),
    ),
    "probit": (lambda x: x**2 * sg.erfc(1 - x), lambda x: x**2 * scipy.special.erfc(1 - x)),
    "call": (lambda x: sg.where(x > 1, sg.exp(x) - 2, 0), lambda x: (np.exp(x) - 2) * (x > 1)),
    "hinge": (lambda x: sg.Max(1 - x, 0) ** 2 + sg.Min(x, -1), lambda x: max(1 - x, 0) ** 2 + min(x, -1)),
    "signs": (lambda x: sg.sign(-x) * x**2 + sg.Heaviside(x + 1), lambda x: np.sign(-x) * x**2 + (x > -1)),
    "outside": (lambda x: sg.where((x < -1) | ~(x < 1), x, 3), lambda x: x if abs(x) > 1 else 3),
    "pieces": (
        lambda x: sg.Piecewise((-x, x < -1), (x**2, x < 1), (2, True)),
        lambda x: -x if x < -1 else x**2 if x < 1 else 2,
    ),
}


@pytest.mark.parametrize(("estimator", "tolerance"), [("exact", 1e-10), ("quadrature", 1e-7)])
@pytest.mark.parametrize("name", SCALARS)
def test_functions_of_a_scalar(name, estimator, tolerance):
    f, reference = SCALARS[name]
    assert_agrees(compiled(scalar(f, estimator)).gradient(POINT), of_a_scalar(reference), tolerance)


B = np.array([[0.5, -0.3], [0.2, 0.9], [-0.7, 0.4]])
VECTORS = {
    "entries": (
        lambda x: x[0] ** 2 * sg.sin(x[1]) + (x**3)[1] * x[0],
        lambda x: x[0] ** 2 * np.sin(x[1]) + x[1] ** 3 * x[0],
    ),
    "quadratic form": (lambda x: (B @ x) @ (B @ x) * sg.exp(x[0]), lambda x: ((B @ x) ** 2).sum(0) * np.exp(x[0])),
    "power of a sum": (lambda x: sg.sum((B @ x) ** 2) ** 3, lambda x: ((B @ x) ** 2).sum(0) ** 3),
    "outer": (lambda x: sg.outer(x, x)[0, 1], lambda x: x[0] * x[1]),
}


@pytest.mark.parametrize("form", ["var", "cov"])
@pytest.mark.parametrize("name", VECTORS)
def test_closed_forms_of_a_vector(name, form):
    f, reference = VECTORS[name]

    class Vector(sg.Model):
        mu, S = sg.param(2), sg.param(*[2] * (1 + (form == "cov")))
        xi = sg.normal(mu, estimator="exact", **{form: S})
        loss = f(xi)

    params = {"mu": np.array([0.3, -0.5]), "S": B.T @ B if form == "cov" else np.array([0.5, 0.8])}
    want = with_slopes(lambda mu, S: hermite_mean(reference, mu, (S + S.T) / 2 if S.ndim == 2 else np.diag(S)), params)
    assert_agrees(compiled(Vector).gradient(params), want)


@pytest.mark.parametrize("estimator", ["exact", "quadrature"])
def test_two_draws_and_a_threshold(estimator):
    class Two(sg.Model):
        mu, v, cut = sg.param(), sg.param(), sg.param()
        a, b = sg.normal(mu, var=v, estimator=estimator), sg.normal(1, std=mu, estimator=estimator)
        loss = sg.sign(a + 2 * b - cut) + sg.cos(a)

    def mean(mu, v, cut):
        return scipy.special.erf((mu + 2 - cut) / np.sqrt(2 * (v + 4 * mu**2))) + np.cos(mu) * np.exp(-v / 2)

    params = {"mu": 0.4, "v": 0.6, "cut": 1.5}
    assert_agrees(compiled(Two).gradient(params), with_slopes(mean, params))


def test_a_closed_form_has_a_hessian():
    np.testing.assert_allclose(compiled(scalar(lambda x: x**4, "exact")).hessian(POINT), [[27, 6], [6, 6]])


@pytest.mark.parametrize("estimator", ["exact", "quadrature"])
def test_a_row_of_zeros_has_no_variance(estimator):
    class Rows(sg.Model):
        mu, v, x = sg.param(2), sg.param(2), sg.data(2)
        w = sg.normal(mu, var=v, estimator=estimator)
        loss = step(x @ w) + sg.where(x @ w >= 0, 2, 0) + sg.relu(x @ w + mu[0])

    result = compiled(Rows).gradient({"mu": np.ones(2), "v": np.ones(2)}, x=np.zeros(2))
    assert_agrees(result, {"loss": 3, "mu": [1, 0], "v": [0, 0]})


def test_quadrature_of_logistic_regression_with_a_full_covariance():
    class Logistic(sg.Model):
        mu, C, x, y = sg.param(2), sg.param(2, 2), sg.data(2), sg.data()
        w = sg.normal(mu, cov=C, estimator="quadrature")
        p = sg.sigmoid(x @ w)
        loss = -y * sg.log(p) - (1 - y) * sg.log(1 - p)
        penalty = sg.sum(mu**2)
        margin = sg.output(x @ mu)

    def mean(mu, C):
        return hermite_mean(lambda w: np.logaddexp(0, B @ w).sum(0) - y @ B @ w, mu, (C + C.T) / 2, 40) + mu @ mu

    y, params, module = np.array([1, 0, 1]), {"mu": np.array([0.3, -0.5]), "C": B.T @ B}, compiled(Logistic)
    assert_agrees(module.gradient(params, x=B, y=y), with_slopes(mean, params))
    np.testing.assert_allclose(module.forward(params, x=B, y=y).outputs["margin"], B @ params["mu"])


def test_quadrature_of_a_random_effect_over_time():
    class Effect(sg.Model):
        mu, v, y = sg.param(), sg.param(), sg.series()
        b = sg.normal(mu, var=v, estimator="quadrature")
        loss = sg.exp(-sg.sum_over_time((y - b) ** 2))

    y = np.array([0.5, -1, 0.2])
    want = of_a_scalar(lambda b: np.exp(-((y - b) ** 2).sum()))
    assert_agrees(compiled(Effect).gradient({"mu": 0.5, "v": 2.0}, y=y), {"loss": want["loss"], "v": want["C"]})


def integral(f, dtype=np.float64):
    return integrate(lambda z, w: np.array([f(z.astype(dtype)) @ w.astype(dtype)]), dtype, [slice(0, 1)])[0]


def test_the_rule_finds_kinks_and_jumps_anywhere():
    for cut in [*np.random.default_rng(0).uniform(-6, 6, 60), 0, 2, 11, 30]:
        tail, density = scipy.special.ndtr(-cut), np.exp(-(cut**2) / 2) / np.sqrt(2 * np.pi)
        assert integral(lambda z, cut=cut: 1.0 * (z > cut)) == pytest.approx(tail, rel=1e-7, abs=0)
        assert integral(lambda z, cut=cut: np.maximum(z - cut, 0)) == pytest.approx(density - cut * tail, 1e-7, 0)


@pytest.mark.parametrize(
    ("f", "want"),
    [
        (lambda z: np.exp(20 * z), np.exp(200)),
        (lambda z: np.exp(-((100 * z - 30) ** 2)), np.exp(-900 / 20001) / np.sqrt(20001)),
        (lambda z: np.cos(5 * z), np.exp(-12.5)),
        (lambda z: np.log(np.abs(z)), -(np.euler_gamma + np.log(2)) / 2),
    ],
)
def test_the_rule_on_hard_integrands(f, want):
    assert integral(f) == pytest.approx(want, rel=1e-7, abs=0)


def test_the_rule_settles_on_zero_and_in_float32():
    assert abs(integral(np.sin)) < 1e-14
    assert integral(np.abs, np.float32) == pytest.approx(np.sqrt(2 / np.pi), rel=1e-4)


@pytest.mark.parametrize("f", [lambda z: np.exp(z**2 / 2), lambda z: 1 / np.abs(z - 0.3)])
def test_the_rule_raises_where_there_is_no_mean(f):
    with pytest.raises(ValueError, match="quadrature cannot reach"):
        integral(f)


CUTS = {
    "comparison": (lambda x, cut: sg.where(x > cut, 1, 0), lambda x, cut: x > cut),
    "also read plainly": (lambda x, cut: sg.where(cut < x, sg.tanh(x), 0), lambda x, cut: np.tanh(x) * (x > cut)),
    "scaled": (lambda x, cut: sg.sign(cut - 2 * x) * x, lambda x, cut: np.sign(cut - 2 * x) * x),
    "several": (
        lambda x, cut: sg.sum(sg.where(x > cut * np.array([1, 0.5]), x, 0)),
        lambda x, cut: x * (x > cut) + x * (x > cut / 2),
    ),
}


@pytest.mark.parametrize("case", CUTS)
def test_quadrature_follows_a_jump_that_a_parameter_moves(case):
    f, reference = CUTS[case]

    class Cut(sg.Model):
        mu, C, cut = sg.param(), sg.param(), sg.param()
        xi = sg.normal(mu, var=C, estimator="quadrature")
        loss = f(xi, cut)

    def integrals(cut):
        return of_a_scalar(lambda x: reference(x, cut), breaks=(cut, cut / 2))

    want = integrals(0.7) | {"cut": (integrals(0.7001)["loss"] - integrals(0.6999)["loss"]) / 0.0002}
    assert_agrees(compiled(Cut).gradient(POINT | {"cut": 0.7}), want, 1e-6)


def test_quadrature_keeps_the_slope_of_a_term_with_a_jump_and_no_variance():
    class Censored(sg.Model):
        b, x = sg.param(), sg.data()
        w = sg.normal(0, std=1, estimator="quadrature")
        z = x * w + b
        loss = sg.where(z > 0, z + 1, 0)

    slopes = compiled(Censored).gradient({"b": 1}, x=[0, 1], per_example=True).grad["b"]
    np.testing.assert_allclose(slopes, [1, scipy.special.ndtr(1) + np.exp(-0.5) / np.sqrt(2 * np.pi)], rtol=1e-6)


def test_exact_takes_a_power_of_an_outer_product():
    class Moments(sg.Model):
        mu, R, T = sg.param(2), sg.param(2, 2), sg.param(2, 2)
        xi = sg.normal(mu, factor=R, estimator="exact")
        loss = sg.sum((sg.outer(xi, xi) - T) ** 2)

    def mean(mu, R, T):
        return hermite_mean(lambda x: ((x[:, None] * x - T[..., None]) ** 2).sum(axis=(0, 1)), mu, R @ R.T)

    params = {"mu": np.array([0.3, -0.5]), "R": np.array([[1, 0.2], [-0.4, 0.7]]), "T": np.array([[1, 2], [0, -1.0]])}
    assert_agrees(compiled(Moments).gradient(params), with_slopes(mean, params))


#: Functions of u that are 0 away from u = 0, with their areas.
SPIKES = {
    "a bell": (lambda u: sg.exp(-(u**2)), np.sqrt(np.pi)),
    "two sigmoids": (lambda u: sg.sigmoid(u + 1) - sg.sigmoid(u - 1), 2),
    "a steep pole": (lambda u: 1 / (1 + u**8), np.pi / 4 / np.sin(np.pi / 8)),
    "a high power": (lambda u: sg.Max(1 - u**2 / 100, 0) ** 100, 10 * scipy.special.beta(0.5, 101)),
    "a box": (lambda u: sg.where(abs(u) < 1, 1, 0), 2),
    "a box from a square": (lambda u: sg.where(u**2 < 1, 1, 0), 2),
    "two steps": (lambda u: sg.sum(sg.Heaviside(u + np.array([1, -1])) * np.array([1, -1])), 2),
    "a tent": (lambda u: sg.relu(u + 1) - 2 * sg.relu(u) + sg.relu(u - 1), 1),
    "a softmax": (lambda u: sg.softmax(sg.concat(u, -u))[0] * sg.softmax(sg.concat(u, -u))[1], 0.5),
}


@pytest.mark.parametrize(
    ("name", "backend"), [*((n, "numpy") for n in SPIKES), ("a bell", "numba"), ("a box", "numba")]
)
def test_quadrature_finds_a_narrow_spike(name, backend):
    f, area = SPIKES[name]

    class Spike(sg.Model):
        mu, C, at, width = sg.param(), sg.param(), sg.data(), sg.data()
        xi = sg.normal(mu, var=C, estimator="quadrature")
        loss = f((xi - at) / width) / (area * width) + sg.cos(xi)

    def mean(mu, C):
        return scipy.stats.norm.pdf(at, mu, np.sqrt(C)).sum() + len(at) * np.cos(mu) * np.exp(-C / 2)

    at, module = np.array([0.777, -2.345]), compiled(Spike, backend)
    assert_agrees(module.gradient(POINT, at=at, width=5e-4), with_slopes(mean, POINT), 2e-7)
    if name != "a tent":
        assert module.forward(POINT, at=at, width=1e-6).loss == pytest.approx(mean(**POINT), 1e-7)


@pytest.mark.parametrize(
    ("backend", "dtype", "steps", "tolerance"), [("numba", "float64", 1000, 1e-7), ("numpy", "float32", 1, 1e-4)]
)
def test_quadrature_of_a_sharp_likelihood_over_time(backend, dtype, steps, tolerance):
    class Effect(sg.Model):
        mu, y = sg.param(), sg.series()
        b = sg.normal(mu, std=30, estimator="quadrature")
        loss = sg.exp(-sg.sum_over_time((y - b) ** 2))

    result = compiled(Effect, backend, dtype=dtype).gradient({"mu": 0}, y=np.full(steps, 47.0))
    variance = 900 + 1 / (2 * steps)
    want = np.sqrt(np.pi / steps) * scipy.stats.norm.pdf(47, 0, np.sqrt(variance))
    np.testing.assert_allclose([result.loss, result.grad["mu"]], [want, want * 47 / variance], tolerance)


def test_quadrature_of_the_logarithm_of_a_narrow_mixture():
    def exponents(x):
        return sg.concat(-1e4 * (x - 1) ** 2, -1e4 * (x + 1) ** 2)

    def mixture(x):
        return sg.log(sg.exp(-1e4 * (x - 1) ** 2) + sg.exp(-1e4 * (x + 1) ** 2))

    forms = mixture, lambda x: sg.log(sg.sum(sg.exp(exponents(x)) * np.ones(2))), lambda x: sg.logsumexp(exponents(x))
    *results, want = (compiled(scalar(f, "quadrature")).gradient(POINT) for f in forms)
    for result in results:
        assert_agrees(result, {"loss": want.loss, **want.grad}, 2e-7)


def test_quadrature_refuses_a_turn_that_is_sharper_than_its_floats():
    with pytest.raises(ValueError, match="too rough"):
        compiled(scalar(lambda x: sg.sigmoid(1e20 * (x - 0.3)), "quadrature")).gradient(POINT)
    flat = compiled(scalar(lambda x: sg.exp(-1 / x**2), "quadrature")).forward(POINT)
    assert flat.loss == pytest.approx(of_a_scalar(lambda x: np.exp(-1 / x**2))["loss"], 1e-7)


@pytest.mark.parametrize("at", [0, 1000])
def test_quadrature_puts_no_point_on_a_pole(at):
    module = compiled(scalar(lambda x: sg.log((x - at) ** 2), "quadrature"))
    want = of_a_scalar(lambda x: np.log(x**2))["loss"]
    assert module.forward({"mu": at + 0.5, "C": 2}).loss == pytest.approx(want, 1e-7)
