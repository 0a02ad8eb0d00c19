"""Uniform, Bernoulli, categorical and Poisson draws, against sums over their outcomes and closed forms."""

import functools
import itertools

import numpy as np
import pytest
from expectations import assert_agrees, compiled, hermite_mean, with_slopes
from random_models import model_of
from scipy import stats
from scipy.special import expit, softmax

import symgrad as sg

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
SAMPLED = {"samples": 100_000, "seed": 0, "stderr": True}
HEAD = "a, b, v = sg.param(), sg.param(), sg.param(3); "
POINT = {"a": 0.3, "b": 1.2, "v": np.array([0.5, -1.0, 0.2])}
COUNTS = np.arange(60)


def written(text):
    return model_of(text.split("; "))


def normal_mean(f, mean, std):
    return hermite_mean(lambda z: f(z[0]), [mean], [[std**2]], 40)


def stack_mean(a, b, v):
    first, second = softmax(v), softmax(a * v)
    return sum(first[i] * second[j] * (v[i] - b * j) ** 2 for i, j in itertools.product(range(3), repeat=2))


MEANS = {
    "uniform": ("loss = sg.uniform(a, b)**3", lambda a, b, v: (b**4 - a**4) / (4 * (b - a))),
    "a kink under a uniform": ("loss = sg.relu(sg.uniform(0, b) - a)", lambda a, b, v: (b - a) ** 2 / (2 * b)),
    "a jump that nothing moves": ("loss = sg.where(sg.uniform() < 0.25, a**2, b)", lambda a, b, v: a**2 / 4 + 0.75 * b),
    "an exponential by inversion": ("loss = (-sg.log(sg.uniform()) / b)**2", lambda a, b, v: 2 / b**2),
    "bernoulli": ("k = sg.bernoulli(p=a); loss = (k - b)**2", lambda a, b, v: a * (1 - b) ** 2 + (1 - a) * b**2),
    "a vector of coins": (
        "loss = sg.sum(sg.bernoulli(logits=v))**2",
        lambda a, b, v: expit(v).sum() ** 2 + expit(v) @ expit(-v),
    ),
    "categorical": ("k = sg.categorical(logits=v / b); loss = v[k]**2", lambda a, b, v: softmax(v / b) @ v**2),
    "weights": ("k = sg.categorical(p=v**2 + a); loss = k", lambda a, b, v: (v**2 + a) @ [0, 1, 2] / (v**2 + a).sum()),
    "a stack": ("k = sg.categorical(logits=sg.stack([v, a * v])); loss = (v[k[0]] - b * k[1])**2", stack_mean),
    "one outcome": ("loss = v[sg.categorical(logits=v[:1])]**2", lambda a, b, v: v[0] ** 2),
    "poisson": ("loss = sg.cos(a * sg.poisson(b))", lambda a, b, v: stats.poisson.pmf(COUNTS, b) @ np.cos(a * COUNTS)),
    "a large rate": (
        "loss = (sg.poisson(1000 * b) - 1190)**2 / 1e4",
        lambda a, b, v: ((1e3 * b - 1190) ** 2 + 1e3 * b) / 1e4,
    ),
    "a threshold on a count": (
        "loss = sg.where(sg.poisson(b) > a, 1, 0)",
        lambda a, b, v: 1 - np.exp(-b),
    ),
    "a pole between two outcomes": (
        "loss = sg.atan(1 / (sg.bernoulli(p=a) - b / 2))",
        lambda a, b, v: a * np.arctan(1 / (1 - b / 2)) + (1 - a) * np.arctan(-2 / b),
    ),
    "a normal moves a coin": (
        "z = sg.normal(a, std=b); loss = sg.where(sg.Eq(sg.bernoulli(logits=z), 1), z, v[0])",
        lambda a, b, v: normal_mean(lambda z: expit(z) * z + expit(-z) * v[0], a, b),
    ),
    "a normal moves a steep coin": (
        "z = sg.normal(a, std=b); loss = sg.bernoulli(logits=1e7 * z)",
        lambda a, b, v: stats.norm.cdf(a / b),
    ),
    "a normal moves a steep choice": (
        "z = sg.normal(a, std=b); loss = sg.categorical(logits=1e7 * sg.stack([0, z]))",
        lambda a, b, v: stats.norm.cdf(a / b),
    ),
    "a normal jumps in a rate": (
        "z = sg.normal(a, std=1); loss = sg.poisson(sg.where(z > 0, b, 3))",
        lambda a, b, v: 3 + (b - 3) * stats.norm.cdf(a),
    ),
    "a uniform moves a rate": (
        "loss = sg.poisson(sg.uniform(a, b))**2",
        lambda a, b, v: (a + b) / 2 + (a * a + a * b + b * b) / 3,
    ),
    "a mixture with a jump": (
        "k = sg.categorical(logits=v); z = sg.normal(v[k], std=b); loss = sg.sign(z)",
        lambda a, b, v: softmax(v) @ (2 * stats.norm.cdf(v / b) - 1),
    ),
    "a normal moves a uniform over a jump": (
        "z = sg.normal(a, std=b); loss = sg.where(sg.uniform(z, z + 1) > 0, 1, 0)",
        lambda a, b, v: stats.norm.cdf((a + (np.arange(2000) + 0.5) / 2000) / b).mean(),
    ),
    "a coin beside a closed form": (
        "k = sg.bernoulli(p=a); z = sg.normal(b * k, std=1, estimator='exact'); loss = z**2",
        lambda a, b, v: 1 + a * b**2,
    ),
    "a coin beside Price's theorem": (
        "k = sg.bernoulli(p=a); z = sg.normal(k, var=b, estimator='price'); loss = z**4",
        lambda a, b, v: 3 * b**2 + a * (1 + 6 * b),
    ),
    "a twin keeps its coin": (
        "k = sg.bernoulli(p=a); z = sg.normal(b, std=0.1); loss = sg.atan(1 / (z + 9 * v[0] - 10 * k))",
        lambda a, b, v: normal_mean(
            lambda z: a * np.arctan(1 / (z + 9 * v[0] - 10)) + (1 - a) * np.arctan(1 / (z + 9 * v[0])), b, 0.1
        ),
    ),
}
QUICK = ["a stack", "a threshold on a count", "a normal moves a steep coin", "a uniform moves a rate"]


