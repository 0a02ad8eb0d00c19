"""A pullback that reads a tape gives what one that starts afresh does, whenever and however often it is called."""

import gc
import pickle
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import attending, clocked, kinds
from harness.trials import Trial, arguments_of, differences, outcome
from modules import built, held_to
from random_models import model_of
from random_passes import WIDTH, Passes

import symgrad as sg

SIZES = dict.fromkeys("DHKNM", 3) | {
    "batch": 37,
    "steps": 19,
    "source": 7,
    "audio": 5,
    "position": 4,
    "samples": 5,
    "threads": 2,
}


class Peaks(sg.Model):
    """The slope of each maximum finds its winner by equality."""

    D = sg.size()
    W, b, x = sg.param(D, D), sg.param(D), sg.series(D)

    z = (W @ x) * b + x
    scores = sg.stack_over_time(z) @ z
    y = sg.output(sg.max(z * b + 1) + sg.max(scores * 0.3 + 0.1))
    top = sg.output(sg.max_over_time(z * 0.7 + b))
    loss = y**2


class Read(sg.Model):
    """Only the loss needs its last product."""

    D, K = sg.size(), sg.size()
    W, V, x, label, h = sg.param(D, D), sg.param(K, D), sg.series(D), sg.series(index=K), sg.state(D)

    h.next = sg.tanh(W @ h + x)
    y = sg.output(h.next)
    loss = -sg.log_softmax(V @ y)[label]
    penalty = sg.sum(sg.exp(W))


class Dropped(sg.Model):
    """With masks, a draw that takes the score, and a penalty."""

    D = sg.size()
    W, x, h = sg.param(D, D), sg.series(D), sg.state(D)

    h.next = sg.tanh(W @ sg.dropout(h, 0.3) + x)
    kick = sg.normal(h.next, std=1, estimator="score")
    y = sg.output(sg.dropout(sg.exp(h.next), 0.5) + kick)
    loss = sg.sum(sg.Heaviside(kick) * y)
    penalty = sg.logdet(W @ W.T + sg.eye(D))


class Level(sg.Model):
    omega, x, h = sg.param(init=0.5), sg.series(), sg.state()

    h.next = omega * h + x
    loss = h.next**2


MODELS = kinds.KINDS | {"Level": Level, "Dropped": Dropped, "Peaks": Peaks, "Read": Read, "Choosing": kinds.Choosing}
MODELS |= {name: getattr(clocked, name) for name in ("Relay", "TwoLayers")}
MODELS |= {name: getattr(attending, name) for name in ("Causal", "Decoder", "Folded", "Jittered")}
QUICK = ["Layers entries ragged", "Read numpy unlabelled", "Peaks numpy ragged", "Reverting numpy"]
EVERY = [
    f"{name} {layout} {options}"
    for names, layouts, each in [
        ("Layers LSTM Relay TwoLayers Matrices", "numpy entries team rows steps", ["state", "ragged"]),
        ("Filter Indexed Tensors Read", "numpy entries rows steps", ["shared", "ragged unlabelled"]),
        ("Causal Decoder Folded Peaks", "numpy entries", ["", "ragged"]),
        ("Factored Timeless", "numpy entries team rows", [""]),
        ("Noisy Reverting Jittered Dropped", "numpy entries rows", ["noise", "ragged"]),
    ]
    for name in names.split()
    for layout in layouts.split()
    for options in each
]


def copy_of(name, layout):
    """One that keeps a tape whether or not that pays, and shares out even a little work."""
    module = held_to(built(MODELS[name], "numpy" if layout == "numpy" else "numba"), layout)
    module.WORK_FOR_A_THREAD = 1
    module.WORK_FOR_A_KEPT_BYTE = 0
    return module


def phases_run(module):
    """A list that gains the phase of each run."""
    phases, engine = [], module.INTERFACE.engine
    plain = engine.run
    engine.run = lambda plan, *rest: phases.append(plan.phase) or plain(plan, *rest)
    return phases


