"""`sg.density`: checks a call, and puts the model's coefficients on the grid."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import sympy

from ..calculus.symbolic import as_ints
from ..language.model import Model, specification_of
from ..language.specification import Specification
from ..templates.support.conversion import as_duration, as_reals
from ..templates.support.machine import require_memory
from .coefficients import Coefficients, coefficients_of, symbols_of
from .evolution import bytes_needed, evolve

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
    **data: Any,
) -> np.ndarray:
    """The density of one or two states after `duration`, from `initial` at time 0, between reflecting walls.

    `grid` gives each state's cell centres, and its order is that of the axes. An entry of a vector is named "x[0]".
    With `against="volume"`, both densities are against the volume of the model's `sg.Metric`. A grid on which the
    result could not be both second order and free of negative values raises `ValueError` with the cause.
    """
    general, axes, duration = specification_of(model), _axes(grid), as_duration(duration)
    shape = tuple(map(len, axes.values()))
    require_memory(bytes_needed(shape), f"a grid of {' × '.join(map(str, shape))} cells", "use fewer cells")
    start = _start(initial, shape)
    if unknown := [name for name in data if name not in general.declared("data")]:
        raise TypeError(f"density got the argument {unknown[0]!r}, which is not data of {general.name}")
    if not isinstance(params, Mapping):
        raise TypeError(f"params must be a dict of arrays, and got {type(params).__name__}")
    given = {name: params[name] for name in general.declared("param") if name in params} | data
    arrays = {name: as_reals(name, value, _FLOAT) for name, value in given.items()}
    fixed = general.with_fixed_sizes(_sizes_shown(general, arrays) | dict(sizes or {}))
    sde = coefficients_of(fixed, against, list(axes))
    field = _Fields(sde, axes, _values(fixed, arrays))

    for chart in sde.charts:
        field.require_inside(*chart)
    drift, diffusion = field.of("the drift", sde.drift), field.of("the diffusion", sde.diffusion)
    volume = field.of("the metric's volume", [sympy.sqrt(sde.determinant)])(0.0)[0]

    def coefficients(time: float) -> tuple[np.ndarray, np.ndarray]:
        sigma = diffusion(time).reshape(*sde.diffusion.shape, *start.shape)
        return drift(time), np.einsum("ik...,jk...->ij...", sigma, sigma)

    varies = sde.drift.has(sde.time) or sde.diffusion.has(sde.time)
    return evolve(axes, coefficients, start * volume, duration, varies) / volume


def _axes(grid: Any) -> dict[str, np.ndarray]:
    if not isinstance(grid, Mapping) or len(grid) not in (1, 2):
        raise ValueError("grid must be a dict of the cell centres of one or two states, such as {'x': centres}")
    axes = {name: as_reals(f"grid[{name!r}]", centres, _FLOAT) for name, centres in grid.items()}
    for name, axis in axes.items():
        if axis.ndim != 1 or len(axis) < 3 or not (np.isfinite(axis).all() and (np.diff(axis) > 0).all()):
            raise ValueError(f"grid[{name!r}] must be a vector of at least 3 finite numbers that increase")
    return axes


def _start(initial: Any, shape: tuple[int, ...]) -> np.ndarray:
    start = as_reals("initial", initial, _FLOAT)
    if start.shape != shape:
        raise ValueError(f"initial must have the grid's shape {shape}, and has {start.shape}")
    if not (np.isfinite(start) & (start >= 0)).all():
        raise ValueError("initial must be finite and not negative")
    return start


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


class _Fields:
    """Turns expressions into arrays over the grid."""

    def __init__(self, sde: Coefficients, axes: Mapping[str, np.ndarray], values: dict[sympy.Symbol, Any]) -> None:
        self.time, self.mesh = sde.time, dict(zip(sde.states, np.meshgrid(*axes.values(), indexing="ij"), strict=True))
        self.values, self.shape = values | self.mesh, tuple(map(len, axes.values()))

    def of(self, what: str, expressions: Iterable[sympy.Expr]) -> Callable[[float], np.ndarray]:
        """A function of time, with one leading axis for the expressions."""
        entries = list(expressions)
        read = sorted(sympy.Tuple(*entries).free_symbols - {self.time}, key=str)
        if missing := [symbol.name.partition("[")[0] for symbol in read if symbol not in self.values]:
            raise ValueError(f"{what} reads {missing[0]}, which is not given")
        function = sympy.lambdify([self.time, *read], entries, ["scipy", "numpy"], cse=True, docstring_limit=0)

        def at(time: float) -> np.ndarray:
            result = np.empty((len(entries), *self.shape))
            # A branch that `where` discards may be NaN.
            with np.errstate(all="ignore"):
                for k, entry in enumerate(function(np.float64(time), *map(self.values.get, read))):
                    result[k] = np.where(np.imag(entry) == 0, np.real(entry), np.nan)
            self._require(np.isfinite(result), f"at time {time:.4g}, {what} is not finite")
            return result

        return at

    def require_inside(self, pivots: sympy.Matrix, walls: sympy.Matrix) -> None:
        """Tests what the grid's states and the parameters decide of a metric, at time 0."""
        known = {self.time, *self.values}
        decided = ([entry for entry in part if entry.free_symbols <= known] for part in (pivots, walls))
        pivot_values, wall_values = (self.of("the metric", part)(0.0) for part in decided)
        self._require(pivot_values > 0, "the metric is not positive definite")
        first_cell = wall_values[:, *[slice(1)] * len(self.shape)]
        self._require(np.sign(wall_values) == np.sign(first_cell), "the grid leaves the metric's chart")

    def _require(self, holds: np.ndarray, fault: str) -> None:
        if not holds.all():
            cell = tuple(np.argwhere(~holds)[0][1:])
            raise ValueError(f"{fault} at " + ", ".join(f"{x} = {values[cell]:.4g}" for x, values in self.mesh.items()))
