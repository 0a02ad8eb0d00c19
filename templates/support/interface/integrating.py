"""Calls of a model whose draws are integrated by quadrature: the points of the rule take the place of samples."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ..layouts.variants import Window
from .planning import Plan
from .public import Interface
from .quadrature import integrate
from .sampling import flattened, unflattened


class QuadratureInterface(Interface):
    def run(self, plan: Plan, arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        def run_on(entry_point: Plan, points: np.ndarray, penalty: Any = 0, **rule: Any) -> np.ndarray:
            given = {f"rule:{name}": np.full(len(points), value, self.dtype) for name, value in rule.items()}
            given |= {"rule:point": points.astype(self.dtype), "weight:penalty": np.asarray(penalty, self.dtype)}
            given["call:window"] = np.array(Window(len(points), 0, *arrays.get("call:window", plan.window)[2:]))
            return flattened(entry_point, *Interface.run(self, entry_point, arrays | given))

        def totals(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return run_on(plan, points, weight=weights)

        def breakpoints(points: np.ndarray, start: float, stop: float, spacing: float) -> Any:
            return run_on(plan.for_entry_point("breakpoints"), points, start=start, stop=stop, spacing=spacing)

        sizes = [place.stop - place.start for place, _ in plan.sums.values()]
        ends = itertools.accumulate(sizes + [int(np.prod(plan.results[key])) for key in plan.added], initial=0)
        parts = [slice(*pair) for pair in itertools.pairwise(ends)]
        integral = integrate(
            totals, self.dtype, parts, breakpoints if "breakpoints" in self.model.entry_points else None
        )
        penalty = run_on(plan, np.zeros(0), arrays.get("weight:penalty", 1), weight=0)
        return unflattened(plan, integral + penalty)
