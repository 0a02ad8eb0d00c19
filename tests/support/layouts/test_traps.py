"""Where integer arithmetic, SymPy's simplifying or an optimiser's habits would give a wrong number."""

import numpy as np
import pytest
import scipy.optimize
from harness.kinds import Jumping
from modules import built

import symgrad as sg


class Plain(sg.Model):
    N = sg.size()
    W, v, unused, y = sg.param(N, 3), sg.param(N), sg.param(2, N), sg.series()

    counts = sg.output(sg.concat(sg.steps**-1, (sg.time + 1) ** -1, N**-1, 1 / N, (sg.arange(N)[-1] + 1) ** -2))
    arrays = sg.output(np.arange(3) * W[0] + np.float32(2) * W[0] + np.eye(3) @ W[0])
    loss = sg.sum(W) + 2 * sg.sum(v) + 0 * y


PARAMS = {"W": np.ones((2, 3)), "v": np.ones(2), "unused": np.ones((2, 2))}


def test_counts_are_real_numbers_under_a_negative_power(backend):
    counts = built(Plain, backend).forward(PARAMS, y=np.ones(4)).outputs["counts"]
    np.testing.assert_allclose(counts, [[1 / 4, 1 / t, 1 / 2, 1 / 2, 1 / 4] for t in range(1, 5)], rtol=1e-15)


def test_numpy_does_not_iterate_over_a_model_value(backend):
    assert built(Plain, backend).forward(PARAMS, y=np.ones(4)).outputs["arrays"].tolist() == [3, 4, 5]


def test_a_constant_derivative_keeps_its_shape(backend):
    grad = built(Plain, backend).gradient(PARAMS, y=np.ones(4), wrt=(*PARAMS, "y")).grad
    want = {"W": [[4] * 3] * 2, "v": [8, 8], "unused": [[0, 0]] * 2, "y": [0] * 4}
    assert {name: slope.tolist() for name, slope in grad.items()} == want


def test_the_largest_seeds_stay_apart(backend):
    module, seeds = built(Jumping, backend), [0, 2**32, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 2, np.uint64(2**64 - 1)]
    params = module.init(D=2, K=2, seed=0)
    assert len({module.gradient(params, x=[1, 2], samples=10**3, seed=seed).loss for seed in seeds}) == len(seeds)


@pytest.mark.parametrize("method", ["BFGS", "CG"])
def test_optimisers_that_keep_the_last_gradient_find_the_minimum(backend, method):
    class Valley(sg.Model):
        a, b = sg.param(init=-1), sg.param(init=1)
        loss = (2 - a) ** 2 + 10 * (b - a**2) ** 2

    f = built(Valley, backend).objective({"a": -1, "b": 1})
    np.testing.assert_allclose(scipy.optimize.minimize(f, f.x0, jac=True, method=method).x, [2, 4], rtol=1e-4)