@pytest.mark.parametrize("case", [*QUICK, *(pytest.param(case, marks=pytest.mark.slow) for case in EVERY)])
def test_both_phases_give_what_forward_and_a_whole_pullback_do(case):
    name, layout, *options = case.split()
    module, trial = copy_of(name, layout), Trial(" ".join(["pullback inputs", *options]), SIZES)
    phases, changes = phases_run(module), {"training": True} if module.DESCRIPTION.has_dropout else {}
    if module.DESCRIPTION.has_several_clocks and trial.has("ragged"):
        # Every example has a step on every clock.
        trial, clocks = trial._replace(words="pullback inputs"), module.DESCRIPTION.clocks
        changes["lengths"] = {clock: 1 + np.arange(SIZES["batch"]) * k % 4 for k, clock in enumerate(clocks, 1)}
    got = outcome(module, trial, **changes)
    assert (phases[0], phases[-1]) == ("forward", "backward")
    module = copy_of(name, layout)
    module.MOST_KEPT_BYTES, phases = -1, phases_run(module)
    if trial.has("ragged"):
        # With checkpoints.
        module.MOST_WORKSPACE_BYTES = module.MOST_TAPE_BYTES = 0
    assert differences(got, outcome(module, trial, **changes), 1e-11) == []
    assert "backward" not in phases


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["numpy", "entries", "rows"])
@pytest.mark.parametrize("seed", range(40))
def test_random_passes_keep_what_their_gradient_needs(seed, layout):
    model = model_of(Passes(seed, 5, has_stacks=layout != "rows").body)
    module = held_to(built(model, "numpy" if layout == "numpy" else "numba"), layout)
    plain, phases = held_to(built(model, "numpy"), "numpy"), phases_run(module)
    module.WORK_FOR_A_THREAD, plain.MOST_KEPT_BYTES = 1, -1
    trial, clocks = Trial("pullback inputs", SIZES | {"H": WIDTH, "target": 6}), module.DESCRIPTION.clocks
    lengths = {clock: 1 + np.arange(SIZES["batch"]) * k % 5 for k, clock in enumerate(clocks, 1)}
    assert differences(*(outcome(own, trial, lengths=lengths) for own in (module, plain)), 1e-9) == []
    assert phases == ["forward", "backward"]


def test_an_example_that_only_some_cotangents_reach_leaves_no_tape():
    module = copy_of("Decoder", "numpy")
    phases, lengths = phases_run(module), {"source": [2, 3], "time": [0, 4]}
    outcome(module, Trial("pullback", SIZES | {"batch": 2}), lengths=lengths)
    assert set(phases) == {""}


def called(module, seed=0):
    params, keywords = arguments_of(module.DESCRIPTION, Trial("ragged", SIZES, seed))
    result, pullback = module.vjp(params, **keywords)
    return params, keywords, result, pullback


@pytest.mark.parametrize("layout", ["numpy", "entries"])
def test_a_pullback_stays_right_whatever_happens_after_its_call(layout):
    module = copy_of("Layers", layout)
    params, keywords, result, pullback = called(module)
    cotangents = {name: np.cos(y) for name, y in result.outputs.items()} | {"loss": 2.0}
    first = pullback(cotangents)
    want = {name: slope.copy() for name, slope in first.items()}
    for given in (params, keywords, result.outputs, result.state, first):
        for array in (array for array in given.values() if isinstance(array, np.ndarray)):
            array[...] = 1
    for seed in (1, 2):
        called(module, seed)[-1](cotangents)
    with ThreadPoolExecutor(3) as threads:
        for got in threads.map(pullback, [cotangents] * 6):
            assert differences(got, want, 0) == []


def test_a_pickled_pullback_leaves_its_tape_behind():
    *_, result, pullback = called(built(Read, "numpy"))
    twin = pickle.loads(pickle.dumps(pullback))
    assert pullback.keywords["tape"].size > 0 == twin.keywords["tape"].size
    assert differences(twin(result.outputs), pullback(result.outputs), 1e-12) == []


def test_the_tape_goes_with_its_pullback():
    module = copy_of("Layers", "entries")
    shared = module.once_in_process
    module.once_in_process = lambda name, make: shared(name.replace("recycled", "recycled apart"), make)
    module.RECYCLED_BYTES, module.IDLE_SECONDS = 64, 0.02

    def memory_of(pullback):
        return pullback.keywords["tape"].parts[0].base.obj

    gc.disable()
    try:
        pullback = called(module)[-1]
        memory = weakref.ref(memory_of(pullback))
        assert all(memory_of(called(module)[-1]) is not memory() for _ in range(3))
        del pullback
        deadline = time.monotonic() + 30
        while memory() is not None and time.monotonic() < deadline:
            time.sleep(0.01)
        assert memory() is None
    finally:
        gc.enable()


def test_forward_and_gradient_run_no_phase():
    module = copy_of("Read", "numpy")
    phases = phases_run(module)
    outcome(module, Trial("forward", SIZES))
    outcome(module, Trial("gradient", SIZES))
    assert phases == ["", ""]


def test_without_outputs_one_gradient_serves_every_pullback():
    module = copy_of("Level", "numpy")
    phases = phases_run(module)
    params, keywords, result, pullback = called(module)
    slopes = [pullback({"loss": weight}) for weight in (1.0, -2.0, 1.0)]
    slopes[0]["omega"][...] = 0
    # Examples with no steps have a run of their own.
    assert len(phases) <= 2
    want = module.gradient(params, **keywords)
    assert (result.loss, result.grad, result.outputs) == (want.loss, None, {})
    assert differences(slopes[1], {name: -2 * slope for name, slope in want.grad.items()}, 0) == []
    assert differences(slopes[2], want.grad, 0) == []
    assert not any(slope.any() for slope in pullback({}).values())
