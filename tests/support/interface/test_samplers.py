"""Sobol's points and antithetic pairs: even, the same however a call is cut, unbiased, and with honest errors."""

import functools

import numpy as np
import pytest
from modules import built, held_to
from scipy import stats
from staged_kernels import ELEMENTS, Kernel
from symgrad.templates.support.functions.quantiles import normal_quantile
from symgrad.templates.support.functions.scrambling import scrambled
from symgrad.templates.support.interface.samplers import direction_numbers, error_blocks, reversed_digits
from symgrad.templates.support.numpy.sampled_points import bridged
from symgrad.templates.support.staging.values import INT32

import symgrad as sg
from symgrad.generation import load_text, source_text

SAMPLERS = ["sobol", "antithetic"]


class Shown(sg.Model):
    """Its outputs are its noise: of both laws, made once and at each step, and bridged."""

    N = sg.size()
    a, W = sg.param(), sg.param(N, N)
    y, x, dW = sg.data(N), sg.state(N), sg.wiener(N)
    once, flat, each = sg.normal(sg.zeros(2, N), std=1), sg.uniform(0, 1), sg.uniform(0, 1, per_step=True)
    x.d = a * dW
    loss = sg.sum(sg.cos(W @ x.final + y + once[0] * once[1])) * flat
    got_once, got_flat, got_each, got_step = sg.output(once), sg.output(flat), sg.output(each), sg.output(x.next - x)


class Points(sg.Model):
    N = sg.size()
    mu = sg.param(N)
    z = sg.output(sg.normal(mu, std=1))
    loss = sg.sum(z**2)


class Asian(sg.Model):
    """On the geometric mean, which has a closed form."""

    vol = sg.param()
    x, dW = sg.state(), sg.wiener()
    x.d = vol * dW
    loss = sg.relu(sg.exp(sg.sum_over_time(x.next * sg.dt)) - 1)


class Digital(sg.Model):
    mu = sg.param()
    loss = sg.where(sg.normal(mu, std=1) > 0, 1, 0)


@functools.cache
def shown(layout, dtype="float64"):
    text = source_text(Shown, dtype=dtype, layouts=("wide" if layout == "entries" else "lanes",))
    return held_to(load_text(text, "shown"), layout)


def noises(module, sampler, **options):
    params = {"a": 1, "W": np.eye(3)}
    options = {"y": np.zeros((3, 3)), "steps": 75, "duration": 75, "samples": 42, "seed": 5} | options
    return module.forward(params, sampler=sampler, **options).outputs


def test_the_direction_numbers_give_scipys_points():
    numbers, want = direction_numbers(10**6), stats.qmc.Sobol(stats.qmc.Sobol.MAXDIM, scramble=False, bits=32)
    assert numbers.shape == (32, want.d)
    np.testing.assert_array_equal(numbers.T, want._sv)
    for number, point in enumerate(want.random(16)):
        digits = [digit for digit in range(4) if (number ^ number >> 1) >> digit & 1]
        np.testing.assert_array_equal(np.bitwise_xor.reduce(numbers[digits]) / 2**32, point)


def test_a_scramble_has_owens_variance_and_nearly_gaussian_errors():
    keys = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 4000, 1), np.int32)
    u = (reversed_digits(scrambled(np.arange(256, dtype=np.int32), *keys)).view(np.uint32) + 0.5) / 2**32
    errors = (u.mean(1) - 0.5) * (12 * 256**3) ** 0.5
    assert abs(errors.mean()) < 0.06 and abs(errors.std() - 1) < 0.08 and stats.kurtosis(errors) < 2


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [
        ("rows", "float64"),
        pytest.param("entries", "float64", marks=pytest.mark.slow),
        *(pytest.param(layout, "float32", marks=pytest.mark.slow) for layout in ("rows", "entries")),
        pytest.param("steps", "float64", marks=pytest.mark.slow),
    ],
)
def test_sobols_points_are_the_same_on_both_back_ends_and_for_any_threads(layout, dtype):
    for options in (
        {},
        {"threads": 3, "samples": 700},
        {"lengths": [75, 5, 66]},
        {"steps": 1, "duration": 1},
        {"steps": 65, "duration": 65},
    ):
        want, got = noises(built(Shown, "numpy"), "sobol", **options), noises(shown(layout, dtype), "sobol", **options)
        for name in want:
            np.testing.assert_allclose(got[name], want[name], atol=2e-8 if dtype == "float64" else 2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["rows", "entries", "steps"])
