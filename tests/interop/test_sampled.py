"""The backward pass must see the draws that the forward pass made."""

import jax
import numpy as np
import pytest
import torch
from interop.cases import Walk, assert_same, noisy_model
from modules import built
from torch.utils.checkpoint import checkpoint

import symgrad as sg

POINT, TARGET = {"mu": 0.5, "scale": 1.5}, np.array([0.3, -1.0])


class Drift(sg.Model):
    pull, sigma = sg.param(), sg.param()
    x, dW = sg.state(), sg.wiener()
    x.d = -pull * x * sg.dt + sigma * dW
    end = sg.output(x.final)
    loss = x.final**2


def leaves(point):
    return {name: torch.tensor(value, dtype=torch.float64, requires_grad=True) for name, value in point.items()}


def by_hand(draw):
    """The gradient of loss + sum(draw**3), from the draws that came out."""
    draw = np.asarray(draw)
    slope = 2 * (draw - TARGET[:, None]) / draw.shape[1] + 3 * draw**2
    return {"mu": slope.sum() + 2 * POINT["mu"], "scale": (slope * (draw - POINT["mu"]) / POINT["scale"]).sum()}


@pytest.mark.parametrize("way", ["eager", "checkpointed", "compiled"])
def test_torch_draws_anew_and_repeats_them_backward(way):
    f = sg.to_torch(built(noisy_model(), "numpy"))

    def scalar(params):
        out = f(params, target=TARGET, samples=5)
        return out["loss"] + (out["draw"] ** 3).sum(), out["draw"].detach()

    run = {
        "eager": scalar,
        "checkpointed": lambda params: checkpoint(scalar, params, use_reentrant=False),
        "compiled": torch.compile(scalar, fullgraph=True, backend="aot_eager"),
    }[way]
    draws = []
    for seed in (0, None, 0):
        params = leaves(POINT)
        if seed is not None:
            torch.manual_seed(seed)
        value, draw = run(params)
        value.backward()
        assert_same({name: leaf.grad for name, leaf in params.items()}, by_hand(draw))
        draws.append(draw.tolist())
    assert draws[0] == draws[2] != draws[1]


def test_jax_takes_a_key_and_repeats_the_draws_backward():
    f = sg.to_jax(built(noisy_model(), "numpy"))

    def scalar(params, seed):
        out = f(params, target=TARGET, samples=5, seed=seed)
        return out["loss"] + (out["draw"] ** 3).sum(), out["draw"]

    with jax.enable_x64(True):
        grad, draws = jax.jit(jax.vmap(jax.grad(scalar, has_aux=True), (None, 0)))(
            POINT, jax.random.split(jax.random.key(0))
        )
        with pytest.raises(TypeError, match="pass seed="):
            scalar(POINT, None)
    grad, draws = jax.device_get((grad, draws))
    assert not np.isin(draws[0], draws[1]).any()
    for k in range(2):
        assert_same({name: slopes[k] for name, slopes in grad.items()}, by_hand(draws[k]))


NOISE = np.random.default_rng(0).standard_normal((2, 6))


@pytest.mark.parametrize(
    ("model", "point", "inputs"),
    [
        (noisy_model("score"), POINT, {"target": TARGET, "samples": 40, "seed": 2**63 + 2**31 + 5}),
        (noisy_model("price", False), POINT, {"target": TARGET, "samples": 40, "seed": 3}),
        (noisy_model("exact", False), POINT, {"target": TARGET}),
        (noisy_model("quadrature", False), POINT, {"target": TARGET}),
        (noisy_model(), POINT, {"target": TARGET, "noise": {"xi": NOISE}}),
        (Walk, {"pull": 0.7, "sigma": 0.4}, {"samples": 9, "seed": 1, "steps": 5, "lengths": [5, 2]}),
        (Drift, {"pull": 0.7, "sigma": 0.4}, {"samples": 9, "seed": 1, "steps": 5, "duration": 0.5}),
    ],
    ids=["score", "price", "exact", "quadrature", "noise", "walk", "sde"],
)
def test_both_adapters_give_the_modules_own_estimate(model, point, inputs):
    module, params = built(model, "numpy"), leaves(point)
    want, values = module.gradient(point, **inputs), module.forward(point, **inputs)
    out, state = sg.to_torch(module).with_state(params, **inputs)
    out["loss"].backward()
    assert_same([out, state], [{"loss": values.loss, **values.outputs}, values.state])
    assert_same({name: leaf.grad for name, leaf in params.items()}, want.grad)
    f = sg.to_jax(module)
    with jax.enable_x64(True):
        assert_same(jax.jit(lambda p: f.with_state(p, **inputs))(point), [out, state])
        assert_same(jax.jit(jax.value_and_grad(lambda p: f(p, **inputs)["loss"]))(point), (want.loss, want.grad))


def test_an_integer_seed_may_change_in_compiled_code():
    module = built(noisy_model(), "numpy")
    in_jax, in_torch = sg.to_jax(module), sg.to_torch(module)
    jitted = jax.jit(lambda seed: in_jax.loss(POINT, target=TARGET, samples=4, seed=seed))
    compiled = torch.compile(
        lambda seed: in_torch.loss(POINT, target=TARGET, samples=4, seed=seed), fullgraph=True, backend="aot_eager"
    )
    for seed in [*range(10), 2**40 + 3]:
        want = module.forward(POINT, target=TARGET, samples=4, seed=seed).loss
        with jax.enable_x64(True):
            assert_same([jitted(seed), compiled(seed)], [want, want])
