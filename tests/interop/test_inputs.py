"""The adapters read their arguments as the module does."""

import dask.array
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from dask.distributed import Client
from harness.given import FILTER_PARAMS, Filter, Gaps, Regression, on_numpy, unequal_series
from interop.cases import assert_same

import symgrad as sg

LISTED, PADDED = unequal_series()
X = pd.DataFrame({"a": [3.0, 1, 2], "b": [0, 1, 0]})
STAMPS = 1_700_000_000 + np.arange(8)


@pytest.fixture(autouse=True)
def float64_in_jax():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module")
def client():
    local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, threads_per_worker=1, **local) as client:
        yield client


@pytest.fixture(params=["torch", "jax", "dask"])
def loss(request):
    def call(module, params, **inputs):
        if request.param == "dask":
            return sg.to_dask(module, request.getfixturevalue("client"), 2).gradient(params, **inputs).loss
        return float(getattr(sg, f"to_{request.param}")(module).loss(params, **inputs))

    return call


def test_tables_and_labels(loss):
    module, params = on_numpy(Regression), {"w": pd.Series([1, 2], X.columns)}
    assert loss(module, params, x=X, y=X.a) == 4
    assert np.isnan(loss(module, params, x=X, y=pl.Series([1, None, 2])))
    for inputs, message in [
        ({"x": X, "y": X.a.sort_values()}, "index of y"),
        ({"x": X[["b", "a"]], "y": X.a}, "columns of x"),
        ({"x": pl.DataFrame({"day": pd.date_range("2020", periods=3), "b": X.b}), "y": X.a}, "'day'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            loss(module, params, **inputs)
    with pytest.raises(ValueError, match="counts time"):
        loss(on_numpy(Gaps), {"a": 1}, t=X.set_axis(pd.date_range("2020", periods=3)))


def test_unequal_series_and_series_end_to_end(loss):
    module = on_numpy(Filter)
    assert loss(module, FILTER_PARAMS, **LISTED) == pytest.approx(module.forward(FILTER_PARAMS, **PADDED).loss)
    with pytest.raises(ValueError, match=r"y\[0\] has 4 steps"):
        loss(module, FILTER_PARAMS, **LISTED | {"y": LISTED["y"][::-1]})
    with pytest.raises(ValueError, match="end to end"):
        loss(on_numpy(Gaps), {"a": 1}, t=np.arange(4.0), lengths=[2, 2])
    # The lengths of each of Dask's two shards add up to the steps.
    assert loss(on_numpy(Gaps), {"a": 1}, t=np.arange(4.0), lengths=[2] * 4) == 4


def test_what_float32_cannot_hold(loss):
    for t in (STAMPS, STAMPS + 0.5, STAMPS.tolist()):
        with pytest.raises(ValueError, match="float32"):
            loss(on_numpy(Gaps, "float32"), {"a": 1}, t=t)


def test_names_as_they_were_typed(loss):
    assert loss(on_numpy(Gaps), {"𝑎": 2}, **{"𝑡": [0, 1]}, state={"𝑏efore": -1}) == 4


def test_gradients_reach_each_of_a_list_of_unequal_arrays():
    module = on_numpy(Filter)
    padded = module.gradient(FILTER_PARAMS, **PADDED, wrt="x").grad["x"]
    want = [row[:n] for row, n in zip(padded, PADDED["lengths"], strict=True)]
    tensors = [torch.tensor(part, requires_grad=True) for part in LISTED["x"]]
    assert_same(torch.autograd.grad(sg.to_torch(module).loss(FILTER_PARAMS, **LISTED | {"x": tensors}), tensors), want)
    slope = jax.grad(lambda x: sg.to_jax(module).loss(FILTER_PARAMS, **LISTED | {"x": x}))
    assert_same(jax.jit(slope)(LISTED["x"]), want)


def test_a_frameworks_own_arrays_are_checked_even_when_it_compiles(client):
    module = on_numpy(Gaps, "float32")
    in_torch, in_jax = sg.to_torch(module), sg.to_jax(module)
    compiled = torch.compile(lambda t: in_torch.loss({"a": 1.0}, t=t), backend="aot_eager", fullgraph=True)
    jitted = jax.jit(lambda t: in_jax.loss({"a": 1.0}, t=t))
    for t in (STAMPS, STAMPS + 0.5):
        for call in (
            lambda t: in_torch.loss({"a": 1}, t=torch.tensor(t)),
            lambda t: compiled(torch.tensor(t)),
            lambda t: jitted(t).block_until_ready(),
            lambda t: sg.to_dask(module, client).gradient({"a": 1}, t=dask.array.from_array(t)).loss,
        ):
            assert call(t - STAMPS[0]) == 7
            with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="float32"):
                call(t)
    t, want = torch.arange(3.0, dtype=torch.float64, requires_grad=True), np.array([-2.0, 0, 2])
    for grad in (torch.autograd.grad(compiled(t), t)[0].numpy(), jax.grad(jitted)(np.arange(3.0))):
        np.testing.assert_array_equal(grad, want, strict=True)


def test_compiled_torch_code_reads_tables_and_lists():
    f = sg.to_torch(on_numpy(Gaps))
    compiled = torch.compile(lambda t: f.loss({"a": 1.0}, t=t), backend="eager")
    assert compiled([[0.0, 1.0], [0.0, 2.0, 4.0]]) == 9
    with pytest.raises(ValueError, match="counts time"):
        compiled(X.set_axis(pd.date_range("2020", periods=3)))


def test_torch_compiles_one_graph_around_lists_arrays_and_further_parameters():
    f, w = sg.to_torch(on_numpy(Regression)), torch.ones(2)
    compiled = torch.compile(lambda p, x: f(p, x=x)["fitted"], backend="eager", fullgraph=True)
    assert compiled({"w": w, "other": w}, [[1, 2.0]]) == compiled({"w": w}, np.array([1, 2])) == 3


def test_mapped_lengths_read_a_shared_series_from_its_start():
    f, t = sg.to_jax(on_numpy(Filter)), {name: PADDED[name][2] for name in ("x", "y", "kind", "gain")}
    got = jax.vmap(lambda n: f(FILTER_PARAMS, **t, lengths=n)["path"])(jnp.array([1, 3]))
    assert_same(got, [f(FILTER_PARAMS, **t, lengths=n)["path"] for n in (1, 3)])


def test_jax_wraps_no_index():
    with jax.enable_x64(False), pytest.raises(ValueError, match="kind has integers beyond int32"):
        sg.to_jax(on_numpy(Filter, "float32"))(FILTER_PARAMS, **PADDED | {"kind": PADDED["kind"] + 2**32})


def test_results_are_found_under_the_typed_names(client):
    # Without its source, every name beyond ASCII may have been typed otherwise.
    source = "class M(sg.Model):\n \N{MICRO SIGN} = sg.param(init=3)\n ϕ = sg.output(2 * \N{MICRO SIGN})\n loss = ϕ**2"
    exec(source, namespace := {"sg": sg})
    module = on_numpy(namespace["M"])
    f, params = sg.to_jax(module), module.init()
    assert float(jax.jit(f)(params)["ϕ"]) == sg.to_torch(module)(params)["ϕ"] == 6
    assert jax.grad(f.loss)(params)["\N{MICRO SIGN}"] == 24
    assert sg.to_dask(module, client).gradient(params).grad["\N{MICRO SIGN}"] == 24
