"""SymPy's columns serve as vectors, and as (n, 1) matrices where only those fit. Its sums are written out."""

import re

import numpy as np
import pytest
import sympy as sp
from modules import built

import symgrad as sg
from symgrad.ir import Level, Point
from symgrad.language.unrolling import MOST_TERMS
from symgrad.proofs.numerical.precise import evaluate

a, b, N = 0.3, 0.7, 3
v, W, y = np.array([0.3, -0.9, 0.6]), np.arange(9.0).reshape(3, 3) / 9 + np.eye(3), np.array([1.0, 2, 4])
c, n = np.array([a, b, 1]), np.arange(3)
i, j, k = sp.symbols("i j k", integer=True)
NAMES = {"np": np, "sp": sp, "sg": sg, "Matrix": sp.Matrix, "Sum": sp.Sum, "Product": sp.Product}
NAMES |= {"i": i, "j": j, "k": k, "r": sp.Symbol("r"), "m": sp.Symbol("m", integer=True, positive=True)}

#: C is the SymPy matrix, and c the model value that it becomes when it is scaled.
VALUES = {
    "C": c,
    "C + v": c + v,
    "v - c / 2": v - c / 2,
    "c * v + c * c": c * v + c * c,
    "W @ C + v": W @ c + v,
    "C @ W + c @ W": 2 * c @ W,
    "v @ C + c @ c": v @ c + c @ c,
    "np.eye(3) @ c + np.ones(3) * c": 2 * c,
    "sg.tanh(C) + sp.sin(-c) + abs(c) + np.exp(c) + v": np.tanh(c) - np.sin(c) + c + np.exp(c) + v,
    "sg.where(c > v, C, v) + sg.Max(C, v) + sp.Min(c, v)": 2 * np.maximum(c, v) + np.minimum(c, v),
    "sg.solve(W, C) + v": np.linalg.solve(W, c) + v,
    "sg.concat(C, a, v)": [*c, a, *v],
    "sg.outer(C, v) + sg.diag(C)": np.outer(c, v) + np.diag(c),
    "sg.softmax(C)": np.exp(c) / np.exp(c).sum(),
    "[(W @ C)[1], *sg.split(c, 3)[1], sg.sum(c)]": [W[1] @ c, b, c.sum()],
    "W[:, :1] @ Matrix([a]) + v": W[:, 0] * a + v,
    "(C.T @ W).T + sg.tanh(2 * c.T).T + (W @ C).T.T + v": c @ W + np.tanh(2 * c) + W @ c + v,
    # Beside a matrix it stands upright.
    "(C.T @ W).mT + c.transpose().transpose(1, 0) + c.transpose(0, 1) + v": c @ W + 2 * c + v,
    "(C.T @ W).T * W": (c @ W)[:, None] * W,
    "Sum((W @ C) * a**k, (k, 0, 1)) * W": (1 + a) * (W @ c)[:, None] * W,
    "C.tolist() + v[None]": c[:, None] + v,
    "c * W": c[:, None] * W,
    "(sp.exp(sg.tanh(-c) + 1) ** 2)[:] * W": np.exp(np.tanh(-c) + 1)[:, None] ** 2 * W,
    "sg.where((c > 0.5) & ~(c > 0.8), W, 0)": W * [[0], [1], [0]],
    "sp.Piecewise((c, c > 0.5), (0, True)) * W": W * [[0], [b], [1]],
    "(W @ C) * W + sg.solve(W, C) * W": (W @ c + np.linalg.solve(W, c))[:, None] * W,
    "C + v[:, None]": (c + v)[:, None],
    "c[:, None] + v": c[:, None] + v,
    "c @ c.T + C @ v[None]": np.outer(c, c + v),
    "(c.T @ W @ c)[0, 0] + c[1, 0] + sum(c.shape)": c @ W @ c + b + 4,
    "sg.concat(C, W, axis=1)": np.c_[c, W],
    "sg.concat(c, C, axis=-1)": np.c_[c, c],
    "sg.concat(c, v[:, None])": np.r_[c, v][:, None],
    "sg.logdet(Matrix([a])) + sg.cholesky(Matrix([b]))": [[np.log(a) + np.sqrt(b)]],
    "sg.kron(C, W)": np.kron(c[:, None], W),
    "sg.einsum('ij,j', W, C) + sg.cross(C, v) + sg.cumsum(C)": W @ c + np.cross(c, v) + c.cumsum(),
    # Sums.
    "Sum(v[k] * sg.roll(v, k) + sg.einsum('i,i', W[k], v), (k, 0, 2))": sum(v[k] * np.roll(v, k) + W[k] @ v for k in n),
    "Sum(a**k, (k, 0, 2))": 1 + a + a**2,
    "Sum(a**r / sp.factorial(r), (r, 0, 2)) + Sum(v[m - 1] * a**m, (m, 1, 3))": 1 + a + a**2 / 2 + a * v @ a**n,
    "Sum(v[k] * y**k, (k, 0, 2))": y[:, None] ** n @ v,
    "Sum(v[k] * v[2 - k], (k, 0, 2)).doit()": v @ v[::-1],
    "Sum(sp.sin(k * a) + sg.sigmoid(k * v) + sg.sum(v[: k + 1]), (k, 1, 2))": sum(
        np.sin(k * a) + 1 / (1 + np.exp(-k * v)) + v[: k + 1].sum() for k in (1, 2)
    ),
    "Sum(W[i, j] * v[j], (j, 0, i), (i, 0, 2))": (np.tril(W) @ v).sum(),
    "Sum(v[i] * Sum(W[i][j] ** 2, (j, i, 2)), (i, 0, 2))": v @ np.triu(W**2).sum(1),
    "Sum(v[k] * Sum(a**k, (k, 0, k)), (k, 0, 2))": v @ np.cumsum(a**n),
    "Sum(W[k] @ v * W[:, k], (k, 0, 2))": W @ W @ v,
    "Sum(sg.where(k > 0, v[k], a) + sp.Piecewise((b, v[k] > 0), (k, True)), (k, 0, 2))": a + v[1:].sum() + 2 * b + 1,
    "Sum(sp.Piecewise((k, y > k), (0, True)), (k, 1, 3))": [0, 1, 6],
    "Product(1 + v[k] * k, (k, 0, 2)) + Product(Sum(a * j, (j, 0, i)), (i, 1, 2))": np.prod(1 + v * n) + 3 * a**2,
    "a * Sum(N * k, (k, 0, 2)) + Sum(a * k, (k, N, N + 1)) + Sum(1 / k, (k, 1, 2))": 9 * a + 7 * a + 1.5,
    "Sum(Matrix([a**k, k]), (k, 0, 2))": [1 + a + a**2, 3],
    "Sum(a * k, (k, 4, 1)) + Product(a * k, (k, 4, 1))": -5 * a + 1 / (6 * a**2),
    "(sg.sigmoid(r) * a).subs(r, v)": a / (1 + np.exp(-v)),
    "Sum(np.ones(3) * np.exp(v[k]) + (v[k] > 0) * v[k], (k, 0, 2))": np.full(3, np.exp(v).sum() + 0.9),
    "Sum(sp.Array([1, 2, 3])[k] * v[(k + 1) % 3] + sp.legendre(k, a), (k, 0, 1))": v[1] + 2 * v[2] + 1 + a,
    # Shape and time are kept.
    "Sum(v * y**k, (k, 1, 0))": np.zeros((3, 3)),
    "Product(v[k] * y, (k, 3, 2))": np.ones(3),
    "Sum(y**k, (k, 0, 0))": np.ones(3),
    "0 * Sum(y**k, (k, 1, 2))": np.zeros(3),
    "Sum(0 * y**k, (k, 1, 2))": np.zeros(3),
}


