"""The usual layers, written in the public language alone. Each has the meaning of its namesake in `torch.nn`.

Each class stands alone, so that `symgrad models` can print it, and a copy of it can be changed.
"""

from typing import Any

import symgrad as sg

__all__ = ["GRU", "LSTM", "RNN", "Dense", "LayerNorm"]

#: What stands here for the layers of other libraries.
_INSTEAD = {
    "Linear": "it is called `Dense`",
    "Embedding": "declare `E = sg.param(N, H)`, and read `E[word]`",
    "Dropout": "write `sg.dropout(x, p)`",
    "MultiheadAttention": "docs/networks.md writes it in a few lines, under Attention",
    **dict.fromkeys(("Conv1d", "Conv2d"), "write `sg.conv(x, kernel)`, or along time a `Dense` of joined `sg.lag`s"),
    **{f"{cell}Cell": f"it is called `{cell}`" for cell in ("RNN", "GRU", "LSTM")},
}


def __getattr__(name: str) -> Any:
    if name in _INSTEAD:  # `from … import` would drop the text of an AttributeError.
        raise ImportError(f"symgrad.layers has no `{name}`: {_INSTEAD[name]}")
    raise AttributeError(f"symgrad.layers has no `{name}`; it has {', '.join(__all__)}")


class Dense(sg.Layer):
    """`W @ x + B`, from D entries to H, along the last axis of x."""

    def __init__(self, D: Any, H: Any, *, bias: bool = True) -> None:
        self.W, self.B = sg.param(H, D), sg.param(H) if bias else None

    def __call__(self, x: Any) -> Any:
        product = x @ self.W.T if sg.stack([x])[0].ndim > 1 else self.W @ x
        return product if self.B is None else product + self.B


class LayerNorm(sg.Layer):
    """Gives the last axes of x, which have this shape, mean 0 and variance 1. Then it scales by G and adds B."""

    def __init__(self, *shape: Any, eps: float = 1e-5, bias: bool = True) -> None:
        self.G, self.B = sg.param(*shape, init=1), sg.param(*shape, init=0) if bias else None
        self.eps = eps
        if not self.G.shape:
            raise sg.ModelError("`LayerNorm` needs the shape that it normalises", "write `LayerNorm(H)`")

    def __call__(self, x: Any) -> Any:
        shape = self.G.shape
        if (given := sg.stack([x])[0].shape)[-len(shape) :] != shape:
            raise sg.ModelError(f"this `LayerNorm` has the shape {shape}, and its input {given}", "make them end alike")
        axes = tuple(range(-len(shape), 0))
        self.centred = x - sg.mean(x, axis=axes, keepdims=len(given) > len(shape))
        self.std = sg.sqrt(sg.mean(self.centred**2, axis=axes, keepdims=len(given) > len(shape)) + self.eps)
        scaled = self.G * (self.centred / self.std)
        return scaled if self.B is None else scaled + self.B


class RNN(sg.Layer):
    """The basic recurrent cell, from D inputs to a state h of H entries. A call gives `h.next`."""

    def __init__(self, D: Any, H: Any, *, activation: Any = sg.tanh, clock: Any = None, reverse: bool = False) -> None:
        self.U, self.W, self.B = sg.param(H, D), sg.param(H, H), sg.param(H)
        self.h = sg.state(H, clock=clock, reverse=reverse)
        self.activation = activation
        if not callable(activation):
            raise sg.ModelError(f"`activation` takes a function, not {activation!r}", "write `activation=sg.relu`")

    def __call__(self, x: Any) -> Any:
        self.z = self.U @ x + self.W @ self.h + self.B
        self.h.next = self.activation(self.z)
        return self.h.next


class GRU(sg.Layer):
    """The gated recurrent unit, with the gates r, z, n. The reset gate multiplies the bias A. A call gives `h.next`."""

    def __init__(self, D: Any, H: Any, *, clock: Any = None, reverse: bool = False) -> None:
        self.U, self.W = sg.param(3 * H, D), sg.param(3 * H, H)
        self.B, self.A = sg.param(3 * H), sg.param(3 * H)
        self.h = sg.state(H, clock=clock, reverse=reverse)

    def __call__(self, x: Any) -> Any:
        self.x_r, self.x_z, self.x_n = sg.split(self.U @ x + self.B, 3)
        self.h_r, self.h_z, self.h_n = sg.split(self.W @ self.h + self.A, 3)
        self.r, self.z = sg.sigmoid(self.x_r + self.h_r), sg.sigmoid(self.x_z + self.h_z)
        self.n = sg.tanh(self.x_n + self.r * self.h_n)
        self.h.next = self.n + self.z * (self.h - self.n)
        return self.h.next


class LSTM(sg.Layer):
    """Long short-term memory, with the states h and c and the gates i, f, g, o. A call gives `h.next`."""

    def __init__(self, D: Any, H: Any, *, clock: Any = None, reverse: bool = False) -> None:
        self.U, self.W, self.B = sg.param(4 * H, D), sg.param(4 * H, H), sg.param(4 * H)
        self.h = sg.state(H, clock=clock, reverse=reverse)
        self.c = sg.state(H, clock=clock, reverse=reverse)

    def __call__(self, x: Any) -> Any:
        self.z = self.U @ x + self.B + self.W @ self.h
        self.z_i, self.z_f, self.z_g, self.z_o = sg.split(self.z, 4)
        self.i, self.f = sg.sigmoid(self.z_i), sg.sigmoid(self.z_f)
        self.g, self.o = sg.tanh(self.z_g), sg.sigmoid(self.z_o)
        self.c.next = self.f * self.c + self.i * self.g
        self.h.next = self.o * sg.tanh(self.c.next)
        return self.h.next
