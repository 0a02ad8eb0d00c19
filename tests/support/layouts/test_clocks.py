"""Models with several clocks and many passes, on each route that a call can take, against PyTorch."""

import numpy as np
import pytest
import torch
from harness.clocked import Attending, Relay, TwoLayers, assert_has, examples_of
from harness.clocked_in_torch import by_torch, slopes, tensors
from modules import built, held_to, imported

from symgrad.models.lstm import LSTM

slow = pytest.mark.slow
STEPS = {
    Relay: {"time": 19, "source": 27, "audio": 5},
    TwoLayers: {"position": 37},
    Attending: {"time": 9, "source": 21},
}


def on_route(written, route, dtype="float64"):
    words = route.split()
    if words[0] in ("numpy", "narrow"):
        module = imported(built(written, "numpy", dtype).__file__)
        usual, parts = module.partition, {"rows": 8, "steps": 8, "is_narrow": words[0] == "narrow"}
        module.partition = lambda *arguments: usual(*arguments)._replace(**parts)
        module.MOST_TAPE_BYTES = 0 if "checkpointed" in words else module.MOST_TAPE_BYTES
        return module
    module = held_to(built(written, "numba", dtype), words[0])
    module.WORK_FOR_A_THREAD = 1
    module.MOST_WORKSPACE_BYTES = 1 if "checkpointed" in words else module.MOST_WORKSPACE_BYTES
    return module


def ragged_case(written, module, batch=19):
    """Examples are empty on some clocks, and one on all, where the model allows it."""
    rng, least = np.random.default_rng(1), {"source": 2} if written is Attending else {}
    lengths = {clock: rng.integers(least.get(clock, 0), n + 1, batch) for clock, n in STEPS[written].items()}
    for k, (clock, own) in enumerate(lengths.items()):
        own[[k, batch - 2]] = least.get(clock, 0)
    return *examples_of(module, lengths, STEPS[written]), lengths


def assert_route_was_taken(module, route):
    for _, variant in getattr(module.INTERFACE.engine, "kernels", ()):
        assert variant.across == route.split()[0].replace("team", "entries") and variant.team == ("team" in route)
    if "checkpointed" in route and hasattr(module.INTERFACE.engine, "kernels"):
        assert any(variant.checkpointed for _, variant in module.INTERFACE.engine.kernels)


#: The other routes compile kernels. In the default run, the guard pages' cases compare some of those with NumPy.
NUMPY_ROUTES = ["numpy", "narrow checkpointed"]
NUMBA_ROUTES = [layout + more for layout in ("entries", "rows", "steps", "team") for more in ("", " checkpointed")]


def cases(numpy_routes, numba_routes, quick=(Relay, TwoLayers, Attending)):
    for written in (Relay, TwoLayers, Attending):
        for route in numpy_routes + numba_routes:
            if written is not Attending or not route.startswith(("rows", "steps", "directions")):
                marks = () if route in numpy_routes and written in quick else slow
                yield pytest.param(written, route, marks=marks, id=f"{written.__name__} {route}")


@pytest.mark.parametrize(("written", "route"), list(cases(NUMPY_ROUTES, NUMBA_ROUTES)))
def test_gradients_and_states_with_unequal_lengths_on_every_clock(written, route):
    module = on_route(written, route)
    params, inputs, lengths = ragged_case(written, module)
    p, x = tensors(params), tensors(inputs)
    losses, _, states = by_torch(written, module.DESCRIPTION, p, x, lengths)
    want = slopes(losses.sum(), p | x)
    for threads in (3,) if "team" in route else (1, 2):
        result = module.gradient(params, **inputs, lengths=lengths, wrt=list(want), threads=threads)
        assert result.loss == pytest.approx(losses.sum().item(), rel=1e-10)
        assert_has(result.grad, want)
        assert_has(result.state, states | lengths)
    assert_route_was_taken(module, route)


@pytest.mark.parametrize(("written", "route"), list(cases(["numpy checkpointed"], ["entries checkpointed", "rows"])))
def test_outputs_and_their_cotangents_have_their_own_clocks_steps(written, route):
    module = on_route(written, route)
    params, inputs, lengths = ragged_case(written, module, batch=13)
    p, x = tensors(params), tensors(inputs)
    losses, outputs, _ = by_torch(written, module.DESCRIPTION, p, x, lengths)
    weights = {name: np.cos(np.arange(y.numel())).reshape(y.shape) for name, y in outputs.items()}
    want = slopes(losses.sum() / 2 + sum((torch.tensor(weights[k]) * y).sum() for k, y in outputs.items()), p | x)
    result, pullback = module.vjp(params, **inputs, lengths=lengths, wrt=list(want))
    assert_has(result.outputs, outputs)
    assert_has(pullback(weights | {"loss": 0.5}), want)


@pytest.mark.parametrize(("written", "route"), list(cases(["numpy"], ["entries", "rows"], [Relay])))
def test_each_example_has_its_own_gradient(written, route):
    module = on_route(written, route)
    params, inputs, lengths = ragged_case(written, module, batch=7)
    losses = by_torch(written, module.DESCRIPTION, p := tensors(params), tensors(inputs), lengths)[0]
    each = [slopes(loss + 0 * losses.sum(), p) for loss in losses]
    result = module.gradient(params, **inputs, lengths=lengths, per_example=True)
    assert_has(result.grad, {name: np.stack([own[name] for own in each]) for name in params})


@pytest.mark.parametrize(("written", "route"), list(cases(["numpy"], ["entries", "rows", "directions"], [Relay])))
def test_the_hessian_is_the_slope_of_the_objective(written, route):
    module = on_route(written, route)
    params, inputs, lengths = ragged_case(written, module, batch=5)
    f = built(written, "numpy").objective(params, **inputs, lengths=lengths)
    step = 1e-6 * np.cos(np.arange(len(f.x0)))
    want = (f(f.x0 + step)[1] - f(f.x0 - step)[1]) / 2
    assert_has({"bend": module.hessian(params, **inputs, lengths=lengths) @ step}, {"bend": want}, 1e-5)


@slow
def test_a_tape_has_room_only_for_its_own_clock():
    """The long clock keeps one number a step, and the short ones keep many."""
    module, steps = held_to(built(Relay), "entries"), {"time": 2, "source": 3, "audio": 100_000}
    params, inputs = examples_of(module, {clock: [n] * 2 for clock, n in steps.items()}, steps, size=200)
    module.gradient(params, **inputs, threads=1)
    ((_, needed),) = next(iter(module.INTERFACE.plans.values())).launches[False].choices.values()
    assert not any(variant.checkpointed for _, variant in module.INTERFACE.engine.kernels) and needed < 16 * 2**20


def test_only_a_model_of_one_pass_recomputes_to_save_time():
    gradients = {written: built(written, "numpy").DESCRIPTION.entry_points["gradient"] for written in (TwoLayers, LSTM)}
    assert gradients[TwoLayers].has_many_passes and not gradients[LSTM].has_many_passes
