"""The second derivatives of a sampled model, entry by entry, with the noise and the baselines given."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from ..calculus.entry_points import Derived
from ..ir import Level, Role
from ..proofs.numerical.reference import Reference
from .calls import Calls
from .checker import compared
from .report import Comparison


def compare_curvature(module: ModuleType, derived: Derived, dtype: str) -> list[Comparison]:
    """They are the gradient of the second model."""
    if derived.second is None:
        return []
    reference = Reference(derived.second, dtype, smallest=3)
    point = reference.point((3, 2) if derived.model.has_time else (0,), given=False)
    for name in derived.second.model.declared(Role.PARAM):
        if (key := Role.DIRECTION.of(name)) not in point.inputs or name in derived.no_hessian:
            point = point.with_inputs({key: np.zeros_like(point.inputs[name])})
    calls = Calls(reference, point)
    names = [name for name in calls.params if name not in derived.no_hessian]

    def run(module: ModuleType) -> dict[str, Any]:
        vector = {name: point.inputs[Role.DIRECTION.of(name)] for name in names}
        bends = module.hvp(calls.params, vector, wrt=names, **{"samples": calls.samples.count} | calls.inputs)
        return {Role.GRAD.of(name): bend for name, bend in bends.items()}

    expected = calls.expected("gradient", {Role.GRAD.of(name): Level.CALL for name in names})
    return [compared(calls.call("hvp", run, expected), module)]
