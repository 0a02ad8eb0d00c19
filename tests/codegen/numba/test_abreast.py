"""Which work leaves the wide layout's loops over points. The tests between guard pages compare the numbers."""

import inspect
import re

import numpy as np
import pytest
from harness.kinds import Cohort, Frailty, Posterior, Regression, Timeless
from modules import built, held_to

import symgrad as sg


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
    assert [loop.split("(")[0].split()[-1] for loop in wanted] == ["multiply_table", "group.abreast", "add_table"]


def test_functions_go_abreast_and_lookups_in_turn():
    for loop in loops_of(Frailty):
        is_abreast = loop.startswith("for p in group.abreast")
        assert not any(word in loop for word in (["effect["] if is_abreast else ["tanh(", "exp(", "log1p(", "sin("]))


def test_a_lookup_is_made_once_and_its_arithmetic_goes_abreast():
    class Items(sg.Model):
        P, Q = sg.size(), sg.size()
        ability, slope = sg.param(P), sg.param(Q)
        person, item, y = sg.data(index=P), sg.data(index=Q), sg.data()
        z = slope[item] * ability[person]
        loss = sg.softplus(z) - y * z

    loops = [re.sub(r"with kernel.wanted.*", "", loop, flags=re.S) for loop in loops_of(Items)]
    lookups, arithmetic, sums = filter(None, loops)
    assert lookups.count("[p, item[p]]") == 1
    assert "*" not in lookups + sums
    assert arithmetic.count("exp(") == 1


def test_rows_of_data_with_no_weight_are_summed_too():
    class Linear(sg.Model):
        w, x = sg.param(70), sg.data(70)
        loss = w @ x

    assert any("group.again()" in loop for loop in loops_of(Linear))


def test_a_matrix_of_data_is_read_in_place_both_ways():
    assert "".join(loops_of(Cohort)).count(".set(p, ") == 4


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_long_matrix_of_data_gives_the_same_bits_with_any_team(dtype):
    random, module = np.random.default_rng(0), built(Cohort, dtype=dtype)
    params = {"w": random.normal(size=37) / 9, "v": random.normal(size=9001) / 99}
    data = {"X": random.normal(size=(9001, 37)).astype(dtype), "died": random.random(9001).astype(dtype)}
    alone, together = (module.gradient(params, **data, threads=threads) for threads in (1, 2))
    for name, want in built(Cohort, "numpy").gradient(params, **data).grad.items():
        np.testing.assert_array_equal(together.grad[name], alone.grad[name])
        np.testing.assert_allclose(alone.grad[name], want, atol=300 * np.finfo(dtype).eps * abs(want).max())


def test_a_row_with_no_weight_adds_nothing_though_its_data_are_infinite():
    x, y = np.arange(60.0).reshape(20, 3) / 60, np.ones(20)
    x[7, 1], y[7], params = np.inf, np.nan, {"w": np.ones(3), "b": 0.0}
    assert "masked=True" in loops_of(Regression)[-1]
    found = held_to(built(Regression), "entries").gradient(params, x=x, y=y).grad["w"]
    np.testing.assert_allclose(found, built(Regression).gradient(params, x=np.delete(x, 7, 0), y=np.ones(19)).grad["w"])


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
