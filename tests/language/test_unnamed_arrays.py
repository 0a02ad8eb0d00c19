"""A SymPy function of a vector or matrix is never taken for one number, and what is sound stays allowed."""

import cProfile
import functools
import operator
import re
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import sympy
from modules import built

import symgrad as sg

V, W, WEIGHTS = np.array([0.3, -0.9, 0.6]), np.arange(9.0).reshape(3, 3) / 9, np.array([1.0, 2, 3])
NAMES = {"np": np, "scipy": scipy, "sympy": sympy, "sg": sg, "functools": functools, "operator": operator, "w": WEIGHTS}
SOURCE = """
def helper(v, W):
    t, T = sympy.tanh(v), sympy.tanh(W)
    return {in_helper}

class Example(sg.Model):
    v, W = sg.param(3), sg.param(3, 3)
    z = sg.output({in_body})
"""


def model(expression, place):
    """`t` and `T` stand for tanh of a vector and of a matrix: written out in the body, and variables in the helper."""
    spelled = re.sub(r"(?<!\.)\bT\b", "sympy.tanh(W)", re.sub(r"\bt\b", "sympy.tanh(v)", expression))
    source = SOURCE.format(in_helper=expression, in_body=spelled if place == "body" else "helper(v, W)")
    exec(source, names := dict(NAMES))
    return names["Example"]


@pytest.mark.parametrize("place", ["body", "helper"])
@pytest.mark.parametrize(
    ("expression", "fix"),
    [
        ("np.sum(t)", "sg.sum"),
        ("np.sum(a=2 * t + 1)", "sg.sum"),
        ("np.sum([t, t])", "sg.sum"),
        ("np.sum([v, v])", "sg.sum"),
        ("np.sum(sympy.Piecewise((1, v > 0), (0, True)))", "sg.sum"),
        ("np.mean(t)", "sg.mean"),
        ("np.max(t)", "sg.max"),
        ("np.dot(t, t)", "x @ y"),
        ("w.dot(t)", "x @ y"),
        ("np.linalg.norm(t)", "sg.sqrt"),
        ("np.transpose(T)", "A.T"),
        ("np.array(T).T", "[x, y]"),
        ("np.array(W).T", "[x, y]"),
        ("np.add.reduce(t)", "`sg`"),
        ("np.multiply.outer(t, t)", "sg.outer"),
        ("scipy.special.logsumexp(t)", "sg.logsumexp"),
        ("scipy.linalg.norm(t)", "sg.sqrt"),
        ("sum(t)", "sg.sum"),
        ("sum(w * t)", "sg.exp"),
        ("(t - w)[0]", "sg.exp"),
        ("sum(np.multiply(w, t))", "sg.exp"),
        ("sympy.transpose(2 * T + 1)", ".T"),
        ("T.adjoint()", ".T"),
        ("sympy.trace(T)", "sg.diag"),
        ("sympy.Matrix([t]).norm()", "`sg`"),
        ("sympy.Matrix([v]).norm()", "sg.exp"),
        ("sum(sympy.eye(3) * t)", "sg.exp"),
        ("sympy.Max(t)", "sg.max"),
        ("sympy.Min(v)", "-sg.max"),
    ],
)
def test_what_would_take_it_for_one_number_is_refused(expression, fix, place):
    with pytest.raises(sg.ModelError) as caught:
        model(expression, place)
    assert fix in caught.value.fix
    assert caught.value.source[1:] == (8 if place == "body" else 4, "z")
    assert sys.getprofile() is None


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("sum([t, t, t])", 3 * np.tanh(V)),
        ("sum(c * t for c in w)", 6 * np.tanh(V)),
        ("[c * t for c in w]", np.outer(WEIGHTS, np.tanh(V))),
        ("functools.reduce(operator.mul, [t, t, t])", np.tanh(V) ** 3),
        ("np.sum(w) * t * w[1]", 12 * np.tanh(V)),
        ("np.add(t, 1)", np.tanh(V) + 1),
        ("t * v * w", np.tanh(V) * V * WEIGHTS),
        ("sg.concat(t, np.array([1.0, 2.0]))", [*np.tanh(V), 1, 2]),
        ("np.array([sg.sum(t), v[0]])", [np.tanh(V).sum(), V[0]]),
        ("np.sum([sympy.tanh(v[0]), sympy.tanh(v[1])])", np.tanh(V[:2]).sum()),
        ("sympy.Max(*[t]) + sg.Min(*[v])", np.tanh(V) + V),
    ],
)
def test_what_is_sound_is_computed(expression, wanted):
    result = built(model(expression, "helper"), "numpy").forward({"v": V, "W": W})
    np.testing.assert_allclose(result.outputs["z"], wanted, rtol=1e-12)


def test_the_hook_is_given_up_when_the_body_fails_for_another_reason():
    with pytest.raises(ZeroDivisionError):
        model("1 / 0", "helper")
    assert sys.getprofile() is None


@pytest.mark.parametrize(("install", "installed"), [(sys.setprofile, sys.getprofile), (sys.settrace, sys.gettrace)])
def test_another_hook_sees_into_the_body_and_stays(install, installed):
    seen, before = set(), installed()

    def hook(frame, event, thing):
        seen.add(frame.f_code.co_name)

    install(hook)
    try:
        model("t", "helper")
        assert installed() is hook
        with pytest.raises(sg.ModelError):
            model("np.sum(t)", "helper")
    finally:
        install(before)
    assert "helper" in seen


def test_cprofile_goes_on_after_a_model_and_keeps_its_callers():
    def later():
        pass

    def program():
        model("t", "helper")
        later()

    with cProfile.Profile() as profile:
        program()
    (entry,) = (entry for entry in profile.getstats() if entry.code is program.__code__)
    assert later.__code__ in [callee.code for callee in entry.calls]
