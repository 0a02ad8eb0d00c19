"""`sg.jacobian` inside a model."""

import numpy as np
import pytest
import torch
from expectations import assert_agrees, compiled, estimated, with_slopes

import symgrad as sg
from symgrad.calculus.derivatives import columns
from symgrad.calculus.derivatives.inner_gradients import without_gradients
from symgrad.ir import INPUT, Interpreter, Point
from symgrad.ir.operations import product
from symgrad.proofs.numerical.floats import Floats
from symgrad.proofs.verify import VerificationError


class InTorch:
    solve, inv, cholesky = (staticmethod(getattr(torch.linalg, name)) for name in ("solve", "inv", "cholesky"))
    expm, max = staticmethod(torch.matrix_exp), staticmethod(torch.amax)

    def __getattr__(self, name):
        return getattr(torch, name)

    def concat(self, *parts):
        return torch.cat(parts)


def spd(m, x):
    return m.outer(x, x) + m.diag(1 + x**2)


#: Of a vector x of 3 entries, a matrix X of 2 × 3, and a constant matrix A of 3 × 3.
FUNCTIONS = {
    "itself": lambda m, x, X, A: (x, x),
    "a layer": lambda m, x, X, A: (A @ m.tanh(A @ x) - x, x),
    "few rows": lambda m, x, X, A: (A[:2] @ m.sin(x), x),
    "entries": lambda m, x, X, A: (m.stack([x[0] * x[1], m.sin(x[2]) - x[0], x[1], 2 - x[0]]), x),
    "slices": lambda m, x, X, A: (A[:, :2] @ (m.exp(x[1:]) * x[:2]) + x[0] * A[1], x),
    "many slices": lambda m, x, X, A: (sum(X[i, j] ** (i + j) for i in (0, 1) for j in (0, 1, 2)) * X, X),
    "padding": lambda m, x, X, A: (m.concat(A, A).T @ m.concat(A[0], m.cos(x)), x),
    "picks": lambda m, x, X, A: (A @ x[[2, 2, 0]] ** 3, x),
    "few picks": lambda m, x, X, A: (x[[2, 2]] ** 3, x),
    "a root": lambda m, x, X, A: (m.sqrt(m.sum((A + x) ** 2, axis=1)) + m.sqrt(x), x),
    "choices": lambda m, x, X, A: (m.where(x > 0.5, m.log(x), A @ x) + m.max(x * A, axis=0), x),
    "a softmax": lambda m, x, X, A: (m.softmax(m.cumsum(x, axis=0), axis=0) * m.sum(x**2), x),
    "of a matrix": lambda m, x, X, A: (m.sin(X @ A).T @ X, X),
    "a vector of a matrix": lambda m, x, X, A: (m.tanh(X @ x), X),
    "entrywise of a matrix": lambda m, x, X, A: (m.sqrt(X) * x, X),
    "a solution": lambda m, x, X, A: (m.solve(spd(m, x), x), x),
    "matrices": lambda m, x, X, A: (m.cholesky(spd(m, x)) + m.inv(spd(m, x)) + m.expm(A * x), x),
    "matrices by rows": lambda m, x, X, A: (m.cholesky(spd(m, x))[2, 1:] + m.expm(A * x)[0, :2], x),
    "a scalar": lambda m, x, X, A: (m.logdet(spd(m, x)), x),
}
POINT = {name: np.random.default_rng(1).uniform(0.1, 0.9, n) for name, n in {"x": 3, "X": (2, 3), "A": (3, 3)}.items()}


def derived(f):
    class Slopes(sg.Model):
        x, X, A = sg.param(3), sg.param(2, 3), sg.param(3, 3)
        J = sg.output(f(x, X, A))

    return without_gradients(Slopes.__specification__.equations)


def value_of(equations):
    node = equations.results["output:J"]
    return Interpreter(equations, Floats).run(Point({}, (0,), POINT)).array(node, node.level)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_against_torch(name):
    tensors = [torch.tensor(own) for own in POINT.values()]
    position = [FUNCTIONS[name](InTorch(), *tensors)[1] is x for x in tensors].index(True)
    want = torch.autograd.functional.jacobian(lambda *p: FUNCTIONS[name](InTorch(), *p)[0], tuple(tensors))[position]
    got = value_of(derived(lambda *p: sg.jacobian(*FUNCTIONS[name](sg, *p))))
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, atol=1e-12)


def test_for_a_part_a_scalar_and_again():
    x, X, A = POINT.values()
    np.testing.assert_allclose(value_of(derived(lambda x, X, A: sg.jacobian(A @ x, x[1:]))), A[:, 1:])
    np.testing.assert_allclose(value_of(derived(lambda x, X, A: sg.jacobian(X * x[1] ** 2, x[1]))), 2 * X * x[1])
    np.testing.assert_allclose(value_of(derived(lambda x, X, A: sg.jacobian(X * (s := sg.sum(x)), s))), X)
    hessian = value_of(derived(lambda x, X, A: sg.jacobian(sg.grad(x @ A @ x, x), x)))
    np.testing.assert_allclose(hessian, A + A.T)
    twice = value_of(derived(lambda x, X, A: sg.jacobian(sg.jacobian(sg.exp(X @ x), x), x)))
    np.testing.assert_allclose(twice, np.einsum("i,ij,ik->ijk", np.exp(X @ x), X, X))
    assert not value_of(derived(lambda x, X, A: sg.jacobian(sg.floor(x), x))).any()


