"""What a model's lines mean: shapes, constants, loops and helpers, and time."""

import numpy as np
import pytest
import sympy
from modules import built

import symgrad as sg


def test_shape_and_time_survive_what_sympy_would_cancel(backend):
    class Cancelled(sg.Model):
        a, v, y = sg.param(), sg.param(3), sg.series()
        still_a_series = sg.output(0 * y)
        still_a_vector = sg.output(0 * v + a)
        loss = sg.sum(still_a_vector) + sg.sum(v) + (y - y)

    module, params = built(Cancelled, backend), {"a": 2, "v": np.zeros(3)}
    outputs = module.forward(params, y=np.ones(4)).outputs
    assert (outputs["still_a_series"].tolist(), outputs["still_a_vector"].tolist()) == ([0] * 4, [2] * 3)
    # Each derivative is a constant, which must keep its parameter's shape.
    assert [slope.tolist() for slope in module.gradient(params, y=np.ones(4)).grad.values()] == [12, [4] * 3]


def test_arithmetic_on_a_condition_keeps_its_shape_and_time():
    class Counted(sg.Model):
        v, y = sg.param(3), sg.series()
        positive = v > 0
        loss = sg.sum(positive - positive + 1) + 0 * (y > 0)

    assert built(Counted, "numpy").forward({"v": np.ones(3)}, y=np.ones(4)).loss == 12


def test_a_condition_meets_an_array_entry_by_entry():
    class Masked(sg.Model):
        v, M = sg.param(2), sg.param(2, 2)
        left = sg.output(np.array([3, 4]) * (v > 0))
        product = sg.output(np.array([[1, 2], [3, 4]]) @ (v > 0))
        turned = sg.output(sg.where((M > 0).T, 1, 0))

    outputs = built(Masked, "numpy").forward({"v": [-1, 1], "M": [[0, 1], [0, 0]]}).outputs
    assert [value.tolist() for value in outputs.values()] == [[0, 4], [2, 4], [[0, 0], [1, 0]]]


def test_sympy_results_become_values_and_python_values_stay(backend):
    class Mixed(sg.Model):
        N = sg.size()
        v, u = sg.param(2), sg.param(N)
        count, weights, doubled = 2, [3, 4], 2 * N
        named = sympy.exp(v)
        met = sympy.exp(v) * v
        y = sg.output(sg.concat(named[0], met[1], sg.exp(v)[1], v @ weights, np.array([[1, 2]]) @ v, doubled * u[-1]))

    assert (Mixed.count, Mixed.weights) == (2, [3, 4])
    y = built(Mixed, backend).forward({"v": [0, 1], "u": [1, 1, 5]}).outputs["y"]
    np.testing.assert_allclose(y, [1, np.e, np.e, 4, 2, 30], rtol=1e-15)


def test_arrays_and_sympy_matrices_of_scalars_keep_their_meaning():
    class Scalars(sg.Model):
        N = sg.size()
        a, v, u = sg.param(), sg.param(2), sg.param(N)
        scaled = sg.output(np.array([1, 2]) * sympy.exp(a))
        weighted = sg.output(np.array([1, 2]) * sg.exp(v))
        product = sg.output(sympy.diag(a + 1, sympy.exp(a) + 2) @ v)
        summed = sg.output(sympy.eye(2) + sg.diag(v))
        score = sg.output(sg.sum(u) / np.sqrt(N))

    outputs = built(Scalars, "numpy").forward({"a": 0, "v": [0, 1], "u": np.ones(4)}).outputs
    wanted = {"scaled": [1, 2], "weighted": [1, 2 * np.e], "product": [0, 3], "summed": [[1, 0], [0, 2]], "score": 2}
    for name, value in wanted.items():
        np.testing.assert_allclose(outputs[name], value, rtol=1e-15, strict=False)
        assert outputs[name].shape == np.shape(value)


def test_names_may_be_rebound_in_loops_and_helpers_work(backend):
    def times(value, factor):
        return value * factor

    class Rebound(sg.Model):
        a = sg.param()
        z = 1
        for _ in range(5):
            z = times(z, a)
            z += 1
        loss = z

    result = built(Rebound, backend).gradient({"a": 2})
    assert (result.loss, result.grad["a"]) == (63, 1 + 2 * 2 + 3 * 4 + 4 * 8 + 5 * 16)


def test_equations_are_not_substituted_into_one_another():
    # Substituted, this would have 2**200 terms.
    class Deep(sg.Model):
        a = sg.param()
        z = a
        for _ in range(200):
            z = (sympy.sin(z) + z) / 2
        loss = z

    z, slope = 0.5, 1
    for _ in range(200):
        z, slope = (np.sin(z) + z) / 2, slope * (np.cos(z) + 1) / 2
    result = built(Deep, "numpy").gradient({"a": 0.5})
    assert (result.loss, result.grad["a"]) == pytest.approx((z, slope), rel=1e-12)


