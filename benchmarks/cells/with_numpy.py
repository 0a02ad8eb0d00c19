"""BPTT by hand: time-major, in place, and with only the recurrent product and its pullback inside the loops."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..harness.suite import Form, Forms
from .problem import Network

Arrays = dict[str, np.ndarray]
#: From the gradient for each new h, those for the input product and for the recurrent product.
Pullback = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def sigmoid_in_place(z: np.ndarray) -> None:
    z *= 0.5
    np.tanh(z, out=z)
    z *= 0.5
    z += 0.5


def rnn(p: Arrays, z: np.ndarray, h: np.ndarray) -> Pullback:
    """Each cell fills `h[1:]` from the input products `z`, which it may overwrite."""
    W, WT = p["W"], p["W"].T.copy()
    for z_t, old, new in zip(z, h, h[1:], strict=False):
        z_t += old @ WT
        np.tanh(z_t, out=new)

    def pullback(dh: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        dz, carried = 1 - h[1:] ** 2, np.zeros_like(h[0])
        for dz_t, dh_t in zip(dz[::-1], dh[::-1], strict=True):
            carried += dh_t
            dz_t *= carried
            np.dot(dz_t, W, out=carried)
        return dz, dz

    return pullback


def lstm(p: Arrays, z: np.ndarray, h: np.ndarray) -> Pullback:
    W, WT = p["W"], p["W"].T.copy()
    # One tanh serves all four gates, since sigmoid(z) = tanh(z / 2) / 2 + 1 / 2.
    scale = np.repeat(np.array([0.5, 0.5, 1, 0.5], z.dtype), h.shape[2])
    shift, (i, f, g, o) = 1 - scale, np.split(z, 4, -1)
    c, squashed = np.zeros_like(h), np.empty_like(h[1:])
    for t, z_t in enumerate(z):
        z_t += h[t] @ WT
        z_t *= scale
        np.tanh(z_t, out=z_t)
        z_t *= scale
        z_t += shift
        np.add(f[t] * c[t], i[t] * g[t], out=c[t + 1])
        np.multiply(o[t], np.tanh(c[t + 1], out=squashed[t]), out=h[t + 1])

    def pullback(dh: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes = np.stack([g * i * (1 - i), c[:-1] * f * (1 - f), i * (1 - g * g), squashed * o * (1 - o)], 2)
        dz, through_c = slopes.reshape(z.shape), o * (1 - squashed**2)
        carried, dc = np.zeros_like(h[0]), np.zeros_like(h[0])
        for t in reversed(range(len(z))):
            carried += dh[t]
            dc += carried * through_c[t]
            slopes[t, :, :3] *= dc[:, None]
            slopes[t, :, 3] *= carried
            dc *= f[t]
            np.dot(dz[t], W, out=carried)
        return dz, dz

    return pullback


def gru(p: Arrays, x: np.ndarray, h: np.ndarray) -> Pullback:
    W, WT, H = p["W"], p["W"].T.copy(), h.shape[2]
    products, gates, n = np.empty_like(x), x[..., : 2 * H].copy(), x[..., 2 * H :].copy()
    (r, z), h_n = np.split(gates, 2, -1), products[..., 2 * H :]
    for t, (product, gate, n_t) in enumerate(zip(products, gates, n, strict=True)):
        np.dot(h[t], WT, out=product)
        product += p["A"]
        gate += product[:, : 2 * H]
        sigmoid_in_place(gate)
        n_t += r[t] * h_n[t]
        np.tanh(n_t, out=n_t)
        np.add(n_t, z[t] * (h[t] - n_t), out=h[t + 1])

    def pullback(dh: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        through_n = (1 - z) * (1 - n * n)
        slopes = np.stack([through_n * h_n * r * (1 - r), (h[:-1] - n) * z * (1 - z), through_n * r], 2)
        d_products, carried = slopes.reshape(x.shape), np.zeros_like(h[0])
        for t in reversed(range(len(x))):
            dh[t] += carried
            slopes[t] *= dh[t, :, None]
            np.dot(d_products[t], W, out=carried)
            carried += dh[t] * z[t]
        return np.concatenate([d_products[..., : 2 * H], dh * through_n], -1), d_products

    return pullback


CELLS = {"rnn": rnn, "gru": gru, "lstm": lstm}


def gradient(case: Network, p: Arrays, x: np.ndarray, target: np.ndarray) -> dict[str, Any]:
    def flat(array: np.ndarray) -> np.ndarray:
        return array.reshape(case.steps * case.batch, -1)

    z, h = flat(x) @ p["U"].T, np.zeros((case.steps + 1, case.batch, case.hidden), x.dtype)
    z += p["B"]
    pullback = CELLS[case.cell](p, z.reshape(case.steps, case.batch, -1), h)
    error = flat(h[1:]) @ p["V"].T + p["C"] - flat(target)
    dy = 2 * error
    dz, d_products = map(flat, pullback((dy @ p["V"]).reshape(h[1:].shape)))
    grad = {"U": dz.T @ flat(x), "B": dz.sum(0), "W": d_products.T @ flat(h[:-1])}
    grad |= {"A": d_products.sum(0)} if "A" in p else {}
    return grad | {"V": dy.T @ flat(h[1:]), "C": dy.sum(0), "loss": np.vdot(error, error)}


def forms(case: Network) -> Forms:
    run = functools.partial(gradient, case, case.params(), **case.data(time_first=True))
    # Once glibc has freed a block this large it recycles memory, which spares page faults. symgrad does the same.
    np.empty(2**25 - 2**16, np.uint8)
    return {"by hand": lambda: Form(run, dict)}
