"""Means and log-sum-exps over samples: values, gradients, errors and refusals."""

import itertools
import tracemalloc

import numpy as np
import pytest
from expectations import with_slopes
from modules import built, held_to, imported
from sampled_cases import crossed
from scipy.special import logsumexp
from scipy.stats import norm

import symgrad as sg
from symgrad.checking import check


class Bound(sg.Model):
    D, K = sg.size(), sg.size()
    A, G, s, x = sg.param(K, D), sg.param(D, K), sg.param(K), sg.data(D)
    z = sg.normal(sg.tanh(A @ x), std=sg.exp(s))
    y = sg.output(G @ z)
    loss = sg.log(sg.samples) - sg.logsumexp_over_samples(-sg.sum((y - x) ** 2) - sg.log_density(z))
    penalty = sg.sum(A**2) + sg.sum(G**2)


def bound(A, G, s, x, eps):
    z = np.tanh(x @ A.T)[:, None] + np.exp(s) * eps
    weights = -((z @ G.T - x[:, None]) ** 2).sum(2) - (norm.logpdf(eps) - s).sum(2)
    return (np.log(eps.shape[1]) - logsumexp(weights, 1)).sum() + (A**2).sum() + (G**2).sum()


def of_a_bound(samples=7):
    rng = np.random.default_rng(0)
    shapes = {"A": (2, 3), "G": (3, 2), "s": 2, "x": (4, 3), "eps": (4, samples, 2)}
    *params, (_, x), (_, eps) = ((name, rng.normal(size=shape)) for name, shape in shapes.items())
    return dict(params), x, eps


class Moments(sg.Model):
    a, s, target = sg.param(), sg.param(), sg.series()
    h, total = sg.state(), sg.state()
    h.next = sg.normal(a * h + 1, std=s, per_step=True)
    mean = sg.output(sg.mean_over_samples(h.next))
    total.next = a * total + mean
    loss = (mean - target) ** 2 + sg.log(sg.mean_over_samples((h.next - mean) ** 2)) + total


def moments(a, s, target, eps, lengths):
    loss = 0
    for own, noise, length in zip(target, eps, lengths, strict=True):
        h, total = np.zeros(len(noise)), 0
        for t in range(length):
            h = a * h + 1 + s * noise[:, t]
            loss, total = loss + (h.mean() - own[t]) ** 2 + np.log(h.var()) + total, a * total + h.mean()
    return loss


def assert_matches(result, want, tolerance=1e-7):
    for name, value in want.items():
        np.testing.assert_allclose(result.loss if name == "loss" else result.grad[name], value, tolerance, tolerance)


def with_few_terms(module, most):
    module = imported(module.__file__)
    module.MOST_TERMS = most
    return module


@pytest.mark.parametrize("most", [2**20, 12, 1])
def test_an_importance_weighted_bound_in_windows_of_any_length(backend, most):
    params, x, eps = of_a_bound()
    module = with_few_terms(built(Bound, backend), most)
    result = module.gradient(params, x=x, noise={"z": eps}, wrt=[*params, "x"])
    assert_matches(result, with_slopes(lambda **own: bound(**own, eps=eps), params | {"x": x}))
    values = module.forward(params, x=x, noise={"z": eps})
    z = np.tanh(x @ params["A"].T)[:, None] + np.exp(params["s"]) * eps
    np.testing.assert_allclose(values.outputs["y"], z @ params["G"].T, 1e-12)


def test_all_rounds_and_functions_see_the_same_draws(backend):
    params, x, _ = of_a_bound()
    module, options = with_few_terms(built(Bound, backend), 40), {"x": x, "samples": 33, "seed": 5}
    want = with_slopes(lambda **own: module.forward(own, **options).loss, params)
    assert_matches(module.gradient(params, **options), want)


def test_threads_and_windows_do_not_change_the_draws():
    (params, x, _), module = of_a_bound(), built(Bound)
    one = module.gradient(params, x=x, samples=3000, seed=1, threads=1)
    other = with_few_terms(module, 1000).gradient(params, x=x, samples=3000, seed=1, threads=3)
    assert_matches(other, {"loss": one.loss, **one.grad}, 1e-11)


