"""Each function and option of a generated module, in each layout and back end, against plain NumPy."""

import functools

import numpy as np
import pytest
from harness.problems import LAYOUTS, SERIES, normals
from harness.references import assert_all_close, assert_close, assert_is_gradient, assert_same_result
from modules import built, held_to


def test_forward(module, problem):
    result = module.forward(problem.params, **problem.inputs)
    assert_close(result.loss, problem.loss({}))
    assert_all_close(result.outputs, {"y": problem.y({})})
    assert_all_close(result.state, problem.final({}))


def test_forward_has_no_loss_without_the_inputs_that_only_it_needs(module, problem):
    result = module.forward(problem.params, **{k: v for k, v in problem.inputs.items() if k != "label"})
    assert result.loss is None
    assert_close(result.outputs["y"], problem.y({}))


def test_gradient_is_for_the_parameters_by_default(module, problem):
    result = module.gradient(problem.params | {"of_another_model": "ignored"}, **problem.inputs)
    assert_close(result.loss, problem.loss({}))
    assert_is_gradient(result.grad, problem.loss, problem.params)
    assert_all_close(result.state, problem.final({}))
    assert not result.outputs


def test_wrt_inputs_and_a_given_state(module, problem):
    values = problem.differentiable() | problem.state
    result = module.gradient(problem.params, **problem.inputs, state=problem.state, wrt=tuple(values))
    assert_close(result.loss, problem.loss(values))
    assert_is_gradient(result.grad, problem.loss, values)


@pytest.mark.parametrize("wrt", ["gain", ["W"], ()])
def test_wrt_gives_only_what_it_names(module, problem, wrt):
    values = {name: problem.differentiable()[name] for name in ([wrt] if isinstance(wrt, str) else wrt)}
    assert_is_gradient(module.gradient(problem.params, **problem.inputs, wrt=wrt).grad, problem.loss, values)


@pytest.mark.parametrize("ragged", [False, True])
def test_inputs_without_a_batch_axis_are_shared(module, problem, ragged):
    lengths = problem.lengths() if ragged else None
    shared, state = {"x": problem.inputs["x"][0], "gain": 0.7}, {"h": problem.state["h"][0]}
    values = problem.params | shared | state
    result = module.gradient(problem.params, **problem.inputs | shared, state=state, wrt=values, lengths=lengths)
    assert_is_gradient(result.grad, functools.partial(problem.loss, lengths=lengths), values)


def test_results_have_no_batch_axis_if_no_input_has(backend, layout):
    problem = LAYOUTS[layout](batch=1)
    result = built(problem.model, backend).forward(problem.params, **{k: v[0] for k, v in problem.inputs.items()})
    assert_close(result.outputs["y"], problem.y({})[0])
    assert_all_close(result.state, {name: value[0] for name, value in problem.final({}).items()})


def test_state_streams(module, problem):
    state, parts = problem.state, []
    for cut in (np.s_[:, :2], np.s_[:, 2:2], np.s_[:, 2:]):
        inputs = problem.inputs | {name: problem.inputs[name][cut] for name in SERIES}
        result = module.forward(problem.params, **inputs, state=state)
        state = result.state
        parts.append(result.outputs["y"])
    assert_close(np.concatenate(parts, axis=1), problem.y(problem.state))
    assert_all_close(state, problem.final(problem.state))


def test_lengths_with_zeros_never_read_later_steps(module, problem):
    lengths, values = problem.lengths(), problem.differentiable()
    beyond, spoiled = np.arange(problem.steps) >= lengths[:, None], {k: v.copy() for k, v in problem.inputs.items()}
    for name in SERIES:
        spoiled[name][beyond] = np.nan if spoiled[name].dtype == float else -(2**40)
    result = module.gradient(problem.params, **spoiled, lengths=lengths, wrt=values)
    assert_close(result.loss, problem.loss({}, lengths))
    assert_is_gradient(result.grad, functools.partial(problem.loss, lengths=lengths), values)
    assert_all_close(result.state, problem.final({}, lengths))
    y = module.forward(problem.params, **spoiled, lengths=lengths).outputs["y"]
    assert_close(y, problem.y({}, lengths))
    assert not y[beyond].any()
    assert not result.grad["x"][beyond].any()


