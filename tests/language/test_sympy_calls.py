"""What SymPy's functions, operators and matrices make of model values."""

import functools
import gc
import operator
import re
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import sympy as sp
from modules import built

import symgrad as sg
from symgrad.ir.points import Point
from symgrad.ir.types import Level
from symgrad.proofs.numerical.precise import evaluate

a, b, N, nan = 0.3, 0.7, 3, np.nan
v, w, W = np.array([0.3, -0.9, 0.6]), np.array([1.0, 2, 3]), np.arange(9.0).reshape(3, 3) / 9
#: A series of three steps, of which one is missing.
y = np.array([1, nan, 4])
Y, STEPS = y[:, None], np.ones(3)
x, k = sp.Symbol("x"), sp.Symbol("k", integer=True, positive=True)


class softsign(sp.Function):
    @classmethod
    def eval(cls, x):
        return x / (1 + sp.Abs(x))


def turn(angle, library=sp, matrix=sp.Matrix):
    return matrix([[library.cos(angle), -library.sin(angle)], [library.sin(angle), library.cos(angle)]])


def filled(entry):
    matrix = sp.zeros(1, 2)
    matrix[0, 1] = entry
    return matrix


turned = functools.partial(turn, library=np, matrix=np.array)
NAMES = {
    "np": np,
    "scipy": scipy,
    "sp": sp,
    "sg": sg,
    "functools": functools,
    "operator": operator,
    "Matrix": sp.Matrix,
}
NAMES |= {"w": w, "x": x, "k": k, "softsign": softsign, "turn": turn, "filled": filled}

