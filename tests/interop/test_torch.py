import copy
import pickle
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from interop.cases import LENGTHS, Decay, as_inputs, assert_same, mixed, native_tagger, problem, tagger
from modules import built

import symgrad as sg
from symgrad.interop import openmp


def tensors(dtype=torch.float64, **sizes):
    *groups, label = problem(**sizes)
    leaves = [{name: torch.tensor(v, dtype=dtype, requires_grad=True) for name, v in group.items()} for group in groups]
    return *leaves, torch.tensor(label)


def gradients(scalar, *groups):
    leaves = [leaf for group in groups for leaf in group.values()]
    return torch.autograd.grad(scalar, leaves, materialize_grads=True)


def spy_on_runs(monkeypatch, module):
    runs, run = [], module.INTERFACE.run
    monkeypatch.setattr(module.INTERFACE, "run", lambda plan, arrays: runs.append((plan, arrays)) or run(plan, arrays))
    return runs


@pytest.mark.parametrize("keys", [["loss"], ["y"], ["last"], ["loss", "y", "last"]])
@pytest.mark.parametrize("layout", ["batch", "ragged", "shared", "one example"])
def test_values_and_gradients_equal_autograd(layout, keys):
    params, reals, label = tensors(batch=() if layout == "one example" else (3,))
    if layout == "shared":
        reals |= {name: reals[name][0].detach().requires_grad_() for name in ("bias", "h")}
    inputs = as_inputs(reals, label, lengths=torch.tensor(LENGTHS) if layout == "ragged" else None)
    got, want = sg.to_torch(tagger())(params, **inputs), native_tagger(torch, params, **inputs)
    assert_same(got, want)
    assert_same(gradients(mixed(got, keys), params, reals), gradients(mixed(want, keys), params, reals))


@pytest.mark.parametrize("outputs", [False, True])
def test_a_loss_alone_takes_one_pass(monkeypatch, outputs):
    params, reals, label = tensors()
    f, runs = sg.to_torch(tagger(outputs)), spy_on_runs(monkeypatch, tagger(outputs))
    inputs = as_inputs(reals, label)
    loss = f.loss(params, **inputs) if outputs else f(params, **inputs)["loss"]
    want = gradients(3 * native_tagger(torch, params, **inputs)["loss"], params, reals)
    for _ in range(2):
        assert_same(torch.autograd.grad(3 * loss, [*params.values(), *reals.values()], retain_graph=True), want)
    with torch.no_grad():
        assert_same(f.loss(params, **inputs), loss)
    assert [plan.entry_name for plan, _ in runs] == ["gradient", "forward"]


def test_a_repeated_loss_gives_gradients_that_are_its_own():
    params, reals, label = tensors()
    f, inputs, leaves = sg.to_torch(tagger()), as_inputs(reals, label), [*params.values(), *reals.values()]
    want = gradients(native_tagger(torch, params, **inputs)["loss"], params, reals)
    for _ in range(2):
        loss = f.loss(params, **inputs)
        for slope in torch.autograd.grad(loss, leaves, retain_graph=True):
            slope.numpy()[...] = 0
        assert_same(torch.autograd.grad(loss, leaves), want)
    weights = torch.tensor([1.0, 2.0], dtype=loss.dtype)
    batched = torch.autograd.grad(f.loss(params, **inputs), leaves, weights, is_grads_batched=True)
    assert_same([slope[1] / 2 for slope in batched], want)


def test_kernels_work_on_the_tensors_own_memory(monkeypatch):
    params, reals, label = tensors()
    runs = spy_on_runs(monkeypatch, module := tagger(backend="numba"))
    y, cotangent = sg.to_torch(module)(params, **as_inputs(reals, label))["y"], torch.ones(3, 4, 3, dtype=torch.float64)
    y.backward(cotangent)
    (_, forward), (_, backward) = runs
    for key, tensor in [("W", params["W"]), ("x", reals["x"]), ("start:h", reals["h"]), ("label", label)]:
        assert forward[key].ctypes.data == backward[key].ctypes.data == tensor.data_ptr()
    assert backward["cotangent:y"].ctypes.data == cotangent.data_ptr()


