"""Filters, whole fits, and the derivatives that standard errors need."""

from __future__ import annotations

from ..estimates.problem import Arima, Structural, Switching, Volatility
from ..harness.suite import Contender, Suite
from ..jacobians.problem import Derivative, Logistic
from ..recursions.problem import PARAMS, Recursion
from .contenders import contenders, entry

ONE_BLAS_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
DERIVATIVES = ("scores", "hessian", "hvp")


def fitters(peer: str) -> dict[str, Contender]:
    """The peer's matrices are too small for BLAS's threads, which only make it wait."""
    return contenders("estimates") | {peer: Contender(entry(f"estimates.with_{peer}:forms"), ONE_BLAS_THREAD)}


SUITES = {
    "recursions": Suite(
        "GARCH, Kalman and biquad filters, float64",
        "Model series,steps",
        [
            Recursion(model, *size)
            for model in PARAMS
            for size in [(1, 100), (1, 10**4), (1, 10**6), (1000, 100), (1000, 10**4)]
        ],
        contenders("recursions", "jax"),
    ),
    "recursions-lasting": Suite(
        "The same filters with a long memory, float64",
        "Model series,steps",
        [Recursion(model, 1, steps, is_lasting=True) for model in PARAMS for steps in (10**4, 10**6)],
        contenders("recursions", "jax"),
    ),
    "estimates-arch": Suite(
        "Whole fits with robust errors, float64",
        "Model, returns",
        [Volatility("GJR", "nasdaq"), Volatility("EGARCH", "nasdaq"), Volatility("EGARCH", "sp500")],
        fitters("arch"),
        budget=0.5,
    ),
    "estimates-statsmodels": Suite(
        "Whole fits of filters with their errors, float64",
        "Model, data",
        [
            *(Arima(*own) for own in [("turnover", 12), ("co2", 12), ("co2", 52)]),
            *map(Structural, (0, 4, 12)),
            *(Switching(*own) for own in [("sp500", 1), ("nasdaq", 5)]),
        ],
        fitters("statsmodels"),
        budget=0.5,
    ),
    "jacobians-series": Suite(
        "Scores, Hessians and their products on one series, float64",
        "Call: model series,steps",
        [Derivative(what, Recursion(model, 1, 5000)) for what in DERIVATIVES for model in PARAMS],
        contenders("jacobians", "jax"),
    ),
    "jacobians-rows": Suite(
        "Scores, Hessians and their products of a regression, float64",
        "Call: model rows,columns",
        [
            Derivative(what, Logistic(*size))
            for what in DERIVATIVES
            for size in [(100_000, 9), (10_000, 100), (3001, 317)]
        ],
        contenders("jacobians", "jax", "numpy"),
    ),
}
