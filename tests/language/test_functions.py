"""The everyday functions: their values, slopes and curvature, at their limits, and under draws and SDEs."""

import math

import mpmath as mp
import numpy as np
import pytest
import scipy.special
import scipy.stats
import sympy as sp
from modules import built

import symgrad as sg
from symgrad.language.conversion import as_node

inf = math.inf
ENDS = [("numpy", "float64"), ("numpy", "float32"), ("numba", "float64"), ("numba", "float32")]
#: Each function, and two points: an ordinary one, and one at which a plain formula would lose its digits.
SMOOTH = {
    "log1p": (mp.log1p, [(0.75,), (2.0**-40,)]),
    "expm1": (mp.expm1, [(0.75,), (2.0**-40,)]),
    "asinh": (mp.asinh, [(-0.75,), (2.0**50,)]),
    "acosh": (mp.acosh, [(2.5,), (1 + 2.0**-20,)]),
    "atanh": (mp.atanh, [(-0.25,), (1 - 2.0**-20,)]),
    "erfinv": (mp.erfinv, [(-0.25,), (1 - 2.0**-20,)]),
    "digamma": (mp.digamma, [(-1.25,), (2.0**30,)]),
    "logaddexp": (lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), [(1.5, 1.5), (0.0, -30.0)]),
    "xlogy": (lambda a, b: a * mp.log(b), [(1.5, 0.25), (0.0, 2.0)]),
    "logbeta": (lambda a, b: mp.log(mp.beta(a, b)), [(2.0**30, 2.0**31), (2.0**40, 0.5)]),
}


def derivatives(function, point):
    """The value, the gradient and the Hessian."""
    units = np.eye(len(point), dtype=int)

    def of_order(order):
        return float(mp.diff(function, point, tuple(order.tolist())))

    return of_order(0 * units[0]), list(map(of_order, units)), [[of_order(a + b) for a in units] for b in units]


class Smooth(sg.Model):
    parts = ()
    for name, (_, points) in SMOOTH.items():
        vars()[name] = sg.param(2, len(points[0]))
        parts += (getattr(sg, name)(*sg.split(vars()[name], len(points[0]), axis=1))[:, 0],)
    values = sg.output(sg.concat(parts))
    loss = sg.sum(values)


@pytest.mark.parametrize(("backend", "dtype"), ENDS)
@mp.workdps(80)
def test_values_slopes_and_curvature_keep_their_digits(backend, dtype):
    module, params = built(Smooth, backend, dtype), {name: np.array(points) for name, (_, points) in SMOOTH.items()}
    values, grad = module.forward(params).outputs["values"].reshape(-1, 2), module.gradient(params).grad
    hessian, start = module.hessian(params), 0
    for (name, (exact, points)), found in zip(SMOOTH.items(), values, strict=True):
        for point, value, slopes in zip(points, found, grad[name], strict=True):
            own, start = slice(start, start + len(point)), start + len(point)
            wanted = np.hstack([np.ravel(each) for each in derivatives(exact, point)])
            got = [value, *slopes, *hessian[own, own].flat]
            np.testing.assert_allclose(got, wanted, 200 * np.finfo(dtype).eps, 1e-60, err_msg=f"{name}{point}")


class Limits(sg.Model):
    logits, rates, weights, u = sg.param(3), sg.param(3), sg.param(3), sg.param(4)
    mask, counts, low, high = sg.data(3), sg.data(3), sg.data(4), sg.data(4)
    p, q = sg.softmax(logits + sg.log(mask)), mask * weights
    entropy = -sg.sum(sg.xlogy(p, p)) - sg.sum(sg.xlogy(q, q))
    poisson = sg.sum(rates - sg.xlogy(counts, rates))
    paths = sg.output(sg.logaddexp(sg.log(mask) + u[0], sg.log(counts) + u[1]))
    clipped = sg.output(sg.clip(u, low, high))
    loss = entropy + poisson + sg.logsumexp(paths) + sg.sum(clipped**2)


@pytest.mark.parametrize(("backend", "dtype"), ENDS[::3])
def test_masks_and_open_bounds_add_nothing(backend, dtype):
    params = {"logits": [0.5, 9, -1], "rates": [0, 0, 4], "weights": [0.5, 1, 2], "u": [0.5, -1, 2, 3]}
    data = {"mask": [1, 0, 1], "counts": [0, 0, 3], "low": [-inf, 0, -inf, 0], "high": [inf, inf, 1, 4]}

    def without_them(a, b, r0, r1, r2, w0, w2, u0, u1, u3):
        p = 1 / (1 + mp.exp(b - a))
        entropy = -sum(t * mp.log(t) for t in (p, 1 - p, w0, w2))
        paths = mp.log(2 * mp.exp(u0) + 3 * mp.exp(u1))
        return entropy + r0 + r1 + r2 - 3 * mp.log(r2) + paths + u0**2 + 1 + u3**2

    module, kept = built(Limits, backend, dtype), [0, 2, 3, 4, 5, 6, 8, 9, 10, 12]
    slopes, bends = np.zeros(13), np.zeros((13, 13))
    loss, slopes[kept], bends[np.ix_(kept, kept)] = derivatives(
        without_them, np.hstack([*params.values()])[kept].tolist()
    )
    result = module.gradient(params, **data)
    np.testing.assert_allclose(result.loss, loss, 1e-6)
    np.testing.assert_allclose(np.hstack([result.grad[name] for name in params]), slopes, 1e-5)
    np.testing.assert_allclose(module.hessian(params, **data), bends, 1e-5, 1e-12)
    outputs = module.forward(params, **data).outputs
    assert outputs["paths"][:2].tolist() == [0.5, -inf]
    assert outputs["clipped"].tolist() == [0.5, 0, 1, 3]


