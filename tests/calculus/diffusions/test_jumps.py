"""A jump in the payoff gets an unbiased gradient or a refusal."""

import numpy as np
import pytest
from expectations import assert_agrees, compiled, step, with_slopes
from scipy.integrate import quad
from scipy.stats import norm

import symgrad as sg

RUN = {"duration": 2, "steps": 3, "samples": 100_000, "seed": 0, "stderr": True}


def rests_on(model):
    return sg.derive(model).rests_on


def test_a_digital_payoff_has_slopes_for_the_start_the_drift_and_the_diffusion(backend):
    class Digital(sg.Model):
        a, s = sg.param(2), sg.param(2)
        x, dW = sg.state(2), sg.wiener(2)
        x.d = a * sg.dt + s * dW
        loss = sg.sum(step(x.final))

    params = {"a": np.array([0.2, -0.1]), "s": np.array([0.8, -1.2])}
    want = with_slopes(lambda a, s, x: norm.cdf((x + 2 * a) / np.sqrt(2 * s**2)).sum(), params | {"x": np.zeros(2)})
    assert_agrees(compiled(Digital, backend).gradient(params, wrt=("a", "s", "x"), **RUN), want, precision=0.02)


def written_matrix():
    class Mixed(sg.Model):
        D, M = sg.size(), sg.size()
        a, S = sg.param(D), sg.param(D, M)
        x, dW = sg.state(D), sg.wiener(M)
        x.d = a * sg.dt + 2 * (S @ dW) / 2
        loss = step(x.final[0] - x.final[1])

    return Mixed


def separate_scalars():
    class Mixed(sg.Model):
        a, S = sg.param(2), sg.param(2, 3)
        x, y, dW, dB = sg.state(), sg.state(), sg.wiener(2), sg.wiener()
        x.d = a[0] * sg.dt + S[0, :2] @ dW + S[0, 2] * dB
        y.d = a[1] * sg.dt + S[1, 0] * dW[0] + S[1, 1] * dW[1] + S[1, 2] * dB
        loss = step(x.final - y.final)

    return Mixed


@pytest.mark.parametrize("make", [written_matrix, separate_scalars])
def test_correlated_noise_uses_the_joint_density(make):
    params = {"a": np.array([0.3, -0.1]), "S": np.array([[1, 0.3, 0.2], [0.5, -0.6, 0.1]])}
    want = with_slopes(lambda a, S: norm.cdf(np.sqrt(2) * (a[0] - a[1]) / np.linalg.norm(S[0] - S[1])), params)
    assert_agrees(compiled(make()).gradient(params, **RUN), want, precision=0.02)


def test_a_joint_draw_reads_the_noise_of_each_process():
    S, dW, dB = np.array([[1, 2, 3], [4, 5, 7]]), np.array([[[0.5, -1]]]), np.array([[2.0]])
    state = compiled(separate_scalars()).forward({"a": [0, 0], "S": S}, duration=1, noise={"dW": dW, "dB": dB}).state
    np.testing.assert_allclose([state["x"][0], state["y"][0]], S @ [0.5, -1, 2])


def test_a_jump_in_the_drift_is_seen():
    class Friction(sg.Model):
        start, k = sg.param(), sg.param()
        x, dW = sg.state(), sg.wiener()
        x.init = 1
        x.d = (start - k * sg.sign(x)) * sg.dt + dW
        loss = x.final

    def mean(start, k):
        first = 1 + start - k
        return first + start - k * (2 * norm.cdf(first) - 1)

    params = {"start": 0.1, "k": 0.8}
    assert_agrees(compiled(Friction).gradient(params, **RUN | {"steps": 2}), with_slopes(mean, params), precision=0.03)


def test_time_above_a_level_is_counted_along_the_path():
    class Occupation(sg.Model):
        a = sg.param()
        x, dW = sg.state(), sg.wiener()
        x.d = a * sg.dt + dW
        loss = step(x) * sg.dt

    want = with_slopes(lambda a: norm.cdf(a * np.sqrt([2 / 3, 4 / 3])).sum() * 2 / 3, {"a": 0.4})
    assert_agrees(compiled(Occupation).gradient({"a": 0.4}, **RUN), want, precision=0.02)


