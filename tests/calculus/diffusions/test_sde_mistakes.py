"""Each mistake in an SDE or a metric is a ModelError at its line."""

import pytest
import sympy as sp

import symgrad as sg
from symgrad.calculus.diffusions import milstein, systems
from symgrad.proofs.derivation import model_latex
from symgrad.proofs.rules import rule_claims

HEAD = """
class Wrong(sg.Model, scheme={scheme!r}):
    D = sg.size(); a, S = sg.param(), sg.param(D, D); u = sg.series()
    x, y, dW, dB = sg.state(), sg.state(), sg.wiener(2), sg.wiener(stratonovich=True); dt = sg.dt
"""
REST = "x.d = dW[0]; y.d = dt; "
ROUND = "[[1, 0], [0, x**2]]"
MISTAKES = {
    "x.d = a": "linear in `dt` and `dW`",
    "x.d = a * dt + x": "linear",
    "x.d = dW[0] ** 2": "linear",
    "x.d = dW[0] * dt": "linear",
    "x.d = dW @ dW": "linear",
    "x.d = sp.sqrt(dt) * dB": "linear",
    "x.d = a / dt": "linear",
    "x.d = sg.where(dB > 0, dt, 0)": "linear",
    "x.d = sg.Max(dB, 0)": "linear",
    "x.d = dW": "shape",
    "x.d = dt; x.next = x": "`.d` is already set",
    "x.next = x; x.d = dt": "`.next` is already set",
    "x.d = dt; y.d = x.next * dt": "future",
    "x.init = dt": "constant in time",
    "x.d = dt; y.next = y + dB": "only by a state's `.d`",
    "x.d = dt; y.d = sg.sum_over_time(dB) * dt": "only by a state's `.d`",
    "x.d = dB; y.d = x.final * dB": "later increments",
    REST + "loss = x * dB": "only by a state's `.d`",
    REST + "loss = x**2": "factor `dt`",
    REST + "loss = x**2 * dt + a": "factor `dt`",
    REST + "loss = (x - sg.first(u)) ** 2": "factor `dt`",
    REST + "loss = x.final * sp.exp(-a * sg.steps * dt)": "sum_over_time",
    REST + "loss = x * dt + x.final": "sum_over_time",
    REST + "loss = sg.where(u > 0, u + x.final, 0)": "sum_over_time",
    REST + "penalty = a**2": "call it `loss`",
    REST + "z = sg.output(sg.grad(x.next**2, x))": "the step of an SDE",
    "n = len(dW)": r"\.shape",
    "dZ = sg.wiener(estimator='price')": "no estimator",
    "dZ = sg.wiener(stratonovich='no')": "True or False",
    "x.d = sg.sign(x) * dB; y.d = dt": "through a `sign`",
    "x.d = sg.stop_gradient(x) * dB; y.d = dt": "through a `stop_gradient`",
    REST + "v, dZ = sg.state(D), sg.wiener(D, stratonovich=True); v.d = v * (S @ dZ)": "--size D",
    "milstein: x.d = y * dW[0]; y.d = dW[1]": "commutes",
    "milstein: x.d = dW[0] + x * dB; y.d = dt": "commutes",
    f"milstein: x.d, y.d = sg.Metric([x, y], {ROUND}).brownian(dW)": "commutes",
    "milstein: " + REST + "v, dZ = sg.state(D), sg.wiener(D); v.d = sg.sum(v) * dZ": "commutes",
    "g = sg.Metric([x, y], [[1, x], [y, 1]])": "symmetric",
    "g = sg.Metric(sp.symbols('p q'), [[1, 2], [3, 9]])": "symmetric",
    "g = sg.Metric([x, y], [[1, 2], [2, 1]])": "not positive definite",
    "g = sg.Metric([x, y], [[1, 0]])": "2 by 2",
    "g = sg.Metric([x, x], sg.eye(2))": "must differ",
    "g = sg.Metric([x, a], sg.eye(2))": "scalar states",
    "g = sg.Metric([sp.Symbol('p')], [['1']])": "SymPy scalars",
    f"x.d, y.d = sg.Metric([x, y], {ROUND}).brownian(2 * dW)": "independent Wiener",
    f"x.d, y.d = sg.Metric([x, y], {ROUND}).brownian([dW[0], dW[0]])": "independent Wiener",
    f"x.d, y.d = sg.Metric([x, y], {ROUND}).brownian([dW[0], dB])": "independent Wiener",
    "x.d, y.d = sg.Metric([x, y], (2 + sg.sign(x)) * sg.eye(2)).brownian(dW)": "through a `sign`",
}


def defined(line):
    scheme, _, line = line.rpartition(": ")
    names = {"sg": sg, "sp": sp}
    exec(compile(HEAD.format(scheme=scheme or "euler") + f"    {line}", "wrong.py", "exec"), names)
    return names["Wrong"]


@pytest.mark.parametrize(("line", "words"), MISTAKES.items())
def test_a_mistake_names_its_line_and_rule(line, words):
    with pytest.raises(sg.ModelError, match=words) as raised:
        sg.derive(defined(line))
    assert raised.value.source[:2] == ("wrong.py", 5)


def test_an_sde_is_shown_as_written_and_as_stepped():
    model = defined(f"x.d, y.d = sg.Metric([x, y], {ROUND}).brownian(dW); loss = a * x * dt")
    assert r"\mathrm{dt}" in model_latex(model.__specification__)
    assert "sqrt(dt)" in str(sg.derive(model))
    assert set(sg.derive(model).rests_on.values()) == {"proved"}


@pytest.mark.parametrize(
    ("claim", "module", "name", "wrong"),
    [
        ("scheme-milstein", milstein, "halved", lambda field: field),
        ("scheme-stratonovich", systems, "is_entrywise", lambda root, x: True),
        ("scheme-euler", systems, "times", lambda a, b: a),
    ],
)
def test_a_planted_fault_fails_its_claim(monkeypatch, claim, module, name, wrong):
    assert rule_claims()[claim]().check().status == "proved"
    monkeypatch.setattr(module, name, wrong)
    assert rule_claims()[claim]().check().status == "failed"
