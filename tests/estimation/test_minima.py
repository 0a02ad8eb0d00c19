"""`sg.estimate` returns a minimum or raises, in any units."""

import functools

import numpy as np
import pytest
from scipy.optimize import linprog, nnls

import symgrad as sg


@functools.cache
def module_of(function, count, lower=None, upper=None):
    """The parameters are in units of `unit`, and the loss is multiplied by `weight`."""

    class Plain(sg.Model, backend="numpy"):
        p, unit, weight = sg.param(count, lower=lower, upper=upper), sg.data(count), sg.data()
        loss = weight * function(*(p / unit))

    return sg.compile(Plain)


def estimated(loss, start, unit=1.0, weight=1.0, **bounds):
    """The minimum and its errors, back in the plain units."""
    unit = unit ** (-1.0) ** np.arange(len(start))
    found = sg.estimate(module_of(loss, len(start), **bounds), {"p": unit * start}, unit=unit, weight=weight)
    return found.params["p"] / unit, found.stderr["p"] / unit * weight**0.5, found


OTHER_UNITS = [pytest.param(*pair, marks=pytest.mark.slow) for pair in [(1.0, 1.0), (1e-5, 1e12)]]
UNITS = pytest.mark.parametrize(("unit", "weight"), [(1e7, 1e-18), *OTHER_UNITS])

#: The loss, a start and the minimum.
ISOLATED = {
    "Rosenbrock": (lambda a, b: 100 * (b - a**2) ** 2 + (1 - a) ** 2, [-1.2, 1], [1, 1]),
    "Brown": (lambda a, b: (a - 1e6) ** 2 + (b - 2e-6) ** 2 + (a * b - 2) ** 2, [1, 1], [1e6, 2e-6]),
    "from a saddle": (lambda a, b: (a - 1) ** 2 + (b**2 - 4) ** 2, [1, 0], [1, 2]),
    "from a ridge": (lambda a: a**2 - 2 * abs(a) + 3, [0], [1]),
    "from two kinks": (lambda a, b: (a**2 + b**2) / 2 + 2 * sg.relu(a * b) ** 2 + 1 - abs(a - b), [0, 0], [1, 1]),
    "from a plateau": (lambda a: (sg.exp(-a) - 0.5) ** 2 + 1, [900], [np.log(2)]),
    "past NaN": (lambda a: a - 3 * sg.log(a), [500], [3]),
    "with cancellation": (lambda a: a * a - 2000.2 * a + 1000.1**2, [3], [1000.1]),
}


@UNITS
@pytest.mark.parametrize("name", ISOLATED)
def test_an_isolated_minimum_is_found(name, unit, weight):
    loss, start, want = ISOLATED[name]
    got, errors, _ = estimated(loss, start, unit, weight)
    np.testing.assert_allclose(abs(got), want, rtol=1e-7)
    assert np.isfinite(errors).all()


#: These use up the budget of steps.
LONG = ("curved tail", "pole", "slow tail")
NONE = {
    "saddle": (lambda a, b: a**2 - b**2, [0, 0]),
    "slope": (lambda a, b: a**2 + b, [1, 1]),
    "inflection": (lambda a: a**3, [1]),
    "Peano": (lambda a, b: (b - a**2) * (b - 2 * a**2), [0, 0]),
    "three factors": (lambda a, b, c: a * b * c, [0, 0, 0]),
    "tail": (lambda a, b: 1 + sg.exp(-a) + (b - 1) ** 2, [0, 0]),
    "slanting tail": (lambda a, b: 1 + sg.exp(-a - b) + (a - 2 * b) ** 2, [0, 0]),
    "slow tail": (lambda a: 1 / (1 + a**2), [1]),
    "curved tail": (lambda a, b: 1 + (a * b - 1) ** 2 + b**2, [1, 1]),
    "pole": (lambda a: sg.log(a), [1]),
    "between two kinks": (lambda a, b: 2 * abs(a + b) - abs(a - b), [0, 0]),
    "kink and tail": (lambda a, b: 1 + abs(a - 1) + sg.exp(-b), [0, 0]),
    "out of sight": (lambda a: 1 - sg.exp(-((a - 1234) ** 2)), [1]),
    "jump": (lambda a: sg.where(a > 1, a, 5 - a), [3]),
}


