"""Puts expressions on the grid: their values at one time, and their bounds over intervals."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy

from .coefficients import Coefficients
from .enclosures import Enclosure, Enclosures


class Fields:
    """`values` holds the numbers for the parameters and the data."""

    def __init__(self, sde: Coefficients, axes: Sequence[np.ndarray], values: Mapping[sympy.Symbol, Any]) -> None:
        self.sde, self.axes, self.shape = sde, axes, tuple(map(len, axes))
        self.mesh = dict(zip(sde.states, np.meshgrid(*axes, indexing="ij", sparse=True), strict=True))
        self.values = {**values, **self.mesh}

    def of(self, what: str, expressions: Iterable[sympy.Expr]) -> Callable[[float], np.ndarray]:
        """A function of time, with one leading axis for the expressions."""
        entries = list(expressions)
        lines, read = self.sde.lines.behind(entries), sorted(self.sde.lines.read_by(entries) - {self.sde.time}, key=str)
        if missing := [symbol.name.partition("[")[0] for symbol in read if symbol not in self.values]:
            raise ValueError(f"{what} reads {missing[0]}, which is not given")

        def at(time: float) -> np.ndarray:
            found, result = (
                Enclosures({**self.values, self.sde.time: time}, lines),
                np.empty((len(entries), *self.shape)),
            )
            for k, entry in enumerate(entries):
                result[k] = found.of(entry).ends
            self._require(np.isfinite(result), f"at time {time:.4g}, {what} is not finite")
            return result

        return at

    def enclosures(
        self, expressions: Sequence[sympy.Expr], variable: sympy.Symbol, ends: np.ndarray, time: float = 0.0
    ) -> list[Enclosure]:
        """For the time or a state between `ends`, of shape (2, intervals). The grid's axes follow the intervals'."""
        ends = ends.reshape(*ends.shape, *[1] * len(self.shape))
        found = Enclosures({**self.values, self.sde.time: time}, self.sde.lines.behind(expressions), (variable, ends))
        return [found.of(expression) for expression in expressions]

    def moved(self, expression: sympy.Expr, state: sympy.Symbol, places: np.ndarray, time: float) -> np.ndarray:
        """Its values with one state at `places`, on a first axis, and not at the centres."""
        values = {**self.values, self.sde.time: time, state: places.reshape(-1, *[1] * len(self.shape))}
        return Enclosures(values, self.sde.lines.behind([expression])).of(expression).ends

    def require_inside(self, pivots: sympy.Matrix, walls: sympy.Matrix, times: Iterable[float]) -> None:
        """Tests what the grid's states and the parameters decide of a metric."""
        known = {self.sde.time, *self.values}
        decided = ([entry for entry in part if self.sde.lines.read_by([entry]) <= known] for part in (pivots, walls))
        pivots_at, walls_at = (self.of("the metric", part) for part in decided)
        sides = np.sign(walls_at(0.0)[:, *[slice(1)] * len(self.shape)])
        for time in times:
            when = f"at time {time:.4g}, " if time else ""
            self._require(pivots_at(time) > 0, f"{when}the metric is not positive definite")
            self._require(np.sign(walls_at(time)) == sides, f"{when}the grid leaves the metric's chart")

    def _require(self, holds: np.ndarray, fault: str) -> None:
        if not holds.all():
            raise ValueError(f"{fault} at {place(self.sde.states, self.axes, np.argwhere(~holds)[0][1:])}")


def place(names: Iterable[Any], axes: Iterable[np.ndarray], cell: Iterable[Any]) -> str:
    return ", ".join(f"{name} = {axis[i]:.4g}" for name, axis, i in zip(names, axes, cell, strict=True))
