"""A chance of 0 gives the right gradient if it stays 0, and a refusal if what is differentiated moves it."""

import functools

import numpy as np
import pytest
from expectations import assert_agrees, compiled, with_slopes
from random_models import model_of
from scipy.special import expit, softmax

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
SAMPLED = {"samples": 40_000, "seed": 0, "stderr": True}
HEAD = "a, v, m = sg.param(), sg.param(3), sg.data(3); "
MASK, POINT = np.array([1.0, 0, 1]), {"a": 0.6, "v": np.array([0.5, 0.2, 0.9])}
PLACES = np.arange(3)


@functools.cache
def module_of(text, backend="numpy", dtype="float64"):
    return compiled(model_of((HEAD + text).split("; ")), backend, dtype=dtype)


def masked(a, v):
    return softmax(v[[0, 2]] / a) @ [0, 2]


COINS, COUNTS = "loss = sg.sum(sg.bernoulli(p=m * v))", "loss = sg.sum(sg.poisson(a * m * sg.exp(v)))"
LOGS = "loss = sg.categorical(logits=sg.log(m * v) / a)"
STILL = {
    COINS: lambda a, v: MASK @ v,
    COUNTS: lambda a, v: a * MASK @ np.exp(v),
    LOGS: lambda a, v: masked(a, np.log(v)),
    "loss = sg.sum(sg.bernoulli(p=1 - m * v))": lambda a, v: 3 - MASK @ v,
    "loss = sg.sum(sg.bernoulli(p=sg.clip(4 * v - 2.5 * a, 0, 1)))": lambda a, v: np.clip(4 * v - 2.5 * a, 0, 1).sum(),
    "loss = sg.sum(sg.bernoulli(p=sg.sigmoid(v + 99 * m)))": lambda a, v: 2 + expit(v[1]),
    "loss = sg.sum(sg.bernoulli(p=1 - sg.exp(-v - 99 * m)))": lambda a, v: 3 - np.exp(-v[1]),
    "loss = sg.sum(sg.bernoulli(logits=sg.where(m > 0, v, sg.oo) / a))": lambda a, v: 1 + MASK @ expit(v / a),
    "loss = sg.sum(sg.bernoulli(logits=sg.log(m * v / (1 - m * v))))": lambda a, v: MASK @ v,
    "loss = sg.sum(sg.poisson(sg.exp(a + sg.log(m * v))))": lambda a, v: np.exp(a) * MASK @ v,
    "loss = sg.sum(sg.poisson(sg.relu(v - a)))": lambda a, v: np.maximum(v - a, 0).sum(),
    "loss = sg.sum(sg.poisson(a * v * sg.exp(-25 * (1 - m))))": lambda a, v: a * MASK @ v,
    "loss = sg.categorical(logits=sg.where(m > 0, v, -sg.oo) / a)": masked,
    "loss = sg.categorical(logits=(v + sg.log(m)) / a)": masked,
    "loss = sg.categorical(logits=sg.where(m > 0, sg.log(v - 0.2) / a, -sg.oo))": lambda a, v: masked(
        a, np.log(abs(v - 0.2) + 1 - MASK)
    ),
    "loss = sg.categorical(p=m * sg.exp(v / a))": masked,
    "loss = sg.categorical(logits=sg.stack([v + sg.log(m), v]) / a)[0]": masked,
}


@pytest.mark.parametrize("text", [text if text in (COINS, COUNTS, LOGS) else slow(text) for text in STILL])
def test_a_chance_that_stays_at_0_adds_nothing(text):
    assert_agrees(module_of(text).gradient(POINT, m=MASK, **SAMPLED), with_slopes(STILL[text], POINT), 1e-6, 0.1)


