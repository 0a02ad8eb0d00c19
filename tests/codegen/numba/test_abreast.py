"""Which work leaves the wide layout's loops over points. The tests between guard pages compare the numbers."""

import inspect

import numpy as np
import pytest
from harness.kinds import Frailty, Posterior, Regression, Timeless
from modules import built, held_to


def loops_of(model):
    """The lines of the gradient's kernel under each heading in its loop over groups."""
    text = inspect.getsource(built(model).gradient_wide).partition("kernel.groups():\n")[2].partition("\n\n")[0]
    loops = []
    for line in text.splitlines():
        if line[8] != " ":
            loops.append("")
        loops[-1] += line.strip() + "\n"
    return loops


def test_a_regression_takes_no_row_by_itself():
    wanted = [loop for loop in loops_of(Regression) if not loop.startswith("with kernel.wanted")]
    assert [loop.split("(")[0].split()[-1] for loop in wanted] == ["multiply_table", "group.abreast", "kernel.along"]


def test_functions_go_abreast_and_lookups_in_turn():
    for loop in loops_of(Frailty):
        is_abreast = loop.startswith("for p in group.abreast")
        assert not any(word in loop for word in (["effect["] if is_abreast else ["tanh(", "exp(", "log1p(", "sin("]))


def test_a_point_keeps_its_own_vectors_within_one_loop():
    (softmax,) = [loop for loop in loops_of(Timeless) if "exp(" in loop]
    assert "1.0 /" in softmax


def test_samples_share_their_products_with_data():
    assert sum(loop.startswith("multiply_samples") for loop in loops_of(Posterior)) == 2


@pytest.mark.parametrize("layout", ["entries", "rows"])
def test_a_sum_over_many_rows_keeps_its_digits(layout):
    rows, module = 1_000_000, held_to(built(Regression, dtype="float32"), layout)
    x, y = np.full((rows, 3), 0.1, "float32"), np.full(rows, 0.2, "float32")
    result = module.gradient({"w": np.zeros(3), "b": 0.0}, x=x, y=y, threads=1)
    np.testing.assert_allclose(result.grad["w"], 0.03 * rows, rtol=3e-6)
    np.testing.assert_allclose([result.loss, result.grad["b"]], [np.log(2) * rows, 0.3 * rows], rtol=3e-6)
