"""What the NumPy back end does for speed must change no result: blocks, work in place, regrouping, sums by BLAS."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from modules import built, imported
from random_models import model_of, random_body
from sampled_cases import only
from support.layouts.test_memory import Decay, with_peak
from test_random_models import assert_module_is_right

import symgrad as sg
from symgrad.checking import Case, Checker, compare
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


def cut_into(module, rows, steps, is_narrow, tape_bytes=0):
    """A copy of `module` that takes so many rows and steps at a time."""
    module = imported(module.__file__)
    module.partition = lambda *_: module.Partition(rows, steps, is_narrow, 0)
    module.MOST_TAPE_BYTES = tape_bytes
    return module


def assert_right_in_small_blocks(body, is_narrow):
    model, cases = model_of(body), (Case((5, 5, 5, 5)), Case((5, 1, 3, 2, 4), has_state=True))
    module = cut_into(sg.compile(model, backend="numpy"), 3, 2, is_narrow)
    comparisons = compare(module, Checker(model.__specification__, "float64", cases, 3))
    assert not [str(comparison) for comparison in comparisons if comparison.status == "FAILED"], "\n".join(body)
    assert any(comparison.status == "ok" for comparison in comparisons)


@pytest.mark.parametrize("seed", only(range(300, 303), range(300, 306)))
def test_random_models_in_small_blocks_with_no_tape(seed):
    assert_right_in_small_blocks(random_body(seed, fixed=seed % 3 == 0), is_narrow=seed % 2 == 0)


class Folded(sg.Model):
    """Its gradient takes several sweeps, and each reads the tapes of earlier ones."""

    a, W, x, h = sg.param(2), sg.param(2, 2), sg.series(2), sg.state(2)
    h.init = a * sg.mean_over_time(x) + sg.first(a * x)
    h.next = sg.tanh(W @ h + x * sg.max_over_time(a * x) + sg.time / sg.steps)
    y = sg.output(h * h.final)
    loss = sg.sum(sg.max_over_time(h.next) * sg.sum_over_time(y))


@pytest.mark.parametrize("tape_bytes", [0, 1000, 10**6])
@pytest.mark.parametrize("is_narrow", [False, True])
def test_folds_over_time_are_the_same_in_any_blocks(tape_bytes, is_narrow):
    whole, x = built(Folded, "numpy"), np.random.default_rng(0).standard_normal((5, 80, 2))
    params = {"a": [0.3, -0.7], "W": x[0, :2] / 2}
    options = {"x": x, "lengths": [80, 3, 41, 79, 80], "wrt": ("a", "W", "x")}
    got, want = (m.gradient(params, **options) for m in (cut_into(whole, 4, 2, is_narrow, tape_bytes), whole))
    for name in want.grad:
        np.testing.assert_allclose(got.grad[name], want.grad[name], rtol=1e-10, atol=1e-12)


class Walk(sg.Model):
    s, h = sg.param(3), sg.state(3)
    start, kick = sg.normal(sg.zeros(3), std=1), sg.normal(sg.zeros(3), std=1, per_step=True)
    h.init = start
    h.next = h / 2 + s * kick
    kicks = sg.output(kick)
    loss = sg.sum(h.next**2)


@pytest.mark.parametrize("lengths", [None, [21, 30]])
def test_draws_are_the_same_in_any_blocks(lengths):
    whole, options = built(Walk, "numpy"), {"steps": 30, "samples": 700, "seed": 1, "lengths": lengths}
    cut, params = cut_into(whole, 300, 7, True), {"s": np.ones(3)}
    got, want = (module.forward(params, **options).outputs["kicks"] for module in (cut, whole))
    np.testing.assert_array_equal(got, want)
    drawn = got[got != 0]
    assert len(np.unique(drawn)) == drawn.size
    assert abs(drawn.mean()) < 0.02 and abs(drawn.std() - 1) < 0.02
    got, want = (module.gradient(params, **options).grad["s"] for module in (cut, whole))
    np.testing.assert_allclose(got, want, rtol=1e-12)


def test_a_pullback_has_the_draws_of_its_forward_pass_however_many_there_are():
    result, pullback = built(Walk, "numpy").vjp({"s": np.ones(3)}, steps=50, samples=6000, seed=1)
    gradient = built(Walk, "numpy").gradient({"s": np.ones(3)}, steps=50, samples=6000, seed=1)
    np.testing.assert_allclose(gradient.loss, result.loss, rtol=1e-12)
    both = pullback({"loss": 1.0, "kicks": np.zeros_like(result.outputs["kicks"])})
    np.testing.assert_allclose(both["s"], gradient.grad["s"], rtol=1e-12)


def test_a_sequence_whose_states_would_not_fit_is_recomputed():
    module, params = built(Decay, "numpy"), {"a": np.full(2048, 0.5)}
    # The state settles within a hundred steps, and each later step adds the same.
    early, later = (module.gradient(params, steps=n).grad["a"] for n in (100, 200))
    result, peak = with_peak(module.gradient, params, steps=50_000)
    assert peak < 256e6
    np.testing.assert_allclose(result.grad["a"], early + (later - early) * 499, rtol=1e-9)


def test_a_sequence_whose_checkpoints_would_not_fit_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"would need [\d.,]+ [GT]iB"):
        built(Decay, "numpy").gradient({"a": np.ones(10**7)}, steps=10**6)


def test_an_entry_point_with_nothing_to_compute():
    class Sign(sg.Model):
        x = sg.series()
        xi = sg.normal(x, std=1, estimator="score")
        loss = sg.Heaviside(xi)

    assert built(Sign, "numpy").forward({}, x=[50.0, -50.0], samples=4).loss == 1


@pytest.mark.parametrize("count", [3, 5000])
def test_a_discarded_infinity_adds_nothing_among_few_rows_or_many(count):
    class Root(sg.Model):
        a, x = sg.param(), sg.data()
        loss = sg.where(x > 0, sg.sqrt(a * x), 0)

    x = np.arange(count) % 3 - 1.0
    assert built(Root, "numpy").gradient({"a": 1.0}, x=x).grad["a"] == np.sum(x > 0) / 2


def test_the_gradient_of_some_matrices_is_that_among_all():
    module, params, inputs = lstm_problem(3, 5)
    some, every = (module.gradient(params, wrt=wrt, **inputs).grad for wrt in (("W", "C"), None))
    assert list(some) == ["W", "C"]
    for name in some:
        np.testing.assert_array_equal(some[name], every[name])


def test_a_bias_after_the_recurrent_product_is_added_outside_the_loop():
    lines = inspect.getsource(built(RNN, "numpy").gradient_arrays)
    assert lines.index("t2 += B") < lines.index("block.forward")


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
    module.BLOCK_BYTES, module.NUMBERS_PER_SUM, module.FEWEST_ROWS = 1, 0, rows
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
