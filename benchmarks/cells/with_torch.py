"""PyTorch's built-in cells on time-major data, and a loop for the one that it lacks."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch.nn.functional import linear, mse_loss

from ..harness.suite import Form, Forms
from ..harness.torch_forms import differentiated, leaves_of
from .problem import Network

Tensors = dict[str, torch.Tensor]
BUILT_IN = {"rnn": torch.nn.RNN, "gru": torch.nn.GRU, "lstm": torch.nn.LSTM}
ATTRIBUTES = {"U": "weight_ih_l0", "W": "weight_hh_l0", "B": "bias_ih_l0", "A": "bias_hh_l0"}


def mgu(p: Tensors, x: torch.Tensor) -> torch.Tensor:
    W, R = p["W"].T, p["R"].T
    x_f, x_n = linear(x, p["U"], p["B"]).chunk(2, -1)
    h, states = x.new_zeros(x.shape[1], len(W)), []
    for a, b in zip(x_f.unbind(), x_n.unbind(), strict=True):
        f = torch.addmm(a, h, W).sigmoid_()
        h = torch.lerp(h.to(f.dtype), torch.addmm(b, f * h, R).tanh_(), f)
        states.append(h)
    return torch.stack(states)


def network(case: Network, dtype: torch.dtype | None = None) -> tuple[Callable[[], torch.Tensor], Tensors]:
    """The loss as a function of nothing, and the parameters that it reads."""
    p = {name: leaf.detach().to(dtype).requires_grad_() for name, leaf in leaves_of(case.params()).items()}
    x, target = map(torch.from_numpy, case.data(time_first=True).values())
    x = x.to(dtype)
    if case.cell in BUILT_IN:
        layer = BUILT_IN[case.cell](case.inputs, case.hidden, dtype=x.dtype)
        layer.bias_hh_l0.requires_grad_(False).zero_()
        for name in ATTRIBUTES.keys() & p.keys():
            p[name] = torch.nn.Parameter(p[name])
            setattr(layer, ATTRIBUTES[name], p[name])

    def loss() -> torch.Tensor:
        h = layer(x)[0] if case.cell in BUILT_IN else mgu(p, x)
        return mse_loss(linear(h, p["V"], p["C"]).to(target.dtype), target, reduction="sum")

    return loss, p


def autocast(case: Network) -> Form:
    loss, p = network(case)
    return differentiated(torch.autocast("cpu", torch.bfloat16)(loss), p)


def all_in_bfloat16(case: Network) -> Form:
    """Weights, states and gradients too, which is less accurate than rounding the factors alone."""
    form = differentiated(*network(case, torch.bfloat16))
    return form._replace(answer=lambda result: {name: torch.as_tensor(x).double() for name, x in result.items()})


def forms(case: Network) -> Forms:
    name = "built in" if case.cell in BUILT_IN else "loop"
    rounded = {"autocast": autocast, "all in bfloat16": all_in_bfloat16} if case.products == "bfloat16" else {}
    return {name: functools.partial(differentiated, *network(case))} | {
        f"{name}, {label}": functools.partial(way, case) for label, way in rounded.items()
    }