def model(expression):
    class Example(sg.Model):
        N = sg.size()
        a, b, v, W, y = sg.param(), sg.param(), sg.param(3), sg.param(3, 3), sg.series()
        C = sp.Matrix([a, b, 1])
        c = (0 * a + 1) * C
        z = sg.output(eval(expression, NAMES | vars()))

    return Example


@pytest.mark.parametrize("expression", VALUES)
def test_value_shape_and_time(expression):
    specification = model(expression).__specification__
    point = Point({specification.sizes[0]: N}, (len(y),), {"a": a, "b": b, "v": v, "W": W, "y": y[None]})
    got = evaluate(specification.equations, point)["output:z"].astype(float)
    if specification.equations.results["output:z"].level is not Level.CALL:
        (got,) = got
    np.testing.assert_allclose(got, np.asarray(VALUES[expression], float), rtol=1e-12, atol=1e-15, strict=True)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("c + v[:2]", "(3,) and (2,)"),
        ("C + W", "does not broadcast"),
        ("C * v", "`@`"),
        ("Sum(Matrix([k, 1, 2]) * v, (k, 0, 1))", "`@`"),
        ("Sum(a**k, (k, 0, N))", "sg.arange"),
        ("a * Sum(k, (k, 0, N))", "cannot be sizes"),
        ("Sum(v[k], (k, 0, j))", "cannot be sizes"),
        ("Product(a + k, (k, 0, N))", "sg.log(factors)"),
        ("Sum(a**k, (k, 0, sp.oo))", "fixed whole numbers"),
        ("Sum(a**k, (k, 0, b))", "fixed whole numbers"),
        ("Sum(a**k, (k, 0, 2.5))", "fixed whole numbers"),
        ("Sum(a**k, (k, 0, 10**12))", f"{MOST_TERMS:,} terms"),
        ("Sum(a * i * j, (i, 0, 999), (j, 0, 999))", f"{MOST_TERMS:,} terms"),
        ("Sum(b * Sum(a * i * j, (i, 0, 999)), (j, 0, 999))", f"{MOST_TERMS:,} terms"),
        ("Sum(v[k], (k, 0, 3))", "3"),
        ("Sum(v[k] * j, (k, 0, 2))", "symbol j"),
        ("Sum(np.sum(W[k]), (k, 0, 2))", "sg.sum"),
        ("Sum(a if v[k] else b, (k, 0, 2))", "sg.where"),
        ("Sum(v[k][0], (k, 0, 2))", "too many indices"),
        ("v[k]", "symbol k"),
    ],
)
def test_refusals(expression, words):
    with pytest.raises(sg.ModelError, match=re.escape(words)) as refusal:
        model(expression)
    assert refusal.value.source.name == "z"