def test_known_matrices_and_diagonals_cost_no_products():
    for f in [lambda x, X, A: sg.jacobian(A @ x, x), lambda x, X, A: sg.jacobian(X @ x, x)]:
        assert derived(f).results["output:J"].op is INPUT
    for f in [
        lambda x, X, A: sg.jacobian(A @ sg.tanh(x), x),
        lambda x, X, A: sg.jacobian(A[:, :2] @ sg.tanh(x[1:]), x),
        lambda x, X, A: (J := sg.jacobian(sg.sin(x), x)) @ A @ J.T,
        lambda x, X, A: (J := sg.jacobian(sg.sqrt(x), x)).T @ A @ J,
    ]:
        assert not any(node.op is product for node in derived(f).order())
    scaled = value_of(derived(lambda x, X, A: (J := sg.jacobian(x**2, x)) @ A @ J.T @ X.T))
    np.testing.assert_allclose(scaled, 4 * np.outer(POINT["x"], POINT["x"]) * POINT["A"] @ POINT["X"].T)


def test_an_infinite_slope_stays_in_its_own_entry():
    class Roots(sg.Model):
        x = sg.param(2)
        J = sg.output(sg.jacobian(sg.sqrt(x[::-1]), x))

    assert compiled(Roots).forward({"x": [0, 4]}).outputs["J"].tolist() == [[0, 0.25], [np.inf, 0]]


class Flow(sg.Model):
    """A change of variable, at open sizes."""

    N, H = sg.size(), sg.size()
    U, V, x = sg.param(H, N), sg.param(N, H), sg.data(N)
    z = x + V @ sg.tanh(U @ x) / 4 + sg.sin(x) / 4
    J = sg.output(sg.jacobian(z, x))
    loss = z @ z / 2 - sg.logdet(J)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
def test_a_change_of_variable(backend):
    def reference(U, V):
        hidden = np.tanh(x @ U.T)
        J = np.eye(5) * (1 + np.cos(x)[:, None] / 4) + V * (1 - hidden**2)[:, None] @ U / 4
        return np.sum((x + hidden @ V.T / 4 + np.sin(x) / 4) ** 2) / 2 - np.linalg.slogdet(J)[1].sum()

    rng = np.random.default_rng(0)
    x, params = rng.normal(size=(3, 5)), {"U": rng.normal(size=(4, 5)) / 2, "V": rng.normal(size=(5, 4)) / 2}
    assert_agrees(compiled(Flow, backend).gradient(params, x=x), with_slopes(reference, params))


def test_it_is_printed():
    assert "J = " in str(sg.derive(Flow))


def test_a_wrong_jacobian_fails_verification(monkeypatch):
    monkeypatch.setattr(columns, "_merged", lambda terms: dict(list(terms)[:1]))
    with pytest.raises(VerificationError, match="a rewrite"):
        sg.compile(Flow, "numpy")


def test_a_constant_jacobian_is_counted_at_each_step():
    class Linear(sg.Model):
        A, y = sg.param(2, 2), sg.series(2)
        J = sg.output(sg.jacobian(A @ y, y))
        loss = sg.trace(J)

    result = compiled(Linear).forward({"A": np.eye(2)}, y=np.ones((5, 2)))
    assert (result.loss, result.outputs["J"].shape) == (10, (5, 2, 2))


def test_of_a_draw():
    class Random(sg.Model):
        m = sg.param(2)
        z = sg.normal(m, std=0.5)
        loss = sg.sum(sg.jacobian(z**3 + z[::-1], z))

    assert_agrees(estimated(Random, {"m": np.array([1.0, 2])}), {"loss": 18.5, "m": np.array([6.0, 12])})


def test_in_an_sde():
    class Divergence(sg.Model):
        k, x, volume, dW = sg.param(), sg.state(2), sg.state(), sg.wiener(2)
        drift = -k * x + sg.sin(x[::-1])
        x.d = drift * sg.dt + dW
        volume.d = sg.trace(sg.jacobian(drift, x)) * sg.dt
        loss = volume.final

    result = compiled(Divergence).gradient({"k": 0.5}, duration=3, steps=4, samples=16, seed=0)
    np.testing.assert_allclose([result.loss, result.grad["k"]], [-3, -6])


@pytest.mark.parametrize(
    ("f", "says"),
    [
        (lambda w, y: sg.jacobian(y, w), "`sg.jacobian` is not computed from"),
        (lambda w, y: sg.jacobian(w, 2), "`sg.jacobian` cannot differentiate for a constant"),
        (lambda w, y: sg.jacobian(sg.sum_over_time(w * y), w), "`sg.jacobian` differentiates within one step"),
    ],
)
def test_mistakes(f, says):
    with pytest.raises(sg.ModelError, match=says):

        class Mistaken(sg.Model):
            w, y = sg.param(2), sg.series(2)
            loss = sg.sum(f(w, y))

        sg.derive(Mistaken)
