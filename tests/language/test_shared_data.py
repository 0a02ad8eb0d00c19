"""A `penalty` that reads data, which all examples then share."""

import jax
import numpy as np
import pytest
import torch
from modules import built

import symgrad as sg
from symgrad.checking import check


class Spline(sg.Model):
    K = sg.size()
    w, basis, y = sg.param(K), sg.data(K), sg.data()
    roughness, strength, anchor = sg.data(K, K), sg.data(), sg.data(index=K)

    fitted = sg.output(basis @ w)
    loss = (fitted - y) ** 2 / strength
    penalty = strength * w @ roughness @ w + w[anchor] ** 2


def problem(examples=7, K=4):
    rng = np.random.default_rng(0)
    own = {"basis": rng.normal(size=(examples, K)), "y": rng.normal(size=examples)}
    return rng.normal(size=K), own, {"roughness": np.cov(rng.normal(size=(K, 9))), "strength": 2.0, "anchor": 1}


def by_hand(w, basis, y, roughness, strength, anchor):
    errors, held = basis @ w - y, np.eye(len(w))[anchor]
    return {
        "loss": errors @ errors / strength + strength * w @ roughness @ w + w[anchor] ** 2,
        "w": 2 * (errors @ basis / strength + strength * roughness @ w + held * w),
        "roughness": strength * np.outer(w, w),
        "strength": w @ roughness @ w - errors @ errors / strength**2,
    }


@pytest.mark.parametrize(("examples", "threads"), [(0, 1), (7, 1), (300_000, 3)])
def test_it_counts_once(backend, examples, threads):
    w, own, shared = problem(examples)
    result = built(Spline, backend).gradient(
        {"w": w}, **own, **shared, wrt=["w", "roughness", "strength"], threads=threads
    )
    for name, want in by_hand(w, **own, **shared).items():
        np.testing.assert_allclose(result.grad.get(name, result.loss), want, 1e-10)


def test_the_other_functions(backend):
    (w, own, shared), module = problem(), built(Spline, backend)
    errors = own["basis"] @ w - own["y"]
    each = module.gradient({"w": w}, **own, **shared, wrt=["w", "strength"], per_example=True).grad
    np.testing.assert_allclose(each["w"], errors[:, None] * own["basis"])
    np.testing.assert_allclose(each["strength"], -(errors**2) / 4)
    want = own["basis"].T @ own["basis"] + 4 * shared["roughness"] + np.diag([0, 2, 0, 0])
    np.testing.assert_allclose(module.hessian({"w": w}, **own, **shared), want)
    assert module.forward({"w": w}, basis=own["basis"]).loss is None


def test_a_batch_axis_is_refused():
    w, own, shared = problem()
    with pytest.raises(ValueError, match=r"strength must have the shape \(\).*penalty"):
        built(Spline, "numpy").gradient({"w": w}, **own, **shared | {"strength": np.ones(7)})


def test_minibatches_share_it_out():
    (w, own, shared), module = problem(12), built(Spline, "numpy")
    fit = sg.fit(module, {"w": w}, **own, **shared, batch_size=4, epochs=1, method="sgd", rate=1e-9, progress=False)
    np.testing.assert_allclose((w - fit.params["w"]) * 4e9, by_hand(w, **own, **shared)["w"], 1e-5)


def test_through_torch():
    w, own, shared = problem()
    f, want = sg.to_torch(built(Spline, "numpy")), by_hand(w, **own, **shared)
    tensors = {
        name: torch.tensor(x, dtype=torch.float64, requires_grad=True) for name, x in [("w", w), ("strength", 2)]
    }
    f({"w": tensors["w"]}, **own, **shared | {"strength": tensors["strength"]})["loss"].backward()
    for name, tensor in tensors.items():
        np.testing.assert_allclose(tensor.grad, want[name])


@pytest.mark.slow
def test_under_vmap():
    (w, own, shared), strengths = problem(), np.arange(1.0, 8)
    f = sg.to_jax(built(Spline, "numpy"))

    def run(strength, basis, y):
        return f({"w": w}, basis=basis, y=y, **shared | {"strength": strength})

    def want(strength, k):
        return by_hand(w, own["basis"][[k]], own["y"][[k]], **shared | {"strength": strength})["strength"]

    with jax.enable_x64(True):
        slope = jax.grad(lambda *arguments: run(*arguments)["loss"])
        np.testing.assert_allclose(jax.vmap(slope)(strengths, *own.values()), list(map(want, strengths, range(7))))
        np.testing.assert_allclose(jax.vmap(slope, (None, 0, 0))(2.0, *own.values()), [want(2, k) for k in range(7)])
        fitted = jax.vmap(lambda *arguments: run(*arguments)["fitted"])(strengths, *own.values())
    np.testing.assert_allclose(fitted, own["basis"] @ w)


def test_a_prior_given_as_data():
    class Bayes(sg.Model):
        m, scale, y = sg.param(), sg.data(), sg.series()
        w = sg.normal(m / scale, std=1)
        loss = (scale * w - y) ** 2
        penalty = sg.kl(w)

    result = built(Bayes, "numpy").gradient({"m": 3}, scale=2, y=np.ones((2, 3)), noise={"w": np.zeros((2, 1))})
    np.testing.assert_allclose([result.loss, result.grad["m"]], [24 + 9 / 8, 24 + 3 / 4])


@pytest.mark.slow
def test_check():
    assert check(Spline, "numpy").passed


def test_scores_and_estimates():
    (w, own, shared), module = problem(), built(Spline, "numpy")
    scores = module.jacobian({"w": w}, of="loss", **own, **shared)["w"]
    np.testing.assert_allclose(scores, (own["basis"] @ w - own["y"])[:, None] * own["basis"])
    found = sg.estimate(module, {"w": w}, **own, **shared, covariance="robust")
    np.testing.assert_allclose(by_hand(found.params["w"], **own, **shared)["w"], 0, atol=1e-9)
    assert found.observations == 7
