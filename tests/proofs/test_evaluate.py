"""The reference interpreter, against values worked out without it."""

import math

import gmpy2
import numpy as np
import pytest
import scipy.special
import scipy.stats
import sympy

import symgrad as sg
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.ir.equations import Equations, Recurrence
from symgrad.ir.graph import INPUT, STATE, constant
from symgrad.ir.operations import elementwise, logarithms
from symgrad.ir.operations.timeline import final, sum_over_time
from symgrad.ir.points import Point
from symgrad.ir.types import Level, Role
from symgrad.proofs.numerical import precise
from symgrad.proofs.numerical.precise import evaluate

EDGES = [-math.inf, -2.5, -1.0, -0.3, 0.0, 0.3, 1.0, 2.5, math.inf, math.nan]
WITHOUT_NUMPY = {
    "scale": lambda x, y: np.where((x == 0) | (y == 0), 0, x * y),
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "loggamma": lambda x: scipy.special.gammaln(np.where(x == -math.inf, math.inf, x)),
    "digamma": lambda x: scipy.special.digamma(x),
    "trigamma": lambda x: scipy.special.polygamma(1, x),
    "tetragamma": lambda x: np.where(np.isin(x, (0, -1)), np.nan, scipy.special.polygamma(2, x)),
    "logbeta": scipy.special.betaln,
    "digamma_step": lambda x, y: scipy.special.digamma(x + y) - scipy.special.digamma(x),
    "trigamma_step": lambda x, y: scipy.special.polygamma(1, x + y) - scipy.special.polygamma(1, x),
    "erfinv": scipy.special.erfinv,
    "asinh_slope": lambda x: 1 / np.hypot(1, x),
    "sigmoid": scipy.special.expit,
    "logistic": scipy.special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "erfcx": scipy.special.erfcx,
    "erfc_hazard": lambda x: 2 / np.sqrt(np.pi) / scipy.special.erfcx(x),
    "log_erfc": lambda x: np.log(scipy.special.erfc(x)),
    "log_half_erfc": lambda x: scipy.special.log_ndtr(-np.sqrt(2) * x),
    "log_cosh": lambda x: np.log(np.cosh(x)),
    "weighted_exp": np.exp,
    "exp_odds": lambda x: np.exp(x) / (1 - np.exp(x)),
    "log1mexp": lambda x: np.log(-np.expm1(x)),
    "log_softplus": lambda x: np.log(np.logaddexp(0, x)),
    "poisson_quantile": scipy.stats.poisson.isf,
    "norm_term": np.square,
    "stop_gradient": lambda x: x,
    "surrogate": lambda x, y: x,
    "relu": lambda x: np.maximum(x, 0),
    "heaviside": lambda x: np.heaviside(x, 0.5),
}


def floats(model, lengths, sizes=None, **inputs):
    results = evaluate(model.__specification__.equations, Point(sizes or {}, lengths, inputs))
    return {key: value.astype(float) for key, value in results.items()}


@pytest.mark.parametrize("op", elementwise.ELEMENTWISE.values(), ids=str)
def test_elementwise_operations_agree_with_numpy_at_the_edges(op):
    is_finite_only = op.name in ("trigamma", "tetragamma") or isinstance(op, logarithms.Tail)
    grids = [[x for x in EDGES if math.isfinite(x) or not is_finite_only]] * len(op.arguments)
    if op is elementwise.where or op.name.startswith("logical"):
        grids = [[0.0, 1.0]] + (grids[1:] if op is elementwise.where else [[0.0, 1.0]] * (len(grids) - 1))
    if op.name in ("logbeta", "digamma_step", "trigamma_step"):
        grids = [[-2.4, -0.3, 0.7, 1.0, 2.5]] * 2
    if op.name in ("floor_divide", "remainder"):
        # These take only integers, and a guard keeps the divisor from 0.
        grids = [[-7.0, -6.0, -1.0, 0.0, 2.0, 7.0], [-3.0, -1.0, 1.0, 2.0, 9.0]]
    if op.name == "poisson_quantile":
        grids = [[1e-12, 0.01, 0.4, 0.9, 1 - 1e-9], [1e-3, 0.7, 30.0, 5000.0]]
    operands = np.meshgrid(*grids)
    with precise.precision(100):
        got = precise.function(op)(*map(precise.numbers, operands))
        want = (WITHOUT_NUMPY.get(op.name) or getattr(np, op.numpy))(*operands)
    np.testing.assert_allclose(got.astype(float), np.asarray(want, float), rtol=1e-13)


