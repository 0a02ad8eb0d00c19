"""`@` on stacks, einsum, kron, trace, cross and conv: their meaning, their order of work and their refusals."""

import numpy as np
import pytest
from modules import built
from printed_lines import assert_the_text_computes_the_gradient

import symgrad as sg
from symgrad.ir import STATE, Level, topological_order
from symgrad.ir.operations import product

SHAPES = {"A": (2, 3, 3), "B": (3, 4), "C": (2, 1, 4, 3), "u": (3,), "v": (1, 3), "s": ()}
LIKE_NUMPY = [
    *("A @ u", "u @ A", "A @ B", "B.T @ A", "C @ A", "A @ A", "v[None] @ A", "(A @ u[:, None])[..., 0]"),
    *("m.einsum('nii', A)", "m.einsum('nii->in', A)", "m.einsum('ba', B)", "m.einsum('aB,Bc', A[0], B)"),
    *("m.einsum('b,A', u, B[0])", "m.einsum(' ...j , ...j -> ... ', C, u)", "m.einsum('...ij,...jk', C, A)"),
    *("m.einsum('i...,i', B, u)", "m.einsum('ij,ij->j', v, A[0])", "m.einsum('ij,ik->jk', v, B)"),
    *("m.einsum(',i->i', s, u)", "m.einsum('', s)", "m.einsum('i,nij,jk,k->n', u, A, B, B[0])"),
    *("m.einsum('nij,mkl->li', A, A)", "m.einsum('ii,ij->j', v[:, :1], B)", "m.einsum('i,i', u, [1, 2, 3])"),
    "m.einsum('ab,bc,cd,de,ef,fg,gh,hi,ij,j', *[A[0], A[1]] * 4, A[0], u)",
    *("m.kron(B, A)", "m.kron(u, B)", "m.kron(s, u)", "m.kron(C, C[0])"),
    *("m.trace(B)", "m.trace(B, 2)", "m.trace(B, -3)", "m.trace(A)", "m.trace(A, axis1=-2, axis2=-1)"),
    *("m.cross(u, A)", "m.cross(C, v)", "m.cross(u, [0, 0, 1])"),
]


def test_products_mean_what_numpy_means():
    class Products(sg.Model):
        A, B, C, u, v, s = (sg.param(*shape) for shape in SHAPES.values())
        for n, code in enumerate(LIKE_NUMPY):
            vars()[f"y{n}"] = sg.output(eval(code, {"m": sg}, {"A": A, "B": B, "C": C, "u": u, "v": v, "s": s}))

    rng = np.random.default_rng(0)
    params = {name: rng.normal(size=shape) for name, shape in SHAPES.items()}
    outputs = built(Products, "numpy").forward(params).outputs
    for n, code in enumerate(LIKE_NUMPY):
        np.testing.assert_allclose(
            outputs[f"y{n}"], eval(code, {"m": np}, params), 1e-12, 1e-12, err_msg=code, strict=True
        )


def contractions(model):
    nodes = topological_order([model.__specification__.equations.results["loss"]])
    return [node for node in nodes if node.op is product]


def test_an_einsum_multiplies_first_what_no_state_delays():
    class Read(sg.Model):
        N, K = sg.size(), sg.size()
        Q, x, S = sg.param(N, K, K), sg.series(K), sg.state(N, K, K)
        S.next = sg.tanh(S + Q)
        loss = sg.sum(sg.einsum("nij,njd,d->ni", S, Q, x))

    assert [any(x.op is STATE for x in node.operands) for node in contractions(Read)] == [False, True]


@pytest.mark.parametrize(("rank", "levels"), [(40, [Level.CALL, Level.ROW]), (2, [Level.ROW, Level.ROW])])
def test_an_einsum_multiplies_shared_factors_once_unless_that_makes_more_work(rank, levels):
    class Chain(sg.Model):
        U, V, x = sg.param(40, rank), sg.param(rank, 40), sg.data(40)
        loss = sg.sum(sg.einsum("k,ij,jk->i", x, U, V))

    assert [node.level for node in contractions(Chain)] == levels


