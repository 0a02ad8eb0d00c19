"""The bounds hold, for each operation of the language."""

import numpy as np
import pytest
import sympy

from symgrad.densities.enclosures import Enclosures
from symgrad.ir.operations.elementwise import ELEMENTWISE, Logical

t = sympy.Symbol("t", real=True)


@pytest.mark.parametrize("name", sorted(ELEMENTWISE.keys() - {"isnan", "poisson_quantile"}))
def test_values_and_slopes_stay_within_their_bounds(name):
    op, generator = ELEMENTWISE[name], np.random.default_rng(0)
    operands = [t**2 - 2 * t + sympy.sin(3 * t), 1 - t / 2, t**-3]
    if name == "where" or name.startswith("logical"):
        operands[:2] = sympy.Piecewise((1, t > 0), (0, True)), sympy.Piecewise((1, t < 1), (0, True))
    symbols = sympy.symbols("a b c", real=True)
    formula = op.definition.xreplace(dict(zip(op.arguments, symbols, strict=False)))
    formula = sympy.Piecewise((1, formula), (0, True)) if isinstance(op, Logical) else formula
    starts, lengths = generator.uniform(-2, 3, 300), 10 ** generator.uniform(-3, 0.5, 300)
    lines = list(zip(symbols, operands, strict=True))
    found = Enclosures({}, lines, (t, np.stack([starts, starts + lengths]))).of(formula)

    times = starts + lengths * np.linspace(0, 1, 50)[:, None]
    with np.errstate(all="ignore"):
        values = sympy.lambdify(symbols, formula, "scipy")(*sympy.lambdify(t, operands, "scipy")(times))
        slopes, slack = np.diff(values, axis=0) / np.diff(times, axis=0), 1e-7 * (1 + abs(values).max(0))
    np.testing.assert_allclose(Enclosures({t: times}, lines).of(formula).ends, values, rtol=1e-9, atol=1e-12)
    assert np.isfinite(found.value.width).mean() > 0.15
    for seen, bounds, room in ((values, found.value, slack), (slopes, found.slope, 1e3 * slack)):
        assert not ((seen < bounds.low - room) | (seen > bounds.high + room)).any()
