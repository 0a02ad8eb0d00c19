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
        def run_on(job: Plan, points: np.ndarray, penalty: Any = 0, **rule: Any) -> np.ndarray:
            given = {f"rule:{name}": np.full(len(points), value, self.dtype) for name, value in rule.items()}
            given |= {"rule:point": points.astype(self.dtype), "weight:penalty": np.asarray(penalty, self.dtype)}
            given["call:window"] = np.array(Window(len(points), 0, 0, len(points), 0))
            return flattened(job, *Interface.run(self, job, arrays | given))

        def totals(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return run_on(plan, points, weight=weights)

        def landmarks(points: np.ndarray, start: float, stop: float, spacing: float) -> Any:
            return run_on(plan.for_job("landmarks"), points, start=start, stop=stop, spacing=spacing)

        sizes = [place.stop - place.start for place, _ in plan.sums.values()]
        ends = itertools.accumulate(sizes + [int(np.prod(plan.results[key])) for key in plan.added], initial=0)
        parts = [slice(*pair) for pair in itertools.pairwise(ends)]
        integral = integrate(totals, self.dtype, parts, landmarks if "landmarks" in self.model.jobs else None)
        penalty = run_on(plan, np.zeros(0), arrays.get("weight:penalty", 1), weight=0)
        return unflattened(plan, integral + penalty)