@pytest.mark.parametrize("room", [2**27, 1])
def test_a_backward_sweep_meets_the_same_bridge(layout, room):
    """With no room for a tape, it draws each block again."""
    module, params = held_to(shown(layout), layout), {"a": 0.1, "W": np.eye(3)}
    module.MOST_WORKSPACE_BYTES = room
    options = {"y": np.zeros((3, 3)), "lengths": [301, 5, 66], "duration": 30, "samples": 21, "seed": 5}
    want, got = (own.gradient(params, sampler="sobol", **options).grad for own in (built(Shown, "numpy"), module))
    for name in params:
        np.testing.assert_allclose(got[name], want[name], atol=1e-7)


@pytest.mark.parametrize("layout", ["numpy", "rows", pytest.param("entries", marks=pytest.mark.slow)])
def test_antithetic_samples_mirror_each_other_within_an_example(layout):
    got = noises(built(Shown, "numpy") if layout == "numpy" else shown(layout), "antithetic", samples=41)
    for name, noise in got.items():
        centred = noise - 0.5 * (name in ("got_flat", "got_each"))
        np.testing.assert_allclose(centred[:, :40:2], -centred[:, 1::2], atol=1e-13)
        assert len(np.unique(abs(centred[:, ::2]))) == centred[:, ::2].size
    assert stats.kstest(got["got_step"][:, ::2].ravel(), "norm").pvalue > 1e-3


@pytest.mark.parametrize("steps", [1, 2, 11, 32])
def test_a_bridge_gives_independent_steps_and_an_even_end_and_area(steps):
    got = noises(built(Shown, "numpy"), "sobol", steps=steps, duration=steps, samples=4096, y=np.zeros(3))["got_step"]
    np.testing.assert_allclose(np.cov(got.reshape(4096, -1).T), np.eye(3 * steps), atol=0.07)
    cells = np.sort(stats.norm.cdf(got.sum(1) / steps**0.5) * 4096, 0).astype(int)
    assert (cells == np.arange(4096)[:, None]).all()
    if steps > 1:
        ramp = np.arange(steps) - (steps - 1) / 2
        cells = np.sort(stats.norm.cdf(ramp @ got / np.linalg.norm(ramp)) * 4096, 0).astype(int)
        assert (cells == np.arange(4096)[:, None]).all()


