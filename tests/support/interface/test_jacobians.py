"""`jacobian`, `hvp`, `wrt=` for second derivatives, and the tangents that the adapters take."""

import pickle

import numpy as np
import pandas as pd
import pytest
from harness.attending import Causal
from harness.clocked import Relay
from harness.kinds import Integrated, Regression
from harness.problems import Filter, normals, small
from harness.trials import Trial, arguments_of
from modules import built, held_to, imported
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad.generation import complete_module
from symgrad.models.garch import Garch
from symgrad.models.rnn import RNN


def differences(f, point, step=1e-6):
    """For each name, an array with the axes of `f` and then those of that argument."""
    found = {}
    for name, x in point.items():
        units = np.eye(np.size(x)).reshape(-1, *np.shape(x))
        slopes = [(f({name: x + step * unit}) - f({name: x - step * unit})) / (2 * step) for unit in units]
        found[name] = np.stack(slopes, -1).reshape(np.shape(slopes[0]) + np.shape(x))
    return found


def assert_same(got, want, tolerance=1e-7):
    assert list(got) == list(want)
    for name in want:
        assert_allclose(got[name], want[name], tolerance, tolerance, strict=True, err_msg=name)


def in_mode(module, is_reverse):
    module = imported(module.__file__)
    module.COST_OF_A_REVERSED_ROW = -1e30 if is_reverse else 1e30
    return module


def terms_of(problem, changed, lengths):
    label, is_own = problem.inputs["label"], np.arange(problem.steps) < np.array(lengths)[:, None]
    return np.where(is_own, (problem.y(changed, lengths).sum(-1) - label) ** 2, 0)


@pytest.mark.parametrize("route", ["directions", "steps", "forward", "reverse"])
def test_jacobians_and_scores_of_ragged_series(route):
    problem, lengths = small(4, 40), [40, 0, 33, 7]
    is_layout = route in ("directions", "steps")
    module = held_to(built(Filter), route) if is_layout else in_mode(built(Filter, "numpy"), route == "reverse")
    for of, f in {"y": problem.y, "loss": lambda *arguments: terms_of(problem, *arguments)}.items():
        want = differences(lambda changed, f=f: f(changed, lengths), problem.params)
        assert_same(module.jacobian(problem.params, of, **problem.inputs, lengths=lengths), want)
        some = module.jacobian(problem.params, of=of, wrt=["b", "E"], **problem.inputs, lengths=lengths)
        assert_same(some, {name: want[name] for name in "bE"})


@pytest.mark.parametrize("steps", [1, 6], ids=["reverse", "forward"])
def test_jacobians_for_inputs_and_starts(steps):
    problem, module = small(2, steps), built(Filter, "numpy")
    point = {"gain": problem.inputs["gain"], "h": problem.state["h"], "b": problem.params["b"]}
    for of, f in {"y": problem.y, "loss": lambda changed: terms_of(problem, changed, [steps] * 2)}.items():
        got = module.jacobian(problem.params, of, wrt=point, state=problem.state, **problem.inputs)
        assert_same(got, differences(lambda changed, f=f: f(problem.state | changed), point))


@pytest.mark.parametrize("model", [Relay, Causal])
def test_clocks_and_stacks(model):
    module = complete_module(model, "numpy", None, None)
    sizes = dict.fromkeys(module.DESCRIPTION.sizes, 2) | {"batch": 3, "steps": 4, "source": 3, "audio": 5, "threads": 1}
    params, inputs = arguments_of(module.DESCRIPTION, Trial("ragged", sizes, seed=1))
    params = dict(list(params.items())[:2]), params
    for of in module.INTERFACE.outputs:
        want = differences(lambda changed, of=of: module.forward(params[1] | changed, **inputs).outputs[of], params[0])
        for is_reverse in (False, True):
            assert_same(in_mode(module, is_reverse).jacobian(params[1], of, wrt=params[0], **inputs), want)
    rows, scores = (
        module.gradient(params[1], per_example=True, **inputs).grad,
        module.jacobian(params[1], "loss", **inputs),
    )
    assert_same({name: x.sum(1) if module.DESCRIPTION.loss_clock else x for name, x in scores.items()}, rows)


class Dropping(sg.Model):
    W, x = sg.param(2, 9), sg.data(9)
    y = sg.output(sg.tanh(W @ sg.dropout(x, 0.5)))
    loss = sg.sum(y**2)


def test_dropout_has_the_masks_of_its_seed_in_both_modes():
    module, params = built(Dropping, "numpy"), normals(0.3, W=(2, 9))
    inputs = normals(x=(3, 9)) | {"training": True, "seed": 5}
    want = differences(lambda changed: module.forward(changed, **inputs).outputs["y"], params)
    for is_reverse in (False, True):
        assert_same(in_mode(module, is_reverse).jacobian(params, "y", **inputs), want)
    bends = differences(lambda changed: module.gradient(changed, **inputs).grad["W"], params)["W"]
    assert_same(module.hvp(params, params, **inputs), {"W": np.tensordot(bends, params["W"])})


