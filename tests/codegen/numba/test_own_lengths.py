"""Axes that are as long as an example's own steps, against PyTorch on one example at a time. All padding is NaN."""

import runpy
import tracemalloc

import numpy as np
import pytest
import sympy
import torch
from harness.attending import Causal, Jittered
from harness.references import assert_all_close, assert_close
from harness.stacked import CASES, arguments, expected, model_of, padded, with_gradient
from modules import built

import symgrad as sg
from symgrad.codegen.numba.own_lengths import room_for
from symgrad.ir.lengths import Quotient, own_steps

TOLERANCES = {"float64": 1e-10, "float32": 2e-4}


def answer(result):
    return {"loss": result.loss, **result.grad}


def assert_agrees(names, clocks, dtype, of_stack, of_steps, width):
    module = built(model_of(*names, clocks=clocks), "numba", dtype)
    lengths = of_stack if clocks == 1 else {"source": of_stack, "time": of_steps}
    params, inputs = arguments(of_stack, of_steps, width)
    got = module.gradient(params, **inputs, lengths=lengths, wrt=[*params, *inputs], threads=1)
    assert_all_close(answer(got), expected(names, of_stack, of_steps, params | inputs), TOLERANCES[dtype])


@pytest.mark.slow
@pytest.mark.parametrize(("clocks", "dtype"), [(1, "float64"), (2, "float64"), (2, "float32")])
@pytest.mark.parametrize("name", CASES)
def test_every_operation_on_a_stack(name, clocks, dtype):
    for of_stack, of_steps, width in [([19, 2, 9, 9, 3], [1, 7, 0, 20, 5], 3), ([101, 18], [17, 99], 17)]:
        assert_agrees([name], clocks, dtype, of_stack, of_steps if clocks == 2 else of_stack, width)


def test_reversed_joined_and_summed_stacks_on_another_clock():
    assert_agrees(["reversed"], 2, "float64", [19, 2, 9, 9, 3], [1, 7, 0, 20, 5], 3)


def causal_in_torch(lengths, W, x):
    def attend(x, W):
        q, k, v = torch.einsum("ankd,td->antk", W, x)
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(0, 1).flatten(1)

    examples = (x[k, :n] for k, n in enumerate(lengths))
    return sum(((attend(x + attend(x, W[0]), W[1]) - x) ** 2).sum() for x in examples)


def causal_arguments(lengths, heads, width):
    generator, D = np.random.default_rng(0), heads * width
    return {"W": generator.standard_normal((2, 3, heads, width, D)) / D**0.5}, padded(generator, lengths, D) * D**0.5


@pytest.mark.parametrize(
    ("lengths", "heads", "width"),
    [([1, 7, 30, 7], 3, 5), ([205, 96, 97], 2, 33), pytest.param([13_000, 5], 1, 4, marks=pytest.mark.slow)],
)
def test_two_layers_of_causal_attention(lengths, heads, width):
    params, x = causal_arguments(lengths, heads, width)
    got = built(Causal, "numba", "float32").gradient(params, x=x, lengths=lengths, wrt=["W", "x"], threads=1)
    want = with_gradient(lambda W, x: causal_in_torch(lengths, W, x), params | {"x": x})
    assert_all_close(answer(got), want, TOLERANCES["float32"])


@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_working_memory_is_linear_in_the_steps(backend):
    def peak(steps):
        gradient = runpy.run_path(built(Causal, backend, "float32").__file__)["gradient"]
        # The NumPy engine frees a block of this size without touching it, which would be counted.
        gradient.__globals__["MOST_RECYCLED_BYTES"] = 0
        if backend == "numba":
            gradient.__globals__["INTERFACE"].engine.threads.pool = gradient.__globals__["Pool"]()
        for lengths in ([2, 1], [steps, 1]):
            params, x = causal_arguments(lengths, 8, 2)
            if lengths[0] == steps:
                tracemalloc.start()
            gradient(params, x=x, lengths=lengths, threads=1)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    short, long = peak(250), peak(1000)
    # One array of weights on the tape would add 2 MB to the first, and 32 MB to the second.
    assert short < long < 4.5 * short < 32e6


@pytest.mark.slow
def test_seeded_draws_do_not_depend_on_the_padding():
    module, lengths = built(Jittered), [3, 9, 6]
    params, x = module.init(H=5, seed=0), padded(np.random.default_rng(0), lengths, 5, spare=20)
    short, long = (module.gradient(params, x=x[:, :n], lengths=lengths, samples=3, seed=1) for n in (9, 29))
    assert_all_close(answer(short), answer(long))
    alone = module.forward(params, x=x[:1, :3], samples=3, seed=1).outputs["context"]
    assert_close(module.forward(params, x=x, lengths=lengths, samples=3, seed=1).outputs["context"][:1, :, :3], alone)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
def test_an_infinite_key_spoils_only_the_steps_that_weigh_it(backend):
    class Masked(sg.Model):
        w, keys, is_seen = sg.param(2), sg.series(2), sg.series()
        scores = sg.stack_over_time(keys) @ (w * (1 + sg.time))
        loss = sg.sum(sg.where(sg.stack_over_time(is_seen) > 0, scores, 0))

    module, keys = built(Masked, backend), [[1, 2], [np.inf, 3], [4, 5]]
    assert_close(module.gradient({"w": [1, 1]}, keys=keys, is_seen=[1, 0, 1]).grad["w"], [30, 42])
    assert not np.isfinite(module.gradient({"w": [1, 1]}, keys=keys, is_seen=[1, 1, 1]).grad["w"][0])


@pytest.mark.slow
def test_a_mask_follows_the_time_that_each_example_resumes_from():
    class Resumed(sg.Model):
        x, lead = sg.series(), sg.data(index=300)
        times, values = sg.stack_over_time(sg.time), sg.stack_over_time(x)
        y = sg.output(sg.sum(sg.where(times <= sg.time + lead - 150, values, 0)))

    leads, x = np.array([0, 149, 150, 151, 299]), np.random.default_rng(0).standard_normal((5, 250))
    y = built(Resumed).forward({}, x=x, lead=leads, state={"time": [0, 7, 900, 1, 2]}).outputs["y"]
    is_seen = np.arange(250) <= np.arange(250)[:, None] + leads[:, None, None] - 150
    assert_close(y, np.einsum("bts,bs->bt", is_seen, x))


def test_memory_has_room_for_every_length_up_to_the_padded_one():
    T, N = own_steps("time"), sympy.Symbol("N", integer=True, positive=True)
    for length in (T, 2 * T + N, N - T, N * T - T**2, Quotient(T + 1, 2), T - Quotient(T, 2), Quotient(N, T), N / T):
        for steps in (1, 2, 7):
            most = max(length.subs({N: 12, T: own}) for own in range(1, steps + 1))
            assert most <= room_for(length).subs({N: 12, T: steps}) <= 12 * steps + 12
