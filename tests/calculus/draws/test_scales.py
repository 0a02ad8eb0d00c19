"""Every form of scale, with every estimator, against closed forms."""

import numpy as np
import pytest
from expectations import assert_agrees, compiled, estimated, scalar, with_slopes

import symgrad as sg
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.ir.types import Level
from symgrad.language.model import specification_of

MEAN, A = np.array([0.3, -0.5, 0.2]), np.array([0.5, -0.4, 0.7])
ROOT = np.array([[1.0, 0.3, -0.2, 0.4], [0.2, -0.9, 0.1, 0.0], [-0.4, 0.5, 0.8, 0.3]])
#: Each case's keyword, its values S and u, and the covariance that they mean.
SCALES = {
    "std": ("std", np.array([0.8, -1.2, 0.6]), lambda S, u: np.diag(S**2)),
    "one std": ("std", np.array(0.8), lambda S, u: S**2 * np.eye(3)),
    "var": ("var", np.array([0.8, 1.2, 0.6]), lambda S, u: np.diag(S)),
    "cov": ("cov", ROOT @ ROOT.T, lambda S, u: (S + S.T) / 2),
    "factor": ("factor", ROOT[:, :3], lambda S, u: S @ S.T),
    "wide factor": ("factor", ROOT, lambda S, u: S @ S.T),
    "precision": ("precision", np.array([0.8, 1.2, 2.0]), lambda S, u: np.linalg.inv(np.diag(S) + np.outer(u, u))),
}


def model_of(case, estimator, term, declare=sg.param):
    form, values, _ = SCALES[case]

    class Scaled(sg.Model):
        K = sg.size()
        mu, a, u = sg.param(K), sg.param(K), sg.param(K)
        S = declare(*[K, K + 1 if values.shape == (3, 4) else K][: values.ndim])
        xi = sg.normal(mu, estimator=estimator, **{form: (S, u) if form == "precision" else S})
        loss = term(xi, a)

    return Scaled


def values_of(case):
    return {"mu": MEAN, "a": A, "S": SCALES[case][1], "u": np.array([0.9, -0.6, 0.4])}


def wave_and_squares(xi, a):
    return sg.cos(a @ xi) + sg.sum(xi**2) * 0.25


def its_mean(case):
    def mean(mu, a, S, u):
        C = SCALES[case][2](S, u)
        return np.cos(a @ mu) * np.exp(-a @ C @ a / 2) + (mu @ mu + np.trace(C)) / 4

    return with_slopes(mean, values_of(case))


@pytest.mark.parametrize("estimator", ["reparam", "price", "score", "exact", "quadrature"])
@pytest.mark.parametrize("case", SCALES)
def test_every_scale_with_every_estimator(case, estimator):
    result = estimated(model_of(case, estimator, wave_and_squares), values_of(case), estimator)
    assert_agrees(result, its_mean(case))


@pytest.mark.parametrize(("case", "estimator"), [("cov", "score"), ("precision", "price"), ("factor", "quadrature")])
def test_in_machine_code(case, estimator):
    result = estimated(model_of(case, estimator, wave_and_squares), values_of(case), estimator, backend="numba")
    assert_agrees(result, its_mean(case))


@pytest.mark.parametrize(("case", "estimator"), [("cov", "score"), ("factor", "price")])
def test_a_scale_for_each_example(case, estimator):
    model, values = model_of(case, estimator, wave_and_squares, sg.data), values_of(case)
    assert_agrees(estimated(model, values, S=values["S"], wrt=tuple(values), samples=40_000), its_mean(case))


@pytest.mark.parametrize("case", SCALES)
def test_kl_needs_no_samples(case):
    def divergence(mu, a, S, u):
        C = SCALES[case][2](S, u)
        return (np.trace(C) - np.linalg.slogdet(C)[1] + mu @ mu - 3) / 2

    result = compiled(model_of(case, "auto", lambda xi, a: sg.kl(xi))).gradient(values_of(case))
    assert_agrees(result, with_slopes(divergence, values_of(case)))


def test_kl_of_a_log_scale_does_not_underflow():
    class Narrow(sg.Model):
        s = sg.param()
        xi = sg.normal(0, std=sg.exp(s))
        loss = sg.kl(xi)

    assert_agrees(compiled(Narrow).gradient({"s": -800.0}), {"loss": 799.5, "s": -1.0})


def nodes_of(model):
    return derive_entry_points(specification_of(model)).entry_points["gradient"].order()


@pytest.mark.parametrize("estimator", ["reparam", "price", "score"])
def test_rank_one_precision_forms_no_matrix(estimator):
    model = model_of("precision", estimator, lambda xi, a: wave_and_squares(xi, a) + sg.kl(xi))
    assert max(node.rank for node in nodes_of(model)) == 1


@pytest.mark.parametrize("estimator", ["reparam", "price", "score"])
def test_a_shared_covariance_is_factorised_once(estimator):
    nodes = nodes_of(model_of("cov", estimator, wave_and_squares))
    factored = [node.operands[0] for node in nodes if node.op.name in ("cholesky", "solve", "inv", "logdet")]
    assert {node.level for node in [*factored, *(node for node in nodes if node.op.name == "divide")]} == {Level.CALL}


@pytest.mark.parametrize("estimator", ["auto", "price", "score", "exact", "quadrature"])
def test_a_negative_variance_names_its_draw(estimator):
    with pytest.raises(ValueError, match="xi has a negative variance"):
        estimated(scalar(sg.cos, estimator), {"mu": 0.0, "C": -1.0}, estimator, samples=8)


@pytest.mark.parametrize("estimator", ["score", "quadrature"])
def test_no_variance_is_refused_where_it_would_lose_the_slope(estimator):
    with pytest.raises(ValueError, match=r"xi has (no variance|a variance of 0)"):
        estimated(scalar(sg.cos, estimator), {"mu": 0.0, "C": 0.0}, estimator, samples=8)


def test_bad_matrices_name_their_draw():
    module = compiled(model_of("cov", "auto", wave_and_squares))
    for bad in (np.diag([1.0, -1, 1]), np.ones((3, 3)), np.triu(np.ones((3, 3))) + np.eye(3), np.eye(3) * np.nan):
        for call in (module.forward, module.gradient):
            with pytest.raises(ValueError, match="xi has a cov that is not symmetric positive definite"):
                call({**values_of("cov"), "S": bad}, samples=2)
    with pytest.raises(ValueError, match=r"xi .* d is not positive"):
        compiled(model_of("precision", "auto", lambda xi, a: sg.kl(xi))).forward({**values_of("var"), "S": -A})


def test_score_refuses_a_factor_of_low_rank():
    class Flat(sg.Model):
        R = sg.param(3, 2)
        xi = sg.normal(0, factor=R, estimator="score")
        loss = sg.sum(xi**2)

    with pytest.raises(sg.ModelError, match="xi has no variance in some direction"):
        compiled(Flat)


@pytest.mark.parametrize("form", ["factor", "cov"])
def test_score_refuses_a_singular_law_whatever_the_rounding(form):
    class Singular(sg.Model):
        R = sg.param(2, 2)
        xi = sg.normal(0, **{form: R}, estimator="score")
        loss = sg.sign(xi[0] - 1)

    module = compiled(Singular)
    for u, v in np.random.default_rng(0).random((40, 2, 2)):
        with pytest.raises(ValueError, match=r"xi has (no variance|a cov that is not)"):
            module.gradient({"R": np.outer(u, v if form == "factor" else u)}, samples=4)
    assert np.isfinite(module.gradient({"R": np.diag([1e9, 1e-9])}, samples=4).grad["R"]).all()
