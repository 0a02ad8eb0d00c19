"""`sg.density`: checks a call, and puts the model's coefficients on the grid."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import sympy

from ..ir import Role, Specification
from ..ir.shapes import as_ints
from ..language.model import Model, specification_of
from ..templates.support.interface.conversion import as_duration, as_reals
from ..templates.support.interface.labels import BY_POSITION, Labels, require_agreement
from ..templates.support.interface.spelling import spellings_in
from ..templates.support.interface.tables import axis_labels
from ..templates.support.threads.machine import require_memory
from .coefficients import coefficients_of, symbols_of
from .evolution import Problem, bytes_needed, evolve
from .fields import Fields
from .gaps import hidden_features
from .partition import pieces_of
from .walls import with_walls

_FLOAT = np.dtype(np.float64)


def density(
    model: type[Model],
    params: Mapping[str, Any],
    *,
    grid: Mapping[str, Any],
    initial: Any,
    duration: float,
    against: str = "coordinates",
    sizes: Mapping[str, int] | None = None,
    walls: Any = None,
    **data: Any,
) -> np.ndarray:
    """The density of one or two states after `duration`, from `initial` at time 0.

    `grid` gives each state's cell centres, and its order is that of the axes. An entry of a vector is named "x[0]".
    `walls` gives some states "periodic" or "absorbing" walls in place of "reflecting" ones, or a pair for the lower and
    the upper. Each stands half a spacing beyond the last centre.

    With `against="volume"`, both densities are against the volume of the model's `sg.Metric`. A grid on which the
    result could not be both second order and free of negative values raises `ValueError` with the cause.
    """
    general, axes, duration = specification_of(model), _axes(grid), as_duration(duration)
    if walls is not None and "walls" in general.declared(Role.DATA):
        data["walls"], walls = walls, None
    walled, shape = with_walls(axes, {} if walls is None else walls), tuple(map(len, axes.values()))
    require_memory(bytes_needed(shape), f"a grid of {' × '.join(map(str, shape))} cells", "use fewer cells")
    start = _start(initial, axes)
    given = _given(general, params, data)
    arrays = {name: as_reals(name, value, _FLOAT) for name, value in given.items()}
    _require_inputs_to_agree(general, given)
    stated = _respelled("sizes", sizes or {}, [size.name for size in general.sizes])
    fixed = general.with_fixed_sizes(_sizes_shown(general, arrays) | stated)
    sde = coefficients_of(fixed, against, list(axes))
    fields = Fields(sde, list(axes.values()), _values(fixed, arrays))

    for chart in sde.charts:
        fields.require_inside(*chart, [0.0])
    drift, diffusion = fields.of("the drift", sde.drift), fields.of("the diffusion", sde.diffusion)
    volume = fields.of("the metric's volume", [sympy.sqrt(sde.determinant)])(0.0)[0]

    def coefficients(time: float) -> tuple[np.ndarray, np.ndarray]:
        sigma = diffusion(time).reshape(*sde.diffusion.shape, *start.shape)
        return drift(time), np.einsum("ik...,jk...->ij...", sigma, sigma)

    if duration == 0 or not start.any():
        return start.copy()
    coefficients(0.0)
    pieces = pieces_of(fields, duration)
    for chart in sde.charts:
        fields.require_inside(*chart, (piece.time_at(edge - piece.start) for piece in pieces for edge in piece.edges))
    problem = Problem(walled, coefficients, functools.partial(hidden_features, fields, [*walled.values()]), pieces)
    return evolve(problem, start * volume) / volume


def _respelled(what: str, typed: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    return {name: typed[key] for name, key in spellings_in(what, typed, known).items()}


def _given(model: Specification, params: Any, data: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters and the data, under the model's names."""
    data = _respelled("the call", data, model.declared(Role.DATA))
    if unknown := [name for name in data if name not in model.declared(Role.DATA)]:
        raise TypeError(f"density got the argument {unknown[0]!r}, which is not data of {model.name}")
    if not isinstance(params, Mapping):
        raise TypeError(f"params must be a dict of arrays, and got {type(params).__name__}")
    params = _respelled("params", params, model.declared(Role.PARAM))
    return {name: params[name] for name in model.declared(Role.PARAM) if name in params} | data


def _require_inputs_to_agree(model: Specification, given: Mapping[str, Any]) -> None:
    require_agreement(
        [
            Labels(name, str(leaf.shape[axis]), axis, (), None, leaf.leaf.role is Role.PARAM, "time", *labels)
            for name, leaf in model.leaves.items()
            for axis, labels in axis_labels(given.get(name)).items()
            if axis < leaf.rank
        ]
    )


def _axes(grid: Any) -> dict[str, np.ndarray]:
    if not isinstance(grid, Mapping) or len(grid) not in (1, 2):
        raise ValueError("grid must be a dict of the cell centres of one or two states, such as {'x': centres}")
    axes = {name: as_reals(f"grid[{name!r}]", centres, _FLOAT) for name, centres in grid.items()}
    for name, axis in axes.items():
        if axis.ndim != 1 or len(axis) < 3 or not (np.isfinite(axis).all() and (np.diff(axis) > 0).all()):
            raise ValueError(f"grid[{name!r}] must be a vector of at least 3 finite numbers that increase")
    return axes


def _start(initial: Any, axes: Mapping[str, np.ndarray]) -> np.ndarray:
    start, shape = as_reals("initial", initial, _FLOAT), tuple(map(len, axes.values()))
    if start.shape != shape:
        raise ValueError(f"initial must have the grid's shape {shape}, and has {start.shape}")
    if not (np.isfinite(start) & (start >= 0)).all():
        raise ValueError("initial must be finite and not negative")
    _require_labels_to_agree(initial, axes)
    return start


def _require_labels_to_agree(table: Any, axes: Mapping[str, np.ndarray]) -> None:
    """A table is read by position, so its labels must not name another state, or other places than the centres."""
    for axis, (word, values, title) in axis_labels(table).items():
        (name, centres), labels = list(axes.items())[axis], np.asarray(values)
        are_places = labels.dtype.kind in "fiu" and not np.array_equal(labels, np.arange(len(labels)))
        if (title != name and title in axes) or (
            are_places and not (abs(labels - centres) < np.gradient(centres) / 2).all()
        ):
            raise ValueError(
                f"the {word} of initial and grid[{name!r}] disagree: order its axes as {', '.join(axes)} and label "
                f"them with the centres, {BY_POSITION}"
            )


def _sizes_shown(model: Specification, arrays: Mapping[str, np.ndarray]) -> dict[str, int]:
    pairs = (
        pair for name, array in arrays.items() for pair in zip(model.leaves[name].shape, array.shape, strict=False)
    )
    return {size.name: length for size, length in pairs if size.is_Symbol}


def _values(model: Specification, arrays: Mapping[str, np.ndarray]) -> dict[sympy.Symbol, Any]:
    values: dict[sympy.Symbol, Any] = {}
    for name, array in arrays.items():
        leaf = model.leaves[name]
        if any(length.free_symbols for length in leaf.shape):
            continue
        if array.shape != (shape := as_ints(leaf.shape)):
            raise ValueError(f"{name} must have the shape {shape}, and has {array.shape}")
        values.update(zip(symbols_of(leaf), array.flat, strict=True))
    return values