def test_an_encoder_runs_once_for_each_example():
    description = built(Bound, "numpy").DESCRIPTION
    # The last one gives only the gradient for x, which has a part from each sample.
    rounds = description.entry_points["gradient"].rounds[:-1]
    assert {is_sampled for name, is_sampled in rounds if "A" in description.entry_points[name].inputs} == {False}


def test_the_shares_of_huge_terms_add_up_to_one_in_float32():
    class Steep(sg.Model):
        a, b = sg.param(), sg.param()
        loss = sg.logsumexp_over_samples(a + b * sg.normal(0, std=1))

    result = sg.compile(Steep, "numpy", "float32").gradient({"a": 3e8, "b": 1e3}, samples=50, seed=0)
    assert result.grad["a"] == pytest.approx(1, rel=1e-6)


def test_a_variance_at_each_step_of_ragged_series(backend):
    rng, lengths, params = np.random.default_rng(1), [3, 0, 4], {"a": 0.7, "s": 0.4}
    target, eps = rng.normal(size=(3, 4)), rng.normal(size=(3, 6, 4))
    module = built(Moments, backend)
    (name,) = module.INTERFACE.draws
    result = module.gradient(params, target=target, lengths=lengths, noise={name: eps})
    assert_matches(result, with_slopes(lambda **own: moments(**own, target=target, eps=eps, lengths=lengths), params))
    assert (result.state["h"].shape, result.state["total"].shape) == ((3, 6), (3,))


class Call(sg.Model):
    vol, strikes, market = sg.param(), sg.data(2), sg.data(2)
    prices = sg.output(sg.mean_over_samples(sg.relu(sg.exp(sg.normal(-(vol**2) / 2, std=vol)) - strikes)))
    loss = sg.sum((prices - market) ** 2)


QUOTES = {"strikes": np.array([0.9, 1.2]), "market": np.array([0.1, 0.01])}


@pytest.mark.parametrize("samples", [3, 300])
def test_errors_are_those_of_the_whole_call(samples):
    def gradient(seed, stderr=False):
        return built(Call).gradient({"vol": 0.3}, **QUOTES, samples=samples, seed=seed, stderr=stderr)

    values = [(run.loss, run.grad["vol"]) for run in map(gradient, range(1000, 6000))]
    errors = [(run.stderr["loss"], run.stderr["vol"]) for run in (gradient(seed, True) for seed in range(300))]
    np.testing.assert_allclose(np.std(values, 0), np.sqrt(np.mean(np.square(errors), 0)), 0.2)
    assert gradient(0, stderr=True).loss == gradient(0).loss


def test_the_errors_of_means_cover_the_truth_as_often_as_they_should():
    d = -np.log(QUOTES["strikes"]) / 0.3 + 0.15
    truth = norm.cdf(d) - QUOTES["strikes"] * norm.cdf(d - 0.3)
    runs = [built(Call).forward({"vol": 0.3}, **QUOTES, samples=1000, seed=k, stderr=True) for k in range(400)]
    # Two errors are the 93.6% point of Student's t with 15 degrees of freedom.
    covered = np.mean([abs(run.outputs["prices"] - truth) < 2 * run.stderr["prices"] for run in runs])
    assert covered == pytest.approx(0.936, abs=0.035)


def test_memory_does_not_grow_with_the_samples():
    params, x, _ = of_a_bound()
    module, peaks = with_few_terms(built(Bound), 4096), []
    # The first calls of each size compile.
    for samples in [2048, 50_000] * 4:
        module.gradient(params, x=x, samples=samples, seed=0)
    for samples in (2048, 50_000):
        tracemalloc.start()
        module.gradient(params, x=x, samples=samples, seed=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0] + 50_000


def of_coins(loss_of):
    class Coins(sg.Model):
        p, b, unused = sg.param(), sg.param(), sg.data()
        loss = loss_of(b * sg.bernoulli(p), sg.mean_over_samples, sg.logsumexp_over_samples) + 0 * unused

    return Coins


