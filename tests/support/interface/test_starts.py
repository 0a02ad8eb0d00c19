"""`init` starts each parameter strictly inside its bounds."""

import numpy as np
import pytest
from harness.given import on_numpy

import symgrad as sg


class Bounded(sg.Model):
    N = sg.size()
    scale, share, wide = sg.param(lower=0), sg.param(lower=0, upper=1), sg.param(lower=1e-6, upper=1e6)
    negative, far, around = sg.param(upper=-3), sg.param(lower=1e20), sg.param(lower=-1, upper=0.5)
    mixed = sg.param(4, lower=[0, -np.inf, 2, -1e300], upper=[np.inf, np.inf, 2.001, 1e300])
    positive, small = sg.param(N, N, lower=0), sg.param(N, N, lower=-0.01, upper=0.01)
    distant, loose, free = sg.param(N, 2, lower=[1e9, -9]), sg.param(N, N, lower=-5, upper=5), sg.param(N, N)
    pinned, declared = sg.param(lower=0.25, upper=0.25), sg.param(init=0.1, upper=0.1)
    loss = sg.log(scale) + sg.log(share * (1 - share)) + sg.sum(sg.log(positive))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_start_is_strictly_inside_and_a_matrix_stays_random(dtype):
    module = on_numpy(Bounded, dtype)
    params = module.init(N=6, seed=0)
    assert all(type(array) is np.ndarray and array.dtype == dtype for array in params.values())
    f = module.objective(params)
    bounds = np.array(f.bounds, float)
    assert not (f.x0[:-2] <= bounds[:-2, 0]).any() and not (f.x0[:-2] >= bounds[:-2, 1]).any()
    assert np.isfinite(np.append(*f(f.x0))).all()
    assert params["pinned"] == 0.25 and 0.1 - 1e-8 < float(params["declared"]) <= 0.1
    assert [float(params[name]) for name in ("scale", "share", "negative", "around")] == [1, 0.5, -4, 0]
    assert params["wide"] == pytest.approx(1, 1e-5) and params["mixed"][[0, 1, 3]].tolist() == [1, 0, 0]
    for name in ("positive", "small", "distant"):
        assert np.unique(params[name]).size == params[name].size


def test_bounds_that_do_not_bind_change_no_draw():
    params, generator = on_numpy(Bounded).init(N=6, seed=3), np.random.default_rng(3)
    limits = {name: (6 / sum(array.shape)) ** 0.5 for name, array in params.items() if array.ndim == 2}
    glorot = {name: generator.uniform(-limit, limit, params[name].shape) for name, limit in limits.items()}
    np.testing.assert_array_equal([params["loose"], params["free"]], [glorot["loose"], glorot["free"]])
    np.testing.assert_array_equal(params["distant"][:, 1], glorot["distant"][:, 1])


def test_bounds_of_the_wrong_size_are_named():
    class Sized(sg.Model):
        N = sg.size()
        v = sg.param(N, lower=[0, 1])
        loss = sg.sum(v)

    with pytest.raises(ValueError, match=r"v has the shape \(3,\), and its lower= has \(2,\)"):
        on_numpy(Sized).init(N=3)
