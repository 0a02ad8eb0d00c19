"""Carries a density on a grid through time."""

from __future__ import annotations

import functools
import itertools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import BDF
from scipy.sparse import eye_array
from scipy.sparse.linalg import splu, spsolve

from .fields import place
from .partition import Piece
from .rates import Rates, rates, volumes
from .walls import ABSORBING, Axis

#: The largest share of the diffusion that may be the grid's own, averaged over the mass and the time.
MOST_ADDED = 1e-3
#: The largest share of the mass that may be negative at the end, before it is set to 0.
MOST_NEGATIVE = 1e-3
#: The largest change of the density, relative to its peak, that a feature between the centres may be able to make.
MOST_HIDDEN = 1e-3
#: Such features are looked for in each resolved interval of time, and about this often at least as they vary.
LOOKS_BETWEEN_CENTRES = 8
#: Over more jumps than this for a unit of mass, a slow change could be lost in their rounding.
MOST_JUMPS = 1e15
#: The solver squares rates.
FASTEST_RATE = 1e150
#: Rounding stalls the solver once the density is at rest, so that is tested for at this interval of steps.
STEPS_BETWEEN_TESTS = 100
#: Once absorbing walls leave less than this share of the mass, they have taken it all.
LEAST_MASS = 1e-250


class Problem(NamedTuple):
    """`coefficients(time)` gives the drift and σσᵀ at the centres, and `hidden(time, …)` what lies between them."""

    grid: Mapping[str, Axis]
    coefficients: Callable[[float], tuple[np.ndarray, np.ndarray]]
    hidden: Callable[[float, np.ndarray, np.ndarray], np.ndarray]
    pieces: Sequence[Piece]


def evolve(problem: Problem, initial: np.ndarray) -> np.ndarray:
    """The density against the coordinates after the last piece."""
    # SciPy cannot be interrupted while it factors a matrix, which takes seconds on a large grid. Waiting can.
    stop, solver = threading.Event(), ThreadPoolExecutor(1)
    try:
        solving = solver.submit(_evolve, problem, initial, stop)
        # One long wait would sleep through a signal that came just before it.
        while not wait([solving], 0.1).done:
            pass
        return solving.result()
    finally:
        stop.set()
        solver.shutdown(wait=False)


def bytes_needed(shape: tuple[int, ...]) -> float:
    """As measured. In two dimensions most of it is the fill of the factors, which grows with the shorter side."""
    return math.prod(shape) * (800 + 560 * math.log2(min(shape)) * (len(shape) - 1))


@np.errstate(over="ignore", invalid="ignore")
def _evolve(problem: Problem, initial: np.ndarray, stop: threading.Event) -> np.ndarray:
    run = _Run(problem, initial, stop)
    p = run.final()
    # An average over the duration hides a short spell of added diffusion. Twice as much shows what it did.
    if run.worst_share > MOST_ADDED:
        moved = run.volume @ abs(_Run(problem, initial, stop, 2).final() - p)
        if moved > MOST_ADDED * run.left_of(p):
            raise ValueError(run.worst_cause())
    # This removes time error and, along a state with no noise, grid error.
    left, p = run.volume @ p if run.absorbs else 1, np.maximum(p, 0)
    return (p * (run.mass * (left / (run.volume @ p)) if left > 0 else 0)).reshape(initial.shape)


def _factors(matrix: Any) -> Any:
    """Neighbours exchange mass both ways, so an order for symmetric patterns has a third less fill than SciPy's."""
    return splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0.01, relax=2, panel_size=4)


