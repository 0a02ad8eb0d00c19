"""Carries a density on a grid through time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

import numpy as np
from scipy.integrate import BDF

from .rates import Rates, rates, volumes

#: The largest share of the diffusion that may be the grid's own, averaged over the mass and the time.
MOST_ADDED = 1e-3
#: Coefficients that vary in time are read at least this often, as error control cannot see between its steps.
FEWEST_STEPS = 200

#: The drift and σσᵀ at the cells' centres, at one time.
Coefficients = Callable[[float], tuple[np.ndarray, np.ndarray]]


def evolve(
    grid: Mapping[str, np.ndarray], coefficients: Coefficients, initial: np.ndarray, duration: float, varies: bool
) -> np.ndarray:
    """The density against the coordinates after `duration`. The coefficients are read once, unless one `varies`."""
    axes = list(grid.values())
    volume = volumes(axes).ravel()
    mass = volume @ initial.ravel()
    if duration == 0 or mass == 0:
        return initial.copy()

    @functools.lru_cache(maxsize=2)
    def rates_at(time: float) -> Rates:
        return rates(axes, *coefficients(time))

    # No density that the grid resolves has a relative grid error much below 1 / cells².
    tolerance = float(np.clip(0.01 / max(initial.shape) ** 2, 1e-11, 1e-7))
    solver = BDF(
        lambda time, p: rates_at(time * varies).matrix @ p,
        0.0,
        initial.ravel() / mass,
        duration,
        max_step=duration / FEWEST_STEPS if varies else np.inf,
        rtol=tolerance,
        atol=tolerance / volume.sum(),
        jac=(lambda time, p: rates_at(time).matrix) if varies else rates_at(0.0).matrix,
    )
    added = np.zeros(len(axes))
    while solver.status == "running":
        message = solver.step()
        if solver.status == "failed" or not abs(volume @ solver.y - 1) < 1e-6:
            cause = message or "rounding has begun to change its mass, so shorten the duration"
            raise ValueError(f"the density cannot be followed past time {solver.t:.6g}: {cause}")
        added += rates_at(solver.t * varies).added @ (volume * solver.y) * (solver.step_size / duration)
        if added.max() > MOST_ADDED:
            worst = int(added.argmax())
            raise ValueError(_cause(grid, worst, *coefficients(solver.t), volume * solver.y))

    # The exact solution on the grid is not negative, so this removes only time error.
    p = np.maximum(solver.y, 0)
    return (p * (mass / (volume @ p))).reshape(initial.shape)


def _cause(grid: Mapping[str, np.ndarray], k: int, drift: np.ndarray, covariance: np.ndarray, mass: np.ndarray) -> str:
    """Why diffusion had to be added along axis k, at the cell where that matters most."""
    names, axes = list(grid), list(grid.values())
    index = np.unravel_index((rates(axes, drift, covariance).added[k] * mass).argmax(), drift.shape[1:])
    h, a = drift[:, *index], covariance[:, :, *index]
    spacing = [np.gradient(axis)[i] for axis, i in zip(axes, index, strict=True)]
    place = ", ".join(f"{name} = {axis[i]:.4g}" for name, axis, i in zip(names, axes, index, strict=True))
    start = f"near {place}, this grid cannot be second order and keep the density from going negative: "
    if a[k, k] == 0:
        return f"{start}`{names[k]}` has a drift and no noise. Give it noise, or make a histogram of paths"
    if len(axes) == 2 and abs(a[0, 1]) / spacing[1 - k] > abs(h[k]):
        return (
            f"{start}the noises are too correlated for cells of this shape. Make the spacings of `{names[0]}` and "
            f"`{names[1]}` small and in the ratio {np.sqrt(a[0, 0] / a[1, 1]):.3g} : 1, or change coordinates"
        )
    needed = f" to below {a[k, k] / abs(h[k]):.3g}" if abs(h[k]) * spacing[k] > a[k, k] else ""
    return f"{start}the drift of `{names[k]}` outweighs its noise. Refine its spacing of {spacing[k]:.3g}{needed}"