def test_columns_in_states_draws_and_the_loss(backend):
    class Turn(sg.Model):
        a, w = sg.param(), sg.param(2, init=sp.Matrix([1, 2]))
        z, upright, x, dW = sg.state(2), sg.state(2, 1), sg.state(2), sg.wiener(2)
        term = w[k] * a**k
        z.init = upright.init = sp.Matrix([1, sp.Sum(term, (k, 0, 1))])
        z.next = sp.Matrix([z[1], -z[0]])
        upright.next = sp.Matrix([[0, 1], [-1, 0]]) @ upright
        x.d = sp.Matrix([a, 1]) * sg.dt + sp.diag(0, 1) @ dW
        drawn = sg.normal(sp.Matrix([a, 0]), std=w)
        low_rank = sg.normal(sp.Matrix([a, 0]), factor=sp.Matrix([0, a]))
        both, end = sg.output(drawn + low_rank), sg.output(upright.final)
        last = sp.Matrix([z.final[0], x.final[0]])
        loss = last.T * last

    module = built(Turn, backend)
    params = module.init() | {"a": 2}
    result = module.gradient(params, steps=1, duration=0.5, seed=0, samples=1)
    assert (result.loss, result.grad["a"], *result.grad["w"]) == pytest.approx((26, 21, 10, 20))
    outputs = module.forward(params, steps=1, duration=0.5, seed=0, samples=1).outputs
    assert outputs["both"].shape[-1:] == (2,) and outputs["end"].shape[-2:] == (2, 1)
