"""Under draws a surrogate's gradient is the mean of its declared slopes, whatever the estimator, or is refused."""

import numpy as np
import pytest
from expectations import POINT, assert_agrees, compiled, estimated, of_a_scalar, scalar, step
from scipy.special import expit, softmax
from scipy.stats import norm

import symgrad as sg
from symgrad.checking import check

MU, STD = POINT["mu"], np.sqrt(POINT["C"])


def spike(x):
    return sg.surrogate(x > 0, like=sg.sin(x))


def along_samples(value, slope):
    """The mean of a loss, and of its pathwise slopes."""
    slopes = {"mu": slope, "C": lambda x: slope(x) * (x - MU) / (2 * POINT["C"])}
    return {name: of_a_scalar(f)["loss"] for name, f in ({"loss": value} | slopes).items()}


@pytest.mark.parametrize("estimator", ["auto", "reparam", "score", "price", "exact", "quadrature"])
def test_a_linear_loss_has_the_gradient_of_the_soft_one(estimator):
    want = of_a_scalar(lambda x: 3 * np.sin(x) + x**2) | {"loss": 3 * norm.cdf(MU / STD) + MU**2 + STD**2}
    assert_agrees(estimated(scalar(lambda x: 3 * spike(x) + x**2, estimator), POINT, estimator), want)


@pytest.mark.parametrize("estimator", ["auto", "quadrature"])
def test_a_nonlinear_loss_is_differentiated_at_the_value(estimator):
    want = along_samples(lambda x: ((x > 0) + x) ** 2, lambda x: 2 * ((x > 0) + x) * (np.cos(x) + 1))
    assert_agrees(estimated(scalar(lambda x: (spike(x) + x) ** 2, estimator), POINT, estimator), want)


@pytest.mark.parametrize("estimator", ["auto", "exact", "quadrature"])
def test_a_jump_in_the_soft_value_or_beside_it_counts(estimator):
    model = scalar(lambda x: sg.surrogate(x, like=2 * step(x)) + spike(x) + step(x - 1), estimator)
    want = of_a_scalar(lambda x: 2 * (x > 0) + np.sin(x) + (x > 1))
    want["loss"] = MU + norm.cdf(MU / STD) + norm.cdf((MU - 1) / STD)
    assert_agrees(estimated(model, POINT, estimator), want)


@pytest.mark.parametrize(
    ("f", "estimator", "words"),
    [
        (lambda x: sg.surrogate(1, like=step(x)), "reparam", "would be biased"),
        (lambda x: sg.surrogate(x, like=sg.relu(x)), "price", "may have a kink"),
        (lambda x: spike(x) ** 2, "score", "not linear in this surrogate"),
        (lambda x: spike(x) ** 2, "price", "not linear in this surrogate"),
        (lambda x: spike(x) * x, "price", "not linear in this surrogate"),
        (lambda x: spike(x) * step(x - 1), "auto", "not linear in this surrogate"),
        (lambda x: sg.where(spike(x) > 0.5, x, 1), "auto", "also one that tests the surrogate"),
        (lambda x: sg.surrogate(x, like=2 * x) ** 2, "exact", "no closed form"),
        (lambda x: sg.exp(sg.surrogate(x, like=2 * x)), "exact", "needs the loss"),
        (lambda x: spike(x) * step(x - 1), "quadrature", "shares its term with a jump"),
    ],
)
def test_an_estimator_that_would_read_the_value_is_refused(f, estimator, words):
    with pytest.raises(sg.ModelError, match=words):
        compiled(scalar(f, estimator))


def test_an_output_is_pulled_back_along_the_soft_value():
    class Fired(sg.Model):
        mu = sg.param()
        v = sg.normal(mu, std=1)
        fired = sg.output(spike(v))

    result, pullback = compiled(Fired).vjp({"mu": 0.5}, noise={"v": [-1, 1]})
    assert list(result.outputs["fired"]) == [0, 1]
    assert pullback({"fired": [1, 2]})["mu"] == pytest.approx(np.cos(-0.5) + 2 * np.cos(1.5))


