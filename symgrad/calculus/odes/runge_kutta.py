"""The step of an explicit Runge-Kutta scheme, from its Butcher tableau."""

from __future__ import annotations

from typing import NamedTuple

import sympy

from ..diffusions.systems import VectorField
from .flow import Flow, Step, combined

Row = tuple[sympy.Rational, ...]


def fractions(text: str) -> Row:
    return tuple(map(sympy.Rational, text.split()))


class Tableau(NamedTuple):
    """`stages` has a row for each stage after the first. The `embedded` weights have one order less."""

    stages: tuple[Row, ...]
    weights: Row
    embedded: Row = ()

    def step(self, flow: Flow) -> Step:
        changes: list[VectorField] = [{}]
        slopes = [flow.at({}, 0)]
        for row in self.stages:
            changes.append(combined(row, slopes, flow.length))
            slopes.append(flow.at(changes[-1], sum(row)))
        gaps = [a - b for a, b in zip(self.weights, self.embedded, strict=False)]
        ends = tuple((changes[k], slopes[k]) for k, row in enumerate(self.stages, 1) if sum(row) == 1)
        stages = tuple(zip(changes[1:], map(sum, self.stages), strict=True))
        return Step(combined(self.weights, slopes, flow.length), combined(gaps, slopes, flow.length), ends, stages)