@pytest.mark.parametrize(
    ("text", "changes", "name"),
    [
        *((COINS, {"v": [p, 0.5, 0.5]}, "v") for p in (0, 1, 1e-12)),
        *((COUNTS, {"a": a}, "a") for a in (0, 1e-12)),
        (LOGS, {"v": [0, 0.5, 0.5]}, "v"),
        *((text, {}, "m") for text in (COINS, COUNTS, LOGS)),
        slow("loss = sg.sum(sg.poisson(sg.exp(a + sg.log(v))))", {"v": [0, 1, 2]}, "v"),
        slow("loss = sg.categorical(logits=sg.logsumexp(sg.log(sg.outer(v, v)), axis=0))", {"v": [0, 1, 2]}, "v"),
        slow("loss = sg.categorical(p=v)", {"v": [0, 1, 2]}, "v"),
        slow("loss = sg.sum(sg.bernoulli(logits=sg.log(v / (1 - v))))", {"v": [1, 0.5, 0.5]}, "v"),
        slow("loss = sg.sum(sg.bernoulli(logits=sg.log(v) - sg.log1p(-v)))", {"v": [1, 0.5, 0.5]}, "v"),
    ],
)
@pytest.mark.parametrize(("backend", "dtype"), [("numpy", "float64"), slow("numba", "float32")])
def test_one_that_moves_is_refused(text, changes, name, backend, dtype):
    module, options = module_of(text, backend, dtype), {"m": MASK, "samples": 3, "seed": 0, "wrt": [name]}
    with pytest.raises(ValueError, match=f"has a chance of 0 or next to it, which {name} moves"):
        module.gradient(POINT | changes, **options)
    assert np.isfinite(module.forward(POINT | changes, m=MASK, samples=3, seed=0).loss)


def test_a_rate_that_is_tiny_in_a_few_samples_is_no_edge():
    module, noise = module_of("z = sg.normal(a, std=1); loss = sg.poisson(sg.relu(z))"), np.linspace(-3, 3, 1001)
    assert np.isfinite(module.gradient(POINT | {"a": 1e-11}, m=MASK, noise={"z": noise}, seed=0).grad["a"])


def test_only_the_names_asked_for_are_judged():
    assert module_of(COUNTS).gradient(POINT | {"a": 0}, m=MASK, wrt=["v"], **SAMPLED).grad["v"].tolist() == [0, 0, 0]


EXTINCTION = "n = sg.state(); n.init = m[0]; n.next = sg.poisson(a * n); loss = n.next; "
EXTINCTION += "last = sg.output(a * sg.stop_gradient(n))"


@pytest.mark.parametrize("backend", ["numpy", slow("numba")])
def test_a_line_that_dies_out(backend):
    module, options = module_of(EXTINCTION, backend), {"m": MASK, "steps": 3}
    want = with_slopes(lambda a, v: a + a**2 + a**3, POINT)
    assert_agrees(module.gradient(POINT, **options, **SAMPLED), want)
    options |= {"samples": 2, "seed": 0}
    with pytest.raises(ValueError, match="which n moves"):
        module.gradient(POINT, wrt=["n"], state={"n": 0}, **options)
    with pytest.raises(ValueError, match="which a moves"):
        module.gradient(POINT | {"a": 0}, per_example=True, **options | {"m": [MASK] * 2})
    _, pullback = module.vjp(POINT | {"a": 0}, **options)
    assert pullback({"last": np.ones((2, 3))})["a"] == 2
    with pytest.raises(ValueError, match="which a moves"):
        pullback({"loss": 1})


@pytest.mark.slow
def test_drawing_without_replacement():
    text = "taken = sg.state(3); k = sg.categorical(logits=(v + taken) / a); "
    text += "taken.next = sg.where(sg.Eq(sg.arange(3), k), -sg.oo, taken); loss = sg.time * k"

    def mean(a, v):
        return sum(p * softmax(np.delete(v, k) / a) @ np.delete(PLACES, k) for k, p in enumerate(softmax(v / a)))

    assert_agrees(module_of(text).gradient(POINT, m=MASK, steps=2, **SAMPLED), with_slopes(mean, POINT))
    with pytest.raises(ValueError, match="only logits of -inf"):
        module_of(text).forward(POINT, m=MASK, steps=4, samples=1)
