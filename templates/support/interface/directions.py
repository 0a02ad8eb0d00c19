"""Matrices of derivatives, some columns at a time: each run of a kernel follows one or more unit directions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..threads.machine import require_memory
from .description import Description
from .differences import NO_SECOND_DIFFERENCES
from .planning import Plan

#: A plan keeps the unit directions of at most so many columns.
MOST_KEPT_COLUMNS = 64
#: Some columns, and the directions that give them, by key.
Columns = tuple[slice, dict[str, np.ndarray]]


def require_entry_point(model: Description, entry_point: str, what: str) -> None:
    if entry_point in model.entry_points:
        return
    if model.has_differences and entry_point == "curvature":
        raise TypeError(f"{model.name} {NO_SECOND_DIFFERENCES}")
    if model.is_random:
        raise TypeError(f"{model.name} is sampled, so it has no {what}")
    if "rule:point" in model.entry_points["forward"].inputs:
        raise TypeError(f"{model.name} integrates its draws by quadrature, so it has no {what}")
    if not model.named("param") and entry_point == "curvature":
        raise TypeError(f"{model.name} has no parameters")
    raise TypeError(f"{model.name} has no {what}: no point was found at which it is finite, so it could not be tested")


def _unit_directions(plan: Plan) -> Iterator[Columns]:
    """The same arrays each time, with other ones in them."""
    width = plan.directions
    units = np.zeros((plan.columns, width), plan.dtype)
    views = {
        f"direction:{name}": units[place].reshape(shape if width == 1 else -1)
        for name, (place, shape) in plan.places.items()
    }
    for first in range(0, plan.columns, width):
        columns = slice(first, min(first + width, plan.columns))
        np.fill_diagonal(units[columns], 1)
        yield columns, views
        units[columns] = 0


def unit_directions(plan: Plan) -> Iterable[Columns]:
    if plan.columns > MOST_KEPT_COLUMNS:
        return _unit_directions(plan)
    if (kept := plan.launches.get("call:units")) is None:
        kept = [(columns, {key: x.copy() for key, x in views.items()}) for columns, views in _unit_directions(plan)]
        plan.launches["call:units"] = kept
    return kept


def joined_places(places: list[slice], first: int = 0) -> Any:
    """An index of these parts of a vector, which are in order and start no earlier than `first`."""
    stop = first + sum(place.stop - place.start for place in places)
    return slice(first, stop) if not places or places[-1].stop == stop else np.r_[tuple(places)]


def curvatures_in(plan: Plan) -> Any:
    """Where the sums of a "curvature" plan hold the parameters in `wrt`."""
    if (rows := plan.launches.get("call:rows")) is None:
        rows = plan.launches["call:rows"] = joined_places([plan.sums[f"curvature:{name}"][0] for name in plan.wrt])
    return rows


def hessian_by_columns(interface: Any, plan: Plan, arrays: dict[str, np.ndarray]) -> np.ndarray:
    count, rows = plan.columns, curvatures_in(plan)
    require_memory(count**2 * plan.dtype.itemsize, f"a hessian in {count:,} parameters", "choose smaller sizes")
    matrix = np.empty((count, count), plan.dtype)
    for columns, directions in unit_directions(plan):
        sums = interface.run(plan, arrays | directions)[0].reshape(-1, plan.directions)
        matrix[:, columns] = sums[rows, : columns.stop - columns.start]
    return matrix


def jacobian_by_columns(interface: Any, plan: Plan, arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Of the one result of a "pushforward" plan, with the columns as its last axis."""
    ((key, shape),) = plan.results.items()
    if plan.directions >= plan.columns > 1:
        ((columns, directions),) = unit_directions(plan)
        return interface.run(plan, arrays | directions)[1][key][..., columns]
    if plan.directions == 1:
        # Each column is then in one piece.
        matrix = np.empty((plan.columns, *shape), plan.dtype)
        for columns, directions in unit_directions(plan):
            matrix[columns] = interface.run(plan, arrays | directions)[1][key]
        return matrix.transpose(*range(1, matrix.ndim), 0)
    matrix = np.empty((*shape[:-1], plan.columns), plan.dtype)
    for columns, directions in unit_directions(plan):
        matrix[..., columns] = interface.run(plan, arrays | directions)[1][key][..., : columns.stop - columns.start]
    return matrix