VALUES = {
    # Shape and time are kept.
    "0 * sp.Abs(y)": 0 * y,
    "sp.tanh(v) ** 0": np.ones(3),
    "sp.exp(v) - sp.exp(v)": np.zeros(3),
    "sp.Mul(0, y) + sp.Add(v, -v, a)": 0 * Y + a + 0 * v,
    "sp.Pow(y, 0) + sp.Pow(1, y)": 2 * STEPS,
    "sp.sign(sp.exp(y))": np.sign(y),
    "sp.Max(y, sp.oo)": np.maximum(y, np.inf),
    "sp.Piecewise((a, y > 1), (a, True))": a * STEPS,
    "sp.Piecewise((a, True), (y, y > 1))": a * STEPS,
    "sp.legendre(0, y) + sp.im(v)": np.ones((3, 3)),
    "0 * sp.S(y)": 0 * STEPS,
    "sp.sympify(v) - sp.sympify(v)": np.zeros(3),
    "0 * sp.exp(np.array([y, a]))": np.c_[0 * y, 0 * STEPS],
    "(x - k).subs({x: y, k: y})": y - y,
    # NaN is neither below nor above.
    "sp.Piecewise((1, sp.Abs(y) < 3), (2, sp.Abs(y) >= 3), (0, True))": [1, 0, 2],
    "sp.Piecewise((a, y > 1))": [nan, nan, a],
    "sp.Or(sp.Lt(y, 3), sp.Ge(y, 3))": [1, 0, 1],
    "sp.Not(sp.Abs(y) < 3)": [0, 1, 1],
    "sp.Eq(y, y) + 2 * sp.Ne(y, y)": [1, 2, 1],
    "sp.Rel(y, sp.oo, '<')": [1, 0, 1],
    # Conditions.
    "sp.And(y > 0, v > 0, a > 0)": (Y > 0) & (v > 0),
    "(True & (y > 2)) | False": y > 2,
    "(N > 2) & (y > 2) | (N < 0)": y > 2,
    "sp.Xor(y > 2, a > 0)": [1, 1, 0],
    "sp.Implies(y > 2, a < 0) + sp.Nand(y > 2, a > 0)": [2, 2, 0],
    "sp.ITE(y > 2, True, a < 0) + sp.Equivalent(y > 2, a > 0)": [0, 0, 2],
    "(y > 2) == (a > 0)": y > 2,
    "sp.exp(y > 2) + sp.Max(y > 2, 0.5)": [1.5, 1.5, np.e + 1],
    "3 * (sp.Abs(y) == 1)": [3, 0, 0],
    "sp.Piecewise((a, N > 0), (b, True))": a,
    # Arguments of every kind.
    "sp.sqrt(w * a) + sp.cbrt(w * a) + sp.root(2, a)": np.sqrt(w * a) + np.cbrt(w * a) + 2 ** (1 / a),
    "sp.real_root(v, 3)": np.cbrt(v),
    "sp.log(w * a, 2) + sp.log(8, a)": np.log2(w * a) + np.log(8) / np.log(a),
    "sp.Pow(b=a, e=2) + sp.exp(a, evaluate=False) + sp.Eq(lhs=a, rhs=a)": a**2 + np.exp(a) + 1,
    "sp.Heaviside(y - 1) + sp.Heaviside(y - 1, 0) + sp.Heaviside(y - 1, H0=a)": [0.5 + a, nan, 3],
    "sp.Piecewise(([1, 2], a > 1), ([a, b], True))": [a, b],
    "sp.exp([a, b]) + sp.Add(*v) + sp.prod(v)": np.exp([a, b]) + v.sum() + v.prod(),
    "sp.digamma(a) + sp.atan2(0, v)": scipy.special.digamma(a) + np.arctan2(0, v),
    "sp.transpose(2 * sp.tanh(W))": 2 * np.tanh(W).T,
    # What SymPy can write in other functions.
    "sp.legendre(3, v) + sp.rf(a, 2) + sp.re(v)": scipy.special.eval_legendre(3, v) + a * (a + 1) + v,
    "softsign(v)": v / (1 + abs(v)),
    "sp.re(sp.exp(sp.I * sp.sin(a)))": np.cos(np.sin(a)),
    # A formula in SymPy's own symbols.
    "(sp.tanh(x) * x).subs(x, v)[0]": np.tanh(v[0]) * v[0],
    "sp.Lambda(x, x + sp.sin(x))(v)": v + np.sin(v),
    "sp.Sum(sp.sin(v) ** k / k, (k, 1, 2)).doit()": np.sin(v) + np.sin(v) ** 2 / 2,
    "sp.integrate(sp.exp(-x * sp.exp(a)), (x, 0, 1))": -np.expm1(-np.exp(a)) / np.exp(a),
    "sp.limit((sp.exp(x * sp.sin(a)) - 1 - x * sp.sin(a)) / x**2, x, 0)": np.sin(a) ** 2 / 2,
    "sp.simplify(sp.sin(v) * 2) + (sp.sin(a) + 1).expand()": 2 * np.sin(v) + np.sin(a) + 1,
    # Python and NumPy meet a model value.
    "sum(w * sp.tanh(v)) + (sp.tanh(v) - w)[0]": w @ np.tanh(v) + np.tanh(v[0]) - 1,
    "[c * sp.tanh(v) for c in w]": np.outer(w, np.tanh(v)),
    "functools.reduce(operator.mul, [sp.tanh(v)] * 3)": np.tanh(v) ** 3,
    "np.sum([sp.tanh(v[0]), sp.tanh(v[1])]) + np.exp(sp.sin(a))": np.tanh(v[:2]).sum() + np.exp(np.sin(a)),
    "w * sp.S(v) + sp.S(v) @ v": w * v + v @ v,
    # SymPy's matrices keep time too, and their zeros stay 0.
    "0 * Matrix([y, a])": np.zeros((3, 2)),
    "sp.zeros(1, 2) * sp.exp(y)": np.zeros((3, 1, 2)),
    "0 * sp.SparseMatrix([[y, 0]]) + sp.ImmutableMatrix([[y, 0]]) * 0": np.zeros((3, 1, 2)),
    "0 * sp.Array([y, a])": np.zeros((3, 2)),
    "(Matrix([[0, 1]]) * Matrix([y, a]))[0]": a * STEPS,
    "(Matrix([y]) - Matrix([y]))[0]": y - y,
    "Matrix([a, y]).multiply_elementwise(Matrix([1, 0]))[1]": 0 * STEPS,
    "Matrix([y])[0] ** 0 + 0 * sp.Abs(filled(y)[1])": STEPS,
    "sp.diag(y, a) ** 0": np.eye(2) * np.ones((3, 1, 1)),
    "Matrix([[a, y], [0, 1]]).det()": a * STEPS,
    "sp.Piecewise((1, Matrix([y])[0] < 3), (2, Matrix([y])[0] >= 3), (0, True))": [1, 0, 2],
    # Their algebra is SymPy's.
    "turn(a) * turn(b)": turned(a + b),
    "(np.sqrt(2) * sp.exp(a) * turn(a)) * (turn(b) / sp.exp(b))": np.sqrt(2) * np.exp(a - b) * turned(a + b),
    "(a * turn(a)) * (b * turn(b))": a * b * turned(a) * turned(b),
    "(sp.exp(a) * turn(a)).inv() @ v[:2]": np.exp(-a) * turned(-a) @ v[:2],
    "sp.Array([1, 2]) * sp.exp(a)": np.exp(a) * w[:2],
    "Matrix([[a, a, 0], [a, a, 1], [0, 1, 1]]).LUsolve(Matrix([1, 2, b]))": [1 / a + 1 - b, b - 1, 1],
    "Matrix([[a - a, 1, 0, b], [1, a, 2, 0], [0, 2, b, 1], [b, 0, 1, a]]).det()": np.linalg.det(
        [[0, 1, 0, b], [1, a, 2, 0], [0, 2, b, 1], [b, 0, 1, a]]
    ),
    "(turn(a).T * sp.diag(2, 3) * turn(a)).cholesky()": np.linalg.cholesky(turned(-a) * [2, 3] @ turned(a)),
    "Matrix([[-a, a], [b, -b]]).exp()": scipy.linalg.expm(np.array([[-a, a], [b, -b]])),
    "Matrix([a, b]).norm()": np.hypot(a, b),
    "Matrix([x**2, x * k]).jacobian([x, k]).subs({x: a, k: b})": [[2 * a, 0], [b, a]],
}

