"""Poisson's count on lanes and on arrays, against its distribution function in high precision."""

import functools

import mpmath
import numpy as np
import pytest
from staged_kernels import Kernel
from symgrad.templates.support.functions import poisson
from symgrad.templates.support.functions.counts import poisson_quantile
from symgrad.templates.support.numpy.counts import poisson_quantiles

from symgrad.ir.operations.integers import MOST_COUNT, MOST_RATE
from symgrad.proofs.numerical.quantiles import poisson_counts

RATES = [1e-9, 0.01, 1, 7.5, 23.99, 24, 31, 200, 1e4, 3e7 + 0.5, 1e12]
LEAST, GREATEST = 2.0**-64, 1 - 2.0**-53


@functools.cache
def on_lanes(dtype, lanes=8):
    return Kernel(poisson_quantile, [(dtype, lanes)] * 2)


@pytest.fixture(params=["lanes", "arrays"])
def quantile(request):
    return on_lanes("float64") if request.param == "lanes" else poisson_quantiles


@functools.cache
def tail(count, rate):
    """P(a draw ≥ count): the integral of the gamma density up to the rate, where that is not negligible."""
    with mpmath.workdps(35):
        rate, reach, scale = mpmath.mpf(rate), 14 * (count + 10) ** 0.5, mpmath.loggamma(count)
        if count < 1000:
            return mpmath.gammainc(count, 0, rate, regularized=True)
        cuts = mpmath.linspace(count - reach, rate, 4)
        return mpmath.quad(lambda t: mpmath.exp((count - 1) * mpmath.log(t) - t - scale), cuts, method="gauss-legendre")


@pytest.mark.parametrize("rate", RATES)
def test_it_steps_where_the_distribution_function_does(quantile, rate):
    counts = sorted({max(int(rate + z * rate**0.5), 0) + 1 for z in (-5, -1, 0, 2, 5)})
    steps = np.array([float(tail(count, rate)) for count in counts])
    gaps = 1e-14 if rate < 100 else np.maximum(1e-12 * np.minimum(steps, 1 - steps), 3e-16 * steps)
    assert quantile(steps - gaps, rate).tolist() == counts
    assert (quantile(steps + gaps, rate) + 1).tolist() == counts


def test_mixed_rates_give_what_a_bisection_does(quantile):
    rng = np.random.default_rng(0)
    uniforms, rates = rng.random(20_000), 10 ** rng.uniform(-3, 5, 20_000)
    np.testing.assert_array_equal(quantile(uniforms, rates), poisson_counts(uniforms, rates))


def test_float32_operands_give_every_integer():
    uniforms, rate = np.random.default_rng(0).random(1000, np.float32), np.float32(1e9)
    counts = on_lanes("float32", 16)(uniforms, rate)
    np.testing.assert_array_equal(counts, poisson_quantiles(uniforms, rate))
    assert counts.dtype == np.int64 and 400 < (counts % 2).sum() < 600


def test_the_search_ends_whatever_it_is_given(quantile):
    uniforms, rates = (x.ravel() for x in np.meshgrid([LEAST, 1e-17, GREATEST], [0, 1e-300, *RATES]))
    counts = quantile(uniforms, rates)
    assert np.all(abs(counts - rates) <= 12 * rates**0.5 + 30) and not counts[rates == 0].any()
    assert poisson.LARGEST_RATE == MOST_RATE < counts.max() < MOST_COUNT
    assert not quantile(0.01, [-1, np.nan, np.inf, 2e12]).any()
    assert not quantile([0, 1, np.nan, -3], 50).any()
