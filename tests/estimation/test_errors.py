"""Standard errors, least squares, the summary, and what `sg.estimate` refuses."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from modules import built
from scipy.optimize import curve_fit

import symgrad as sg
from symgrad.models.garch import Garch
from symgrad.models.kalman import Kalman

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(200), RNG.normal(size=(200, 2))])
Y = X @ [1, 0.5, -0.3] + RNG.normal(size=200) * (1 + X[:, 1] ** 2)
COUNTS = RNG.poisson(np.exp(X @ [1, 0.5, -0.3]) * RNG.exponential(size=200))


class Poisson(sg.Model):
    w, x, y = sg.param(3), sg.data(3), sg.data()
    loss = sg.exp(x @ w) - y * (x @ w) + sg.loggamma(y + 1)


class Line(sg.Model, backend="numpy"):
    D = sg.size()
    w, x, y = sg.param(D), sg.data(D), sg.data()
    error, fit = sg.output(y - x @ w), sg.output(x @ w)
    loss = sg.where(sg.isnan(y), 0, error**2 / 7)


@pytest.mark.parametrize(("covariance", "kind"), [("hessian", "nonrobust"), ("robust", "HC0")])
@pytest.mark.parametrize(("backend", "dtype", "tolerance"), [("numba", "float64", 1e-7), ("numpy", "float32", 1e-4)])
def test_a_likelihood_agrees_with_statsmodels(backend, dtype, tolerance, covariance, kind):
    found = sg.estimate(built(Poisson, backend, dtype), {"w": [0, 0, 0]}, x=X, y=COUNTS, covariance=covariance)
    peer = sm.Poisson(COUNTS, X).fit(disp=0, cov_type=kind, tol=1e-12)
    np.testing.assert_allclose([found.params["w"], found.stderr["w"]], [peer.params, peer.bse], rtol=tolerance)
    np.testing.assert_allclose(found.covariance, peer.cov_params(), rtol=10 * tolerance)
    np.testing.assert_allclose([found.aic, found.bic], [peer.aic, peer.bic], rtol=tolerance)
    ends = [list(map(float, row[3:5])) for row in found.summary(0.9).rows[1:]]
    np.testing.assert_allclose(ends, peer.conf_int(0.1), rtol=1e-4)


@pytest.mark.parametrize(("covariance", "kind"), [("hessian", "nonrobust"), ("robust", "HC0")])
def test_least_squares_counts_what_is_observed(covariance, kind):
    """Missing values do not count, and an observation at the origin does, though nothing in it can move."""
    x, y = X[:30].copy(), Y[:30].copy()
    y[[3, 9]], x[0], y[0] = np.nan, 0, 0
    table = pd.DataFrame(x), pd.Series(y)
    found = sg.estimate(
        built(Line, "numpy"), {"w": [0, 0, 0]}, x=table[0], y=table[1], residuals="error", covariance=covariance
    )
    peer = sm.OLS(y, x, missing="drop").fit(cov_type=kind, use_t=True)
    np.testing.assert_allclose([found.params["w"], found.stderr["w"]], [peer.params, peer.bse], rtol=1e-9)
    # statsmodels does not count the variance as a parameter.
    np.testing.assert_allclose([found.observations, found.aic], [28, peer.aic + 2])
    np.testing.assert_allclose([float(row[4]) for row in found.summary().rows[1:]], peer.conf_int()[:, 1], rtol=1e-5)


@pytest.mark.parametrize("residuals", ["error", None])
def test_columns_that_all_but_coincide_keep_their_errors(residuals):
    """The Hessian's condition number is near 1e17, even when it is scaled."""
    year = np.linspace(1990, 2020, 200)
    x = np.vander(year, 4, increasing=True)
    found = sg.estimate(built(Line, "numpy"), {"w": np.zeros(4)}, x=x, y=Y, residuals=residuals)
    centred = sm.OLS(Y, np.vander(year - 2005, 4, increasing=True)).fit()
    factor = 1 if residuals else np.sqrt(3.5 / centred.scale)
    np.testing.assert_allclose(
        [found.params["w"][3], found.stderr["w"][3]], [centred.params[3], factor * centred.bse[3]], rtol=1e-5
    )


@pytest.mark.parametrize("residuals", ["error", None])
def test_a_repeated_column_takes_only_its_own_errors_away(residuals):
    x = np.column_stack([X, 0.3 * X[:, 0] - 7e3 * X[:, 1]])
    found = sg.estimate(built(Line, "numpy"), {"w": np.zeros(4)}, x=x, y=Y, residuals=residuals)
    peer = sm.OLS(Y, X).fit()
    factor = 1 if residuals else np.sqrt(3.5 / peer.scale)
    np.testing.assert_allclose(found.stderr["w"], [np.nan, np.nan, factor * peer.bse[2], np.nan])


class Decay(sg.Model, backend="numpy"):
    height, rate, y = sg.param(), sg.param(), sg.series()
    error = sg.output(y - height * (1 - sg.exp(-rate * (sg.time + 1))))
    loss = error**2


