"""One interpreter gives the same values in every kind of number."""

import numpy as np
import pytest
import sympy

from symgrad.ir import INPUT, STATE, Equations, Interpreter, Level, Operation, Point, Recurrence, Role, Symbols, graph
from symgrad.ir.operations import timeline
from symgrad.ir.operations.elementwise import add, multiply
from symgrad.proofs.numerical.floats import Floats
from symgrad.proofs.numerical.precise import Precise

PAIR = (sympy.S(2),)
LENGTHS = (2, 0, 4, 1)


def recursion(backward):
    start, x = INPUT(Role.DATA, "start", PAIR, Level.ROW), INPUT(Role.SERIES, "x", PAIR, Level.STEP)
    h = STATE(Role.STATE, "h", PAIR, Level.STEP)
    leaving = add(multiply(start, h), x)
    results = {"path": leaving, "final": timeline.final(h), "peak": timeline.peak(leaving)}
    results |= {"first": timeline.first(h), "total": timeline.total(leaving, Level.STEP, Level.CALL)}
    return Equations(results, {h: Recurrence(start, leaving, backward)})


def by_hand(start, x, backward):
    path, final, peak, first = np.zeros(x.shape), start.copy(), np.zeros(start.shape), np.zeros(start.shape)
    for row, length in enumerate(LENGTHS):
        for step in range(length)[:: -1 if backward else 1]:
            if step == 0:
                first[row] = final[row]
            path[row, step] = final[row] = start[row] * final[row] + x[row, step]
        peak[row] = path[row, :length].max(0, initial=-np.inf)
    return {"path": path, "final": final, "peak": peak, "first": first, "total": path.sum((0, 1))}


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("kind", [Floats, Precise, Symbols])
def test_ragged_rows_run_either_way_and_padding_is_not_read(kind, backward):
    rng = np.random.default_rng(0)
    start, x = rng.normal(size=(4, 2)), rng.normal(size=(4, 4, 2))
    x[np.arange(4) >= np.array(LENGTHS)[:, None]] = np.nan
    equations = recursion(backward)
    evaluation = Interpreter(equations, kind).run(Point({}, LENGTHS, {"start": start, "x": x}))
    for key, expected in by_hand(start, x, backward).items():
        np.testing.assert_allclose(evaluation.array(equations.results[key]).astype(float), expected, rtol=1e-13)


def test_each_variant_is_a_run_of_its_own():
    rng = np.random.default_rng(1)
    start, variants = rng.normal(size=(4, 2)), rng.normal(size=(4, 4, 2, 3))
    equations = recursion(backward=True)
    evaluation = Interpreter(equations, Floats).run(Point({}, LENGTHS, {"start": start}), variants={"x": variants})
    for k in range(3):
        final = evaluation.value(equations.results["final"])[..., k].T
        np.testing.assert_allclose(final, by_hand(start, variants[..., k], True)["final"])


def test_an_operation_with_no_meaning_raises(monkeypatch):
    class Unknown(Operation):
        def shape(self, x):
            return x.shape

    monkeypatch.setattr(graph, "OPERATIONS", {})
    node = Unknown("unknown").build([INPUT(Role.PARAM, "a", (), Level.CALL)])
    with pytest.raises(NotImplementedError, match="unknown has no meaning"):
        Interpreter(Equations({"": node}), Floats).run(Point({}, (), {"a": 1.0}))
