import jax
import numpy as np
import pytest
import torch
from modules import built

import symgrad as sg


class Wave(sg.Model):
    mu = sg.param(2)
    z = sg.output(sg.normal(mu, std=1))
    loss = sg.cos(z[0] * z[1])


@pytest.mark.parametrize("sampler", ["sobol", "antithetic"])
def test_the_adapters_and_a_pullback_take_the_sampler(sampler):
    module, mu = built(Wave, dtype="float32"), np.float32([0.3, 0.5])
    options = {"samples": 64, "seed": 2, "sampler": sampler}
    want = module.gradient({"mu": mu}, **options).grad["mu"]
    assert not np.allclose(want, module.gradient({"mu": mu}, samples=64, seed=2).grad["mu"])
    sg.to_torch(module).loss({"mu": (leaf := torch.tensor(mu, requires_grad=True))}, **options).backward()
    by_jax = jax.jit(jax.grad(lambda mu: sg.to_jax(module).loss({"mu": mu}, **options)))(mu)
    pulled = module.vjp({"mu": mu}, **options)[1]({"loss": 1, "z": np.zeros((64, 2))})["mu"]
    for got in leaf.grad, by_jax, pulled:
        np.testing.assert_allclose(got, want, rtol=1e-5)


def test_the_adapters_take_differences():
    class Cut(sg.Model):
        strike = sg.param()
        loss = sg.where(sg.normal(0, std=1, estimator="difference") > strike, 1, 0)

    module, options = built(Cut, dtype="float32"), {"samples": 4000, "seed": 2}
    want = module.gradient({"strike": 0.5}, **options).grad["strike"]
    sg.to_torch(module).loss({"strike": (leaf := torch.tensor(0.5, requires_grad=True))}, **options).backward()
    by_jax = jax.jit(jax.grad(lambda strike: sg.to_jax(module).loss({"strike": strike}, **options)))(0.5)
    np.testing.assert_allclose([leaf.grad, by_jax], want, rtol=1e-5)
    assert abs(want + 0.352) < 0.1
