"""Where the sizes of a call decide a sign, or leave a margin empty, a view is still NumPy's."""

import functools
import re

import numpy as np
import pytest
import torch
from modules import built
from random_models import model_of

import symgrad as sg

#: Each holds for 1 <= K < N. A is (N, K) and w is (K,).
TEXTS = [
    "xp.pad(A, ((K - 1, 0), (0, 0)))",
    "xp.pad(w, (K // 2, N - K - 1))",
    "xp.pad(A, ((K - 1, 1), (0, K // 2)), constant_values=((w[0], 2), (3, -w[0])))",
    "xp.roll(A, -(N // 2), 0)",
    "xp.roll(A, (1 - K, -N // 2), (0, 1))",
    "xp.roll(A, 2 * K - N, 0)",
    "xp.roll(A[: N // 2], 5, 0)",
    "A[-K // 2 :]",
    "A[-(N // 2) :]",
    "A[: -(N // 2)]",
    "A[-(N // 2)]",
    "xp.arange(1, K + 1) * w",
    "xp.arange(N, -K, -3) * w[0]",
    "A[xp.arange(K - 1, N, 2)]",
    "xp.eye(N, K, -1) * A + xp.eye(N, K, K - 2)",
    "xp.concat([A, 2 * A], 1)",
    "xp.where(np.tri(2, dtype=bool), w[0], A[0, 0])",
    "xp.where(np.tri(2, dtype=bool) & (w[0] > 0), w[0], 1)",
    "xp.where((w[0] > 0) | np.eye(2, dtype=bool), w[0], 1)",
]


@functools.cache
def all_texts():
    class Texts(sg.Model):
        N, K, xp = sg.size(), sg.size(), sg
        A, w = sg.data(N, K), sg.param(K)
        for number, text in enumerate(TEXTS):
            vars()[f"y{number}"] = sg.output(eval(text))

    return Texts


def in_numpy(A, w):
    scope = {"A": A, "w": w, "N": len(A), "K": len(w), "xp": np, "np": np}
    return {f"y{number}": eval(text, scope) for number, text in enumerate(TEXTS)}


def assert_is_numpys(module, N, K):
    generator = np.random.default_rng(N)
    given = {"A": generator.normal(size=(N, K)), "w": generator.normal(size=K)}
    result, pullback = module.vjp({"w": given["w"]}, A=given["A"], wrt=("A", "w"))
    wanted = in_numpy(**given)
    for (name, want), text in zip(wanted.items(), TEXTS, strict=True):
        np.testing.assert_allclose(result.outputs[name], want, 1e-13, err_msg=text, strict=True)
    weights = {name: generator.normal(size=want.shape) for name, want in wanted.items()}
    for name, gradient in pullback(weights).items():
        direction = generator.normal(size=gradient.shape)
        ends = [in_numpy(**given | {name: given[name] + step * direction}) for step in (1e-6, -1e-6)]
        slope = sum(np.vdot(weights[key], ends[0][key] - ends[1][key]) for key in wanted) / 2e-6
        assert np.vdot(gradient, direction) == pytest.approx(slope, rel=1e-6), name


@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
def test_views_at_the_least_sizes_and_at_others(backend):
    for sizes in [(2, 1), (3, 2), (4, 1), (5, 4), (9, 3)]:
        assert_is_numpys(built(all_texts(), backend), *sizes)


def test_views_whose_sizes_are_fixed_later():
    assert_is_numpys(built(all_texts(), "numpy", N=2, K=1), 2, 1)


class Convolved(sg.Model):
    K, L = sg.size(), sg.size()
    kernel, x = sg.param(2, 2, K), sg.data(2, L)
    same = sg.conv(x, kernel, padding="same")
    causal = sg.conv(x, kernel, padding=K - 1)[:, : 1 - K]
    loss = sg.sum(same * causal)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("K", [1, 2, 3, 6])
