"""Integers that a draw moves, under the estimators that take no samples: a right mean, or a refusal."""

import numpy as np
import pytest
from expectations import POINT, assert_agrees, compiled, of_a_scalar, scalar

import symgrad as sg

TABLE = np.array([1.0, -2.0, 0.5])


def table(i):
    return sg.stack(list(TABLE))[i]


@pytest.mark.parametrize(
    "f",
    [
        lambda x: table(sg.where(x > 0, 1, 0)),
        lambda x: sg.stack([x, -x])[sg.argmin(sg.stack([x, 1]))],
        lambda x: sg.where((x * TABLE > 1)[sg.where(x > 0, 1, 0)], 1, 0),
    ],
)
def test_exact_refuses_an_index_that_its_draw_moves(f):
    with pytest.raises(sg.ModelError, match="takes an index that the draw moves"):
        compiled(scalar(f, "exact"))


def test_exact_takes_a_clip():
    model = scalar(lambda x: x * sg.clip(x, -1, 1) + sg.where(sg.Max(x, -1) < 0, 2, 0), "exact")
    want = of_a_scalar(lambda x: x * np.clip(x, -1, 1) + 2 * (x < 0))
    assert_agrees(compiled(model).gradient(POINT), want)


def test_quadrature_cuts_its_rule_where_an_integer_changes():
    def f(x):
        spike = sg.argmax(sg.stack([(x - 0.377) ** 2, 1e-6]))
        return 1000 * spike + table(sg.where(x > 1, 7, 3) // 2 % 3)

    want = of_a_scalar(lambda x: 1000 * (abs(x - 0.377) < 1e-3) + TABLE[int(x <= 1)], breaks=(0.376, 0.378, 1))
    assert_agrees(compiled(scalar(f, "quadrature")).gradient(POINT), want, tolerance=1e-6)


@pytest.mark.parametrize("estimator", ["exact", "quadrature"])
def test_an_index_is_checked_wherever_some_value_of_the_draw_would_use_it(estimator):
    class Guarded(sg.Model):
        mu, C, i = sg.param(), sg.param(), sg.data(index=5)
        xi = sg.normal(mu, var=C, estimator=estimator)
        loss = sg.where((xi > 1) & (i > 0), table(i - 1), 0)

    module = compiled(Guarded)
    assert_agrees(module.gradient(POINT, i=[0, 2]), of_a_scalar(lambda x: TABLE[1] * (x > 1)))
    with pytest.raises(ValueError, match=r"outside range\(3\)"):
        module.gradient(POINT, i=4)
    with pytest.raises(sg.ModelError, match="a draw may take this index out of range"):
        compiled(scalar(lambda x: table(sg.where(x > 9, 5, 0)), estimator))