def test_constants_and_special_functions_have_the_precision_asked_for():
    one = INPUT(Role.PARAM, "one", (), Level.CALL)
    results = {"constant": constant(sympy.pi**2 / 6), "trigamma": elementwise.trigamma(one)}
    for value in evaluate(Equations(results), Point({}, (), {"one": 1.0}), bits=600).values():
        with precise.precision(700):
            assert abs(value[()] - gmpy2.const_pi() ** 2 / 6) < 2.0**-595


def test_rows_of_unequal_length_and_reductions_over_time():
    class Filter(sg.Model):
        a, y, h = sg.param(), sg.series(), sg.state()
        h.init = sg.first(y) + sg.mean_over_time(y)
        h.next = a * h + y
        path = sg.output(h.next + sg.time)
        summary = sg.output(sg.concat(h.final, sg.max_over_time(h), sg.steps))

    got = floats(Filter, (3, 1, 0), a=0.5, y=np.array([[1, 2, 3], [4, np.nan, np.nan], [np.nan] * 3]))
    np.testing.assert_array_equal(got["output:path"], [[2.5, 4.25, 6.625], [8, 0, 0], [0, 0, 0]])
    np.testing.assert_array_equal(got["output:summary"], [[4.625, 3.25, 3], [8, 8, 1], [0, -np.inf, 0]])


def test_a_backward_recurrence_reads_a_forward_one():
    y = INPUT(Role.SERIES, "y", (), Level.STEP)
    ahead, behind = (STATE(Role.STATE, name, (), Level.STEP) for name in "ab")
    recurrences = {
        ahead: Recurrence(constant(0), elementwise.add(ahead, y)),
        behind: Recurrence(sum_over_time(y), elementwise.add(elementwise.multiply(10, behind), ahead), backward=True),
    }
    got = evaluate(Equations({"b": behind, "end": final(behind)}, recurrences), Point({}, (3,), {"y": [[1, 2, 4]]}))
    assert got["b"].tolist() == [[731, 73, 7]]
    assert got["end"].tolist() == [7310]


def test_arrays_and_linear_algebra():
    class Arrays(sg.Model):
        N = sg.size()
        A, v, k = sg.param(N, N), sg.param(N), sg.data(index=N)
        solved, factor = sg.output(sg.solve(A, v)), sg.output(sg.cholesky(A))
        scalars = sg.output(sg.concat(sg.logdet(A), sg.logsumexp(A), sg.max(A), sg.mean(v), A[k] @ v))
        shares = sg.output(sg.softmax(A, axis=0) + sg.outer(v, sg.arange(N)))
        poisoned = sg.output(sg.max(sg.log(v)))

    A, v = np.array([[2, 0.5, 0.1], [0.5, 3, -1], [0.1, -1, 4]]), np.array([1.0, -2, 3])
    got = floats(Arrays, (0,), {Arrays.__specification__.sizes[0]: 3}, A=A, v=v, k=[2])
    np.testing.assert_allclose(got["output:solved"], np.linalg.solve(A, v))
    np.testing.assert_allclose(got["output:factor"], np.linalg.cholesky(A))
    want = [np.linalg.slogdet(A)[1], scipy.special.logsumexp(A), 4, v.mean(), A[2] @ v]
    np.testing.assert_allclose(got["output:scalars"], [want])
    np.testing.assert_allclose(got["output:shares"], scipy.special.softmax(A, 0) + np.outer(v, range(3)))
    assert np.isnan(got["output:poisoned"])


def test_the_pullback_of_a_filter():
    class OnePole(sg.Model):
        a, x, s = sg.param(), sg.series(), sg.state()
        s.next = a * s + x
        y = sg.output(s.next)

    inputs = {"a": 0.5, "x": [[1.0, 0, 0, 0, 0]], "start:s": [0.0], "cotangent:y": np.ones((1, 5))}
    got = evaluate(derive_entry_points(OnePole.__specification__).entry_points["pullback"], Point({}, (5,), inputs))
    assert got["grad:a"] == 3.25
    assert got["grad:x"].tolist() == [[1.9375, 1.875, 1.75, 1.5, 1]]
    assert got["grad:s"].tolist() == [0.96875]