def test_a_convolution_whose_padding_may_be_none(backend, K):
    generator = np.random.default_rng(K)
    kernel, x = torch.tensor(generator.normal(size=(2, 2, K)), requires_grad=True), generator.normal(size=(3, 2, 5))
    same, full = (torch.conv1d(torch.tensor(x), kernel, padding=padding) for padding in ("same", K - 1))
    (loss := (same * full[..., :5]).sum()).backward()
    result = built(Convolved, backend).gradient({"kernel": kernel.detach().numpy()}, x=x)
    assert result.loss == pytest.approx(loss.item())
    np.testing.assert_allclose(result.grad["kernel"], kernel.grad, 1e-12)


def test_sizes_that_do_not_fit_are_refused_at_their_line():
    class Cut(sg.Model):
        N = sg.size()
        x = sg.param(N)
        head = x[:3]
        pairs = x.reshape(-1, 2)
        loss = sg.sum(head) + sg.sum(pairs[:, 0])

    short = r"cannot take N = 2: .*line \d+, in `head`: this needs N >= 3, .* \(3,\) from \(N,\)"
    module = built(Cut, "numpy")
    for call in (lambda: module.gradient({"x": [1, 2]}), lambda: module.init(N=2), lambda: built(Cut, "numpy", N=2)):
        with pytest.raises(ValueError, match=short):
            call()
    with pytest.raises(ValueError, match=r"N = 5: .* in `pairs`: this needs N/2 to be a whole number"):
        module.gradient({"x": np.ones(5)})


def test_a_model_that_no_sizes_fit_is_refused_at_a_line():
    class Impossible(sg.Model):
        N = sg.size()
        x, four = sg.param(N), sg.param(4)
        rest = four[N:]
        loss = sg.sum(rest) + x[5]

    with pytest.raises(sg.ModelError, match=r"in `(rest|loss)`: found no sizes(?=.*3 >= N)(?=.*N >= 6)"):
        built(Impossible, "numpy")


def test_weights_take_their_length_from_a_value_that_was_pooled_twice():
    class Pooled(sg.Model):
        L = sg.size()
        x = sg.data(1, L)
        maps = x
        for _ in range(2):
            maps = sg.conv(maps, sg.ones(1, 1, 3))
            maps = sg.max(maps.reshape(1, maps.shape[1] // 2, 2), axis=2)
        with pytest.raises(sg.ModelError, match=re.escape("sg.param(K, x.shape[0])")):
            sg.ones(1, L) @ maps.ravel()
        V = sg.param(1, maps.ravel().shape[0], init=1)
        loss = (V @ maps.ravel())[0]

    module = built(Pooled, "numpy")
    assert module.gradient(module.init(L=14), x=np.ones((1, 14))).loss == 18


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("A.flatten(1)", "merge all axes of the shape (N, 2)"),
        ("sg.arange(0, 1, 0.25)", "ints or sizes"),
        ("sg.arange(N, N)", "no entries"),
        ("sg.eye(N, N, 0.5)", "number of a diagonal"),
        ("sg.where([1, 0], A, 0)", "a condition is needed"),
    ],
)
def test_a_mistake_is_refused(text, rule):
    with pytest.raises(sg.ModelError, match=re.escape(rule)):
        model_of(["N = sg.size()", "A = sg.param(N, 2)", f"loss = sg.sum({text})"])


def test_a_number_after_a_list_of_scalars_is_an_entry():
    model = model_of(["a = sg.param()", "y = sg.output(sg.concat([a, 2 * a], 1))"])
    assert built(model, "numpy").forward({"a": 3}).outputs["y"].tolist() == [3, 6, 1]


@pytest.mark.parametrize("name", ["max_pool1d", "avg_pool1d", "max_pool2d", "avg_pool2d"])
def test_the_pooling_that_a_refusal_offers(name):
    with pytest.raises(AttributeError) as refusal:
        getattr(sg, name)
    (code,) = re.findall(r"write `([^`]+)`", str(refusal.value))
    x = np.random.default_rng(0).normal(size=(3, 4, 6) if "2d" in name else (3, 4))
    lines = ["C, H = sg.size(), sg.size()", f"x = sg.param(C, H, *{x.shape[2:]})", f"y = sg.output({code})"]
    pooled = built(model_of(lines), "numpy").forward({"x": x}).outputs["y"]
    np.testing.assert_allclose(pooled, getattr(torch.nn.functional, name)(torch.tensor(x), 2))