COIN_LOSSES = {
    "a mean": lambda x, mean, lse: (mean(x) - 0.2) ** 2,
    "a log-sum-exp": lambda x, mean, lse: lse(30 * x) + x,
    "a variance": lambda x, mean, lse: mean((x - mean(x)) ** 2) ** 2,
    "both, nested": lambda x, mean, lse: x * lse(x * mean(x)),
}


@pytest.mark.parametrize("loss_of", COIN_LOSSES.values(), ids=COIN_LOSSES)
def test_scores_are_unbiased_for_few_samples_and_converge_for_many(loss_of):
    module, params, copies = sg.compile(of_coins(loss_of), "numpy"), {"p": 0.3, "b": 1.5}, np.zeros(20_000)

    def truth(p, b, samples):
        outcomes = np.array(list(itertools.product((0, 1), repeat=samples)))
        losses = [np.mean(loss_of(b * x, np.mean, logsumexp)) for x in outcomes]
        return np.where(outcomes, p, 1 - p).prod(1) @ losses

    for samples in (1, 3):
        slopes = module.gradient(params, unused=copies, samples=samples, seed=0, per_example=True).grad
        want = with_slopes(lambda p, b, samples=samples: truth(p, b, samples), params)
        for name, own in slopes.items():
            assert abs(own.mean() - want[name]) <= 4.5 * own.std() / len(own) ** 0.5 + 1e-8
    few, many = (
        module.gradient(params, unused=copies[:40], samples=samples, seed=0, per_example=True).grad["p"].std()
        for samples in (100, 6400)
    )
    assert many < few / 3


def test_a_digital_is_calibrated_by_the_score():
    class Digital(sg.Model):
        mu = sg.param()
        loss = (sg.mean_over_samples(sg.where(sg.normal(mu, std=1) > 0, 1, 0)) - 0.2) ** 2

    result = sg.compile(Digital, "numpy").gradient({"mu": 0.5}, samples=20_000, seed=0, stderr=True)
    want = 2 * (norm.cdf(0.5) - 0.2) * norm.pdf(0.5)
    assert abs(result.grad["mu"] - want) < 4 * result.stderr["mu"] < 0.1 * want
    with pytest.raises(ValueError, match="float32 cannot resolve"):
        sg.compile(Digital, "numpy", "float32").gradient({"mu": 0.5}, samples=100_000)


def test_fit_trains_through_a_mean():
    fitted = sg.fit(
        built(Call), {"vol": 0.5}, strikes=[1, 1], market=[0.1, 0.1], samples=2000, updates=300, rate=0.01, seed=0
    )
    assert fitted.params["vol"] == pytest.approx(2 * norm.ppf(0.55), abs=0.02)


def test_errors_need_other_draws():
    params, x, eps = of_a_bound()
    with pytest.raises(ValueError, match=r"noise\['z'\] fixes those"):
        built(Bound, "numpy").gradient(params, x=x, noise={"z": eps}, stderr=True)


def test_check_compares_several_samples():
    assert check(Moments, "numpy", "float64").passed


def test_check_finds_a_wrong_reduction(monkeypatch):
    monkeypatch.setattr("symgrad.codegen.rounds.differing", lambda equations, origins: set())
    assert not check(Moments, "numpy", "float64").passed


def test_a_mean_cannot_feed_its_own_state():
    with pytest.raises(sg.ModelError, match="all samples would have to be held"):

        class Crowd(sg.Model):
            h = sg.state()
            h.next = sg.normal(sg.mean_over_samples(h), std=1, per_step=True)
            loss = h.final


def test_an_increment_cannot_read_a_mean_that_moves():
    with pytest.raises(sg.ModelError, match="no value within a step"):

        class Driven(sg.Model):
            x, y, dW = sg.state(), sg.state(), sg.wiener()
            x.d, y.d = dW, sg.mean_over_samples(x) * dW
            loss = y.final


@pytest.mark.parametrize("estimator", ["price", "exact", "quadrature"])
def test_estimators_of_one_sample_are_refused(estimator):
    with pytest.raises(sg.ModelError, match=f'"{estimator}" needs a loss that each sample has by itself'):

        class Integrated(sg.Model):
            mu = sg.param()
            z = sg.normal(mu, std=1, estimator=estimator)
            loss = sg.mean_over_samples(z**2) ** 2


