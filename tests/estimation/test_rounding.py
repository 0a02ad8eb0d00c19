"""A search that comes to rest because the digits have run out has found no minimum."""

import numpy as np
import pytest

import symgrad as sg


class Student(sg.Model, backend="numpy"):
    mu, scale, nu, cap, y = sg.param(), sg.param(lower=0), sg.param(init=5, lower=0), sg.param(init=1e300), sg.data()
    capped = sg.constraint(nu <= cap)
    constant = sg.loggamma(nu / 2) - sg.loggamma((nu + 1) / 2) + sg.log(nu) / 2
    loss = constant + sg.log(scale) + (nu + 1) / 2 * sg.log(1 + ((y - mu) / scale) ** 2 / nu)


class NegativeBinomial(sg.Model, backend="numpy"):
    log_mean, log_size, y = sg.param(), sg.param(), sg.data()
    mean, size = sg.exp(log_mean), sg.exp(log_size)
    ways = sg.loggamma(y + size) - sg.loggamma(size) - sg.loggamma(y + 1)
    loss = -(ways + y * sg.log(mean / (mean + size)) + size * sg.log(size / (mean + size)))


class Mixture(sg.Model, backend="numpy"):
    logit, mu, scale, y = sg.param(2), sg.param(2), sg.param(2, lower=0), sg.data()
    loss = -sg.logsumexp(sg.log_softmax(logit) - ((y - mu) / scale) ** 2 / 2 - sg.log(scale))


class Weibull(sg.Model, backend="numpy"):
    origin, scale, shape, t = sg.param(), sg.param(lower=0), sg.param(init=2, lower=0), sg.data()
    z = (t - origin) / scale
    loss = z**shape - sg.log(shape / scale) - (shape - 1) * sg.log(z)


SEEDS = [5, 14, 16, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(20, 40))]


@pytest.mark.parametrize("seed", SEEDS)
def test_counts_with_too_little_spread_have_no_negative_binomial(seed):
    module, y = sg.compile(NegativeBinomial), np.random.default_rng(seed).binomial(20, 0.3, 200)
    with pytest.raises(sg.ConvergenceError, match="log_size"):
        sg.estimate(module, module.init(), y=y)


@pytest.mark.parametrize("seed", SEEDS)
def test_light_tails_have_a_students_t_only_on_a_limit(seed):
    module, y = sg.compile(Student), np.random.default_rng(seed).uniform(size=200)
    with pytest.raises(sg.ConvergenceError, match="nu"):
        sg.estimate(module, module.init(), wrt=("mu", "scale", "nu"), y=y)
    found = sg.estimate(module, module.init() | {"cap": 500}, wrt=("mu", "scale", "nu"), y=y)
    np.testing.assert_allclose([found.params["nu"], found.stderr["mu"]], [500, y.std() / 200**0.5], rtol=1e-2)


def two_groups():
    rng = np.random.default_rng(1)
    return np.concatenate([rng.normal(size=120), rng.normal(4, 0.5, 80)])


@pytest.mark.parametrize("outliers", [[9], [9.3, 9.3, 9.3]])
def test_a_component_that_shrinks_onto_a_point_is_no_estimate(outliers):
    start = {"logit": [0, 0], "mu": [0, 9.1], "scale": [1, 0.5]}
    with pytest.raises(sg.ConvergenceError, match=r"scale\[1\]"):
        sg.estimate(sg.compile(Mixture), start, wrt=("mu", "scale"), y=[*two_groups(), *outliers])


def test_an_origin_that_runs_into_the_first_failure_is_no_estimate():
    module, t = sg.compile(Weibull), 3 + np.random.default_rng(0).weibull(0.7, 100)
    with pytest.raises(sg.ConvergenceError, match="without limit as origin nears"):
        sg.estimate(module, module.init(), t=t)


def test_a_mixture_leaves_a_symmetric_start_without_running_far_off():
    module = sg.compile(Mixture)
    found = sg.estimate(module, module.init(), y=two_groups())
    np.testing.assert_allclose(np.sort(found.params["mu"]), [-0.04824, 3.94807], atol=1e-5)
    assert np.abs(found.params["logit"]).max() < 100