def test_strided_inputs_and_cotangents():
    params, reals, label = tensors()
    views = {"x": reals["x"].mT.contiguous().mT, "bias": reals["bias"][:1, :1].expand(3, 5), "h": reals["h"]}
    inputs = as_inputs(views, label.T.contiguous().T.int())
    got, want = sg.to_torch(tagger(backend="numba"))(params, **inputs), native_tagger(torch, params, **inputs)
    got["y"].register_hook(lambda cotangent: strides.extend(cotangent.stride()))
    strides = []
    assert_same(gradients(got["y"].sum(), params, reals), gradients(want["y"].sum(), params, reals))
    assert strides == [0, 0, 0]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.bfloat16, 1e-2)])
def test_other_dtypes_are_converted_both_ways(dtype, tolerance):
    params, reals, label = tensors(dtype)
    got = sg.to_torch(tagger())(params, **as_inputs(reals, label))
    wide = [{name: leaf.double() for name, leaf in group.items()} for group in (params, reals)]
    want = native_tagger(torch, wide[0], **as_inputs(wide[1], label))
    assert_same(got, want)
    grads = gradients(mixed(got, got), params, reals)
    assert {grad.dtype for grad in grads} == {dtype}
    assert_same([grad.double() for grad in grads], gradients(mixed(want, want), *wide), tolerance)


def test_changes_between_the_passes_raise_or_do_not_count():
    params, reals, label = tensors()
    f, x = sg.to_torch(tagger()), reals["x"].detach().numpy().copy()
    want = gradients(f(params, **as_inputs(reals, label))["y"].sum(), params)
    out = f(params, **as_inputs(reals | {"x": x}, label.tolist()))
    x += 1
    assert_same(gradients(out["y"].sum(), params), want)
    out = f(params, **as_inputs(reals, label))
    label.zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        out["loss"].backward()


def test_a_stream_resumes_from_the_returned_state():
    f, params = sg.to_torch(built(Decay, "numpy")), {"rate": torch.tensor(0.5, requires_grad=True)}
    first, state = f.with_state(params, start=[0.1, 2.0], steps=2)
    second = f(params, start=[0.1, 2.0], steps=3, state=state)["path"]
    assert_same(torch.cat([first["path"], second], 1), f(params, start=[0.1, 2.0], lengths=[5, 5])["path"])
    assert first["path"][0, 0] == 0.05
    with pytest.raises(RuntimeError, match=r"sg.output\(h.final\)"):
        second.sum().backward()


