"""`symgrad.layers` against `torch.nn`, and names with dots in every function and adapter."""

import copy
import pickle
import re
import runpy

import jax
import numpy as np
import pandas as pd
import pytest
import torch
from dask.distributed import Client
from modules import built
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import symgrad as sg
from symgrad.checking import check
from symgrad.cli import main
from symgrad.generation import source_text
from symgrad.layers import Dense, LayerNorm
from symgrad.loading import find_models


def assert_same_with_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs)
    weights = [torch.randn_like(value) for value in theirs]
    torch.testing.assert_close(*(torch.autograd.grad(values, inputs, weights) for values in (ours, theirs)))


@pytest.mark.parametrize(
    ("kind", "backend"),
    [
        *((kind, "numpy") for kind in ("LSTM", "GRU", "RNN", "relu")),
        *(pytest.param(kind, "numba", marks=pytest.mark.slow) for kind in ("LSTM", "GRU", "RNN")),
    ],
)
def test_two_bidirectional_layers_carry_over(kind, backend):
    name, states = "RNN" if kind == "relu" else kind, "hc" if kind == "LSTM" else "h"
    ours, theirs = ({"activation": sg.relu}, {"nonlinearity": "relu"}) if kind == "relu" else ({}, {})

    class TwoWays(sg.Model):
        D, H = sg.size(), sg.size()
        x = sg.series(D)
        cells, features, ends = [], x, []
        for width in (D, 2 * H):
            for reverse in (False, True):
                cells.append(getattr(sg.layers, name)(width, H, reverse=reverse, **ours))
            features = sg.concat(cells[-2](features), cells[-1](features))
        y = sg.output(features)
        for state in states:
            for cell in cells:
                ends.append(getattr(cell, state).final)
        last = sg.output(sg.stack(ends))

    torch.manual_seed(0)
    peer = getattr(torch.nn, name)(3, 5, num_layers=2, bidirectional=True, batch_first=True, **theirs).double()
    x, lengths = torch.randn(4, 7, 3, dtype=float, requires_grad=True), [2, 7, 1, 5]
    starts = torch.randn(len(states), 4, 4, 5, dtype=float, requires_grad=True)
    params, state = {}, {}
    for k, (U, W, B, A) in enumerate(peer.all_weights):
        own = {"U": U, "W": W, "B": B, "A": A} if kind == "GRU" else {"U": U, "W": W, "B": B + A}
        params |= {f"cells.{k}.{letter}": tensor for letter, tensor in own.items()}
        state |= {f"cells.{k}.{letter}": start[k] for letter, start in zip(states, starts, strict=True)}

    got, final = sg.to_torch(built(TwoWays, backend)).with_state(params, x=x, lengths=lengths, state=state)
    packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    y, last = peer(packed, tuple(starts) if kind == "LSTM" else starts[0])
    y, last = pad_packed_sequence(y, batch_first=True)[0], torch.cat(last) if kind == "LSTM" else last
    assert_same_with_gradients([got["y"], got["last"].transpose(0, 1)], [y, last], [x, starts, *peer.parameters()])
    torch.testing.assert_close(torch.stack([final[f"cells.{k}.{s}"] for s in states for k in range(4)]), last)


def test_dense_and_layer_norm_carry_over_along_the_last_axes():
    peers = [
        *(torch.nn.Linear(4, 4), torch.nn.Linear(4, 2, bias=False)),
        *(torch.nn.LayerNorm(4), torch.nn.LayerNorm(4, eps=0.5, bias=False), torch.nn.LayerNorm((4, 4))),
    ]

    class Shapes(sg.Model):
        D, x = sg.size(), sg.data(2, 4, 4)
        parts = [Dense(4, 4), Dense(4, D, bias=False), LayerNorm(4), LayerNorm(4, eps=0.5, bias=False), LayerNorm(4, 4)]
        y = []
        for part in parts:
            for given in (x, x[0], x[0, 0])[: 2 if part is parts[-1] else 3]:
                y.append(sg.output(part(given)))

    torch.manual_seed(0)
    x, params, theirs = torch.randn(2, 4, 4, dtype=float, requires_grad=True), {}, []
    for k, peer in enumerate(peers):
        for letter, tensor in zip("WB" if k < 2 else "GB", peer.double().parameters(), strict=False):
            params[f"parts.{k}.{letter}"] = torch.nn.init.normal_(tensor)
        theirs += [peer(given) for given in (x, x[0], x[0, 0])[: 2 if peer is peers[-1] else 3]]
    ours = sg.to_torch(built(Shapes, "numpy"))(params, x=x)
    assert_same_with_gradients([ours[f"y.{k}"] for k in range(len(theirs))], theirs, [x, *params.values()])


