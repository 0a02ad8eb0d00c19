"""A choice that fills in a removable singularity has the function's slope there, and so have kinks that cancel."""

import mpmath
import numpy as np
import pytest
from sampled_cases import crossed

import symgrad as sg

#: The value at k = 0, and the formula elsewhere.
FILLED = {
    "box and cox": (lambda m, y: m.log(y), lambda m, k, y: (y**k - 1) / k),
    "a generalised pareto": (lambda m, y: y, lambda m, k, y: (1 + 1 / k) * m.log(1 + k * y)),
    "extreme values": (lambda m, y: m.exp(-y), lambda m, k, y: (1 + k * y) ** (-1 / k)),
    "an annuity": (lambda m, y: y, lambda m, k, y: (1 - m.exp(-k * y)) / k),
    "a shifted series": (lambda m, y: m.log(y + 1), lambda m, k, y: ((y + 1) ** k - 1) / k),
    "sinc": (lambda m, y: 1, lambda m, k, y: m.sin(k) / k + k * y),
}


def model_of(f):
    class Filled(sg.Model):
        k, y = sg.param(), sg.data()
        loss = f(k, y)

    return Filled


@pytest.mark.parametrize(("name", "form"), crossed(FILLED, ["equal", "unequal", "safe"]))
def test_the_slope_at_the_tie_is_the_limit(name, form):
    at_zero, formula = FILLED[name]

    def written(k, y):
        if form == "unequal":
            return sg.where(k != 0, formula(sg, k, y), at_zero(sg, y))
        return sg.where(k == 0, at_zero(sg, y), formula(sg, sg.where(k == 0, 1, k) if form == "safe" else k, y))

    module = sg.compile(model_of(written), backend="numpy")
    with mpmath.workdps(60):
        for k in 0, 0.25:
            ahead, behind = (
                formula(mpmath, k + h, mpmath.mpf(1.5)) for h in (mpmath.mpf("1e-15"), mpmath.mpf("-1e-15"))
            )
            result = module.gradient({"k": k}, y=1.5)
            assert result.loss == pytest.approx(float(ahead), rel=1e-12)
            assert result.grad["k"] == pytest.approx(float((ahead - behind) / 2e-15), rel=1e-10)


@pytest.mark.parametrize(
    "f",
    [
        lambda k, y: sg.where(k == 0, 7, sg.sin(k) / k),
        lambda k, y: sg.where(k == 0, 0, y / k),
        lambda k, y: sg.where(k == 0, 0, sg.sqrt(k)),
    ],
)
def test_a_choice_that_leaves_no_slope_keeps_that_of_its_branch(f):
    assert sg.compile(model_of(f), backend="numpy").gradient({"k": 0}, y=1.5).grad["k"] == 0


@pytest.mark.parametrize(
    "f",
    [
        lambda k, y: sg.relu(k - y) ** 2 + sg.relu(y - k) ** 2,
        lambda k, y: sg.relu(k) ** 2 + sg.relu(-2 * k) ** 2 / 4 + y,
    ],
)
def test_mirrored_relus_have_the_hessian_of_their_sum(f):
    np.testing.assert_allclose(sg.compile(model_of(f), backend="numpy").hessian({"k": 0}, y=0), [[2]])


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda k, y: sg.relu(k) - k * y + sg.log(1 + sg.exp(-abs(k))), 0.5),
        (lambda k, y: sg.relu(k - y) - sg.relu(y - k), 1),
        (lambda k, y: sg.relu(k) + sg.Min(k, 0) + y, 1),
        (lambda k, y: sg.relu(k) + sg.relu(2 * k) + abs(k - 1) + y, -1),
    ],
)
def test_kinks_that_cancel_leave_the_slope_of_their_sum(f, slope):
    assert sg.compile(model_of(f), backend="numpy").gradient({"k": 0}, y=0).grad["k"] == slope


@pytest.mark.parametrize("f", [lambda e: sg.where(e == 0, 0, e**2), lambda e: e**2 * (e != 0)])
def test_a_choice_at_a_tie_passes_verification(f):
    module = sg.compile(model_of(lambda k, y: f(y - k)), backend="numpy")
    np.testing.assert_allclose(module.hessian({"k": 1}, y=[1, 2]), [[4]])


def test_the_hessian_of_a_logarithm_squares_no_large_number(backend):
    class LogLogistic(sg.Model, dtype="float32"):
        a, b, t = sg.param(), sg.param(), sg.data()
        loss = sg.log(1 + (t / a) ** b)

    found = sg.compile(LogLogistic, backend=backend).hessian({"a": 1, "b": 10}, t=500)
    np.testing.assert_allclose(found, [[10, -1], [-1, 0]], atol=1e-4)


def test_the_slope_at_the_tie_reaches_a_path():
    class Reverting(sg.Model):
        k, x, dW = sg.param(), sg.state(), sg.wiener()
        x.d = sg.where(k == 0, 1, (sg.exp(k) - 1) / k) * sg.dt + dW
        loss = x.final

    result = sg.compile(Reverting, backend="numpy").gradient({"k": 0}, duration=2, steps=3, samples=2)
    assert result.grad["k"] == pytest.approx(1)
