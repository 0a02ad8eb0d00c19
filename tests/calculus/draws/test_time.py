"""Draws in time loops, and what states carry."""

import numpy as np
import pytest
from expectations import assert_agrees, compiled, estimated, step, with_slopes
from scipy.special import ndtr

import symgrad as sg

PARAMS, STEPS = {"a": 0.7, "v": 0.5, "start": 0.8}, 4


def walk(estimator, loss_of, in_the_mean=False):
    class Walk(sg.Model):
        a, v, start = sg.param(), sg.param(), sg.param()
        h = sg.state()
        h.init = start
        xi = sg.normal(a * h if in_the_mean else 0, var=v, per_step=True, estimator=estimator)
        h.next = xi if in_the_mean else a * h + xi
        path = sg.output(h.next)
        loss = loss_of(h)

    return Walk


def moments(a, v, start):
    t = np.arange(1, STEPS + 1)
    return start * a**t, v * (1 - a ** (2 * t)) / (1 - a**2)


def mean_of_waves(**params):
    mean, variance = moments(**params)
    return np.cos(mean) @ np.exp(-variance / 2)


@pytest.mark.parametrize("estimator", ["reparam", "price", "score"])
def test_a_loss_at_each_step(estimator):
    module, want = compiled(walk(estimator, lambda h: sg.cos(h.next))), with_slopes(mean_of_waves, PARAMS)
    options = {"steps": STEPS, "samples": 50_000, "seed": 0, "stderr": True}
    assert_agrees(module.gradient(PARAMS, **options), want)
    assert_agrees(module.gradient(PARAMS, wrt=(*PARAMS, "h"), **options), {**want, "h": want["start"]})


@pytest.mark.parametrize("estimator", ["reparam", "price", "score"])
def test_outputs_are_differentiated_along_their_samples(estimator):
    eps = np.array([[0.3, -1.2, 0.8, 0.1]])

    def path_sum(a, v, start):
        return sum(
            start * a ** (t + 1) + np.sqrt(v) * eps[0, : t + 1] @ a ** np.arange(t, -1, -1) for t in range(STEPS)
        )

    module, want = compiled(walk(estimator, lambda h: h.final**2)), with_slopes(path_sum, PARAMS)
    result, pullback = module.vjp(PARAMS, noise={"xi": eps}, wrt=(*PARAMS, "h"))
    assert result.outputs["path"].sum() == pytest.approx(want.pop("loss"))
    grad = pullback({"path": np.ones((1, STEPS))})
    for name, value in {**want, "h": want["start"]}.items():
        np.testing.assert_allclose(grad[name], value, rtol=1e-7)


def test_a_jump_in_the_last_state(backend):
    def mean(**params):
        mean, variance = moments(**params)
        return ndtr(mean[-1] / np.sqrt(variance[-1]))

    model = walk("auto", lambda h: step(h.final), in_the_mean=True)
    assert_agrees(estimated(model, PARAMS, steps=STEPS, backend=backend), with_slopes(mean, PARAMS))


def test_a_jump_in_a_state_that_starts_at_a_parameter():
    def mean(**params):
        mean, variance = moments(**params)
        return 1 + ndtr(mean / np.sqrt(variance))[:-1].sum()

    model = walk("auto", step, in_the_mean=True)
    assert_agrees(estimated(model, PARAMS, steps=STEPS), with_slopes(mean, PARAMS))


def test_a_jump_that_a_state_moves_is_refused():
    with pytest.raises(sg.ModelError, match="`a` moves that jump"):
        compiled(walk("auto", lambda h: step(h.final)))


@pytest.mark.parametrize("estimator", ["reparam", "price", "score"])
def test_a_draw_made_once_feeds_every_step(estimator):
    class Growth(sg.Model):
        mu, v = sg.param(), sg.param()
        rate = sg.normal(mu, var=v, estimator=estimator)
        h = sg.state()
        h.init = rate
        h.next = h * rate
        loss = h.final + sg.kl(rate)

    params = {"mu": 0.5, "v": 0.3}
    want = with_slopes(lambda mu, v: mu**3 + 3 * mu * v + (v + mu**2 - 1 - np.log(v)) / 2, params)
    assert_agrees(estimated(Growth, params, steps=2), want)


@pytest.mark.parametrize("estimator", ["auto", "price", "score", "exact", "quadrature"])
def test_a_draw_at_each_step_is_counted_at_each(estimator):
    class Repeated(sg.Model):
        mu = sg.param()
        xi = sg.normal(mu, std=1, per_step=True, estimator=estimator)
        loss = xi**2 + sg.kl(xi)

    result = estimated(Repeated, {"mu": 2.0}, estimator, 20_000, lengths=[3, 0, 2])
    assert_agrees(result, {"loss": 5 * (5 + 2), "mu": 5 * (4 + 2)})


def test_the_kl_of_each_step_is_given_the_earlier_ones():
    class Prior(sg.Model):
        a, v, start = sg.param(), sg.param(), sg.param()
        h = sg.state()
        h.init = start
        xi = sg.normal(a * h, var=v)
        h.next = xi
        loss = sg.kl(xi)

    def mean(a, v, start):
        means, variances = moments(a, v, start)
        return (means**2 + variances - 1 - np.log(v)).sum() / 2

    assert_agrees(estimated(Prior, PARAMS, steps=STEPS), with_slopes(mean, PARAMS))


def test_the_kl_of_a_draw_made_once_is_not_added_to_each_step():
    with pytest.raises(sg.ModelError, match=r"(?s)`kl` of a draw made once.*sg\.sum_over_time\(step\) \+ term"):

        class Miscounted(sg.Model):
            mu, y = sg.param(), sg.series()
            z = sg.normal(mu, std=1)
            divergence = sg.kl(z) / 2
            loss = (y - z) ** 2 + divergence