@pytest.mark.parametrize("name", [name if name in QUICK else slow(name) for name in MEANS])
def test_the_gradient_is_unbiased(name):
    text, mean = MEANS[name]
    assert_agrees(compiled(written(HEAD + text)).gradient(POINT, **SAMPLED), with_slopes(mean, POINT), 1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "loss = sg.where(sg.uniform() < a, 1, 0)",
        "loss = sg.floor(sg.uniform(0, a))",
        "loss = v[sg.argmax(sg.uniform(0, a * sg.ones(3)))]",
        "loss = sg.poisson(sg.where(sg.uniform(0, 1) > a, 1, 2))",
    ],
)
def test_a_jump_that_moves_under_a_uniform_is_refused(text):
    with pytest.raises(sg.ModelError, match=r"`a` moves that jump(.|\n)*sg.bernoulli"):
        compiled(written(HEAD + text))


@pytest.mark.parametrize(
    "text",
    [
        "loss = sg.atan(1 / sg.uniform(-b, a))",
        slow("loss = sg.sigmoid(1e7 * (sg.uniform() - a))"),
        slow("loss = sg.bernoulli(logits=1e7 * (sg.uniform() - a))"),
        slow("loss = sg.bernoulli(logits=b**99 * sg.normal(a, std=1))"),
        slow("loss = sg.tanh(b**99 * sg.uniform(-a, 1))"),
        slow("loss = sg.log(sg.Abs(sg.uniform() - a))"),
    ],
)
def test_a_hidden_jump_is_refused_in_the_call(text):
    with pytest.raises(ValueError, match=r"pass over a pole|is a step for its samples|swamp"):
        compiled(written(HEAD + text)).gradient(POINT, samples=10_000, seed=0)