def test_a_cell_runs_on_the_clock_that_it_is_given():
    class Encoder(sg.Model):
        source = sg.clock()
        x, cell = sg.series(2, clock=source), sg.layers.LSTM(2, 3, clock=source, reverse=True)
        cell(x)
        loss = sg.sum(cell.c.final)

    rules = Encoder.__specification__.equations.recurrences
    assert [(state.level, rule.backward) for state, rule in rules.items()] == [(Encoder.x.node.level, True)] * 2


class Part(sg.Layer):
    def __init__(self):
        self.b, self.unused, self.x, self.h = sg.param(init=0.5), sg.param(2), sg.series(), sg.state()

    def __call__(self, scale):
        self.z = sg.sin(scale * self.x + self.b * self.h)
        self.h.next = self.z * self.z + self.z
        self.y = sg.output(2 * self.h.next)
        return self.y


class Dotted(sg.Model):
    """Its identifiers would collide if a dot were only replaced, and `values` and `keys` are a dict's own."""

    values, values_b, keys = Part(), sg.param(init=2), [sg.param(init=3)]
    values_z = sg.cos(values_b)
    loss = keys[0] * values(values_z) ** 2 + values_z


class Plain(sg.Model):
    b, unused, x, h, c, k = sg.param(init=0.5), sg.param(2), sg.series(), sg.state(), sg.param(init=2), sg.param(init=3)
    z = sg.sin(sg.cos(c) * x + b * h)
    h.next = z * z + z
    y = sg.output(2 * h.next)
    loss = k * y**2 + sg.cos(c)


PATHS = {name: f"values.{name}" for name in ("b", "unused", "x", "h", "y")} | {"c": "values_b", "k": "keys.0"}
X = np.random.default_rng(0).normal(size=(4, 5))


def dotted(named):
    return {PATHS.get(name, name): value for name, value in named.items()}


def assert_same(got, want):
    assert list(got) == list(want)
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-6, err_msg=name)


@pytest.fixture
def plain():
    module = built(Plain, "numpy")
    return module.gradient(module.init(), x=X)


def test_gradients_and_states_go_by_paths(backend):
    module, peer = built(Dotted, backend), built(Plain, "numpy")
    assert_same(params := module.init(), dotted(peer.init()))
    options = {"lengths": [5, 2, 4, 1], "wrt": ["h", "b", "x", "unused", "c"], "state": {"h": X[:, 0]}}
    want = peer.gradient(peer.init(), x=X, **options)
    options |= {"wrt": [PATHS[name] for name in options["wrt"]], "state": dotted(options["state"])}
    got = module.gradient(params, **{"values.x": X}, **options)
    assert_same(got.grad, dotted(want.grad))
    assert_same(got.state, dotted(want.state))


def test_every_function_takes_paths():
    module, peer = built(Dotted, "numpy"), built(Plain, "numpy")
    params, inputs, start = module.init(), {"values.x": X}, peer.init()
    each = module.gradient(params, **inputs, per_example=True).grad
    assert_same(each, dotted(peer.gradient(start, x=X, per_example=True).grad))
    assert_same(module.vjp(params, **inputs)[1]({"values.y": X}), dotted(peer.vjp(start, x=X)[1]({"y": X})))
    np.testing.assert_allclose(module.hessian(params, **inputs), peer.hessian(start, x=X))
    f, g = module.objective(params, **inputs), peer.objective(start, x=X)
    np.testing.assert_allclose(f(f.x0)[1], g(g.x0)[1])
    column = pd.Series(X[0], pd.date_range("2020", periods=5))
    assert module.forward(params, **{"values.x": column}).loss == pytest.approx(peer.forward(start, x=X[0]).loss)
    with pytest.raises(ValueError, match=r"values\.x"):
        module.forward(params, **{"values.x": column[::-1]})
    trained = sg.fit(module, params, **inputs, epochs=2, progress=False)
    assert_same(trained.params, dotted(sg.fit(peer, start, x=X, epochs=2, progress=False).params))
    assert check(Dotted, backend="numpy").passed