def test_a_loss_after_the_last_step_has_a_score_for_each_example():
    class Last(sg.Model):
        a, x, h = sg.param(), sg.series(), sg.state()
        h.next = a * h + x
        loss, penalty = h.final**2, a**2

    # h.final is a x₀ + x₁.
    scores = built(Last, "numpy").jacobian({"a": 2}, "loss", x=[[1, 1], [3, 0]])
    assert_array_equal(scores["a"], [6, 36])


def test_second_derivatives_in_some_parameters(backend):
    problem, module = small(), built(Filter, backend)
    params, inputs = problem.params, problem.inputs
    whole, f = module.hessian(params, **inputs), module.objective(params, **inputs)
    vector = {name: np.cos(x) for name, x in params.items()}
    flat = np.concatenate([x.ravel() for x in vector.values()])
    assert_same(module.hvp(params, vector, **inputs), f.unpack(whole @ flat), 1e-12)
    for wrt, own in [(("b", "E", "b"), [0, 1, 2, 7, 8]), ("W", [3, 4, 5, 6])]:
        g, block = module.objective(params, wrt=wrt, **inputs), whole[np.ix_(own, own)]
        assert_array_equal(g.x0, f.x0[own])
        assert_allclose(g(g.x0)[1], f(f.x0)[1][own], 1e-12)
        assert_allclose(module.hessian(params, wrt=wrt, **inputs), block, 1e-12)
        assert_allclose(pickle.loads(pickle.dumps(g)).hessian(g.x0), block, 1e-12)
        assert_allclose(g.hvp(g.x0, flat[own]), block @ flat[own], 1e-12)
        bends = module.hvp(params, vector, wrt=wrt, **inputs)
        assert_allclose(np.concatenate([x.ravel() for x in bends.values()]), block @ flat[own], 1e-12)
    moved = g.unpack(g.x0 + 1)
    assert_same(moved, params | {"W": params["W"] + 1}, 0)
    assert_allclose(g.output(g.x0 + 1, "y"), problem.y(moved), 1e-12)
    assert_allclose(g.jacobian(g.x0 + 1, "y"), module.jacobian(moved, "y", **inputs)["W"].reshape(3, 5, 2, 4), 1e-12)


def test_only_the_directions_asked_for_are_followed():
    problem, module, runs = small(), imported(built(Filter, "numpy").__file__), []
    run = module.INTERFACE.run
    module.INTERFACE.run = lambda *arguments: runs.append(1) or run(*arguments)
    module.hessian(problem.params, wrt="b", **problem.inputs)
    assert len(runs) == 2


def test_bounds_are_none_unless_something_is_bounded():
    garch = built(Garch, "numpy")
    assert garch.objective(garch.init(), wrt="mu", y=np.ones(3)).bounds is None
    assert garch.objective(garch.init(), wrt=("beta", "mu"), y=np.ones(3)).bounds == [(None, None), (0, 1)]


def test_a_regression_takes_one_run_for_a_whole_matrix(backend):
    module, params = built(Regression, backend), normals(0.2, w=40, b=())
    x, y = normals(x=(3000, 40))["x"], np.arange(3000.0) % 2
    x[5], y[5] = np.nan, np.nan
    X = np.c_[x, np.ones(3000)]
    p = 1 / (1 + np.exp(-X @ np.r_[params["w"], params["b"]]))
    slopes, seen = (p * (1 - p))[:, None] * X, ~np.isnan(y)
    want = X[seen].T @ slopes[seen] + np.diag([1.0] * 40 + [0])
    assert_allclose(module.hessian(params, x=x, y=y), want, 1e-10, 1e-10)
    assert_allclose(module.hessian(params, wrt="w", x=x, y=y), want[:40, :40], 1e-10, 1e-10)
    assert_allclose(module.jacobian(params, "p", x=x)["w"][seen], slopes[seen, :40], 1e-10)
    assert_allclose(module.jacobian(params, "loss", x=x, y=y)["w"], np.nan_to_num((p - y)[:, None] * x), 1e-10)
    routes = [route for plan in module.INTERFACE.plans.values() for route in plan.launches.values()]
    assert [route.func.__name__ for route in routes if hasattr(route, "func")] == ["_whole_hessian"] * 2


def test_a_module_that_is_only_imported_takes_a_regression_by_columns():
    module, params = built(Regression, "numpy"), normals(0.2, w=40, b=())
    inputs = normals(x=(3000, 40), y=3000)
    assert_allclose(imported(module.__file__).hessian(params, **inputs), module.hessian(params, **inputs), 1e-10, 1e-10)


def test_a_network_derives_forward_mode_on_its_first_use():
    module = built(RNN, "numpy")
    params, inputs = module.init(D=2, H=3, K=2, seed=0), normals(x=(2, 4, 2)) | {"label": np.ones((2, 4), int)}
    assert "pushforward" not in module.DESCRIPTION.entry_points
    scores = module.jacobian(params, "loss", **inputs)
    assert_same({name: x.sum((0, 1)) for name, x in scores.items()}, module.gradient(params, **inputs).grad, 1e-12)


