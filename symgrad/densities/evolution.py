"""Carries a density on a grid through time."""

from __future__ import annotations

import functools
import itertools
import math
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy.integrate import BDF
from scipy.sparse import eye_array
from scipy.sparse.linalg import spsolve

from .rates import Rates, rates, volumes

#: The largest share of the diffusion that may be the grid's own, averaged over the mass and the time.
MOST_ADDED = 1e-3
#: The largest share of the mass that may be negative at the end, before it is set to 0.
MOST_NEGATIVE = 1e-3
#: Coefficients that vary in time are read at least this often, as error control cannot see between its steps.
FEWEST_STEPS = 200
#: Over more jumps than this for a unit of mass, a slow change could be lost in their rounding.
MOST_JUMPS = 1e15
#: The solver squares rates.
FASTEST_RATE = 1e150
#: Rounding stalls the solver once the density is at rest, so that is tested for at this interval of steps.
STEPS_BETWEEN_TESTS = 100

#: The drift and σσᵀ at the cells' centres, at one time.
Coefficients = Callable[[float], tuple[np.ndarray, np.ndarray]]


def evolve(
    grid: Mapping[str, np.ndarray], coefficients: Coefficients, initial: np.ndarray, duration: float, varies: bool
) -> np.ndarray:
    """The density against the coordinates after `duration`. The coefficients are read once, unless one `varies`."""
    # SciPy cannot be interrupted while it factors a matrix, which takes seconds on a large grid. Waiting can.
    stop, solver = threading.Event(), ThreadPoolExecutor(1)
    try:
        return solver.submit(_evolve, grid, coefficients, initial, duration, varies, stop).result()
    finally:
        stop.set()
        solver.shutdown(wait=False)


def bytes_needed(shape: tuple[int, ...]) -> float:
    """As measured. In two dimensions most of it is the fill of the factors, which grows with the shorter side."""
    return math.prod(shape) * (800 + 560 * math.log2(min(shape)) * (len(shape) - 1))


@np.errstate(over="ignore", invalid="ignore")
def _evolve(
    grid: Mapping[str, np.ndarray],
    coefficients: Coefficients,
    initial: np.ndarray,
    duration: float,
    varies: bool,
    stop: threading.Event,
) -> np.ndarray:
    axes = list(grid.values())
    volume = volumes(axes).ravel()
    mass = volume @ initial.ravel()
    if duration == 0 or mass == 0:
        return initial.copy()

    @functools.lru_cache(maxsize=2)
    def rates_at(time: float) -> Rates:
        found = rates(axes, *coefficients(time))
        if not (np.isfinite(mass) and abs(found.gains).max() * abs(found.flows).max() < FASTEST_RATE):
            raise ValueError("the grid's spacing and the coefficients give rates beyond float64: rescale the states")
        return found

    # No density that the grid resolves has a relative grid error much below 1 / cells².
    tolerance = float(np.clip(0.01 / max(initial.shape) ** 2, 1e-11, 1e-7))
    start = initial.ravel() / mass
    # But that error grows with the change, which may be small, and along a state with no noise it can be third order.
    change = 1 if varies else min(1, duration * (volume @ abs(rates_at(0.0).change(start))))
    is_noisy = all(row.any() for row in coefficients(0.0)[1])
    step_tolerance = max(tolerance * change * (1 if is_noisy else min(1, 1000 / max(initial.shape))), 1e-13)
    solver = BDF(
        lambda time, p: rates_at(time * varies).change(p),
        0.0,
        start,
        duration,
        max_step=duration / FEWEST_STEPS if varies else np.inf,
        rtol=step_tolerance,
        atol=step_tolerance / volume.sum(),
        jac=(lambda time, p: rates_at(time).matrix()) if varies else rates_at(0.0).matrix(),
    )
    added, leaving = np.zeros(len(axes)), -rates_at(0.0).matrix().diagonal()
    for step in itertools.count(1):
        if stop.is_set():
            raise KeyboardInterrupt
        message = solver.step()
        if solver.status == "failed":
            raise ValueError(f"the density cannot be followed past time {solver.t:.6g}: {message}")
        now, masses = rates_at(solver.t * varies), volume * solver.y
        is_tested = not varies and solver.status == "running" and step % STEPS_BETWEEN_TESTS == 0
        rest = duration - solver.t if is_tested and _stays(now, solver.y, volume, duration, tolerance) else 0
        if (solver.t + rest) * (leaving @ masses) > MOST_JUMPS or not abs(masses.sum() - 1) < 1e-6:
            raise ValueError(
                f"the density cannot be followed for a time of {duration:.6g}: rounding could outweigh its change, so "
                "shorten the duration"
            )
        added += now.added @ masses * ((solver.step_size + rest) / duration)
        if added.max() > MOST_ADDED:
            worst = int(added.argmax())
            raise ValueError(_cause(grid, worst, *coefficients(solver.t), masses))
        is_last = rest or solver.status == "finished"
        if -np.minimum(masses, 0).sum() > (MOST_NEGATIVE if is_last else 1):
            raise ValueError(
                f"near {_place(grid, np.unravel_index(masses.argmin(), initial.shape))} at time {solver.t:.4g}, the "
                "density is too sharp for this grid along a state that has no noise to smooth it. Refine that "
                "state's spacing, or start from a smoother density"
            )
        if is_last:
            break

    # This removes time error and, along a state with no noise, grid error.
    p = np.maximum(solver.y, 0)
    return (p * (mass / (volume @ p))).reshape(initial.shape)