def test_per_example_keeps_a_batch_axis_and_leaves_the_penalty_out(module, problem):
    lengths = problem.lengths()
    result = module.gradient(problem.params, **problem.inputs, lengths=lengths, per_example=True)
    assert_close(result.loss, problem.loss({}, lengths))
    for row in range(3):
        own = {name: grad[row] for name, grad in result.grad.items()}
        assert_is_gradient(own, lambda v, row=row: list(problem.by_example(v, lengths))[row][0], problem.params)


@pytest.mark.parametrize("keys", [("y", "loss"), ("y",), ("loss",), ()])
def test_vjp_takes_a_missing_key_as_zero(module, problem, keys):
    values, y = problem.differentiable(), problem.y({})
    given = {"y": normals(y=y.shape)["y"], "loss": -1.5}
    result, pullback = module.vjp(problem.params, **problem.inputs, wrt=values)
    assert_close(result.outputs["y"], y)
    grad = pullback({key: given[key] for key in keys})
    assert_is_gradient(grad, lambda v: sum(np.sum(given[key] * getattr(problem, key)(v)) for key in keys), values)


def test_pullback_is_unmoved_by_later_changes_to_the_arguments(module, problem):
    _, pullback = module.vjp(problem.params, **problem.inputs)
    before = pullback({"loss": 1.0})
    problem.params["W"] += 1
    problem.inputs["x"] += 1
    assert_all_close(pullback({"loss": 1.0}), before, 0)


def test_hessian_is_the_slope_of_the_gradient_in_the_order_declared(module, problem):
    f = module.objective(problem.params, **problem.inputs)
    hessian, step = module.hessian(problem.params, **problem.inputs), normals(1e-6, v=len(f.x0))["v"]
    assert_close(hessian, hessian.T)
    assert_close(hessian @ step, (f(f.x0 + step)[1] - f(f.x0 - step)[1]) / 2, 1e-7)


def test_objective_flattens_in_the_order_declared(module, problem):
    f = module.objective(dict(reversed(problem.params.items())), **problem.inputs)
    assert_close(f.x0, np.concatenate([value.ravel() for value in problem.params.values()]), 0)
    loss, flat = f(f.x0 / 2)
    halved = {name: value / 2 for name, value in problem.params.items()}
    assert_close(loss, problem.loss(halved))
    assert_is_gradient(f.unpack(flat), problem.loss, halved)
    assert not np.shares_memory(flat, f(f.x0)[1])


@pytest.mark.parametrize("empty", [{"batch": 0}, {"steps": 0}])
def test_no_examples_or_no_steps_leave_only_the_penalty(backend, layout, empty):
    problem = LAYOUTS[layout](**empty)
    module, values = held_to(built(problem.model, backend), layout), problem.differentiable()
    result, W = module.gradient(problem.params, **problem.inputs, wrt=values), problem.params["W"]
    assert_close(result.loss, np.sum(W**2) / 10)
    assert_all_close(result.grad, {name: 0 * value for name, value in values.items()} | {"W": W / 5})
    assert module.forward(problem.params, **problem.inputs).outputs["y"].shape[:2] == (problem.batch, problem.steps)


def test_results_are_fresh_and_arguments_unchanged(module, problem):
    given = [*problem.params.values(), *problem.inputs.values(), *problem.state.values()]
    copies, returned = [array.copy() for array in given], []
    for _ in range(2):
        for function in (module.forward, functools.partial(module.gradient, wrt=("W", "b", "x", "h"))):
            result = function(problem.params, **problem.inputs, state=problem.state)
            returned += [*(result.grad or result.outputs).values(), *result.state.values()]
    for position, array in enumerate(returned):
        assert array.flags.writeable
        assert not any(np.shares_memory(array, other) for other in given + returned[:position])
    assert all(map(np.array_equal, given, copies))


def test_float32_computes_and_returns_float32(module, problem, backend):
    arguments = {**problem.inputs, "wrt": problem.differentiable()}
    result = built(problem.model, backend, "float32").gradient(problem.params, **arguments)
    assert_same_result(result, module.gradient(problem.params, **arguments), 2e-5)
    assert {array.dtype.name for array in [*result.grad.values(), result.state["h"]]} == {"float32"}
