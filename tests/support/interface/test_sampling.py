"""Draws made inside the kernels: the same in every layout, standard normal, and summed without loss or memory."""

import functools
import tracemalloc

import numpy as np
import pytest
from modules import built, imported
from scipy import stats

import symgrad as sg
from symgrad.generation import load_text, source_text


class Noisy(sg.Model):
    """Its outputs are the draws themselves: made once and at each step, of rank 0, 1 and 2."""

    N = sg.size()
    W, a = sg.param(N, N), sg.param()
    x = sg.series(N)
    h = sg.state(N)

    once, table = sg.normal(0, std=1), sg.normal(sg.zeros(2, N), std=1)
    each, kick = sg.normal(0, std=1, per_step=True), sg.normal(sg.zeros(N), std=1, per_step=True)
    h.next = sg.tanh(W @ h + x + a * kick + table[0] * table[1])
    loss = sg.sum(h.next**2) * sg.cos(once + a * each)
    got_once, got_table, got_each, got_kick = sg.output(once), sg.output(table), sg.output(each), sg.output(kick)


class Shifted(sg.Model):
    mu = sg.param()
    xi = sg.normal(mu, std=1)
    loss = xi**2


@functools.cache
def noisy(layout, dtype):
    return load_text(source_text(Noisy, dtype=dtype, layouts=(layout,)), "noisy")


def problem(steps=23):
    rng = np.random.default_rng(0)
    return {"W": rng.normal(size=(5, 5)) / 3, "a": 0.7}, rng.normal(size=(3, steps, 5))


def draws_of(result):
    return {name.removeprefix("got_"): value for name, value in result.outputs.items()}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 2e-5)])
def test_a_seed_fixes_the_draws_in_either_layout_and_with_any_threads(dtype, tolerance):
    params, x = problem()
    wide, lanes = (
        draws_of(noisy(layout, dtype).forward(params, x=x, samples=301, seed=7, threads=threads))
        for layout, threads in (("wide", 1), ("lanes", 3))
    )
    for name, values in wide.items():
        np.testing.assert_allclose(lanes[name], values, rtol=0, atol=tolerance)
    everything = np.concatenate([values.ravel() for values in wide.values()])
    assert stats.kstest(everything, "norm").pvalue > 1e-3
    # float32 has few enough values that some repeat by chance.
    assert len(np.unique(everything)) >= len(everything) * (1 if dtype == "float64" else 0.99)


@pytest.mark.parametrize("layout", ["wide", "lanes"])
def test_a_ragged_gradient_is_that_of_the_same_draws_given_as_noise(layout):
    (params, x), module = problem(), noisy(layout, "float64")
    noise = draws_of(module.forward(params, x=x, samples=37, seed=1))
    options = {"x": x, "lengths": [9, 23, 0], "wrt": ("W", "a", "x")}
    want = built(Noisy, "numpy").gradient(params, noise=noise, **options)
    for got in (
        module.gradient(params, samples=37, seed=1, **options),
        module.gradient(params, samples=37, seed=1, stderr=True, **options),
        module.gradient(params, noise=noise, **options),
    ):
        assert got.loss == pytest.approx(want.loss, rel=1e-12)
        for name, slope in want.grad.items():
            np.testing.assert_allclose(got.grad[name], slope, rtol=0, atol=1e-11)


@pytest.mark.parametrize("layout", ["wide", "lanes"])
def test_recomputing_from_checkpoints_makes_the_same_draws(layout):
    (params, x), stored = problem(steps=150), noisy(layout, "float64")
    recomputing = imported(stored.__file__)
    recomputing.MOST_WORKSPACE_BYTES = 1
    want, got = (module.gradient(params, x=x, samples=11, seed=2) for module in (stored, recomputing))
    assert any(variant.checkpointed for _, variant in recomputing.INTERFACE.engine.kernels)
    np.testing.assert_allclose(got.grad["W"], want.grad["W"], rtol=1e-10)


@pytest.mark.parametrize("lengths", [5, [5], [0], [5, 2]])
def test_lengths_count_each_sample_once_however_few_the_examples(backend, lengths):
    class Counted(sg.Model):
        a, level = sg.param(), sg.data()
        xi = sg.normal(a, std=1, per_step=True)
        loss = sg.sin(xi) ** 2 + sg.cos(xi) ** 2 + a * level

    module = built(Counted, backend)
    for samples in (7, 100):
        result = module.gradient({"a": 0}, level=2, lengths=lengths, samples=samples)
        assert [result.loss, result.grad["a"] / 2] == pytest.approx([np.sum(lengths)] * 2)


def test_a_billion_float32_samples_are_summed_accurately_in_constant_memory():
    module, samples = built(Shifted, dtype="float32"), 10**9
    module.gradient({"mu": 3.0}, samples=10**6, seed=0)
    tracemalloc.start()
    result = module.gradient({"mu": 3.0}, samples=samples, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.loss == pytest.approx(10, abs=5 * (38 / samples) ** 0.5)
    assert result.grad["mu"] == pytest.approx(6, abs=5 * (4 / samples) ** 0.5)
    assert peak < 100_000
