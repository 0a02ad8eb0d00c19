"""A float32 sum over a value's own axis is as accurate for a million terms as for a few hundred.

Equal terms are the hard case, since every addition rounds the same way. Unequal ones show a term lost or counted twice.
"""

import numpy as np
import pytest
from modules import built, held_to
from symgrad.templates.support.numpy.sums import matrix_product

import symgrad as sg

TOLERANCE = 1e-5
#: Not a whole number of parts or of vectors.
MANY = 300_007


def terms(*shape, seed=0):
    """0.1, but for a few entries, with the first and the last, that are large enough to be missed."""
    array = np.full(shape, 0.1, np.float32)
    places = [0, -1, *np.random.default_rng(seed).integers(array.size, size=20)]
    array.flat[places] = np.linspace(5, 15, len(places))
    return array.astype(float)


def assert_close(got, want):
    assert set(got) == set(want)
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=TOLERANCE, err_msg=name)


def module_for(model, layout):
    return built(model, "numpy", "float32") if layout == "numpy" else held_to(built(model, "numba", "float32"), layout)


class Reductions(sg.Model):
    N, K = sg.size(), sg.size()
    y, v = sg.series(N, K), sg.series(N)
    columns, whole = sg.output(sg.mean(y, axis=0)), sg.output(sg.sum(y))
    across, repeated = sg.output(sg.sum(y.T, axis=1)), sg.output(sg.sum(v[:, None] * sg.ones(N, K), axis=0))
    dot, product, gram = sg.output(v @ v), sg.output(v @ y), sg.output(y.T @ y)
    first_share = sg.output(sg.softmax(sg.where(y > 1, 0, -y), axis=0)[0])


@pytest.mark.parametrize("layout", ["entries", "rows", "steps", "numpy"])
def test_reductions_and_products_of_each_point(layout):
    y, v = terms(2, MANY // 4, 2), terms(2, MANY // 4, seed=1)
    want = {
        "columns": y.mean(1),
        "whole": y.sum((1, 2)),
        "across": y.sum(1),
        "repeated": np.outer(v.sum(1), [1, 1]),
        "dot": (v * v).sum(1),
        "product": np.einsum("tn,tnk->tk", v, y),
        "gram": y.mT @ y,
        "first_share": np.exp(-y * (y < 1))[:, 0] / np.exp(-y * (y < 1)).sum(1),
    }
    assert_close(module_for(Reductions, layout).forward({}, y=y, v=v).outputs, want)


def test_two_short_axes_can_make_a_long_sum(backend):
    class Whole(sg.Model):
        N = sg.size()
        y = sg.data(N, N)
        whole = sg.output(sg.sum(y))

    y = terms(1000, 1000)
    assert_close(built(Whole, backend, "float32").forward({}, y=y).outputs, {"whole": y.sum()})


def test_a_length_that_is_fixed_in_the_model(backend):
    class Fixed(sg.Model):
        a, b = sg.param(), sg.param(2)
        loss = sg.sum(sg.ones(MANY) * a**2) + sg.sum(sg.ones(MANY, 2) * b**2)

    result = built(Fixed, backend, "float32").gradient({"a": 0.1, "b": [0.3, 0.7]})
    want = {"loss": 0.59 * MANY, "a": 0.2 * MANY, "b": [0.6 * MANY, 1.4 * MANY]}
    assert_close(result.grad | {"loss": result.loss}, want)


class Adjoints(sg.Model):
    N, K = sg.size(), sg.size()
    a, b, table, inner = sg.param(), sg.param(K), sg.param(K), sg.param(K)
    y, v, pick = sg.data(N, K), sg.data(N), sg.data(N, index=K)
    loss = sg.sum(a * v) + sg.sum(b * y) + table[pick] @ v + (inner * v[0])[pick] @ v


@pytest.mark.parametrize("layout", ["entries", "rows", "numpy"])
def test_adjoints_of_broadcasts_and_of_many_picks_of_one_entry(layout):
    y, v = terms(MANY // 4, 2), terms(MANY // 4, seed=1)
    params = {"a": 1, "b": [1, 1], "table": [1, 1], "inner": [1, 1]}
    grad = module_for(Adjoints, layout).gradient(params, y=y, v=v, pick=np.ones(len(v), int)).grad
    assert_close(grad, {"a": v.sum(), "b": y.sum(0), "table": [0, v.sum()], "inner": [0, v[0] * v.sum()]})


def test_a_few_hundred_picks_at_each_of_many_steps():
    class Bag(sg.Model):
        N = sg.size()
        table, pick = sg.param(2), sg.series(N, index=2)
        loss = sg.sum(table[pick]) / 10

    grad = module_for(Bag, "rows").gradient({"table": [1, 1]}, pick=np.ones((200, 500), int)).grad
    assert_close(grad, {"table": [0, 10_000]})


def test_more_ties_than_float32_can_count(backend):
    class Tied(sg.Model):
        a = sg.param(2)
        loss = sg.sum(sg.max(sg.ones(2**24 + 2**20, 2) * a, axis=0))

    assert_close(built(Tied, backend, "float32").gradient({"a": [1, 2]}).grad, {"a": [1, 1]})


class Shared(sg.Model):
    """One product sums along the rows of its matrix and one along the columns, and the second is in a recurrence."""

    N, K = sg.size(), sg.size()
    W, V, x, h = sg.param(K, N), sg.param(N, K), sg.series(N), sg.state(K)
    h.next = (x * (1 + h[0] * 1e-30)) @ V
    by_rows, by_columns = sg.output(W @ x), sg.output(h.next)


@pytest.mark.parametrize("layout", ["entries", pytest.param("team", marks=pytest.mark.slow), "numpy"])
@pytest.mark.parametrize(("batch", "steps", "width"), [(1, 1, 3), (1, 2, 3), (1, 2, 21), (7, 1, 3), (7, 2, 83)])
def test_products_with_a_shared_matrix(layout, batch, steps, width):
    length = MANY if width < 16 else MANY // 8
    W, x = terms(width, length), terms(batch, steps, length, seed=1)
    options = {"lengths": [steps] * batch, "threads": 2 if layout == "team" else 1}
    got = module_for(Shared, layout).forward({"W": W, "V": W.T}, x=x, **options).outputs
    assert_close(got, dict.fromkeys(["by_rows", "by_columns"], x @ W.T))


@pytest.mark.parametrize("inner", [1025, 8704, 8705, 20_001])
def test_numpy_counts_each_part_of_a_large_product_once(inner):
    """On both sides of where the parts are added in float64. Whole numbers leave nothing to rounding."""
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 2, 90, inner)).astype(np.float32)
    out = np.full((2, 90, 90), np.nan, np.float32)
    assert matrix_product(a, b.mT, out) is out
    np.testing.assert_array_equal(out, a.astype(float) @ b.mT)


@pytest.mark.parametrize("shape", [(1, 1), (1, 20), (2, 3), (70, 70)])
def test_numpy_adds_the_gradient_of_a_matrix_over_many_examples(shape):
    class Linear(sg.Model):
        K, D = sg.size(), sg.size()
        W, x, y = sg.param(K, D), sg.data(D), sg.data(K)
        loss = y @ (W @ x)

    y, x = (terms(MANY // shape[0], length, seed=length) for length in shape)
    grad = built(Linear, "numpy", "float32").gradient({"W": np.ones(shape)}, x=x, y=y).grad
    assert_close(grad, {"W": y.T @ x})