class Shown(sg.Model):
    K = sg.size()
    low, high, p, rate, logits = sg.data(), sg.data(), sg.data(2), sg.data(2), sg.data(2, K)
    u, coin = sg.uniform(low, high, per_step=True), sg.bernoulli(p, per_step=True)
    count, word = sg.poisson(rate, per_step=True), sg.categorical(logits=logits, per_step=True)
    us, coins, counts, words = sg.output(u), sg.output(coin), sg.output(count), sg.output(word)
    squares = sg.output(count**2 + coin)


LOGITS = [[0, -np.inf, 1, 2, -np.inf], [-np.inf, 0, 0, -1e30, 700]]
LAWS = {"low": -1, "high": 3, "p": [0.2, 1], "rate": [2.5, 1e9], "logits": LOGITS}


@functools.cache
def shown(backend="numpy", dtype="float64"):
    return compiled(Shown, backend, dtype=dtype)


@pytest.mark.parametrize(
    ("backend", "dtype"),
    [("numpy", "float64"), ("numba", "float32"), slow("numpy", "float32"), slow("numba", "float64")],
)
def test_each_draw_has_its_law(backend, dtype):
    outputs = shown(backend, dtype).forward({}, **LAWS, steps=50, samples=2000, seed=0).outputs
    assert [outputs[name].dtype for name in outputs] == [dtype, np.int64, np.int64, np.int64, dtype]
    us, coins, counts, words = (y.reshape(100_000, -1).T for y in list(outputs.values())[:4])
    chances = stats.poisson.pmf(range(9), 2.5)
    chances[-1] += 1 - chances.sum()
    tests = [
        stats.kstest(us[0], stats.uniform(-1, 4).cdf),
        stats.binomtest(coins[0].sum(), 100_000, 0.2),
        stats.chisquare(np.bincount(np.minimum(counts[0], 8)), 100_000 * chances),
        stats.kstest((counts[1] - 1e9) / 1e9**0.5, stats.norm.cdf),
        stats.chisquare(np.bincount(counts[1] % 64)),
        stats.chisquare(np.bincount(words[0])[[0, 2, 3]], 100_000 * softmax([0, 1, 2])),
    ]
    assert min(test.pvalue for test in tests) > 1e-4
    assert set(coins[1]) == {1} and set(words[0]) == {0, 2, 3} and set(words[1]) == {4}
    assert abs(np.corrcoef([us[0], coins[0], *counts, words[0]]) - np.eye(5)).max() < 0.015


@pytest.mark.parametrize(("backend", "dtype"), [("numpy", "float64"), ("numba", "float32")])
def test_given_noise_is_one_uniform_for_each_draw(backend, dtype):
    ends = np.array([0, 0.1, 0.5, 1])[None, :, None] * np.ones(2)
    noise = {"u": ends[..., 0], "coin": ends, "count": ends, "word": ends}
    outputs = shown(backend, dtype).forward({}, **LAWS | {"rate": [2.5, 0]}, noise=noise).outputs
    np.testing.assert_allclose(outputs["us"][0], [-1, -0.6, 1, 3], rtol=1e-6)
    assert outputs["coins"][0].T.tolist() == [[1, 1, 0, 0], [1, 1, 1, 1]]
    assert outputs["counts"][0, 1:].T.tolist() == [[5, 2, 0], [0, 0, 0]]
    assert outputs["words"][0].T.tolist() == [[0, 2, 3, 3], [4, 4, 4, 4]]
    for wrong in (-0.1, 1.1, np.nan):
        with pytest.raises(ValueError, match=r"noise\['coin'\] must hold numbers from 0 to 1"):
            shown(backend, dtype).forward({}, **LAWS, noise=noise | {"coin": np.where(ends == 1, wrong, ends)})
        padded = noise | {"coin": np.where(ends == 1, wrong, ends)}
        assert (
            shown(backend, dtype).forward({}, **LAWS, noise=padded, lengths=3, steps=4).outputs["coins"][0, 0, 0] == 1
        )


