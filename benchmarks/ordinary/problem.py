"""What a kind of model declares, and the arrays that every contender gets.

A kind is a function of a namespace `xp` and of its arrays, and gives the loss of one example or step. It counts axes
from the end, so a peer can pass all the examples at once, with time before them. A shape is a letter for each axis.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..harness.suite import ROUNDING, Case

LAWS: dict[str, Callable[[np.random.Generator, tuple[int, ...]], Any]] = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "binary": lambda rng, shape: rng.random(shape) < 0.7,
    "count": lambda rng, shape: rng.poisson(3, shape),
    "positive": lambda rng, shape: 0.01 + rng.exponential(1, shape),
    "weights": lambda rng, shape: rng.dirichlet(np.ones(shape[-1]), shape[:-1]),
}


class Input(NamedTuple):
    shape: str = ""
    law: str = "normal"
    #: The size that it counts up to, if it holds integers.
    index: str = ""
    #: If so, it is a standard normal draw, whose samples every contender is given.
    is_draw: bool = False


class Kind(NamedTuple):
    loss: Callable[..., Any]
    dtype: str
    params: Mapping[str, str]
    inputs: Mapping[str, Input]
    #: A keyword of `loss` that gives the same number by another formula, which the peers try too.
    rewrite: str


@dataclass(frozen=True)
class Ordinary(Case):
    kind: Kind
    #: The letters of the shapes, and any of "steps", "rows" and "samples".
    sizes: Mapping[str, int]

    @property
    def name(self) -> str:
        sizes = " ".join(f"{name}={size}" for name, size in self.sizes.items())
        return f"{self.kind.loss.__name__.replace('_', ' ')}: {sizes}, {self.kind.dtype}"

    @property
    def tolerance(self) -> float:
        return ROUNDING[self.kind.dtype]

    def params(self) -> dict[str, np.ndarray]:
        rng, found = np.random.default_rng(0), {}
        for name, letters in self.kind.params.items():
            shape = [self.sizes[letter] for letter in letters]
            scale = 0.5 / min(shape[-2:], default=1) ** 0.5 if len(shape) < 2 else 0.7 / max(shape[-2:]) ** 0.5
            found[name] = np.array(scale * rng.standard_normal(shape), self.kind.dtype)
        return found

    def data(self) -> dict[str, np.ndarray]:
        """With the axes (step, row, …), or (sample, …) for a draw."""
        rng, found = np.random.default_rng(1), {}
        for name, own in self.kind.inputs.items():
            axes = [axis for axis in (["samples"] if own.is_draw else ["steps", "rows"]) if axis in self.sizes]
            shape = tuple(self.sizes[axis] for axis in [*axes, *own.shape])
            if own.index:
                found[name] = rng.integers(self.sizes[own.index], size=shape)
            else:
                found[name] = LAWS[own.law](rng, shape).astype(self.kind.dtype)
        return found


CASES: list[Ordinary] = []


def kind(
    dtype: str,
    params: Mapping[str, str],
    inputs: Mapping[str, Input],
    *sizes: Mapping[str, int],
    rewrite: str = "",
    cases: list[Ordinary] = CASES,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Adds a case to `cases` for each of the sizes."""

    def add(loss: Callable[..., Any]) -> Callable[..., Any]:
        cases.extend(Ordinary(Kind(loss, dtype, params, inputs, rewrite), own) for own in sizes)
        return loss

    return add