def test_a_bridge_is_a_rotation_in_any_window():
    for steps in [*range(1, 20), 65, 100]:
        units = np.eye(4 * steps + 4)[:, :, None]
        whole = bridged(units.__getitem__, range(steps), steps)[..., 0]
        np.testing.assert_allclose(whole @ whole.T, np.eye(steps), atol=1e-14)
        assert not whole[:, steps + steps % 2 :].any()
        for span in range(steps // 3, steps // 2 + 1), range(steps - 1, steps):
            np.testing.assert_array_equal(bridged(units.__getitem__, span, steps)[..., 0], whole[span])


def test_past_the_direction_numbers_draws_are_ordinary(backend):
    z = built(Points, backend).forward({"mu": np.zeros(21300)}, samples=32, seed=0, sampler="sobol").outputs["z"]
    is_even = (np.sort(stats.norm.cdf(z) * 32, 0).astype(int) == np.arange(32)[:, None]).all(0)
    assert is_even[:21201].all() and not is_even[21201:].any()
    assert stats.kstest(z[:, 21201:].ravel(), "norm").pvalue > 1e-3


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_point_does_not_depend_on_the_window(backend, sampler):
    interface = built(Points, backend).INTERFACE

    def points(samples, first_row, rows_per_example):
        options = {"samples": samples, "seed": 1, "sampler": sampler}
        plan, arrays = interface.prepare("forward", {"mu": np.zeros(3)}, options)
        arrays["call:window"][3:5] = rows_per_example, first_row
        return interface.run(plan, arrays)[1]["output:z"]

    np.testing.assert_array_equal(points(40, 2 * 101 + 13, 101), points(101, 2 * 101, 101)[13:53])
    assert not np.isin(points(101, 101, 101), points(101, 0, 101)).any()


def test_a_resumed_path_does_not_meet_its_own_noise_again():
    module, options = built(Asian), {"steps": 1, "duration": 1, "samples": 4096, "sampler": "sobol"}
    for seed in range(5):
        first = module.forward({"vol": 1}, seed=seed, **options).state
        second = module.forward({"vol": 1}, seed=seed, state=first, **options).state
        assert abs(np.mean(first["x"] * (second["x"] - first["x"]))) < 0.12


def assert_honest(runs, name, want):
    gaps = np.array([(run.loss if name == "loss" else run.grad[name]) - want for run in runs])
    errors = np.array([run.stderr[name] for run in runs])
    assert abs(gaps.mean()) < 4 * gaps.std() / len(runs) ** 0.5
    assert 0.8 < gaps.std() / np.sqrt(np.mean(errors**2)) < 1.2
    assert np.mean(abs(gaps) < 2 * errors) > 0.88


@pytest.mark.parametrize(
    ("sampler", "samples"), [("sobol", 1024), ("sobol", 1500), ("sobol", 40), ("antithetic", 1001)]
)
def test_errors_of_a_path_cover_the_truth(sampler, samples):
    options = {"steps": 12, "duration": 1, "samples": samples, "sampler": sampler, "stderr": True}
    runs = [built(Asian).gradient({"vol": 0.3}, seed=seed, **options) for seed in range(250)]
    scale = (13 * 25 / 6 / 12**2) ** 0.5
    spread = 0.3 * scale
    assert_honest(runs, "loss", np.exp(spread**2 / 2) * stats.norm.cdf(spread) - 0.5)
    assert_honest(
        runs, "vol", scale * np.exp(spread**2 / 2) * (spread * stats.norm.cdf(spread) + stats.norm.pdf(spread))
    )


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_baseline_adds_no_bias(sampler):
    module = built(Digital)
    slopes = [module.gradient({"mu": 0.4}, samples=4, seed=k, sampler=sampler).grad["mu"] for k in range(4000)]
    assert abs(np.mean(slopes) - stats.norm.pdf(0.4)) < 4 * stats.sem(slopes)
    runs = [module.gradient({"mu": 0.4}, samples=1024, seed=k, sampler=sampler, stderr=True) for k in range(250)]
    assert_honest(runs, "mu", stats.norm.pdf(0.4))


def test_scrambles_that_all_agree_at_a_step_still_give_an_error():
    chance = (20 + 0.02) / 64
    options = {"samples": 1024, "sampler": "sobol", "stderr": True}
    runs = [built(Digital).forward({"mu": stats.norm.ppf(chance)}, seed=seed, **options) for seed in range(20)]
    assert sum(run.loss == 20 / 64 for run in runs) > 8
    assert all(abs(run.loss - chance) < 3 * run.stderr["loss"] < 0.01 for run in runs)


def test_a_late_state_is_that_of_the_same_paths():
    options = {"steps": 2, "duration": 1, "samples": 2**18, "seed": 0, "sampler": "sobol", "stderr": True}
    late, now = built(Asian).gradient({"vol": 1}, **options), built(Asian).forward({"vol": 1}, **options)
    assert type(late) is not type(now)
    np.testing.assert_allclose(late.state["x"], now.state["x"], atol=1e-12)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_blocks_cover_the_samples(sampler):
    for samples in [*range(4, 300), 10**6 + 1]:
        firsts, counts = np.array(error_blocks(samples, sampler)).T
        assert list(firsts) == [0, *np.cumsum(counts)[:-1]] and counts.sum() == samples and counts.min() > 0
        assert not (firsts % (2 if sampler == "antithetic" else counts[0])).any()


def test_mistakes_are_named():
    module = built(Digital)
    for given in "Sobol", 1, ["sobol"]:
        with pytest.raises(ValueError, match="sampler must be one of 'random', 'sobol', 'antithetic'"):
            module.forward({"mu": 0}, samples=4, sampler=given)
    with pytest.raises(ValueError, match="at least 4 samples"):
        module.forward({"mu": 0}, samples=3, sampler="antithetic", stderr=True)
    with pytest.raises(ValueError, match=r"2\*\*31 points"):
        module.gradient({"mu": 0}, samples=2**31 + 1, sampler="sobol")
    plain = [module.forward({"mu": 0}, samples=99, seed=0, **own).loss for own in ({}, {"sampler": "random"})]
    assert plain[0] == plain[1]


def test_an_input_may_be_named_sampler():
    class Named(sg.Model):
        sampler = sg.data()
        loss = sampler + 0 * sg.sin(sg.normal(0, std=1))

    assert built(Named, "numpy").forward({}, sampler=3, samples=2).loss == 3


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 3e-9), ("float32", 2e-6)])
def test_the_quantile_is_right_in_every_binade(dtype, tolerance):
    gaps = np.unique(np.geomspace(1, 2**31 - 1, 4000).astype(np.int64) | 1)
    digits = np.concatenate([gaps, 2**32 - gaps])
    for lanes in 1, 16:
        kernel = Kernel(lambda word: normal_quantile(word.to(INT32), ELEMENTS[dtype]), [("int64", lanes)])
        np.testing.assert_allclose(kernel(digits).ravel(), stats.norm.ppf(digits / 2**32), atol=tolerance, rtol=0)