def test_only_the_noise_that_can_cross_a_jump_is_scored():
    class Apart(sg.Model):
        a, b = sg.param(), sg.param()
        x, y, z, dW, dB = sg.state(), sg.state(), sg.state(), sg.wiener(), sg.wiener()
        x.d, y.d, z.d = a * sg.dt + dW, b * dB, dB
        loss = step(x.final) * y.final * z.final

    class Observed(sg.Model):
        a = sg.param()
        x, dW = sg.state(), sg.wiener()
        x.d = a * dW
        seen = sg.normal(x.final, std=1)
        loss = step(seen - 1)

    params = {"a": 0.3, "b": 0.7}
    want = with_slopes(lambda a, b: norm.cdf(a * np.sqrt(2)) * 2 * b, params)
    assert_agrees(compiled(Apart).gradient(params, **RUN), want, precision=0.03)
    want = with_slopes(lambda a: norm.cdf(-1 / np.sqrt(1 + 2 * a**2)), {"a": 0.7})
    assert_agrees(compiled(Observed).gradient({"a": 0.7}, **RUN), want, precision=0.01)
    assert "scheme-transition" in rests_on(Apart)
    assert "scheme-transition" not in rests_on(Observed)


def payoff(of_ends, estimator="auto", scheme="euler", second=lambda x, dW, a: x * sg.dt):
    class Payoff(sg.Model, scheme=scheme):
        a, cut = sg.param(), sg.param()
        x, y, dW = sg.state(), sg.state(), sg.wiener(estimator=estimator)
        x.init = 1
        x.d = a * x * dW
        y.d = second(x, dW, a)
        loss = of_ends(x.final, y.final, cut)

    return Payoff


def digital(x, y, cut):
    return step(x - 1)


@pytest.mark.parametrize(
    ("of_ends", "options", "words"),
    [
        (digital, {"estimator": "reparam"}, "would be biased"),
        (lambda x, y, cut: step(x - cut), {}, "`cut` moves that jump.*\n.*\n.*x.init = x0 - cut"),
        (digital, {"scheme": "milstein"}, 'scheme="euler"'),
        (digital, {"second": lambda x, dW, a: dW}, "rank 1 at most"),
        (lambda x, y, cut: x, {"second": lambda x, dW, a: dW, "estimator": "score"}, "full rank"),
        (lambda x, y, cut: step(y), {"second": lambda x, dW, a: (x - a) * sg.dt}, "`a` moves that jump"),
    ],
)
def test_what_would_be_biased_is_refused(of_ends, options, words):
    with pytest.raises(sg.ModelError, match=words):
        sg.derive(payoff(of_ends, **options))


def test_a_diffusion_that_vanishes_has_no_density():
    with pytest.raises(ValueError, match="dW has no variance"):
        compiled(payoff(digital)).gradient({"a": 0, "cut": 0}, **RUN)


def test_an_exact_step_with_no_variance_does_not_hide_a_jump():
    class Blurred(sg.Model):
        a, s = sg.param(), sg.param()
        x, dW = sg.state(), sg.wiener()
        x.d = a * sg.dt + dW
        seen = sg.normal(x.final, std=s, estimator="exact")
        loss = step(seen)

    module, params = compiled(Blurred), {"a": 0.3, "s": 0.5}
    assert_agrees(
        module.gradient(params, **RUN), with_slopes(lambda a, s: norm.cdf(2 * a / np.hypot(2**0.5, s)), params)
    )
    with pytest.raises(ValueError, match="seen has a variance of 0"):
        module.gradient({"a": 0.3, "s": 0}, **RUN)


def test_a_barrier_is_watched_at_the_end_of_each_step():
    class Barrier(sg.Model):
        level = sg.param()
        x, dW = sg.state(), sg.wiener()
        x.init = -level
        x.d = dW
        loss = step(sg.max_over_time(x.next))

    def crossed(level):
        return 1 - quad(lambda first: norm.pdf(first) * norm.cdf(level - first), -12, level)[0]

    result = compiled(Barrier).gradient({"level": 0.5}, **RUN | {"steps": 2})
    assert_agrees(result, with_slopes(crossed, {"level": 0.5}), precision=0.01)
