"""The sizes and the arrays that every contender gets, and the loss as the peers compute it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...harness.suite import ROUNDING, Case

#: The peers may also take this many steps at once, by the chunkwise form of the rule.
CHUNKS = (16, 32)


@dataclass(frozen=True)
class Heads(Case):
    batch: int
    steps: int
    inputs: int
    heads: int
    width: int

    @property
    def name(self) -> str:
        return f"delta rule: {self.batch} series of {self.steps}, {self.inputs} inputs, {self.heads}×{self.width}"

    @property
    def tolerance(self) -> float:
        return ROUNDING["float32"]

    @property
    def chunks(self) -> list[int]:
        """The lengths nearest to `CHUNKS` that divide the steps."""
        divisors = [n for n in range(1, self.steps + 1) if self.steps % n == 0]
        return sorted({min(divisors, key=lambda n: abs(n - chunk)) for chunk in CHUNKS})

    def params(self) -> dict[str, np.ndarray]:
        rng, D, N, K = np.random.default_rng(0), self.inputs, self.heads, self.width
        shapes = {**dict.fromkeys("QPV", (N, K, D)), "B": (N, D)}
        return {name: (rng.standard_normal(shape) / D**0.5).astype("float32") for name, shape in shapes.items()}

    def data(self) -> np.ndarray:
        return np.random.default_rng(1).standard_normal((self.batch, self.steps, self.inputs), "float32")

    def loss(self, xp: Any, read_outs: Callable[..., Any], p: dict[str, Any], x: Any) -> Any:
        """`read_outs(q, k, v, rate)` runs the rule on arrays of (step, series, head, entry)."""
        q, k, v = (xp.einsum("btd,nkd->tbnk", x, p[name]) for name in "QPV")
        rate = 1 / (1 + xp.exp(-xp.einsum("btd,nd->tbn", x, p["B"])[..., None]))
        return (xp.tanh(read_outs(q, k / xp.sqrt((k**2).sum(-1)[..., None]), v, rate)) ** 2).sum()


#: Ways to multiply a stack of matrices by a stack of vectors.
PRODUCTS = {
    "matmul": lambda S, u: (S @ u[..., None])[..., 0],
    "sum of rows": lambda S, u: (S * u[..., None, :]).sum(-1),
}


def step(times: Callable[[Any, Any], Any], S: Any, inputs: tuple[Any, ...]) -> tuple[Any, Any]:
    q, k, v, rate = inputs
    S = S + (rate * (v - times(S, k)))[..., None] * k[..., None, :]
    return S, times(S, q)


def in_chunks(xp: Any, solve: Callable[[Any, Any], Any], length: int, q: Any, k: Any, v: Any, rate: Any) -> Any:
    """What `chunk_step` takes, for each chunk. `solve` takes a matrix's lower triangle, with ones on its diagonal."""
    q, k, v, rate = (xp.moveaxis(a.reshape(-1, length, *a.shape[1:]), 1, -2) for a in (q, k, v, rate))
    solved = solve((rate * k) @ k.mT, xp.concatenate([rate * k, rate * v], -1))
    return q, k, solved[..., : k.shape[-1]], solved[..., k.shape[-1] :], xp.tril(q @ k.mT)


def chunk_step(S: Any, inputs: tuple[Any, ...]) -> tuple[Any, Any]:
    """Here the memory is transposed."""
    q, k, w, u, scores = inputs
    change = u - w @ S
    return S + k.mT @ change, q @ S + scores @ change
