"""Views and reductions mean what NumPy's do, and their gradients are those of that meaning."""

import functools
import math
import re

import numpy as np
import plain_numpy
import pytest
import sympy
from modules import built, held_to
from random_models import model_of

import symgrad as sg
from symgrad.ir.lengths import as_formula, as_length
from symgrad.ir.shapes import size_symbol

#: Each is one text for symgrad and for NumPy. A is (N, 3, M), B is (N, M), and s is a scalar.
VIEWS = [
    "A[::2, ::-1, -1]",
    "A[..., None, ::-3]",
    "A[:, -9:9:2]",
    "A[:, 7:-9:-1].mT",
    "A[: N // 2 + 1] * (N // 2) * (M % 3)",
    "A.transpose(2, 0, 1).reshape(-1, 3)[::2]",
    "A.T.reshape((3, -1))",
    "A.swapaxes(0, -1).ravel()[1:]",
    "A[:, None, :1].squeeze((1, 2)) * A.ndim / A.size",
    "sg.stack([B, s * B, A[:, 1]], axis=-2)",
    "sg.concat(A, B[:, None], axis=1)",
    "sg.split(A, [1], axis=1)[1]",
    "sg.split(A, 3, axis=-2)[2]",
    "sg.roll(A, 1)",
    "sg.roll(A, (-3, 4, 5), axis=(0, 1, 2))",
    "sg.roll(B, N // 2, 0)",
    "sg.pad(A, ((1, 0), (0, 0), (2, N)))",
    "sg.pad(B, (1, 2), constant_values=((s, 1), (2, -s)))",
    "sg.sum(A, axis=(2, 0), keepdims=True)",
    "sg.mean(A[::2], axis=(0, 1))",
    "sg.max(A, axis=(0, 2)) + sg.min(A, axis=-1, keepdims=True)",
    "sg.logsumexp(A, axis=(0, 1), keepdims=True)",
    "sg.softmax(A, axis=1) + sg.log_softmax(A, axis=(0, 2))",
    "sg.norm(A, axis=-1) + sg.norm(A, axis=(0, 2)) + sg.norm(B, keepdims=True)",
    "sg.cumsum(A, 0) + sg.cumsum(A, axis=1) * sg.cumsum(A, axis=-1)",
    "sg.cumsum(B)",
    "A[[[0], [-1]], :, [0, -1, 0]] * A[0, [True, False, True], -1:, None]",
]
NUMPY = type("NumPy", (), {name: staticmethod(function) for name, function in plain_numpy.FUNCTIONS.items()})


@functools.cache
def all_views():
    declared = ["N, M = sg.size(), sg.size()", "x, B, s = sg.data(N, 3, M), sg.param(N, M), sg.param()", "A = s * x"]
    return model_of(declared + [f"v{k} = sg.output({text})" for k, text in enumerate(VIEWS)])


def in_numpy(x, B, s):
    names = [{"sg": NUMPY, "A": s * row, "B": B, "s": s, "N": len(B), "M": B.shape[1]} for row in x]
    return {f"v{k}": np.array([eval(text, own) for own in names]) for k, text in enumerate(VIEWS)}


def assert_views_are_numpys(module, N, M):
    generator = np.random.default_rng(0)
    given = {"x": generator.normal(size=(3, N, 3, M)), "B": generator.normal(size=(N, M)), "s": 0.7}
    wanted = in_numpy(**given)
    result, pullback = module.vjp({"B": given["B"], "s": given["s"]}, x=given["x"], wrt=tuple(given))
    for (name, want), text in zip(wanted.items(), VIEWS, strict=True):
        np.testing.assert_allclose(result.outputs[name], want, 1e-12, 1e-13, err_msg=text, strict=True)
    weights = {name: generator.normal(size=want.shape) for name, want in wanted.items()}
    for name, gradient in pullback(weights).items():
        direction = generator.normal(size=gradient.shape)
        ends = [in_numpy(**given | {name: given[name] + step * direction}) for step in (1e-6, -1e-6)]
        slope = sum(np.vdot(weights[key], ends[0][key] - ends[1][key]) for key in wanted) / 2e-6
        assert np.vdot(gradient, direction) == pytest.approx(slope, rel=1e-6), name


