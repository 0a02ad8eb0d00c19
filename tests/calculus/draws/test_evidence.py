"""Breaking a formula of an estimator breaks its proof, and the derivation says which proofs a model rests on."""

import pytest
import sympy as sp
from expectations import scalar

import symgrad as sg
from symgrad.calculus.draws import closed_forms, covariances, gaussians, monomials, price, quadrature, scores
from symgrad.ir.graph import constant
from symgrad.ir.operations.elementwise import multiply
from symgrad.proofs.catalogue import CLAIMS


@pytest.mark.parametrize("name", [name for name in CLAIMS if name.startswith(("law-", "estimator-", "score"))])
def test_proved(name):
    result = CLAIMS[name].check()
    assert result.status == "proved", result.reason


@pytest.mark.parametrize("estimator", ["reparam", "price", "score", "exact", "quadrature"])
def test_the_derivation_rests_on_its_estimator(estimator):
    derivation = sg.derive(scalar(sg.cos, estimator))
    assert derivation.rests_on["law-var"] == derivation.rests_on[f"estimator-{estimator}"] == "proved"
    assert f"estimator-{estimator}" in derivation.render("latex")


METHODS = ("deviation", "precise_deviation", "variances", "times", "log_determinant", "divergence", "score")


@pytest.mark.parametrize(
    ("owner", "function", "claim"),
    [
        *((law, method, f"law-{form}") for form, law in gaussians.GAUSSIANS.items() for method in METHODS),
        (gaussians.Gaussian, "score", "estimator-score"),
        (scores, "stop_gradient", "estimator-score"),
        (gaussians.Variance, "entry_scores", "estimator-quadrature"),
        (quadrature.Quadrature, "covariance", "estimator-quadrature"),
        (price, "_second_derivative", "estimator-price"),
        (covariances.Covariances, "_of_products", "estimator-price"),
        (covariances.Covariances, "_rows_through", "estimator-price"),
        (closed_forms.ClosedForms, "_by_laplacians", "estimator-exact"),
        (monomials, "_indicator", "estimator-exact"),
    ],
)
def test_a_doubled_formula_fails_its_proof(monkeypatch, owner, function, claim):
    right = getattr(owner, function)
    monkeypatch.setattr(owner, function, lambda *arguments: (node := right(*arguments)) and multiply(2, node))
    assert "residual" in CLAIMS[claim].check().reason


def test_a_wrong_probe_fails_its_proof(monkeypatch):
    monkeypatch.setattr(price, "_probed", lambda scope, draw: (constant(0), {}))
    assert "residual" in CLAIMS["estimator-price"].check().reason


@pytest.mark.parametrize("name", closed_forms.SMOOTHED)
@pytest.mark.parametrize("change", [{closed_forms.v: 2 * closed_forms.v}, {closed_forms.m: closed_forms.m + sp.S(3)}])
def test_a_wrong_closed_form_fails_its_proof(monkeypatch, name, change):
    monkeypatch.setitem(closed_forms.SMOOTHED, name, closed_forms.SMOOTHED[name].xreplace(change))
    assert CLAIMS["estimator-exact"].check().status == "failed"
