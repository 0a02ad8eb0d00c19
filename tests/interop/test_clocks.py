"""The adapters with several clocks, reversed states, and axes as long as an example's own steps."""

import jax
import numpy as np
import pytest
import torch
from harness.clocked import Attending, Relay, assert_has, examples_of
from harness.clocked_in_torch import by_torch, slopes, tensors
from modules import built

import symgrad as sg

CASES = {
    Relay: ({"time": [3, 0, 2], "source": [1, 4, 0], "audio": [2, 5, 3]}, {"time": 3, "source": 4, "audio": 5}),
    Attending: ({"time": [3, 0, 2], "source": [2, 5, 3]}, {"time": 3, "source": 6}),
}


@pytest.fixture(params=CASES)
def case(request):
    """The module, its arguments, and what PyTorch makes of the equations."""
    module, (lengths, steps) = built(request.param, "numpy"), CASES[request.param]
    params, inputs = examples_of(module, lengths, steps)
    losses, outputs, _ = by_torch(request.param, module.DESCRIPTION, p := tensors(params), tensors(inputs), lengths)
    values = outputs | {"loss": losses.sum()}
    return module, params, inputs, lengths, values, slopes(combined(values), p), losses


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


def combined(values):
    return sum((value**2).sum() for value in values.values())


@pytest.mark.parametrize("is_compiled", [False, True])
def test_pytorch_takes_lengths_by_clock(case, is_compiled):
    module, params, inputs, lengths, values, grad, _ = case
    adapter, p = sg.to_torch(module), tensors(params)
    steps = {"source": inputs["word" if "word" in inputs else "x"].shape[1]}

    def run(p, inputs, lengths):
        return adapter.with_state(p, **inputs, lengths=lengths, steps=steps)

    run = torch.compile(run, backend="aot_eager", fullgraph=True) if is_compiled else run
    found, state = run(p, {name: torch.tensor(array) for name, array in inputs.items()}, tensors_of(lengths))
    assert_has(found, values)
    assert_has(slopes(combined(found), p), grad)
    assert {clock: state[clock].tolist() for clock in lengths} == lengths
    assert adapter.loss(p, **inputs, lengths=lengths).item() == pytest.approx(values["loss"].item())


def test_compiled_code_follows_the_padded_steps_of_an_own_length_output():
    class Matcher(sg.Model):
        source, scale = sg.clock(), sg.param()
        key, query = sg.series(clock=source), sg.series()
        weights = sg.output(sg.softmax(scale * query * sg.stack_over_time(key)))

    adapter = sg.to_torch(built(Matcher, "numpy"))

    @torch.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    def run(scale, key, query):
        weights = adapter({"scale": scale}, key=key, query=query)["weights"]
        return weights * weights.shape[-1]

    for source, time in ((4, 3), (7, 5)):
        found = run(*(torch.ones(shape, dtype=torch.float64) for shape in ((), (2, source), (2, time))))
        assert_has({"ones": found}, {"ones": np.ones((2, time, source))})


def tensors_of(lengths):
    return {clock: torch.tensor(own) for clock, own in lengths.items()}


def test_lists_of_tensors_are_padded_on_their_own_clock():
    module, (lengths, steps) = built(Relay, "numpy"), CASES[Relay]
    params, inputs = examples_of(module, lengths, steps)
    y = [torch.tensor(own[:n], requires_grad=True) for own, n in zip(inputs["y"], lengths["time"], strict=True)]
    others = {clock: own for clock, own in lengths.items() if clock != "time"}
    sg.to_torch(module).loss(params, **inputs | {"y": y}, lengths=others).backward()
    want = module.gradient(params, **inputs, lengths=lengths, wrt="y").grad["y"]
    np.testing.assert_allclose(y[2].grad, want[2, :2])


def test_jax_traces_and_maps_lengths_by_clock(case, x64):
    module, params, inputs, lengths, values, grad, losses = case
    adapter, lengths = sg.to_jax(module), {clock: np.array(own) for clock, own in lengths.items()}

    def run(p, inputs, lengths):
        return adapter(p, **inputs, lengths=lengths)

    assert_has(jax.jit(run)(params, inputs, lengths), values)
    assert_has(jax.jit(jax.grad(lambda *given: combined(run(*given))))(params, inputs, lengths), grad)
    mapped = jax.vmap(run, (None, 0, 0))
    assert_has(mapped(params, inputs, lengths), values | {"loss": losses})

    def total(p):
        found = mapped(p, inputs, lengths)
        return combined(found | {"loss": found["loss"].sum()})

    assert_has(jax.grad(total)(params), grad)
    state = jax.jit(lambda own: adapter.with_state(params, **inputs, lengths=own)[1])(lengths)
    assert_has(state, lengths)


@pytest.mark.parametrize("option", [{"lengths": torch.tensor([1, 1, 1])}, {"steps": 3}])
def test_a_plain_value_must_name_its_clock(case, option):
    module, params, inputs, *_ = case
    with pytest.raises(TypeError, match="has several clocks"):
        sg.to_torch(module)(params, **inputs, **option)
