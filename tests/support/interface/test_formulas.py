"""`init=` takes expressions of sizes, constants and draws."""

import re

import numpy as np
import pytest
import sympy as sp
from modules import built

import symgrad as sg

COV = np.array([[2.0, 1], [1, 1]])


def unit_rows(x):
    return x / sg.sqrt(sg.sum(x**2))


class Starts(sg.Model):
    D, N, rows = sg.size(), sg.size(), sg.size()
    x, small = sg.data(rows), sg.normal(0, std=0.02)
    ramp, eye = sg.param(D, N, init=sg.log(1 + sg.arange(N))), sg.param(N, N, init=sg.eye(N))
    scale, pair = sg.param(init=1 / sg.sqrt(N), lower=0), sg.param(2, init=[N, sp.sqrt(rows)])
    soft = sg.param(N, init=sg.log(sg.exp(100 * (1 + sg.arange(N))) - 1))
    gates = sg.param(2 * N, init=sg.concat(sg.sigmoid(sg.zeros(N)), sg.softmax(sg.arange(N))))
    table, number = sg.param(D, 2, init=np.array([1, 2]) * sg.sqrt(N)), sg.param(init=sg.log(2))
    column = sg.param(2, init=sp.Matrix([N, 1]))
    near = sg.param(D, N, init=0.5 + sg.normal(0, std=0.02))
    first, second = sg.param(D, N, init=small), sg.param(D, N, init=small)
    shifted = sg.param(D, N, init=sg.arange(N) + sg.normal(0, var=sg.arange(N) + 1))
    positive = sg.param(D, N, init=sg.exp(sg.ones(D, N) * sg.normal(0, std=1)), lower=0)
    correlated, units = sg.param(D, 2, init=sg.normal(0, cov=COV)), sg.param(D, N, init=unit_rows(small * sg.ones(N)))
    loss = sg.sum(ramp * near) + sg.sum(x)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_values_and_laws(backend, dtype):
    module = built(Starts, backend, dtype)
    p = module.init(D=4000, N=9, rows=4, seed=0)
    assert all(type(x) is np.ndarray and x.dtype == dtype and x.flags.carray for x in p.values())
    n = np.arange(9)
    exact = {
        **{"ramp": np.tile(np.log1p(n), (4000, 1)), "eye": np.eye(9), "scale": 1 / 3, "pair": [9, 2]},
        **{"soft": 100 * (1 + n), "gates": np.r_[[0.5] * 9, np.exp(n) / np.exp(n).sum()], "column": [9, 1]},
        **{"table": np.tile([3, 6], (4000, 1)), "number": np.log(2)},
    }
    for name, values in exact.items():
        np.testing.assert_allclose(p[name], np.asarray(values, dtype), rtol=1e-6, strict=True)
    standard = [(p["near"] - 0.5) / 0.02, p["first"] / 0.02, p["second"] / 0.02, np.log(p["positive"])]
    standard += [(p["shifted"] - n) / np.sqrt(n + 1), p["correlated"] @ np.linalg.inv(np.linalg.cholesky(COV)).T]
    standard = np.concatenate([*standard, 3 * p["units"]], axis=1)
    assert abs(standard.mean(0)).max() < 0.08 and abs(np.cov(standard.T) - np.eye(standard.shape[1])).max() < 0.1
    np.testing.assert_allclose(np.linalg.norm(p["units"], axis=1), 1, rtol=1e-6)

    same = built(Starts, "numpy").init(D=4000, N=9, rows=4, seed=0)
    assert all(np.array_equal(p[name], same[name].astype(dtype)) for name in p)
    assert not np.array_equal(module.init(D=4000, N=9, rows=4, seed=1)["near"], p["near"])
    assert not module.DESCRIPTION.is_random


class Stacks(sg.Model):
    K, N = sg.size(), sg.size()
    kernel, given = sg.param(8, K, 3, 5), sg.param(2, 1, 2, init=[[[1, 2]], [[3, 4]]], upper=[[[2]], [[4]]])
    floored = sg.param(K, 2, 3, lower=np.arange(6).reshape(1, 2, 3))
    eyes = sg.param(K, N, N, init=sg.eye(N) + sg.normal(0, std=0.01))
    spaced = sg.param(K, 2, N, init=(sg.arange(K)[:, None, None] + sg.arange(2 * N).reshape(2, N))[::-1])
    whitened = sg.param(K, N, N, init=(lambda A: sg.solve(sg.cholesky(A @ A.T), A))(sg.normal(sg.zeros(N, N), std=1)))
    loss = sg.sum(kernel) + sg.sum(eyes)