class _Run:
    """One pass through all the pieces, for a unit of mass. `excess` multiplies the diffusion that the grid adds."""

    def __init__(self, problem: Problem, initial: np.ndarray, stop: threading.Event, excess: float = 1) -> None:
        self.problem, self.stop, self.excess, self.shape = problem, stop, excess, initial.shape
        self.axes, self.duration = list(problem.grid.values()), problem.pieces[-1].stop
        self.volume = volumes(self.axes).ravel()
        self.mass = self.volume @ initial.ravel()
        self.absorbs = any(ABSORBING in axis.walls for axis in self.axes)
        self.start = initial.ravel() / self.mass
        # No density that the grid resolves has a relative grid error much below 1 / cells².
        self.tolerance = float(np.clip(0.01 / max(self.shape) ** 2, 1e-11, 1e-7))
        self.rates_at = functools.lru_cache(maxsize=4)(self._rates_at)
        self.added, self.jumps, self.worst_share = np.zeros(len(self.axes)), 0.0, 0.0
        self._last: Rates | None = None
        self.worst_cause: Callable[[], str] = str

    def _rates_at(self, time: float) -> Rates:
        self._last = found = rates(self.axes, *self.problem.coefficients(time), self.excess, self._last)
        fastest = abs(found.gains.data).max(initial=0) * abs(found.flows.data).max(initial=0)
        if not (np.isfinite(self.mass) and fastest < FASTEST_RATE):
            raise ValueError("the grid's spacing and the coefficients give rates beyond float64: rescale the states")
        return found

    def final(self) -> np.ndarray:
        p = self.start
        for piece in self.problem.pieces:
            p = self._across(piece, p) if p.any() or p is self.start else p
        self._require_little_negative(p, self.duration, MOST_NEGATIVE)
        return p

    def left_of(self, p: np.ndarray) -> float:
        """The share of the mass that no wall has absorbed. Errors are measured against it."""
        return float(self.volume @ abs(p)) if self.absorbs else 1.0

    def _across(self, piece: Piece, p: np.ndarray) -> np.ndarray:
        solver, length, left = self._solver(piece, p), piece.stop - piece.start, self.left_of(p)
        looked_at, hidden = -np.inf, np.zeros(0)
        for step in itertools.count(1):
            if self.stop.is_set():
                raise KeyboardInterrupt
            solver.max_step = piece.longest_step(solver.t)
            message = solver.step()
            if solver.status == "failed":
                raise ValueError(f"the density cannot be followed past time {piece.start + solver.t:.6g}: {message}")
            time, shrinking = piece.time_at(solver.t), self.left_of(solver.y) / left
            solver.atol, left = solver.atol * shrinking, left * shrinking
            if left < LEAST_MASS:
                return np.zeros_like(p)
            is_tested = not piece.varies and solver.status == "running" and step % STEPS_BETWEEN_TESTS == 0
            decay = self._decay_at_rest(self.rates_at(time), solver.y / left, length) if is_tested else None
            # After a thousand lifetimes nothing is left.
            rest = 0.0 if decay is None else min(length - solver.t, 1000 / decay if decay else np.inf)
            self._account(time, solver.y, solver.step_size + rest)
            progress = np.interp(time, piece.edges, np.arange(len(piece.edges)))
            if self.excess == 1 and progress >= looked_at + self._intervals_between_looks:
                looked_at, hidden = progress, self.problem.hidden(time, *self.problem.coefficients(time))
            self._require_nothing_hidden(hidden, solver.y)
            if decay is not None or solver.status == "finished":
                break
        left *= (kept := math.exp(-(decay or 0) * rest))
        return solver.y * (kept if left >= LEAST_MASS else 0)

    def _decay_at_rest(self, now: Rates, p: np.ndarray, duration: float) -> float | None:
        """The rate at which walls absorb a unit of mass, if its shape is at rest.

        It is if one implicit step over the whole duration, which shows even the slowest change, only rescales it.
        Where nothing is absorbed, rounding does that.
        """
        rate = max(1 / duration, now.leaving @ (self.volume * p) / MOST_JUMPS)
        change = spsolve(rate * eye_array(len(p), format="csc") - now.matrix(), now.change(p))
        left = self.left_of(p + change)
        is_at_rest = self.volume @ abs(change - p * (self.volume @ change)) < self.tolerance * left
        return max(now.absorbed(p + change), 0) / left if is_at_rest else None

    @functools.cached_property
    def _intervals_between_looks(self) -> float:
        return min(1, sum(len(piece.edges) - 1 for piece in self.problem.pieces) / LOOKS_BETWEEN_CENTRES)

    def _solver(self, piece: Piece, p: np.ndarray) -> BDF:
        """It counts time from the piece's start, where floats are densest."""
        length = piece.stop - piece.start

        def rates_after(elapsed: float) -> Rates:
            return self.rates_at(piece.time_at(elapsed))

        # The grid error grows with the change, which may be small, and along a state with no noise can be third order.
        change, is_noisy = 0.0, True
        for elapsed, weight in piece.samples():
            change += weight * (self.volume @ abs(rates_after(elapsed).change(p))) / self.left_of(p)
            is_noisy &= all(row.any() for row in self.problem.coefficients(piece.time_at(elapsed))[1])
        share = min(1, change) * (1 if is_noisy else min(1, 1000 / max(self.shape)))
        # Where a push is taken back its grid error cancels, while the time error of each step stays.
        tolerance = max(self.tolerance * share / (min(len(piece.edges), 20) if piece.varies else 1), 1e-13)
        solver = BDF(
            lambda elapsed, p: rates_after(elapsed).change(p),
            0.0,
            p,
            length,
            max_step=piece.longest_step(0.0),
            rtol=tolerance,
            atol=tolerance * self.left_of(p) / self.volume.sum(),
            jac=(lambda elapsed, p: rates_after(elapsed).matrix()) if piece.varies else rates_after(0.0).matrix(),
        )
        solver.lu = _factors
        return solver

    def _account(self, time: float, p: np.ndarray, spent: float) -> None:
        """Refuses a run that rounding, added diffusion or negative values have spoilt."""
        now, masses = self.rates_at(time), self.volume * p / self.left_of(p)
        self.jumps += spent * (now.leaving @ masses)
        if self.jumps > MOST_JUMPS or not (self.absorbs or abs(masses.sum() - 1) < 1e-6):
            raise ValueError(
                f"the density cannot be followed for a time of {self.duration:.6g}: rounding could outweigh its "
                "change, so shorten the duration"
            )

        def cause(axis: Any) -> str:
            return _cause(self.problem.grid, int(axis), *self.problem.coefficients(time), masses)

        shares = now.added @ masses
        self.added += shares * (spent / self.duration)
        if self.excess == 1 and self.added.max() > MOST_ADDED:
            raise ValueError(cause(self.added.argmax()))
        if shares.max() > self.worst_share:
            self.worst_share, self.worst_cause = shares.max(), lambda: f"at time {time:.4g}, {cause(shares.argmax())}"
        self._require_little_negative(p, time, 1)

    def _require_little_negative(self, p: np.ndarray, time: float, most: float) -> None:
        masses = self.volume * p
        if -np.minimum(masses, 0).sum() > most:
            raise ValueError(
                f"near {self._place(masses.argmin())} at time {time:.4g}, the density is too sharp for this grid along "
                "a state that has no noise to smooth it. Refine that state's spacing, or start from a smoother density"
            )

    def _require_nothing_hidden(self, hidden: np.ndarray, p: np.ndarray) -> None:
        if hidden.any() and (felt := hidden.reshape(len(hidden), -1) * p / p.max()).max() > MOST_HIDDEN:
            axis, cell = np.unravel_index(felt.argmax(), felt.shape)
            raise ValueError(
                f"near {self._place(cell)}, the drift or the diffusion has a feature that is narrower than the "
                f"cells. Refine the spacing of `{list(self.problem.grid)[axis]}` there, or widen the feature"
            )

    def _place(self, cell: Any) -> str:
        return place(self.problem.grid, [axis.centres for axis in self.axes], np.unravel_index(cell, self.shape))