def test_samples_need_a_draw():
    with pytest.raises(sg.ModelError, match="no sampled draw"):

        class Plain(sg.Model):
            a, x = sg.param(), sg.data()
            loss = sg.mean_over_samples(a * x)


def test_an_inner_gradient_cannot_pass_a_mean():
    with pytest.raises(sg.ModelError, match="over time or samples"):

        class Inner(sg.Model):
            a = sg.param()
            z = sg.normal(a, std=1)
            loss = sg.grad(sg.mean_over_samples(z**2), z)

        sg.derive(Inner)


def test_heavy_tails_are_seen_behind_a_mean():
    class Root(sg.Model):
        a = sg.param()
        x = sg.normal(a, std=1)
        loss = sg.mean_over_samples(sg.Abs(x - sg.mean_over_samples(x) / 2) ** 0.1) ** 2

    with pytest.raises(ValueError, match=r"swamp|few"):
        sg.compile(Root, "numpy").gradient({"a": 0.1}, samples=100_000, seed=0)


@pytest.mark.parametrize("sampler", ["sobol", "antithetic"])
def test_better_points_are_the_same_in_any_windows(backend, sampler):
    (params, x, _), module = of_a_bound(), built(Bound, backend)
    one = module.gradient(params, x=x, samples=64, seed=1, sampler=sampler)
    other = with_few_terms(module, 20).gradient(params, x=x, samples=64, seed=1, sampler=sampler)
    if (backend, sampler) != ("numpy", "antithetic"):  # Its ordinary draws depend on the windows.
        assert_matches(other, {"loss": one.loss, **one.grad}, 1e-11)
    assert other.loss == pytest.approx(one.loss, rel=0.2)


def test_scrambles_that_agree_on_a_step_still_give_an_error():
    class Chance(sg.Model):
        chance = sg.output(sg.mean_over_samples(sg.where(sg.uniform(0, 1) < 0.2501, 1, 0)))

    result = sg.compile(Chance, "numpy").forward({}, samples=64, seed=0, sampler="sobol", stderr=True)
    assert result.outputs["chance"] == 0.25 and 1e-4 < result.stderr["chance"] < 1 / 64


def test_weights_of_scores_need_independent_samples():
    module = sg.compile(of_coins(COIN_LOSSES["a mean"]), "numpy")
    with pytest.raises(ValueError, match="only for independent samples"):
        module.gradient({"p": 0.3, "b": 1}, unused=0, samples=8, sampler="antithetic")


@pytest.mark.parametrize(("layout", "examples"), crossed(["rows", "entries"], [(), (3,)]))
def test_means_at_the_end_of_substeps(layout, examples):
    """37 samples leave vectors that are part full, and that hold several examples."""
    rng, options = np.random.default_rng(0), {"samples": 37, "seed": 0, "sampler": "sobol", "wrt": ("a", "strike")}
    inputs = {"strike": rng.normal(size=(*examples, 2)), "times": [0, 0.5, 2], "substeps": 3, **options}
    want = on_a_mesh("numpy").gradient({"a": 0.4}, **inputs)
    result = held_to(on_a_mesh("numba"), layout).gradient({"a": 0.4}, **inputs)
    assert_matches(result, {"loss": want.loss, **want.grad}, 1e-9)
    by_forward_mode = held_to(on_a_mesh("numba"), layout).gradient({"a": 0.4}, **inputs | {"wrt": "a"})
    assert by_forward_mode.grad["a"] == pytest.approx(want.grad["a"], rel=1e-9)


class Smile(sg.Model):
    K = sg.size()
    a, strike, x, dW = sg.param(), sg.data(K), sg.state(), sg.wiener()
    x.d = -a * x * sg.dt + dW
    loss = sg.sum(sg.sum_over_time(sg.mean_over_samples(sg.relu(x.next - strike)) ** 2))


def on_a_mesh(backend):
    return built(Smile, backend).INTERFACE.for_any_times()
