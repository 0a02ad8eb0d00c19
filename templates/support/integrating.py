"""Calls of a model whose draws are integrated by quadrature: the points of the rule take the place of samples."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from .interface import Interface
from .planning import Plan
from .quadrature import integrate
from .sampling import flattened, unflattened
from .variants import Window


class QuadratureInterface(Interface):
    def run(self, plan: Plan, arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        def totals(points: np.ndarray, weights: np.ndarray, penalty: Any = 0) -> np.ndarray:
            window = Window(len(points), 0, 0, len(points), 0)
            rule = {"rule:point": points, "rule:weight": weights, "weight:penalty": penalty}
            given = {key: np.asarray(array, self.dtype) for key, array in rule.items()}
            sums, results = Interface.run(self, plan, arrays | given | {"call:window": np.array(window)})
            return flattened(plan, sums, results)

        sizes = [place.stop - place.start for place, _ in plan.sums.values()]
        ends = itertools.accumulate(sizes + [int(np.prod(plan.results[key])) for key in plan.added], initial=0)
        integral = integrate(totals, self.dtype, [slice(*pair) for pair in itertools.pairwise(ends)])
        penalty = totals(np.zeros(0), np.zeros(0), arrays.get("weight:penalty", 1))
        return unflattened(plan, integral + penalty)
