"""A repeated call of an adaptive ODE skips Python too, and gives the bits that Python does, whatever its mesh."""

import numpy as np
import pytest
from support.threads.test_shortcuts import Pair, assert_alike

import symgrad as sg


class Dosed(sg.Model):
    k, w, start = sg.param(), sg.param(), sg.data()
    dose, seen, x, v = sg.series(), sg.series(2), sg.state(), sg.state()
    x.init, x.jump = start, dose
    x.d, v.d = v * sg.dt, -(w**2 * x + k * v) * sg.dt
    loss = sg.sum((sg.stack([x.next, v.next]) - seen) ** 2) / sg.steps


def inputs(seed, batched=(), rows=70):
    rng = np.random.default_rng(seed)
    shapes = {"times": (6,), "start": (), "dose": (5,), "seen": (5, 2)}
    found = {name: rng.uniform(0.5, 1, (rows,) * (name in batched) + shape) for name, shape in shapes.items()}
    return found | {"times": found["times"].cumsum(-1), "tolerance": 1e-6}


def params(w):
    return {"k": 0.1, "w": float(w)}


@pytest.mark.parametrize(
    "batched",
    [(), *(pytest.param(own, marks=pytest.mark.slow) for own in [("seen",), ("start",), ("times", "dose", "seen")])],
)
def test_new_values_take_the_script_for_as_long_as_their_mesh_fits(batched):
    pair = Pair(Dosed, WORK_FOR_A_THREAD=1000)
    pair.learn("gradient", params(3), **inputs(0, batched))
    assert pair.skips_python("gradient", params(3), **inputs(0, batched))
    assert sum(pair.skips_python("gradient", params(w), **inputs(1, batched)) for w in (0.1, 1, 2, 2.5, 3.2)) > 1
    assert not pair.skips_python("gradient", params(3), **inputs(0, batched) | {"tolerance": 1e-7})
    # One that has outgrown its script gets another.
    assert not pair.skips_python("gradient", params(30), **inputs(0, batched))
    assert [pair.skips_python("gradient", params(30), **inputs(0, batched)) for _ in range(9)][-1]


@pytest.mark.parametrize("batched", [(), pytest.param(("times", "start", "seen"), marks=pytest.mark.slow)])
def test_an_objective_has_a_script_too(batched):
    pair = Pair(Dosed)
    pair.quick.CALLS_TO_A_SCRIPT, pair.plain.CALLS_TO_A_SCRIPT = 1, 0
    quick, plain = (own.objective(params(3), wrt="w", **inputs(0, batched)) for own in (pair.quick, pair.plain))
    for w, calls in [(3.0, 1), (3.1, 1), (2.9, 1), (30.0, 2), (30.1, 2)]:
        assert_alike(quick([w]), plain([w]))
        assert quick.calls == calls


def test_python_words_the_errors_of_times_and_paths():
    pair, good = Pair(Dosed), inputs(0)
    pair.learn("gradient", params(3), **good)
    for times, message in [(good["times"][::-1].copy(), "not decrease"), (np.r_[0:5, np.inf], "finite")]:
        with pytest.raises(ValueError, match=message):
            pair.quick.gradient(params(3), **good | {"times": times})
    with pytest.raises(ValueError, match="cannot be solved past"):
        pair.quick.gradient(params(np.nan), **good)


@pytest.mark.slow
def test_a_duration_a_start_and_other_results():
    pair, call = Pair(Dosed), inputs(0, ["start"]) | {"duration": 2.5, "state": {"v": np.array(1.0)}}
    del call["times"]
    assert pair.learns("gradient", params(3), **call, per_example=True, wrt=["k", "start", "v"])
    assert pair.learns("forward", params(3), **call)
    assert not pair.skips_python("forward", params(3), **call | {"duration": 2.4})
    assert not pair.learns("gradient", params(3), **call, wrt="seen")


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 30])
def test_a_network_with_a_switch_and_an_index(rows):
    class Steered(sg.Model):
        A, B, push, when = sg.param(70, 3), sg.param(3, 70), sg.param(4), sg.param()
        start, kind, x = sg.data(3), sg.series(index=4), sg.state(3)
        x.init, x.d = start, (B @ sg.tanh(A @ x) + sg.where(sg.time > when, push[kind], 0)) * sg.dt
        loss = sg.sum_over_time(sg.sum(x.next**2)) + sg.first(x.next[0])

    pair, rng = Pair(Steered), np.random.default_rng(0)

    def call(gain):
        weights = {"A": gain * rng.normal(size=(70, 3)), "B": rng.normal(size=(3, 70)) / 8, "push": rng.normal(size=4)}
        own = {"start": rng.normal(size=(rows, 3)), "kind": rng.integers(0, 4, (rows, 6)), "times": np.arange(7) / 3}
        return weights | {"when": 0.8}, own | {"tolerance": 1e-5}

    weights, own = call(1)
    assert pair.learns("gradient", weights, **own)
    assert sum(pair.skips_python("gradient", weights, **own) for weights, own in map(call, (0, 0.3, 0.9, 1, 1)))