def test_any_rank(backend):
    p = built(Stacks, backend).init(K=100, N=3, seed=0)
    reach = np.sqrt(6 / ((8 + 100) * 15))
    assert 0.99 * reach < abs(p["kernel"]).max() <= reach and abs(p["kernel"].mean()) < 0.02 * reach
    assert p["given"].tolist() == [[[1, 2]], [[3, 4]]]
    assert (p["floored"] > np.arange(6).reshape(2, 3)).all() and len(np.unique(p["floored"])) == 600
    assert len(np.unique(p["eyes"])) == 900 and abs(p["eyes"] - np.eye(3)).max() < 0.05
    assert np.array_equal(p["spaced"], np.arange(100)[::-1, None, None] + np.arange(6).reshape(2, 3))
    np.testing.assert_allclose(p["whitened"] @ p["whitened"].mT, np.tile(np.eye(3), (100, 1, 1)), atol=1e-7)
    assert len(np.unique(p["whitened"])) == 900


def model(declaration, *lines):
    body = ["N, M = sg.size(), sg.size()", "a, x, y, h = sg.param(), sg.data(M), sg.series(), sg.state()"]
    body += ["h.next = h", *lines, f"w = sg.param({declaration})", "loss = sg.sum(w)"]
    exec("class Example(sg.Model):\n    " + "\n    ".join(body), names := {"sg": sg, "np": np, "Starts": Starts})
    return names["Example"]


def test_fixed_sizes_and_what_only_a_call_can_refuse():
    example = model("N, init=sg.sqrt(sg.arange(M)[2] + M - 6 + sg.arange(N)), upper=3")
    assert list(built(example, "numpy", M=8).init(N=1)["w"]) == [2]
    module = built(example, "numpy")
    for sizes, error, words in [
        ({"N": 2}, TypeError, "needs the sizes M, for the init= of w"),
        ({"N": 2, "M": 2}, ValueError, "cannot take M = 2: .* needs M >= 3"),
        ({"N": 2, "M": 3}, ValueError, "the init= of w gives NaN"),
        ({"N": 1, "M": 20}, ValueError, "gives 4, which is beyond its upper="),
    ]:
        with pytest.raises(error, match=words):
            module.init(**sizes)
    assert module.forward({"a": 0, "w": [1.0]}, x=[0], y=[0]).loss == 1


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        ("init=2 * a", "the param `a`"),
        ("init=sg.normal(0, std=sg.sum(x))", "the data `x`"),
        ("init=h", "the state `h`"),
        ("init=sg.time", "time"),
        ("init=sg.steps", "time"),
        ("init=sg.normal(0, std=1, per_step=True)", "time"),
        ("N, init=sg.arange(M)", "(M,), and the parameter (N,)"),
        ("N, init=sg.eye(N)", "(N, N), and the parameter (N,)"),
        ("N, init=sg.ones(N) / 2, lower=1", "outside the bounds"),
        ("init=Starts.N", "does not declare"),
        ("lower=1 / N", "only `init=`"),
        ("N, 2, init=sg.ones(N, 2) * sg.normal(0, cov=np.eye(2))", "would repeat a random value of shape (2,)"),
    ],
)
def test_refusals(declaration, words):
    with pytest.raises(sg.ModelError, match=re.escape(words)) as refusal:
        sg.compile(model(declaration), "numpy")
    assert refusal.value.source.line == 5


def test_the_draws_of_a_start_take_no_number_from_the_others():
    written = model("N, init=sg.normal(0, std=1)", "z = sg.output(2 * sg.normal(0, std=1))")
    assert sg.compile(written, "numpy").DESCRIPTION.named("noise") == ("noise:normal_1",)


def test_verification_finds_the_domain_from_an_expression():
    class Remote(sg.Model):
        N = sg.size()
        a, b = sg.param(N, init=3e7 + 1e6 * sg.arange(N)), sg.param(init=sg.normal(0, std=1))
        loss = sg.sum(sg.log(sg.sin(a / 1e7) ** 2 + a - 2e7)) + b

    module = built(Remote, "numpy")
    assert np.isfinite(module.gradient(module.init(N=3, seed=0)).loss)