@pytest.mark.parametrize(("backend", "dtype"), [("numpy", "float64"), ("numba", "float32")])
@pytest.mark.parametrize(
    ("draw", "wrong"),
    [
        *(("u", {"high": x}) for x in (-2, np.nan, np.inf)),
        *(("coin", {"p": [0.5, x]}) for x in (-0.01, 1.01, np.nan)),
        *(("count", {"rate": [1, x]}) for x in (-0.01, np.nan, np.inf, 2e12)),
        *(("word", {"logits": [[0, 0], x]}) for x in ([-np.inf] * 2, [0, np.nan], [0, np.inf])),
    ],
)
def test_an_invalid_law_raises(backend, dtype, draw, wrong):
    with pytest.raises(ValueError, match=f"the draw {draw} has"):
        shown(backend, dtype).forward({}, **LAWS | wrong, steps=2, samples=1, seed=0)


def test_a_long_vocabulary_keeps_its_rare_words_in_float32():
    """Each of the rare words is below the rounding of a running sum in float32."""
    logits = np.full((2, 50_000), np.log(2e-8))
    logits[:, 0] = 0
    noise = {"word": np.array([[[1 - 0.5e-3, 1 - 0.2e-3]]])}
    for backend in ("numpy", "numba"):
        words = shown(backend, "float32").forward({}, **LAWS | {"logits": logits}, noise=noise).outputs["words"]
        np.testing.assert_allclose(words[0, 0], [25_000, 40_000], rtol=3e-3)


class Writer(sg.Model):
    V, H = sg.size(), sg.size()
    E, W, token, h = sg.param(V, H), sg.param(V, H), sg.state(index=V), sg.state(H)
    h.next = sg.tanh(h / 2 + E[token])
    token.next = sg.categorical(logits=W @ h.next)
    text = sg.output(token.next)


@pytest.mark.parametrize("backend", ["numpy", slow("numba")])
def test_a_model_writes_text_and_goes_on_from_its_state(backend):
    module, rng = compiled(Writer, backend), np.random.default_rng(0)
    params, noise = {name: rng.normal(size=(30, 12)) for name in "EW"}, rng.random((5, 9))
    token, h, text = np.zeros(5, int), np.zeros((5, 12)), []
    for uniform in noise.T:
        h = np.tanh(h / 2 + params["E"][token])
        text.append(token := (softmax(h @ params["W"].T, 1).cumsum(1) < uniform[:, None]).sum(1))
    first = module.forward(params, noise={"categorical_1": noise[:, :4]})
    rest = module.forward(params, noise={"categorical_1": noise[:, 4:]}, state=first.state)
    np.testing.assert_array_equal(np.hstack([first.outputs["text"], rest.outputs["text"]]), np.transpose(text))
    uniform = {name: 0 * value for name, value in params.items()}
    first, again = (module.forward(uniform, steps=40, samples=5, seed=1, threads=threads) for threads in (1, 2))
    rest = module.forward(uniform, steps=40, samples=5, seed=1, state=first.state)
    np.testing.assert_array_equal(first.outputs["text"], again.outputs["text"])
    assert first.loss is None and (first.outputs["text"] == rest.outputs["text"]).mean() < 0.15
    _, pullback = module.vjp(params, steps=3, samples=2, seed=0)
    with pytest.raises(ValueError, match="`text` jumps with the draw `categorical_1`, and E moves its law"):
        pullback({"text": np.ones((2, 3))})


