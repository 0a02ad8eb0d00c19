"""What follows from an operation's facts, and what a pass does where one is missing."""

import pytest
import sympy

import symgrad as sg
from symgrad.calculus.analysis.signs import is_nonnegative, is_positive
from symgrad.ir.facts import Levels
from symgrad.ir.operations import elementwise, functions, total
from symgrad.language.conversion import as_node

u = sg.sin(sg.time)


def test_edges_and_limits_follow_from_the_domain_and_the_values():
    x = elementwise.x
    assert (functions.acosh.edge, functions.acosh.singular) == (sympy.Eq(x, 1), True)
    assert (functions.atanh.edge, functions.atanh.singular) == (sympy.Eq(x, 1) | sympy.Eq(x, -1), False)
    ops = functions.asinh, elementwise.expm1, elementwise.erfc
    assert [op.levels_off for op in ops] == [Levels.NEVER, Levels.ONCE, Levels.TWICE]
    assert [op.facts.keeps_infinity for op in ops] == [True, False, False]


@pytest.mark.parametrize(
    ("value", "sign"),
    [
        (sg.sqrt(sg.cosh(u) + u**2) / 2, "positive"),
        (sg.asinh(sg.softplus(u)), "positive"),
        (sg.acosh(u) * sg.Abs(u), "nonnegative"),
        (sg.softmax(u * sg.arange(2)), "nonnegative"),
        (sg.sum_over_time(sg.exp(u)), "nonnegative"),
        # Rounding can take these to 0.
        (1 - sg.sigmoid(u), "unknown"),
        (sg.cosh(u) - 0.5, "unknown"),
    ],
)
def test_signs_follow_from_the_ranges(value, sign):
    node = as_node(value)
    assert (is_positive(node), is_nonnegative(node)) == (sign == "positive", sign != "unknown")


@pytest.mark.parametrize(
    ("op", "fact", "function", "estimator", "words"),
    [
        (functions.erfinv, "facts", sg.erfinv, "reparam", "erfinv needs facts"),
        (functions.ceil, "gap", sg.ceil, "quadrature", "the breaks of ceil"),
        (total, "linear", sg.sum_over_time, "reparam", "the poles of total"),
    ],
)
def test_a_missing_fact_raises(monkeypatch, op, fact, function, estimator, words):
    class Lacking(sg.Model):
        mu, y = sg.param(), sg.series()
        z = sg.normal(mu, std=0.1, estimator=estimator)
        loss = function(z * y)

    monkeypatch.setattr(op, fact, None)
    with pytest.raises(NotImplementedError, match=words):
        sg.compile(Lacking, backend="numpy")
