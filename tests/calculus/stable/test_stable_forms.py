"""Expressions that lose everything when computed as written, against mpmath at a precision that keeps it."""

import functools
import itertools
import types

import mpmath as mp
import numpy as np
import pytest
import sympy

import symgrad as sg
from symgrad.calculus.diffusions.paths import simulate
from symgrad.calculus.diffusions.substeps import in_continuous_time
from symgrad.calculus.odes.mesher import mesher_of
from symgrad.calculus.stable import stabilise
from symgrad.ir.operations.elementwise import exp
from symgrad.ir.operations.logarithms import weighted_exp
from symgrad.language.model import specification_of

EXACT = types.SimpleNamespace(
    **{name: getattr(mp, name) for name in ("exp", "log", "sqrt", "erf", "erfc", "cosh", "tanh", "sigmoid")},
    softplus=lambda x: mp.log1p(mp.exp(x)),
)
NEAR = np.concatenate([np.random.default_rng(0).uniform(-5, 5, 60), [1e-12, -1e-5, 0.5, -0.5, 4]])
TAILS = np.concatenate([NEAR, [-29, -17, -9, 9, 17, 29]])
FAR = np.concatenate([TAILS, [-800, -720, -110, -95, 110, 800]])


def normal(f, z):
    return (1 + f.erf(z / f.sqrt(2))) / 2


#: These are one function of x, so they are held to the bound of the elementary functions.
FUNCTIONS = {
    "log erfc": (lambda f, x: f.log(f.erfc(x)), TAILS),
    "log of 1 + erf": (lambda f, x: f.log(1 + f.erf(x)), TAILS),
    "log of half erfc": (lambda f, x: f.log(0.5 - 0.5 * f.erf(x)), TAILS),
    "log cosh": (lambda f, x: f.log(f.cosh(x)), FAR),
    "log of tanh's slope": (lambda f, x: f.log(1 - f.tanh(x) * f.tanh(x)), FAR),
    "1 - exp": (lambda f, x: 1 - f.exp(x), TAILS),
    "log of 1 - exp": (lambda f, x: f.log(1 - f.exp(-x)), abs(FAR)),
    "log of 1 - x": (lambda f, x: f.log(1 - x), -abs(TAILS)),
}
COMPOSITES = {
    "probit": (lambda f, x: f.log(normal(f, x)), FAR[FAR > -50]),
    "censored": (lambda f, x: f.log(1 - normal(f, x)), FAR[FAR < 50]),
    "probit in SymPy": (lambda f, x: f.log((sympy if f is sg else f).erfc(-x) / 2), TAILS),
    "ordered probit": (lambda f, x: f.log(normal(f, x + 1) - normal(f, x)), TAILS[TAILS < 10]),
    "ordered logit": (lambda f, x: f.log(f.sigmoid(x + 1) - f.sigmoid(x)), np.append(TAILS, [-800, 60])),
    "log softplus": (lambda f, x: f.log(f.softplus(x)), FAR),
    "inverse softplus": (lambda f, x: f.log(f.exp(x) - 1), abs(FAR)),
    "a hazard's complement": (lambda f, x: f.log(1 - (1 - f.exp(-x))), abs(FAR)),
    "two exponentials": (lambda f, x: f.log(f.exp(x) + f.exp(2 * x)), FAR),
    "a reference class": (lambda f, x: f.log(1 + f.exp(x) + f.exp(x / 2)), FAR),
    "a share": (lambda f, x: f.exp(x) / (f.exp(x) + 3 * f.exp(x + 1 / (1 + x * x))), TAILS * 4),
    "a density": (lambda f, x: f.log(f.exp(-(x**2) / 2) / f.sqrt(7)), FAR),
    "a mixture": (lambda f, x: f.log(f.sigmoid(x) * f.exp(-(x**2)) + (1 - f.sigmoid(x)) * f.exp(-2 * x**2)), TAILS),
    "a Bernoulli mass": (lambda f, x: f.log(f.sigmoid(x) ** 0.25 * (1 - f.sigmoid(x)) ** 0.75), FAR),
}
FORMS = FUNCTIONS | COMPOSITES
LENGTH = len(FAR)


def points(name, dtype):
    return np.resize(FORMS[name][1], LENGTH).astype(dtype)


@functools.cache
def exact(name, dtype):
    """The values and the slopes."""
    with mp.workprec(2500):
        step, f = mp.ldexp(1, -100), functools.partial(FORMS[name][0], EXACT)
        pairs = [(f(mp.mpf(x)), f(x + step)) for x in points(name, dtype).tolist()]
        return np.array([(value, (ahead - value) / step) for value, ahead in pairs], float).T


