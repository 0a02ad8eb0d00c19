"""A repeated call skips Python, and gives the objects and the bits that Python does, or its error."""

import copy
import gc
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from interop.cases import Decay, Walk, as_inputs, noisy_model, problem, tagger_model
from modules import built, imported

import symgrad as sg

SLOW = pytest.mark.slow


class Effects(sg.Model):
    """One index is given and one is computed."""

    gain, effect = sg.param(), sg.param(3)
    x, kind, skip = sg.data(), sg.data(index=3), sg.data(index=5)
    fitted = sg.output(gain * x + effect[kind] + effect[skip + 0 * kind])
    loss = fitted**2
    penalty = gain**2


class Dropped(sg.Model):
    w, x = sg.param(3), sg.data(3)
    loss = sg.sum(sg.dropout(w * x, 0.5) ** 2)


class Drift(sg.Model):
    pull, sigma = sg.param(), sg.param()
    x, dW = sg.state(), sg.wiener()
    x.d = pull * (1 - x) * sg.dt + sigma * dW
    loss = x.final**2


PARAMS = {"gain": np.array(0.5), "effect": np.array([0.1, -0.2, 0.3])}
INPUTS = {"x": np.arange(40.0), "kind": np.arange(40) % 3, "skip": np.arange(40) % 2}


class Pair:
    """Two private copies of a module. One writes a script at a call's second time, and the other never does."""

    def __init__(self, model, dtype="float64", **constants):
        self.quick, self.plain = (imported(built(model, dtype=dtype).__file__) for _ in range(2))
        for module in self.quick, self.plain:
            vars(module).update(constants)
        del self.plain.INTERFACE.call
        self.shortcuts, self.in_python = self.quick.INTERFACE.call.__self__, []
        slowly, self.shortcuts.period = self.shortcuts.in_python, 1
        self.shortcuts.in_python = lambda *arguments: self.in_python.append(arguments) or slowly(*arguments)

    def learn(self, function, *arguments, **inputs):
        for _ in range(2):
            getattr(self.quick, function)(*arguments, **inputs)
        self.in_python.clear()

    def skips_python(self, function, *arguments, **inputs):
        """Either way, the results must be the same."""
        before = len(self.in_python)
        assert_alike(*(getattr(own, function)(*arguments, **inputs) for own in (self.quick, self.plain)))
        return len(self.in_python) == before

    def learns(self, *arguments, **inputs):
        self.learn(*arguments, **inputs)
        return self.skips_python(*arguments, **inputs)


def assert_alike(got, want):
    assert type(got).__name__ == type(want).__name__
    if type(want).__name__ == "Result":
        got, want = ({name: getattr(own, name) for name in want.__slots__} for own in (got, want))
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = tuple(got.values()), tuple(want.values())
    if isinstance(want, tuple):
        for own, other in zip(got, want, strict=True):
            assert_alike(own, other)
    elif isinstance(want, np.ndarray):
        assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())
        assert got.flags.writeable and got.flags.c_contiguous and got.flags.aligned
    else:
        assert got == want


@pytest.fixture
def pair():
    pair = Pair(Effects)
    pair.learn("gradient", PARAMS, **INPUTS)
    return pair


def test_new_values_take_the_script_and_other_calls_do_not(pair):
    moved = {name: np.array(own + 1) for name, own in reversed(PARAMS.items())}
    assert pair.skips_python("gradient", moved, **INPUTS | {"kind": 2 - INPUTS["kind"]})
    for other in [
        {name: own[:7] for name, own in INPUTS.items()},
        {"x": np.arange(80.0)[::2]},
        {"x": np.arange(40.0).astype(">f8")},
        {"x": np.arange(40)},
        {"x": np.array(2.0)},
        {"kind": INPUTS["kind"].astype(np.int32)},
        {"wrt": "gain"},
        {"stderr": True},
        {"threads": 1},
    ]:
        assert not pair.skips_python("gradient", PARAMS, **INPUTS | other)
    assert not pair.skips_python("gradient", PARAMS | {"gain": 0.25}, **INPUTS)


@pytest.mark.parametrize(
    ("params", "wrong"),
    [
        (PARAMS, {"kind": INPUTS["kind"] + (np.arange(40) == 39) * 3}),
        (PARAMS, {"kind": -INPUTS["kind"]}),
        (PARAMS, {"skip": INPUTS["skip"] * 3}),
        (PARAMS, {"x": np.ma.masked_less(INPUTS["x"], 3)}),
        (PARAMS, {"x": INPUTS["x"].reshape(40, 1)}),
        (PARAMS, {"seed": 0}),
        ({"gain": PARAMS["gain"], "effects": PARAMS["effect"]}, {}),
        (PARAMS | {"effect": np.zeros(4)}, {}),
        (list(PARAMS), {}),
    ],
)
def test_a_mistake_has_pythons_message(pair, params, wrong):
    with pytest.raises((TypeError, ValueError)) as plain:
        pair.plain.gradient(params, **INPUTS | wrong)
    with pytest.raises(plain.type) as quick:
        pair.quick.gradient(params, **INPUTS | wrong)
    assert str(quick.value) == str(plain.value)


