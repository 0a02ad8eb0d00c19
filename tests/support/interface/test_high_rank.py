"""Arrays of rank 3 and more, through every function of a module, the adapters, `fit` and `check`."""

import jax
import numpy as np
import pytest
import torch
import xarray
from modules import built

import symgrad as sg
from symgrad.checking import CASES, Checker, compare


class Stacks(sg.Model):
    N = sg.size()
    A, E = sg.param(2, N, 3), sg.param(4, 2, N, 3)
    x, token, S = sg.series(3, N, 2), sg.series(index=4), sg.state(2, N, 3)

    S.next = sg.tanh(A * x.T + E[token] + sg.roll(S, 1, axis=2) / 2)
    energy = sg.sum(sg.sin(sg.cumsum(A[::-1], axis=2) * S.next.mT.reshape(2, N, 3)))
    y = sg.output(sg.grad(energy, A))
    loss = sg.sum(y**2) / 10


def one_example(A, E, x, token, S=0):
    """The loss, in PyTorch. `sg.grad` holds the entering state fixed, but not `S.next`."""
    total, S = 0, S + 0 * A.detach()
    for row, k in zip(x, token, strict=True):
        own = A + 0
        S = torch.tanh(own * row.permute(2, 1, 0) + E[k] + S.roll(1, 2) / 2)
        energy = torch.sin(own.flip(0).cumsum(2) * S.mT.reshape(A.shape)).sum()
        total = total + (torch.autograd.grad(energy, own, create_graph=True)[0] ** 2).sum() / 10
    return total


generator = np.random.default_rng(0)
PARAMS = {"A": generator.normal(size=(2, 2, 3)), "E": generator.normal(size=(4, 2, 2, 3)) / 2}
X, TOKENS, LENGTHS = generator.normal(size=(3, 4, 3, 2, 2)), generator.integers(4, size=(3, 4)), [4, 1, 3]
INPUTS = {"x": X, "token": TOKENS, "lengths": LENGTHS}


def losses(A, E, x):
    return [one_example(A, E, x[k, :n], TOKENS[k, :n]) for k, n in enumerate(LENGTHS)]


def leaves():
    return [torch.tensor(value, requires_grad=True) for value in (*PARAMS.values(), X)]


def assert_same(got, want):
    np.testing.assert_allclose(got, np.asarray(want), 1e-9, 1e-11, strict=True)


@pytest.fixture(params=["numpy", pytest.param("numba", marks=pytest.mark.slow)])
def module(request):
    return built(Stacks, request.param)


def test_gradients_for_all_examples_and_for_each(module):
    own = leaves()
    each = [torch.autograd.grad(loss, own) for loss in losses(*own)]
    whole = module.gradient(PARAMS, **INPUTS, wrt=("A", "E", "x")).grad
    apart = module.gradient(PARAMS, **INPUTS, per_example=True).grad
    for k, name in enumerate(whole):
        assert_same(whole[name], sum(slopes[k] for slopes in each))
    for k, name in enumerate(apart):
        assert_same(apart[name], torch.stack([slopes[k] for slopes in each]))
    assert_same(module.gradient(PARAMS, **INPUTS, wrt="E").grad["E"], whole["E"])


def test_the_objective_and_the_hessian_are_flat_in_cs_order(module):
    f = module.objective(PARAMS, **INPUTS)
    assert_same(f.x0, np.concatenate([value.ravel() for value in PARAMS.values()]))
    direction = np.cos(np.arange(len(f.x0)))
    bend = (f(f.x0 + 1e-6 * direction)[1] - f(f.x0 - 1e-6 * direction)[1]) / 2e-6
    np.testing.assert_allclose(module.hessian(PARAMS, **INPUTS) @ direction, bend, atol=1e-6)


def test_lists_labels_and_states(module):
    want = module.forward(PARAMS, **INPUTS)
    listed = {name: [own[:n] for own, n in zip(INPUTS[name], LENGTHS, strict=True)] for name in ("x", "token")}
    assert_same(module.forward(PARAMS, **listed).loss, want.loss)
    labelled = xarray.DataArray(X, dims=("example", "time", "a", "b", "c"))
    assert_same(module.forward(PARAMS, **INPUTS | {"x": labelled}).loss, want.loss)
    first = module.forward(PARAMS, x=X[0, :2], token=TOKENS[0, :2])
    second = module.forward(PARAMS, x=X[0, 2:], token=TOKENS[0, 2:], state=first.state)
    assert_same(second.outputs["y"], want.outputs["y"][0, 2:])
    with pytest.raises(ValueError, match=r"x must have the shape \(batch, steps, 3, N, 2\)"):
        module.forward(PARAMS, **INPUTS | {"x": X.swapaxes(2, 3)})


@pytest.mark.slow
def test_the_adapters():
    module, (A, E, x) = built(Stacks, "numpy"), leaves()
    want = module.gradient(PARAMS, **INPUTS, wrt=("A", "x")).grad
    sg.to_torch(module)({"A": A, "E": E}, **INPUTS | {"x": x})["loss"].backward()
    assert_same(A.grad, want["A"])
    assert_same(x.grad, want["x"])
    with jax.enable_x64(True):
        slopes = jax.grad(lambda params: sg.to_jax(module)(params, **INPUTS)["loss"])(PARAMS)
    assert_same(slopes["A"], want["A"])


@pytest.mark.slow
def test_fit_and_check():
    module = built(Stacks, "numpy")
    fitted = sg.fit(module, module.init(N=2, seed=0), epochs=5, batch_size=2, rate=0.05, **INPUTS)
    assert fitted.losses[-1] < fitted.losses[0]
    statuses = {own.status for own in compare(module, Checker(Stacks.__specification__, "float64", CASES[1:2], 2))}
    assert "ok" in statuses
    assert "FAILED" not in statuses


class Eight(sg.Model):
    A, x, S = sg.param(*[2] * 8), sg.series(*[2] * 8), sg.state(*[2] * 8)
    S.next = sg.tanh(A * x.T + sg.cumsum(S, axis=3)[:, ::-1] / 2)
    loss = sg.sum(sg.logsumexp(S.next, axis=(1, 4, 7)))


@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
def test_eight_axes(backend):
    A, x = torch.tensor(generator.normal(size=[2] * 8), requires_grad=True), generator.normal(size=[2] * 10)
    S, loss = torch.zeros(2, *A.shape), 0
    for step in range(2):
        S = torch.tanh(A * torch.tensor(np.array([row.T for row in x[:, step]])) + S.cumsum(4).flip(2) / 2)
        loss = loss + S.logsumexp((2, 5, 8)).sum()
    assert_same(built(Eight, backend).gradient({"A": A.detach().numpy()}, x=x).grad["A"], *torch.autograd.grad(loss, A))
