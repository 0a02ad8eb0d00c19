"""PyTorch's autograd, with its tensors in place."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from .store import CACHE
from .suite import Form, Forms

# Vanishing gradients would otherwise cost PyTorch time that XLA, which flushes them, does not pay.
torch.set_flush_denormal(True)
torch.manual_seed(0)
os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(CACHE / "torch")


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


def compiled(loss: Callable[[], torch.Tensor], leaves: Mapping[str, torch.Tensor], pieces: int = 1) -> Form:
    """`differentiated` under `torch.compile`, which needs a C++ compiler. A case can have only one such form."""
    # Every case compiles the same function again, and PyTorch gives up on that after a few.
    torch.compiler.reset()
    # The compiler's own random numbers take three times as long as the eager ones.
    fused = torch.compile(loss, fullgraph=True, dynamic=False, options={"fallback_random": True})
    return differentiated(fused, leaves, pieces)._replace(is_cold=True)


def sampled_forms(
    total: Callable[..., torch.Tensor],
    params: Mapping[str, Any],
    samples: int,
    chunks: Iterable[int],
    compiles: bool = False,
) -> Forms:
    """The mean over samples, from `total(params, samples)`, their sum, with each size of chunk.

    If it `compiles`, the largest is also taken through `torch.compile`.
    """
    leaves = leaves_of(params)

    def build(way: Callable[..., Form], chunk: int) -> Form:
        return way(lambda: total(leaves, chunk) / samples, leaves, samples // chunk)

    sizes = sorted({math.gcd(samples, n) for n in chunks})
    forms: Forms = {f"chunks of {n}": functools.partial(build, differentiated, n) for n in sizes}
    return forms | {f"compiled, chunks of {n}": functools.partial(build, compiled, n) for n in sizes[-1:] if compiles}