def test_the_loss_is_absent_without_its_inputs():
    params, reals, label = tensors()
    f, inputs = sg.to_torch(tagger()), {"x": reals["x"], "bias": reals["bias"]}
    got, want = f(params, **inputs), native_tagger(torch, params, label=label, **inputs)
    assert set(got) == {"y", "last"}
    assert_same(gradients(mixed(got, got), params), gradients(mixed(want, got), params))
    with pytest.raises(TypeError, match="label"):
        f.loss(params, **inputs)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": torch.zeros(3, 4, 2, device="meta")}, ValueError, r"x is on meta.*\.cpu\(\)"),
        ({"x": torch.zeros(3, 4, 2, dtype=torch.complex64)}, TypeError, "x must be a dense tensor of real"),
        ({"bias": torch.zeros(3, 5).to_sparse()}, TypeError, "bias must be a dense"),
        ({"x": np.ma.zeros((3, 4, 2))}, TypeError, "x holds a masked array"),
        ({"x": torch.zeros(3, 4, 7)}, ValueError, "x must have the shape"),
        ({"label": torch.full((3, 4), 3)}, ValueError, r"label must hold whole numbers in range\(3\)"),
        ({"label": torch.zeros(3, 4, requires_grad=True)}, ValueError, "label requires a gradient"),
        ({"state": {"c": torch.zeros(5)}}, ValueError, "state has the key 'c'"),
        ({"state": torch.zeros(5)}, TypeError, "state must be a dict"),
        ({"wrt": ["W"]}, TypeError, "wrt is not an input or an option"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    params, reals, label = tensors()
    with pytest.raises(error, match=message):
        sg.to_torch(tagger())(params, **as_inputs(reals, label) | change)


class Network(torch.nn.Module):
    def __init__(self, cell):
        super().__init__()
        torch.manual_seed(0)
        self.cell, self.params = cell, torch.nn.ParameterDict(tensors(torch.float32)[0])
        self.before, self.after = torch.nn.Linear(2, 2), torch.nn.Linear(3, 1)

    def forward(self, x, label):
        out = self.cell(self.params, x=self.before(x), label=label, bias=torch.zeros(5))
        return self.after(out["y"]).square().sum() + out["loss"]


def trained(network, run):
    _, reals, label = tensors(torch.float32)
    optimiser = torch.optim.SGD(network.parameters(), 0.02)
    for _ in range(5):
        optimiser.zero_grad()
        run(reals["x"], label).backward()
        optimiser.step()
    return dict(network.named_parameters())


@pytest.mark.parametrize("way", ["eager", "compiled", "copied", "pickled"])
def test_a_network_trains_as_its_native_twin_does(way):
    twin = Network(lambda params, **inputs: native_tagger(torch, params, **inputs))
    network = Network(sg.to_torch(tagger(dtype="float32")))
    network = {"copied": copy.deepcopy, "pickled": lambda n: pickle.loads(pickle.dumps(n))}.get(way, lambda n: n)(
        network
    )
    run = torch.compile(network, fullgraph=True, backend="aot_eager") if way == "compiled" else network
    assert_same(trained(network, run), trained(twin, twin), 1e-5)


def test_the_default_compiler_takes_every_kind_of_call():
    f = sg.to_torch(tagger())

    def scalar(params, reals, label, lengths):
        out, state = f.with_state(params, **as_inputs(reals, label, lengths=lengths, threads=1))
        return out["y"], f.loss(params, **as_inputs(reals, label)), state

    params, reals, label = tensors()
    results = []
    for run in (scalar, torch.compile(scalar, fullgraph=True)):
        y, loss, state = run(params, reals, label, torch.tensor(LENGTHS))
        results.append([y, loss, state, gradients(y.square().sum() + 2 * loss, params, reals)])
    assert_same(*results)


def test_compiled_code_follows_changing_shapes_and_options():
    f, params = sg.to_torch(built(Decay, "numpy")), {"rate": torch.tensor(0.5, requires_grad=True)}
    compiled = torch.compile(
        lambda start, steps: f(params, start=start, steps=steps), fullgraph=True, backend="aot_eager"
    )
    for count in range(2, 14):
        start = torch.arange(float(count))
        got, want = compiled(start, 3), f(params, start=start, steps=3)
        assert_same([got, gradients(mixed(got, got), params)], [want, gradients(mixed(want, want), params)])
    assert_same(compiled(start, 4), f(params, start=start, steps=4))


def test_compiled_code_follows_the_number_of_steps():
    f = sg.to_torch(tagger())
    compiled = torch.compile(f, fullgraph=True, backend="aot_eager", dynamic=True)
    for steps, width in [*((steps, 5) for steps in range(6, 16)), (7, 4)]:
        params, reals, label = tensors(steps=steps, H=width)
        got, want = (run(params, **as_inputs(reals, label)) for run in (compiled, f))
        assert_same([got, gradients(mixed(got, got), reals)], [want, gradients(mixed(want, want), reals)])


@pytest.mark.skipif(not Path("/proc/self/stat").exists() or torch.get_num_threads() < 2, reason="needs Linux's OpenMP")
def test_pytorch_threads_sleep_during_a_large_call(monkeypatch):
    module, seen = tagger(backend="numba"), []
    runtime, run = openmp._runtime(torch._C.__file__, 0), module.INTERFACE.run
    monkeypatch.setattr(openmp, "_STALL_SECONDS", np.inf)
    monkeypatch.setattr(openmp, "_resting_until", time.monotonic())
    monkeypatch.setattr(module.INTERFACE, "run", lambda *a: seen.append(runtime.omp_in_parallel()) or run(*a))

    def call(**sizes):
        params, reals, label = tensors(**sizes)
        sg.to_torch(module)(params, **as_inputs(reals, label, threads=2))

    call()
    call(batch=(32,), steps=100, H=128)
    other = threading.Thread(target=lambda: call(batch=(32,), steps=100, H=128))
    other.start()
    other.join()
    assert seen == [0, 1, 1]
    with pytest.raises(ZeroDivisionError), openmp.asleep(torch._C.__file__):
        raise ZeroDivisionError
    assert not runtime.omp_in_parallel()