def test_a_chain_of_choices_on_numba():
    """The gradient leaves its final state out, and that state is an integer."""
    text = "A, k = sg.param(3, 3), sg.state(index=3); k.next = sg.categorical(logits=A[k]); loss = k.next**2"

    def mean(A):
        return sum(np.linalg.matrix_power(softmax(A, 1), n)[0] @ [0, 1, 4] for n in (1, 2, 3))

    params = {"A": np.sin(np.arange(9.0)).reshape(3, 3)}
    assert_agrees(compiled(written(text), "numba").gradient(params, steps=3, **SAMPLED), with_slopes(mean, params))


def test_a_law_that_only_the_loss_needs_may_be_left_out():
    module = compiled(written("a, w = sg.param(), sg.data(3); y = sg.output(a); loss = sg.categorical(p=w)"))
    assert module.forward({"a": 2}, samples=1).outputs["y"] == 2
    with pytest.raises(ValueError, match="only probabilities of 0"):
        module.forward({"a": 2}, w=[0, 0, 0], samples=1)


def test_a_layer_draws_anew_in_each_call():
    class Noisy(sg.Layer):
        def __call__(self, x):
            return x + sg.uniform(0 * x, 1)

    class Twice(sg.Model):
        x, noisy = sg.data(2), Noisy()
        y = sg.output(noisy(x) - noisy(2 * x) + sg.poisson(0))

    noise = {"noisy.uniform_1": [[0.5, 0.25]], "noisy.uniform_2": [[0.25, 0.75]], "poisson_1": [0.5]}
    np.testing.assert_allclose(compiled(Twice).forward({}, x=[1, 2], noise=noise).outputs["y"], [[-0.75, -2.5]])


def test_draws_in_a_start():
    class Started(sg.Model):
        N = sg.size()
        fan = sg.param(N, N, init=sg.uniform(-1 / sg.sqrt(N), 1 / sg.sqrt(N)))
        sparse = sg.param(N, N, init=sg.bernoulli(p=0.1) * sg.arange(N))
        picks, counts = sg.param(N, N, init=sg.categorical(p=[1, 0, 3])), sg.param(N, N, init=sg.poisson(sg.arange(N)))
        gap = sg.param(N, N, init=sg.uniform() - sg.uniform(0, 200 - N))
        loss = sg.sum(fan)

    params = (module := compiled(Started)).init(N=100, seed=0)
    assert stats.kstest(params["fan"].ravel(), stats.uniform(-0.1, 0.2).cdf).pvalue > 1e-3
    assert abs((params["sparse"] != 0).mean() - 0.1) < 0.015 and 0 < (params["sparse"][0] != 0).sum() < 30
    assert set(params["picks"].flat) == {0, 2} and abs(params["picks"].mean() - 1.5) < 0.05
    assert abs(params["counts"].mean() - 49.5) < 0.4 and abs(params["gap"].mean() + 49.5) < 1.5
    with pytest.raises(ValueError, match="the init= of gap gives NaN"):
        module.init(N=201)


@pytest.mark.parametrize("estimator", ["auto", slow("score")])
def test_draws_in_an_sde(estimator):
    class Shocks(sg.Model):
        rate, size, s, dW = sg.param(), sg.param(), sg.param(), sg.wiener(estimator=estimator)
        x, shocks = sg.state(), sg.state()
        shocks.next = shocks + size * sg.poisson(rate * sg.dt)
        x.d = sg.uniform(0, size) * sg.dt + s * dW
        loss = (x.final + shocks.final) ** 2

    def mean(rate, size, s):
        return size**2 * ((1 + 2 * rate) ** 2 + 2 * rate + 1 / 3) + 2 * s**2

    params = {"rate": 1.5, "size": 0.3, "s": 0.5}
    assert_agrees(compiled(Shocks).gradient(params, duration=2, steps=8, **SAMPLED), with_slopes(mean, params))
