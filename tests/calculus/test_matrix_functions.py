"""Matrix functions of stacks in the other parts of the calculus: choices, draws, SDEs, metrics and the printed page."""

import numpy as np
import pytest
import scipy.linalg
from modules import built

import symgrad as sg
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.calculus.expand import expand

A = np.array([[0.1, 0.2], [0, -0.3]])


def operations_of(model):
    return {node.op.name for node in derive_entry_points(model.__specification__).entry_points["gradient"].order()}


def test_a_singular_matrix_that_is_left_out_of_a_stack_has_no_slope():
    class Chosen(sg.Model):
        T, x, seen = sg.param(2, 2, 2), sg.data(2), sg.data(2)
        squares = sg.sum(sg.solve(T, x) ** 2 + sg.solve(sg.cholesky(T), x) ** 2, axis=1)
        loss = sg.sum(sg.where(seen == 1, squares + sg.logdet(T) + sg.sum(sg.inv(T), axis=(1, 2)), 0))

    x = np.array([1.0, 2])
    found = built(Chosen, "numpy").gradient({"T": [np.eye(2), np.zeros((2, 2))]}, x=x, seen=[1, 0]).grad["T"]
    np.testing.assert_allclose(found, [np.eye(2) - 1 - 3 * np.outer(x, x), np.zeros((2, 2))])


def test_a_likelihood_written_with_the_factor_needs_no_adjoint_of_it():
    class Likelihood(sg.Model):
        C, b = sg.param(2, 2), sg.param(2)
        L = sg.cholesky(C)
        white = sg.solve(L, b)
        loss = sg.sqrt(white @ white) + sg.sum(sg.log(sg.diag(L))) + sg.sum(sg.solve(L.T, white))

    assert "cholesky" not in operations_of(Likelihood)
    module = built(Likelihood, "numpy")
    # The symmetric part is twice the identity, and a norm has the slope 0 at 0.
    found = module.gradient({"C": [[2, 1], [-1, 2]], "b": [0, 0]})
    np.testing.assert_allclose([found.loss, *found.grad["b"]], [np.log(2), 0.5, 0.5])
    np.testing.assert_allclose(found.grad["C"], np.eye(2) / 4)
    assert np.isnan(module.gradient({"C": -np.eye(2), "b": [1, 1]}).loss)


@pytest.mark.parametrize(("matrix", "solves"), [("R @ R.T + sg.eye(3)", 1), ("(R + R.T) / 2", 1), ("R @ R", 2)])
def test_a_quadratic_form_needs_no_inverse_and_one_solve_if_it_is_symmetric(matrix, solves):
    class Form(sg.Model):
        R, b = sg.param(3, 3), sg.param(3)
        loss = sg.sin(b @ (sg.inv(eval(matrix, {"sg": sg, "R": R})) @ b))

    nodes = expand(derive_entry_points(Form.__specification__).entry_points["gradient"]).order()
    assert [node.op.name for node in nodes if "factor" in node.op.name] == ["factors", *["factored_solve"] * solves]
    sg.derive(Form)


@pytest.mark.parametrize("estimator", ["reparam", "price"])
def test_a_draw_whose_covariance_is_an_exponential_and_that_moves_a_stack(estimator):
    class Drawn(sg.Model):
        A, T = sg.param(2, 2), sg.param(3, 2, 2)
        x = sg.normal(sg.zeros(2), cov=sg.expm(A + A.T), estimator=estimator)
        L = sg.cholesky(T @ T.mT + sg.outer(x, x))
        loss = sg.sum(L**2) + sg.sum(sg.solve(T, x) ** 2)

    scales = np.array([1, 2, 4])
    found = built(Drawn, "numpy").gradient({"A": A, "T": scales[:, None, None] * np.eye(2)}, samples=20_000, seed=0)
    # Both terms are multiples of |x|², whose mean is the trace of the covariance.
    wanted = (3 + (1 / scales**2).sum()) * 2 * scipy.linalg.expm(A + A.T)
    np.testing.assert_allclose(found.grad["A"], wanted, atol=0.3)


def test_a_metric_may_be_the_inverse_or_the_exponential_of_a_symmetric_matrix():
    class Flat(sg.Model):
        A, x, dW = sg.param(2, 2), sg.state(2), sg.wiener(2)
        x.d = sg.Metric(x, sg.inv(sg.expm(A + A.T))).brownian(dW)
        loss = sg.sum(x.final**2)

    found = built(Flat, "numpy").gradient({"A": A}, duration=1, steps=2, samples=20_000, seed=0)
    np.testing.assert_allclose(found.grad["A"], 2 * scipy.linalg.expm(A + A.T), atol=0.08)
    with pytest.raises(sg.ModelError, match="symmetric"):

        class Skewed(sg.Model):
            A, x, dW = sg.param(2, 2), sg.state(2), sg.wiener(2)
            x.d = sg.Metric(x, sg.expm(A)).brownian(dW)


def test_the_page_names_the_matrix_functions():
    class Page(sg.Model):
        A, T, b = sg.param(2, 2), sg.param(3, 2, 2), sg.param(2)
        white = sg.solve(sg.cholesky(A), b)
        loss = white @ white + sg.sum(sg.expm(A) @ sg.inv(A)) + sg.sum(sg.diag(sg.inv(sg.tril(T))))

    page = str(sg.derive(Page))
    for text in ["bᵀ·sym(A)⁻¹·b", "A⁻¹", "expm(A)", "expm_derivative(Aᵀ, ", "inv(tril(T))", "diag("]:
        assert text in page


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sg.solve(T, B)", ["(4, 2, 2) and (4, 2)", "b[..., None]"]),
        ("sg.solve(T, sg.ones(3, 2, 2))", ["(4, 2, 2) and (3, 2, 2)", "broadcast"]),
        ("sg.solve(T, 1)", ["(4, 2, 2) and ()"]),
        ("sg.expm(B)", ["`sg.expm`", "(4, 2)"]),
        ("sg.inv(B[0])", ["`sg.inv`", "(2,)"]),
    ],
)
def test_a_wrong_shape_is_refused(line, words):
    with pytest.raises(sg.ModelError) as caught:

        class Wrong(sg.Model):
            T, B = sg.param(4, 2, 2), sg.param(4, 2)
            loss = sg.sum(eval(line, {"sg": sg, "T": T, "B": B}))

    assert [word for word in words if word not in str(caught.value)] == []