def test_a_count_of_0_has_no_slope_in_its_rate_under_any_function():
    class Chance(sg.Model):
        a, b, count = sg.param(), sg.param(), sg.data()
        loss = sg.exp(sg.xlogy(count, a * b) - a)

    module, params = built(Chance, "numpy"), {"a": 0, "b": 2}
    assert module.gradient(params, count=0).grad == {"a": -1, "b": 0}
    assert module.hessian(params, count=0).tolist() == [[1, 0], [0, 0]]


def test_a_missing_count_stays_missing_at_a_rate_of_1():
    class Counts(sg.Model):
        rate, count = sg.param(), sg.data()
        loss = sg.xlogy(count, rate)

    result = built(Counts, "numpy").gradient({"rate": 1}, count=[2, np.nan])
    assert np.isnan(result.loss)
    assert np.isnan(result.grad["rate"])


def test_stable_forms_reach_through_the_new_names():
    class Tails(sg.Model):
        z = sg.param(5)
        terms = sg.xlogy(2, sg.sigmoid(z[0])), sg.log1p(sg.exp(z[1])), sg.log1p(-sg.exp(z[2]))
        loss = sum(terms) + sg.log1p(-sg.sigmoid(z[3])) + sg.atanh(sg.tanh(z[4]))

    result = built(Tails, "numpy").gradient({"z": [-900, 1000, -1e-20, 800, 50]})
    np.testing.assert_allclose(result.loss, -1800 + 1000 + math.log(1e-20) - 800 + 50)
    np.testing.assert_allclose(result.grad["z"], [2, 1, -1e20, -1, 1])


SPELLINGS = {
    sg.floor: (sp.floor, np.floor),
    sg.ceil: (sp.ceiling, np.ceil),
    sg.asinh: (sp.asinh, np.arcsinh),
    sg.acosh: (sp.acosh, np.arccosh),
    sg.atanh: (sp.atanh, np.arctanh),
    sg.erfinv: (sp.erfinv, scipy.special.erfinv),
    sg.digamma: (sp.digamma, scipy.special.digamma),
    sg.log1p: (np.log1p,),
    sg.expm1: (np.expm1,),
}


def test_the_spellings_of_sympy_numpy_and_scipy_are_the_same_operations():
    v, a = sg.sin(sg.arange(2)), sg.time
    for ours, others in SPELLINGS.items():
        assert {as_node(theirs(v)) for theirs in others} == {as_node(ours(v))}
    binary = {sg.logaddexp: np.logaddexp, sg.xlogy: scipy.special.xlogy, sg.logbeta: scipy.special.betaln}
    for ours, theirs in binary.items():
        assert as_node(theirs(v, a)) is as_node(ours(v, a))
    assert as_node(np.clip(v, a, 1)) is as_node(sg.clip(v, a, 1)) is as_node(sg.Min(sg.Max(v, a), 1))
    assert as_node(np.clip(v, None, 1)) is as_node(sg.clip(v, max=1)) is as_node(sg.Min(v, 1))


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_rounding_is_exact_on_sizes_and_has_no_slope(backend):
    class Rounded(sg.Model):
        N = sg.size()
        x = sg.param(N)
        shares = sg.output(sg.concat(sg.floor(N / 49), sp.ceiling(N / 3), sg.floor(sg.sum(x) / 49)))
        loss = sg.sum(x * sg.floor(x) + sg.ceil(x))

    x = np.array([-1.5, -1, 0, 2.5, *[1] * 44, 5])
    result = built(Rounded, backend).gradient({"x": x})
    assert result.loss == np.sum(x * np.floor(x) + np.ceil(x))
    np.testing.assert_array_equal(result.grad["x"], np.floor(x))
    assert built(Rounded, backend).forward({"x": x}).outputs["shares"].tolist() == [1, 17, 1]


def rounded_draw(function, estimator):
    class Draw(sg.Model):
        mu = sg.param()
        z = sg.normal(mu, std=0.4, estimator=estimator)
        loss = function(z)

    return Draw


STEPS = np.arange(-6, 8)
DENSITY = scipy.stats.norm(0.3, 0.4).pdf(STEPS)


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (sg.floor, DENSITY.sum()),
        (lambda z: z - sg.ceil(z), 1 - DENSITY.sum()),
        (lambda z: sg.floor(z) ** 2, DENSITY @ (2 * STEPS - 1)),
    ],
)
def test_the_jumps_of_a_rounded_draw_are_scored_or_refused(function, slope):
    found = built(rounded_draw(function, "auto"), "numpy").gradient({"mu": 0.3}, samples=200_000, seed=0).grad["mu"]
    assert found == pytest.approx(slope, abs=0.025)
    for estimator in ("reparam", "price"):
        with pytest.raises(sg.ModelError, match=r"floor|ceil"):
            sg.compile(rounded_draw(function, estimator), backend="numpy")


def test_quadrature_finds_every_jump_of_a_rounded_draw():
    found = built(rounded_draw(lambda z: z - sg.floor(z), "quadrature"), "numpy").gradient({"mu": 0.3}).grad["mu"]
    assert found == pytest.approx(1 - DENSITY.sum(), rel=1e-6)


def test_a_rounded_path_is_scored():
    class Path(sg.Model):
        mu, x, dW = sg.param(), sg.state(), sg.wiener()
        x.d = mu * sg.dt + 0.4 * dW
        loss = sg.floor(x.final)

    result = built(Path, "numpy").gradient({"mu": 0.3}, steps=2, duration=1, samples=100_000, seed=0)
    assert result.grad["mu"] == pytest.approx(DENSITY.sum(), abs=0.025)