def decay(t, height, rate):
    return height * (1 - np.exp(-rate * t))


@pytest.mark.parametrize("start", [(1, 1), (1e4, 1e-4), (200, 0.3)])
def test_a_curve_through_unequal_series(start):
    times = [np.arange(1.0, 1 + steps) for steps in (9, 4, 12)]
    series = [decay(t, 210, 0.4) + 5 * np.cos(7 * t + len(t)) for t in times]
    found = sg.estimate(
        built(Decay, "numpy"), dict(zip(["height", "rate"], start, strict=True)), y=series, residuals="error"
    )
    want, covariance = curve_fit(decay, np.concatenate(times), np.concatenate(series), (200, 0.3), ftol=1e-15)
    np.testing.assert_allclose([*found.params.values()], want, rtol=1e-7)
    np.testing.assert_allclose(found.covariance, covariance, rtol=1e-5)
    assert found.observations == 25


@pytest.mark.parametrize("residuals", ["error", None])
@pytest.mark.parametrize("start", [(1, 1), (2, 0.25)])
def test_an_exact_fit_ends_at_rounding(start, residuals):
    y, start = decay(np.arange(1, 11), 2, 0.25), dict(zip(["height", "rate"], start, strict=True))
    found = sg.estimate(built(Decay, "numpy"), start, y=y, residuals=residuals)
    np.testing.assert_allclose([*found.params.values()], [2, 0.25], rtol=1e-12)
    assert found.stderr["rate"] < (1e-14 if residuals else 1)
    assert "rate" in str(found.summary())


@pytest.mark.slow
def test_a_curve_that_wants_to_be_a_line_has_no_minimum():
    y = np.arange(1, 11) + 0.01 * np.arange(1, 11) ** 2
    with pytest.raises(sg.ConvergenceError):
        sg.estimate(built(Decay, "numpy"), {"height": 20, "rate": 0.1}, y=y, residuals="error")


@pytest.mark.parametrize("options", [{"residuals": "error"}, {"covariance": "robust"}])
def test_as_many_observations_as_parameters_give_no_errors(options):
    found = sg.estimate(built(Line, "numpy"), {"w": np.zeros(3)}, x=X[:3], y=Y[:3], **options)
    assert set(found.reasons.values()) == {"too few observations"} and np.isnan(found.covariance).all()


def test_a_false_claim_of_residuals_is_refused():
    class Ridge(sg.Model, backend="numpy"):
        w, x, y = sg.param(3), sg.data(3), sg.data()
        error = sg.output(y - x @ w)
        loss, penalty = error**2, 1e-3 * sg.sum(w**2)

    for module, name in ((sg.compile(Ridge), "error"), (built(Line, "numpy"), "fit")):
        with pytest.raises(ValueError, match="and it is not"):
            sg.estimate(module, {"w": np.zeros(3)}, x=X, y=Y, residuals=name)
    with pytest.raises(ValueError, match="has error, fit"):
        sg.estimate(module, {"w": np.zeros(3)}, x=X, y=Y, residuals="loss")


def test_a_filter_in_any_units_with_some_parameters_held():
    y = np.cumsum(Y[:100]) + 8 * X[:100, 2]
    y[[5, 6]] = np.nan
    module = built(Kalman)
    plain, scaled = (sg.estimate(module, module.init(), y=unit * y) for unit in (1, 1e4))
    np.testing.assert_allclose([*scaled.params.values()], 1e8 * np.array([*plain.params.values()]), rtol=1e-7)
    np.testing.assert_allclose(scaled.covariance, 1e16 * plain.covariance, rtol=1e-5)
    # The first observation only sets the level.
    assert plain.observations == 97
    held = sg.estimate(module, {"r": plain.params["r"], "q": 1}, wrt="q", y=y)
    assert (held.params["r"], list(held.stderr)) == (plain.params["r"], ["q"])
    assert held.params["q"] == pytest.approx(plain.params["q"], rel=1e-7)


def test_a_term_that_no_parameter_moves_is_an_observation_unless_it_is_masked(backend):
    class Logit(sg.Model):
        b, x, y, seen = sg.param(), sg.data(), sg.data(), sg.data()
        loss = seen * (sg.softplus(b * x) - y * b * x)

    x, y, seen = np.arange(200) % 2, Y[:200] > 0, np.arange(200) % 5 > 0
    found = sg.estimate(built(Logit, backend), {"b": 0}, x=x, y=y, seen=seen)
    assert (found.observations, found.bic) == (160, pytest.approx(2 * found.loss + np.log(160)))


def test_the_first_step_counts_though_only_the_data_set_its_variance():
    class Arch(sg.Model, backend="numpy"):
        omega, r, variance = sg.param(lower=1e-6), sg.series(), sg.state()
        variance.init, variance.next = sg.mean_over_time(r**2), omega + r**2 / 10
        loss = sg.log(variance) + r**2 / variance

    assert sg.estimate(sg.compile(Arch), {"omega": 1}, r=[Y[:30], Y[30:50]]).observations == 50


