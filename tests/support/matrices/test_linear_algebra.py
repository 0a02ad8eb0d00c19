"""Factorisations, solves and exponentials against LAPACK, PyTorch and high precision, in every layout."""

import functools
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.linalg
import torch
from modules import built, held_to

import symgrad as sg

LAYOUTS = ["numpy", "entries", "rows"]


@functools.cache
def module_of(model, layout, dtype="float64"):
    return built(model, "numpy", dtype) if layout == "numpy" else held_to(built(model, "numba", dtype), layout)


def slow(*cases):
    return [pytest.param(*np.atleast_1d(case).tolist(), marks=pytest.mark.slow) for case in cases]


def assert_near(found, wanted, tolerance, label=""):
    assert np.shape(found) == np.shape(wanted), label
    assert np.abs(found - wanted).max() <= tolerance * np.abs(wanted).max(), label


def solved(matrix, vector):
    return np.linalg.solve(matrix, vector[..., None])[..., 0]


class Systems(sg.Model):
    """A and S belong to an example, and P to the call."""

    N, M = sg.size(), sg.size()
    P, A, S, b, B = sg.param(N, N), sg.data(N, N), sg.data(N, N), sg.data(N), sg.data(N, M)

    x, xt, X = sg.output(sg.solve(A, b)), sg.output(sg.solve(A.T, b)), sg.output(sg.solve(A, B))
    shared, shared_t = sg.output(sg.solve(P, b)), sg.output(sg.solve(P.T, b))
    inverse, logdet = sg.output(sg.inv(A)), sg.output(sg.logdet(A))
    L, logdet_S = sg.output(sg.cholesky(S)), sg.output(sg.logdet(S))
    white, lower = sg.output(sg.solve(L, b)), sg.output(sg.solve(sg.tril(A).T, B))