SIZES = [(1, 1), (2, 3), (5, 4), (4, 19)]


@pytest.mark.parametrize(("N", "M"), SIZES)
def test_on_numpy(N, M):
    assert_views_are_numpys(built(all_views(), "numpy"), N, M)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["entries", "rows"])
def test_on_numba(layout):
    module = held_to(built(all_views()), layout)
    for sizes in SIZES:
        assert_views_are_numpys(module, *sizes)


class Long(sg.Model):
    N = sg.size()
    x = sg.param(N)
    sums, length = sg.output(sg.cumsum(x)), sg.output(sg.norm(x))


def test_a_long_running_sum_is_rounded_once(backend):
    x = np.full(1_000_000, 0.1, np.float32)
    result, pullback = built(Long, backend, "float32").vjp({"x": x})
    exact = np.arange(1, len(x) + 1) * float(x[0])
    np.testing.assert_allclose(result.outputs["sums"], exact, rtol=1.2e-7)
    np.testing.assert_allclose(pullback({"sums": x})["x"], exact[::-1], rtol=1.2e-7)


@pytest.mark.parametrize("scale", [0, 1e-30, 1, 1e30])
def test_a_norm_neither_overflows_nor_underflows(backend, scale):
    result, pullback = built(Long, backend, "float32").vjp({"x": np.array([3, 0, -4]) * scale})
    np.testing.assert_allclose(result.outputs["length"], 5 * scale, rtol=1e-6)
    np.testing.assert_allclose(pullback({"length": 1})["x"], [0.6, 0, -0.8] if scale else [0, 0, 0], rtol=1e-6)


def test_a_norm_keeps_what_is_not_finite():
    module = built(Long, "numpy", "float32")
    lengths = [module.forward({"x": [1, bad]}).outputs["length"] for bad in (-np.inf, np.nan)]
    np.testing.assert_equal(lengths, [np.inf, np.nan])


