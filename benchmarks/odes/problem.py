"""The equations and data that every contender gets, and the search for the tolerance that each may use."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..harness.suite import Case, Form

#: The tolerances that are tried, loosest first. The last gives each contender the gradient that its errors are from.
LADDER = [10 ** (-k / 2) for k in range(4, 23)]
STATES = {"cycle": 2, "reactions": 3, "neural": 4}
HIDDEN = 64


@dataclass(frozen=True)
class Ode(Case):
    """Each example has its own start and `steps` observations. The loss is the sum of the squared misses."""

    kind: str
    examples: int
    steps: int
    error: float

    @property
    def name(self) -> str:
        return f"{self.kind} {self.examples},{self.steps},{self.error:.0e}"

    @property
    def tolerance(self) -> float:
        return 30 * self.error

    @property
    def is_stiff(self) -> bool:
        return self.kind == "reactions"

    def params(self) -> dict[str, np.ndarray]:
        if self.kind != "neural":
            return {"p": np.array([1.5, 1, 3, 1] if self.kind == "cycle" else np.log([0.04, 1e4, 3e7]), float)}
        rng, n = np.random.default_rng(0), STATES["neural"]
        shapes = {"A": (HIDDEN, n), "B": (HIDDEN, HIDDEN), "C": (n, HIDDEN)}
        weights = {name: 1.5 * rng.standard_normal(shape) / shape[1] ** 0.5 for name, shape in shapes.items()}
        return weights | {name: rng.standard_normal(HIDDEN) / 3 for name in "ab"}

    def data(self) -> dict[str, np.ndarray]:
        """The times, which the examples share, and their starts and observations."""
        rng, shape = np.random.default_rng(1), (self.examples, STATES[self.kind])
        if self.is_stiff:
            times, start = np.append(0, np.logspace(-2, 5, self.steps)), np.broadcast_to([1.0, 0, 0], shape)
        else:
            gaps = rng.uniform(0.5, 1.5, self.steps)
            times = np.append(0, np.cumsum(gaps)) * (10 if self.kind == "cycle" else 3) / gaps.sum()
            start = rng.uniform(0.7, 2, shape)
        return {"times": times, "start": start.copy(), "seen": rng.uniform(0, 1, (shape[0], self.steps, shape[1]))}

    def rates(self, library: Any, q: Mapping[str, Any], x: Any) -> Any:
        """Lotka and Volterra's cycle, Robertson's reactions or a network. The first two give a list."""
        if self.kind == "neural":
            return q["C"] @ library.tanh(q["B"] @ library.tanh(q["A"] @ x + q["a"]) + q["b"])
        p = q["p"]
        if self.kind == "cycle":
            return [(p[0] - p[1] * x[1]) * x[0], (p[3] * x[0] - p[2]) * x[1]]
        slow = library.exp(p[0]) * x[0] - library.exp(p[1]) * x[1] * x[2]
        fast = library.exp(p[2]) * x[1] ** 2
        return [-slow, slow - fast, fast]

    def loosest(self, at: Callable[[float], Form], tightest: float = LADDER[-1]) -> Form:
        """At the first tolerance that meets the error, as its successor must, to rule out a lucky cancellation."""

        @functools.cache
        def gradient(tolerance: float) -> np.ndarray:
            form = at(tolerance)
            try:
                answer = form.answer(form.run())
            except RuntimeError:
                return np.array(np.nan)
            return np.concatenate([np.ravel(answer[name]) for name in self.params()])

        exact = gradient(tightest)
        for pair in itertools.pairwise(LADDER):
            if all(np.linalg.norm(gradient(own) - exact) <= self.error * np.linalg.norm(exact) for own in pair):
                return at(pair[0])
        raise RuntimeError(f"no tolerance gives the gradient to {self.error:g}")