def systems(n, examples=3, columns=5):
    rng = np.random.default_rng(n)
    A = rng.normal(size=(examples, n, n))
    A[:, 0] *= np.sign(np.linalg.det(A))[:, None]
    return {
        "A": A,
        "S": A @ A.mT + np.eye(n),
        "b": rng.normal(size=(examples, n)),
        "B": rng.normal(size=(examples, n, columns)),
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_routine_agrees_with_lapack_around_each_vector_tile_and_panel(layout):
    sizes = [(1, 3), (2, 70), (7, 3), (8, 9), (9, 33), (17, 3)] + ([] if layout == "rows" else [(33, 3), (70, 41)])
    for n, examples in sizes:
        given = systems(n, examples, columns=n // 2 + 2)
        # General, symmetric and definite, and symmetric and indefinite: only the second can do without pivots.
        given["A"][1], given["A"][2] = given["S"][1], given["S"][2] - (2 + n) * np.eye(n)
        A, S, b, B = given.values()
        for P in A[:2]:
            found, L = module_of(Systems, layout).forward({"P": P}, **given).outputs, np.linalg.cholesky(S)
            sign, logdet = np.linalg.slogdet(A)
            np.testing.assert_allclose(found["logdet"], np.where(sign > 0, logdet, np.nan), rtol=1e-10, atol=1e-12)
            wanted = {
                **{"x": solved(A, b), "xt": solved(A.mT, b), "X": np.linalg.solve(A, B), "inverse": np.linalg.inv(A)},
                **{"shared": solved(P, b), "shared_t": solved(P.T, b), "lower": np.linalg.solve(np.tril(A).mT, B)},
                **{"L": L, "logdet_S": np.linalg.slogdet(S)[1], "white": solved(L, b)},
            }
            for name, value in wanted.items():
                assert_near(found[name], value, 1e-10, (name, n))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_residuals_are_as_small_as_lapacks_however_ill_conditioned(layout):
    """A product with the inverse leaves residuals that are about a billion times as large."""
    n, rng = 40, np.random.default_rng(0)
    (U, _), (V, _) = (np.linalg.qr(rng.normal(size=(n, n))) for _ in range(2))
    for other in (U, V):
        A = U * np.geomspace(1, 1e-12, n) @ other.T
        A = (A + A.T) / 2 if other is U else A
        b = rng.normal(size=(3, n)) @ A.T
        found = module_of(Systems, layout).forward({"P": A}, **systems(n) | {"A": A, "b": b}).outputs
        for name in ("x", "shared"):
            assert_near(found[name] @ A.T, b, 1e-14, name)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n", [3, 40])
def test_a_singular_or_indefinite_matrix_spoils_its_own_example_alone(layout, n):
    given, module = systems(n, examples=5), module_of(Systems, layout)
    sound = module.forward({"P": np.eye(n)}, **given).outputs
    given["A"][1, :, 1], given["A"][2], given["A"][3, 0, 0] = 0, 4, np.nan
    given["S"][1, -1, -1], given["S"][2], given["S"][3, 0, 0] = -1, np.diag([-1, -2, *[1] * (n - 2)]), np.nan
    found = module.forward({"P": np.eye(n)}, **given).outputs
    for name in found:
        assert_near(found[name][[0, 4]], sound[name][[0, 4]], 1e-9, name)
    assert [name for name in ("x", "xt", "X", "inverse", "white") if not np.isnan(found[name][1:4]).all()] == []
    assert np.isnan(found["lower"][1]).all() and np.isnan(found["L"][1:4]).any((1, 2)).all()
    np.testing.assert_array_equal(found["logdet"][1:4], [-np.inf, -np.inf, np.nan])
    np.testing.assert_allclose(found["logdet_S"][1:4], [np.nan, np.log(2), np.nan])


def stacked_loss(m, R, T, G, x, z):
    """The same text for PyTorch and for symgrad."""
    C = R @ m.transposed(R) + m.eye(x.shape[-1]) * (1 + z**2)
    L, lower = m.cholesky(C), m.tril(T, -1) + m.exp(T) * m.eye(x.shape[-1])
    terms = [
        m.sum(m.solve(L, x[..., None]) ** 2) + m.sum(m.log(m.diag(L))) + m.sum(m.logdet(C)),
        m.sum(m.sin(m.solve(m.transposed(L), m.solve(L, G)))) + m.sum(m.sin(L)),
        m.sum(m.sin(m.solve(lower, x[..., None]))) + m.sum(m.logdet(lower)),
        m.sum(m.sin(m.solve(R[:, None] + 3 * m.eye(x.shape[-1]), T * z))) + m.sum(m.sin(m.solve(C, x[0]))),
        m.sum(m.sin(m.inv(C + G) @ m.expm(T * z))),
    ]
    return sum(terms)


class InSymgrad:
    transposed = staticmethod(lambda x: x.transpose(0, 2, 1))

    def __getattr__(self, name):
        return getattr(sg, name)


class InTorch:
    transposed, diag, expm = staticmethod(lambda x: x.mT), staticmethod(torch.linalg.diagonal), torch.matrix_exp
    eye = functools.partial(torch.eye, dtype=torch.float64)

    def solve(self, A, B):
        # PyTorch would take some matrices for a stack of vectors.
        return torch.linalg.solve(
            A, B if B.ndim == 1 else B.expand(*torch.broadcast_shapes(A.shape[:-2], B.shape[:-2]), -1, -1)
        )

    def __getattr__(self, name):
        return getattr(torch.linalg if name in ("cholesky", "inv") else torch, name)


class Stacks(sg.Model):
    K, D = sg.size(), sg.size()
    R, T, G, x, z = sg.param(K, D, D), sg.param(K, D, D), sg.param(D, D), sg.data(K, D), sg.data()
    loss = stacked_loss(InSymgrad(), R, T, G, x, z)


def stacks(K, D, examples):
    rng = np.random.default_rng(0)
    params = {
        name: rng.normal(size=shape) * 0.4 / D**0.5
        for name, shape in {"R": (K, D, D), "T": (K, D, D), "G": (D, D)}.items()
    }
    data = {"x": rng.normal(size=(examples, K, D)), "z": rng.normal(size=examples)}

    def loss(*values):
        return sum(
            stacked_loss(InTorch(), *values, *row) for row in zip(*map(torch.tensor, data.values()), strict=True)
        )

    return params, data, loss


@pytest.mark.parametrize("layout", ["numpy", *slow("entries", "rows")])
def test_gradients_through_stacks_that_broadcast(layout):
    for sizes in [(2, 3, 5), (3, 11, 2)]:
        params, data, loss = stacks(*sizes)
        leaves = [torch.tensor(value, requires_grad=True) for value in params.values()]
        found, value = module_of(Stacks, layout).gradient(params, **data), loss(*leaves)
        assert_near(found.loss, value.item(), 1e-12)
        for name, wanted in zip(params, torch.autograd.grad(value, leaves), strict=True):
            assert_near(found.grad[name], wanted.numpy(), 1e-11, name)


@pytest.mark.parametrize("layout", ["numpy", *slow("entries", "rows", "directions")])
def test_the_hessian_through_stacks(layout):
    params, data, loss = stacks(2, 2, 2)
    ends = np.cumsum([value.size for value in params.values()])[:-1].tolist()

    def of_flat(flat):
        return loss(
            *(part.reshape(value.shape) for part, value in zip(flat.tensor_split(ends), params.values(), strict=True))
        )

    wanted = torch.autograd.functional.hessian(
        of_flat, torch.tensor(np.concatenate([v.ravel() for v in params.values()]))
    )
    assert_near(module_of(Stacks, layout).hessian(params, **data), wanted.numpy(), 1e-11)


class Likelihoods(sg.Model):
    """A Gaussian process, whose pairs of points are never stored, and a mixture, whose factors all examples share."""

    N, D, K = sg.size(), sg.size(), sg.size()
    length, noise, R, mean, X, y = sg.param(D), sg.param(), sg.param(K, D, D), sg.param(K, D), sg.data(N, D), sg.data(N)

    Z = X / length
    kernel = sg.exp(-sg.sum((Z[:, None] - Z) ** 2, axis=-1)) + noise * sg.eye(N)
    white = sg.solve(sg.cholesky(R @ R.mT + sg.eye(D)), (X[0] - mean)[..., None])
    loss = y @ sg.solve(kernel, y) + sg.logdet(kernel) - sg.logsumexp(-sg.sum(white**2, axis=(1, 2)))


@pytest.mark.parametrize("layout", ["numpy", "entries", *slow("team", "rows")])
def test_a_gaussian_process_and_a_mixture(layout):
    for examples, N, D, K in [(2, 75, 3, 11), (37, 5, 10, 2)]:
        rng = np.random.default_rng(0)
        shapes = {"R": (K, D, D), "mean": (K, D), "X": (examples, N, D), "y": (examples, N)}
        given = {"length": rng.uniform(1, 2, D), "noise": 0.3} | {
            name: rng.normal(size=n) for name, n in shapes.items()
        }
        length, noise, R, mean, X, y = leaves = [torch.tensor(np.array(x), requires_grad=True) for x in given.values()]
        kernel = (-(((X[:, :, None] - X[:, None]) / length) ** 2).sum(-1)).exp() + noise * InTorch.eye(N)
        gaps = (X[:, :1] - mean)[..., None]
        squares = (gaps * (R @ R.mT + torch.eye(D)).inverse().matmul(gaps)).sum((2, 3))
        loss = (
            (y[:, None] @ kernel.inverse() @ y[..., None]).sum() + kernel.logdet().sum() - (-squares).logsumexp(1).sum()
        )
        data = {name: given.pop(name) for name in "Xy"}
        found = module_of(Likelihoods, layout).gradient(given, **data, wrt=(*given, *data), threads=2)
        assert_near(found.loss, loss.item(), 1e-12)
        for name, wanted in zip([*given, *data], torch.autograd.grad(loss, leaves), strict=True):
            assert_near(found.grad[name], wanted.numpy(), 1e-11, name)


class Exponential(sg.Model):
    N = sg.size()
    A, W = sg.data(N, N), sg.data(N, N)
    E = sg.output(sg.expm(A))
    loss = sg.sum(W * E)


HARD_TO_EXPONENTIATE = {
    "zero": np.zeros((3, 3)),
    "tiny": 1e-20 * np.arange(9.0).reshape(3, 3),
    "defective": [[-3, 1, 0], [0, -3, 1], [0, 0, -3]],
    "nilpotent and huge": [[0, 1e9, 0], [0, 0, 1e9], [0, 0, 0]],
    "far from normal": [[1, 1e8, 0], [0, -1, 0], [0, 0, 0.5]],
    "stiff": [[-1e12, 1e12, 0], [0, -1, 1], [0, 0, -1e-3]],
    "a tiny result": [[-60, 1, 0], [2, -61, 0], [0, 1, -59]],
    "a large result": [[20, 1, -3], [2, 10, 4], [0, 5, 15]],
    "a rotation": [[0, 9, -4], [-9, 0, 1], [4, -1, 0]],
    "a hump": [[-49, 24, 0], [-64, 31, 0], [0, 0, 0]],
}


@functools.cache
def exact_exponentials():
    """With the gradient of the sum of W times each, which is a block of a larger exponential."""
    W, found = np.random.default_rng(0).normal(size=(3, 3)).astype("float32"), []
    with mpmath.workdps(60):
        for A in np.array(list(HARD_TO_EXPONENTIATE.values()), "float32"):
            block = mpmath.expm(mpmath.matrix(np.block([[A.T, W], [0 * W, A.T]]).tolist()))
            block = np.array(block.tolist(), float)
            found.append((A, block[:3, :3].T, block[:3, 3:]))
    return W, *map(np.array, zip(*found, strict=True))


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [
        *((name, "float64") for name in LAYOUTS),
        ("numpy", "float32"),
        *slow(("entries", "float32"), ("rows", "float32")),
    ],
)
def test_the_exponential_and_its_gradient_at_every_norm_in_one_call(layout, dtype):
    module, (W, A, values, slopes) = module_of(Exponential, layout, dtype), exact_exponentials()
    found, gradient = module.forward({}, A=A, W=W).outputs["E"], module.gradient({}, A=A, W=W, wrt="A").grad["A"]
    for k, name in enumerate(HARD_TO_EXPONENTIATE):
        tolerance = np.finfo(dtype).eps * (500 if name == "a hump" else 100)
        assert_near(found[k], values[k], tolerance, name)
        assert_near(gradient[k], slopes[k], tolerance, name)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_exponential_of_larger_matrices_and_of_what_is_not_finite(layout):
    A = np.random.default_rng(0).normal(size=(5, 37, 37))
    A[1, 0, 5], A[2, 3, 3], A[3] = np.inf, np.nan, -1e300 * np.eye(37)
    found = module_of(Exponential, layout).forward({}, A=A, W=A[0]).outputs["E"]
    assert np.isnan(found[1:3]).all() and not found[3].any()
    assert_near(found[::4], scipy.linalg.expm(A[::4]), 1e-13)


def test_a_matrix_is_factored_once_and_a_triangle_never():
    class Process(sg.Model):
        N = sg.size()
        K, T, y = sg.param(N, N), sg.param(N, N), sg.param(N)
        loss = (
            y @ sg.solve(K, y)
            + sg.logdet(K.T)
            + sg.inv(K)[0, 1]
            + sg.solve(2 * sg.tril(T).T, y)[0]
            + sg.logdet(sg.tril(T))
        )

    text = Path(built(Process, "numpy").__file__).read_text()
    gradient = text.partition("def gradient_arrays")[2].partition("\ndef ")[0]
    assert [gradient.count(f"{name}_in_numpy(") for name in ("factors", "factored_inverse")] == [1, 1]
