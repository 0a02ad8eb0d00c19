"""Stacked products, einsums and convolutions give PyTorch's values and gradients in every layout."""

import types

import numpy as np
import pytest
import torch
from harness.guards import guarded
from modules import built, held_to
from torch.nn import functional

import symgrad as sg


def torch_conv(x, kernel, **options):
    return (functional.conv1d if x.ndim == 2 else functional.conv2d)(x, kernel, **options)


TORCH = types.SimpleNamespace(
    einsum=torch.einsum, conv=torch_conv, sum=torch.sum, tanh=torch.tanh, sin=torch.sin, relu=torch.relu
)
TORCH.max = lambda x, axis: torch.amax(x, axis)


def encoded(m, A, a, B, E, F, x):
    first = m.relu(m.conv(x, A, stride=(2, 1), padding=(1, 2)) + a[:, None, None])
    second = m.tanh(m.conv(first, B, padding="same")) + first
    third = m.conv(second.reshape(second.shape[0], -1), F, stride=3)
    return m.sum(m.sin(E @ m.max(second, axis=(1, 2)))) + m.sum(m.sin(third.reshape(-1)))


class Encoder(sg.Model):
    C, N, H, W = sg.size(), sg.size(), sg.size(), sg.size()
    A, a, B, E, F = sg.param(N, C, 3, 2), sg.param(N), sg.param(N, N, 2, 3), sg.param(3, N), sg.param(2, N, 4)
    x = sg.data(C, H, W)
    loss = encoded(sg, A, a, B, E, F, x)


def advanced(m, P, R, M, S, x):
    """The next state, and a step's loss."""
    k = m.tanh(P @ x)
    u = m.einsum("nij,nj->ni", R, k)
    S = m.tanh(S @ R + M @ S / 2) + (u - (S @ k[..., None])[..., 0])[:, :, None] * k[:, None, :]
    return S, m.sum(m.sin(m.einsum("nij,nkj->nik", S, S))) + m.einsum("nij,njd,d,ni", S, P, x, u)


class Heads(sg.Model):
    N, K, D = sg.size(), sg.size(), sg.size()
    P, R, M, S, x = sg.param(N, K, D), sg.param(N, K, K), sg.param(K, K), sg.state(N, K, K), sg.series(D)
    S.next, loss = advanced(sg, P, R, M, S, x)


def heads_loss(m, P, R, M, x):
    S, total = torch.zeros_like(R), 0
    for row in x:
        S, term = advanced(m, P, R, M, S, row)
        total = total + term
    return total


def drawn(**shapes):
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=shape) / np.prod(np.atleast_1d(shape)[1:]) ** 0.5 for name, shape in shapes.items()}


def autograd(loss, params, examples):
    """The loss, the gradients of the parameters, and that of each example."""
    leaves = {name: torch.tensor(array, requires_grad=True) for name, array in params.items()}
    inputs = [torch.tensor(x, requires_grad=True) for x in examples]
    total = sum(loss(TORCH, **leaves, x=x) for x in inputs)
    total.backward()
    return total.item(), {name: leaf.grad.numpy() for name, leaf in leaves.items()}, [x.grad.numpy() for x in inputs]


def assert_close(got, want, tolerance):
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max())


def module_for(model, layout, dtype="float64"):
    return built(model, "numpy", dtype) if layout == "numpy" else held_to(built(model, dtype=dtype), layout)