MISTAKES = {
    "A @ B.T": ["inner", "(2, 3, 3)", "(4, 3)"],
    "A @ sg.ones(5, 3, 3)": ["broadcast", "(2, 3, 3)", "(5, 3, 3)"],
    "sg.einsum('nij,jk', A, B.T)": ["index j", "(2, 3, 3)", "(4, 3)"],
    "sg.einsum('...i,...i', A, B.T)": ["`...`", "(2, 3, 3)", "(4, 3)"],
    "sg.einsum('ij,jk', A, B)": ["'ij'", "(2, 3, 3)", "(3, 4)"],
    "sg.einsum('ijkl...', A)": ["'ijkl...'", "(2, 3, 3)"],
    "sg.einsum('ii', B)": ["diagonal", "(3, 4)"],
    "sg.einsum('ij->k', B)": ["k only in its result"],
    "sg.einsum('ij->ii', B)": ["i twice"],
    "sg.einsum('...i->i', B)": ["leaves `...` out"],
    "sg.einsum('i,j', u)": ["for 2, and not 1"],
    "sg.einsum('i1', B)": ["'i1'", "letters"],
    "sg.einsum('i..j', B)": ["'i..j'"],
    "sg.einsum('ij->i->', B)": ["'i->'"],
    "sg.einsum(B, [0, 1])": ["a string"],
    "sg.trace(u)": ["two different axes", "(3,)"],
    "sg.trace(B, 0.5)": ["diagonal"],
    "sg.trace(sg.ones(N, 3))": ["shorter", "(N, 3)"],
    "sg.cross(B, u)": ["(3, 4)", "(3,)"],
    "sg.conv(u, A)": ["(3,)", "(2, 3, 3)", "x[None]"],
    "sg.conv(B.T, A)": ["channels", "(4, 3)", "(2, 3, 3)"],
    "sg.conv(B[:, :2], A)": ["larger", "(3, 2)", "(2, 3, 3)"],
    "sg.conv(B, A, stride=0)": ["stride 0"],
    "sg.conv(B, A, stride=(1, 1))": ["stride (1, 1)"],
    "sg.conv(B, A, padding=-1)": ["padding -1"],
    "sg.conv(B, A, padding='full')": ["'full'", '"same"'],
    "sg.conv(B, A, 2, 'same')": ["stride of 1"],
    **{f"np.{name}(B, B)": [f"sg.{name}("] for name in ("kron", "cross")},
    "np.trace(B)": ["sg.trace("],
    "np.einsum('ij', B)": ["sg.einsum("],
}


@pytest.mark.parametrize("code", MISTAKES)
def test_a_mistake_names_its_line_and_the_shapes(code):
    with pytest.raises(sg.ModelError) as refusal:

        class Wrong(sg.Model):
            N, A, B, u = sg.size(), sg.param(2, 3, 3), sg.param(3, 4), sg.param(3)
            wrong = eval(code)

    assert refusal.value.source.file == "<string>"
    for words in MISTAKES[code]:
        assert words in str(refusal.value)


@pytest.mark.parametrize("stride", [1, 3])
def test_a_picture_that_is_smaller_than_the_kernel_is_refused_at_the_call(stride):
    class Filter(sg.Model):
        L = sg.size()
        kernel, x = sg.param(1, 1, 4), sg.data(1, L)
        loss = sg.sum(sg.conv(x, kernel, stride))

    module, params = built(Filter, "numpy"), {"kernel": np.ones((1, 1, 4))}
    assert module.gradient(params, x=np.ones((1, 4))).loss == 4
    with pytest.raises(ValueError, match="L"):
        module.gradient(params, x=np.ones((1, 3)))


@pytest.mark.parametrize("rows", [2, 20])
def test_the_logarithm_of_a_stack_times_exponentials_stays_finite(rows):
    class Mixed(sg.Model):
        A, v = sg.param(2, rows, 3), sg.param(2, 3)
        loss = sg.sum(sg.log(sg.einsum("nij,nj->in", A, sg.exp(v))))

    result = built(Mixed, "numpy").gradient({"A": np.ones((2, rows, 3)), "v": [[2000] * 3, [-900] * 3]})
    np.testing.assert_allclose(result.loss, rows * (1100 + 2 * np.log(3)))
    np.testing.assert_allclose(result.grad["v"], np.full((2, 3), rows / 3))


def test_the_derivation_computes_the_gradient():
    class Printed(sg.Model):
        A, B, R, x = sg.param(2, 2, 3, 2), sg.param(3, 2, 2), sg.param(3, 2, 2), sg.data(2, 5, 4)
        picture = sg.tanh(sg.conv(x, A, stride=(2, 1), padding=1))
        line = sg.conv(picture.reshape(2, -1), B, stride=3)
        loss = sg.sum(sg.sin(sg.einsum("nij,nk->jk", R @ B, line)))

    text = str(sg.derive(Printed))
    assert "conv(x, A, stride=(2, 1), padding=1)" in text
    assert 'einsum("' in text
    assert assert_the_text_computes_the_gradient(Printed) >= 4
