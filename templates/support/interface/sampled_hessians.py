"""Second derivatives of a sampled model. Each product with a direction is the gradient of its second model."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..threads.machine import require_memory
from .calls import Result
from .description import SAMPLED_HVP
from .differences import NO_SECOND_DIFFERENCES
from .directions import joined_places, unit_directions
from .planning import Plan
from .samplers import ERROR_BLOCKS, SOBOL, error_blocks, sampler_of
from .tangents import Arrays, plan_like


def _second_order(interface: Any, like: Plan, arrays: Arrays) -> tuple[Any, Plan]:
    """The complete interface, and its plan for the same call. `arrays` have the directions."""
    if not interface.parameters:
        raise TypeError(f"{like.model.name} has no parameters")
    if like.model.has_differences:
        raise TypeError(f"{like.model.name} {NO_SECOND_DIFFERENCES}")
    interface = interface.completed(for_hessian=True)
    for name in like.wrt or interface.parameters * (SAMPLED_HVP not in interface.model.entry_points):
        if reason := interface.model.fields[name].no_hessian:
            raise ValueError(reason)
    if (plan := plan_like(interface, SAMPLED_HVP, like, arrays)).is_large:
        interface.require_room(plan, arrays)
    return interface, plan


def sampled_hessian_times(interface: Any, like: Plan, arrays: Arrays, stderr: bool) -> tuple[Arrays, Arrays]:
    """By name, the products and, if they are asked for, their errors."""
    interface, plan = _second_order(interface, like, arrays)
    if not stderr:
        return interface.gradients(plan, *interface.run(plan, arrays)), {}
    result = interface.estimate(plan, arrays, stderr)
    return result.grad, {name: result.stderr[name] for name in result.grad}


def sampled_hessian(interface: Any, like: Plan, arrays: Arrays, stderr: bool) -> Any:
    """The mean of the products with the unit directions and their transpose, which are both unbiased."""
    count = like.columns
    needed = count**2 * (8 * (ERROR_BLOCKS + 4) if stderr else 2 * like.dtype.itemsize)
    require_memory(needed, f"a hessian in {count:,} parameters", "name less in wrt=, or use hvp")
    resting = {f"direction:{name}": np.zeros(shape, like.dtype) for name, (_, shape) in like.places.items()}
    interface, plan = _second_order(interface, like, arrays | resting)
    columns = _Columns(interface, plan, arrays)
    if not (stderr and count):
        matrix = columns.matrix(plan, arrays)
        return (matrix, matrix.copy()) if stderr else matrix
    if not plan.model.has_pools:
        return columns.with_errors()
    result = interface.replicated(lambda *call: Result(None, {"": columns.matrix(*call)}, None, None), plan, arrays)
    return result.grad[""], result.stderr[""]


class _Columns:
    def __init__(self, interface: Any, plan: Plan, arrays: Arrays) -> None:
        self.interface, self.plan, self.arrays = interface, plan, arrays
        self.rows = joined_places([plan.sums[f"grad:{name}"][0] for name in plan.places])

    def _each(self, arrays: Arrays) -> Iterator[Arrays]:
        return (arrays | directions for _, directions in unit_directions(self.plan))

    def matrix(self, plan: Plan, arrays: Arrays) -> np.ndarray:
        matrix = np.empty((self.plan.columns,) * 2, self.plan.dtype)
        for row, own in zip(matrix, self._each(arrays), strict=True):
            row[:] = self.interface.run(plan, own)[0][self.rows]
        return (matrix + matrix.T) / 2

    def _totals(self, windows: tuple[tuple[int, int], ...]) -> np.ndarray:
        """All that is averaged, for each column and each block of samples. The two estimates of an entry are joined."""
        interface, plan, found = self.interface, self.plan, []
        for own in self._each(self.arrays):
            own = interface.with_baselines(plan, own)
            found.append(np.stack(list(interface.totals_of(plan, own, windows))))
        totals = np.stack(found)
        totals[..., self.rows] = (totals[..., self.rows] + totals[..., self.rows].transpose(2, 1, 0)) / 2
        return totals

    def with_errors(self) -> tuple[np.ndarray, np.ndarray]:
        plan, sampler, totals = self.plan, sampler_of(self.arrays), functools.cache(self._totals)
        blocks = tuple(error_blocks(plan.samples, sampler))
        matrix, errors = np.empty((2, plan.columns, plan.columns), plan.dtype)
        for k in range(plan.columns):
            counted = zip((count for _, count in blocks), totals(blocks)[k], strict=True)
            further = (lambda windows, k=k: totals(tuple(windows))[k]) if sampler == SOBOL else None
            result = self.interface.summarise(plan, self.arrays, counted, {}, further)
            for whole, parts in ((matrix, result.grad), (errors, result.stderr)):
                whole[k] = np.concatenate([parts[name].ravel() for name in plan.places])
        return matrix, errors
