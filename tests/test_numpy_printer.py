"""What the NumPy back end does for speed must change no result: work in place, regrouping, and sums by BLAS."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from modules import built, imported
from test_random_models import assert_module_is_right

import symgrad as sg
from symgrad.models.lstm import LSTM
from symgrad.models.rnn import RNN

HEAD = """
    H = sg.size()
    W, b, x = sg.param(H, H), sg.param(H), sg.series(H)
    g, h = sg.state(H), sg.state(H)
"""
#: Models in which two values might be given one place.
SHARING = {
    "two states leave as one value": """
        g.next = h.next = sg.tanh(W @ (g * h) + x + b)
        loss = sg.sum(g * h.next)
    """,
    "states trade places": """
        g.next, h.next = h, sg.sigmoid(W @ g + x) * b
        loss = sg.sum(g.final * h.final)
    """,
    "a state is a part of a concatenation": """
        g.next = sg.tanh(W @ h + x)
        both = sg.concat(g.next, sg.relu(g + b))
        h.next = both[:H] * both[H:]
        loss = sg.sum(both**2)
    """,
    "a concatenation repeats a part": """
        part = sg.sin(h + x)
        both = sg.concat(part, part)
        g.next, h.next = g + b, W @ both[H:] + g
        loss = sg.sum(both**3)
    """,
    "a product is a part of a concatenation": """
        both = sg.concat(W @ h, sg.cos(g + x))
        g.next, h.next = both[:H] * b, both[H:]
        loss = sg.sum(both**2)
    """,
    "one function serves slices with a gap between them": """
        z = sg.concat(W @ h, g + x, h * b, x - h)
        p, q, r, s = sg.split(z, 4)
        g.next, h.next = sg.sigmoid(s) * sg.sigmoid(p) + q, sg.sigmoid(r) * sg.tanh(q)
        loss = sg.sum(g * h.next)
    """,
    "one function serves differences of slices, some of which overlap": """
        u, v = sg.concat(W @ h, g, h), sg.concat(x, b, x * b)
        p, q = sg.sin(u[1 : H + 1] - v[1 : H + 1]), sg.sin(u[H : 2 * H] - v[H : 2 * H])
        g.next, h.next = p * sg.sin(v[:H] - u[:H]), q + sg.sin(u[2 * H :] - v[:H])
        loss = sg.sum(p * q * h)
    """,
    "a value that feeds a scan is read after it": """
        drive = W @ x + b
        g.next, h.next = g + 1, sg.tanh(sg.sin(drive * h) + drive)
        loss = sg.sum(drive * h * g)
    """,
}


def lstm_problem(batch, steps, dtype="float64"):
    module, rng = built(LSTM, "numpy", dtype), np.random.default_rng(0)
    inputs = {"x": rng.standard_normal((batch, steps, 3)), "label": rng.integers(0, 4, (batch, steps))}
    return module, module.init(D=3, H=5, K=4, seed=0), inputs


@pytest.mark.parametrize("name", SHARING)
def test_values_that_might_share_a_place(name, tmp_path):
    assert_module_is_right([line.strip() for line in (HEAD + SHARING[name]).split("\n")], tmp_path, "arrays")


def test_a_bias_after_the_recurrent_product_is_added_outside_the_loop():
    lines = inspect.getsource(built(RNN, "numpy").gradient_arrays).splitlines()
    assert "    t2 += B" in lines


def test_other_arithmetic_keeps_the_order_in_which_it_was_written():
    class Rounding(sg.Model):
        a, b, h = sg.series(), sg.series(), sg.state()
        h.next = h + a + b

    result = built(Rounding, "numpy").forward({}, a=[1e20], b=[-1e20], state={"h": 1.0})
    assert result.state["h"] == 0


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_logistic_function_in_a_scan_keeps_its_relative_accuracy(dtype):
    class Gate(sg.Model):
        h = sg.state(8)
        h.next = sg.sigmoid(h)

    h = np.array([-np.inf, -80, -20, 0, 20, 1000, np.inf, np.nan])
    got = built(Gate, "numpy", dtype).forward({}, steps=1, state={"h": h}).state["h"]
    assert got.dtype == dtype
    np.testing.assert_allclose(got, 1 / (1 + np.exp(-h)), rtol=4 * np.finfo(dtype).eps)


def test_a_float32_sum_over_a_million_steps_is_accurate():
    class Linear(sg.Model):
        a, x = sg.param(2), sg.series(2)
        loss = sg.sum(a * x)

    x = np.full((10**6 + 7, 2), 0.1, np.float32)
    result = built(Linear, "numpy", "float32").gradient({"a": np.ones(2)}, x=x)
    np.testing.assert_allclose(result.grad["a"], x.sum(0, np.float64), rtol=1e-6)
    np.testing.assert_allclose(result.loss, x.sum(dtype=np.float64), rtol=1e-6)


@pytest.mark.parametrize("rows", [2, 128])
def test_a_ragged_batch_is_the_sum_of_its_examples_in_groups_of_any_size(rows):
    module, params, inputs = lstm_problem(7, 60)
    module, lengths = imported(module.__file__), [60, 0, 9, 60, 1, 33, 9]
    module.GROUP_NUMBERS, module.ROWS_FOR_BLAS = 1, rows
    inputs["x"][np.arange(60) >= np.array(lengths)[:, None]] = np.nan
    given = inputs["x"].copy()
    whole = module.gradient(params, lengths=lengths, **inputs)
    each = [module.gradient(params, **{k: v[row, :n] for k, v in inputs.items()}) for row, n in enumerate(lengths)]
    np.testing.assert_array_equal(inputs["x"], given)
    np.testing.assert_allclose(whole.state["c"], [result.state["c"] for result in each], atol=1e-12)
    for name in params:
        np.testing.assert_allclose(whole.grad[name], sum(result.grad[name] for result in each), atol=1e-11)


@pytest.mark.parametrize("per_example", [False, True])
def test_the_gradient_of_an_embedding_counts_its_tokens(per_example):
    class Embedding(sg.Model):
        K = sg.size()
        E, token = sg.param(K, 2), sg.series(index=K)
        loss = sg.sum(E[token])

    token, lengths = np.array([[0, 2, 2, 1], [2, 2, 0, 0]], np.uint8), [3, 4]
    module, counts = built(Embedding, "numpy"), np.array([[1, 0, 2, 0], [2, 0, 2, 0]])
    grad = module.gradient({"E": np.ones((4, 2))}, token=token, lengths=lengths, per_example=per_example).grad["E"]
    np.testing.assert_array_equal(grad[..., 1], counts if per_example else counts.sum(0))


def test_calls_on_several_threads_share_nothing():
    module, params, inputs = lstm_problem(16, 40, "float32")

    def gradient(scale):
        return module.gradient(params, x=scale * inputs["x"], label=inputs["label"]).grad["W"]

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(gradient, range(8)))
    np.testing.assert_allclose(together, [gradient(scale) for scale in range(8)], rtol=1e-5, atol=1e-5)