class Forms(sg.Model):
    x = sg.data(len(FORMS))
    y = sg.output(sg.concat(*(form(sg, entry) for (form, _), entry in zip(FORMS.values(), x, strict=True))))
    loss = sg.sum(y)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_values_and_slopes(backend, dtype, subtests):
    module, x = sg.compile(Forms, backend, dtype), np.transpose([points(name, dtype) for name in FORMS])
    values, slopes, info = (
        module.forward({}, x=x).outputs["y"],
        module.gradient({}, x=x, wrt="x").grad["x"],
        np.finfo(dtype),
    )
    for k, name in enumerate(FORMS):
        with subtests.test(name):
            value, slope = exact(name, dtype)
            if name in FUNCTIONS and backend == "numba":
                assert np.max(abs(values[:, k] - value) / np.spacing(abs(value).astype(dtype))) <= 4
            floor = info.tiny if name in FUNCTIONS else 8 * info.eps
            np.testing.assert_allclose(values[:, k], value, 500 * info.eps, floor)
            np.testing.assert_allclose(slopes[:, k], slope, 500 * info.eps, 50 * floor)


def test_a_probit_far_in_its_tail_and_its_hessian():
    class Probit(sg.Model):
        z = sg.param()
        p = normal(sg, z)
        loss = -sg.log(p)

    module = sg.compile(Probit, "numpy")
    with mp.workprec(200):
        want = [float(mp.diff(lambda z: -mp.log(mp.ncdf(z)), -300, order)) for order in range(3)]
    result = module.gradient({"z": -300})
    np.testing.assert_allclose([result.loss, result.grad["z"], module.hessian({"z": -300}).item()], want, 1e-9)
    assert module.hessian({"z": 300}) == 0


def test_sums_of_exponentials_over_an_axis():
    class Sums(sg.Model):
        v, w, A = sg.param(2), sg.param(2), sg.param(2, 2)
        weighted = sg.output(sg.log(sg.mean(w * sg.exp(v))))
        mixture = sg.output(sg.log(sg.softmax(w) @ sg.exp(v)))
        moved = sg.output(sg.log(A @ sg.exp(v)))
        shares = sg.output(w * sg.exp(v) / (w @ sg.exp(v)))

    v, w, A = np.array([0.5, -1]), np.array([0.25, 2]), np.array([[1, 2], [0, 3]])
    for shift in (-2000, 2000):
        outputs = sg.compile(Sums, "numpy").forward({"v": v + shift, "w": w, "A": A}).outputs
        np.testing.assert_allclose(outputs["shares"], w * np.exp(v) / (w @ np.exp(v)), 1e-14)
        for name, weights in {"weighted": w / 2, "mixture": np.exp(w) / np.exp(w).sum(), "moved": A}.items():
            np.testing.assert_allclose(outputs[name], np.log(weights @ np.exp(v)) + shift, 1e-14)


def test_an_ordered_response_with_infinite_outer_cuts():
    class Ordered(sg.Model):
        z, low, high = sg.param(), sg.data(), sg.data()
        loss = sg.log(normal(sg, high - z) - normal(sg, low - z))

    result = sg.compile(Ordered, "numpy").gradient({"z": 0}, low=[-np.inf, 0], high=[0, np.inf], per_example=True)
    np.testing.assert_allclose(
        [result.loss, *result.grad["z"]], [np.log(0.25), *np.sqrt(2 / np.pi) * np.array([-1, 1])]
    )


def test_an_entry_that_is_not_picked_may_lie_at_a_pole():
    class Picked(sg.Model):
        v = sg.param(2)
        loss = sg.log((1 + v)[0]) + sg.log(1 + 2 * (-v)[0]) + sg.log((sg.exp(v) * (v + 1))[0])

    np.testing.assert_allclose(sg.compile(Picked, "numpy").gradient({"v": [0, -1]}).grad["v"], [1, 0])


def test_a_mixture_s_gradient_serves_as_a_drift_and_a_diffusion():
    class Wells(sg.Model, scheme="milstein"):
        x, dW = sg.state(), sg.wiener()
        slope = sg.grad(sg.log(sg.exp(x) + sg.exp(-x)), x)
        x.d = slope * sg.dt + slope * dW
        loss = x.final

    class Plain(sg.Model, scheme="milstein"):
        x, dW = sg.state(), sg.wiener()
        x.d = sg.tanh(x) * sg.dt + sg.tanh(x) * dW
        loss = x.final

    options = {"state": {"x": 0.5}, "duration": 1, "steps": 4, "samples": 8, "seed": 0, "wrt": "x"}
    found, want = (sg.compile(model, "numpy").gradient({}, **options).grad["x"] for model in (Wells, Plain))
    assert found == pytest.approx(want, 1e-12)
    assert not sg.fokker_planck(Wells).has(sympy.Piecewise)


