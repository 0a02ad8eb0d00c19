"""Calls of a model with dropout. Each says whether it is training, and nothing is averaged over masks."""

from __future__ import annotations

from typing import Any

import numpy as np

from .calls import Result
from .conversion import as_training
from .integrating import QuadratureInterface
from .planning import Plan
from .pooling import PooledInterface
from .sampling import SampledInterface, SeededInterface

NO_STDERR = (
    "has one mask for each example and no samples, so with training=True it has no stderr: compare several seeds"
)


class DropoutInterface(SeededInterface):
    def prepare(  # type: ignore[override]
        self, entry_point: str, params: Any, inputs: dict[str, Any], wrt: Any = None, keep: bool = False
    ) -> tuple[Plan, dict[str, np.ndarray]]:
        is_training = as_training(self.model.name, inputs.pop("training", None))
        if self.model.is_random:
            plan, arrays = super().prepare(entry_point, params, inputs, wrt, keep)
        else:
            seed = inputs.pop("seed", None)
            plan, arrays = super().prepare(entry_point, params, inputs, wrt, keep)
            self.settle_seed(plan, arrays, 0 if seed is None and not is_training else seed)
        arrays["option:training"] = np.array(is_training, self.dtype)
        return plan, arrays

    def estimate(self, plan: Plan, arrays: dict[str, np.ndarray], stderr: bool) -> Result:
        if not self.model.is_random and stderr and arrays["option:training"]:
            raise TypeError(f"{self.model.name} {NO_STDERR}")
        return super().estimate(plan, arrays, stderr)

    def no_errors(self, arrays: dict[str, np.ndarray], like: np.ndarray) -> np.ndarray:
        if arrays["option:training"]:
            raise TypeError(f"{self.model.name} {NO_STDERR}")
        return super().no_errors(arrays, like)


class SampledDropoutInterface(DropoutInterface, SampledInterface):
    """Each sample has masks of its own."""


class PooledDropoutInterface(DropoutInterface, PooledInterface):
    """Each sample has masks of its own, and they are reduced over with its draws."""


class QuadratureDropoutInterface(DropoutInterface, QuadratureInterface):
    """The draws are integrated at each example's masks."""