def _stays(now: Rates, p: np.ndarray, volume: np.ndarray, duration: float, tolerance: float) -> bool:
    """Whether one implicit step over the whole duration, which shows even the slowest change, moves no mass."""
    leaving = -(matrix := now.matrix()).diagonal()
    rate = max(1 / duration, leaving @ (volume * p) / MOST_JUMPS)
    change = spsolve(rate * eye_array(len(p), format="csc") - matrix, now.change(p))
    # Rounding can only rescale a density that is at rest.
    return bool(volume @ abs(change - p * (volume @ change)) < tolerance)


def _place(grid: Mapping[str, np.ndarray], index: tuple[Any, ...]) -> str:
    return ", ".join(f"{name} = {axis[i]:.4g}" for (name, axis), i in zip(grid.items(), index, strict=True))


def _cause(grid: Mapping[str, np.ndarray], k: int, drift: np.ndarray, covariance: np.ndarray, mass: np.ndarray) -> str:
    """Why diffusion had to be added along axis k, at the cell where that matters most."""
    names, axes = list(grid), list(grid.values())
    index = np.unravel_index((rates(axes, drift, covariance).added[k] * mass).argmax(), drift.shape[1:])
    h, a = drift[:, *index], covariance[:, :, *index]
    spacing = [np.gradient(axis)[i] for axis, i in zip(axes, index, strict=True)]
    place = _place(grid, index)
    if not covariance[k, k].any():
        return f"near {place}, mass meets a wall of `{names[k]}`, which has no noise to reflect it. Widen its grid"
    start = f"near {place}, this grid cannot be second order and keep the density from going negative: "
    if a[k, k] == 0:
        return f"{start}`{names[k]}` has a drift and no noise there, and noise elsewhere. Make a histogram of paths"
    if len(axes) == 2 and abs(a[0, 1]) / spacing[1 - k] > abs(h[k]):
        return (
            f"{start}the noises are too correlated for cells of this shape. Make the spacings of `{names[0]}` and "
            f"`{names[1]}` small and in the ratio {np.sqrt(a[0, 0] / a[1, 1]):.3g} : 1, or change coordinates"
        )
    needed = f" to below {a[k, k] / abs(h[k]):.3g}" if abs(h[k]) * spacing[k] > a[k, k] else ""
    return f"{start}the drift of `{names[k]}` outweighs its noise. Refine its spacing of {spacing[k]:.3g}{needed}"