LAYOUTS = ["entries", "numpy", pytest.param("rows", marks=pytest.mark.slow)]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_convolutions_at_any_size(layout):
    module = module_for(Encoder, layout)
    for number, (batch, C, N, H, W) in enumerate(
        [(2, 1, 1, 1, 2), (7, 2, 9, 6, 5), (40, 3, 35, 9, 4), (2, 17, 8, 2, 19)]
    ):
        params = drawn(A=(N, C, 3, 2), a=N, B=(N, N, 2, 3), E=(3, N), F=(2, N, 4))
        x = np.random.default_rng(1).normal(size=(batch, C, H, W))
        loss, grad, of_x = autograd(encoded, params, x)
        with guarded(at_end=number % 2):
            own = {name: array.copy() for name, array in params.items()}
            result = module.gradient(own, x=x.copy(), threads=1, wrt=(*params, "x"))
        assert_close(result.loss, loss, 1e-11)
        for name, want in (grad | {"x": of_x}).items():
            assert_close(result.grad[name], want, 1e-10)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_stacks_in_a_recurrence_at_any_size(layout):
    module = module_for(Heads, layout)
    for number, (lengths, N, K, D) in enumerate([([1, 2], 1, 1, 1), ([5, 2, 6], 3, 5, 4), ([3] * 13 + [1], 2, 37, 9)]):
        params = drawn(P=(N, K, D), R=(N, K, K), M=(K, K))
        x = np.random.default_rng(1).normal(size=(len(lengths), max(lengths), D))
        loss, grad, of_x = autograd(heads_loss, params, [row[:n] for row, n in zip(x, lengths, strict=True)])
        with guarded(at_end=number % 2):
            own = {name: array.copy() for name, array in params.items()}
            result = module.gradient(own, x=x.copy(), lengths=lengths, threads=1, wrt=(*params, "x"))
        assert_close(result.loss, loss, 1e-11)
        for name, want in grad.items():
            assert_close(result.grad[name], want, 1e-10)
        assert_close(result.grad["x"][-1, : lengths[-1]], of_x[-1], 1e-10)


@pytest.mark.parametrize("layout", [pytest.param("entries", marks=pytest.mark.slow), "numpy"])
def test_each_example_has_its_own_gradient_of_a_stack(layout):
    params, lengths = drawn(P=(3, 5, 4), R=(3, 5, 5), M=(5, 5)), [4, 2, 3]
    x = np.random.default_rng(1).normal(size=(3, 4, 4))
    found = module_for(Heads, layout).gradient(params, x=x, lengths=lengths, per_example=True).grad
    for example, n in enumerate(lengths):
        for name, want in autograd(heads_loss, params, [x[example, :n]])[1].items():
            assert_close(found[name][example], want, 1e-10)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_long_sums_stay_accurate_in_float32(layout):
    class Filter(sg.Model, dtype="float32"):
        C, L, K = sg.size(), sg.size(), sg.size()
        kernel, x = sg.param(2, C, K), sg.data(C, L)
        y = sg.output(sg.conv(x, kernel))
        loss = sg.sum(y)

    module, tenth = module_for(Filter, layout, "float32"), np.float32(0.1)
    for C, L, K in [(100_000, 3, 2), (1, 500_000, 2)]:
        params, x = {"kernel": np.ones((2, C, K))}, np.full((3, C, L), tenth)
        result = module.gradient(params, x=x, threads=1)
        np.testing.assert_allclose(result.loss, 3 * 2 * (L - K + 1) * C * K * float(tenth), rtol=1e-5)
        np.testing.assert_allclose(result.grad["kernel"], 3 * (L - K + 1) * float(tenth), rtol=1e-5)


def test_a_discarded_window_spoils_no_gradient():
    class Masked(sg.Model):
        kernel, x = sg.param(2, 2, 3), sg.data(2, 9)
        y = sg.conv(x, kernel)
        loss = sg.sum(sg.where(sg.isnan(y), 0, y**2))

    params, x = drawn(kernel=(2, 2, 3)), np.random.default_rng(1).normal(size=(2, 9))
    whole = autograd(lambda m, kernel, x: m.sum(m.conv(x, kernel) ** 2), params, [x[:, :4], x[:, 5:]])[1]
    x[1, 4] = np.nan
    assert_close(built(Masked, "numpy").gradient(params, x=x).grad["kernel"], whole["kernel"], 1e-12)
