"""A user's whole program: `python -m benchmarks.wait.in_symgrad MODEL COUNT`."""

from __future__ import annotations

from typing import Any

import symgrad as sg

from .problem import HEADS, MODES, RANK, SEEN, STATES, STEPS, TAPS, Wait, answer


def logistic(_: int) -> type[sg.Model]:
    class Logistic(sg.Model):
        D = sg.size()
        w, b, x, y = sg.param(D), sg.param(), sg.data(D), sg.data()
        loss = sg.softplus(-y * (w @ x + b))

    return Logistic


def garch(_: int) -> type[sg.Model]:
    class Garch(sg.Model):
        mu, omega, alpha, beta = sg.param(), sg.param(), sg.param(), sg.param()
        y, h = sg.series(), sg.state()
        h.init = 1
        h.next = sg.exp(omega) + sg.sigmoid(alpha) * (y - mu) ** 2 + sg.sigmoid(beta) * h
        loss = sg.log(h) + (y - mu) ** 2 / h

    return Garch


def kalman(_: int) -> type[sg.Model]:
    class Kalman(sg.Model):
        A, C, q, r = sg.param(STATES, STATES), sg.param(SEEN, STATES), sg.param(STATES), sg.param(SEEN)
        y, m, P = sg.series(SEEN), sg.state(STATES), sg.state(STATES, STATES)
        P.init = sg.eye(STATES)
        v, S = y - C @ m, C @ P @ C.T + sg.diag(sg.exp(r))
        gain = sg.solve(S, C @ P).T
        m.next = A @ (m + gain @ v)
        P.next = A @ (P - gain @ C @ P) @ A.T + sg.diag(sg.exp(q))
        loss = sg.logdet(S) + v @ sg.solve(S, v)

    return Kalman


def words(_: int) -> type[sg.Model]:
    class Words(sg.Model):
        K, D = sg.size(), sg.size()
        E, W, b, V = sg.param(K, D), sg.param(D, D), sg.param(D), sg.param(K, D)
        word, following, h = sg.series(index=K), sg.series(index=K), sg.state(D)
        h.next = sg.tanh(E[word] + W @ h + b)
        loss = -sg.log_softmax(V @ h.next)[following]

    return Words


def autoencoder(_: int) -> type[sg.Model]:
    class Autoencoder(sg.Model):
        D, H, K = sg.size(), sg.size(), sg.size()
        A, M, G, F, v = sg.param(H, D), sg.param(2 * K, H), sg.param(H, K), sg.param(D, H), sg.data(D)
        mean, log_std = sg.split(M @ sg.tanh(A @ v), 2)
        z = sg.normal(mean, std=sg.exp(log_std))
        loss = sg.kl(z) + sg.sum((F @ sg.tanh(G @ z) - v) ** 2)

    return Autoencoder


def diffusion(_: int) -> type[sg.Model]:
    class Diffusion(sg.Model):
        a, s, x, z = sg.param(), sg.param(), sg.state(), sg.wiener()
        x.init = 1
        x.d = (a * x - x**3) * sg.dt + s * z
        loss = x.final**2

    return Diffusion


def attention(_: int) -> type[sg.Model]:
    class Attention(sg.Model):
        K = sg.size()
        W, V = sg.param(3, HEADS, K, HEADS * K), sg.param(HEADS * K, HEADS * K)
        x, y = sg.series(HEADS * K), sg.series(HEADS * K)
        query, key, value = W @ x
        scores = sg.einsum("nk,tnk->nt", query, sg.stack_over_time(key))
        weights = sg.softmax(sg.where(sg.arange(sg.steps) <= sg.time, scores, -sg.oo))
        loss = sg.sum((V @ sg.einsum("nt,tnk->nk", weights, sg.stack_over_time(value)).reshape(-1) - y) ** 2)

    return Attention


