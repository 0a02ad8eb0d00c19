"""Where a zero meets an infinity or a NaN, every route to a gradient gives the same finite answer."""

import math

import numpy as np
import pytest
from modules import ROOT, WITH_RECORDS, built, held_to, printed
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist

import symgrad as sg


class Reservoir(sg.Model):
    """It starts dry, where the outflow has an infinite slope in the store."""

    k = sg.param()
    rain, store = sg.series(), sg.state()
    outflow = k * sg.sqrt(store)
    store.next = store + rain - outflow
    loss = outflow


class Norm(sg.Model):
    k = sg.param()
    rain, store = sg.series(), sg.state()
    store.next = store + k * rain
    loss = sg.sqrt(store**2 + (k - 0.5) ** 2) ** 2


class Lagged(sg.Model):
    """The loss never reads the last input."""

    k = sg.param()
    rain, store = sg.series(), sg.state()
    store.next = k * store + k * rain
    loss = (1 - store) ** 2


@pytest.mark.parametrize(
    ("model", "rain", "slope"),
    [
        # The loss is k (2 + sqrt(4 - 2 k)).
        (Reservoir, [0, 4, 0, 0], 2 + 3**0.5 - 0.5 / 3**0.5),
        (Norm, [0, 2, 0], 4),
        (Lagged, [1, np.nan], -1),
    ],
)
def test_forward_and_reverse_mode_agree(backend, model, rain, slope):
    module, params = built(model, backend), {"k": 0.5}
    for options in ({}, {"per_example": True}, {"wrt": ("k", "store")}):
        assert module.gradient(params, rain=rain, **options).grad["k"] == pytest.approx(slope, rel=1e-14)
    # The Hessian of the norm is 14, which no product of its slopes at 0 can tell.
    assert np.isfinite(module.hessian(params, rain=rain)).all() == (model is not Norm)


class Awkward(sg.Model):
    """States that cannot be reached yet, a bound at infinity, and distances of 0 that are found by cancellation."""

    K = sg.size()
    a, b = sg.param(), sg.param()
    A, X, start, high, f = sg.data(K, K), sg.data(K, 2), sg.data(K), sg.series(), sg.state(K)
    Z = X / b
    norms = sg.sum(Z**2, axis=1)
    r = sg.sqrt(3 * sg.Max(norms[:, None] + norms - 2 * Z @ Z.T, 0))
    f.init = start
    f.next = sg.log(sg.exp(f) @ A) + sg.sum((1 + r) * sg.exp(-r), axis=0) + sg.log(sg.erf((high - a) / b) + 2)
    loss = sg.logsumexp(f.final)


AWKWARD = {
    "A": (np.eye(4) + np.eye(4, k=1)) / 2,
    "X": np.array([[0, 0], [0.5, 0], [0.5, 0], [2, 1.25]]),
    "start": [0, -np.inf, -np.inf, -np.inf],
    "high": [np.inf, 1],
}


def assert_awkward_gradient(module):
    def loss(a, b):
        r = 3**0.5 * cdist(AWKWARD["X"], AWKWARD["X"]) / b
        p = np.exp(AWKWARD["start"])
        for high in AWKWARD["high"]:
            p = p @ AWKWARD["A"] * np.exp(((1 + r) * np.exp(-r)).sum(0)) * (math.erf((high - a) / b) + 2)
        return np.log(p.sum())

    slopes = approx_fprime([0.25, 2], lambda point: loss(*point))
    for options in ({}, {"wrt": ("a", "b", "start")}):
        found = module.gradient({"a": 0.25, "b": 2}, **AWKWARD, **options).grad
        np.testing.assert_allclose([found["a"], found["b"]], slopes, 1e-4)


@pytest.mark.parametrize(
    ("backend", "dtype", "layout"),
    [("numpy", "float32", ""), ("numba", "float64", "entries")],
)
def test_the_kernels_bear_infinities_and_distances_of_zero(backend, dtype, layout):
    module = built(Awkward, backend, dtype)
    assert_awkward_gradient(held_to(module, layout) if layout else module)


@pytest.mark.program
def test_so_do_they_without_fused_multiply_adds():
    program = """
        from calculus.derivatives.test_singular_points import Awkward, assert_awkward_gradient, built
        assert_awkward_gradient(built(Awkward, dtype="float32", K=4))
    """
    printed(program, cwd=ROOT / "tests", NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="", **WITH_RECORDS)


def test_a_discarded_row_of_a_product_adds_nothing(backend):
    class Missing(sg.Model):
        w, X, y = sg.param(2), sg.data(3, 2), sg.data(3)
        loss = sg.sum(sg.where(sg.isnan(X[:, 0]), 0, (X @ w - y) ** 2))

    result = built(Missing, backend).gradient({"w": [1, 1]}, X=[[1, 2], [np.nan, 1], [3, 1]], y=[1, 1, 2])
    np.testing.assert_array_equal(result.grad["w"], [16, 12])


def test_logistic_growth_does_not_overflow(backend):
    class Growth(sg.Model):
        u, z = sg.param(), sg.param()
        loss = u * sg.exp(z) / (1 + sg.exp(z))

    result = built(Growth, backend).gradient({"u": 3.0, "z": 800.0})
    assert (result.loss, result.grad["u"], result.grad["z"]) == (3, 1, 0)


def test_the_float32_gradient_of_a_shared_input_is_summed_in_float64(backend):
    class Shared(sg.Model):
        each, common, series = sg.data(), sg.data(), sg.series()
        loss = each * (common + series)

    each = np.full(2_000_000, 0.1, np.float32)
    result = built(Shared, backend, "float32").gradient({}, each=each, common=1, series=[1], wrt=("common", "series"))
    assert result.grad["common"].dtype == np.float32
    np.testing.assert_allclose([result.grad["common"], *result.grad["series"]], 200_000, rtol=1e-6)


class Peaks(sg.Model):
    """Each maximum finds its winner again in a later sweep, through a slice or after a product."""

    H = sg.size()
    W, a, b = sg.param(H, H), sg.param(H), sg.param(H)
    x, y, h = sg.series(H), sg.series(H), sg.state(H)
    z = a * x + y * b
    h.next = sg.tanh(W @ h + x + sg.max(z[1:]))
    loss = sg.sum(sg.max_over_time(h.next * x + h)) + sg.sum(sg.max_over_time(z[:2])) + sg.sum_over_time(sg.sum(a * x))


@pytest.mark.parametrize(("length", "fixed", "rows"), [(4, {"H": 4}, 2), (4, {"H": 4}, 20), (40, {}, 11)])
@pytest.mark.parametrize("most_bytes", [2**30, 1])
def test_a_maximum_keeps_its_gradient_when_values_are_recomputed(length, fixed, rows, most_bytes):
    module = held_to(built(Peaks, **fixed), "entries")
    module.MOST_WORKSPACE_BYTES = most_bytes
    rng = np.random.default_rng(0)
    params = {
        "W": rng.normal(size=(length, length)) / length,
        "a": rng.normal(size=length),
        "b": rng.normal(size=length),
    }
    x, y = rng.normal(size=(2, rows, 301, length))
    got, want = (each.gradient(params, x=x, y=y).grad for each in (module, built(Peaks, "numpy")))
    for name in params:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-9, atol=1e-9)