def test_two_models_with_the_same_names_keep_their_own_shapes():
    def total_of(length):
        class Total(sg.Model):
            v = sg.param(length)
            loss = sg.sum(sympy.exp(v))

        return Total

    models = {length: total_of(length) for length in (2, 3)}
    assert [built(model, "numpy").forward({"v": np.zeros(n)}).loss for n, model in models.items()] == [2, 3]


class Clock(sg.Model):
    a, y, h = sg.param(), sg.series(), sg.state()
    h.next = h + a * (y - sg.first(y))
    now = sg.output(sg.time)
    seen = sg.output(sg.concat(sg.steps, sg.first(y), sg.sum_over_time(y), sg.mean_over_time(y), sg.max_over_time(y)))
    loss = sg.sum_over_time(a * y) + h.final + sg.max_over_time(h)


Y = np.array([[-1.0, -3, 5, 99], [2, 4, 1, 9]])


def test_time_reductions_respect_lengths(backend):
    outputs = built(Clock, backend).forward({"a": 1}, y=Y, lengths=[2, 4]).outputs
    assert outputs["seen"].tolist() == [[2, -1, -4, -2, -1], [4, 2, 16, 4, 9]]
    assert outputs["now"].tolist() == [[0, 1, 0, 0], [0, 1, 2, 3]]


def test_time_resumes_and_reductions_see_only_the_current_call(backend):
    module = built(Clock, backend)
    state = module.forward({"a": 1}, y=Y, lengths=[2, 4]).state
    outputs = module.forward({"a": 1}, y=Y[:, 1:3], state=state).outputs
    assert outputs["now"].tolist() == [[2, 3], [4, 5]]
    assert outputs["seen"].tolist() == [[2, -3, 2, 1, 5], [2, 4, 5, 2.5, 4]]


def test_terms_after_the_loop_are_counted_once_and_not_at_all_with_no_steps(backend):
    result = built(Clock, backend).gradient({"a": 2}, y=Y[[0, 1, 1]], lengths=[2, 4, 0])
    slope = (-4 - 2 + 0) + (16 + 8 + 2)
    assert (result.loss, result.grad["a"]) == (2 * slope, slope)


def test_steps_or_lengths_give_the_time_where_no_series_does(backend):
    class Growth(sg.Model):
        a, h = sg.param(), sg.state()
        h.init = 1
        h.next = a * h
        loss = h.final

    module = built(Growth, backend)
    assert module.gradient({"a": 2}, steps=5).grad["a"] == 5 * 2**4
    assert module.gradient({"a": 2}, lengths=[1, 3]).grad["a"] == 1 + 3 * 2**2
    with pytest.raises(TypeError, match="steps="):
        module.gradient({"a": 2})


def test_the_loss_is_summed_over_examples_and_the_penalty_added_once(backend):
    class Ridge(sg.Model):
        w, x = sg.param(), sg.data()
        loss = w * x
        penalty = w**2

    result = built(Ridge, backend).gradient({"w": 3}, x=[1, 2, 4])
    assert (result.loss, result.grad["w"]) == (3 * 7 + 9, 7 + 6)


def test_a_model_needs_neither_a_loss_nor_parameters(backend):
    class Delay(sg.Model):
        x, h = sg.series(), sg.state()
        h.next = x
        y = sg.output(h)

    module = built(Delay, backend)
    result, pullback = module.vjp(module.init(), x=[1, 2, 3], wrt="x")
    assert (result.loss, result.outputs["y"].tolist()) == (None, [0, 1, 2])
    assert pullback({"y": [4, 5, 6]})["x"].tolist() == [5, 6, 0]
    with pytest.raises(TypeError, match="no loss"):
        module.gradient({}, x=[1, 2, 3])


def test_a_reduction_of_a_scalar_input_is_that_scalar():
    class Scalars(sg.Model):
        x, y = sg.data(), sg.series()
        z = sg.output(sg.mean(y) + 10 * sg.max(x) + 100 * sg.logsumexp(x) + 1000 * sg.sum(y))

    np.testing.assert_allclose(built(Scalars, "numpy").forward({}, x=2, y=[1, 3]).outputs["z"], [1221, 3223])


def test_a_numbered_term_may_be_left_unread():
    class Spare(sg.Model):
        a = sg.param()
        penalty_2 = a**2
        loss = 3 * a

    assert built(Spare, "numpy").forward({"a": 2}).loss == 6
