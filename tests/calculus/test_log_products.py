"""A log-sum-exp of a vector and a shared matrix runs as a product, and as written wherever that could underflow."""

import inspect

import numpy as np
import pytest
from harness.kinds import Chain
from modules import built, held_to

import symgrad as sg

K, BATCH, STEPS = 7, 37, 20
RANDOM = np.random.default_rng(0)
A, X = RANDOM.normal(size=(K, K)), RANDOM.normal(size=(BATCH, STEPS, K))
IS_SOME = RANDOM.random(X.shape) < 0.05
CASES = {
    "ordinary": (A, X),
    "every sum underflows": (A * 900, X * 900),
    "some points underflow": (np.where(np.eye(K), 0, A - 1000), np.where(IS_SOME, 2000, X)),
    "left to right": (np.where(np.eye(K) + np.eye(K, k=1), A, -np.inf), X * 30),
    "a state that none enters": (np.where(np.arange(K) == 2, -np.inf, A), X),
    "states that are ruled out": (A, np.where(IS_SOME, -np.inf, X)),
    "not a number": (A, np.where(np.arange(BATCH)[:, None, None] == 3, np.nan, X)),
}
SLOW = [("rows", "float32"), ("entries", "float64"), ("steps", "float64")]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("layout", "dtype"), [("entries", "float32"), *(pytest.param(*own, marks=pytest.mark.slow) for own in SLOW)]
)
def test_it_agrees_with_the_form_as_written(case, layout, dtype):
    moves, x = (np.float32(own) for own in CASES[case])
    modules = held_to(built(Chain, dtype=dtype), layout), built(Chain, "numpy")
    got, want = (own.gradient({"A": moves}, x=x, wrt=["A", "x"]) for own in modules)
    # A share is the exponential of a difference of sums that are rounded.
    size = STEPS * max(np.abs(own[np.isfinite(own)]).max() for own in (moves, x))
    tolerance = 4 * np.finfo(dtype).eps * size
    np.testing.assert_allclose(got.loss, want.loss, rtol=50 * np.finfo(dtype).eps)
    np.testing.assert_allclose(got.state["alpha"], want.state["alpha"], atol=tolerance)
    for name, value in want.grad.items():
        np.testing.assert_allclose(got.grad[name], value, atol=tolerance, rtol=tolerance)


def test_small_shares_keep_their_digits():
    """The second state's weight alone underflows, and its share does not."""
    moves = np.array([[-40.0, -40.0], [0, 0]]).repeat(2, 0).repeat(2, 1)
    start = np.array([0, 0, -110.0, -110.0])
    module = held_to(built(Chain, dtype="float32"), "entries")
    slopes = module.gradient({"A": moves}, x=np.zeros((2, 1, 4)), state={"alpha": start}).grad["A"]
    np.testing.assert_allclose(slopes[2:], np.exp(-70) / 4, rtol=1e-5)


def test_only_the_skipped_work_takes_exponentials_of_matrices():
    text = inspect.getsource(built(Chain, dtype="float32").gradient_wide).partition("kernel.groups()")[2]
    usual, depth = [], np.inf
    for line in text.splitlines():
        indent = len(line) - len(line.lstrip())
        depth = depth if indent > depth else indent if "with when(" in line else np.inf
        usual += [line] if depth == np.inf else []
    assert "exp(" in "".join(usual)
    assert [line for line in usual if "exp(" in line and "[p, i, j]" in line] == []


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["entries", "rows"])
def test_the_other_axis_without_time(layout):
    class Backward(sg.Model):
        N, M = sg.size(), sg.size()
        B, x, w = sg.param(M, N), sg.data(N), sg.data(M)
        loss = w @ sg.logsumexp(B + x, axis=1)

    arguments = {"x": X[:, 0] * np.where(IS_SOME[:, 0], 1e4, 1), "w": X[:, 1, :5]}
    modules = held_to(built(Backward), layout), built(Backward, "numpy")
    got, want = (own.gradient({"B": A[:5] * 300}, **arguments) for own in modules)
    assert "with when(" in inspect.getsource(modules[0].gradient_wide)
    np.testing.assert_allclose(got.grad["B"], want.grad["B"], atol=1e-10)
