"""The derivation prints views, scatters and reductions of any rank so that they can be read, and are true."""

import pytest
from language.test_views import VIEWS
from latex2mathml.converter import convert
from printed_lines import assert_the_text_computes_the_gradient
from random_models import model_of

import symgrad as sg

DECLARED = ["N, M = sg.size(), sg.size()", "A, B, s = sg.param(N, 3, M), sg.param(N, M), sg.param()"]
DECLARED += ["k, ks = sg.data(index=3), sg.data(2, 2, index=3)"]
OTHERS = ["A[:, k] * A[:, ks][:, 0, 1]", "A[:, None, :, ::-1][1:, :, 0]", "sg.einsum('nii->in', A[:, :, :3])"]
OTHERS += ["A[0, 1:3] * [[1], [2]] * [[[1]], [[3]]]", "B[:1, :1] * sg.stack([s, 2 * s])[:, None]", "B[:, None, None]"]


def lines_of(view):
    model = model_of([*DECLARED, f"y = {view}", "loss = sg.sum(sg.sin(y))"])
    return model, [line.strip() for line in sg.derive(model).summary_lines()]


@pytest.mark.parametrize("part", range(4))
def test_the_text_computes_the_gradient(part):
    views = [*VIEWS, *OTHERS][part::4]
    lines = [f"y{k} = {view}" for k, view in enumerate(views)]
    loss = " + ".join(f"sg.sum(sg.sin(y{k}))" for k in range(len(views)))
    model = model_of([*DECLARED, *lines, f"loss = {loss}"])
    assert assert_the_text_computes_the_gradient(model) == 4
    assert "\\" not in convert(sg.derive(model)._repr_latex_().strip("$"))


READS = {
    "A[::2, -1, 1:]": ["y = A[::2, 2, 1:M]"],
    "A[:, ::-2]": ["y = A[:, ::−2]", "∂L/∂A = scatter(δy into zeros(N, 3, M)[:, ::−2])"],
    "A.transpose(2, 0, 1)": ["y = transpose(A, 2, 0, 1)", "∂L/∂A = transpose(δy, 1, 2, 0)"],
    "sg.min(A, axis=(0, 2))": ["y = min(A, axis=(0, 2))"],
    "sg.norm(A, axis=1)": ["y = norm(A, axis=1)"],
    "sg.cumsum(A, 1)": ["y = cumsum(A, axis=1)", "∂L/∂A = reverse_cumsum(δy, axis=1)"],
    "sg.pad(B, 1)": ["y = scatter(B into zeros(N + 2, M + 2)[1:N + 1, 1:M + 1])"],
    "sg.einsum('nii->ni', sg.stack([B[:2, :2]] * 3))": ["y = array(concat("],
}


@pytest.mark.parametrize("view", READS)
def test_it_reads_as_one_would_write_it(view):
    lines = lines_of(view)[1]
    assert all(any(line.startswith(wanted) for line in lines) for wanted in READS[view]), lines