def test_arguments_as_people_give_them(pair):
    for gain in 0.25, np.float64(0.75), np.float32(1.5), 3:
        pair.learn("gradient", PARAMS | {"gain": gain, "unused": "text"}, **INPUTS)
        assert pair.skips_python("gradient", PARAMS | {"gain": gain * 2, "unused": "text"}, **INPUTS)
    for other in {"x": np.arange(80.0)[::2]}, {"x": np.arange(40) > 9, "kind": np.uint8(INPUTS["kind"])}:
        assert pair.learns("gradient", PARAMS, **INPUTS | other)
    pair.learn("gradient", PARAMS, **INPUTS | {"x": np.arange(40)})
    with pytest.raises(ValueError, match="x "):
        pair.quick.gradient(PARAMS, **INPUTS | {"x": np.arange(40) + 2**53})
    wrt = ["effect", "x"]
    assert pair.learns("gradient", PARAMS, wrt=wrt, **INPUTS)
    wrt[0] = "gain"
    assert not pair.skips_python("gradient", PARAMS, wrt=wrt, **INPUTS)


def test_results_are_fresh_and_nothing_leaks(pair):
    first, second = (pair.quick.gradient(PARAMS, **INPUTS) for _ in range(2))
    assert first.grad is not second.grad and not np.shares_memory(first.grad["effect"], second.grad["effect"])
    watched = [*PARAMS.values(), *INPUTS.values(), PARAMS, np.dtype(float), pair.quick.Result]

    def calls():
        for _ in range(200):
            pair.quick.gradient(PARAMS, **INPUTS)
            with pytest.raises(ValueError, match=r"outside|range"):
                pair.quick.gradient(PARAMS, **INPUTS | {"skip": INPUTS["skip"] * 3})
        pair.in_python.clear()
        gc.collect()
        return list(map(sys.getrefcount, watched)), tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        (counts, memory), (later_counts, later_memory) = calls(), calls()
    finally:
        tracemalloc.stop()
    assert counts == later_counts and later_memory - memory < 200 * 24


def test_many_kinds_of_call_keep_few_scripts(pair):
    pair.quick.MOST_SHORTCUTS = 2
    for rows in [5, 6, 7] * 40:
        pair.skips_python("gradient", PARAMS, **{name: own[:rows] for name, own in INPUTS.items()})
    assert len(pair.shortcuts.scripts) == 2 and pair.shortcuts.period > 1


def test_shares_on_several_threads_and_callers_on_several():
    pair = Pair(Effects, WORK_FOR_A_THREAD=1, allowed_processors=lambda: 4)
    inputs = {name: np.tile(own, 5) for name, own in INPUTS.items()} | {"x": np.array(2.0), "threads": 3}
    inputs["wrt"] = ("gain", "effect", "x")
    assert pair.learns("gradient", PARAMS, **inputs)
    assert len(pair.quick.INTERFACE.engine.threads.pool.workers) >= 2

    def calls(gain):
        return all(pair.skips_python("gradient", PARAMS | {"gain": np.array(gain)}, **inputs) for _ in range(5))

    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(calls, np.linspace(0, 1, 6)))


def test_shares_that_python_hands_to_a_script():
    pair = Pair(Effects, WORK_FOR_A_THREAD=1, allowed_processors=lambda: 4)
    pair.quick.CALLS_TO_A_SCRIPT, pair.plain.CALLS_TO_A_SCRIPT = 1, 0
    inputs = {name: np.tile(own, 5).tolist() for name, own in INPUTS.items()} | {"threads": 3}
    for gain in range(3):
        assert not pair.skips_python("gradient", PARAMS | {"gain": gain}, **inputs)
        pair.quick.INTERFACE.engine.threads.run_shares = None


def test_an_objective_and_its_copies():
    pair = Pair(Effects)
    pair.quick.CALLS_TO_A_SCRIPT, pair.plain.CALLS_TO_A_SCRIPT = 1, 0
    quick, plain = (own.objective(PARAMS, wrt="effect", **INPUTS) for own in (pair.quick, pair.plain))
    for x in np.ones(3), np.arange(3.0), np.arange(6.0)[::2], [1, 2, 4]:
        assert_alike(quick(x), plain(x))
    assert quick.calls == 2
    other = copy.copy(quick)
    other.arrays = quick.arrays | {"gain": np.array(2.0)}
    assert other(x)[0] != quick(x)[0]