def test_a_floor_division_is_written_in_one_way_and_has_pythons_value():
    symbols = {name: size_symbol(name) for name in "NK"}
    N = symbols["N"]
    assert as_length((N - 1) // 2 + 1) == as_length((N + 1) // 2) == as_length(sympy.ceiling(N / 2))
    assert as_length(N // 2 // 3) == as_length(N // 6)
    for text in ["(N - K) // 3 + 4", "(N // 2 - 2 * K) // 3", "(N * K - 5) % 4", "7 // N", "(N - 1) / 3"]:
        formula = as_formula(as_length(eval(text, symbols)))
        for sizes in ({"N": n, "K": k} for n in range(1, 9) for k in range(1, 6)):
            assert eval(formula, sizes) == eval(text, sizes), formula
        # A kernel's division rounds toward 0.
        assert not re.search(r"-[^()]*\)//", formula)


def test_sizes_are_not_read_from_a_floor_division():
    class Halves(sg.Model):
        N = sg.size()
        w, x = sg.param((N + 1) // 2), sg.data(N)
        loss = w @ x[::2] + sg.sum(x[1:].reshape(-1, 3))

    module = built(Halves, "numpy")
    for n in (4, 7, 10):
        assert module.gradient({"w": np.ones(math.ceil(n / 2))}, x=np.ones(n)).loss == math.ceil(n / 2) + n - 1
    with pytest.raises(ValueError, match=r"w must have the shape .* with N = 7 from x"):
        module.gradient({"w": np.ones(3)}, x=np.ones(7))
    with pytest.raises(ValueError, match="whole"):
        module.gradient({"w": np.ones(3)}, x=np.ones(6))
    with pytest.raises(sg.ModelError, match="N cannot be read"):
        sg.compile(model_of(["N = sg.size()", "w = sg.param(N // 2)", "loss = sg.sum(w)"]))


def test_a_reshape_divides_exactly(backend):
    class Pooled(sg.Model):
        D, H = sg.size(), sg.size()
        W, x = sg.param(H, D // H), sg.data(D)
        pooled = sg.output(sg.max(x.reshape(D // 2, 2), axis=1))
        loss = W.reshape(D) @ x + sg.sum(x.reshape(H, D // H)[0])

    result = (module := built(Pooled, backend)).gradient({"W": np.ones((2, 3))}, x=np.arange(6))
    assert (result.loss, result.grad["W"].tolist()) == (18, [[0, 1, 2], [3, 4, 5]])
    for heads, length in [(3, 9), (4, 6)]:
        with pytest.raises(ValueError, match="whole"):
            module.gradient({"W": np.ones((heads, length // heads))}, x=np.ones(length))


def test_pooling_after_a_stride():
    class Pooled(sg.Model):
        N = sg.size()
        x = sg.param(N, 2)
        every = x[::3]
        y = sg.output(sg.sum(every.reshape(every.shape[0] // 2, 2, -1), axis=1))

    for n in (4, 5, 6, 11):
        x = np.arange(2.0 * n).reshape(n, 2)
        assert built(Pooled, "numpy").forward({"x": x}).outputs["y"].tolist() == (x[::6] + x[3::6]).tolist()


MISTAKES = {
    "v[::2] * v[1::2]": "such as `2 * N`",
    "v.reshape(N // 2, 3)": "(N,) cannot become ((N//2), 3)",
    "A.reshape(5, -1)": "(2, 3, 4) cannot become (5, -1)",
    "A.reshape(4, 5)": "(2, 3, 4) cannot become (4, 5)",
    "A.reshape(-1, -1)": "(2, 3, 4) cannot become (-1, -1)",
    "A.reshape(-2, -12)": "(2, 3, 4) cannot become (-2, -12)",
    "A.reshape(24.0)": "not 24.0",
    "v.reshape(2, 3)": "(N,) cannot become (2, 3)",
    "A.reshape(24, order='F')": "C's order",
    "A.reshape(*[1] * 8, -1)": "at most 8 axes",
    "A[(None,) * 6]": "at most 8 axes",
    "A.transpose(1, 0)": "(2, 3, 4) has 3 axes",
    "A.transpose(0, 1, -2)": "twice",
    "v.mT": "(N,) has no axis -2",
    "A.squeeze(0)": "not of length 1",
    "A[..., 0, ...]": "more than one",
    "A[::0]": "nonzero int",
    "A[:, 2:1]": "2:1 takes nothing from axis 1 of the shape (2, 3, 4)",
    "sg.sum(A, axis=(0, 3))": "(2, 3, 4) has no axis 3",
    "sg.max(A, axis=(0, -3))": "twice",
    "sg.softmax(A, axis=True)": "no axis True",
    "sg.cumsum(A, axis=(0, 1))": "no axis (0, 1)",
    "sg.norm(A, 1)": "too many positional",
    "sg.stack([A, A[0]])": "(2, 3, 4), (3, 4)",
    "sg.stack([A, A], axis=4)": "no place for a new axis 4",
    "sg.stack(A, A)": "takes a list",
    "sg.concat(A, A[0])": "(2, 3, 4), (3, 4)",
    "sg.concat(A, A.T, axis=1)": "(2, 3, 4), (4, 3, 2)",
    "sg.split(A, 2, axis=1)": "(2, 3, 4) does not split into 2",
    "sg.roll(A, 0.5)": "shift 0.5",
    "sg.roll(A, (1, 2), (0, 1, 2))": "shift (1, 2)",
    "sg.pad(A, 1, 'reflect')": "no mode 'reflect'",
    "sg.pad(A, -1)": "widths -1",
    "sg.pad(A, ((1, 1), (2, 2)))": "for the shape (2, 3, 4)",
    "np.cumsum(A)": "sg.cumsum",
    "np.stack([A, A])": "sg.stack",
    "np.linalg.norm(A)": "sg.norm",
    "np.reshape(A, -1)": "x.reshape",
}


@pytest.mark.parametrize("text", MISTAKES)
def test_a_mistake_is_refused_with_its_shapes(text):
    with pytest.raises(sg.ModelError) as refusal:
        model_of(["import numpy as np", "N = sg.size()", "A, v = sg.param(2, 3, 4), sg.param(N)", f"z = {text}"])
    assert MISTAKES[text] in str(refusal.value)
