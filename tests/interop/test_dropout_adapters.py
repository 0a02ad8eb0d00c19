"""A model with dropout inside PyTorch and JAX."""

import jax
import numpy as np
import pytest
import torch
from modules import built

import symgrad as sg


class Thinned(sg.Model, backend="numpy", dtype="float32"):
    w, x, h = sg.param(40), sg.series(40), sg.state(40)
    kept = sg.output(sg.dropout(w * x, 0.5))
    h.next = h + kept
    loss = sg.sum(kept)


PARAMS, X = {"w": np.ones(40, np.float32)}, np.ones((6, 3, 40), np.float32)


@pytest.fixture(scope="module")
def module():
    return built(Thinned, "numpy", "float32")


def test_torch_follows_its_seed_and_the_mode_of_the_parameters(module):
    f, x = sg.to_torch(module), torch.tensor(X)
    network = torch.nn.ModuleDict({"own": (params := f.as_parameters(PARAMS))})
    torch.manual_seed(0)
    first, second = f(params, x=x)["kept"], f(params, x=x)["kept"]
    (first * x).sum().backward()
    assert not torch.equal(first, second) and torch.equal(params["w"].grad, first.sum((0, 1)))
    torch.manual_seed(0)
    assert f.loss(params, x=x) == first.sum()

    network.eval()
    generator = torch.get_rng_state()
    assert torch.equal(f(params, x=x)["kept"], x) and torch.equal(torch.get_rng_state(), generator)
    want = module.forward(PARAMS, x=X, training=True, seed=3).outputs["kept"]
    assert np.array_equal(f(params, x=x, training=True, seed=3)["kept"].detach(), want)
    with pytest.raises(TypeError, match="training=True or training=False"):
        f({"w": params["w"]}, x=x)


@pytest.mark.slow
def test_torch_compile_has_new_masks_in_each_call(module):
    f, x = sg.to_torch(module), torch.tensor(X)
    params = f.as_parameters(PARAMS)
    compiled = torch.compile(lambda x: f(params, x=x)["kept"], fullgraph=True, backend="aot_eager")
    first, second = compiled(x), compiled(x)
    first.sum().backward()
    assert not torch.equal(first, second) and torch.equal(params["w"].grad, first.sum((0, 1)))
    params.eval()
    assert torch.equal(compiled(x), x)


def test_jax_takes_a_key(module):
    f, keys = sg.to_jax(module), jax.random.split(jax.random.key(0), 6)

    def total(params, key, x=X):
        kept = f(params, x=x, training=True, seed=key)["kept"]
        return kept.sum(), kept

    slopes, kept = jax.jit(jax.grad(total, has_aux=True))(PARAMS, keys[0])
    assert np.array_equal(slopes["w"], kept.sum((0, 1))) and not np.array_equal(kept, total(PARAMS, keys[1])[1])
    mapped = jax.vmap(lambda key, x: total(PARAMS, key, x)[1])(keys, X)
    assert np.array_equal(mapped[4], total(PARAMS, keys[4], X[4])[1]) and not np.array_equal(mapped[0], mapped[1])
    assert np.array_equal(jax.vmap(lambda x: f(PARAMS, x=x, training=False)["kept"])(X), X)
    with pytest.raises(TypeError, match="pass seed="):
        f(PARAMS, x=X, training=True)
    with pytest.raises(TypeError, match="static_argnames"):
        jax.jit(lambda training: f(PARAMS, x=X, training=training))(False)