NUMBERS = [
    "sp.S(0)",
    "sp.S(1)",
    "sp.S(4)",
    "sp.S.Half",
    "sp.Float(1)",
    "sp.pi",
    "sp.oo",
    "-sp.oo",
    "sp.nan",
    "N",
    "N + 1",
]
for number in NUMBERS:
    left = np.float64(eval(number))
    with np.errstate(all="ignore"):
        signs = ("+", "-", "*", "/", "**", "<", "<=", ">", ">=", "==", "!=")
        VALUES[f"[{', '.join(f'({number}) {sign} y' for sign in signs)}]"] = np.transpose(
            [eval(f"left {sign} y") for sign in signs]
        )


def model(expression):
    class Example(sg.Model):
        N = sg.size()
        a, b, v, W, y = sg.param(), sg.param(), sg.param(3), sg.param(3, 3), sg.series()
        z = sg.output(eval(expression, NAMES | vars()))

    return Example


@pytest.mark.parametrize("expression", VALUES)
def test_value_shape_and_time(expression):
    specification = model(expression).__specification__
    point = Point({specification.sizes[0]: N}, (len(y),), {"a": a, "b": b, "v": v, "W": W, "y": y[None]})
    got = evaluate(specification.equations, point)["output:z"].astype(float)
    if specification.equations.results["output:z"].level is not Level.CALL:
        (got,) = got
    np.testing.assert_allclose(got, np.asarray(VALUES[expression], float), rtol=1e-12, atol=1e-15, strict=True)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        # Nothing takes a vector for one number.
        ("np.sum(t)", "sg.sum"),
        ("np.sum(a=2 * t + 1)", "sg.sum"),
        ("np.sum([t, t])", "sg.sum"),
        ("np.sum(sp.Piecewise((1, v > 0), (0, True)))", "sg.sum"),
        ("np.sum(sp.S(v))", "sg.sum"),
        ("np.mean(sp.tanh(x).subs(x, v))", "sg.mean"),
        ("np.max(t)", "sg.max"),
        ("w.dot(t)", "sg.sum"),
        ("np.array(sp.tanh(W)).T", "[x, y]"),
        ("np.add.reduce(t)", "operations"),
        ("scipy.special.logsumexp(t)", "sg."),
        ("scipy.linalg.norm(t)", "sg."),
        ("sp.trace(sp.tanh(W))", "sg.trace"),
        ("sp.det(W)", "sg.logdet"),
        ("Matrix([t]).norm()", "only scalar"),
        ("sp.SparseMatrix([v])", "only scalar"),
        ("sp.Array([v])", "only scalar"),
        ("filled(v)", "only scalar"),
        ("sp.Max(t)", "sg.max"),
        ("sp.Min([a, b])", "sg.min"),
        # Nor a model value for a variable.
        ("sp.limit(sp.sin(a) / a, a, 0)", "variable"),
        ("sp.integrate(sp.exp(a), (a, 0, 1))", "variable"),
        ("sp.series(sp.exp(a), a)", "variable"),
        ("sp.cos(a).subs(a, 0)", "variable"),
        ("Matrix([2 * a]).subs(a, 0)", "variable"),
        ("Matrix([sp.sin(a)]).jacobian([a])", "sg.grad"),
        # What symgrad lacks is named, even where its value would not matter.
        ("0 * sp.airyai(y)", "airyai is not"),
        ("sp.Mod(a, 2)", "take integers"),
        ("sp.DiracDelta(a)", "DiracDelta is not"),
        ("sp.LambertW(Matrix([a])[0])", "LambertW is not"),
        ("sp.hyper([1], [2], a)", "hyper is not"),
        ("sp.Function('f')(a)", "f is not"),
        ("sp.sin(Matrix([a]))", "applyfunc"),
        ("sp.exp(a) * x", "symbol x"),
        ("sp.root(a, 3, 1)", "not a real"),
        ("sp.exp(a, base=2)", "`base=`"),
        ("sp.And(a, y > 0)", "a condition is needed"),
        ("sp.Piecewise((a, N == 3), (b, True))", "Eq(a, b)"),
        ("1 if Matrix([y])[0] < 3 else 2", "sg.where"),
        ("sp.Max(a, '1 / 0')", "str"),
    ],
)
def test_what_has_no_sound_meaning_is_refused(expression, words):
    with pytest.raises(sg.ModelError, match=re.escape(words)):
        model(re.sub(r"\bt\b", "sp.tanh(v)", expression))


