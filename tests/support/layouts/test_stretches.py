"""Stretches of one series, run side by side, give what the plain loop gives, however the recurrence behaves."""

import functools

import numpy as np
import pytest
from modules import built, held_to
from staged_kernels import register_lanes
from symgrad.templates.support.layouts import joins
from symgrad.templates.support.staging.compiling import compile_staged
from symgrad.templates.support.staging.values import INT64, staged
from sympy import sin, tanh

import symgrad as sg
from symgrad.calculus.analysis.affine import affine_step
from symgrad.ir import STATE
from symgrad.models.garch import Garch
from symgrad.proofs.library.stretches import Chaining, affine_stretches

STEPS = 9001


class Linear(sg.Model):
    A, x, weight = sg.param(2, 2), sg.series(2), sg.series(2)
    h = sg.state(2)
    h.next = A @ h + x
    path = sg.output(h.next)
    loss = sg.sum(weight * h.next)


class Varying(sg.Model):
    a, x, gain = sg.param(), sg.series(), sg.series()
    h = sg.state()
    h.next = a * gain * h + x
    path = sg.output(h.next)
    loss = h.next


class Logistic(sg.Model):
    r = sg.param()
    h = sg.state()
    h.init = 0.3
    h.next = r * h * (1 - h)
    path = sg.output(h)
    loss = h


@functools.cache
def both(model, dtype="float64"):
    return [held_to(built(model, dtype=dtype), layout) for layout in ("stretches", "steps")]


def plain_loop(A, x, start):
    """In extended precision, where the platform has it."""
    A, h, path = np.longdouble(A), np.longdouble(start), []
    for own in x:
        path.append(h := A @ h + own)
    return np.array(path)