def _cause(grid: Mapping[str, Axis], k: int, drift: np.ndarray, covariance: np.ndarray, mass: np.ndarray) -> str:
    """Why diffusion had to be added along axis k, at the cell where that matters most."""
    names, axes = list(grid), list(grid.values())
    index = np.unravel_index((rates(axes, drift, covariance).added[k] * mass).argmax(), drift.shape[1:])
    h, a = drift[:, *index], covariance[:, :, *index]
    spacing = [axis.widths[i] for axis, i in zip(axes, index, strict=True)]
    where = place(grid, [axis.centres for axis in axes], index)
    if not covariance[k, k].any():
        return f"near {where}, mass meets a wall of `{names[k]}`, which has no noise to reflect it. Widen its grid"
    start = f"near {where}, this grid cannot be second order and keep the density from going negative: "
    if a[k, k] == 0:
        return f"{start}`{names[k]}` has a drift and no noise there, and noise elsewhere. Make a histogram of paths"
    if len(axes) == 2 and abs(a[0, 1]) / spacing[1 - k] > abs(h[k]):
        return (
            f"{start}the noises are too correlated for cells of this shape. Make the spacings of `{names[0]}` and "
            f"`{names[1]}` small and in the ratio {np.sqrt(a[0, 0] / a[1, 1]):.3g} : 1, or change coordinates"
        )
    needed = f" to below {a[k, k] / abs(h[k]):.3g}" if abs(h[k]) * spacing[k] > a[k, k] else ""
    return f"{start}the drift of `{names[k]}` outweighs its noise. Refine its spacing of {spacing[k]:.3g}{needed}"
