"""The ranges and facts that continuity is proved from, against the functions themselves."""

import mpmath
import numpy as np
import pytest
import sympy as sp

import symgrad as sg
from symgrad.calculus.analysis.ranges import Ranges
from symgrad.ir.graph import INPUT
from symgrad.ir.operations.elementwise import ELEMENTWISE, STRUCTURAL, spelt_out, x
from symgrad.ir.types import Level, Role
from symgrad.language.model import specification_of

UNARY = [
    sg.exp,
    sg.tanh,
    sg.sigmoid,
    sg.softplus,
    sg.sin,
    sg.cosh,
    sg.atan,
    sg.erfc,
    sg.relu,
    sg.sign,
    sg.sqrt,
    sg.log,
    abs,
]
UNARY += [lambda a: a**2, lambda a: a**3, lambda a: a**-1, lambda a: a**1.5, lambda a: 1 - a, lambda a: a * a, sg.acos]
BINARY = [sg.Max, sg.Min, lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b, lambda a, b: a / b]
BINARY += [lambda a, b: sg.where(a > b, a, 2), lambda a, b: sg.sum(a) * b, lambda a, b: sg.softmax(a) + sg.max(b)]


@pytest.mark.parametrize("seed", range(4))
def test_every_value_of_a_random_model_lies_in_its_range(seed):
    rng = np.random.default_rng(seed)

    def grown(values):
        for _ in range(25):
            a, b = (values[k] for k in rng.integers(len(values), size=2))
            values.append(rng.choice(UNARY)(a) if rng.random() < 0.6 else rng.choice(BINARY)(a, b))
        return values

    class Random(sg.Model):
        u, h = sg.series(2), sg.state(2)
        h.init = 1
        values = grown([u, h])
        h.next = sg.tanh(values[5]) ** 2 + h / 2
        everything = sg.output(sg.concat(*values))

    equations = specification_of(Random).equations
    ranges, parts = Ranges(equations), equations.results["output:everything"].operands
    # Quarters reach the ends of ranges, and ties.
    found = (
        sg.compile(Random, backend="numpy").forward({}, u=rng.integers(-8, 9, (300, 3, 2)) / 4).outputs["everything"]
    )
    assert sum(ranges.of(part).sign != 0 for part in parts) > 5
    for part, own in zip(parts, np.split(found, len(parts), axis=-1), strict=True):
        low, high, *_ = ranges.of(part)
        own = own[np.isfinite(own)]
        assert np.all((low - 1e-12 * abs(low) <= own) & (own <= high + 1e-12 * abs(high))), (part, low, high)


def test_every_function_has_facts_or_a_definition_in_those_that_do():
    operand = INPUT(Role.DATA, "u", (), Level.ROW)
    for op in ELEMENTWISE.values():
        if not op.facts and op not in STRUCTURAL and not op.is_primitive:
            node = op.build([operand] * len(op.arguments))
            assert spelt_out(node) not in (None, node), op


@pytest.mark.parametrize("op", [op for op in ELEMENTWISE.values() if op.facts], ids=str)
def test_a_function_keeps_to_its_facts(op):
    facts, f = op.facts, sp.lambdify(x, op.definition, "mpmath")
    place = sp.lambdify(x, facts.pole if facts.pole is not None else sp.S.One)
    points = [t for t in np.arange(-24, 25) / 8 if t in facts.domain and place(t) != 0]
    values = [float(mpmath.re(f(mpmath.mpf(t)))) for t in points]
    assert all(facts.values.inf <= value <= facts.values.sup for value in values)
    assert np.all(facts.trend * np.diff(values) >= 0)
    assert facts.zero is None or [t for t, value in zip(points, values, strict=True) if value == 0] == [facts.zero]