def gated(_: int) -> type[sg.Model]:
    """The other model that a warm machine has compiled. It is not timed."""

    class Gated(sg.Model):
        D = sg.size()
        U, W, x, y, h = sg.param(2 * D, D), sg.param(2 * D, D), sg.series(D), sg.series(D), sg.state(D)
        gate, candidate = sg.split(U @ x + W @ h, 2)
        h.next = h + sg.sigmoid(gate) * (sg.tanh(candidate) - h)
        loss = sg.sum((h.next - y) ** 2)

    return Gated


def stack_of(layer: Any, depth: int) -> type[sg.Model]:
    class Stack(sg.Model):
        D = sg.size()
        x, y, layers = sg.series(D), sg.series(D), []
        features = x
        for k in range(depth):
            layers.append(layer(D))
            features = layers[k](features)
        loss = sg.sum((features - y) ** 2)

    return Stack


def lstm(depth: int) -> type[sg.Model]:
    return stack_of(lambda D: sg.layers.LSTM(D, D), depth)


def mamba(depth: int) -> type[sg.Model]:
    def silu(x: Any) -> Any:
        return x * sg.sigmoid(x)

    class Block(sg.Layer):
        def __init__(self, D: Any) -> None:
            E = 2 * D
            self.gain, self.widen, self.narrow = sg.param(D), sg.param(2 * E, D), sg.param(D, E)
            self.taps, self.select, self.pace = sg.param(TAPS, E), sg.param(2 * MODES + RANK, E), sg.param(E, RANK)
            self.offset, self.log_rate, self.skip = sg.param(E), sg.param(MODES, E), sg.param(E)
            self.h = sg.state(MODES, E)

        def __call__(self, x: Any) -> Any:
            wide, gate = sg.split(self.widen @ (self.gain * x / sg.sqrt(sg.mean(x**2) + 1e-5)), 2)
            u = silu(self.taps[0] * wide + sum(self.taps[k] * sg.lag(wide, k) for k in range(1, TAPS)))
            selected = self.select @ u
            B, C = selected[:MODES], selected[MODES : 2 * MODES]
            step = sg.softplus(self.pace @ selected[2 * MODES :] + self.offset)
            self.h.next = sg.exp(-step * sg.exp(self.log_rate)) * self.h + sg.outer(B, step * u)
            return x + self.narrow @ ((C @ self.h.next + self.skip * u) * silu(gate))

    return stack_of(Block, depth)


def terms(count: int) -> type[sg.Model]:
    class Terms(sg.Model):
        a, y = sg.param(), sg.data()
        total = 0
        for k in range(count):
            total = total + sg.sin(a * y + k)
        loss = total

    return Terms


def equations(count: int) -> type[sg.Model]:
    class Equations(sg.Model):
        D = sg.size()
        a, b, x = sg.param(D), sg.param(D), sg.data(D)
        z = x
        for k in range(count):
            z = z + (sg.tanh, sg.sigmoid, sg.sin)[k % 3](a * z + b) / (k + 2)
        loss = sg.sum(z**2)

    return Equations


def states(count: int) -> type[sg.Model]:
    class Ring(sg.Model):
        y, a, h = sg.series(), [sg.param() for _ in range(count)], [sg.state() for _ in range(count)]
        for k in range(count):
            h[k].next = sg.tanh(a[k] * h[k] + h[k - 1] / 2 + y)
        loss = sum(h) ** 2

    return Ring


def gradient(case: Wait) -> tuple[Any, Any]:
    module = sg.compile(globals()[case.model](case.count), dtype=case.dtype)
    inputs: dict[str, Any] = dict(case.inputs())
    if "noise" in inputs:
        inputs["noise"] = {"z": inputs["noise"]}
    if case.model == "diffusion":
        inputs |= {"duration": 1, "steps": STEPS}
    result = module.gradient(case.params(), **inputs)
    return result.loss, result.grad


if __name__ == "__main__":
    answer(gradient)
