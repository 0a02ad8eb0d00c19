"""A model with no data runs along its axes, and its Hessian along its directions."""

import numpy as np
import pytest
import scipy.optimize
from modules import built

import symgrad as sg


class Rosenbrock(sg.Model):
    N = sg.size()
    x = sg.param(N)
    loss = sg.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize("sizes", [{}, {"N": 70}])
def test_the_gradient_is_in_vectors_of_entries(sizes):
    module, x = built(Rosenbrock, **sizes), np.linspace(-1, 2, 70)
    entry_points = module.DESCRIPTION.entry_points
    assert "wide" in entry_points["gradient"].kernels
    assert "directions" in entry_points["curvature"].costs
    np.testing.assert_allclose(module.gradient({"x": x}).grad["x"], scipy.optimize.rosen_der(x), atol=1e-10)
    np.testing.assert_allclose(module.hessian({"x": x}), scipy.optimize.rosen_hess(x), atol=1e-10)