@UNITS
@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in LONG)) for name in NONE])
def test_no_minimum_is_no_success(name, unit, weight):
    with pytest.raises(sg.ConvergenceError) as caught:
        estimated(*NONE[name], unit, weight)
    assert np.isfinite(caught.value.params["p"]).all()


#: The loss, a start and the least loss. The last parameter alone is determined, as 2 with an error of 1.
LEVEL = {
    "sum": (lambda a, b, c: (a + b - 1) ** 2 + (c - 2) ** 2 / 2, [0, 0, 0], 0),
    "product": (lambda a, b, c: 7 + (a * b - 3) ** 2 + (c - 2) ** 2 / 2, [1, 5, 0], 7),
    "circle": (lambda a, b, c: (a**2 + b**2 - 1) ** 2 + (c - 2) ** 2 / 2, [0.1, 2, 0], 0),
    "unread": (lambda a, c: 1 + (c - 2) ** 2 / 2, [4, 0], 1),
    "quartic": (lambda a, c: 1 + (a - 1) ** 4 + (c - 2) ** 2 / 2, [4, 0], 1),
    "hinge": (lambda a, c: sg.relu(1 - a) ** 2 + (c - 2) ** 2 / 2, [5, 0], 0),
}


@UNITS
@pytest.mark.parametrize("name", LEVEL)
def test_a_minimum_with_no_curvature_has_no_standard_error(name, unit, weight):
    loss, start, least = LEVEL[name]
    got, errors, found = estimated(loss, start, unit, weight)
    np.testing.assert_allclose([found.loss / weight, got[-1], errors[-1]], [least, 2, 1], rtol=1e-6, atol=1e-12)
    assert np.isnan(errors[:-1]).all()
    assert "not determined" in found.reasons["p[0]"]


def kinked(a):
    return abs(a - 0.3) + a**2 / 2


@pytest.mark.parametrize(("weight", "error"), [(1e12, np.nan), (1.0, np.nan), (1e-4, 1)])
def test_a_kink_takes_the_standard_error_away_unless_it_is_slight(weight, error):
    got, errors, found = estimated(kinked, [4], 1e3, weight)
    np.testing.assert_allclose([*got, *errors], [0.3, error], rtol=1e-12)
    assert found.reasons == ({} if error == 1 else {"p[0]": "on a kink"})


def bowl(a, b):
    return (a + 1) ** 2 + (b - a - 1) ** 2 / 2


@pytest.mark.parametrize("start", [[0, 0], [-5, -5], [3, 9], [0, 1]])
def test_a_bound_holds_from_any_start(start):
    got, errors, found = estimated(bowl, start, lower=0)
    assert got[0] == 0
    np.testing.assert_allclose([got[1], *errors], [1, np.nan, 1])
    assert found.reasons == {"p[0]": "on a bound"}


@pytest.mark.parametrize(
    ("loss", "start", "least"),
    [
        (lambda a: a - 2 * sg.log(a), [0], 2 - 2 * np.log(2)),
        (lambda a, b: sg.sqrt(a) + (b - 1) ** 2, [1, 3], 0),
        (lambda a: (a**2 - 4) ** 2, [0], 0),
        (lambda a, b: a * b + 1, [0, 0], 1),
        (lambda a, b: (a - b) ** 2 + sg.exp(-a), [1, 1], np.exp(-9)),
    ],
    ids=["infinite there", "infinite slope", "no force", "a saddle outside", "a tail cut off"],
)
def test_what_happens_on_a_bound(loss, start, least):
    assert estimated(loss, start, lower=0, upper=9)[2].loss == pytest.approx(least, abs=1e-12)


class Logistic(sg.Model, backend="numpy"):
    D = sg.size()
    w, x, y = sg.param(D), sg.data(D), sg.data()
    loss = sg.softplus((1 - 2 * y) * (x @ w))


@pytest.mark.parametrize("kind", ["complete", "one group", "mixed into the columns"])
def test_classes_that_can_be_separated_have_no_estimate(kind):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(60), rng.normal(size=60), np.arange(60) < 8])
    y = x @ [0.2, 1, 1] > 0 if kind == "complete" else (rng.random(60) < 0.5) | (x[:, 2] == 1)
    x = x @ rng.normal(size=(3, 3)) if kind == "mixed into the columns" else x
    with pytest.raises(sg.ConvergenceError, match="infinity"):
        sg.estimate(sg.compile(Logistic), {"w": np.zeros(3)}, x=x, y=y)


