"""Each model once, for any library `lib`, in the three parts that JAX does best to keep apart.

`drive` is what needs no state, `step` gives the new states and what is seen of them, and `result` the output and loss.
"""

from __future__ import annotations

from typing import Any


class Layers:
    """Two recurrent layers with layer normalisation."""

    @staticmethod
    def drive(lib: Any, U: Any, x: Any, **_: Any) -> Any:
        return U @ x

    @staticmethod
    def step(lib: Any, drive: Any, low: Any, high: Any, W: Any, L: Any, R: Any, gain: Any, **_: Any) -> Any:
        def layer(z: Any) -> Any:
            centred = z - lib.mean(z)
            return lib.tanh(gain * centred / lib.sqrt(lib.mean(centred**2) + 0.1))

        low = layer(drive + W @ low)
        high = layer(L @ low + R @ high)
        return (low, high), high

    @staticmethod
    def result(lib: Any, seen: Any, V: Any, x: Any, **_: Any) -> Any:
        return V @ seen, lib.sum((V @ seen - x) ** 2)


class Markov:
    """The forward algorithm of a hidden Markov model, in logarithms."""

    @staticmethod
    def drive(lib: Any, mu: Any, x: Any, **_: Any) -> Any:
        return -lib.sum((x - mu) ** 2, axis=1) / 2

    @staticmethod
    def step(lib: Any, drive: Any, belief: Any, A: Any, **_: Any) -> Any:
        joint = lib.logsumexp(belief[:, None] + lib.log_softmax(A), axis=0) + drive
        evidence = lib.logsumexp(joint)
        return (joint - evidence,), evidence

    @staticmethod
    def result(lib: Any, seen: Any, **_: Any) -> Any:
        return seen, -seen


class Mixture:
    """The likelihood of a mixture of Gaussians, which has no time axis."""

    @staticmethod
    def drive(lib: Any, w: Any, mu: Any, s: Any, x: Any) -> Any:
        return lib.logsumexp(lib.log_softmax(w) - lib.sum(((x - mu) * lib.exp(-s)) ** 2 / 2 + s, axis=1))

    result = staticmethod(Markov.result)
