"""Solutions of ODEs by SciPy, and differences of them."""

import itertools

import numpy as np
import pytest
from scipy.integrate import solve_ivp

#: The NumPy back end takes most of a millisecond for each substep.
ON_BOTH = pytest.mark.parametrize("backend", ["numba", pytest.param("numpy", marks=pytest.mark.slow)])


def solved(rate, start, times, method="DOP853"):
    """The states at each time after the first. It starts afresh at each, so a rate may jump there."""
    found, x = [], np.array(start, float)
    for a, b in itertools.pairwise(times):
        if b > a:

            def inside(t, z, a=a, b=b):
                return rate(np.clip(t, a + 1e-13 * (b - a), b - 1e-13 * (b - a)), z)

            x = solve_ivp(inside, (a, b), x, method, rtol=1e-13, atol=1e-15).y[:, -1]
        found.append(x)
    return np.array(found)


def slopes(function, params, step=1e-3):
    """Of order four, in each scalar of a dict."""

    def at(name, k):
        return function(**params | {name: params[name] + k * step})

    return {x: (8 * (at(x, 1) - at(x, -1)) - at(x, 2) + at(x, -2)) / (12 * step) for x in params}


def assert_gradient(result, function, params, rel=1e-6, step=1e-3):
    assert result.loss == pytest.approx(function(**params), rel=rel, abs=0)
    expected = slopes(function, params, step)
    found = {name: float(result.grad[name]) for name in params}
    assert found == pytest.approx(expected, rel=rel, abs=rel * 1e-3 * max(map(abs, expected.values())))