def test_a_term_times_zero_still_makes_the_loss_one_of_each_step(backend):
    class Ablated(sg.Model):
        s, y = sg.param(), sg.series()
        loss = sp.log(s) + 0 * sp.Abs(y)

    result = built(Ablated, backend).gradient({"s": np.e}, y=np.ones(5))
    assert (result.loss, result.grad["s"]) == pytest.approx((5, 5 / np.e))


def test_a_metric_may_be_pulled_back_with_sympys_matrices():
    def polar(metric_of):
        class Plane(sg.Model):
            r, phi = sg.state(), sg.state()
            r.init, r.next, phi.next = 2, r, phi
            drift = sg.output(sg.Metric([r, phi], metric_of(r, phi)).drift)

        return built(Plane, "numpy").forward({}, steps=1).outputs["drift"]

    def pulled_back(r, phi):
        jacobian = turn(phi) * sp.diag(1, r)
        return jacobian.T * jacobian

    for metric_of in (pulled_back, lambda r, phi: sp.diag(1, r**-2).inv(), lambda r, phi: sp.diag(1, r) ** 2):
        np.testing.assert_allclose(polar(metric_of), [[0.5, 0]], atol=1e-15)


@pytest.mark.parametrize(
    "step", [lambda z: sp.Max(sp.sin(z) * z + sp.cos(z), 0), lambda z: (turn(z) * sp.Matrix([z, z]) / 2)[0]]
)
def test_nested_calls_in_a_helper_take_linear_time(step):
    def calls(depth):
        events = []
        sp.core.cache.clear_cache()
        gc.collect()

        class Deep(sg.Model):
            a = sg.param()
            sys.setprofile(lambda frame, event, thing: events.append(event))
            try:
                loss = functools.reduce(lambda z, _: step(z), range(depth), a)
            finally:
                sys.setprofile(None)

        return len(events)

    calls(1)
    assert calls(16) < 3 * calls(8)