def test_the_derivation_and_the_kernels_use_paths(backend):
    derivation = sg.derive(Dotted)
    assert "values.h[t] = values.z[t]·values.z[t] + values.z[t]" in str(derivation)
    assert r"\frac{\partial L}{\partial \mathrm{values}{.}b}" in derivation.render("latex")
    head, _, kernels = source_text(Dotted, backend).partition("# Support code")[0].partition("# The kernels")
    assert "gradient(params, **{'values.x': ...})" in head
    assert {"values_z", "values_z_2", "values_h"} <= set(re.findall(r"\w+", kernels))


def test_pytorch_knows_parameters_by_their_paths(plain):
    module = built(Dotted, "numpy")
    f, network, start = sg.to_torch(module), torch.nn.Module(), module.init()
    network.own = params = f.as_parameters(start)
    assert dict(params.named_parameters()).keys() == params.state_dict().keys() == start.keys()
    assert "own.values.b" in network.state_dict()
    torch.compile(lambda x: f.loss(params, **{"values.x": x}), fullgraph=True, backend="eager")(
        torch.tensor(X)
    ).backward()
    assert_same({name: tensor.grad for name, tensor in params.items()}, dotted(plain.grad))

    other = pickle.loads(pickle.dumps(copy.deepcopy(network)))
    torch.optim.SGD(network.parameters(), 0.1).step()
    assert other.own["keys.0"] == start["keys.0"] == 3 != params["keys.0"]
    other.load_state_dict(network.state_dict())
    assert other.own["keys.0"] == params["keys.0"]
    with pytest.raises(TypeError, match=r"values\.b"):
        f.as_parameters({})


def test_jax_and_dask_take_paths(plain):
    module, inputs = built(Dotted, "numpy"), {"values.x": X}
    with jax.enable_x64():
        grad = jax.jit(jax.grad(lambda params: sg.to_jax(module).loss(params, **inputs)))(module.init())
    assert_same({name: grad[name] for name in module.init()}, dotted(plain.grad))
    with Client(processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None, n_workers=1) as client:
        result = sg.to_dask(module, client, shards=2).gradient(module.init(), **inputs)
    assert_same(result.grad, dotted(plain.grad))
    assert_same(result.state, dotted(plain.state))


@pytest.mark.parametrize("estimator", ["reparam", "price", "score"])
def test_a_layers_draws_take_noise_by_their_paths(estimator):
    class Noisy(sg.Layer):
        def __init__(self):
            self.mean, self.std = sg.param(2, init=[1, 2]), sg.param(2, init=0.5)

        def __call__(self):
            self.probe = sg.normal(self.mean, std=self.std, estimator=estimator)
            return self.probe

    class Drawn(sg.Model):
        z = Noisy()
        loss = sg.sum(z()) ** 2

    module = built(Drawn, "numpy")
    assert module.forward(module.init(), noise={"z.probe": [[2, 4]]}).loss == 36
    result = module.gradient(module.init(), samples=20_000, seed=0, stderr=True)
    assert np.all(abs(result.grad["z.std"] - 1) <= 4 * result.stderr["z.std"] + 1e-12)


@pytest.mark.parametrize("name", ["rnn", "gru", "lstm"])
def test_a_bundled_cell_is_printed_with_its_equations(name, tmp_path, capsys):
    assert main(["models", name]) == 0
    (path := tmp_path / "mine.py").write_text(text := capsys.readouterr().out, encoding="utf-8")
    assert "self.h.next = " in text and "sg.layers" not in text
    mine, (bundled,) = runpy.run_path(str(path))[name.upper()].__specification__, find_models(name)
    assert mine.equations.results == bundled.__specification__.equations.results
    assert mine.equations.names == bundled.__specification__.equations.names
    assert not [own for own in mine.equations.names.values() if own.startswith("cell.")]