def test_the_tangents_that_the_adapters_take():
    problem, module, lengths = small(), built(Filter, "numpy"), [5, 0, 2]
    point = problem.differentiable() | problem.state
    directions = {name: np.cos(x) for name, x in point.items()}
    cotangents = {"y": normals(y=(3, 5, 2))["y"], "loss": 0.5}

    def arguments(step):
        moved = problem.inputs | {name: x + step * directions[name] for name, x in point.items()}
        params = {name: moved.pop(name) for name in problem.params}
        return params, moved | {"state": {"h": moved.pop("h")}, "lengths": lengths}

    def values(step):
        params, inputs = arguments(step)
        result, pullback = module.vjp(params, wrt=point, **{k: x for k, x in inputs.items() if k != "h"})
        return {"output:y": result.outputs["y"], "final:h": result.state["h"], "loss": result.loss} | pullback(
            cotangents
        )

    params, inputs = arguments(0)
    call = module.INTERFACE.prepare("forward", params, {k: x for k, x in inputs.items() if k != "h"}, point)
    got = module.INTERFACE.pushforward(*call, directions)
    got |= module.INTERFACE.pullback_tangent(*call, {"y": (3, 5, 2), "loss": ()}, cotangents, directions)
    ahead, behind = values(1e-6), values(-1e-6)
    assert_same(got, {key: np.asarray((ahead[key] - behind[key]) / 2e-6) for key in got}, 1e-6)
    assert got.keys() == ahead.keys()


def test_a_generated_module_needs_no_model_for_any_derivative(tmp_path):
    problem, module = small(1, 6), built(Filter, "numpy")
    want = module.jacobian(problem.params, "y", wrt="gain", **problem.inputs)
    standalone = imported(sg.generate(Filter, tmp_path, backend="numpy"))
    assert_same(standalone.jacobian(problem.params, "y", wrt="gain", **problem.inputs), want, 0)
    with pytest.raises(TypeError, match=r"call `sg\.compile` in this process"):
        imported(module.__file__).jacobian(problem.params, "y", wrt="gain", **problem.inputs)


def test_inputs_may_be_called_of_and_vector():
    class Named(sg.Model):
        a, of, vector = sg.param(), sg.data(), sg.data()
        loss = of * vector * a**2

    module = built(Named, "numpy")
    assert module.jacobian({"a": 1}, "loss", of=2, vector=3)["a"] == 12
    assert module.hvp({"a": 1}, {"a": 5}, of=2, vector=3)["a"] == 60


def test_mistakes():
    problem, module = small(), built(Filter, "numpy")
    params, inputs = problem.params, problem.inputs
    unlabelled = {name: x for name, x in inputs.items() if name != "label"}
    labelled = params | {"b": pd.Series(params["b"], ["u", "v"])}
    for call, kind, message in [
        (lambda: module.jacobian(params, "z", **inputs), ValueError, r"of must be one of \['y', 'loss'\]"),
        (lambda: module.jacobian(params, ["y"], **inputs), ValueError, "of must be one of"),
        (lambda: module.jacobian(params, "loss", **unlabelled), TypeError, "needs the input label for its loss"),
        (lambda: module.jacobian(params, "y", wrt="token", **inputs), ValueError, "wrt names 'token'"),
        (lambda: module.hessian(params, wrt="x", **inputs), ValueError, "hessian takes only parameters"),
        (lambda: module.objective(params, wrt="h", **inputs), ValueError, "objective takes only parameters"),
        (lambda: module.hvp(params, {"E": params["E"]}, **inputs), TypeError, "vector must be a dict that holds W"),
        (lambda: module.hvp(params, np.ones(9), **inputs), TypeError, "it is a ndarray"),
        (lambda: module.hvp(params, params | {"b": [1, 2, 3]}, **inputs), ValueError, r"b must have the shape \(2,\)"),
        (lambda: module.hvp(labelled, params | {"b": labelled["b"][::-1]}, **inputs), ValueError, "label"),
    ]:
        with pytest.raises(kind, match=message):
            call()
    assert_same(module.jacobian(params, "y", **unlabelled), module.jacobian(params, "y", **inputs), 0)


def test_draws_have_first_derivatives_in_reverse_mode_alone():
    class Noisy(sg.Model):
        a, x = sg.param(), sg.series()
        z = sg.normal(0, std=1, per_step=True)
        y = sg.output(sg.sin(a * z) + x)
        loss = y**2

    module, params, inputs = built(Noisy, "numpy"), {"a": 0.7}, {"x": np.ones((2, 3)), "samples": 2, "seed": 0}
    want = differences(lambda changed: module.forward(changed, **inputs).outputs["y"], params)
    assert_same(module.jacobian(params, "y", **inputs), want)
    with pytest.raises(TypeError, match="is sampled, so it has no scores for each step"):
        module.jacobian(params, "loss", **inputs)
    integrated = built(Integrated, "numpy")
    params, inputs = arguments_of(integrated.DESCRIPTION, Trial("", {"D": 2, "batch": 1, "threads": 1}))
    with pytest.raises(TypeError, match="by quadrature, so it has no hessian"):
        (f := integrated.objective(params, **inputs)).hessian(f.x0)
