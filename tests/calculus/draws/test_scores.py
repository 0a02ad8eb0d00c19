"""Each step's score is weighted by the loss that can read it: no less, which would be biased, and no more."""

import functools
import itertools

import numpy as np
import pytest
from expectations import assert_agrees, compiled, with_slopes
from random_models import model_of
from scipy.special import expit

import symgrad as sg
from symgrad.calculus.draws import estimators, scores
from symgrad.calculus.draws.scores import Steps, terms_of, weighing_steps
from symgrad.ir.operations import is_draw

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
HEAD = "a, b = sg.param(), sg.param(); h = sg.state(); k = sg.bernoulli(logits=a + b * h); h.next = k; "
COINS = "a, b = sg.param(), sg.param(); k = sg.bernoulli(logits=a, per_step=True); "
BACK = "g = sg.state(reverse=True); g.next = b * g + k; "
ONWARD, BACKWARD = Steps.SAME | Steps.LATER, Steps.SAME | Steps.EARLIER


def written(text):
    return model_of(text.split("; "))


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        (COINS + "loss = k**2", [Steps.SAME]),
        (COINS + "loss = sg.lag(k, 20)**2", [Steps.LATER]),
        (HEAD + "loss = (k - b)**2", [ONWARD]),
        (HEAD + "loss = -sg.mean_over_time(k**2)", [ONWARD]),
        (HEAD + "loss = sg.sum_over_time(k**2) + h.final**2", [Steps.ALL, ONWARD]),
        (HEAD + "loss = sg.sum_over_time(k)**2", [Steps.ALL]),
        (HEAD + "loss = k / sg.sum_over_time(k + 1)", [Steps.ALL]),
        (HEAD + "r = sg.state(); r.next = r + k**2; loss = -r.final", [Steps.NONE, ONWARD]),
        (HEAD + "r = sg.state(); r.next = r + k * r; loss = r.final", [Steps.ALL]),
        (HEAD + "loss = sg.sum(sg.stack_over_time(k)) * k", [Steps.ALL]),
        (HEAD + "g = sg.state(); g.init = h.final; g.next = g; loss = g * k", [Steps.ALL]),
        (HEAD + "loss = sg.stop_gradient(h) * k", [ONWARD]),
        (HEAD + BACK + "loss = g**2", [Steps.ALL]),
        (COINS + BACK + "loss = g**2", [Steps.EARLIER]),
        (COINS + BACK + "loss = g**2 + sg.lag(k)**2 + k", [Steps.SAME, BACKWARD, ONWARD]),
        (COINS + BACK + "loss = sg.lag(g)**2", [Steps.ALL]),
        (COINS + "c = sg.clock(); loss = sg.sum_over_time(k) * c.time", [Steps.ALL]),
        (COINS + "loss = k**2 + sg.normal(0, std=99, per_step=True)", [Steps.SAME, Steps.NONE]),
        # The second term is there to cancel the noise of the first.
        (COINS + "z = sg.normal(0, std=99, per_step=True); loss = sg.Abs(k + z) - sg.Abs(z)", [Steps.SAME] * 2),
    ],
)
def test_the_steps_that_weigh_a_score(text, steps):
    equations = written(text).__specification__.equations
    draw = next(node for node in equations.order() if is_draw(node) and node.leaf.name == "k")
    assert weighing_steps(equations, draw, terms_of(equations, equations.dependents([draw]))) == steps


def over_paths(loss, steps):
    """The mean of a function of the chain's coins, for each of these lengths."""

    def mean(a, b):
        total = 0
        for k in (np.array(k) for length in steps for k in itertools.product((0, 1), repeat=length)):
            chances = expit(a + b * np.r_[0, k[:-1]])
            total += np.where(k, chances, 1 - chances).prod() * loss(k, b)
        return total

    return mean


def from_the_end(k, b):
    return [k[t + 1 :] @ b ** np.arange(len(k) - t - 1) for t in range(len(k))]


LOSSES = {
    "loss = sg.sum_over_time((k - b * h)**2) + h.final": lambda k, b: ((k - b * np.r_[0, k[:-1]]) ** 2).sum() + k[-1],
    "r = sg.state(); r.next = r + b * k * h; loss = -r.final / sg.steps": lambda k, b: -b * k[1:] @ k[:-1] / len(k),
    BACK + "loss = g**2 + k": lambda k, b: np.square(from_the_end(k, b)).sum() + k.sum(),
    "loss = k * sg.sum(sg.stack_over_time(b * k))": lambda k, b: b * k.sum() ** 2,
}


@pytest.mark.parametrize("backend", ["numpy", slow("numba")])
@pytest.mark.parametrize("text", [text if k == 0 else slow(text) for k, text in enumerate(LOSSES)])
def test_ragged_chains_are_unbiased(text, backend):
    params, lengths = {"a": -0.3, "b": 0.8}, [4, 1, 2] if "stack" in text else [4, 0, 2]
    result = compiled(written(HEAD + text), backend).gradient(
        params, lengths=lengths, steps=4, samples=40_000, seed=0, stderr=True
    )
    assert_agrees(result, with_slopes(over_paths(LOSSES[text], [n for n in lengths if n]), params))


@pytest.mark.parametrize("backend", ["numpy", slow("numba")])
def test_draws_on_two_clocks(backend):
    class Passes(sg.Model):
        a, b, source = sg.param(), sg.param(), sg.clock()
        x, back = sg.series(clock=source), sg.state(clock=source, reverse=True)
        count, coin = sg.poisson(a * x, per_step=True), sg.bernoulli(b, clock=source)
        back.next = back + count * coin
        loss = sg.sum_over_time(back) + sg.sum_over_time(sg.poisson(b * back.final, per_step=True))

    def mean(a, b):
        return a * b * (2 + 2 * 3) + 2 * b * a * b * 6

    params = {"a": 0.7, "b": 0.4}
    result = compiled(Passes, backend).gradient(
        params, x=[1, 2, 3], steps={"time": 2}, samples=10**5, stderr=True, seed=0
    )
    assert_agrees(result, with_slopes(mean, params))


@pytest.mark.parametrize("draw", ["sg.bernoulli(logits=a + b * h)", slow("sg.normal(a + b * h, std=1)")])
def test_the_variance_falls_on_a_long_chain(draw, monkeypatch):
    """With the whole loss, the variance grows as the square of the steps. Then each step adds the same."""
    text = f"a, b, h = sg.param(), sg.param(), sg.state(); k = {draw}; h.next = {{}}; loss = sg.where(k > 0, 1, 0)"

    def variance(text):
        result = compiled(written(text)).gradient({"a": 0.1, "b": 0.5}, steps=100, samples=2048, seed=0, stderr=True)
        return result.stderr["a"] ** 2

    chain, apart = variance(text.format("k")), variance(text.replace("b * h", "0 * sg.time").format("k"))

    def by_the_whole_loss(equations, draws, weighing, *rest):
        return scores.score_term(equations, draws, lambda equations, draw, terms: [Steps.ALL] * len(terms), *rest)

    monkeypatch.setattr(estimators, "score_term", by_the_whole_loss)
    before = variance(text.format("k"))
    assert chain < before / 1.5 and apart < before / 50


def test_the_baseline_follows_the_steps():
    module = compiled(written(COINS + "loss = k + 1000 * sg.cos(sg.time) * sg.Max(k, 1)"))
    assert module.DESCRIPTION.fields["baseline:loss"].per == "step"
    result = module.gradient({"a": 0, "b": 0}, steps=40, samples=1000, seed=0, stderr=True)
    assert abs(result.grad["a"] - 10) < 0.05
