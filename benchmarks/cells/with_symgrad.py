from __future__ import annotations

import dataclasses
from typing import Any

from sympy import tanh

import symgrad as sg

from ..harness.suite import Forms
from ..harness.symgrad_forms import gradient_forms, module_of
from .problem import Network


class RNN(sg.Model):
    D, H, K = sg.size(), sg.size(), sg.size()
    U, W, B = sg.param(H, D), sg.param(H, H), sg.param(H)
    V, C = sg.param(K, H), sg.param(K)
    x, target = sg.series(D), sg.series(K)
    h = sg.state(H)

    h.next = tanh(U @ x + B + W @ h)
    loss = sg.sum((V @ h.next + C - target) ** 2)


class GRU(sg.Model):
    D, H, K = sg.size(), sg.size(), sg.size()
    U, W, B, A = sg.param(3 * H, D), sg.param(3 * H, H), sg.param(3 * H), sg.param(3 * H)
    V, C = sg.param(K, H), sg.param(K)
    x, target = sg.series(D), sg.series(K)
    h = sg.state(H)

    x_r, x_z, x_n = sg.split(U @ x + B, 3)
    h_r, h_z, h_n = sg.split(W @ h + A, 3)
    r, z = sg.sigmoid(x_r + h_r), sg.sigmoid(x_z + h_z)
    n = tanh(x_n + r * h_n)
    h.next = n + z * (h - n)
    loss = sg.sum((V @ h.next + C - target) ** 2)


class LSTM(sg.Model):
    D, H, K = sg.size(), sg.size(), sg.size()
    U, W, B = sg.param(4 * H, D), sg.param(4 * H, H), sg.param(4 * H)
    V, C = sg.param(K, H), sg.param(K)
    x, target = sg.series(D), sg.series(K)
    h, c = sg.state(H), sg.state(H)

    i, f, g, o = sg.split(U @ x + B + W @ h, 4)
    c.next = sg.sigmoid(f) * c + sg.sigmoid(i) * tanh(g)
    h.next = sg.sigmoid(o) * tanh(c.next)
    loss = sg.sum((V @ h.next + C - target) ** 2)


class MGU(sg.Model):
    """The minimal gated unit, which neither PyTorch nor JAX has built in."""

    D, H, K = sg.size(), sg.size(), sg.size()
    U, W, R, B = sg.param(2 * H, D), sg.param(H, H), sg.param(H, H), sg.param(2 * H)
    V, C = sg.param(K, H), sg.param(K)
    x, target = sg.series(D), sg.series(K)
    h = sg.state(H)

    x_f, x_n = sg.split(U @ x + B, 2)
    f = sg.sigmoid(x_f + W @ h)
    n = tanh(x_n + R @ (f * h))
    h.next = h + f * (n - h)
    loss = sg.sum((V @ h.next + C - target) ** 2)


MODELS = {"rnn": RNN, "gru": GRU, "lstm": LSTM, "mgu": MGU}


def module_for(case: Network, backend: str = "numba") -> Any:
    return module_of(MODELS[case.cell], case.dtype, backend, case.products)


def forms(case: Network, backend: str = "numba") -> Forms:
    return gradient_forms(module_for(case, backend), case.params(), **case.data())


def full_forms(case: Network) -> Forms:
    return forms(dataclasses.replace(case, products="full"))


def numpy_forms(case: Network) -> Forms:
    return forms(case, "numpy")
