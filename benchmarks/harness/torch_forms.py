"""PyTorch's autograd, with its tensors in place."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from .suite import Form, Forms

# Vanishing gradients would otherwise cost PyTorch time that XLA, which flushes them, does not pay.
torch.set_flush_denormal(True)
torch.manual_seed(0)


def leaves_of(params: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array, requires_grad=True) for name, array in params.items()}


def differentiated(loss: Callable[[], torch.Tensor], leaves: Mapping[str, torch.Tensor], pieces: int = 1) -> Form:
    """The loss and its gradient, summed over `pieces` calls."""

    def run() -> dict[str, Any]:
        total = 0.0
        for leaf in leaves.values():
            leaf.grad = None
        for _ in range(pieces):
            value = loss()
            value.backward()
            total += value.item()
        return {"loss": total} | {name: leaf.grad for name, leaf in leaves.items()}

    return Form(run, dict)


def sampled_forms(
    total: Callable[..., torch.Tensor], params: Mapping[str, Any], samples: int, chunks: Iterable[int]
) -> Forms:
    """The mean over samples, from `total(params, samples)`, their sum, with each size of chunk."""
    leaves = leaves_of(params)

    def build(chunk: int) -> Form:
        return differentiated(lambda: total(leaves, chunk) / samples, leaves, samples // chunk)

    return {f"chunks of {n}": functools.partial(build, n) for n in sorted({math.gcd(samples, n) for n in chunks})}
