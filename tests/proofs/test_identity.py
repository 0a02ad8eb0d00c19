"""`prove`, for a user's own identity."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sympy as sp
from sympy import Abs, Max, Min, Piecewise, Rational, cos, exp, log, pi, sign, sin, sqrt, tan, tanh

import symgrad as sg
from symgrad.proofs.identity.decision import decide

x, y, w = sp.symbols("x y w", real=True)
p, q = sp.symbols("p q", positive=True)
z, k, n, f = sp.Symbol("z"), sp.Symbol("k"), sp.Symbol("n", integer=True, positive=True), sp.Function("f")
unbounded = sp.Symbol("u", extended_real=True)
natural, g = sp.Symbol("m", integer=True, nonnegative=True), sp.Function("g")
TAIL = sp.Integral(exp(-k), (k, 0, sp.oo))


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [
        (1 / (1 + exp(-z)), (1 + tanh(z / 2)) / 2),
        (sp.erf(x) + sp.erfc(x), 1),
        (sin(z) ** 2 + cos(z) ** 2, 1),
        (sin(x + pi / 3), sin(x) / 2 + sqrt(3) * cos(x) / 2),
        (tan(x), sin(x) / cos(x)),
        (1 / x + 1 / y, (x + y) / (x * y)),
        (log(1 + exp(x)), Max(x, 0) + log(1 + exp(-Abs(x)))),
        (log(p * q), log(p) + log(q)),
        (Max(x, y), (x + y + Abs(x - y)) / 2),
        (Max(x, y, w), -Min(-x, -y, -w)),
        (Piecewise((x / Abs(x), sp.Ne(x, 0)), (0, True)), sign(x)),
        (sqrt(x**2 + 2 * x + 1), Abs(x + 1)),
        (2 ** (2 * x), 4**x),
        (sp.asin(x) + sp.acos(x), pi / 2),
        (sp.gamma(p + 1), p * sp.gamma(p)),
        (sp.Sum(k, (k, 1, n)), n * (n + 1) / 2),
        (sp.Derivative(x * f(x), x), f(x) + x * f(x).diff(x)),
        (sp.Derivative(sqrt(1 + x**2), x), x / sqrt(1 + x**2)),
        (sp.Derivative(z**n, z), n * z ** (n - 1)),
        (sp.Derivative(x ** (n + 1), x, 2), (n + 1) * n * x ** (n - 1)),
        (sp.Derivative(sin(x) ** n, x), n * sin(x) ** (n - 1) * cos(x)),
        (sp.Derivative(f(x) ** n, x), n * f(x) ** (n - 1) * f(x).diff(x)),
        (sp.Derivative(x**-n, x), -n * x ** (-n - 1)),
        (sp.Derivative(tan(x), x), 1 / cos(x) ** 2),
        (sp.Derivative(f(x) / g(x), x), (f(x).diff(x) * g(x) - f(x) * g(x).diff(x)) / g(x) ** 2),
        (sp.Derivative(f(g(x)) + f(x**2), x), f(g(x)).diff(x) + f(x**2).diff(x)),
        (sp.Derivative(f(x), (x, n)) * (x + 1), x * sp.Derivative(f(x), (x, n)) + sp.Derivative(f(x), (x, n))),
        (sp.UnevaluatedExpr(x) * y, x * y),
        (sp.Integral(2.0 * k, (k, 0, x)), x**2),
        (0.1 * x, x / 10),
        (sp.Float("0.1", 30) * x, x / 10),
        (Max(x, 0.5) + Min(x, 0.5), x + 0.5),
        (p**0.5 * exp(1.0 * x), sqrt(p) * exp(x)),
    ],
    ids=str,
)
def test_proved(lhs, rhs):
    assert decide(sp.S(lhs), sp.S(rhs))[0] == "proved"


@pytest.mark.parametrize(
    ("lhs", "rhs", "point"),
    [
        (sqrt(x**2), x, {x: -1}),
        (log(x * y), log(x) + log(y), {x: -1, y: -1}),
        (sqrt(x) * sqrt(y), sqrt(x * y), {x: -1, y: -1}),
        ((x**3) ** Rational(1, 3), x, {x: -1}),
        (log(exp(z)), z, {z: 4 * sp.I}),
        (Abs(z) ** 2, z**2, {z: sp.I}),
        (sp.asin(sin(x)), x, {x: 2}),
        (sin(n * pi / 2) ** 2, 1, {n: 2}),
        (sign(x) ** 2, 1, {x: 0}),
        (Max(x, 1000), 1000, {x: 1001}),
        (Piecewise((1, sp.Eq(x, Rational(22, 7))), (0, True)), 0, {x: Rational(22, 7)}),
        (1 + exp(-1000 * p), 1, {p: 1}),
        (x + Rational(1, 10**60), x, {x: 0}),
        (1, 2, {}),
        # Only one side is defined.
        ((x**2 - 137**2) / (x - 137), x + 137, {x: 137}),
        (1 / (1 + 1 / x), x / (x + 1), {x: 0}),
        (tan(x) * cos(x), sin(x), {x: pi / 2}),
        (Abs(x) / x, sign(x), {x: 0}),
        ((Abs(x) - 1) / (x - 1), Piecewise((1, x >= 0), ((-x - 1) / (x - 1), True)), {x: 1}),
        (Piecewise((x, x > 0)), x, {x: 0}),
        (sp.gamma(x + 1), x * sp.gamma(x), {x: 0}),
        (x * x ** (y - 1), x**y, {x: 0, y: 0}),
        # The pole would cancel once a float is made exact, or a derivative or an integral is carried out.
        ((x - 1.0) / (x - 1), 1, {x: 1}),
        (sp.Derivative(x**2 / 2, x) / x, 1, {x: 0}),
        (sp.Integral(2 * k, (k, 0, x)) / x**2, 1, {x: 0}),
        (sp.Derivative(x**n, x), n * x**n / x, {n: 1, x: 0}),
        ((x**2 + x) / (x * sp.gamma(x + 1)), (x + 1) / sp.gamma(x + 1), {x: 0}),
        ((sp.arg(x) + 1) ** 2 - sp.arg(x) ** 2 - 2 * sp.arg(x), 1, {x: 0}),
    ],
    ids=str,
)
def test_true_on_part_of_the_domain_is_refuted(lhs, rhs, point):
    status, _, counterexample = decide(sp.S(lhs), sp.S(rhs))
    assert (status, counterexample) == ("refuted", point)


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [
        (f(x), f(y)),
        (sp.nan, sp.nan),
        (sp.floor(p / 10**9), 0),
        (sp.Derivative(Abs(x), x), sign(x)),
        (sp.Derivative(sp.arg(x), x), 0),
        (sp.Derivative(sp.atan2(y, -p), y), -p / (p**2 + y**2)),
        (sp.Derivative(sqrt(sp.I * y - p), y), sp.I / (2 * sqrt(sp.I * y - p))),
        (sp.Integral(1, (k, 1 / x, 1 / x + 1)), 1),
        (sp.Sum(1, (k, 1, p)), p),
        (sp.Sum(1, (k, 1, n - 5)), n - 5),
        (sin(Max(z, 0)) ** 2 + cos(Max(z, 0)) ** 2, 1),
        (sin(sp.oo), cos(sp.oo)),
        ((unbounded + 1) ** 2 - unbounded**2, 2 * unbounded + 1),
        (sp.Derivative(x**natural, x), natural * x ** (natural - 1)),
        (sp.Derivative(x**n, x, 2), n * (n - 1) * x ** (n - 2)),
        (sp.Derivative(f(x) ** n, x), n * f(x) ** n * f(x).diff(x) / f(x)),
        (sp.Derivative(x + 1 / y, x), 1),
        (sp.Derivative(sp.atan(1 / x), x), -1 / (1 + x**2)),
        (sp.Sum(x**k, (k, 0, n)), (1 - x ** (n + 1)) / (1 - x)),
        (sp.Mul(sp.Limit(1 / x, x, 1), x, 1 / x, evaluate=False), sp.Limit(1 / x, x, 1)),
        (Piecewise((TAIL, x > 0), (0, True)), Piecewise((2 * TAIL, x > 0), (0, True))),
        (x**-y, x**-y * Piecewise((2, sp.Eq(x, 0)), (1, True))),
        ((sp.DiracDelta(x) + 1) ** 2 - sp.DiracDelta(x) ** 2 - 2 * sp.DiracDelta(x), 1),
        (sp.Integral(p**x, (p, 1, 2)), (2 ** (x + 1) - 1) / (x + 1)),
    ],
    ids=str,
)
def test_false_but_out_of_reach_is_not_proved(lhs, rhs):
    assert decide(sp.S(lhs), sp.S(rhs))[0] != "proved"


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [
        (sp.atan(p) + sp.atan(1 / p), pi / 2),
        (sp.floor(sin(x) ** 2 + cos(x) ** 2), 1),
        (sp.Derivative(x**natural, x), Piecewise((0, sp.Eq(natural, 0)), (natural * x ** (natural - 1), True))),
        (sp.Derivative(x**n, x, 2), Piecewise((0, sp.Eq(n, 1)), (n * (n - 1) * x ** (n - 2), True))),
        (Piecewise((1, sp.Ei(p) < sp.oo), (0, True)), 1),
        (sp.Limit(sin(x) / x, x, 0), 1),
        (TAIL, 1),
        (sp.loggamma(p), log(sp.gamma(p))),
        (sqrt(5 + 2 * sqrt(6)), sqrt(2) + sqrt(3)),
    ],
    ids=str,
)
def test_true_but_out_of_reach_is_not_refuted(lhs, rhs):
    assert decide(sp.S(lhs), sp.S(rhs))[0] != "refuted"


def test_the_verdict():
    dummy = sp.Dummy("d", real=True)
    wrong = sg.prove(sqrt(dummy**2), dummy)
    assert not wrong
    assert wrong.counterexample == {dummy: -1}
    assert repr(wrong) == "refuted at _d = -1: the left side is 1 and the right side is -1"
    assert sg.prove(log(1 + exp(x)), Max(x, 0) + log(1 + exp(-Abs(x))))


def test_what_the_user_left_unevaluated_stays_so():
    assert sg.prove(sp.Mul(x, 1 / x, evaluate=False), 1).counterexample == {x: 0}


def test_a_function_that_the_user_defined():
    class mine(sp.Function):
        pass

    assert sg.prove((mine(x) + 1) ** 2, mine(x) ** 2 + 2 * mine(x) + 1).status == "proved"


def test_the_time_limit_holds_off_the_main_thread():
    start = time.monotonic()
    with ThreadPoolExecutor() as pool:
        verdict = pool.submit(sg.prove, (x + y + w + 1) ** 900, x, timeout=1).result()
    assert (verdict.status, verdict.reason) == ("undecided", "no answer within 1 s")
    assert time.monotonic() - start < 3


@pytest.mark.parametrize(
    "bad",
    ["x + 1", None, [x], x > 0, sp.eye(2), sp.MatrixSymbol("A", 2, 2), sp.Symbol("A", commutative=False)],
    ids=str,
)
def test_only_scalar_expressions_are_taken(bad):
    with pytest.raises(TypeError, match="rhs must be a number or a scalar SymPy expression"):
        sg.prove(x, bad)


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), float("inf")])
def test_the_time_limit_is_checked(timeout):
    with pytest.raises(ValueError, match="timeout"):
        sg.prove(x, x, timeout=timeout)
