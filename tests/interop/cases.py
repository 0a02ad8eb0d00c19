"""Models for the adapters' tests, and the same equations written directly in a framework."""

import functools

import numpy as np
from modules import built

import symgrad as sg

LENGTHS = np.array([4, 1, 3])


@functools.cache
def tagger_model(outputs=True, penalised=True):
    class Tagger(sg.Model):
        D, H, K = sg.size(), sg.size(), sg.size()
        U, W, V, gain = sg.param(H, D), sg.param(H, H), sg.param(K, H), sg.param()
        x, label, bias = sg.series(D), sg.series(index=K), sg.data(H)
        h = sg.state(H)

        h.next = sg.tanh(U @ x + W @ h + bias)
        scores = gain * (V @ h.next)
        loss = -sg.log_softmax(scores)[label]
        if outputs:
            y, last = sg.output(scores), sg.output(h.final)
        if penalised:
            penalty = sg.sum(W**2) / 2

    return Tagger


def tagger(outputs=True, penalised=True, backend="numpy", dtype="float64"):
    return built(tagger_model(outputs, penalised), backend, dtype)


def native_tagger(xp, params, x, label, bias, state=None, lengths=None, penalised=True):
    """`xp` is torch or jax.numpy."""
    h = 0 * x[..., 0, :1] + 0 * bias if state is None else state["h"]
    loss, ys = penalised * (params["W"] ** 2).sum() / 2, []
    for t in range(x.shape[-2]):
        alive = xp.asarray(True) if lengths is None else (t < lengths)[..., None]
        h = xp.where(alive, xp.tanh(x[..., t, :] @ params["U"].T + h @ params["W"].T + bias), h)
        scores = params["gain"] * (h @ params["V"].T)
        chosen = label[..., t, None] == xp.arange(scores.shape[-1])
        loss = loss + (alive * chosen * (xp.log(xp.exp(scores).sum(-1))[..., None] - scores)).sum()
        ys.append(alive * scores)
    return {"loss": loss, "y": xp.stack(ys, -2), "last": h}


def problem(batch=(3,), steps=4, D=2, H=5, K=3, seed=0):
    """Parameters, real inputs with the starting state as "h", and labels."""
    generator = np.random.default_rng(seed)

    def draw(**shapes):
        return {name: np.asarray(generator.standard_normal(shape) / H**0.5) for name, shape in shapes.items()}

    params, reals = (
        draw(U=(H, D), W=(H, H), V=(K, H), gain=()),
        draw(x=(*batch, steps, D), bias=(*batch, H), h=(*batch, H)),
    )
    return params, reals, generator.integers(K, size=(*batch, steps))


def as_inputs(reals, label, **options):
    return {"x": reals["x"], "bias": reals["bias"], "state": {"h": reals["h"]}, "label": label, **options}


def mixed(out, keys):
    """A scalar whose cotangents differ from entry to entry."""
    return sum((out[key] ** 2 + out[key]).sum() for key in keys)


class Decay(sg.Model):
    """It has no series, so its steps come from `steps=` or `lengths=`, and it reads the clock."""

    rate = sg.param()
    start = sg.data()
    h = sg.state()
    h.init = start
    h.next = rate * h + sg.time
    path = sg.output(h.next)
    loss = h.next**2


@functools.cache
def noisy_model(estimator="reparam", outputs=True):
    class Noisy(sg.Model):
        mu, scale = sg.param(), sg.param()
        target = sg.data()
        xi = sg.normal(mu, std=scale, estimator=estimator)
        loss = (xi - target) ** 2
        penalty = mu**2
        if outputs:
            draw = sg.output(xi)

    return Noisy


class Walk(sg.Model):
    pull, sigma = sg.param(), sg.param()
    x = sg.state()
    jump = sg.normal(0, std=sigma, per_step=True)
    x.next = pull * x + jump
    path = sg.output(x.next)
    loss = x.next**2


def assert_same(got, want, tolerance=1e-11):
    """Equal nests of arrays, to `tolerance` of the largest entry of each."""
    if isinstance(want, dict):
        assert set(got) == set(want)
        got, want = [got[key] for key in want], list(want.values())
    if isinstance(want, list | tuple):
        for own, other in zip(got, want, strict=True):
            assert_same(own, other, tolerance)
        return
    got, want = (np.asarray(array.detach() if hasattr(array, "detach") else array) for array in (got, want))
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(initial=0), equal_nan=False)