def regression(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    return x, x @ rng.normal(size=columns) + rng.normal(size=rows)


def test_least_absolute_deviations_agree_with_linear_programming():
    class Median(sg.Model, backend="numpy"):
        w, x, y = sg.param(3), sg.data(3), sg.data()
        loss = abs(y - x @ w)

    x, y = regression(41, 3)
    found = sg.estimate(sg.compile(Median), {"w": np.zeros(3)}, x=x, y=y)
    dual = linprog(-y, A_eq=x.T, b_eq=np.zeros(3), bounds=(-1, 1))
    np.testing.assert_allclose(found.params["w"], -dual.eqlin.marginals, rtol=1e-9)
    assert np.isnan(found.stderr["w"]).all()


def test_the_lasso_ends_on_its_kinks():
    class Lasso(sg.Model, backend="numpy"):
        w, x, y = sg.param(6), sg.data(6), sg.data()
        loss, penalty = (y - x @ w) ** 2 / 2, 0.7 * sg.sum(abs(w))

    x, y = regression(30, 6)
    x = np.linalg.qr(x)[0]
    y = y - x @ (x.T @ y - [2, -0.1, 0.5, -3, 0.69, 1])
    found = sg.estimate(sg.compile(Lasso), {"w": np.zeros(6)}, x=x, y=y)
    np.testing.assert_allclose(found.params["w"], [1.3, 0, 0, -2.3, 0, 0.3], atol=1e-6)
    np.testing.assert_allclose(found.stderr["w"], [1, np.nan, np.nan, 1, np.nan, 1])
    assert np.flatnonzero(found.params["w"]).tolist() == [0, 3, 5]
    assert np.isnan([found.aic, found.bic]).all()
    assert "no AIC or BIC with a penalty" in str(found.summary())


class Laplace(sg.Model, backend="numpy"):
    w, scale, x, y = sg.param(2), sg.param(lower=0), sg.data(2), sg.data()
    loss = abs(y - x @ w) / scale + sg.log(scale)


def laplace_fit(seed, rows):
    """With the scale that linear programming gives."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(rows), rng.normal(size=rows)])
    y = x @ [1, 2] + rng.laplace(size=rows)
    found = sg.estimate(sg.compile(Laplace), {"w": [0, 0], "scale": 1}, x=x, y=y)
    return found, -linprog(-y, A_eq=x.T, b_eq=np.zeros(2), bounds=(-1, 1)).fun / rows


def test_a_scale_beside_kinks_keeps_its_error():
    found, scale = laplace_fit(1, 200)
    np.testing.assert_allclose([found.params["scale"], found.stderr["scale"]], [scale, scale / 200**0.5], rtol=1e-6)


def test_a_level_floor_is_not_taken_for_a_way_to_infinity():
    found, scale = laplace_fit(6, 50)
    assert found.params["scale"] == pytest.approx(scale, rel=1e-7)


def test_a_nearly_singular_matrix_does_not_lure_the_search_away():
    """With its variances on their bounds, a factor model's loss is rounding, and may be hugely negative."""

    class Factors(sg.Model, backend="numpy"):
        L, psi, y = sg.param(6, 2), sg.param(6, lower=0), sg.data(6)
        S = L @ L.T + sg.diag(psi)
        loss = (y @ sg.solve(S, y) + sg.logdet(S)) / 2

    rng, module = np.random.default_rng(0), sg.compile(Factors)
    y = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 6)) + 0.7 * rng.normal(size=(300, 6))
    plain, scaled = (sg.estimate(module, module.init(seed=0), y=y * units) for units in (1, 10.0 ** np.arange(-2, 4)))
    assert scaled.loss == pytest.approx(plain.loss + 900 * np.log(10))


def test_many_parameters_with_bounds():
    class Positive(sg.Model, backend="numpy"):
        D = sg.size()
        w, x, y = sg.param(D, lower=0), sg.data(D), sg.data()
        loss = (y - x @ w) ** 2

    (x, y), units, module = regression(150, 60), np.logspace(-5, 5, 60), sg.compile(Positive)
    found = sg.estimate(module, {"w": np.zeros(60)}, x=x * units, y=y)
    np.testing.assert_allclose(found.params["w"] * units, nnls(x, y)[0], atol=1e-9)
    with pytest.raises(ValueError, match="at most 2,000"):
        sg.estimate(module, {"w": np.zeros(2001)}, x=np.ones((2, 2001)), y=np.ones(2))