def test_draws_follow_the_seed():
    pair, params = Pair(Walk, "float32"), {"pull": 0.5, "sigma": 0.3}
    pair.learn("gradient", params, samples=7, steps=3, seed=0)
    for seed in 1, 2**63 + 5, np.int32(4):
        assert pair.skips_python("gradient", params, samples=7, steps=3, seed=seed)
    for unseeded in {"seed": None}, {}:
        pair.learn("gradient", params, samples=7, steps=3, **unseeded)
        assert len({pair.quick.gradient(params, samples=7, steps=3, **unseeded).loss for _ in range(3)}) > 1
        assert not pair.in_python
    with pytest.raises(ValueError, match="seed must be at least 0"):
        pair.quick.gradient(params, samples=7, steps=3, seed=-1)
    assert not pair.skips_python("gradient", params, samples=8, steps=3, seed=0)
    with pytest.raises(ValueError, match="pull"):
        pair.quick.gradient(params | {"pull": 1e300}, samples=7, steps=3, seed=0)


@SLOW
@pytest.mark.parametrize(("dtype", "batch"), [("float32", ()), ("float64", (3,))])
def test_every_function_of_a_recurrent_model(dtype, batch):
    pair, (params, reals, label) = Pair(tagger_model(), dtype), problem(batch)
    params, reals = ({name: own.astype(dtype) for name, own in group.items()} for group in (params, reals))
    inputs = as_inputs(reals, label)
    assert pair.learns("forward", params, **inputs)
    assert pair.learns("forward", params, x=reals["x"], bias=reals["bias"], lengths=None)
    assert pair.learns("gradient", params, per_example=True, **inputs)
    assert pair.learns("gradient", params, wrt=("x", "h", "gain"), **inputs)
    assert pair.learns("hvp", params, {name: own * 2 for name, own in params.items()}, **inputs)
    assert pair.learns("hvp", params, params, wrt="W", **inputs)
    streamed = inputs.copy()
    for _ in range(4):
        streamed["state"] = pair.quick.gradient(params, **streamed).state
    assert pair.skips_python("gradient", params, **streamed)
    if batch:
        pair.learn("gradient", params, lengths=np.array([4, 1, 3]), **inputs)
        inputs["label"] = np.where(np.arange(4) < (lengths := np.array([2, 4, 1]))[:, None], label, -1)
        assert pair.skips_python("gradient", params, lengths=lengths, **inputs)
        assert not pair.skips_python("gradient", params, lengths=np.array([2, 0, 1]), **inputs)


@SLOW
def test_ragged_shares_and_those_of_a_pullback():
    pair = Pair(tagger_model(), WORK_FOR_A_THREAD=1, allowed_processors=lambda: 4)
    pair.quick.CALLS_TO_A_SCRIPT, pair.plain.CALLS_TO_A_SCRIPT = 1, 0
    params, reals, label = problem((7,), H=70)
    inputs = as_inputs(reals, label, threads=3)
    pair.learn("gradient", params, lengths=np.full(7, 4), **inputs)
    assert pair.skips_python("gradient", params, lengths=np.array([2, 4, 1, 3, 3, 1, 4]), **inputs)
    for gain in range(1, 4):
        calls = (own.vjp(params | {"gain": gain}, **inputs) for own in (pair.quick, pair.plain))
        assert_alike(*(pullback(result.outputs) for result, pullback in calls))
        pair.quick.INTERFACE.engine.threads.run_shares = None


@SLOW
@pytest.mark.parametrize(
    ("model", "params", "inputs", "is_scripted"),
    [
        (Decay, {"rate": 0.5}, {"start": 1.0, "steps": 3, "state": {"time": 5}}, True),
        (Decay, {"rate": 0.5}, {"start": 1.0, "steps": 3, "state": {"time": 0.5}}, False),
        (Decay, {"rate": 0.5}, {"start": 1.0, "steps": 0}, False),
        (Decay, {"rate": 0.5}, {"start": np.ones(2), "steps": 4, "lengths": np.int32([3, 1])}, True),
        (Decay, {"rate": 0.5}, {"start": np.ones(2), "lengths": np.array([3, 1])}, False),
        (Dropped, {"w": np.ones(3)}, {"x": np.ones((9, 3)), "training": True, "seed": 3}, True),
        (Dropped, {"w": np.ones(3)}, {"x": np.ones((9, 3)), "training": False}, True),
        (Drift, {"pull": 0.5, "sigma": 0.3}, {"steps": 3, "duration": 0.7, "samples": 5, "seed": 1}, True),
        (noisy_model(), {"mu": 0.5, "scale": 0.3}, {"target": 1.0, "noise": {"xi": np.arange(4.0)}}, True),
        (noisy_model(), {"mu": 0.5, "scale": 0.3}, {"target": 1.0, "samples": 4, "seed": 1, "sampler": "sobol"}, False),
        (noisy_model("score"), {"mu": 0.5, "scale": 0.3}, {"target": 1.0, "samples": 64, "seed": 1}, False),
    ],
)
def test_options(model, params, inputs, is_scripted):
    assert Pair(model).learns("gradient", params, **inputs) == is_scripted