def coin(f):
    class Coin(sg.Model):
        a = sg.param()
        z = sg.bernoulli(logits=a)
        loss = f(sg.surrogate(z, like=sg.sigmoid(a)), z)

    return Coin


P = expit(0.4)


@pytest.mark.parametrize(
    ("f", "loss", "slope_in_p"),
    [
        (lambda y, z: (y - 0.2) ** 2, 0.04 + 0.6 * P, 2 * (P - 0.2)),
        (lambda y, z: (y - 0.2) ** 2 + 3 * z, 0.04 + 3.6 * P, 2 * (P - 0.2) + 3),
        (lambda y, z: 2 * y - sg.exp(z), 2 * P - 1 - P * (np.e - 1), 3 - np.e),
    ],
    ids=["alone", "beside its score", "linear"],
)
def test_a_straight_through_sample_is_not_also_scored(f, loss, slope_in_p):
    assert_agrees(estimated(coin(f), {"a": 0.4}), {"loss": loss, "a": slope_in_p * P * (1 - P)})


def test_a_term_reads_a_sample_in_one_way():
    with pytest.raises(sg.ModelError, match="a term of its own"):
        compiled(coin(lambda y, z: (y + z) ** 2))


def test_straight_through_tokens_in_a_recurrence():
    class Writer(sg.Model):
        A, reward, last = sg.param(3, 3), sg.data(3), sg.state(3)
        last.init = [1, 0, 0]
        chances = sg.softmax(last @ A)
        token = sg.categorical(logits=last @ A)
        last.next = sg.surrogate(sg.one_hot(token, 3), like=chances)
        loss = reward @ last.final

    A, reward = np.random.default_rng(0).normal(size=(3, 3)), np.array([1, -2, 0.5])
    chances = softmax(A, axis=1)
    pulled = chances * (reward - (chances @ reward)[:, None])
    slopes, back = chances[0][:, None] * pulled, A @ (chances[0] @ pulled)
    slopes[0] += chances[0] * (back - chances[0] @ back)
    want = {"loss": chances[0] @ chances @ reward, "A": slopes}
    assert_agrees(estimated(Writer, {"A": A}, reward=reward, steps=2), want)


def test_a_choice_before_a_quantiser_keeps_its_true_score():
    class Quantised(sg.Model):
        a, w = sg.param(), sg.param()
        z = sg.bernoulli(logits=a)
        loss = sg.surrogate(sg.floor(w * (1 + z)), like=w * (1 + z)) ** 2

    want = {"loss": 1 + 8 * P, "a": 8 * P * (1 - P), "w": 2 * (1 - P) + 12 * P}
    assert_agrees(estimated(Quantised, {"a": 0.4, "w": 1.7}), want)


class Noisy(sg.Model):
    w, v = sg.param(), sg.state()
    charged = sg.normal(v / 2 + w, std=1)
    fired = sg.surrogate(charged > 0, like=sg.tanh(charged) + 2 * charged)
    v.next = charged - fired
    loss = (fired + 1) ** 2


@pytest.mark.slow
def test_check_compares_the_mean_of_the_declared_slopes():
    report = check(Noisy, "numpy")
    assert report.passed and "ok       gradient, against differences of the model's mean" in str(report), report


@pytest.mark.slow
def test_check_sees_a_score_that_reads_the_value(monkeypatch):
    model = scalar(lambda x: sg.surrogate(x > 0, like=3 * x), "score")
    assert check(model, "numpy").passed
    monkeypatch.setattr("symgrad.calculus.draws.estimators.softened_loss", lambda m, *_: m.equations.results["loss"])
    assert not check(scalar(lambda x: sg.surrogate(x > 0, like=4 * x), "score"), "numpy").passed