def local_error(found, exact):
    """The worst of each entry's errors, relative to its largest value in the same 50 steps."""
    gaps, sizes = (np.abs(x[: len(x) // 50 * 50]).reshape(-1, 50, 2).max(1) for x in (found - exact, exact))
    return float((gaps / (sizes + np.finfo(found.dtype).tiny * 1e9)).max())


def rotation(radius, angle=0.3):
    return radius * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


STEP = np.arange(STEPS)[:, None]
#: The matrix, the scale of the inputs, and the first state.
RECURRENCES = {
    "forgets soon": (rotation(0.6), 1, 0),
    "forgets slowly": (rotation(0.995), 1, 0),
    "undamped": (rotation(1), 1, 0),
    "a double integrator": ([[1, 1], [0, 1]], 1, 0),
    "unstable": (rotation(1.004), 1, 0),
    "a saddle": ([[1.003, 0], [1, 0.5]], 1, 0),
    "far from normal": ([[0.999, 1e6], [0, 0.998]], 1, 0),
    "units far apart": (rotation(0.999) * [[1, 1e12], [1e-12, 1]], [1e6, 1e-6], 0),
    "a slow and tiny state beside a fast one": ([[0.5, 0], [0, 0.9999]], [1, 1e-20], 0),
    "a burst, and then silence": (rotation(0.99), np.where(STEP < 1100, 1e15, 1e-15), 0),
    "a fast decay from a huge start": (rotation(0.9), 1e-30, 1e30),
    "a free decay": (rotation(0.995), 0, 1),
    "a matrix that overflows, on a state of 0": ([[8, 0], [0, 0.9999]], [0, 1], 0),
}


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", RECURRENCES)
def test_no_accuracy_is_lost(name, dtype):
    (A, scale, start), rng = RECURRENCES[name], np.random.default_rng(0)
    A, start = np.array(A, dtype), np.full(2, start, dtype)
    x, weight = ((rng.normal(size=(STEPS, 2)) * own).astype(dtype) for own in (scale, np.sign(scale)))
    exact = [plain_loop(A, x, start), plain_loop(A.T, weight[::-1], start * 0)[::-1]]
    errors = []
    for module in both(Linear, dtype):
        given = {"x": x, "weight": weight, "state": {"h": start}}
        forward, backward = module.forward({"A": A}, **given), module.gradient({"A": A}, **given, wrt="x")
        np.testing.assert_array_equal(forward.state["h"], forward.outputs["path"][-1])
        errors.append(list(map(local_error, (forward.outputs["path"], backward.grad["x"]), exact)))
    assert (np.array(errors[0]) <= 4 * np.array(errors[1]) + 16 * np.finfo(dtype).eps).all(), errors


def paths(model, params, **inputs):
    return [module.forward(params, **inputs).outputs["path"] for module in both(model)]


@pytest.mark.slow
def test_a_chaotic_map_has_the_same_bits():
    np.testing.assert_array_equal(*paths(Logistic, {"r": 3.9}, steps=STEPS))


@pytest.mark.parametrize("a", [1.03, 2.0, 1e200])
def test_an_unstable_fixed_point_stays(a):
    """The least error in a start would grow without bound."""
    found, plain = paths(Varying, {"a": a}, x=np.full(STEPS, 1 - a), gain=np.ones(STEPS), state={"h": 1.0})
    np.testing.assert_array_equal(found, plain)


def test_a_memory_that_the_trials_miss_is_kept():
    """A count of rare events stands still in the trials, as if it had forgotten its start."""
    events = np.isin(np.arange(STEPS), [3, 5000])
    found, _ = paths(Varying, {"a": 1.0}, x=events, gain=np.ones(STEPS))
    np.testing.assert_array_equal(found, np.cumsum(events))


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_what_is_not_finite_lasts_as_it_would(poison):
    x = np.ones(STEPS)
    x[1500] = poison
    found, plain = paths(Varying, {"a": 0.5}, x=x, gain=np.ones(STEPS))
    np.testing.assert_array_equal(found, plain)
    assert np.isfinite(found).sum() == 1500


@pytest.mark.parametrize("beta", [0.8, 0.999])
def test_a_run_that_is_repeated_counts_once_and_ragged_rows_end_where_they_should(beta):
    y, lengths = np.random.default_rng(0).normal(size=(5, STEPS)), [STEPS, 2049, 33, 1, 0]
    params = {"mu": 0.1, "omega": 0.05, "alpha": 0.1, "beta": beta}
    y[0, :100] *= 1e100
    found, plain = (module.gradient(params, y=y, lengths=lengths) for module in both(Garch))
    for own, other in ((found.grad, plain.grad), (found.state, plain.state), ({"": found.loss}, {"": plain.loss})):
        for name in own:
            np.testing.assert_allclose(own[name], other[name], rtol=1e-12)


def test_long_series_take_the_layout_and_others_do_not():
    def layout(*shape, **options):
        module = built(Garch)
        return module.INTERFACE.prepare("gradient", module.init(), {"y": np.ones(shape), **options})[0].across

    assert [layout(10_000), layout(500), layout(64, 10_000)] == ["stretches", "steps", "rows"]


@functools.cache
def chooser():
    def body(pointers, *_):
        joins.choose_run(*pointers)
        return staged(0, INT64)

    with open(joins.__file__, encoding="utf-8") as source:
        return compile_staged(body, ["float64", "int64"], "choose_run", source.read())


def runs_chosen(step, kind, blocks=40):
    """The search, on a recurrence of one entry that NumPy runs."""
    lanes, runs = register_lanes("float64"), []
    x = np.random.default_rng(0).normal(size=(blocks, 256 // lanes, lanes))
    tables, progress = np.ones((8, lanes)), np.zeros(joins.MATRIX_KIND + 1, np.int64)
    progress[joins.STRETCH_BLOCKS :] = blocks, lanes - 1, 1, 1, joins.KINDS_OF_MATRIX[kind]
    while not chooser()((tables.ravel(), progress), 0, 0) and progress[joins.LATEST_RUN] != joins.ALL_MET:
        runs.append(progress[joins.LATEST_RUN])
        own = x[blocks - progress[joins.BLOCKS_TO_RUN] :].reshape(-1, lanes)
        tables[joins.ENDS] = functools.reduce(step, own, tables[joins.STARTS])
    assert tables[joins.STARTS, 0] == pytest.approx(functools.reduce(step, x.transpose(2, 0, 1).ravel(), 1.0), 1e-12)
    return runs[2:]


@pytest.mark.skipif(register_lanes("float64") < 4, reason="two lanes have nothing to chain")
def test_each_kind_of_recurrence_takes_its_own_route():
    rounds = [joins.NEW_ROUND] * (register_lanes("float64") - 1)
    assert runs_chosen(lambda h, x: np.tanh(0.7 * h + x), "") == [joins.WARM_UP, joins.REAL_RUN]
    assert runs_chosen(lambda h, x: 0.999 * h + x, "constant") == [joins.ZERO_START, joins.PROBE, joins.REAL_RUN]
    assert runs_chosen(lambda h, x: (1 + x / 99) * h + x, "varying") == [joins.ZERO_START, joins.PROBE, joins.REAL_RUN]
    assert runs_chosen(lambda h, x: np.hypot(h, x), "") == [*rounds, joins.REAL_RUN]
    longer = runs_chosen(lambda h, x: np.hypot(h, x), "", blocks=100)
    assert longer == [joins.FIRST_TRIAL, joins.SECOND_TRIAL, *rounds, joins.REAL_RUN]
    # A false claim costs time, and nothing else.
    assert runs_chosen(lambda h, x: np.hypot(h, x), "constant").count(joins.REAL_RUN) == 2


def test_the_proof_holds_for_the_formulas_that_kernels_use():
    assert affine_stretches.check().status == "proved"
    assert affine_stretches.holds_for(Chaining(joins.probed_slope, joins.with_column))


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        (lambda h, A, x: A @ h - h[::-1] / A[0] + sin(x), "constant"),
        (lambda h, A, x: sg.cumsum(h) + sg.sum(h) * A[1], "constant"),
        (lambda h, A, x: tanh(x) * h, "varying"),
        (lambda h, A, x: sg.where(x > 0, h, 2 * h + 1), "varying"),
        (lambda h, A, x: h * h[0], None),
        (lambda h, A, x: x / h, None),
        (lambda h, A, x: h @ h + x, None),
        (lambda h, A, x: sg.where(h > 0, h, x), None),
        (lambda h, A, x: sg.relu(h) + x, None),
        (lambda h, A, x: sg.floor(h) + x, None),
        (lambda h, A, x: sg.surrogate(tanh(h), like=h), None),
    ],
)
def test_which_steps_are_affine(step, kind):
    class Stepping(sg.Model):
        A, x, h = sg.param(2, 2), sg.series(2), sg.state(2)
        h.next = step(h, A, x)
        loss = sg.sum(h)

    equations = Stepping.__specification__.equations
    (state,) = (node for node in equations.order() if node.op is STATE)
    assert affine_step([state], equations.order([equations.recurrences[state].next])) == kind