def test_held_parameters_leave_the_count_alone_and_any_spelling_finds_its_reason():
    class Groups(sg.Model, backend="numpy"):
        ℓ, other, y = sg.param(lower=9), sg.param(), sg.series()
        loss = sg.where(sg.time >= 10, 0, (y - sg.where(sg.time < 3, ℓ, other)) ** 2)

    found = sg.estimate(sg.compile(Groups), {"ℓ": 10, "other": 0}, wrt="ℓ", y=Y)
    assert (found.observations, found.reasons) == (10, {"ℓ": "on a bound"})
    assert "on a bound" in str(found.summary())


def test_the_summary_keeps_names_as_text_and_survives_a_pickle():
    class Odd(sg.Model, backend="numpy"):
        parts = {"<b>$a$": sg.param(lower=1)}
        loss = parts["<b>$a$"] ** 2

    found = pickle.loads(pickle.dumps(sg.estimate(sg.compile(Odd), {"parts.<b>$a$": 3})))
    assert "on a bound" in str(found.summary()) and "parts.<b>$a$" in str(found.summary())
    assert "<b>" not in found._repr_html_() and "$a$" not in found._repr_html_()
    error = pickle.loads(pickle.dumps(sg.ConvergenceError("why", {"a": 1}, 2.0)))
    assert (str(error), error.params, error.loss) == ("why", {"a": 1}, 2.0)


def test_it_steps_back_from_values_that_the_module_refuses():
    class Looked(sg.Model, backend="numpy"):
        a, table = sg.param(), sg.data(2)
        loss = sg.sqrt(1 + (a - 1) ** 2) + table[sg.where(a < 0, 5, 0)]

    module = sg.compile(Looked)
    assert sg.estimate(module, {"a": 30}, table=[0, 0]).params["a"] == pytest.approx(1)
    with pytest.raises(ValueError, match="table"):
        sg.estimate(module, {"a": -1}, table=[0, 0])


def test_mistakes_are_named():
    garch = built(Garch, "numpy")
    with pytest.raises(sg.ConvergenceError, match="y holds NaN"):
        sg.estimate(garch, garch.init(), y=[1, np.nan, 2])
    with pytest.raises(ValueError, match="beta is not"):
        sg.estimate(garch, garch.init() | {"beta": np.nan}, y=Y)
    with pytest.raises(ValueError, match="covariance must be"):
        sg.estimate(garch, garch.init(), y=Y, covariance="sandwich")
    with pytest.raises(TypeError, match="generated module"):
        sg.estimate(Garch, garch.init(), y=Y)


def test_noisy_losses_are_refused():
    class Drawn(sg.Model, backend="numpy"):
        a = sg.param()
        loss = sg.cos(sg.normal(a, std=1))

    class Dropped(sg.Model, backend="numpy"):
        a = sg.param()
        loss = (sg.dropout(a, 0.5) - 1) ** 2

    with pytest.raises(TypeError, match="is sampled"):
        sg.estimate(sg.compile(Drawn), {"a": 0}, samples=9)
    with pytest.raises(TypeError, match="training=False"):
        sg.estimate(dropped := sg.compile(Dropped), {"a": 0}, training=True)
    assert sg.estimate(dropped, {"a": 0}, training=False).params["a"] == pytest.approx(1)


def test_an_interrupt_holds_the_best_point(monkeypatch):
    module, calls = built(Poisson, "numpy", "float32"), iter(range(8))
    run = module.INTERFACE.run

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return run(*arguments)

    monkeypatch.setattr(module.INTERFACE, "run", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        sg.estimate(module, {"w": [0, 0, 0]}, x=X, y=COUNTS)
    monkeypatch.undo()
    losses = [module.forward(params, x=X, y=COUNTS).loss for params in (caught.value.params, {"w": [0, 0, 0]})]
    assert losses[0] < losses[1]


def test_intervals_from_few_clusters_have_few_degrees_of_freedom():
    class Panel(sg.Model, backend="numpy"):
        w, x, y = sg.param(3), sg.series(3), sg.series()
        error = sg.output(y - x @ w)
        loss = sg.sum_over_time(error**2)

    x, y = X[:60].reshape(6, 10, 3), Y[:60].reshape(6, 10)
    found = sg.estimate(sg.compile(Panel), {"w": [0, 0, 0]}, x=x, y=y, residuals="error", covariance="robust")
    clusters = {"groups": np.arange(60) // 10, "use_correction": False}
    peer = sm.OLS(Y[:60], X[:60]).fit(cov_type="cluster", cov_kwds=clusters, use_t=True)
    ends = [list(map(float, row[3:5])) for row in found.summary().rows[1:]]
    np.testing.assert_allclose(ends, peer.conf_int(), rtol=1e-5)
