"""A module's loss as a function of one flat vector."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..threads.machine import CALLS_TO_A_SCRIPT
from .conversion import as_numbers
from .directions import joined_places, require_entry_point
from .jacobians import hessian_matrix, jacobian_matrix
from .planning import Plan
from .sampled_hessians import sampled_hessian, sampled_hessian_times
from .spelling import as_typed, known_as, typed_names
from .starts import broadcast_setting
from .tangents import flat_hessian_times


class Objective:
    """The loss and its gradient as a function of one flat vector, as `scipy.optimize.minimize(jac=True)` wants.

    The vector holds the parameters in `wrt`, in the order declared. The others keep their values.
    """

    calls = 0
    #: Gives the sums at a vector, or None where Python must.
    script: Callable[[np.ndarray], np.ndarray | None] | None = None

    def __init__(self, interface: Any, plan: Plan, arrays: dict[str, np.ndarray]) -> None:
        self.interface, self.plan, self.arrays, self.places = interface, plan, arrays, plan.places
        # The sums are the loss and then the gradients, of which some may not have been asked for.
        self.slopes = joined_places([plan.sums[f"grad:{name}"][0] for name in self.places], first=1)
        self.x0 = np.concatenate([np.zeros(0), *(arrays[name].ravel() for name in self.places)])

    def _flat(self, x: Any) -> np.ndarray:
        # An optimiser may try a point that overflows, and turns back from the loss that it gets there.
        flat = as_numbers("x", x).astype(self.interface.dtype, copy=False)
        if flat.shape != self.x0.shape:
            raise ValueError(f"x must have the shape {self.x0.shape}, and has {flat.shape}")
        return flat

    def unpack(self, x: Any) -> dict[str, np.ndarray]:
        """All the parameters: those that a flat vector stands for, and the others as they were given."""
        moved = self._views(self._flat(x).copy())
        params = {
            name: moved[name] if name in moved else self.arrays[name].copy() for name in self.interface.parameters
        }
        return as_typed(params, typed_names(self.plan, self.arrays))

    def _views(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        return {name: flat[place].reshape(shape) for name, (place, shape) in self.places.items()}

    def __call__(self, x: Any) -> tuple[float, np.ndarray]:
        flat = self._flat(x)
        if not self.script or (sums := self.script(flat)) is None:
            sums, _ = self.interface.run(self.plan, self.arrays | self._views(flat))
            self.calls += 1
            # A mesh may outgrow its script, which is then written anew, ever more seldom.
            is_due = self.calls in (
                CALLS_TO_A_SCRIPT << k for k in range(20 if self.script and self.plan.model.is_adaptive else 1)
            )
            if is_due and hasattr(self.interface.engine, "objective_script"):
                self.script = self.interface.engine.objective_script(self.interface, self.plan, self.arrays)
        return sums.item(0), sums[self.slopes].astype(float, copy=False)

    def __getstate__(self) -> dict[str, Any]:
        """A copy may be given other arrays, which a script would not see."""
        return vars(self) | {"calls": 0, "script": None}

    def _at(self, x: Any) -> dict[str, np.ndarray]:
        return self.arrays | self._views(self._flat(x))

    def hessian(self, x: Any) -> np.ndarray:
        """The second derivatives of the loss, for `minimize(hess=f.hessian)`."""
        if self.interface.model.is_random:
            return sampled_hessian(self.interface, self.plan, self._at(x), stderr=False).astype(float, copy=False)
        require_entry_point(self.interface.model, "curvature", "hessian")
        return hessian_matrix(self.interface, self.plan.for_entry_point("curvature"), self._at(x)).astype(
            float, copy=False
        )

    def hvp(self, x: Any, vector: Any) -> np.ndarray:
        """The Hessian times a flat vector, for `minimize(hessp=f.hvp)`."""
        directions = {f"direction:{name}": part for name, part in self._views(self._flat(vector)).items()}
        if self.interface.model.is_random:
            bends, _ = sampled_hessian_times(self.interface, self.plan, self._at(x) | directions, stderr=False)
            return np.concatenate([np.zeros(0), *(own.ravel() for own in bends.values())])
        return flat_hessian_times(self.interface, self.plan, self._at(x), directions).astype(float, copy=False)

    def output(self, x: Any, name: str) -> np.ndarray:
        """One of the outputs."""
        plan = self.plan.for_entry_point("forward")
        if (key := f"output:{known_as(name, self.interface.outputs)}") not in plan.results:
            raise ValueError(f"{plan.model.name} has the outputs {list(self.interface.outputs)}, and not {name!r}")
        return self.interface.run(plan, self._at(x))[1][key]

    def jacobian(self, x: Any, of: str) -> np.ndarray:
        """That of an output, or for "loss" the scores. It has their axes, and then that of x."""
        return jacobian_matrix(self.interface, self.plan.for_entry_point("forward"), self._at(x), of).astype(
            float, copy=False
        )

    @functools.cached_property
    def bounds(self) -> list[tuple[float | None, float | None]] | None:
        """A (lower, upper) pair for each entry, with None for no bound. It is None if nothing is bounded."""
        pairs: list[Any] = []
        for name, (_, shape) in self.places.items():
            field = self.interface.model.fields[name]
            sides = [broadcast_setting(name, side, getattr(field, side), shape) for side in ("lower", "upper")]
            pairs += zip(*(side.ravel().tolist() for side in sides), strict=True)
        return pairs if any(pair != (None, None) for pair in pairs) else None

    @functools.cached_property
    def kernel(self) -> Callable[[np.ndarray, np.ndarray], float]:
        """`kernel(x, grad)` fills `grad` and returns the loss, on the calling thread. `numba.njit` code can call it."""
        name = self.interface.model.name
        if self.plan.is_sampled:
            raise AttributeError(f"{name} has draws, which are averaged in Python, so its objective has no kernel")
        if self.interface.model.is_adaptive:
            raise AttributeError(
                f'{name} sizes its mesh in Python, so its objective has no kernel: for one, use scheme="rk4"'
            )
        if not hasattr(engine := self.interface.engine, "objective_kernel"):
            raise AttributeError(f'this module of {name} has no machine code: for a kernel, use backend="numba"')
        return engine.objective_kernel(self.interface, self.plan, self.arrays, self.places)