def test_a_value_that_is_only_repeated():
    class Repeated(sg.Model):
        a, k = sg.param(), sg.series(index=3)
        alike = a + sg.zeros(3)
        loss = sg.log(sg.exp(alike)[k]) + sg.logsumexp(alike)

    result = sg.compile(Repeated, "numpy").gradient({"a": 1}, k=[0, 2])
    np.testing.assert_allclose([result.loss, result.grad["a"]], [4 + 2 * np.log(3), 4])


#: A function of the parameters a and b and an input w, and points at which it is ordinary though its parts are not.
HARD = {
    "log of 1 - exp": (lambda f, a, b, w: f.log(1 - f.exp(-a * w)) + b * a, [(1, 1, 100), (1, 1, 800)]),
    "ordered logit": (lambda f, a, b, w: f.log(f.sigmoid(b - a) - f.sigmoid(w - a)), [(1, 2, -np.inf), (1, 2, -999)]),
    "ordered probit": (lambda f, a, b, w: f.log(normal(f, b - a) - normal(f, w - a)), [(1, 2, -np.inf), (1, 2, -50)]),
    "an open top": (lambda f, a, b, w: f.log(normal(f, w - a) - normal(f, b - a)), [(1, 0, np.inf)]),
    "Weibull": (lambda f, a, b, w: f.log((w / f.exp(a)) ** b) - (w / f.exp(a)) ** b, [(9, 11, 1e4), (13.75, 60, 1e6)]),
    "coefficients": (lambda f, a, b, w: f.log(w * f.exp(a) + f.exp(b)), [(1, 2, -1), (80, -30, 0)]),
    "a mask": (lambda f, a, b, w: f.log(w * f.exp(a + w) + f.exp(b)), [(80, -30, 0), (0, -800, 0), (60, 60, 1)]),
    "a masked share": (lambda f, a, b, w: f.exp(b) / (w * f.exp(a + w) + 2 * f.exp(b)), [(95, 0, 0), (60, 60, 1)]),
}


@pytest.mark.parametrize("name", HARD)
def test_second_derivatives_zero_weights_and_infinite_cuts(name):
    f, cases = HARD[name]

    class Hard(sg.Model):
        a, b, w = sg.param(), sg.param(), sg.data()
        loss = f(sg, a, b, w)

    for dtype, (a, b, w) in itertools.product(["float32", "float64"], cases):
        module, params = sg.compile(Hard, "numpy", dtype), {"a": a, "b": b}
        result = module.gradient(params, w=w)
        found = [result.loss, result.grad["a"], result.grad["b"], *module.hessian(params, w=w).flat]
        with mp.workprec(200):
            orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (1, 1), (0, 2)]
            want = [float(mp.diff(functools.partial(f, EXACT, w=mp.mpf(w)), (a, b), order)) for order in orders]
        np.testing.assert_allclose(found, want, *[200 * np.finfo(dtype).eps] * 2)


def test_a_masked_entry_does_not_drown_the_others():
    class Masked(sg.Model, dtype="float32"):
        z, mask = sg.data(3), sg.data(3)
        shares = sg.output(mask * sg.exp(z) / (mask @ sg.exp(z)))
        loss = sg.log(mask @ sg.exp(z))

    inputs = {"z": [[0, 0, 100], [-500, -500, 0], [1, 1, np.inf]], "mask": [1, 3, 0]}
    for module in (sg.compile(Masked, "numpy"), sg.compile(Masked, "numba")):
        for found in module.forward({}, **inputs).outputs["shares"], module.gradient({}, **inputs, wrt="z").grad["z"]:
            np.testing.assert_allclose(found, [[0.25, 0.75, 0]] * 3, 1e-6)


def test_a_variance_with_positive_coefficients_is_computed_as_written():
    class Garch(sg.Model):
        a, b, c, y, h = sg.param(), sg.param(), sg.param(), sg.series(), sg.state()
        h.next = sg.exp(a) + sg.sigmoid(b) * y**2 + sg.exp(c) * h
        loss = sg.log(h.next) + y**2 / h.next

    written = specification_of(Garch).equations
    assert stabilise(written)[0].results == written.results


def exponentials_at_steps(equations):
    return sum(node.op in (exp, weighted_exp) and bool(node.level.clock) for node in stabilise(equations)[0].order())


@pytest.mark.parametrize(("is_heated", "most_in_a_stage"), [(False, 0), (True, 3)])
def test_the_stages_of_a_saturating_rate_do_not_pile_up_shifts(is_heated, most_in_a_stage):
    class Saturating(sg.Model):
        v, k, x = sg.param(), sg.param(), sg.state()
        x.d = (1 - sg.exp(v * x if is_heated else v) * x / (sg.exp(k) + x)) * sg.dt
        loss = x.final

    timed = in_continuous_time(specification_of(Saturating))
    assert exponentials_at_steps(simulate(timed).equations) <= 6 * most_in_a_stage
    # It also has a tangent of each, and more points.
    assert exponentials_at_steps(mesher_of(timed).model.equations) <= 20 * most_in_a_stage
